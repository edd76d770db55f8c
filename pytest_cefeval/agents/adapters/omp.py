"""omp (oh-my-pi). Its session files, not its exit code, tell how a run ended."""

import json
import math
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from pytest_cefeval.agents.adapters.base import (
    BuiltInAgent,
    Job,
    Launch,
    Model,
    Prices,
    Report,
    Tokens,
    Usage,
    is_transient,
    last_words,
    provider_failed,
    read_log,
    settings_folder,
)
from pytest_cefeval.agents.adapters.transcript import (
    Transcript,
    in_order,
    parts_of,
    tool_response,
    trace_usage,
)
from pytest_cefeval.agents.home import Home, is_own_file
from pytest_cefeval.agents.processes import Finished
from pytest_cefeval.results.traces import ModelCall

_KINDS = ("input", "output", "cacheRead", "cacheWrite")
# Nothing may carry over between cells or call a second model. Long waits for a provider are left
# to our retries, which are not timed.
_OVERLAY = {
    "memory": {"backend": "off"},
    "autolearn": {"enabled": False},
    "advisor": {"enabled": False},
    "prewalk": {"enabled": False},
    "branchSummary": {"enabled": False},
    "retry": {"enabled": False},
}
# Our timer comes first. omp's own still ends it if everything of ours has been killed.
_BACKSTOP_S = 10
_FOLDER = ("PI_CODING_AGENT_DIR", ".omp/agent")
_SETTINGS = ("models.yml", "models.yaml", "models.json", "config.yml", "config.yaml", ".env")
_PERSONAL = (
    *("AGENTS.md", "RULES.md", "SYSTEM.md", "APPEND_SYSTEM.md", "mcp.json"),
    *("rules", "skills", "agents", "commands", "extensions", "hooks", "tools"),
)
_LOGINS = "SELECT id, data FROM auth_credentials"


class Omp(BuiltInAgent):
    program = "omp"

    def catalog(self) -> dict[str, Model]:
        listed = json.loads(self.ask("models", "--json"))["models"]
        return {entry["selector"]: _model(entry) for entry in listed}

    @contextmanager
    def moved_in(self, home: Home, environment: Mapping[str, str]) -> Iterator[dict[str, str]]:
        users = databases = settings_folder(environment, *_FOLDER)
        if profile := environment.get("OMP_PROFILE"):
            users = databases = Path.home() / ".omp/profiles" / profile / "agent"
        elif (moved := settings_folder(environment, "XDG_DATA_HOME", "") / "omp").is_dir():
            databases = moved if (moved / "agent.db").exists() else users
        for name in _SETTINGS:
            home.copy(users / name, f".omp/agent/{name}")
        home.copy(Path.home() / ".omp/.env", ".omp/.env")
        self.lend_personal(home, users, ".omp/agent", _PERSONAL)
        _copy_database(databases / "models.db", home.place(".omp/agent/models.db"))
        with _shared_logins(databases / "agent.db", home.place(".omp/agent/agent.db")):
            yield home.environment(environment, _FOLDER[0], "OMP_PROFILE")

    def launch(self, job: Job) -> Launch:
        overlay = job.state / "eval.yml"
        overlay.write_text(json.dumps(_OVERLAY))
        argv = self.command(
            *("-p", "--mode", "text", "--approval-mode", "yolo", "--no-title", "--no-lsp"),
            *("--cwd", str(job.repo), "--model", job.model.id),
            *(("--thinking", job.thinking) if job.thinking else ()),
            *("--session-dir", str(job.state / "sessions"), "--config", str(overlay)),
            *("--max-time", str(math.ceil(job.timeout_s) + _BACKSTOP_S)),
            *self.config.args,
        )
        return Launch(argv)

    def read(self, job: Job, finished: Finished) -> Report:
        sessions = job.state / "sessions"
        tokens, cost, model_ms, turns, subagents = Tokens(), 0.0, 0.0, 0, 0
        ttft_ms = None
        last: dict[str, Any] = {}
        for path in sorted(sessions.rglob("*.jsonl")):
            is_main = path.parent == sessions
            subagents += not is_main
            for entry in read_log(path):
                if entry.get("type") == "model_usage":
                    call = entry
                elif entry.get("type") == "message" and entry["message"]["role"] == "assistant":
                    call = entry["message"]
                    turns += call.get("stopReason") not in ("error", "aborted")
                    if is_main:
                        last = call
                        ttft_ms = call.get("ttft") if ttft_ms is None else ttft_ms
                else:
                    continue
                used = call.get("usage") or {}
                tokens = tokens.plus(_tokens(used))
                cost += used.get("cost", {}).get("total", 0)
                model_ms += call.get("duration") or 0
        # omp reports 0 for a model whose price it does not know.
        known_cost = cost if job.model.billed else None
        ttft_s = None if ttft_ms is None else ttft_ms / 1000
        usage = Usage(tokens, known_cost, turns, subagents, model_ms / 1000, ttft_s)
        return _judge(usage, last, finished)

    def transcript(self, job: Job) -> list[ModelCall]:
        return in_order(map(_transcript, sorted(job.state.glob("sessions/**/*.jsonl"))))


