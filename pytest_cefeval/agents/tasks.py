"""What a project implements to have an agent graded, and the registry that names it."""

import math
from collections.abc import Awaitable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import Any, Protocol

from pytest_cefeval.errors import InputError, Problems, describe_exception
from pytest_cefeval.names import name_problem

# Numbers and booleans can be weighted; text is for diagnosis only.
Metrics = Mapping[str, float | bool | str]
_METHODS = ("fixtures", "prepare", "prompt", "grade", "composite")


@dataclass(frozen=True)
class Group:
    """Paths that belong in one commit."""

    type: str
    subject: str
    paths: Sequence[str]


@dataclass(frozen=True)
class Fixture:
    id: str
    dir: Path
    description: str = ""
    expected_commits: int = 0
    groups: Sequence[Group] = ()
    timeout_s: float = 300


@dataclass(frozen=True)
class PreparedRun:
    """The repository that the agent works in, and its last commit before the agent starts."""

    repo: Path
    base_tip: str


class EvalTask(Protocol):
    """Any method may be async. An optional `metric_names` lists what `grade` returns."""

    name: str

    def fixtures(self) -> Sequence[Fixture] | Awaitable[Sequence[Fixture]]: ...

    def prepare(self, fixture: Fixture, workdir: Path) -> PreparedRun | Awaitable[PreparedRun]: ...

    def prompt(self, fixture: Fixture) -> str | Awaitable[str]: ...

    def grade(self, fixture: Fixture, prepared: PreparedRun) -> Metrics | Awaitable[Metrics]: ...

    def composite(
        self, metrics: Metrics, weights: Mapping[str, float]
    ) -> float | Awaitable[float]: ...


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
