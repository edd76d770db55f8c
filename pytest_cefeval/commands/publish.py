"""Writing summaries and reports: to the store, from the spool, and as local copies."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pytest_cefeval.analysis.comparison import Comparison, compare_results
from pytest_cefeval.analysis.ranking import Leaderboard, rank
from pytest_cefeval.analysis.sequential import SETTLED, stopping_of
from pytest_cefeval.analysis.summary import summarize
from pytest_cefeval.clock import timestamp
from pytest_cefeval.commands.baselines import find_baseline, with_cases
from pytest_cefeval.commands.metrics import Metric, measure
from pytest_cefeval.errors import InputError, Problems, StoreError
from pytest_cefeval.reports.html.pages import experiment_page, leaderboard_page
from pytest_cefeval.reports.junit import render_junit
from pytest_cefeval.reports.markdown import leaderboard_markdown, render_markdown
from pytest_cefeval.reports.rows import dataset_csv, suite_files
from pytest_cefeval.results.keys import experiment_prefix, scope_of
from pytest_cefeval.results.records import NOT_SCORED, Experiment, Results, RunRecord, run_order
from pytest_cefeval.results.repository import encode_meta, read_meta, read_results
from pytest_cefeval.runner.attempts import last_attempt
from pytest_cefeval.runner.recorder import deliver_spool
from pytest_cefeval.store.opening import OpenedStore
from pytest_cefeval.store.protocol import EvalStore, overlapped
from pytest_cefeval.store.spool import SpooledStore


def render_reports(
    results: Results,
    baseline: Results | None,
    comparison: Comparison | None,
    store: EvalStore | None = None,
) -> dict[str, bytes]:
    """Every report of one experiment, by its file name. The page's traces come from `store`."""
    # First, since making it takes the most memory.
    page = experiment_page(results, baseline, comparison, store)
    junit = render_junit(results, comparison=comparison)
    rows = suite_files(results) if results.is_suite else {"results.csv": dataset_csv(results)}
    return {
        "junit.xml": junit,
        "report.html": page,
        "report.md": render_markdown(results, comparison),
        **rows,
    }


@dataclass
class Published:
    """An experiment with its summary, its verdict and its reports."""

    results: Results
    comparison: Comparison | None
    files: dict[str, bytes]
    # Why the store does not have the summary, if it does not.
    error: str | None = None


def render(results: Results, baseline: Results | None, store: EvalStore | None = None) -> Published:
    """Summarise, compare and draw, and write nothing."""
    results.meta.summary = summarize(results)
    results.meta.compared_with = baseline.meta.id if baseline else None
    comparison = compare_results(baseline, results) if baseline else None
    return Published(results, comparison, render_reports(results, baseline, comparison, store))


def publish(store: EvalStore, results: Results, baseline: Results | None) -> Published:
    """Rebuild the reports. The meta is left as it is."""
    published = render(results, baseline, store)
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
    metrics: Mapping[str, Metric] | None = None,
) -> Published:
    """Write the reports, then the meta. `complete` adds the cases and returns the baseline.

    `meta.stopping` replaces the stored one. With `metrics` None, the stored figures are kept.

    Shards may close at the same moment, so each looks again after writing, and does it all over
    if another has moved on meanwhile: the last word is then always the whole one.
    """
    prefix = experiment_prefix(meta)
    stopping = meta.stopping
    published = None
    try:
        if shard:
            store.put(f"{prefix}shards/{shard}", b"")
        while True:
            closed_shards = store.list(prefix + "shards/") if shard else ()
            meta = read_meta(store, scope_of(meta), meta.id) or meta
            meta.stopping = stopping
            meta.attempt = last_attempt(store, meta)
            results = finished(read_results(store, meta, known), unfinished, fully_scored)
            seen = len(results.runs) + len(results.unreadable)
            baseline = complete(results)
            if metrics is not None:
                meta.summary = measure(store, results, metrics) if metrics else None
            published = render(results, baseline, store)
            _write_reports(store, published)
            store.put(prefix + "meta.json", encode_meta(meta))
            if shard and store.list(prefix + "shards/") != closed_shards:
                continue
            if meta.status == "completed" or count_runs(store, meta) <= seen:
                return published
    except StoreError as error:
        if published is None:
            at_hand = Results(meta, sorted(known.values(), key=run_order))
            results = finished(at_hand, unfinished, fully_scored)
            published = render(results, complete(results))
        published.error = str(error)
        return published


def count_runs(store: EvalStore, meta: Experiment) -> int:
    """How many run records the store has."""
    return sum(key.endswith(".json") for key in store.list(experiment_prefix(meta) + "runs/"))


