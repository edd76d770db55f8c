"""Running an experiment from Python, without pytest."""

import contextlib
import queue
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_cefeval.analysis.gates import FailUnder, thresholds
from pytest_cefeval.commands.conclude import Conclusion, conclude_session
from pytest_cefeval.commands.early_stop import EarlyStop
from pytest_cefeval.commands.plan import Planner
from pytest_cefeval.commands.publish import write_copies
from pytest_cefeval.commands.session import Session
from pytest_cefeval.commands.setting import Options, Setting
from pytest_cefeval.config import Project
from pytest_cefeval.datasets.api import opened_store
from pytest_cefeval.datasets.local import AnyDataset
from pytest_cefeval.errors import StoreError
from pytest_cefeval.garbage import seldom_collected
from pytest_cefeval.results.records import Experiment, RunRecord
from pytest_cefeval.runner.eval import Eval
from pytest_cefeval.runner.run import Run
from pytest_cefeval.scoring.result_fields import ResultFields
from pytest_cefeval.store.protocol import EvalStore
from pytest_cefeval.targets.workflow import WorkflowChoice


@dataclass(frozen=True, slots=True)
class Progress:
    """Given to `on_progress` as each run ends: `done` of `total` are over."""

    done: int
    total: int
    # Of the run that has just ended, with long values clipped; None if it was not run.
    record: RunRecord | None


@seldom_collected()
def run_experiment(
    dataset: AnyDataset,
    *,
    target: Any = None,
    store: EvalStore | str | Path | None = None,
    workflow_id: str | None = None,
    workflow_version: str | None = None,
    live: bool | None = None,
    result_fields: ResultFields | None = None,
    scorers: Sequence[Callable[..., Any]] = (),
    params: Mapping[str, Any] | None = None,
    dataset_version: int | None = None,
    expect: Sequence[str] = (),
    input: Sequence[str] = (),
    columns: Sequence[str] = (),
    repeats: int | None = None,
    concurrency: int | None = None,
    timeout_ms: int | None = None,
    experiment_id: str | None = None,
    retry_errors: bool = False,
    allow_changes: bool = False,
    note: str | None = None,
    no_judge: bool = False,
    reuse: str | Path | None = None,
    offline: bool = False,
    max_cost: float | None = None,
    stop_early: bool = False,
    margin: float | None = None,
    baseline: str | Path | None = None,
    fail_under: FailUnder = None,
    fail_on_regression: bool = False,
    json: str | Path | None = None,
    markdown: str | Path | None = None,
    html: str | Path | None = None,
    on_progress: Callable[[Progress], object] | None = None,
) -> Experiment:
    """Run a dataset, or resume `experiment_id`, and return the meta with its summary.

    What is not given comes from the nearest `[tool.cefeval]`.

    Args:
        dataset: A name, a path, a list of dicts or cases, or a DataFrame.
        target: A function, a `WorkflowTarget`, `module:attribute` or a URL; or a list of these.
        scorers: Functions of `(case, output)`, besides the configured ones.
        params: A value, or a list of values, for each parameter. Every combination is a variant.
        on_progress: Called on this thread as each run ends.

    The other arguments mean what the `--cef-*` options of their names do. Of several variants the
    leader's meta is returned, and its `leaderboard` names them all. A gate that fails raises
    `AssertionError`, after everything is saved.
    """
    targets = _listed(target) if target is not None else []
    options = Options(
        workflow_id=workflow_id,
        workflow=WorkflowChoice(
            workflow_version, next(iter(targets), None), live, result_fields, scorers
        ),
        targets=targets,
        params={key: _listed(values) for key, values in (params or {}).items()},
        dataset_version=dataset_version,
        expect_columns=_listed(expect),
        input_columns=_listed(input),
        column_names=_listed(columns),
        repeats=repeats,
        concurrency=concurrency,
        timeout_ms=timeout_ms,
        experiment_id=experiment_id,
        retry_errors=retry_errors,
        allow_changes=allow_changes,
        note=note,
        no_judge=no_judge,
        reuse=str(reuse) if reuse else None,
        offline=offline,
        max_cost=max_cost,
        stop_early=stop_early,
        margin=margin,
        baselines=[str(baseline)] if baseline else [],
        fail_under=[f"{key}={least}" for key, least in thresholds(fail_under).items()] or None,
        fail_on_regression=fail_on_regression,
    )
    project = Project.find()
    if target is not None and workflow_id is not None:
        project = project.with_workflow(workflow_id)
    planner = Planner(Setting(project, opened_store(store, project), options))
    plan = planner.dataset(planner.sources.find(dataset))
    paths = {"json_path": json, "markdown_path": markdown, "html_path": html}
    copies = {name: Path(path) if path else None for name, path in paths.items()}
    return run_from_python(
        planner, [plan.eval(each) for each in plan.variants], on_progress, **copies
    )


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


def run_from_python(
    planner: Planner,
    evals: Sequence[Eval],
    on_progress: Callable[[Progress], object] | None,
    *,
    json_path: Path | None = None,
    markdown_path: Path | None = None,
    html_path: Path | None = None,
) -> Experiment:
    """What a terminal would show in colour becomes a warning, for the caller's caller."""
    for warning in dict.fromkeys(warning for eval in evals for warning in eval.warnings):
        warnings.warn(warning, stacklevel=4)
    conclusion = run_evals(planner, evals, on_progress)
    write_copies(
        conclusion.published,
        planner.setting.store,
        json_path=json_path,
        markdown_path=markdown_path,
        html_path=html_path,
    )
    if conclusion.is_broken:
        raise StoreError("\n".join(line.text for line in conclusion.lines))
    for note in dict.fromkeys(conclusion.notes):
        warnings.warn(note, stacklevel=4)
    if waiting := planner.setting.store.waiting():
        advice = "`cefeval upload`, or a resume, delivers them"
        warnings.warn(f"{waiting:,} files wait in the local spool; {advice}", stacklevel=4)
    if conclusion.failed_gates:
        raise AssertionError("\n".join(conclusion.failed_gates))
    for experiments, board in conclusion.leaderboards:
        leader = next(each for each in experiments if each.meta.id == board.standings[0].experiment)
        leader.meta.leaderboard = board.to_json()
        return leader.meta
    return conclusion.published[0].results.meta


def run_evals(
    planner: Planner, evals: Sequence[Eval], on_progress: Callable[[Progress], object] | None = None
) -> Conclusion:
    """Make all their runs. Whatever stops it, what has finished is saved and summed up."""
    setting, ended = planner.setting, queue.SimpleQueue[Run]()
    experiment_ids = planner.name_experiments(evals)
    wanted = [(eval, run_id) for run_id in evals[0].run_ids for eval in evals]
    early_stop = EarlyStop(setting, experiment_ids, wanted) if setting.options.stop_early else None
    if early_stop:
        wanted.sort(key=lambda each: early_stop.place(*each))
    setting.opened.check_writable()
    session = Session(setting, experiment_ids, ended.put, early_stop=early_stop)
    with session.signals.handled(), contextlib.closing(session.fingerprint):
        try:
            runs = session.start(wanted, setting.concurrency)
            for done, run in enumerate(runs, start=1):
                if run.inline:
                    session.executor.wait(run)
                session.executor.wait_until(lambda: not ended.empty())
                record = ended.get().record
                if on_progress:
                    on_progress(Progress(done, len(runs), record))
        except KeyboardInterrupt as interrupt:
            session.executor.interrupt()
            interrupt.add_note(f"resume with experiment_id={setting.experiment_id!r}")
            raise
        finally:
            session.settle()
            conclusion = conclude_session(session)
    return conclusion
