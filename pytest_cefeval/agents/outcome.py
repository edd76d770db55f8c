"""How a cell went, and the run record that says so."""

import functools
from dataclasses import dataclass, field
from typing import Literal

from pytest_cefeval.agents.secrets import SecretFinder
from pytest_cefeval.agents.suite import Suite
from pytest_cefeval.agents.tasks import Metrics
from pytest_cefeval.agents.usage import Model, Tokens, Usage
from pytest_cefeval.experiments.records import CellRow, RunMetrics, RunRecord, RunStatus
from pytest_cefeval.experiments.subject import Unit
from pytest_cefeval.scoring.fields import score_fields
from pytest_cefeval.text import clip, printable

MAX_TEXT = 4_000
MAX_COMMITS_LISTED = 200
_RUN_STATUS: dict[str, RunStatus] = {"ok": "completed", "timeout": "timeout", "error": "failed"}


@dataclass
class Try:
    """One start of the agent in a fresh repo."""

    status: Literal["ok", "timeout", "error"] = "error"
    error: str | None = None
    # The error is ours or the task's, not the agent's.
    is_fault: bool = False
    transient: bool = False
    # Nothing is spent until the agent starts.
    usage: Usage | None = None
    wall_s: float = 0
    metrics: Metrics = field(default_factory=dict)
    composite: float = 0
    commits: list[str] = field(default_factory=list)
    kept_repo: str | None = None

    def fail(self, error: str, *, is_fault: bool) -> None:
        """The first failure is the cause; later ones are noted after it."""
        if self.error is None:
            self.status, self.error, self.is_fault = "error", error, is_fault
        else:
            self.error += f"\nand then: {error}"


def make_record(
    suite: Suite, unit: Unit, tries: list[Try], secrets: SecretFinder, run_id: str, contended: bool
) -> RunRecord:
    """Tokens and cost are those of all tries. Everything else is the last one's."""

    def shown(text: str) -> str:
        return clip(printable(secrets.redact(text)), MAX_TEXT)

    cell, expected, last = suite.cells[unit.case_id], suite.table.expected, tries[-1]
    usage = last.usage or Usage()
    usages = [each.usage for each in tries if each.usage]
    counted = [each.tokens for each in usages if each.tokens is not None]
    tokens = functools.reduce(Tokens.plus, counted, Tokens())
    cost = _total_cost(cell.model, usages)
    composite = last.composite if last.status == "ok" else 0.0
    metrics = {
        name: shown(value) if isinstance(value, str) else value
        for name, value in last.metrics.items()
    }
    error = last.error and shown(last.error)
    row: CellRow = {
        "runId": run_id,
        "cellId": cell.row_id(unit.repeat),
        "fixture": cell.fixture.id,
        "model": cell.selector,
        "provider": cell.provider,
        "thinking": cell.thinking,
        "rep": unit.repeat,
        "status": last.status,
        "attempts": len(tries),
        "contended": contended,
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
        "composite": composite,
        "errorMessage": error or "",
    }
    row |= {f"task.{name}" if name in row else name: value for name, value in metrics.items()}
    commits = [shown(line) for line in last.commits[:MAX_COMMITS_LISTED]]
    output = {"metrics": metrics, "composite": composite, "commits": commits}
    if last.kept_repo:
        output["repo"] = last.kept_repo
    judged = {**last.metrics, "composite": composite}
    scores = [] if last.is_fault else score_fields(expected, judged)
    for score in scores:
        if isinstance(score.actual, str) and (safe := shown(score.actual)) != score.actual:
            score.actual, score.reason = safe, score.reason and "does not match"
    return RunRecord(
        case_id=unit.case_id,
        repeat=unit.repeat,
        status=_RUN_STATUS[last.status],
        output=output,
        error=error,
        passed=last.status == "ok" and all(score.passed for score in scores),
        scores=scores,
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
