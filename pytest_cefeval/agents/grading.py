"""Calls to a task's `prepare`, `grade` and `composite`, with checks on what they return."""

import dataclasses
import math
import numbers
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pytest_cefeval.agents.fixtures import emptiness, folder_files, unused_entries
from pytest_cefeval.agents.suite import Suite, metric_problems
from pytest_cefeval.agents.tasks import EvalTask, Fixture, Metrics, PreparedRun, weighted_sum
from pytest_cefeval.errors import CefError, describe_exception
from pytest_cefeval.runner.threads import resolve
from pytest_cefeval.text import preview


class TaskFault(CefError):
    """The task raised, or returned something that cannot be used."""


def _call(task: EvalTask, method: str, *args: Any) -> Any:
    try:
        return resolve(getattr(task, method)(*args))
    except KeyboardInterrupt:
        raise
    except CefError as error:
        raise TaskFault(f"{method} failed: {error}") from error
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
    # Loose files may be the grader's, for work that starts from nothing. They only get a warning.
    if any(map(Path.is_dir, unused_entries(fixture))) and not any(folder_files(repo)):
        raise TaskFault(emptiness(fixture))
    return prepared if prepared.repo == repo else dataclasses.replace(prepared, repo=repo)


def solve(task: EvalTask, fixture: Fixture, prepared: PreparedRun) -> None:
    _call(task, "solve", fixture, prepared)


def grade(task: EvalTask, fixture: Fixture, prepared: PreparedRun) -> Metrics:
    given = _call(task, "grade", fixture, prepared)
    if not isinstance(given, Mapping):
        raise TaskFault(f"grade must return a mapping of metrics, not {type(given).__name__}")
    return {
        str(name): value if isinstance(value, bool | str) else _number(value, f"metric {name!r}")
        for name, value in given.items()
    }


def composite(suite: Suite, metrics: Metrics) -> float:
    """With no weights in the suite or the task, every metric that is a number counts the same."""
    weights = suite.table.weights or getattr(suite.task, "weights", None)
    is_own = hasattr(suite.task, "composite")
    if not weights:
        numeric = {name: value for name, value in metrics.items() if not isinstance(value, str)}
        weights = {name: 1 / len(numeric) for name in numeric}
        if not is_own and not (numeric and all(0 <= value <= 1 for value in numeric.values())):
            raise TaskFault(
                f"{suite.file.path} needs [weights]: without them the composite is the mean of "
                f"the metrics, which must then be booleans or in 0..1, not {preview(metrics)}"
            )
    if not weights.keys() <= metrics.keys():
        raise TaskFault("; ".join(metric_problems(suite.file, suite.task, metrics.keys())))
    if is_own:
        value = _number(_call(suite.task, "composite", metrics, dict(weights)), "the composite")
    else:
        value = weighted_sum(metrics, weights)
    # Summed in floats, weights of 0.7 and 0.1 would miss an expected ">= 0.8".
    return round(float(value), 9)


def _number(value: Any, what: str) -> float:
    if not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise TaskFault(f"{what} is {value!r:.80}, which is not a finite number")
    return int(value) if isinstance(value, numbers.Integral) else float(value)
