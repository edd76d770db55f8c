"""Codex. Its rollout files hold the usage: stdout leaves out subagents and failed turns."""

import json
from collections.abc import Iterator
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
    is_transient,
    json_objects,
    read_log,
)
from pytest_cefeval.agents.processes import Finished

# Some file systems round modification times.
_CLOCK_SLACK_S = 5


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

    def launch(self, job: Job) -> Launch:
        argv = self.command(
            *("exec", "--json", "-C", str(job.repo), "-m", job.model.id),
            *("-c", f"model_reasoning_effort={job.thinking}"),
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
            return Report(usage, message, is_transient(message))
        return Report(usage, "Codex stopped before it had finished" if finished.ok else None)


def _rollouts(job: Job, thread: str) -> Iterator[Path]:
    """The files of the run's thread and of its subagents, whose session id is that thread's."""
    since = job.prompt_file.stat().st_mtime - _CLOCK_SLACK_S
    for path in job.home("CODEX_HOME", ".codex").glob("sessions/**/rollout-*.jsonl"):
        try:
            opening = next(read_log(path), {}) if path.stat().st_mtime >= since else {}
        except FileNotFoundError:  # Another Codex has archived it.
            continue
        if path.stem.endswith(thread) or opening.get("payload", {}).get("session_id") == thread:
            yield path


def _logged_usage(job: Job, thread: str) -> Usage | None:
    paths = list(_rollouts(job, thread))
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
