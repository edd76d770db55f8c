"""Claude Code. Its closing result holds the usage; after a kill, its transcripts do."""

import functools
import json
import re
import tempfile
import uuid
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
    json_objects,
    read_log,
)
from pytest_cefeval.agents.processes import Finished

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

    def launch(self, job: Job) -> Launch:
        argv = self.command(
            # The plain `json` format changes its shape with the user's `verbose` setting.
            *("-p", "--verbose", "--output-format", "stream-json"),
            *("--session-id", _session_id(job), "--model", job.model.id),
            *(() if job.thinking == "off" else ("--effort", job.thinking)),
            *("--permission-mode", "dontAsk", "--allowedTools", "Bash,Edit,Write,Read,Skill"),
            *("--setting-sources", "project", "--strict-mcp-config"),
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
        # `subtype` is "success" even after an API error.
        if not result["is_error"]:
            return Report(usage)
        message = result.get("result") or result["subtype"]
        return Report(usage, message, is_transient(message, result.get("api_error_status")))


def _model(entry: dict[str, Any]) -> Model:
    prices = None
    if listed := _LIST_PRICE.search(entry.get("description", "")):
        fresh, output = map(float, listed.groups())
        prices = Prices(fresh, output, fresh * _CACHE_READ, fresh * _CACHE_WRITE)
    levels = tuple(entry.get("supportedEffortLevels") or ["off"])
    return Model(entry["resolvedModel"], levels, prices, billed=True)


def _session_id(job: Job) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, job.state.as_uri()))


def _logged_usage(job: Job) -> Usage:
    home, session = job.home("CLAUDE_CONFIG_DIR", ".claude"), _session_id(job)
    main = list(home.glob(f"projects/*/{session}.jsonl"))
    subagents = list(home.glob(f"projects/*/{session}/subagents/**/agent-*.jsonl"))
    # A reply has one entry for each of its blocks, all with the same id.
    replies: dict[str, Tokens] = {}
    closing = None
    for path in (*subagents, *main):
        for entry in read_log(path):
            if entry.get("type") == "assistant" and not entry.get("isApiErrorMessage"):
                used = entry["message"].get("usage") or {}
                replies[entry["message"]["id"]] = Tokens(*(used.get(k) or 0 for k in _REPLY_KEYS))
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
