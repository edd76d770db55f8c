"""Codex. Its rollout files hold the usage: stdout leaves out subagents and failed turns."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pytest_cefeval.agents.adapters.base import (
    BuiltInAgent,
    Job,
    Launch,
    Model,
    Report,
    Tokens,
    Usage,
    json_objects,
    provider_failed,
    read_log,
    settings_folder,
)
from pytest_cefeval.agents.adapters.transcript import (
    Transcript,
    in_order,
    parts_of,
    text_of,
    tool_call,
    tool_response,
    trace_usage,
)
from pytest_cefeval.agents.home import Home
from pytest_cefeval.agents.processes import Finished
from pytest_cefeval.results.traces import ModelCall, Part
from pytest_cefeval.tomlfile import TomlFile

_FOLDER = ("CODEX_HOME", ".codex")
_PERSONAL = ("AGENTS.md", "AGENTS.override.md", "skills", "rules", "agents", "plugins")
_PERSONAL_KEYS = {
    *("instructions", "developer_instructions", "model_instructions_file", "personality"),
    *("experimental_instructions_file", "skills", "agents", "plugins", "mcp_servers", "hooks"),
}
# They lead to state outside the cell.
_STATE_KEYS = {"sqlite_home", "log_dir", "projects", "notify"}
_TOOL_CALLS = ("function_call", "custom_tool_call")


class Codex(BuiltInAgent):
    program = "codex"
    vendor = "openai"

    def catalog(self) -> dict[str, Model]:
        return {
            entry["slug"]: Model(
                entry["slug"], tuple(each["effort"] for each in entry["supported_reasoning_levels"])
            )
            for entry in json.loads(self.ask("debug", "models", "--bundled"))["models"]
        }

    @contextmanager
    def moved_in(self, home: Home, environment: Mapping[str, str]) -> Iterator[dict[str, str]]:
        users = settings_folder(environment, *_FOLDER)
        if (users / "config.toml").is_file():
            dropped = _STATE_KEYS if self.config.personal else _STATE_KEYS | _PERSONAL_KEYS
            settings = _without(TomlFile(users / "config.toml").data, dropped)
            home.place(".codex/config.toml").write_text(
                "\n".join(_toml(settings)), encoding="utf-8"
            )
        home.copy(users / ".env", ".codex/.env")
        home.share_login(users / "auth.json", ".codex/auth.json")
        self.lend_personal(home, users, ".codex", _PERSONAL)
        yield home.environment(environment, _FOLDER[0], "CODEX_SQLITE_HOME")

    def launch(self, job: Job) -> Launch:
        argv = self.command(
            *("exec", "--json", "-C", str(job.repo), "-m", job.model.id),
            *(("-c", f"model_reasoning_effort={job.thinking}") if job.thinking else ()),
            *("-c", "approval_policy=never", "-c", "allow_login_shell=false"),
            # Its sandboxes keep .git read-only, and it would still exit 0.
            *("-s", "danger-full-access"),
            *self.config.args,
            "-",
        )
        return Launch(argv)

    def read(self, job: Job, finished: Finished) -> Report:
        events = {event.get("type"): event for event in json_objects(finished.stdout.split("\n"))}
        thread = events.get("thread.started", {}).get("thread_id")
        usage = _logged_usage(job, thread) if thread else None
        if "turn.completed" in events:
            return Report(usage or Usage(_tokens(events["turn.completed"]["usage"])))
        usage = usage or Usage()
        if "turn.failed" in events:
            message = events["turn.failed"]["error"]["message"]
            return provider_failed(usage, message)
        return Report(usage, "Codex stopped before it had finished" if finished.ok else None)

    def transcript(self, job: Job) -> list[ModelCall]:
        return in_order(map(_transcript, _rollouts(job)))


def _without(settings: dict[str, Any], dropped: set[str]) -> dict[str, Any]:
    kept = {key: value for key, value in settings.items() if key not in dropped}
    if isinstance(profiles := kept.get("profiles"), dict):
        kept["profiles"] = {name: _without(each, dropped) for name, each in profiles.items()}
    return kept


def _toml(table: dict[str, Any]) -> Iterator[str]:
    """A `key = value` for each entry."""
    return (f"{_toml_value(key)} = {_toml_value(value)}" for key, value in table.items())


def _toml_value(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(_toml(value))}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml_value, value))}]"
    return json.dumps(value, ensure_ascii=False, default=str)


def _rollouts(job: Job) -> list[Path]:
    """One file for the run's thread, and one for each of its subagents."""
    return sorted(job.folder(*_FOLDER).glob("sessions/**/rollout-*.jsonl"))


def _transcript(rollout: Path) -> Transcript:
    transcript = Transcript()
    # The reply that is coming in, item by item, until its usage is logged.
    call = None
    for entry in read_log(rollout):
        item = entry.get("payload") or {}
        if entry.get("type") == "token_usage_record":
            call = call or transcript.new_call(None, entry.get("timestamp"))
            call.model = item.get("model")
            call.usage = trace_usage(_tokens(item["usage"]))
            call = None
        elif entry.get("type") == "response_item":
            role, parts = _message(item)
            if role == "assistant":
                call = call or transcript.new_call(None, entry.get("timestamp"))
                call.output[0].parts += parts
            elif parts:
                transcript.hear(role, parts)
    return transcript


def _message(item: dict[str, Any]) -> tuple[str, list[Part]]:
    """Who said it, and what."""
    kind, call_id = item.get("type", ""), item.get("call_id")
    if kind in _TOOL_CALLS:
        arguments = item.get("arguments", item.get("input"))
        return "assistant", [tool_call(call_id, item["name"], arguments)]
    if kind.removesuffix("_output") in _TOOL_CALLS:
        return "tool", [tool_response(call_id, item.get("output"))]
    if kind == "reasoning":
        return "assistant", [Part(type="reasoning", content=text_of(item.get("summary")))]
    role = item.get("role", "user")
    return "system" if role == "developer" else role, list(parts_of(item.get("content")))


def _logged_usage(job: Job, thread: str) -> Usage | None:
    paths = _rollouts(job)
    tokens, turns, ttft_s = Tokens(), 0, None
    for path in paths:
        totals = {Tokens()}
        for entry in read_log(path):
            payload = entry.get("payload") or {}
            # Written with each reply, while `token_count` waits for the reply's tool call to end.
            if entry.get("type") == "token_usage_record":
                totals.add(_tokens(payload["thread_token_usage"]))
            elif payload.get("type") == "token_count" and payload.get("info"):
                totals.add(_tokens(payload["info"]["total_token_usage"]))
            elif path.stem.endswith(thread) and payload.get("time_to_first_token_ms") is not None:
                ttft_s = payload["time_to_first_token_ms"] / 1000
        # Running totals: each reply adds a larger one.
        tokens = tokens.plus(max(totals, key=sum))
        turns += len(totals) - 1
    return Usage(tokens, turns=turns, subagents=len(paths) - 1, ttft_s=ttft_s) if paths else None


def _tokens(used: dict[str, Any]) -> Tokens:
    read, written = used.get("cached_input_tokens", 0), used.get("cache_write_input_tokens", 0)
    return Tokens(used["input_tokens"] - read - written, used["output_tokens"], read, written)
