"""Calls to a task's `prepare`, `grade` and `composite`, and the record of how a cell went."""

import dataclasses
import functools
import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pytest_cefeval.agents.adapters.base import Model, Tokens, Usage
from pytest_cefeval.agents.suite import Suite, metric_problems
from pytest_cefeval.agents.tasks import EvalTask, Fixture, Metrics, PreparedRun
from pytest_cefeval.errors import CefError, describe_exception
from pytest_cefeval.redaction import SecretFinder
from pytest_cefeval.results.records import CellRow, RunMetrics, RunRecord, RunStatus
from pytest_cefeval.runner.run import Run
from pytest_cefeval.runner.threads import resolve
from pytest_cefeval.scoring.fields import score_fields
from pytest_cefeval.scoring.score import COMPOSITE, set_value, verdict
from pytest_cefeval.text import clip, printable


class TaskFault(CefError):
    """The task raised, or returned something that cannot be used."""


def _call(task: EvalTask, method: str, *args: Any) -> Any:
    try:
        return resolve(getattr(task, method)(*args))
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # sys.exit() and pytest.fail() too
        raise TaskFault(f"{method} raised {describe_exception(error)}") from error


def prepare(task: EvalTask, fixture: Fixture, workdir: Path) -> PreparedRun:
    workdir.mkdir()
    prepared = _call(task, "prepare", fixture, workdir)
    if not isinstance(prepared, PreparedRun) or not isinstance(prepared.base_tip, str):
        raise TaskFault("prepare must return a PreparedRun whose base_tip is text")
    repo = Path(prepared.repo).resolve()
    if not (repo.is_dir() and repo.is_relative_to(workdir)):
        raise TaskFault(f"prepare must make the repo inside the workdir that it is given: {repo}")
    return prepared if prepared.repo == repo else dataclasses.replace(prepared, repo=repo)


def grade(task: EvalTask, fixture: Fixture, prepared: PreparedRun) -> Metrics:
    given = _call(task, "grade", fixture, prepared)
    if not isinstance(given, Mapping):
        raise TaskFault(f"grade must return a mapping of metrics, not {type(given).__name__}")
    return {
        str(name): value if isinstance(value, bool | str) else _number(value, f"metric {name!r}")
        for name, value in given.items()
    }


def composite(suite: Suite, metrics: Metrics) -> float:
    weights = suite.table.weights
    if not weights.keys() <= metrics.keys():
        raise TaskFault("; ".join(metric_problems(suite.file, suite.task, metrics.keys())))
    value = _number(_call(suite.task, "composite", metrics, dict(weights)), "the composite")
    # Summed in floats, weights of 0.7 and 0.1 would miss an expected ">= 0.8".
    return round(float(value), 9)


def _number(value: Any, what: str) -> float:
    if not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise TaskFault(f"{what} is {value!r:.80}, which is not a finite number")
    return int(value) if isinstance(value, numbers.Integral) else float(value)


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


def make_record(suite: Suite, run: Run, tries: list[Try], secrets: SecretFinder) -> RunRecord:
    """Tokens and cost are those of all tries. Everything else is the last one's."""
    shown = functools.partial(_shown, secrets=secrets)
    cell = suite.cells[run.id.case_id]
    last = tries[-1]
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
        "runId": run.experiment.id,
        "cellId": cell.row_id(run.id.repeat),
        "fixture": cell.fixture.id,
        "model": cell.selector,
        "provider": cell.provider,
        "thinking": cell.thinking,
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
        "composite": composite,
        "errorMessage": error or "",
    }
    row |= {f"task.{name}" if name in row else name: value for name, value in metrics.items()}
    commits = [shown(line) for line in last.commits[:MAX_COMMITS_LISTED]]
    output = {"metrics": metrics, "composite": composite, "commits": commits}
    if last.kept_repo:
        output["repo"] = last.kept_repo
    return RunRecord(
        case_id=run.id.case_id,
        repeat=run.id.repeat,
        status=_RUN_STATUS[last.status],
        output=output,
        error=error,
        metrics=RunMetrics(
            duration_ms=round(last.wall_s * 1000, 3) if last.usage else None,
            tokens=sum(tokens) if counted else None,
            steps=usage.turns,
            cost=cost,
        ),
        cell=row,
        fault=error if last.is_fault else None,
    )


def score_cell(suite: Suite, record: RunRecord, metrics: Metrics, secrets: SecretFinder) -> None:
    """Hold the grader's whole `metrics` against the expectations, and score the composite."""
    if record.fault is None:
        composite = record.output[COMPOSITE]
        record.scores = score_fields(suite.table.expected, {**metrics, COMPOSITE: composite})
        set_value(record.scores, COMPOSITE, composite)
    for score in record.scores:
        if (
            isinstance(score.actual, str)
            and (safe := _shown(score.actual, secrets)) != score.actual
        ):
            score.actual = safe
            score.reason = score.reason and "does not match"
    record.passed = record.status == "completed" and verdict(record.scores) is not False


def _shown(text: str, secrets: SecretFinder) -> str:
    return clip(printable(secrets.redact(text)), MAX_TEXT)


def _total_cost(model: Model, usages: list[Usage]) -> float | None:
    if not usages:
        return 0.0 if model.priced else None
    known = [cost for usage in usages if (cost := model.cost(usage)) is not None]
    return round(sum(known), 10) if known else None
