"""From what the user typed to evals and their experiment ids. Writes nothing, calls nothing."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_cefeval.commands.baselines import check_baselines
from pytest_cefeval.commands.dataset_eval import DatasetEval, run_ids_of
from pytest_cefeval.commands.fingerprint import Fingerprint
from pytest_cefeval.commands.metrics import load_metrics
from pytest_cefeval.commands.setting import Setting
from pytest_cefeval.commands.variants import Variant, make_variants
from pytest_cefeval.datasets.catalog import Catalog
from pytest_cefeval.datasets.local import INLINE, AnyDataset, LocalDataset
from pytest_cefeval.datasets.readers import suffix_of
from pytest_cefeval.datasets.repository import StoredDataset, stored_datasets
from pytest_cefeval.datasets.selection import Selection, reopen, select_cases
from pytest_cefeval.errors import InputError, Problems
from pytest_cefeval.names import name_problem, suggestion
from pytest_cefeval.results.keys import RunId, context_prefix, part_id
from pytest_cefeval.results.records import Experiment
from pytest_cefeval.results.repository import experiment_ids, experiments_named
from pytest_cefeval.runner.attempts import check_resumable
from pytest_cefeval.runner.eval import Eval, Provider
from pytest_cefeval.scorers.grader import Grader
from pytest_cefeval.targets.protocol import Target

if TYPE_CHECKING:
    from pytest_cefeval.agents.suite_eval import SuiteEval
    from pytest_cefeval.agents.tasks import TaskRegistry


@dataclass(frozen=True)
class Source:
    """Where a dataset is, and whose it is."""

    workflow_id: str
    name: str
    # None if the dataset is only in the store, or was handed in from Python.
    path: Path | None
    given: AnyDataset | None = field(default=None, compare=False)


class Sources:
    """From what the user typed to the dataset that it means. Only `read` reads its cases."""

    def __init__(self, setting: Setting) -> None:
        self._setting = setting
        self._project = setting.project
        self._catalog = Catalog(setting.project)

    @cached_property
    def folders(self) -> dict[str, Path]:
        """The datasets folder of each workflow that is in question."""
        options, configured = self._setting.options, self._project.config.workflows
        ids = [options.workflow_id] if options.workflow_id or not configured else list(configured)
        workflows = [self._project.workflow(each) for each in ids]
        return {
            workflow_id: _absolute(options.datasets_folder or self._project.root / config.datasets)
            for workflow_id, config in workflows
        }

    @cached_property
    def local(self) -> list[Source]:
        return [
            self._source(workflow_id, name, path)
            for workflow_id, folder in self.folders.items()
            for name, path in self._catalog.find(folder).items()
        ]

    def _source(self, workflow_id: str, name: str, path: Path) -> Source:
        owner = self._setting.options.workflow_id or self._catalog.workflow_of(path)
        return Source(owner or workflow_id, name, path)

    @cached_property
    def _stored(self) -> list[Source]:
        return [
            Source(workflow_id, name, None)
            for workflow_id in self.folders
            for name in stored_datasets(self._setting.opened, workflow_id)
        ]

    def all(self) -> list[Source]:
        if found := self.local or self._stored:
            return found
        raise InputError(f"there are no datasets in {self._places()}{self._migration_hint()}")

    def find(
        self, typed: AnyDataset, workflow_id: str | None = None, *, ask_store: bool = True
    ) -> Source:
        """By name, or else by path from the current folder or the project's; or rows."""
        if workflow_id is not None:
            self._project.workflow(workflow_id)
        if not isinstance(typed, str | Path):
            name = typed.name if isinstance(typed, LocalDataset) else INLINE
            return self._only([Source(id, name, None, typed) for id in self.folders], workflow_id)
        if named := [source for source in self.local if source.name == typed]:
            return self._only(named, workflow_id)
        for path in (_absolute(Path(typed)), _absolute(self._project.root / typed)):
            # A bare name may also be a Python package's, as in `triage/`.
            if path.is_file() or (path / "cases").is_dir() or (path.is_dir() and "/" in str(typed)):
                return self._at(path, workflow_id)
        if isinstance(typed, Path) or "/" in typed or suffix_of(typed):
            raise InputError(f"{typed}: no such dataset file or folder")
        stored = self._stored if ask_store else []
        if named := [source for source in stored if source.name == typed]:
            return self._only(named, workflow_id)
        hint = suggestion(typed, [source.name for source in (*self.local, *stored)])
        hint = hint or (self._migration_hint() if ask_store else "")
        raise InputError(f"no dataset {typed!r} in {self._places()}{hint}")

    def _at(self, path: Path, workflow_id: str | None) -> Source:
        if path.name == "cases" and not (path / "cases").is_dir():
            path = path.parent
        if listed := [source for source in self.local if source.path == path]:
            return self._only(listed, workflow_id)
        name = self._catalog.name_of(path)
        if problem := name_problem("dataset name", name):
            raise InputError(f"{path}: {problem}")
        return self._only([self._source(each, name, path) for each in self.folders], workflow_id)

    def read(self, source: Source) -> LocalDataset | None:
        """Its cases, under the options' mapping. None if it is only in the store."""
        origin = source.given if source.path is None else source.path
        if origin is None or isinstance(origin, LocalDataset):
            return origin
        options = self._setting.options
        mapping = {
            "expect_columns": options.expect_columns,
            "input_columns": options.input_columns,
            "column_names": options.column_names,
        }
        return self._catalog.load(origin, source.name, mapping, workflow_id=source.workflow_id)

    @staticmethod
    def _only(sources: list[Source], workflow_id: str | None) -> Source:
        chosen = [source for source in sources if workflow_id in (None, source.workflow_id)]
        if len(chosen) != 1:
            workflows = ", ".join(source.workflow_id for source in sources)
            raise InputError(
                f"which workflow is to run {sources[0].name!r}? "
                f"Name one of {workflows} with --cef-workflow"
            )
        return chosen[0]

    def _migration_hint(self) -> str:
        from pytest_cefeval.datasets.migration import migration_hint

        return migration_hint(self._setting.opened.store)

    def _places(self) -> str:
        folders = dict.fromkeys(map(str, self.folders.values()))
        return f"{', '.join(folders)} or the store {self._setting.opened.location}"


