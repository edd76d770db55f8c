"""From a dataset or suite to a subject and its experiment id. Writes nothing and calls nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_cefeval.datasets.local import LocalDataset, load_dataset
from pytest_cefeval.datasets.repository import StoredDataset
from pytest_cefeval.datasets.selection import Selection, reopen, select_cases
from pytest_cefeval.errors import InputError, Problems
from pytest_cefeval.evaluation.setting import Setting
from pytest_cefeval.evaluation.sources import Source, Sources
from pytest_cefeval.evaluation.stored import check_baselines
from pytest_cefeval.experiments.attempts import check_resumable
from pytest_cefeval.experiments.catalog import experiment_ids, experiments_named
from pytest_cefeval.experiments.keys import context_prefix, part_id
from pytest_cefeval.experiments.records import Experiment
from pytest_cefeval.experiments.subject import Subject, Unit
from pytest_cefeval.names import name_problem
from pytest_cefeval.workflows.scorers import Grader
from pytest_cefeval.workflows.subject import DatasetSubject, units_of
from pytest_cefeval.workflows.targets import Target

if TYPE_CHECKING:
    from pytest_cefeval.agents.subject import SuiteSubject
    from pytest_cefeval.agents.tasks import TaskRegistry


@dataclass(eq=False)
class DatasetPlan:
    """The cases that a run of the dataset would take."""

    source: Source
    local: LocalDataset | None
    selection: Selection
    repeats: int

    @cached_property
    def units(self) -> list[Unit]:
        return units_of(self.selection, self.repeats)

    @cached_property
    def tags(self) -> dict[str, list[str]]:
        return {case.id: case.tags for case in self.selection.cases if case.tags}


class Planner:
    def __init__(self, setting: Setting, tasks: "TaskRegistry | None" = None) -> None:
        self.setting, self.sources, self._tasks = setting, Sources(setting), tasks
        self._plans: dict[Source, DatasetPlan] = {}
        self._suites: dict[Path, SuiteSubject] = {}
        self._begun: dict[str, list[Experiment]] = {}

    def dataset(self, source: Source) -> DatasetPlan:
        if source not in self._plans:
            options, local = self.setting.options, None
            if source.path:
                columns = options.expect_columns
                local = load_dataset(source.path, columns, workflow_id=source.workflow_id)
            selection = self._select(source, local)
            self._plans[source] = DatasetPlan(source, local, selection, options.repeats or 1)
        return self._plans[source]

    def _select(self, source: Source, local: LocalDataset | None) -> Selection:
        stored = StoredDataset(self.setting.opened, source.workflow_id, source.name)
        version = self.setting.options.dataset_version
        for meta in self._begun_in(f"workflows/{source.workflow_id}"):
            if meta.dataset != source.name:
                continue
            if version not in (None, meta.dataset_version):
                raise InputError(
                    f"cannot resume {meta.id} on version {version} of {source.name}: "
                    f"it began on version {meta.dataset_version}"
                )
            return reopen(stored, meta.id, meta.dataset_version, meta.drafts, meta.omitted, local)
        return select_cases(stored, local, version)

    def subject(
        self, plan: DatasetPlan, function: str | None = None, body: Target | None = None
    ) -> DatasetSubject:
        return DatasetSubject(
            plan.source.name,
            plan.selection,
            self.setting.workflow(plan.source.workflow_id),
            repeats=plan.repeats,
            timeout_ms=self.setting.timeout_ms,
            function=function,
            body=body,
        )

    def check_workflow(self, workflow_id: str) -> None:
        """For when bad cases leave nothing to run: the code's problems are still worth knowing."""
        workflow, problems = self.setting.workflow(workflow_id), Problems()
        with problems.gather():
            _ = workflow.has_target and workflow.target
        with problems.gather():
            _ = workflow.result_fields
        with problems.gather():
            Grader.from_config(self.setting.project, workflow_id)
        problems.raise_if_any()

    def suite(self, path: Path) -> "SuiteSubject":
        from pytest_cefeval.agents.subject import load_suite_subject

        if path not in self._suites:
            options = self.setting.options
            self._suites[path] = load_suite_subject(
                self.setting.project,
                str(path),
                keep_repos=options.keep_repos,
                timeout_ms=options.timeout_ms,
                repeats=options.repeats,
                tasks=self._tasks,
            )
        return self._suites[path]

    def _begun_in(self, scope: str) -> list[Experiment]:
        """The stored experiments that this run's id stands for."""
        if self.setting.options.experiment_id is None:
            return []
        if scope not in self._begun:
            setting = self.setting
            self._begun[scope] = experiments_named(setting.store, scope, setting.experiment_id)
        return self._begun[scope]

    def name_experiments(self, subjects: Sequence[Subject]) -> dict[Subject, str]:
        """Each subject's experiment id. Refuses a resume with other settings, or a bad baseline."""
        named, problems = {}, Problems()
        for subject in subjects:
            with problems.gather():
                named[subject] = self._name(subject, is_only=len(subjects) == 1)
        taken: dict[tuple[str, str], Subject] = {}
        for subject, experiment_id in named.items():
            if taken.setdefault((subject.scope, experiment_id.lower()), subject) is not subject:
                problems.append(f"two evals in this run would both be {experiment_id}; rename one")
        with problems.gather():
            check_baselines(self.setting.opened, self.setting.options.baselines, subjects)
        problems.raise_if_any()
        return named

    def _name(self, subject: Subject, *, is_only: bool) -> str:
        base = self.setting.experiment_id
        suffixed = part_id(base, subject.name, subject.function)
        begun = {meta.id: meta for meta in self._begun_in(subject.scope)}
        meta = begun.get(suffixed) or begun.get(base)
        identity = (subject.name, subject.function)
        if meta and (is_only or meta.id == suffixed or (meta.dataset, meta.subject) == identity):
            check_resumable(meta, subject)
            return meta.id
        experiment_id = base if is_only and not begun else suffixed
        if problem := name_problem("experiment id", experiment_id):
            raise InputError(problem)
        if self.setting.options.experiment_id is not None:
            self._refuse_clash(subject.scope, experiment_id)
        return experiment_id

    def _refuse_clash(self, scope: str, experiment_id: str) -> None:
        ours = context_prefix(experiment_id).lower()
        for other in experiment_ids(self.setting.store, scope):
            theirs = context_prefix(other).lower()
            # Those of one run, such as `ci.triage` and `ci.triage-hard`, share their version.
            is_ours = other == experiment_id or other.startswith(f"{self.setting.experiment_id}.")
            if not is_ours and (ours.startswith(theirs) or theirs.startswith(ours)):
                raise InputError(
                    f"experiment id {experiment_id!r} is too like {other!r}: the context prefix "
                    "of one would match the runs of the other. Choose another id"
                )
