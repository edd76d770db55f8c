"""What a project implements to have an agent graded, and the registry that names it."""

import math
from collections.abc import Awaitable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import Any, Protocol

from pytest_cefeval.errors import InputError, Problems, describe_exception
from pytest_cefeval.names import name_problem

# Numbers and booleans can be weighted; text is for diagnosis only.
Metrics = Mapping[str, float | bool | str]
_METHODS = ("fixtures", "prepare", "prompt", "grade")


@dataclass(frozen=True)
class Group:
    """Paths that belong in one commit."""

    type: str
    subject: str
    paths: Sequence[str]


@dataclass(frozen=True)
class Fixture:
    """One starting point for an agent. `source` is the `[source]` table of its fixture.toml."""

    id: str
    dir: Path
    description: str = ""
    expected_commits: int = 0
    groups: Sequence[Group] = ()
    timeout_s: float = 300
    source: Mapping[str, Any] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class PreparedRun:
    """The repository that the agent works in, and its last commit before the agent starts."""

    repo: Path
    base_tip: str
    # Variables to set for the agent.
    env: Mapping[str, str] = field(default_factory=dict, hash=False)
    # Paths outside the workdir that the agent and the grader's commands may read.
    readable: Sequence[Path] = ()
    # Filled in for `grade`: the agent's changes since `base_tip`, as a patch.
    diff: bytes = field(default=b"", repr=False)


class EvalTask(Protocol):
    """Prepares a repo for an agent and grades what it leaves there. Any method may be async.

    These are optional:
        metric_names: what `grade` returns.
        weights: used if the suite has none.
        composite(metrics, weights): the cell's score, if that is not the weighted sum.
        graded_by_diff: true if `grade` needs nothing of the agent's but `prepared.diff`.
        digest(fixture): text that changes with the fixture, if it is not a folder of its own.
        solve(fixture, prepared): does the work right, for `cefeval validate --oracle`.
        private_paths(fixture): what the sandbox must hide, beside the fixture's folder.
    """

    name: str

    def fixtures(self) -> Sequence[Fixture] | Awaitable[Sequence[Fixture]]:
        """Every starting point that a suite can name. Called when the suite is collected."""

    def prepare(self, fixture: Fixture, workdir: Path) -> PreparedRun | Awaitable[PreparedRun]:
        """Makes the agent's repo inside `workdir`, an empty folder of one cell's own."""

    def prompt(self, fixture: Fixture) -> str | Awaitable[str]:
        """What the agent is asked to do."""

    def grade(self, fixture: Fixture, prepared: PreparedRun) -> Metrics | Awaitable[Metrics]:
        """Measures what the agent left. If it raises, the cell is a fault."""


TaskRegistry = Mapping[str, EvalTask]


def task_registry(tasks: Iterable[EvalTask | type[EvalTask]]) -> TaskRegistry:
    """Tasks by name. A class is instantiated with no arguments."""
    registry: dict[str, EvalTask] = {}
    problems = Problems()
    for task in tasks:
        with problems.gather():
            register(registry, task)
    problems.raise_if_any()
    return MappingProxyType(registry)


def register(registry: dict[str, EvalTask], given: Any) -> None:
    label = given.__name__ if isinstance(given, type) else type(given).__name__
    try:
        task = given() if isinstance(given, type) else given
    except Exception as error:
        raise InputError(f"{label}() raised {describe_exception(error)}") from None
    lacking = [f"{name}()" for name in _METHODS if not callable(getattr(task, name, None))]
    if not isinstance(getattr(task, "name", None), str):
        lacking.insert(0, "name")
    if lacking:
        raise InputError(f"{label} is not an EvalTask: it has no {', '.join(lacking)}")
    if problem := name_problem("task name", task.name):
        raise InputError(problem)
    if task.name in registry:
        raise InputError(f"duplicate task name {task.name!r}")
    registry[task.name] = task


def weighted_sum(metrics: Metrics, weights: Mapping[str, float]) -> float:
    """The usual `composite`. True counts as 1."""
    return math.fsum(float(metrics[name]) * weight for name, weight in weights.items())