def _absolute(path: Path) -> Path:
    """As pytest spells paths: `..` folded, links kept."""
    return Path(os.path.abspath(path))


# A dataset, or a suite's file.
Origin = Source | Path


class Plan(ABC):
    """The runs that a dataset or a suite would take. Listing them imports no target."""

    run_ids: Sequence[RunId]
    repeats: int
    variants: Sequence[Variant] = (Variant(),)
    # Those of a `cef_case` test, which is its own target.
    variants_of_a_body: Sequence[Variant] = variants
    # By case id: its tags, and the file and line that hold it.
    tags: Mapping[str, list[str]] = {}
    places: Mapping[str, tuple[Path, int]] = {}

    @abstractmethod
    def eval(
        self, variant: Variant, function: str | None = None, body: Target | None = None
    ) -> Eval:
        """What makes the runs: of a variant, and with a test function's `body` as the target."""

    def provider(self, run_id: RunId) -> Provider | None:
        """None for runs that share the `concurrency` limit."""
        return None


class DatasetPlan(Plan):
    """The cases that a run of the dataset would take."""

    def __init__(
        self, setting: Setting, source: Source, local: LocalDataset | None, selection: Selection
    ) -> None:
        self._setting = setting
        self.source = source
        self.selection = selection
        self.repeats = setting.options.repeats or 1
        self.run_ids = run_ids_of(selection, self.repeats)
        self.tags = {case.id: case.tags for case in selection.cases if case.tags}
        self.places = local.places if local else {}
        _, workflow = setting.project.workflow(source.workflow_id)
        params = {**workflow.params, **setting.options.params}
        self.variants = make_variants(params, setting.options.targets)
        self.variants_of_a_body = make_variants(params, ())

    def eval(
        self, variant: Variant, function: str | None = None, body: Target | None = None
    ) -> DatasetEval:
        load_metrics(self._setting.project, self.source.workflow_id)  # refused now, if bad
        eval = DatasetEval(
            self.source.name,
            self.selection,
            self._setting.workflow(self.source.workflow_id, variant.target),
            repeats=self.repeats,
            timeout_ms=self._setting.timeout_ms,
            params=variant.params,
            no_judge=self._setting.options.no_judge,
            function=function,
            body=body,
        )
        eval.data_paths = [self.source.path.resolve()] if self.source.path else []
        return eval


