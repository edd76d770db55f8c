"""The record of a cell and its row: first how the agent's tries went, and then its grades."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from pytest_cefeval.agents.adapters.base import Model, Tokens, Usage
from pytest_cefeval.agents.suite import Suite
from pytest_cefeval.agents.tasks import Metrics
from pytest_cefeval.redaction import redact
from pytest_cefeval.results.artifacts import attempt_folder
from pytest_cefeval.results.records import CellRow, RunMetrics, RunRecord, RunStatus
from pytest_cefeval.results.traces import ModelCall
from pytest_cefeval.runner.run import Run
from pytest_cefeval.scoring.fields import score_fields
from pytest_cefeval.scoring.score import COMPOSITE, set_value, verdict
from pytest_cefeval.text import clip, printable

MAX_TEXT = 4_000
MAX_COMMITS_LISTED = 200
_RUN_STATUS: dict[str, RunStatus] = {"ok": "completed", "timeout": "timeout", "error": "failed"}


@dataclass
class Try:
    """One start of the agent in a fresh repo."""

    status: Literal["ok", "timeout", "error"] = "error"
    error: str | None = None
    # The error is ours, the task's or the provider's, not the agent's.
    is_fault: bool = False
    transient: bool = False
    stopped: bool = False
    # Nothing is spent until the agent starts.
    usage: Usage | None = None
    wall_s: float = 0
    commits: list[str] = field(default_factory=list)
    calls: list[ModelCall] = field(default_factory=list)
    kept_repo: str | None = None
    # By name, ready to be stored.
    artifacts: dict[str, bytes] = field(default_factory=dict)

    def fail(self, error: str, *, is_fault: bool) -> None:
        """The first failure is the cause; later ones are noted after it."""
        if self.error is None:
            self.status = "error"
            self.error = error
            self.is_fault = is_fault
        else:
            self.error += f"\nand then: {error}"

    def keep(self, texts: Mapping[str, str]) -> None:
        """Adds texts to the artifacts."""
        self.artifacts |= {name: as_artifact(text) for name, text in texts.items()}


def as_artifact(text: str) -> bytes:
    """Without its secrets."""
    return redact(text).encode(errors="replace")


def _shown(text: str) -> str:
    return clip(printable(redact(text)), MAX_TEXT)


def make_record(suite: Suite, run: Run, tries: list[Try]) -> RunRecord:
    """Not graded yet. Tokens and cost are those of all tries, and the rest is the last one's."""
    cell = suite.cells[run.id.case_id]
    contestant = cell.contestant
    last = tries[-1]
    usage = last.usage or Usage()
    usages = [each.usage for each in tries if each.usage]
    counted = [each.tokens for each in usages if each.tokens is not None]
    tokens = functools.reduce(Tokens.plus, counted, Tokens())
    cost = _total_cost(contestant.model, usages)
    error = last.error and _shown(last.error)
    row: CellRow = {
        "runId": run.experiment.id,
        "cellId": cell.row_id(run.id.repeat),
        "fixture": cell.fixture.id,
        "model": contestant.selector,
        "provider": contestant.provider,
        "thinking": contestant.thinking,
        "rep": run.id.repeat,
        "status": last.status,
        "attempts": len(tries),
        "contended": run.contended,
        "wallS": round(last.wall_s, 3),
        "modelTimeS": round(usage.model_time_s or 0, 3),
        "ttftS": -1 if usage.ttft_s is None else round(usage.ttft_s, 3),
        "assistantTurns": usage.turns or 0,
        "subagents": -1 if usage.subagents is None else usage.subagents,
        "tokensInput": tokens.input,
        "tokensOutput": tokens.output,
        "tokensCacheRead": tokens.cache_read,
        "tokensCacheWrite": tokens.cache_write,
        "costUsd": cost or 0.0,
        "priced": cost is not None,
        "composite": 0.0,
        "errorMessage": error or "",
        "contestant": contestant.name,
        "agent": contestant.agent.name,
        "sandbox": contestant.agent.config.sandbox,
    }
    commits = [_shown(line) for line in last.commits[:MAX_COMMITS_LISTED]]
    output: dict[str, Any] = {"metrics": {}, "composite": 0.0, "commits": commits}
    output["artifacts"] = attempt_folder(run.id, run.attempt)
    if last.kept_repo:
        output["repo"] = last.kept_repo
    return RunRecord(
        case_id=run.id.case_id,
        case_sha256=suite.digests[cell.fixture.id],
        repeat=run.id.repeat,
        status=_RUN_STATUS[last.status],
        output=output,
        error=error,
        passed=False,
        metrics=RunMetrics(
            duration_ms=round(last.wall_s * 1000, 3) if last.usage else None,
            tokens=sum(tokens) if counted else None,
            steps=usage.turns,
            cost=cost,
        ),
        cell=row,
        fault=error if last.is_fault else None,
    )


def _total_cost(model: Model, usages: list[Usage]) -> float | None:
    if not usages:
        return 0.0 if model.priced else None
    known = [cost for usage in usages if (cost := model.cost(usage)) is not None]
    return round(sum(known), 10) if known else None


def clear_grades(record: RunRecord) -> None:
    """Takes a record of an agent that finished back to before it was graded."""
    assert record.cell is not None
    for name in record.output["metrics"]:
        record.cell.pop(f"task.{name}" if f"task.{name}" in record.cell else name, None)
    record.cell |= {"status": "ok", "composite": 0.0, "errorMessage": ""}
    record.output = {**record.output, "metrics": {}, "composite": 0.0}
    record.scores = []
    record.passed = False
    record.error = record.fault = None


def set_grades(
    record: RunRecord, metrics: Metrics, composite: float, expected: Mapping[str, Any]
) -> None:
    """With nothing expected, an agent that finished has neither passed nor failed."""
    assert record.cell is not None
    shown = {name: _shown(v) if isinstance(v, str) else v for name, v in metrics.items()}
    record.cell |= {f"task.{name}" if name in record.cell else name: v for name, v in shown.items()}
    record.cell["composite"] = composite
    record.output = {**record.output, "metrics": shown, "composite": composite}
    if record.fault is None:
        record.scores = score_fields(expected, {**metrics, COMPOSITE: composite})
        set_value(record.scores, COMPOSITE, composite)
    for score in record.scores:
        if isinstance(score.actual, str) and (safe := _shown(score.actual)) != score.actual:
            score.actual = safe
            score.reason = score.reason and "does not match"
    if record.status == "completed" and record.fault is None:
        record.passed = verdict(record.scores)


def fail_grading(record: RunRecord, error: str, *, is_fault: bool, can_regrade: bool) -> None:
    """The record stays `completed` only if a resume can put this right without the agent."""
    assert record.cell is not None
    if record.status != "completed":
        record.error = _shown(f"{record.error}\nand then: {error}")
    else:
        record.error = _shown(error)
        record.fault = record.error if is_fault else None
        record.status = "completed" if is_fault and can_regrade else "failed"
        record.cell["status"] = "error"
    record.cell["errorMessage"] = record.error
    record.passed = False
