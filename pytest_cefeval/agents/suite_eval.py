"""A suite as the runner sees it."""

import contextlib
import functools
import hashlib
import os
import platform
import threading
from typing import Any

from pytest_cefeval.agents import grading
from pytest_cefeval.agents.adapters.base import Usage
from pytest_cefeval.agents.cell import CellCall
from pytest_cefeval.agents.fixtures import fixture_digest
from pytest_cefeval.agents.git import git_version
from pytest_cefeval.agents.grading import Try, make_record
from pytest_cefeval.agents.scratch import scratch_root
from pytest_cefeval.agents.suite import Suite, find_suite, load_suite, load_tasks, metric_problems
from pytest_cefeval.agents.tasks import Metrics, TaskRegistry
from pytest_cefeval.agents.workspace import Workspace
from pytest_cefeval.cases import Case
from pytest_cefeval.config import Project
from pytest_cefeval.errors import InputError, Problems
from pytest_cefeval.names import name_problem
from pytest_cefeval.redaction import SecretFinder
from pytest_cefeval.results.keys import RunId
from pytest_cefeval.results.records import RunRecord
from pytest_cefeval.runner.eval import Eval, Provider
from pytest_cefeval.runner.run import CutShort, Run


def load_suite_eval(
    project: Project,
    name_or_path: str,
    *,
    keep_repos: bool = False,
    timeout_ms: int | None = None,
    repeats: int | None = None,
    tasks: TaskRegistry | None = None,
) -> "SuiteEval":
    """`timeout_ms` and `repeats` override the files."""
    problems = Problems()
    namespace = project.config.scratch_namespace
    with problems.gather():
        if problem := name_problem("scratch-namespace", namespace):
            raise InputError(f"{project.place('scratch-namespace')}: {problem}")
        scratch_root(namespace)
    registry = load_tasks(project, tasks, problems)
    with problems.gather():
        suite = load_suite(project, find_suite(project, name_or_path), registry)
    problems.raise_if_any()
    return SuiteEval(project, suite, keep_repos, timeout_ms, repeats)


class SuiteEval(Eval):
    """A cell's call is the agent's work and its grading; its score, the expectations."""

    def __init__(
        self,
        project: Project,
        suite: Suite,
        keep_repos: bool,
        timeout_ms: int | None,
        repeats: int | None,
    ) -> None:
        self.suite = suite
        self.name = suite.name
        self.path = suite.file.path
        self.scope = f"tasks/{suite.task.name}"
        self.repeats = repeats or suite.table.reps
        self.run_ids = [
            RunId(key, rep) for rep in range(1, self.repeats + 1) for key in suite.cells
        ]
        self.cases = {
            key: Case(
                key,
                {
                    "fixture": cell.fixture.id,
                    "model": cell.selector,
                    "thinking": cell.thinking,
                    "prompt": cell.prompt,
                },
                suite.table.expected or None,
            )
            for key, cell in suite.cells.items()
        }
        self._project = project
        self._keep_repos = keep_repos
        self._timeout_ms = timeout_ms
        self._lock = threading.Lock()
        self._workspace: Workspace | None = None
        self._closed = False
        # Between call and score. The record has them clipped and redacted.
        self._metrics: dict[Run, Metrics] = {}

    @functools.cached_property
    def _digests(self) -> dict[str, str]:
        one_each = {cell.fixture.id: cell for cell in self.suite.cells.values()}
        return {
            name: fixture_digest(cell.fixture, self._project.root)
            for name, cell in one_each.items()
        }

    def settings(self) -> dict[str, Any]:
        table, config = self.suite.table, self.suite.agent.config
        redact = SecretFinder(os.environ).redact
        prompts = [cell.prompt for cell in self.suite.cells.values()]
        return {
            "agent": table.agent,
            "command": [redact(word) for word in (*(config.command or ()), *config.args)],
            "models": table.models,
            "thinking": table.thinking,
            "fixtures": self._digests,
            # Not part of a fixture's digest, so that two prompts can be compared cell by cell.
            "prompts": hashlib.sha256(ascii(prompts).encode()).hexdigest(),
            "repeats": self.repeats,
            "weights": table.weights,
            "expected": table.expected,
            "timeoutMs": self._timeout_ms,
        }

    def describe(self, experiment_id: str) -> dict[str, Any]:
        self.rehearse()
        versions = {"git": git_version(), "python": platform.python_version()}
        return {
            "kind": "suite",
            "workflow_id": self.suite.task.name,
            "dataset": self.name,
            "repeats": self.repeats,
            "tool_versions": self.suite.agent.versions() | versions,
        }

    def rehearse(self) -> None:
        """Grades an untouched repo to learn the metrics' names before any agent is paid."""
        task, fixture = self.suite.task, next(iter(self.suite.cells.values())).fixture
        if getattr(task, "metric_names", None) is not None:
            return
        workspace = Workspace(self._project.config.scratch_namespace, "rehearsal", keep_repos=False)
        with contextlib.closing(workspace):
            try:
                prepared = grading.prepare(task, fixture, workspace.new_folder() / "work")
                names = grading.grade(task, fixture, prepared).keys()
            except grading.TaskFault:
                return  # It may only fail without an agent's work. Each cell checks again.
        if problems := metric_problems(self.suite.file, task, names):
            how = "; grade() was tried on an untouched repo, as the task has no `metric_names`"
            raise InputError(problem + how for problem in problems)

    def provider(self, run_id: RunId) -> Provider:
        return Provider(
            self.suite.cells[run_id.case_id].provider, self.suite.table.per_provider_jobs
        )

    def call(self, run: Run) -> RunRecord:
        cell = self.suite.cells[run.id.case_id]
        with self._lock:
            if self._closed:
                raise CutShort
            if self._workspace is None:
                namespace = self._project.config.scratch_namespace
                self._workspace = Workspace(namespace, run.experiment.id, self._keep_repos)
            workspace, digest = self._workspace, self._digests[cell.fixture.id]
        secrets = SecretFinder(os.environ.copy())
        timeout_s = self._timeout_ms / 1000 if self._timeout_ms else cell.fixture.timeout_s
        call = CellCall(self.suite, cell, run, workspace, secrets, timeout_s, digest)
        record = call.call()
        self._metrics[run] = call.tries[-1].metrics
        return record

    def score(self, run: Run, record: RunRecord) -> None:
        secrets = SecretFinder(os.environ.copy())
        grading.score_cell(self.suite, record, self._metrics.pop(run, {}), secrets)

    def failure(self, run: Run, error: str) -> RunRecord:
        lost = Try(error=error, is_fault=True, usage=Usage())
        record = make_record(self.suite, run, [lost], SecretFinder(os.environ.copy()))
        record.case_sha256 = self._digests[self.suite.cells[run.id.case_id].fixture.id]
        return record

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._workspace is not None:
                self._workspace.close()
