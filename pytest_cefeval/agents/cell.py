"""Runs one cell: prepare, run the agent, grade, and try again if the provider faltered."""

import contextlib
import os
import random
import signal
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from pytest_cefeval.agents import grading
from pytest_cefeval.agents.adapters.base import Job, Report, Usage, last_words
from pytest_cefeval.agents.git import NEUTRAL_CONFIG, isolated
from pytest_cefeval.agents.grading import Try, make_record
from pytest_cefeval.agents.processes import Finished, ProcessError, Supervisor
from pytest_cefeval.agents.suite import Cell, Suite
from pytest_cefeval.agents.tasks import PreparedRun
from pytest_cefeval.agents.workspace import RepoSettings, Workspace, read_state
from pytest_cefeval.errors import CefError, StoreError, describe_exception
from pytest_cefeval.redaction import SecretFinder, without_secrets
from pytest_cefeval.results.records import RunRecord
from pytest_cefeval.runner.run import CutShort, Run
from pytest_cefeval.runner.timeouts import TimedOut

T = TypeVar("T")
# For each of prepare and grade, unless the agent is given longer.
TASK_TIMEOUT_S = 900
_BACKOFF_FACTOR = 3
_LONGEST_BACKOFF_S = 120


@dataclass
class CellCall:
    """The agent's tries at one cell."""

    suite: Suite
    cell: Cell
    run: Run
    workspace: Workspace
    secrets: SecretFinder
    timeout_s: float
    sha256: str
    tries: list[Try] = field(default_factory=list)
    artifacts: dict[str, str] = field(default_factory=dict)
    stopped: bool = False

    def call(self) -> RunRecord:
        """The record of the last try, with the cost of them all."""
        table = self.suite.table
        backoff_s = table.backoff_s
        with self.workspace.supervisor() as supervisor:
            while not self.stopped:
                current = self._try(supervisor)
                retry = current.transient and len(self.tries) <= table.retries
                self._attach(f"try{len(self.tries)}/" if retry else "")
                if not retry:
                    break
                # Jitter keeps cells that failed together from coming back together.
                self.stopped = self.run.cancelled.wait(backoff_s * random.uniform(1, 1.25))
                backoff_s = min(backoff_s * _BACKOFF_FACTOR, max(backoff_s, _LONGEST_BACKOFF_S))
        if self.stopped:
            raise CutShort(self._record() if any(each.usage for each in self.tries) else None)
        return self._record()

    def _record(self) -> RunRecord:
        record = make_record(self.suite, self.run, self.tries, self.secrets)
        record.case_sha256 = self.sha256
        return record

    def _attach(self, subfolder: str) -> None:
        # By attempt, so that a cell that runs again keeps both runs' files, and keeps them apart.
        run_id = self.run.id
        folder = f"{run_id.case_id}__r{run_id.repeat}/a{self.run.attempt}/{subfolder}"
        # A full disk is reported when the record is saved; the record must get that far.
        with contextlib.suppress(StoreError):
            for name, text in self.artifacts.items():
                self.run.attach(folder + name, self.secrets.redact(text).encode(errors="replace"))
        self.artifacts.clear()

    def _try(self, supervisor: Supervisor) -> Try:
        current = Try()
        self.tries.append(current)
        folder = None
        try:
            folder = self.workspace.new_folder()
            self._work(current, folder, supervisor)
        except Exception as error:
            reason = str(error) if isinstance(error, CefError) else describe_exception(error)
            current.fail(reason, is_fault=True)
            self.artifacts["fault.txt"] = "".join(traceback.format_exception(error))
        if folder:
            self.workspace.discard(folder)
        return current

    def _work(self, current: Try, folder: Path, supervisor: Supervisor) -> None:
        task, fixture = self.suite.task, self.cell.fixture
        prepared = self._bounded("prepare", lambda: grading.prepare(task, fixture, folder / "work"))
        if self.workspace.keep_repos:
            current.kept_repo = str(prepared.repo)
        settings = RepoSettings(prepared.repo)
        if self.run.cancelled.is_set():
            self.stopped = True
            current.fail("stopped before the agent started", is_fault=False)
            return
        self._run_agent(current, self._job(prepared, folder / "agent"), supervisor)
        if self.stopped:
            return
        if not settings.restore():
            current.fail("the agent removed or replaced the repository's .git", is_fault=False)
            return
        state = read_state(prepared, supervisor)
        current.commits = state.commits
        self.artifacts |= state.texts
        if current.transient and len(self.tries) <= self.suite.table.retries:
            return
        try:
            current.metrics = self._bounded("grade", lambda: grading.grade(task, fixture, prepared))
        except grading.TaskFault:
            if not state.readable and settings.was_repo:
                current.fail("the agent left a repository that git cannot read", is_fault=False)
            raise
        if current.status == "ok":
            current.composite = grading.composite(self.suite, current.metrics)

    def _bounded(self, step: str, work: Callable[[], T]) -> T:
        limit_s = max(TASK_TIMEOUT_S, self.timeout_s)
        self.run.limit(limit_s)
        try:
            result: T = self.run.invoke(work)
        except TimedOut:
            raise grading.TaskFault(f"{step} did not end within {limit_s:g} s") from None
        return result

    def _job(self, prepared: PreparedRun, state: Path) -> Job:
        state.mkdir()
        # Its own copy, so that `git config --global` reaches neither the user nor the grader.
        (state / "gitconfig").write_text(NEUTRAL_CONFIG)
        allowed = without_secrets(os.environ.copy(), self.suite.agent.config.pass_env)
        environment = isolated(allowed, state / "gitconfig") | {"PWD": str(prepared.repo)}
        environment.pop("OLDPWD", None)
        cell = self.cell
        job = Job(
            cell.model,
            cell.thinking,
            cell.prompt,
            self.timeout_s,
            prepared.repo,
            state,
            environment,
        )
        job.prompt_file.write_text(cell.prompt, encoding="utf-8")
        return job

    def _run_agent(self, current: Try, job: Job, supervisor: Supervisor) -> None:
        launch = self.suite.agent.launch(job)
        current.usage = Usage()
        finished = supervisor.run(
            launch.argv,
            job.repo,
            {**job.environment, **launch.environment},
            job.timeout_s,
            stdin=job.prompt_file if launch.prompt_on_stdin else None,
            cancelled=self.run.cancelled,
        )
        self.stopped = finished.ending == "stopped"
        current.wall_s = finished.wall_s
        self.artifacts |= {"stdout.txt": finished.stdout, "stderr.txt": finished.stderr}
        report = self.suite.agent.read(job, finished)
        current.usage = report.usage
        if finished.survivors:
            raise ProcessError(f"the agent's processes {finished.survivors} could not be ended")
        current.transient = report.transient and not self.stopped
        current.error = _failure(finished, report, job.timeout_s)
        if finished.ending == "timeout" or report.out_of_time:
            current.status = "timeout"
        elif current.error is None:
            current.status = "ok"


def _failure(finished: Finished, report: Report, timeout_s: float) -> str | None:
    if finished.ending == "stopped":
        return "cut short when the run was stopped"
    if finished.ending == "timeout":
        cause = f": {report.error}" if report.transient else ""
        return f"timed out after {timeout_s:g} s{cause}"
    if finished.code == 0:
        return report.error
    ending = f"exited with code {finished.code}"
    if finished.code < 0:
        ending = f"was killed by signal {-finished.code} ({signal.strsignal(-finished.code)})"
    said = report.error or last_words(finished)
    return f"the agent {ending}: {said}" if said else f"the agent {ending}"
