"""Experiments and runs as flat rows, which `pandas.DataFrame` takes as they are."""

import warnings
from collections.abc import Iterable
from typing import Any

from pytest_cefeval.analysis.runs import Scoresheet, contestant_of, outcome, score_names, state
from pytest_cefeval.analysis.summary import headline
from pytest_cefeval.commands.baselines import baseline_ids
from pytest_cefeval.commands.compare import Finder, Named
from pytest_cefeval.datasets.api import AnyStore, opened_store
from pytest_cefeval.results.keys import RunId
from pytest_cefeval.results.records import Experiment, Results, RunRecord
from pytest_cefeval.results.repository import read_run
from pytest_cefeval.results.summary import Summary
from pytest_cefeval.store.protocol import overlapped

Row = dict[str, Any]
_COUNTS = ("runs", "cases", "passed", "failed", "unscored", "errors", "faults")
_USAGE = ("latency_p50_ms", "latency_p95_ms", "total_tokens", "total_cost", "paid_cost")


def list_experiments(
    dataset: str | None = None, *, store: AnyStore = None, workflow_id: str | None = None
) -> list[Row]:
    """A row for each stored experiment, oldest first. No run is read.

    `dataset` keeps those of one dataset or suite, and `workflow_id` those of one workflow or task.
    `store` is a store or its location; by default it is the project's. Each parameter is a column
    `params.<name>`. A figure that is not known, as in a running experiment, is None.
    """
    opened = opened_store(store)
    metas = Finder(opened, workflow_id, dataset).listed()
    baselines = baseline_ids(opened, metas, warnings.warn)
    return _with_every_column(_experiment_row(meta, meta.id in baselines) for meta in metas)


def _experiment_row(meta: Experiment, is_baseline: bool) -> Row:
    summary = meta.summary or Summary()
    measure, _, score, interval = headline(meta, summary)
    low, high = interval or (None, None)
    return {
        "id": meta.id,
        "kind": meta.kind,
        "workflow_id": meta.workflow_id,
        "workflow_version": meta.workflow_version,
        "dataset": meta.dataset,
        "dataset_version": meta.dataset_version,
        "created_at": meta.created_at,
        "status": meta.status,
        "is_baseline": is_baseline,
        "note": meta.note,
        "git_commit": meta.git_commit,
        "measure": measure,
        "score": score,
        "score_low": low,
        "score_high": high,
        **{name: getattr(meta.summary, name, None) for name in (*_COUNTS, *_USAGE)},
        **_spread("params", meta.params),
        **_spread("metrics", summary.metrics),
    }


def load_runs(
    experiment: Named,
    *,
    store: AnyStore = None,
    workflow_id: str | None = None,
    dataset: str | None = None,
) -> list[Row]:
    """A row for each run of an experiment, with its case and its whole output.

    `experiment` is an id, `latest`, or what `run_experiment` returned. `dataset` says what `latest`
    is the latest of. An object is spread over columns such as `input.text` and `output.label`.
    Each score has its verdict in `passed.<name>`, and its number in `value.<name>`.
    """
    opened = opened_store(store)
    results = Finder(opened, workflow_id, dataset).results(experiment)
    for message in results.unreadable:
        warnings.warn(message, stacklevel=2)
    sheet = Scoresheet.of(results.runs, results.cases)
    names = score_names((s.scorer, s.key) for run in results.runs for s in sheet.scores(run))

    def row(run: RunRecord) -> Row:
        # `results` holds long values cut short.
        whole = read_run(opened.store, results.meta, RunId(run.case_id, run.repeat))
        columns = _run_row(results, whole if whole and whole.started_at == run.started_at else run)
        for score in sheet.scores(run):
            name = names[score.scorer, score.key]
            given = {f"passed.{name}": score.passed, f"value.{name}": score.value}
            columns |= {column: value for column, value in given.items() if value is not None}
        return columns

    return _with_every_column(overlapped(opened.store, row, results.runs))


def _run_row(results: Results, run: RunRecord) -> Row:
    metrics = run.metrics
    row = {
        "experiment": results.meta.id,
        "case_id": run.case_id,
        "repeat": run.repeat,
        "outcome": state(run),
        "passed": outcome(run),
        "error": run.fault or run.error,
        "duration_ms": metrics.duration_ms,
        "tokens": metrics.tokens,
        "steps": metrics.steps,
        "cost": metrics.cost,
        "judge_cost": metrics.judge_cost,
        **_spread("params", results.meta.params),
    }
    if run.cell:
        row |= {"fixture": run.cell.get("fixture"), "contestant": contestant_of(run)}
    elif case := results.cases.get(run.case_id):
        row["tags"] = case.tags or []
        row |= _spread("input", case.input) | _spread("metadata", case.metadata)
        row |= {f"expected.{field}": value for field, value in (case.expected or {}).items()}
    return row | _spread("output", run.output)


def _spread(name: str, value: Any) -> Row:
    """An object as a column for each dot path in it. Any other value is one column."""
    if not isinstance(value, dict):
        return {} if value is None else {name: value}
    return {
        column: leaf
        for key, item in value.items()
        for column, leaf in _spread(f"{name}.{key}", item).items()
    }


def _with_every_column(rows: Iterable[Row]) -> list[Row]:
    """So that `csv.DictWriter` takes them too."""
    listed = list(rows)
    empty = dict.fromkeys(column for row in listed for column in row)
    return [empty | row for row in listed]