def finished(results: Results, unfinished: str, fully_scored: bool = True) -> Results:
    """With its final status: completed, settled, or else `unfinished`."""
    meta = results.meta
    is_whole = len(results.runs) >= (meta.planned_runs or 0) and not results.unreadable
    fully_scored = fully_scored and all(run.fault != NOT_SCORED for run in results.runs)
    stopping = stopping_of(meta)
    is_settled = stopping and stopping.verdict and not stopping.left_some_out
    if is_whole and fully_scored:
        meta.status = "completed"
    elif is_settled and fully_scored and not results.unreadable:
        meta.status = SETTLED
    else:
        meta.status = unfinished
    meta.finished_at = timestamp()
    return results


class Ranked(NamedTuple):
    """Rival experiments, and their leaderboard."""

    experiments: list[Results]
    board: Leaderboard


def leaderboards(published: Sequence[Published]) -> list[Ranked]:
    """One for each dataset that ran on several variants."""
    grids: dict[object, list[Results]] = {}
    for each in published:
        meta = each.results.meta
        if meta.params:
            grids.setdefault((scope_of(meta), meta.dataset, meta.subject), []).append(each.results)
    return [Ranked(variants, rank(variants)) for variants in grids.values() if len(variants) > 1]


def experiments_json(published: Sequence[Published]) -> dict[str, object]:
    """What `--cef-json` holds. Several leaderboards follow one another, each with its leader."""
    boards = [each.board for each in leaderboards(published)]
    boards += [rank([each.results]) for each in published if each.results.is_suite]
    return {
        "experiments": [each.results.meta.model_dump(mode="json") for each in published],
        "comparisons": [each.comparison.to_json() for each in published if each.comparison],
        **({"leaderboard": [row for each in boards for row in each.to_json()]} if boards else {}),
    }


def reported_alone(published: Sequence[Published], ranked: Sequence[Ranked]) -> list[Published]:
    """Those that are on no leaderboard, or have a baseline of their own."""
    listed = {id(results) for each in ranked for results in each.experiments}
    return [each for each in published if each.comparison or id(each.results) not in listed]


def session_markdown(published: Sequence[Published]) -> bytes:
    """The leaderboards, then the other experiments."""
    ranked = leaderboards(published)
    reports = [each.files["report.md"] for each in reported_alone(published, ranked)]
    return b"\n".join([*(leaderboard_markdown(*each) for each in ranked), *reports])


def _session_pages(
    published: Sequence[Published], store: EvalStore | None
) -> Iterator[tuple[str, bytes]]:
    """The same as pages, each with a name of its own."""
    ranked = leaderboards(published)
    for experiments, board in ranked:
        yield f"{experiments[0].meta.id}.leaderboard", leaderboard_page(experiments, board, store)
    for each in reported_alone(published, ranked):
        yield each.results.meta.id, each.files["report.html"]


def write_copies(
    published: Sequence[Published],
    store: EvalStore | None = None,
    *,
    json_path: Path | None,
    markdown_path: Path | None,
    html_path: Path | None,
) -> None:
    """Of several pages the first is `html_path`, and each other is named after it."""
    copies: dict[Path, bytes] = {}
    if json_path:
        copies[json_path] = json.dumps(experiments_json(published), indent=2).encode() + b"\n"
    if markdown_path and published:
        copies[markdown_path] = session_markdown(published)
    if html_path:
        for name, page in _session_pages(published, store):
            beside = html_path.with_suffix(f".{name}{html_path.suffix}")
            copies[beside if html_path in copies else html_path] = page
    write_files(copies)


def write_files(copies: Mapping[Path, bytes]) -> None:
    """Write all that can be written, then name those that could not."""
    problems = Problems()
    for path, data in copies.items():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        except OSError as error:
            problems.append(f"cannot write {path}: {error.strerror}")
    problems.raise_if_any()


@dataclass
class Uploaded:
    """What `cefeval upload` delivered."""

    files: int
    experiments: list[Experiment]
    # What waits in this project for other stores.
    elsewhere: list[str]


def upload_spool(opened: OpenedStore) -> Uploaded:
    """Deliver the spool, then summarise each experiment that it added to."""
    store = SpooledStore(opened)
    places = {tuple(key.split("/")[:4]) for key in store.spooled()}
    elsewhere = [
        f"{count:,} files wait for {location}; name that store with --store"
        for location, count in store.waiting_elsewhere().items()
    ]
    if elsewhere and not places:
        raise InputError([f"nothing waits for {opened.location}", *elsewhere])
    uploaded = Uploaded(deliver_spool(store, opened), [], elsewhere)
    for root, owner, _, experiment_id in sorted(places):
        if not store.waiting() and (meta := read_meta(store, f"{root}/{owner}", experiment_id)):
            published = close_experiment(
                store,
                meta,
                {},
                lambda results: find_baseline(opened, with_cases(opened, results).meta, None),
                unfinished="interrupted" if meta.status == "interrupted" else "partial",
            )
            if published.error:
                raise StoreError(published.error)
            uploaded.experiments.append(published.results.meta)
    if waiting := store.waiting():
        raise StoreError(f"{waiting:,} files still wait in the spool: {store.error}")
    return uploaded
