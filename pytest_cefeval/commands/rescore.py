"""Stored outputs, scored against today's expectations and scorers as a new experiment."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_cefeval.commands.baselines import cases_of
from pytest_cefeval.commands.dataset_eval import run_ids_of
from pytest_cefeval.commands.plan import Planner
from pytest_cefeval.commands.run import Progress, run_from_python
from pytest_cefeval.commands.setting import Options, Setting
from pytest_cefeval.config import Project
from pytest_cefeval.datasets.api import opened_store
from pytest_cefeval.datasets.selection import Selection
from pytest_cefeval.errors import CefError, InputError
from pytest_cefeval.garbage import seldom_collected
from pytest_cefeval.names import some_of
from pytest_cefeval.results.keys import RunId, experiment_prefix, run_key, scope_of
from pytest_cefeval.results.records import Experiment, RunRecord
from pytest_cefeval.results.repository import find_experiment, read_meta, read_run, read_trace
from pytest_cefeval.results.traces import Trace, trace_key
from pytest_cefeval.runner.eval import Eval
from pytest_cefeval.runner.run import CutShort, Run
from pytest_cefeval.scorers.grader import Grader
from pytest_cefeval.scorers.judge import reference_of
from pytest_cefeval.scoring.score import JUDGE_SCORER
from pytest_cefeval.scoring.values import equal
from pytest_cefeval.store.opening import OpenedStore
from pytest_cefeval.store.protocol import EvalStore
from pytest_cefeval.targets.workflow import WorkflowChoice

if TYPE_CHECKING:
    from pytest_cefeval.agents.suite_rescore import SuiteRescore
    from pytest_cefeval.agents.tasks import TaskRegistry

_MOST_NAMED = 20
_WHY_LEFT_OUT = {
    "inputChanged": "their input changed",
    "added": "they were not in that experiment",
    "removed": "they are no longer in the dataset",
}


class RescoreEval(Eval):
    """Its "call" reads the output that another experiment paid for."""

    def __init__(
        self, setting: Setting, source: Experiment, today: Selection, *, rejudge: bool
    ) -> None:
        self.name = source.dataset
        self.scope = scope_of(source)
        self.function = source.subject
        self.params = source.params
        self._store = setting.store
        self._source = source
        self._today = today
        self._paid = _first_scoring(setting.store, source)
        then, now = cases_of(setting.opened, source), {case.id: case for case in today.cases}
        self.cases = {
            case_id: case
            for case_id, case in now.items()
            if case_id in then and equal(case.input, then[case_id].input)
        }
        self.left_out = {
            "inputChanged": [each for each in now if each in then and each not in self.cases],
            "added": [each for each in now if each not in then],
            "removed": [each for each in then if each not in now],
        }
        cases, prefix = list(self.cases.values()), experiment_prefix(source)
        recorded = set(setting.store.list(prefix + "runs/"))
        self._traces = set(setting.store.list(prefix + "traces/"))
        planned = run_ids_of(replace(today, cases=cases), source.repeats)
        self.run_ids = [run_id for run_id in planned if run_key(prefix, run_id) in recorded]
        self._planned_runs = len(planned)
        self._grader = Grader.from_config(
            setting.project,
            source.workflow_id,
            header_limits=today.limits,
            header_rubric=today.rubric,
            no_judge=setting.options.no_judge,
            result_fields=source.result_fields,
            scorers=setting.options.workflow.scorers,
        )
        if problems := self._grader.problems(cases):
            raise InputError(problems)
        judged_by = source.settings.get("scorers", ())
        self._rejudge = rejudge
        self._keeps_verdicts = {
            case.id
            for case in cases
            if not rejudge
            and self._grader.judge_name in judged_by
            and equal(reference_of(case), reference_of(then[case.id]))
        }
        left_out = [
            f"left out because {_WHY_LEFT_OUT[why]}: {some_of(ids, _MOST_NAMED)}"
            for why, ids in self.left_out.items()
            if ids
        ]
        if not self.run_ids:
            hint = "a CSV file that was run with --cef-expect needs the same --expect"
            nothing = f"{source.id} has no run of today's cases to score"
            raise InputError("; ".join([nothing, *left_out, *[hint] * (not self.cases)]))
        self.warnings = [*today.notes, *left_out, *self._grader.warnings(cases)]
        # Filled as the runs are read.
        self.unreadable: list[str] = []

    def settings(self) -> dict[str, Any]:
        # `target` keeps an ordinary run from resuming this experiment.
        return {"rescoredFrom": self._source.id, "target": "rescore", "scorers": self._grader.names}

    def describe(self, experiment_id: str) -> dict[str, Any]:
        frozen = self._today.freeze(experiment_id)
        self._pins = frozen.pins
        carried = ("workflow_id", "dataset", "workflow_version", "live", "result_fields", "repeats")
        return {
            **{name: getattr(self._source, name) for name in carried},
            "dataset_version": frozen.version,
            "drafts": frozen.drafts,
            "omitted": [*frozen.omitted, *(each for each in frozen.pins if each not in self.cases)],
            # More than the run_ids if the source is partial, so that this one is too.
            "planned_runs": self._planned_runs,
            "rescored_from": self._source.id,
            "no_judge": self._grader.no_judge,
        }

    def call(self, run: Run) -> RunRecord:
        record, pin = self._read(self._source, run.id), self._pins[run.id.case_id]
        record.case_rev = pin.rev
        record.case_sha256 = pin.sha256
        record.metrics.forget_spending()
        trace = self._trace(run.id)
        run.trace.traceback = trace.traceback
        for call in trace.calls:
            if call.step == "call":
                run.trace.calls.append(call.model_copy(update={"reused": False}))
        if run.id.case_id not in self._keeps_verdicts:
            record.scores = [score for score in record.scores if score.scorer != JUDGE_SCORER]
        return record

    def score(self, run: Run, record: RunRecord) -> None:
        record.metrics.cost = self._read(self._paid, run.id).metrics.cost
        if not self._rejudge and self._grader.may_wait(self.cases[run.id.case_id]):
            scoring = [call for call in self._trace(run.id).calls if call.step == "score"]
            run.tracer.replies.add(scoring, reused=True)
        self._grader.grade(self.cases[run.id.case_id], record, run)
        # It has been held against `maxCost`, and stays with the experiment that spent it.
        record.metrics.cost = None

    def failure(self, run: Run, error: str) -> RunRecord:
        return self.call(run)

    def _trace(self, run_id: RunId) -> Trace:
        if trace_key(experiment_prefix(self._source), run_id) not in self._traces:
            return Trace()
        try:
            return read_trace(self._store, self._source, run_id) or Trace()
        except CefError as error:
            self.unreadable.append(str(error))
            raise CutShort from None

    def _read(self, meta: Experiment, run_id: RunId) -> RunRecord:
        try:
            if record := read_run(self._store, meta, run_id):
                return record
            self.unreadable.append(f"{run_key(experiment_prefix(meta), run_id)} is gone")
        except CefError as error:
            self.unreadable.append(str(error))
        raise CutShort


def _first_scoring(store: EvalStore, meta: Experiment) -> Experiment:
    """The experiment that called the target, or the nearest to it that is still stored."""
    seen = {meta.id}
    while meta.rescored_from and meta.rescored_from not in seen:
        seen.add(meta.rescored_from)
        meta = read_meta(store, scope_of(meta), meta.rescored_from) or meta
    return meta


def plan_rescore(
    project: Project,
    opened: OpenedStore,
    source_id: str,
    options: Options,
    dataset: str | Path | None,
    *,
    rejudge: bool,
    tasks: "TaskRegistry | None" = None,
) -> tuple[Planner, "RescoreEval | SuiteRescore"]:
    """Writes nothing. `dataset` says where today's cases are, if not in the datasets folder."""
    scope = options.workflow_id and f"workflows/{options.workflow_id}"
    source = find_experiment(opened.store, source_id, scope)
    if source.kind == "suite":
        from pytest_cefeval.agents.suite_rescore import SuiteRescore

        planner = Planner(Setting(project, opened, options), tasks)
        return planner, SuiteRescore(project, opened.store, source, tasks)
    options = replace(options, workflow_id=source.workflow_id)
    planner = Planner(Setting(project.with_workflow(source.workflow_id), opened, options))
    found = planner.sources.find(dataset or source.dataset)
    if found.name != source.dataset:
        raise InputError(f"{source.id} ran the dataset {source.dataset!r}, not {found.name!r}")
    today = planner.dataset(found).selection
    if found.path is None:
        today.notes.append(
            f"{found.name} is not in the datasets folder, so the store's cases are today's; "
            "--dataset names a file or folder elsewhere"
        )
    return planner, RescoreEval(planner.setting, source, today, rejudge=rejudge)


@seldom_collected()
def rescore_experiment(
    source_id: str,
    *,
    store: EvalStore | str | Path | None = None,
    workflow_id: str | None = None,
    dataset: str | Path | None = None,
    expect: Sequence[str] = (),
    scorers: Sequence[Callable[..., Any]] = (),
    rejudge: bool = False,
    no_judge: bool = False,
    concurrency: int | None = None,
    experiment_id: str | None = None,
    on_progress: Callable[[Progress], object] | None = None,
) -> Experiment:
    """Score the outputs of `source_id` again, with no target calls, and return the new meta.

    Cases that are left out are named in a warning, and in the meta's `omitted`.
    """
    options = Options(
        workflow_id=workflow_id,
        workflow=WorkflowChoice(scorers=scorers),
        expect_columns=[expect] if isinstance(expect, str) else expect,
        concurrency=concurrency,
        experiment_id=experiment_id,
        no_judge=no_judge,
    )
    project = Project.find()
    opened = opened_store(store, project)
    planner, eval = plan_rescore(project, opened, source_id, options, dataset, rejudge=rejudge)
    meta = run_from_python(planner, [eval], on_progress)
    for warning in eval.unreadable:
        warnings.warn(warning, stacklevel=3)
    return meta
