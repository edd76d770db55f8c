"""Writing an experiment's summary and reports to the store."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from pytest_cefeval.clock import timestamp
from pytest_cefeval.errors import StoreError
from pytest_cefeval.experiments.attempts import last_attempt
from pytest_cefeval.experiments.catalog import encode_meta, read_meta, read_results
from pytest_cefeval.experiments.comparison import Comparison, compare_results
from pytest_cefeval.experiments.keys import experiment_prefix, scope_of
from pytest_cefeval.experiments.records import Experiment, RunRecord
from pytest_cefeval.experiments.results import Results, run_order
from pytest_cefeval.experiments.summary import summarize
from pytest_cefeval.reports.files import render_reports
from pytest_cefeval.store.bulk import overlapped
from pytest_cefeval.store.protocol import EvalStore


@dataclass
class Published:
    results: Results
    comparison: Comparison | None
    files: dict[str, bytes]
    # Why the store does not have the summary, if it does not.
    error: str | None = None


def render(results: Results, baseline: Results | None) -> Published:
    results.meta.summary = summarize(results)
    results.meta.compared_with = baseline.meta.id if baseline else None
    comparison = compare_results(baseline, results) if baseline else None
    return Published(results, comparison, render_reports(results, baseline, comparison))


def publish(store: EvalStore, results: Results, baseline: Results | None) -> Published:
    """Rebuild the reports. The meta is left as it is."""
    published = render(results, baseline)
    _write_reports(store, published)
    return published


def _write_reports(store: EvalStore, published: Published) -> None:
    prefix, files = experiment_prefix(published.results.meta), published.files
    list(overlapped(store, lambda name: store.put(prefix + name, files[name]), files))


def close_experiment(
    store: EvalStore,
    meta: Experiment,
    known: Mapping[str, RunRecord],
    complete: Callable[[Results], Results | None],
    *,
    unfinished: str = "partial",
    shard: str | None = None,
    fully_scored: bool = True,
) -> Published:
    """Write the reports, then the meta. `complete` adds the cases and returns the baseline.

    Shards may close at the same moment, so each looks again after writing, and does it all over
    if another has moved on meanwhile: the last word is then always the whole one.
    """
    prefix, published = experiment_prefix(meta), None
    try:
        if shard:
            store.put(f"{prefix}shards/{shard}", b"")
        while True:
            closed_shards = store.list(prefix + "shards/") if shard else ()
            meta = read_meta(store, scope_of(meta), meta.id) or meta
            meta.attempt = last_attempt(store, meta)
            results = _finished(read_results(store, meta, known), unfinished, fully_scored)
            seen = len(results.runs) + len(results.unreadable)
            published = render(results, complete(results))
            _write_reports(store, published)
            store.put(prefix + "meta.json", encode_meta(meta))
            if shard and store.list(prefix + "shards/") != closed_shards:
                continue
            if meta.status == "completed" or count_runs(store, meta) <= seen:
                return published
    except StoreError as error:
        if published is None:
            at_hand = Results(meta, sorted(known.values(), key=run_order))
            results = _finished(at_hand, unfinished, fully_scored)
            published = render(results, complete(results))
        published.error = str(error)
        return published


def count_runs(store: EvalStore, meta: Experiment) -> int:
    return sum(key.endswith(".json") for key in store.list(experiment_prefix(meta) + "runs/"))


def _finished(results: Results, unfinished: str, fully_scored: bool) -> Results:
    meta = results.meta
    is_whole = len(results.runs) >= (meta.planned_runs or 0) and not results.unreadable
    meta.status = "completed" if is_whole and fully_scored else unfinished
    meta.finished_at = timestamp()
    return results
