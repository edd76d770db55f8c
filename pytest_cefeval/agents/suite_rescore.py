"""A suite's stored work, graded again as a new experiment."""

import contextlib
from collections.abc import Sequence
from typing import Any

from pytest_cefeval.agents import rows
from pytest_cefeval.agents.cell import WorkMissing
from pytest_cefeval.agents.contestants import agent_config, check_sandbox
from pytest_cefeval.agents.suite_eval import CellEval, checked_suite
from pytest_cefeval.agents.tasks import TaskRegistry
from pytest_cefeval.cases import Case
from pytest_cefeval.config import Project
from pytest_cefeval.errors import CefError, InputError
from pytest_cefeval.names import some_of
from pytest_cefeval.results.artifacts import (
    FAULT,
    GRADER_OUTPUT,
    WORK,
    artifact_folder,
    artifact_keys,
)
from pytest_cefeval.results.keys import RunId, experiment_prefix, run_key
from pytest_cefeval.results.records import Experiment, RunRecord
from pytest_cefeval.results.repository import read_results, read_run
from pytest_cefeval.results.traces import trace_key
from pytest_cefeval.runner.run import CutShort, Run
from pytest_cefeval.store.protocol import EvalStore


class SuiteRescore(CellEval):
    """Grades by today's task, weights and expectations. No agent starts, or need be installed."""

    def __init__(
        self,
        project: Project,
        store: EvalStore,
        source: Experiment,
        tasks: TaskRegistry | None = None,
    ) -> None:
        named = source.settings.get("suiteFile")
        name_or_path = str(project.root / named) if named else source.dataset
        super().__init__(checked_suite(project, name_or_path, tasks, store, for_grading=True))
        if (task := self.suite.task.name) != source.workflow_id:
            raise InputError(f"{source.id} ran the task {source.workflow_id!r}, not {task!r}")
        self._store = store
        self._source = source
        results = read_results(store, source)
        stored = [record for record in results.runs if record.cell]
        kept = [record for record in stored if _column(record, "fixture") in self.suite.fixtures]
        removed = sorted({each.case_id for each in stored} - {each.case_id for each in kept})
        self._check(kept)
        self.run_ids = [RunId(record.case_id, record.repeat) for record in kept]
        expected = self.suite.table.expected or None
        self.cases = {record.case_id: Case(record.case_id, {}, expected) for record in kept}
        self.left_out = {"inputChanged": [], "added": [], "removed": removed}
        self.unreadable = results.unreadable
        if removed:
            self.warnings = [f"left out because their fixture is gone: {some_of(removed)}"]
        self._planned_runs = (source.planned_runs or len(stored)) - (len(stored) - len(kept))

    def _check(self, records: Sequence[RunRecord]) -> None:
        finished = (record for record in records if record.status == "completed")
        if not any(WORK in artifact_keys(self._store, self._source, each) for each in finished):
            raise InputError(f"{self._source.id} has no stored work of today's fixtures to grade")
        self._agents = {self._agent(record) for record in records}
        for name in self._agents:
            check_sandbox(self.suite.project, name)

    def _agent(self, record: RunRecord) -> str:
        return _column(record, "agent") or str(self._source.settings.get("agent"))

    def settings(self) -> dict[str, Any]:
        table = self.suite.table
        settings = self._source.settings | {
            "rescoredFrom": self._source.id,
            # Keeps an ordinary run from resuming this experiment.
            "prompts": "rescore",
            "fixtures": self.suite.digests,
            "weights": table.weights,
            "expected": table.expected,
        }
        if not all(agent_config(self.suite.project, name).sandbox for name in self._agents):
            settings["sandbox"] = False
        return settings

    def describe(self, experiment_id: str) -> dict[str, Any]:
        carried = ("kind", "workflow_id", "dataset", "repeats", "tool_versions")
        return {
            **{name: getattr(self._source, name) for name in carried},
            "planned_runs": self._planned_runs,
            "rescored_from": self._source.id,
        }

    def call(self, run: Run) -> RunRecord:
        """Copies the cell's files and trace, so that the new experiment can be read by itself."""
        record = self._read(run)
        folder = record.output["artifacts"]
        for name, key in artifact_keys(self._store, self._source, record).items():
            is_outdated = name in (FAULT, GRADER_OUTPUT) and record.status == "completed"
            if not is_outdated and (data := self._store.get(key)) is not None:
                run.attach(folder + name, data)
        if trace := self._store.get(trace_key(experiment_prefix(self._source), run.id)):
            self._store.put(trace_key(run.experiment.prefix, run.id), trace)
        return record

    def _read(self, run: Run) -> RunRecord:
        try:
            record = read_run(self._store, self._source, run.id)
        except CefError as error:
            self.unreadable.append(str(error))
            raise CutShort from None
        if record is None or record.cell is None:
            self.unreadable.append(f"{run_key(experiment_prefix(self._source), run.id)} is gone")
            raise CutShort
        record.output["artifacts"] = artifact_folder(record)
        record.output.pop("repo", None)
        record.cell["runId"] = run.experiment.id
        record.case_sha256 = self.suite.digests[_column(record, "fixture")]
        # It stays with the experiment that spent it.
        record.metrics.cost = None
        return record

    def score(self, run: Run, record: RunRecord) -> None:
        if record.status != "completed":
            return  # An agent that did not finish scores 0, whatever the grader says.
        fixture = self.suite.fixtures[_column(record, "fixture")]
        config = agent_config(self.suite.project, self._agent(record))
        with contextlib.closing(self._cell_run(run, fixture, config)) as cell_run:
            try:
                cell_run.restore(record)
            except WorkMissing as error:
                rows.fail_grading(record, str(error), is_fault=True, can_regrade=True)
            else:
                cell_run.grade(record)

    def failure(self, run: Run, error: str) -> RunRecord:
        record = self._read(run)
        rows.clear_grades(record)
        return record


def _column(record: RunRecord, name: str) -> str:
    return str((record.cell or {}).get(name) or "")
