"""A suite as the runner sees it."""

import dataclasses
import functools
import hashlib
import os
import platform
import threading
from pathlib import Path
from typing import Any

from pytest_cefeval.agents import grading, rows
from pytest_cefeval.agents.adapters.base import Usage
from pytest_cefeval.agents.cell import CellRun, WorkMissing
from pytest_cefeval.agents.fixtures import emptiness, starts_empty
from pytest_cefeval.agents.git import git_version
from pytest_cefeval.agents.oracle import trial
from pytest_cefeval.agents.scratch import scratch_root
from pytest_cefeval.agents.suite import Suite, find_suite, load_suite, load_tasks, metric_problems
from pytest_cefeval.agents.tasks import Fixture, TaskRegistry
from pytest_cefeval.agents.workspace import Workspace
from pytest_cefeval.cases import Case
from pytest_cefeval.config import AgentConfig, Project
from pytest_cefeval.errors import InputError, Problems
from pytest_cefeval.names import name_problem
from pytest_cefeval.results.keys import RunId, superseded_key
from pytest_cefeval.results.records import NOT_SCORED, RunRecord
from pytest_cefeval.runner.eval import Eval, Provider
from pytest_cefeval.runner.run import CutShort, Run
from pytest_cefeval.store.folder import FolderStore
from pytest_cefeval.store.protocol import EvalStore

_MOST_WARNINGS = 3


def checked_suite(
    project: Project,
    name_or_path: str,
    tasks: TaskRegistry | None,
    store: EvalStore | None,
    *,
    for_grading: bool = False,
) -> Suite:
    """The suite, once it is known that its cells have a place to run."""
    problems = Problems()
    namespace = project.config.scratch_namespace
    with problems.gather():
        if problem := name_problem("scratch-namespace", namespace):
            raise InputError(f"{project.place('scratch-namespace')}: {problem}")
        scratch_root(namespace)
    registry = load_tasks(project, tasks, problems)
    with problems.gather():
        path = find_suite(project, name_or_path)
        suite = load_suite(project, path, registry, for_grading=for_grading)
    problems.raise_if_any()
    store_folder = Path(store.location) if isinstance(store, FolderStore) else None
    return dataclasses.replace(suite, store_folder=store_folder)


def load_suite_eval(
    project: Project,
    name_or_path: str,
    *,
    keep_repos: bool = False,
    timeout_ms: int | None = None,
    repeats: int | None = None,
    tasks: TaskRegistry | None = None,
    store: EvalStore | None = None,
) -> "SuiteEval":
    """`timeout_ms` and `repeats` override the files. The sandbox hides `store`."""
    suite = checked_suite(project, name_or_path, tasks, store)
    return SuiteEval(suite, keep_repos, timeout_ms, repeats)


class CellEval(Eval):
    """What running a suite and grading one again have in common."""

    def __init__(self, suite: Suite, keep_repos: bool = False, timeout_ms: int | None = None):
        self.suite = suite
        self.name = suite.name
        self.scope = f"tasks/{suite.task.name}"
        self._keep_repos = keep_repos
        self._timeout_ms = timeout_ms
        self._lock = threading.Lock()
        self._workspace: Workspace | None = None
        self._closed = False

    def scoring_may_wait(self, record: RunRecord) -> bool:
        return True

    def _cell_run(self, run: Run, fixture: Fixture, config: AgentConfig) -> CellRun:
        with self._lock:
            if self._closed:
                raise CutShort
            if self._workspace is None:
                namespace = self.suite.project.config.scratch_namespace
                self._workspace = Workspace(namespace, run.experiment.id, self._keep_repos)
        timeout_s = self._timeout_ms / 1000 if self._timeout_ms else fixture.timeout_s
        return CellRun(self.suite, fixture, config, run, self._workspace, timeout_s)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._workspace is not None:
                self._workspace.close()


