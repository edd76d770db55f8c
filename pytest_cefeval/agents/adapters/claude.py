"""Claude Code. Its closing result holds the usage; after a kill, its transcripts do."""

import functools
import json
import re
import sys
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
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
    trace_usage,
)
from pytest_cefeval.agents.home import Home
from pytest_cefeval.agents.processes import Finished
from pytest_cefeval.names import some_of
from pytest_cefeval.redaction import redact
from pytest_cefeval.results.traces import ModelCall
from pytest_cefeval.text import one_line

_INITIALIZE = {"type": "control_request", "request_id": "1", "request": {"subtype": "initialize"}}
_MODEL_KEYS = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")
_REPLY_KEYS = (
    "input_tokens",
    "output_tokens",
    "cache_read_input_tokens",
    "cache_creation_input_tokens",
)
_LIST_PRICE = re.compile(r"\$(\d+(?:\.\d+)?)/\$(\d+(?:\.\d+)?) per Mtok")
# The list has no cache prices; these usual ratios to the input price serve for estimates.
_CACHE_READ, _CACHE_WRITE = 0.1, 1.25
# Long waits for a provider are left to our retries, which are not timed.
_OWN_RETRIES = "2"
_FOLDER = ("CLAUDE_CONFIG_DIR", ".claude")
# The rest of .claude.json is the user's history and MCP servers.
_ACCOUNT_KEYS = ("oauthAccount", "primaryApiKey", "customApiKeyResponses", "userID")
_PERSONAL = ("CLAUDE.md", "settings.json", "rules", "skills", "agents", "commands", "plugins")


class ClaudeCode(BuiltInAgent):
    program = "claude"
    vendor = "anthropic"

    def catalog(self) -> dict[str, Model]:
        with tempfile.NamedTemporaryFile("w") as request:
            print(json.dumps(_INITIALIZE), file=request, flush=True)
            printed = self.ask(
                *("-p", "--verbose", "--safe-mode", "--no-session-persistence"),
                *("--input-format", "stream-json", "--output-format", "stream-json"),
                stdin=Path(request.name),
            )
        events = {event.get("type"): event for event in json_objects(printed.split("\n"))}
        models = {}
        for entry in events["control_response"]["response"]["response"]["models"]:
            # An alias runs under its full id: by itself it can fall back to an older model.
            models[entry["value"]] = models[entry["resolvedModel"]] = _model(entry)
        return models

    def has_own_home(self) -> bool:
        # There its login is in the Keychain, which it does not find from another HOME.
        return sys.platform != "darwin"

    @contextmanager
    def moved_in(self, home: Home, environment: Mapping[str, str]) -> Iterator[dict[str, str]]:
        users = settings_folder(environment, *_FOLDER)
        with suppress(OSError, ValueError):
            account_file = settings_folder(environment, _FOLDER[0], "") / ".claude.json"
            stored = json.loads(account_file.read_bytes())
            account = {key: stored[key] for key in _ACCOUNT_KEYS if key in stored}
            home.place(".claude.json").write_text(json.dumps(account))
        home.share_login(users / ".credentials.json", ".claude/.credentials.json")
        self.lend_personal(home, users, ".claude", _PERSONAL)
        temporary = {"CLAUDE_CODE_TMPDIR": str(home.temporary)}
        yield home.environment(environment, _FOLDER[0]) | temporary

    def launch(self, job: Job) -> Launch:
        argv = self.command(
            # The plain `json` format changes its shape with the user's `verbose` setting.
            *("-p", "--verbose", "--output-format", "stream-json"),
            *("--session-id", _session_id(job), "--model", job.model.id),
            *(() if job.thinking in ("off", "") else ("--effort", job.thinking)),
            *("--permission-mode", "dontAsk", "--allowedTools", "Bash,Edit,Write,Read,Skill"),
            # Not offered, since a model that tried them would be denied.
            *("--disallowedTools", "WebFetch,WebSearch"),
            *("--setting-sources", "user,project" if self.config.personal else "project"),
            "--strict-mcp-config",
            *self.config.args,
        )
        retries = job.environment.get("CLAUDE_CODE_MAX_RETRIES", _OWN_RETRIES)
        return Launch(argv, {"CLAUDE_CODE_MAX_RETRIES": retries})

    def read(self, job: Job, finished: Finished) -> Report:
        usage = _logged_usage(job)
        events = {event.get("type"): event for event in json_objects(finished.stdout.split("\n"))}
        if (result := events.get("result")) is None:
            unfinished = "Claude Code stopped before it had finished"
            return Report(usage, unfinished if finished.ok else None)
        guessed = any(each.get("costBasis") == "unknown" for each in result["modelUsage"].values())
        _take_totals(usage, result["modelUsage"], guessed)
        usage.turns = usage.turns or result.get("num_turns")
        usage.subagents = result.get("subagent_stats", {}).get("spawned", usage.subagents)
        usage.model_time_s = result["duration_api_ms"] / 1000
        usage.ttft_s = result["ttft_ms"] / 1000 if "ttft_ms" in result else None
        if denials := result.get("permission_denials"):
            denied = some_of(map(_denied, denials), 3)
            return Report(usage, f"Claude Code's permissions denied {denied}", is_fault=True)
        # `subtype` is "success" even after an API error.
        if not result["is_error"]:
            return Report(usage)
        message = result.get("result") or result["subtype"]
        return provider_failed(usage, message, result.get("api_error_status"))

    def transcript(self, job: Job) -> list[ModelCall]:
        main, subagents = _logs(job)
        return in_order(map(_transcript, (*main, *subagents)))


