"""The two steps of a cell: the agent's tries at it, and the grading of the last one."""

import contextlib
import random
import re
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from pytest_cefeval.agents import grading, rows
from pytest_cefeval.agents.agent_run import AgentRun
from pytest_cefeval.agents.cell_folder import CellFolder, Wrecked
from pytest_cefeval.agents.rows import Try
from pytest_cefeval.agents.suite import Cell, Suite
from pytest_cefeval.agents.tasks import Fixture
from pytest_cefeval.agents.workspace import Workspace
from pytest_cefeval.config import AgentConfig
from pytest_cefeval.errors import CefError, StoreError, describe_exception
from pytest_cefeval.results.artifacts import (
    DIFF,
    FAULT,
    GRADER_OUTPUT,
    WORK,
    artifact_folder,
    attempt_folder,
)
from pytest_cefeval.results.records import RunRecord
from pytest_cefeval.runner.run import CutShort, Run
from pytest_cefeval.runner.timeouts import TimedOut

T = TypeVar("T")
# For each of prepare and grade, unless the agent is given longer.
TASK_TIMEOUT_S = 900
_BACKOFF_FACTOR = 3
_LONGEST_BACKOFF_S = 120


class WorkMissing(CefError):
    """What is stored is not enough to grade the cell again."""


@dataclass
class CellRun:
    """One run of a cell. Its folder lasts from `call` or `restore` until `close`."""

    suite: Suite
    fixture: Fixture
    config: AgentConfig
    run: Run
    workspace: Workspace
    timeout_s: float
    folder: CellFolder | None = None
    _is_stored: bool = False
    _cleanup: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)

    def call(self, cell: Cell) -> RunRecord:
        """Runs the agent, again if its provider falters, and stores what it leaves."""
        table, tries = self.suite.table, list[Try]()
        backoff_s = table.backoff_s
        artifacts = attempt_folder(self.run.id, self.run.attempt)
        while True:
            tries.append(last := self._try(cell))
            self.run.trace.calls += last.calls
            if not (last.transient and len(tries) <= table.retries):
                self._is_stored = self._attach(artifacts, last.artifacts) and WORK in last.artifacts
                break
            self._attach(f"{artifacts}try{len(tries)}/", last.artifacts)
            self.close()
            # Jitter keeps cells that failed together from coming back together.
            last.stopped = self.run.cancelled.wait(backoff_s * random.uniform(1, 1.25))
            if last.stopped:
                break
            backoff_s = min(backoff_s * _BACKOFF_FACTOR, max(backoff_s, _LONGEST_BACKOFF_S))
        record = rows.make_record(self.suite, self.run, tries)
        if last.stopped:
            raise CutShort(record if any(each.usage for each in tries) else None)
        if not (self.folder and self.folder.state):
            self.close()
        return record

    def _try(self, cell: Cell) -> Try:
        current = Try()
        try:
            folder = self._prepare()
            if self.workspace.keep_repos:
                current.kept_repo = str(folder.prepared.repo)
            if self.run.cancelled.is_set():
                current.stopped = True
                current.fail("stopped before the agent started", is_fault=False)
                return current
            with self.workspace.supervisor() as supervisor:
                AgentRun(cell, folder, current, self.timeout_s).run(supervisor, self.run.cancelled)
            if current.status == "ok" and (work := folder.work()):
                current.artifacts[WORK] = work
        except Exception as error:
            current.fail(self._reason(error), is_fault=True)
            current.keep({FAULT: traceback.format_exc()})
        return current

    def restore(self, record: RunRecord) -> None:
        """Rebuilds the folder as the agent left it. If that fails, the record has a fault."""
        rows.clear_grades(record)
        if (work := self._attached(record, WORK)) is None:
            raise WorkMissing("the agent's work was not stored, so it cannot be graded again")
        diff = self._attached(record, DIFF) or b""
        self._is_stored = True
        try:
            folder = self._prepare()
            with self.workspace.supervisor() as supervisor:
                is_same = folder.restore(work, diff, supervisor)
        except Exception as error:
            self._fail(record, error)
            self.close()
            return
        if not is_same:
            raise WorkMissing("prepare no longer gives the repo that the agent started from")

    def grade(self, record: RunRecord) -> None:
        """An agent that did not finish gets its metrics too, but a composite of 0."""
        metrics, composite = {}, 0.0
        if folder := self.folder:
            try:
                metrics = dict(self._bounded("grade", folder.grade))
                if record.status == "completed":
                    composite = grading.composite(self.suite, metrics)
            except Exception as error:
                self._fail(record, error)
            if printed := "\n".join(folder.commands.output):
                self._attach(artifact_folder(record), {GRADER_OUTPUT: rows.as_artifact(printed)})
        rows.set_grades(record, metrics, composite, self.suite.table.expected)

    def close(self) -> None:
        """Lets go of the folder."""
        self.folder = None
        self._cleanup.close()

    def _prepare(self) -> CellFolder:
        path = self.workspace.new_folder()
        self._cleanup.callback(self.workspace.discard, path)
        self.folder = self._bounded(
            "prepare", lambda: CellFolder(self.suite, self.fixture, path, self.config)
        )
        return self.folder

    def _fail(self, record: RunRecord, error: Exception) -> None:
        is_fault = not isinstance(error, Wrecked)
        reason = self._reason(error)
        rows.fail_grading(record, reason, is_fault=is_fault, can_regrade=self._is_stored)
        details = rows.as_artifact("".join(traceback.format_exception(error)))
        self._attach(artifact_folder(record), {FAULT: details})

    def _attach(self, folder: str, artifacts: Mapping[str, bytes]) -> bool:
        """A full disk is reported when the record is saved, and the record must get that far."""
        try:
            for name, data in artifacts.items():
                self.run.attach(folder + name, data)
        except StoreError:
            return False
        return True

    def _attached(self, record: RunRecord, name: str) -> bytes | None:
        experiment = self.run.experiment
        assert experiment.store is not None
        return experiment.store.get(f"{experiment.prefix}artifacts/{artifact_folder(record)}{name}")

    def _bounded(self, step: str, work: Callable[[], T]) -> T:
        limit_s = max(TASK_TIMEOUT_S, self.timeout_s)
        self.run.limit(limit_s)
        try:
            result: T = self.run.invoke(work)
        except TimedOut:
            raise grading.TaskFault(f"{step} did not end within {limit_s:g} s") from None
        return result

    def _reason(self, error: Exception) -> str:
        """Without the cell's random folder, so that reports can count equal reasons."""
        text = str(error) if isinstance(error, CefError) else describe_exception(error)
        return re.sub(rf"{re.escape(str(self.workspace.folder))}/\w+", "<cell>", text)