class SuiteEval(CellEval):
    """A cell's call is the agent's work, and its score is the grading."""

    def __init__(
        self, suite: Suite, keep_repos: bool, timeout_ms: int | None, repeats: int | None
    ) -> None:
        super().__init__(suite, keep_repos, timeout_ms)
        self.path = suite.file.path
        self.repeats = repeats or suite.table.reps
        self.run_ids = [
            RunId(key, rep) for rep in range(1, self.repeats + 1) for key in suite.cells
        ]
        self.cases = {
            key: Case(
                key,
                {
                    "fixture": cell.fixture.id,
                    "contestant": cell.contestant.name,
                    "model": cell.contestant.selector,
                    "thinking": cell.contestant.thinking,
                    "prompt": cell.prompt,
                },
                suite.table.expected or None,
            )
            for key, cell in suite.cells.items()
        }
        empty = [each for each in suite.fixtures.values() if starts_empty(each)]
        self.warnings = [emptiness(each) for each in empty[:_MOST_WARNINGS]]
        # Between call and score, each with the record that it gave.
        self._called: dict[Run, tuple[CellRun, RunRecord]] = {}

    def settings(self) -> dict[str, Any]:
        suite, table = self.suite, self.suite.table
        prompts = [cell.prompt for cell in suite.cells.values()]
        settings = {
            **self._lineup(),
            "fixtures": suite.digests,
            # Not part of a fixture's digest, so that two prompts can be compared cell by cell.
            "prompts": hashlib.sha256(ascii(prompts).encode()).hexdigest(),
            "repeats": self.repeats,
            "weights": table.weights,
            "expected": table.expected,
            "timeoutMs": self._timeout_ms,
        }
        if not all(each.agent.config.sandbox for each in suite.contestants):
            settings["sandbox"] = False
        if (
            self.path.resolve().parent
            != (suite.project.root / suite.project.config.suites).resolve()
        ):
            settings["suiteFile"] = os.path.relpath(self.path, suite.project.root)
        return settings

    def _lineup(self) -> dict[str, Any]:
        table, contestants = self.suite.table, self.suite.contestants
        if table.contestant:
            return {"contestants": {each.name: each.settings() for each in contestants}}
        return {
            "agent": table.agent,
            "command": contestants[0].settings()["command"],
            "models": table.models,
            "thinking": table.thinking,
        }

    def describe(self, experiment_id: str) -> dict[str, Any]:
        self.rehearse()
        ours = {"git": git_version(), "python": platform.python_version()}
        return {
            "kind": "suite",
            "workflow_id": self.suite.task.name,
            "dataset": self.name,
            "repeats": self.repeats,
            "tool_versions": self._versions | ours,
        }

    @functools.cached_property
    def _versions(self) -> dict[str, Any]:
        agents = {each.agent.name: each.agent for each in self.suite.contestants}.values()
        return {name: version for agent in agents for name, version in agent.versions().items()}

    @functools.cached_property
    def code(self) -> dict[str, Any]:  # type: ignore[override]
        """What a resume must find unchanged, beyond the settings."""
        found = {f"the version of {name}": version for name, version in self._versions.items()}
        found["task"] = self.suite.task
        for contestant in self.suite.contestants:
            found[f"`personal` of {contestant.agent.name}"] = contestant.agent.config.personal
            found |= contestant.own_code(self.suite.project)
        return found

    def rehearse(self) -> None:
        """Grades an untouched repo to learn the metrics' names before any agent is paid."""
        suite = self.suite
        if getattr(suite.task, "metric_names", None) is not None:
            return
        try:
            names = trial(suite, next(iter(suite.fixtures.values()))).keys()
        except grading.TaskFault:
            return  # It may only fail without an agent's work. Each cell checks again.
        if problems := metric_problems(suite.file, suite.task, names):
            how = "; grade() was tried on an untouched repo, as the task has no `metric_names`"
            raise InputError(problem + how for problem in problems)

    def provider(self, run_id: RunId) -> Provider:
        contestant = self.suite.cells[run_id.case_id].contestant
        return Provider(contestant.provider, self.suite.table.per_provider_jobs)

    def _new_cell_run(self, run: Run) -> CellRun:
        cell = self.suite.cells[run.id.case_id]
        return self._cell_run(run, cell.fixture, cell.contestant.agent.config)

    def call(self, run: Run) -> RunRecord:
        cell_run = self._new_cell_run(run)
        record = cell_run.call(self.suite.cells[run.id.case_id])
        self._called[run] = cell_run, record
        return record

    def score(self, run: Run, record: RunRecord) -> None:
        cell_run, called = self._called.pop(run, None) or (self._new_cell_run(run), None)
        try:
            if record is not called:
                self._catch_up(cell_run, record)
            cell_run.grade(record)
        finally:
            cell_run.close()

    def _catch_up(self, cell_run: CellRun, record: RunRecord) -> None:
        """For a record from the store. The agent runs again only if its work cannot be had."""
        cell_run.close()
        try:
            cell_run.restore(record)
        except WorkMissing:
            cell_run.close()
            run = cell_run.run
            again = cell_run.call(self.suite.cells[record.case_id])
            assert run.experiment.store is not None
            paid = dataclasses.replace(record, fault=NOT_SCORED).encode()
            run.experiment.store.put_if_absent(superseded_key(run.key, paid), paid)
            for name in ("status", "output", "error", "metrics", "cell", "fault"):
                setattr(record, name, getattr(again, name))

    def failure(self, run: Run, error: str) -> RunRecord:
        return rows.make_record(
            self.suite, run, [rows.Try(error=error, is_fault=True, usage=Usage())]
        )