def _denied(denial: dict[str, Any]) -> str:
    given = denial.get("tool_input") or {}
    what = given.get("command") or given.get("file_path") or ""
    return f"{denial.get('tool_name')} {one_line(redact(str(what)))}".strip()


def _model(entry: dict[str, Any]) -> Model:
    prices = None
    if listed := _LIST_PRICE.search(entry.get("description", "")):
        fresh, output = map(float, listed.groups())
        prices = Prices(fresh, output, fresh * _CACHE_READ, fresh * _CACHE_WRITE)
    levels = tuple(entry.get("supportedEffortLevels") or ["off"])
    return Model(entry["resolvedModel"], levels, prices, billed=True)


def _session_id(job: Job) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, job.state.as_uri()))


def _logs(job: Job) -> tuple[list[Path], list[Path]]:
    """Those of the session, and those of its subagents."""
    folder, session = job.folder(*_FOLDER), _session_id(job)
    main = list(folder.glob(f"projects/*/{session}.jsonl"))
    return main, list(folder.glob(f"projects/*/{session}/subagents/**/agent-*.jsonl"))


def _reply_tokens(message: dict[str, Any]) -> Tokens:
    used = message.get("usage") or {}
    return Tokens(*(used.get(key) or 0 for key in _REPLY_KEYS))


def _transcript(log: Path) -> Transcript:
    transcript = Transcript()
    replies: dict[str, ModelCall] = {}
    for entry in read_log(log):
        if entry.get("type") == "user":
            parts = list(parts_of(entry["message"]["content"]))
            is_tools = any(part.type == "tool_call_response" for part in parts)
            transcript.hear("tool" if is_tools else "user", parts)
        elif entry.get("type") == "assistant":
            message = entry["message"]
            if entry.get("isApiErrorMessage"):
                refused = transcript.new_call(None, entry.get("timestamp"))
                refused.error = text_of(message["content"])
                continue
            if message["id"] not in replies:
                replies[message["id"]] = transcript.new_call(message["model"], entry["timestamp"])
            call = replies[message["id"]]
            call.output[0].parts += parts_of(message["content"])
            call.usage = trace_usage(_reply_tokens(message))
    return transcript


def _logged_usage(job: Job) -> Usage:
    main, subagents = _logs(job)
    # A reply has one entry for each of its blocks, all with the same id.
    replies: dict[str, Tokens] = {}
    closing = None
    for path in (*subagents, *main):
        for entry in read_log(path):
            if entry.get("type") == "assistant" and not entry.get("isApiErrorMessage"):
                replies[entry["message"]["id"]] = _reply_tokens(entry["message"])
            elif entry.get("type") == "cost-state":
                closing = entry
    tokens = functools.reduce(Tokens.plus, replies.values(), Tokens())
    usage = Usage(tokens, turns=len(replies), subagents=len(subagents)) if main else Usage()
    if closing:
        _take_totals(usage, closing["modelUsage"], closing.get("hasUnknownModelCost", False))
        usage.model_time_s = closing.get("totalAPIDuration", 0) / 1000
    return usage


def _take_totals(usage: Usage, by_model: dict[str, Any], guessed: bool) -> None:
    """Only the totals by model include subagents. A model that it does not know gets a guess."""
    each = (Tokens(*(used.get(key, 0) for key in _MODEL_KEYS)) for used in by_model.values())
    usage.tokens = functools.reduce(Tokens.plus, each, Tokens())
    cost = sum(used["costUSD"] for used in by_model.values())
    usage.cost = None if guessed else cost or None