class SuitePlan(Plan):
    """A suite's cells."""

    def __init__(self, suite: "SuiteEval") -> None:
        self.suite = suite
        suite.data_paths = [suite.suite.file.path.resolve()]
        self.run_ids = suite.run_ids
        self.repeats = suite.repeats

    def eval(self, *_: Any, **__: Any) -> Eval:
        return self.suite

    def provider(self, run_id: RunId) -> Provider:
        return self.suite.provider(run_id)


class Planner:
    """Makes each plan once, and names the experiments."""

    def __init__(self, setting: Setting, tasks: "TaskRegistry | None" = None) -> None:
        self.setting = setting
        self.sources = Sources(setting)
        self._tasks = tasks
        self._fingerprint = Fingerprint(setting)
        self._plans: dict[Source, DatasetPlan] = {}
        self._suites: dict[Path, SuitePlan] = {}
        self._begun: dict[str, list[Experiment]] = {}

    def plan(self, origin: Origin) -> Plan:
        """Of a dataset or a suite."""
        return self.dataset(origin) if isinstance(origin, Source) else self.suite(origin)

    def dataset(self, source: Source) -> DatasetPlan:
        """Reads the cases."""
        if source not in self._plans:
            local = self.sources.read(source)
            selection = self._select(source, local)
            self._plans[source] = DatasetPlan(self.setting, source, local, selection)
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

    def suite(self, path: Path) -> SuitePlan:
        """Reads and checks the suite's file."""
        from pytest_cefeval.agents.suite_eval import load_suite_eval

        if path not in self._suites:
            options = self.setting.options
            suite = load_suite_eval(
                self.setting.project,
                str(path),
                keep_repos=options.keep_repos,
                timeout_ms=options.timeout_ms,
                repeats=options.repeats,
                tasks=self._tasks,
                store=self.setting.opened.store,
            )
            self._suites[path] = SuitePlan(suite)
        return self._suites[path]

    def _begun_in(self, scope: str) -> list[Experiment]:
        """The stored experiments that this run's id stands for."""
        if self.setting.options.experiment_id is None:
            return []
        if scope not in self._begun:
            setting = self.setting
            self._begun[scope] = experiments_named(setting.store, scope, setting.experiment_id)
        return self._begun[scope]

    def name_experiments(self, evals: Sequence[Eval]) -> dict[Eval, str]:
        """Each eval's experiment id. Refuses a resume with other settings, or a bad baseline."""
        named, problems = {}, Problems()
        for eval in evals:
            with problems.gather():
                named[eval] = self._name(eval, is_only=len(evals) == 1)
        taken: dict[tuple[str, str], Eval] = {}
        for eval, experiment_id in named.items():
            if taken.setdefault((eval.scope, experiment_id.lower()), eval) is not eval:
                problems.append(f"two evals in this run would both be {experiment_id}; rename one")
        with problems.gather():
            check_baselines(self.setting.opened, self.setting.options.baselines, evals)
        problems.raise_if_any()
        return named

    def _name(self, eval: Eval, *, is_only: bool) -> str:
        base = self.setting.experiment_id
        suffixed = part_id(base, eval.identity)
        begun = {meta.id: meta for meta in self._begun_in(eval.scope)}
        meta = begun.get(suffixed) or begun.get(base)
        if meta and (is_only or meta.id == suffixed or meta.identity == eval.identity):
            check_resumable(meta, eval)
            self._fingerprint.check(eval, meta.id)
            return meta.id
        experiment_id = base if is_only and not begun else suffixed
        if problem := name_problem("experiment id", experiment_id):
            raise InputError(problem)
        if self.setting.options.experiment_id is not None:
            self._refuse_clash(eval.scope, experiment_id)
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
