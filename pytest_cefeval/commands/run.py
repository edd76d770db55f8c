"""Running an experiment from Python, without pytest."""

import queue
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_cefeval.commands.conclude import Conclusion, conclude_session
from pytest_cefeval.commands.plan import Planner
from pytest_cefeval.commands.session import Session
from pytest_cefeval.commands.setting import Options, Setting
from pytest_cefeval.config import Project
from pytest_cefeval.datasets.api import opened_store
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
    dataset: str | Path,
    *,
    target: Any = None,
    store: EvalStore | str | Path | None = None,
    workflow_id: str | None = None,
    workflow_version: str | None = None,
    live: bool | None = None,
    result_fields: ResultFields | None = None,
    scorers: Sequence[Callable[..., Any]] = (),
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
    baseline: str | Path | None = None,
    on_progress: Callable[[Progress], object] | None = None,
) -> Experiment:
    """Run a dataset, or resume `experiment_id`, and return the meta with its summary.

    What is not given comes from the nearest `[tool.cefeval]`. `on_progress` is called on this
    thread as each run ends.
    """
    options = Options(
        workflow_id=workflow_id,
        workflow=WorkflowChoice(workflow_version, target, live, result_fields, scorers),
        dataset_version=dataset_version,
        expect_columns=[expect] if isinstance(expect, str) else expect,
        input_columns=[input] if isinstance(input, str) else input,
        column_names=[columns] if isinstance(columns, str) else columns,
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
        baselines=[str(baseline)] if baseline else [],
    )
    project = Project.find()
    if target is not None and workflow_id is not None:
        project = project.with_workflow(workflow_id)
    planner = Planner(Setting(project, opened_store(store, project), options))
    eval = planner.dataset(planner.sources.find(dataset)).eval()
    return run_from_python(planner, eval, on_progress)


def run_from_python(
    planner: Planner, eval: Eval, on_progress: Callable[[Progress], object] | None
) -> Experiment:
    """What a terminal would show in colour becomes a warning, for the caller's caller."""
    for warning in eval.warnings:
        warnings.warn(warning, stacklevel=4)
    conclusion = run_eval(planner, eval, on_progress)
    if conclusion.is_broken:
        raise StoreError("\n".join(line.text for line in conclusion.lines))
    for note in conclusion.notes:
        warnings.warn(note, stacklevel=4)
    if waiting := planner.setting.store.waiting():
        advice = "`cefeval upload`, or a resume, delivers them"
        warnings.warn(f"{waiting:,} files wait in the local spool; {advice}", stacklevel=4)
    return conclusion.published[0].results.meta


def run_eval(
    planner: Planner, eval: Eval, on_progress: Callable[[Progress], object] | None = None
) -> Conclusion:
    """Make all its runs. Whatever stops it, what has finished is saved and summed up."""
    setting, ended = planner.setting, queue.SimpleQueue[Run]()
    experiment_ids = planner.name_experiments([eval])
    setting.opened.check_writable()
    session = Session(setting, experiment_ids, ended.put)
    with session.signals.handled():
        try:
            runs = session.start(((eval, each) for each in eval.run_ids), setting.concurrency)
            for done, run in enumerate(runs, start=1):
                if run.inline:
                    session.executor.wait(run)
                session.executor.wait_until(lambda: not ended.empty())
                record = ended.get().record
                if on_progress:
                    on_progress(Progress(done, len(runs), record))
        except KeyboardInterrupt as interrupt:
            session.executor.interrupt()
            interrupt.add_note(f"resume with experiment_id={experiment_ids[eval]!r}")
            raise
        finally:
            session.settle()
            conclusion = conclude_session(session)
    return conclusion