def _copy_database(source: Path, copy: Path) -> None:
    """Through SQLite, since the latest rows may be in a file beside it."""
    if source.is_file():
        with closing(sqlite3.connect(source)) as users, closing(sqlite3.connect(copy)) as own:
            users.backup(own)


@contextmanager
def _shared_logins(source: Path, copy: Path) -> Iterator[None]:
    """Copies omp's database, and afterwards hands back each login that was renewed in the copy."""
    _copy_database(source, copy)
    before = _logins(copy)
    try:
        yield
    finally:
        after = _logins(copy)
        if renewed := [(after[n], n, old) for n, old in before.items() if after.get(n, old) != old]:
            with closing(sqlite3.connect(source)) as users, users:
                update = "UPDATE auth_credentials SET data = ? WHERE id = ? AND data = ?"
                users.executemany(update, renewed)


def _logins(database: Path) -> dict[int, str]:
    if is_own_file(database):
        with suppress(sqlite3.Error), closing(sqlite3.connect(database)) as connection:
            return dict(connection.execute(_LOGINS))
    return {}


def _tokens(used: dict[str, Any]) -> Tokens:
    return Tokens(*(used.get(kind, 0) for kind in _KINDS))


def _transcript(session: Path) -> Transcript:
    transcript = Transcript()
    for entry in read_log(session):
        if entry.get("type") != "message":
            continue
        message = entry["message"]
        if message["role"] == "toolResult":
            transcript.hear("tool", [tool_response(message["toolCallId"], message["content"])])
        elif message["role"] != "assistant":
            transcript.hear("user", parts_of(message.get("content")))
        else:
            call = transcript.new_call(message.get("model"), entry.get("timestamp"))
            call.output[0].parts += parts_of(message["content"])
            used = message.get("usage") or {}
            call.usage = trace_usage(_tokens(used))
            call.cost = used.get("cost", {}).get("total") or None
            call.duration_ms = message.get("duration")
            call.error = message.get("errorMessage")
    return transcript


def _model(entry: dict[str, Any]) -> Model:
    prices = Prices(*((entry.get("cost") or {}).get(kind, 0) for kind in _KINDS))
    priced = any(prices) and min(prices) >= 0
    # omp would quietly run any other level as the nearest of these.
    levels = (*entry["thinking"], "auto") if entry.get("thinking") else ("off",)
    return Model(entry["selector"], levels, prices if priced else None, billed=priced)


def _judge(usage: Usage, last: dict[str, Any], finished: Finished) -> Report:
    """`last` is the main session's last assistant message."""
    reason = last.get("stopReason")
    if reason == "stop":
        return Report(usage)
    if reason == "error":
        message = last.get("errorMessage") or "the model request failed"
        return provider_failed(usage, message, last.get("errorStatus"))
    # Out of time in a tool call, omp exits 0 and says nothing.
    if "Deadline exceeded" in finished.stderr + last.get("errorMessage", "") or (
        reason == "toolUse" and finished.ok
    ):
        return Report(usage, "omp reached its own time limit", out_of_time=True)
    if finished.ok:
        return Report(usage, f"omp stopped before it had finished ({reason or 'no model reply'})")
    said = last_words(finished)
    return Report(usage, said, finished.ending == "exited" and is_transient(said))
