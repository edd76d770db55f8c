"""omp (oh-my-pi). Its session files, not its exit code, tell how a run ended."""

import json
import math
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
    read_log,
)
from pytest_cefeval.agents.processes import Finished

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


class Omp(BuiltInAgent):
    program = "omp"

    def catalog(self) -> dict[str, Model]:
        listed = json.loads(self.ask("models", "--json"))["models"]
        return {entry["selector"]: _model(entry) for entry in listed}

    def launch(self, job: Job) -> Launch:
        overlay = job.state / "eval.yml"
        overlay.write_text(json.dumps(_OVERLAY))
        argv = self.command(
            *("-p", "--mode", "text", "--approval-mode", "yolo", "--no-title", "--no-lsp"),
            *("--cwd", str(job.repo), "--model", job.model.id, "--thinking", job.thinking),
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
                tokens = tokens.plus(Tokens(*(used.get(kind, 0) for kind in _KINDS)))
                cost += used.get("cost", {}).get("total", 0)
                model_ms += call.get("duration") or 0
        # omp reports 0 for a model whose price it does not know.
        known_cost = cost if job.model.billed else None
        ttft_s = None if ttft_ms is None else ttft_ms / 1000
        usage = Usage(tokens, known_cost, turns, subagents, model_ms / 1000, ttft_s)
        return _judge(usage, last, finished)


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
        return Report(usage, message, is_transient(message, last.get("errorStatus")))
    # Out of time in a tool call, omp exits 0 and says nothing.
    if "Deadline exceeded" in finished.stderr + last.get("errorMessage", "") or (
        reason == "toolUse" and finished.ok
    ):
        return Report(usage, "omp reached its own time limit", out_of_time=True)
    if finished.ok:
        return Report(usage, f"omp stopped before it had finished ({reason or 'no model reply'})")
    said = last_words(finished)
    return Report(usage, said, finished.ending == "exited" and is_transient(said))
