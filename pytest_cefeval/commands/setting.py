"""The project, store and options of one run."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pytest_cefeval.analysis.gates import thresholds
from pytest_cefeval.config import AUTO, Project
from pytest_cefeval.errors import InputError, Problems
from pytest_cefeval.names import name_problem
from pytest_cefeval.results.keys import base_id, new_experiment_id
from pytest_cefeval.results.repository import LATEST, list_experiments
from pytest_cefeval.store.opening import OpenedStore
from pytest_cefeval.store.spool import SpooledStore
from pytest_cefeval.targets.workflow import Workflow, WorkflowChoice
from pytest_cefeval.tracing.pacing import FIRST_WIDTH


@dataclass(frozen=True, kw_only=True)
class Options:
    """None means that the config decides."""

    workflow_id: str | None = None
    workflow: WorkflowChoice = field(default_factory=WorkflowChoice)
    # In place of the workflow's `datasets`.
    datasets_folder: Path | None = None
    dataset_version: int | None = None
    expect_columns: Sequence[str] = ()
    input_columns: Sequence[str] = ()
    column_names: Sequence[str] = ()
    # Two or more are an axis of the variants, in place of `workflow.target`.
    targets: Sequence[Any] = ()
    # Each replaces that key's list in the config.
    params: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    repeats: int | None = None
    concurrency: int | Literal["auto"] | None = None
    timeout_ms: int | None = None
    jobs: int | None = None
    keep_repos: bool = False
    experiment_id: str | None = None
    retry_errors: bool = False
    allow_changes: bool = False
    note: str | None = None
    no_judge: bool = False
    reuse: str | None = None
    offline: bool = False
    # (I, N), from 1.
    shard: tuple[int, int] | None = None
    baselines: Sequence[str] = ()
    # Each is `VALUE` or `KEY=VALUE`.
    fail_under: Sequence[str] | None = None
    fail_on_regression: bool = False
    max_cost: float | None = None
    stop_early: bool = False
    margin: float | None = None

    def __post_init__(self) -> None:
        counts = ["dataset_version", "repeats", "timeout_ms", "jobs"]
        counts += ["concurrency"] * (self.concurrency != AUTO)
        problems = Problems(
            f"{name.replace('_', '-')} must be a whole number of at least 1, not {value!r}"
            for name in counts
            if (value := getattr(self, name)) is not None and (type(value) is not int or value < 1)
        )
        with problems.gather():
            thresholds(self.fail_under)
        if self.offline and not self.reuse:
            problems.append("offline needs an experiment to answer from (--cef-reuse)")
        if self.margin is not None and not self.stop_early:
            problems.append("margin applies only when stopping early (--cef-stop-early)")
        if self.max_cost is not None and not self.max_cost >= 0:
            problems.append(f"max-cost must be 0 or more, not {self.max_cost:g}")
        if self.shard and not 1 <= self.shard[0] <= self.shard[1]:
            problems.append("shard is I/N, with I from 1 to N")
        for name, given in (("shard", self.shard), ("retry-errors", self.retry_errors)):
            if given and self.experiment_id is None:
                problems.append(f"{name} needs the id of an experiment (--cef-experiment)")
        problems.raise_if_any()


@dataclass
class Setting:
    """The project, the store and the options, with what follows from the three."""

    project: Project
    opened: OpenedStore
    options: Options
    # Fixed by the xdist controller. It is also the experiment id, unless the user gave one.
    session_id: str = field(default_factory=new_experiment_id)
    # How many xdist workers share the concurrency.
    processes: int = 1
    _workflows: dict[object, Workflow] = field(default_factory=dict)

    def __post_init__(self) -> None:
        config = self.project.config
        if self.options.offline and config.judge:  # Nothing is sent, so it needs no key.
            judge = config.judge.model_copy(update={"api_key_env": None, "headers": {}})
            self.project = replace(self.project, config=config.model_copy(update={"judge": judge}))

    @cached_property
    def store(self) -> SpooledStore:
        return SpooledStore(self.opened)

    @property
    def concurrency(self) -> int:
        """How many runs may be in flight; if it is automatic, to begin with."""
        chosen = self.options.concurrency or self.project.config.concurrency
        return chosen if isinstance(chosen, int) else FIRST_WIDTH

    @property
    def is_concurrency_auto(self) -> bool:
        return (self.options.concurrency or self.project.config.concurrency) == AUTO

    @property
    def timeout_ms(self) -> int:
        return self.options.timeout_ms or self.project.config.timeout_ms

    @property
    def grace_s(self) -> float:
        """How long to wait, at the end, for calls that are still going on."""
        return self.project.config.interrupt_grace_ms / 1000

    @cached_property
    def experiment_id(self) -> str:
        """With several experiments in one run, each id is this plus `.<name>`."""
        named = self.options.experiment_id
        if named == LATEST:
            metas, _ = list_experiments(self.opened.store)
            if not metas:
                raise InputError(f"there is no experiment to resume in {self.opened.location}")
            return base_id(metas[-1])
        if named is not None and (problem := name_problem("experiment id", named)):
            raise InputError(problem)
        return named or self.session_id

    @property
    def spool_place(self) -> str:
        return f"{os.uname().nodename}:{self.opened.state_path('spool')}"

    def spooled_runs(self) -> dict[str, int]:
        """`spool_place` -> the run records that wait there; empty if nothing does."""
        waiting = self.store.spooled()
        return {self.spool_place: sum("/runs/" in key for key in waiting)} if waiting else {}

    def workflow(self, workflow_id: str, target: Any = None) -> Workflow:
        """With one of several `target`s, if that is given."""
        key = (workflow_id, id(target))
        if key not in self._workflows:
            choice = self.options.workflow
            choice = choice if target is None else replace(choice, target=target)
            self._workflows[key] = Workflow(self.project, workflow_id, choice)
        return self._workflows[key]
