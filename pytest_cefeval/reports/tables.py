"""The tables that the terminal, Markdown and HTML each draw in their own way."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from pytest_cefeval.analysis.comparison import Comparison
from pytest_cefeval.analysis.leaderboard import Standing
from pytest_cefeval.analysis.statistics import NEGLIGIBLE, Interval
from pytest_cefeval.analysis.summary import by_case, headline_score, outcome
from pytest_cefeval.names import some_of
from pytest_cefeval.reports import figures
from pytest_cefeval.reports.wording import VERDICT_TONES, Tone, miss_in_one_line, run_name
from pytest_cefeval.results.records import Experiment, Results, RunRecord
from pytest_cefeval.results.summary import Summary
from pytest_cefeval.text import one_line

CONTENDED = "* shared its provider with other cells, so its time is not comparable"
_NAME_WIDTH = 140
_METRICS: dict[str, tuple[str, Callable[[float | None], str]]] = {
    "latencyP50Ms": ("median time", figures.duration),
    "latencyP95Ms": ("p95 time", figures.duration),
    "tokensPerRun": ("tokens per run", figures.amount),
    "costPerRun": ("cost per run", figures.money),
    "errorRate": ("errors", figures.percent),
}


class Cell(NamedTuple):
    text: str
    tone: Tone = None
    # Drawn as a bar from 0 to 1, where the medium can.
    share: float | None = None
    interval: Interval | None = None


class Table(NamedTuple):
    title: str
    headers: list[str]
    rows: list[list[Cell]]
    # How many leading columns hold users' text; the others hold figures.
    text_columns: int = 1
    note: str = ""


def _row(*cells: Cell | str) -> list[Cell]:
    return [Cell(one_line(cell, _NAME_WIDTH)) if isinstance(cell, str) else cell for cell in cells]


def _more(count: int, most: int) -> str:
    return f"and {count - most:,} more" if count > most else ""


def _score(value: float | None, interval: Interval | None, is_suite: bool) -> list[Cell]:
    shown = Cell(figures.score(value, is_suite), None, value, interval)
    return [shown, Cell(figures.score_range(interval, is_suite))]


def _moved(delta: float | None, is_suite: bool = False) -> Cell:
    tone: Tone = None if abs(delta or 0) <= NEGLIGIBLE else "good" if (delta or 0) > 0 else "bad"
    return Cell(figures.difference(delta, is_suite), tone)


def fields_table(summary: Summary, most: int) -> Table:
    """Where there are too many, those that fail most."""
    shown = list(summary.fields.items())
    if len(shown) > most:
        shown = sorted(shown, key=lambda each: -each[1].failed)[:most]
    rows = [
        _row(
            name,
            Cell(figures.percent(field.rate), None, field.rate),
            f"{field.passed:,}",
            Cell(f"{field.failed:,}", "bad" if field.failed else None),
            f"{field.not_applicable:,}",
        )
        for name, field in shown
    ]
    headers = ["field", "rate", "passed", "failed", "n/a"]
    return Table("Fields", headers, rows, note=_more(len(summary.fields), most))


def changes_table(comparison: Comparison, most: int) -> Table:
    """Fields that moved, the largest drop first, then latency, tokens and cost."""
    moved = {name: c for name, c in comparison.fields.items() if abs(c.delta or 0) > NEGLIGIBLE}
    fields = sorted(moved.items(), key=lambda each: each[1].delta or 0)
    steady = some_of((one_line(name, 40) for name in comparison.fields if name not in moved), 8)
    rows = [
        _row(name, figures.percent(c.baseline), figures.percent(c.candidate), _moved(c.delta))
        for name, c in fields[:most]
    ]
    for key, (label, show) in _METRICS.items():
        change = comparison.metrics[key]
        was, now, delta = change.baseline, change.candidate, change.delta
        if key == "errorRate":
            if was or now:
                rows.append(_row(label, show(was), show(now), figures.difference(delta)))
        elif was is not None or now is not None:
            relative = f"{delta / was:+.0%}" if was and delta else "0" if delta == 0 else None
            rows.append(_row(label, show(was), show(now), relative or figures.UNKNOWN))
    headers = ["on shared cases", "baseline", "candidate", "change"]
    notes = filter(None, [_more(len(fields), most), steady and f"unchanged: {steady}"])
    return Table("Against the baseline", headers, rows, note="; ".join(notes))


def cost_per_cell(standing: Standing) -> str:
    if standing.cost is not None:
        return figures.money(standing.cost)
    return figures.UNKNOWN if standing.faults == standing.runs else "unpriced"


def leaderboard_table(standings: Sequence[Standing], most: int) -> Table:
    shown = standings[:most]
    rows = [
        _row(
            each.model,
            each.thinking,
            *_score(each.composite, each.interval, True),
            f"{each.passed:,}/{each.runs:,}",
            Cell(f"{each.failures:,}", "bad" if each.failures else None),
            Cell(f"{each.faults:,}", "warn" if each.faults else None),
            figures.duration(each.wall_ms) + "*" * each.contended,
            figures.amount(each.tokens),
            cost_per_cell(each),
        )
        for each in shown
    ]
    headers = ["model", "thinking", "composite", "95% interval", "passed", "failures", "faults"]
    notes = [_more(len(standings), most), CONTENDED * any(each.contended for each in shown)]
    headers += ["wall time", "tokens/cell", "cost/cell"]
    return Table("Leaderboard", headers, rows, 2, "; ".join(filter(None, notes)))


def misses_tables(results: Results, comparison: Comparison | None, most: int) -> list[Table]:
    """Wrong answers, then runs that did not finish, then faults; in each, regressions first."""
    regressed = set(comparison.regressed if comparison else ())
    missed = [run for run in results.runs if outcome(run) is False]
    missed.sort(key=lambda run: run.case_id not in regressed)
    sound = [run for run in missed if run.fault is None]
    groups = {
        "Misses": [run for run in sound if run.status == "completed"],
        "Agent failures" if results.is_suite else "Errors": [
            run for run in sound if run.status != "completed"
        ],
        "Faults": [run for run in missed if run.fault is not None],
    }
    return [_misses_table(title, runs, results.meta, most) for title, runs in groups.items()]


def _misses_table(title: str, runs: Sequence[RunRecord], meta: Experiment, most: int) -> Table:
    """A row for each case, explaining the first of its runs."""
    cases = list(by_case(runs).values())
    rows = [
        _row(
            f"{first.case_id} ({len(others) + 1} runs)" if others else run_name(first, meta),
            Cell(miss_in_one_line(first)),
        )
        for first, *others in cases[:most]
    ]
    headers = [f"{title.lower()} ({len(runs):,})", "why"]
    return Table(title, headers, rows, 2, _more(len(cases), most))


def trend_table(comparison: Comparison, most: int) -> Table:
    is_suite = comparison.measure == "composite"
    rows = [
        _row(
            point.id,
            point.workflow_version or figures.UNKNOWN,
            *_score(point.score, point.interval, is_suite),
            _moved(point.delta, is_suite),
            Cell(point.verdict or figures.UNKNOWN, VERDICT_TONES.get(point.verdict)),
        )
        for point in comparison.trend[-most:]
    ]
    headers = ["experiment", "version", comparison.measure, "95% interval", "change", "verdict"]
    note = "Each change and verdict is against the row above, on the cases that the two share."
    return Table("Trend", headers, rows, 2, note)


def experiments_table(metas: Sequence[Experiment], baseline_ids: Sequence[str] = ()) -> Table:
    rows = []
    for meta in metas:
        summary, is_suite = meta.summary or Summary(), meta.kind == "suite"
        rows.append(
            _row(
                meta.id + " (baseline)" * (meta.id in baseline_ids),
                meta.dataset + (f" v{meta.dataset_version}" if meta.dataset_version else ""),
                meta.subject or meta.workflow_version or figures.UNKNOWN,
                meta.created_at[:16].replace("T", " "),
                Cell(one_line(meta.status, 20), None if meta.status == "completed" else "warn"),
                *_score(*headline_score(meta, summary), is_suite),
                f"{summary.runs:,}" if meta.summary else figures.UNKNOWN,
                figures.duration(summary.latency_p50_ms),
                figures.money(summary.total_cost)
                + "+" * bool(summary.total_cost is not None and summary.runs_without_cost),
            )
        )
    headers = ["experiment", "dataset", "version", "started (UTC)", "status", "score"]
    return Table("Experiments", [*headers, "95% interval", "runs", "median", "cost"], rows, 5)
