"""The tables that the terminal, Markdown and HTML each draw in their own way."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from pytest_cefeval.analysis.comparison import Change, Comparison
from pytest_cefeval.analysis.difference import Difference
from pytest_cefeval.analysis.ranking import variant_name
from pytest_cefeval.analysis.runs import by_case, natural, state
from pytest_cefeval.analysis.sequential import FINISHED, Verdict
from pytest_cefeval.analysis.statistics import NEGLIGIBLE, Interval
from pytest_cefeval.analysis.summary import headline
from pytest_cefeval.cases import Case
from pytest_cefeval.names import counted, some_of
from pytest_cefeval.reports import figures
from pytest_cefeval.reports.wording import (
    ERRORED,
    VERDICT_TONES,
    Selection,
    Tone,
    caveats,
    miss_in_one_line,
    run_name,
)
from pytest_cefeval.results.records import Experiment, Results, RunRecord
from pytest_cefeval.results.summary import FieldSummary, Summary
from pytest_cefeval.text import one_line, preview

_UNMEASURED = "errors and faults count as failed in every field, and as 0 in a mean"
_NAME_WIDTH = 140
_INPUT_WIDTH = 60
# The id that a case gets from its input, when it has none of its own.
_HASHED_ID = re.compile(r"case-[0-9a-f]{12}(-[0-9]+)?")
# Times below this are the machine's noise, and their ratio means nothing.
_LEAST_MS = 20
_USAGE: dict[str, tuple[str, Callable[[float | None], str]]] = {
    "latencyP50Ms": ("median time", figures.duration),
    "latencyP95Ms": ("p95 time", figures.duration),
    "tokensPerRun": ("tokens per run", figures.amount),
    "costPerRun": ("cost per run", figures.money),
}


class Cell(NamedTuple):
    """Text that is safe to print, with what a page can make of it."""

    text: str
    tone: Tone = None
    # Drawn as a bar from 0 to 1, where the medium can.
    share: float | None = None
    interval: Interval | None = None
    runs: Selection = None


class Table(NamedTuple):
    """A table with no rows is not drawn."""

    title: str
    headers: list[str]
    rows: list[list[Cell]]
    # How many leading columns hold users' text; the others hold figures.
    text_columns: int = 1
    note: str = ""

    def without_blank_columns(self) -> "Table":
        """Without the columns of figures in which no row has one."""
        kept = [
            at
            for at in range(len(self.headers))
            if at < self.text_columns or any(each[at].text != figures.UNKNOWN for each in self.rows)
        ]
        rows = [[each[at] for at in kept] for each in self.rows]
        return self._replace(headers=[self.headers[at] for at in kept], rows=rows)


BLANK = Cell(figures.UNKNOWN)


def row(*cells: Cell | str) -> list[Cell]:
    """Plain text becomes a cell."""
    return [name_cell(cell) if isinstance(cell, str) else cell for cell in cells]


def name_cell(name: str, runs: Selection = None) -> Cell:
    """A user's text, on one line."""
    return Cell(one_line(name, _NAME_WIDTH), runs=runs)


def count_cell(count: int, tone: Tone, runs: Selection) -> Cell:
    """A number of runs. Zero has no colour and leads nowhere."""
    return Cell(f"{count:,}", tone, runs=runs) if count else Cell("0")


def score_cells(
    value: float | None, interval: Interval | None, numeric: bool, runs: Selection = None
) -> list[Cell]:
    """A score and its interval. Only a score from 0 to 1 has a bar."""
    fits = value is not None and all(0 <= each <= 1 for each in (value, *(interval or ())))
    bar = (value, interval) if fits else (None, None)
    shown = Cell(figures.score(value, numeric), None, *bar, runs)
    return [shown, Cell(figures.score_range(interval, numeric))]


def verdict_cell(verdict: Verdict | None) -> Cell:
    """A verdict in its colour."""
    return Cell(verdict or figures.UNKNOWN, VERDICT_TONES.get(verdict))


def change_cell(delta: float | None, numeric: bool = False) -> Cell:
    """A signed difference, in the colour of its sign."""
    tone: Tone = None if abs(delta or 0) <= NEGLIGIBLE else "good" if (delta or 0) > 0 else "bad"
    return Cell(figures.difference(delta, numeric), tone)


def more(count: int, most: int) -> str:
    """A note of the rows that are left out."""
    return f"and {count - most:,} more" if count > most else ""


def notes(*parts: str) -> str:
    """Those that are not empty, as one."""
    return "; ".join(filter(None, parts))


def summary_tables(meta: Experiment, summary: Summary, most: int) -> list[Table]:
    """What the stored summary alone can show: fields, tags and the reasons for faults."""
    return [fields_table(summary, most), _tags_table(meta, summary, most), _reasons_table(summary)]


def fields_table(summary: Summary, most: int) -> Table:
    """Where there are too many, those that fail most."""
    shown = [
        (name, field)
        for name, field in summary.fields.items()
        # A suite's composite is its headline already.
        if name != "composite" or summary.composite is None or field.rate is not None
    ]
    left_out = more(len(shown), most)
    if left_out:
        shown = sorted(shown, key=lambda each: -each[1].failed)[:most]
    headers = ["field", "rate", "passed", "failed", "n/a", "mean", "95% interval"]
    headers += ["precision", "recall", "macro-F1"]
    errors = any(field.errors for _, field in shown)
    note = notes(left_out, _UNMEASURED * errors)
    rows = [_field_row(*each) for each in shown]
    return Table("Fields", headers, rows, note=note).without_blank_columns()


def _field_row(name: str, field: FieldSummary) -> list[Cell]:
    verdicts = [
        Cell(figures.percent(field.rate), None, field.rate, runs={"passed": name}),
        count_cell(field.passed, None, {"passed": name}),
        count_cell(field.failed, "bad", {"failed": name}),
    ]
    if field.rate is None:
        verdicts = [BLANK] * 3
    macro = (field.macro_precision, field.macro_recall, field.macro_f1)
    return row(
        name_cell(name, {"scored": name}),
        *verdicts,
        count_cell(field.not_applicable, None, {"unjudged": name})
        if field.not_applicable
        else BLANK,
        *score_cells(
            field.mean, field.interval, True, None if field.mean is None else {"scored": name}
        ),
        *(figures.score(each, True) for each in macro),
    )


def shaded_cell(score: float | None, numeric: bool, runs: Selection) -> Cell:
    """A score in a heat map."""
    if score is None:
        return BLANK
    return Cell(figures.score(score, numeric), None, score if 0 <= score <= 1 else None, runs=runs)


def fields_side_by_side(summaries: Mapping[str, Summary], most: int) -> Table:
    """Each score's mean, or else its pass rate, and then the users' metrics, by experiment id."""
    fields = (pair for each in summaries.values() for pair in each.fields.items())
    names = list({name: None for name, it in fields if (it.rate, it.mean) != (None, None)})
    metrics = dict.fromkeys(name for each in summaries.values() for name in each.metrics)

    def cell(experiment: str, name: str) -> Cell:
        field = summaries[experiment].fields.get(name, FieldSummary())
        numeric = field.mean is not None
        runs = {"experiment": experiment, "scored": name}
        return shaded_cell(field.mean if numeric else field.rate, numeric, runs)

    rows = [row(name, *(cell(each, name) for each in summaries)) for name in names[:most]]
    rows += [
        row(name, *(shaded_cell(it.metrics.get(name), True, None) for it in summaries.values()))
        for name in metrics
    ]
    headers = ["field", *(one_line(each, 40) for each in summaries)]
    return Table("By field", headers, rows, note=more(len(names), most))


def _tags_table(meta: Experiment, summary: Summary, most: int) -> Table:
    """The weakest first."""
    leading = headline(meta, summary).name
    keys = list(dict.fromkeys(key for tag in summary.tags.values() for key in tag.means))
    keys = sorted(keys, key=lambda key: key != leading)[:3]

    def weakness(name: str) -> tuple[float, float]:
        tag = summary.tags[name]
        return 2 if tag.rate is None else tag.rate, tag.means.get(leading, 0)

    rows = []
    for name in sorted(summary.tags, key=weakness)[:most]:
        tag = summary.tags[name]
        verdicts = [
            Cell(figures.percent(tag.rate), None, tag.rate, runs={"tag": name}),
            count_cell(tag.passed, None, {"tag": name, "outcome": "passed"}),
            count_cell(tag.failed, "bad", {"tag": name, "outcome": ("missed", *ERRORED, "fault")}),
        ]
        rows.append(
            row(
                name_cell(name, {"tag": name}),
                count_cell(tag.cases, None, {"tag": name}),
                *([BLANK] * 3 if tag.rate is None or leading != "accuracy" else verdicts),
                *(figures.score(tag.means.get(key), True) for key in keys),
            )
        )
    headers = ["tag", "cases", "rate", "runs passed", "runs failed"]
    headers += [one_line(f"mean {key}", 30) for key in keys]
    return Table("Tags", headers, rows, note=more(len(summary.tags), most)).without_blank_columns()


def _reasons_table(summary: Summary) -> Table:
    rows = [
        [Cell(one_line(reason)), count_cell(count, "warn", {"fault": reason})]
        for reason, count in summary.fault_reasons.items()
    ]
    others = summary.faults - sum(summary.fault_reasons.values())
    note = f"and {counted(others, 'run')} for other reasons" if others else ""
    return Table("Reasons for faults", ["reason for a fault", "runs"], rows, note=note)


def comparison_tables(comparison: Comparison, most: int) -> list[Table]:
    """All that a comparison has to show beyond its sentences."""
    tested = [(name, each, each is not comparison.accuracy) for name, each in comparison.tested]
    contestants = [(name, each, True) for name, each in comparison.contestants.items()]
    return [
        trend_table(comparison, most),
        # One row would only repeat the sentences.
        _differences_table("Scores", "score", "scored", tested * (len(tested) > 1), most),
        _differences_table(
            "Contestants", "contestant", "contestant", contestants * (len(contestants) > 1), most
        ),
        changes_table(comparison, most),
        _tag_changes_table(comparison, most),
    ]


def _differences_table(
    title: str, label: str, link: str, tested: Sequence[tuple[str, Difference, bool]], most: int
) -> Table:
    """Those with a verdict first."""
    ordered = sorted(tested, key=lambda each: each[1].verdict not in ("better", "worse"))
    rows = [
        row(
            name_cell(name, {link: name} if numeric else {}),
            figures.score(each.baseline, numeric),
            figures.score(each.candidate, numeric),
            change_cell(each.delta, numeric),
            figures.difference_range(each.interval, numeric),
            verdict_cell(each.verdict),
        )
        for name, each, numeric in ordered[:most]
    ]
    headers = [label, "baseline", "candidate", "change", "95% interval", "verdict"]
    return Table(f"{title} against the baseline", headers, rows, note=more(len(tested), most))


def _change_rows(
    changes: Mapping[str, Change], link: str, numeric: bool, most: int
) -> tuple[list[list[Cell]], str]:
    """Those that moved, the largest drop first, and a note of the others."""
    moved = {name: each for name, each in changes.items() if abs(each.delta or 0) > NEGLIGIBLE}
    rows = [
        row(
            name_cell(name, {link: name}),
            figures.score(each.baseline, numeric),
            figures.score(each.candidate, numeric),
            change_cell(each.delta, numeric),
        )
        for name, each in sorted(moved.items(), key=lambda each: each[1].delta or 0)[:most]
    ]
    steady = some_of((one_line(name, 40) for name in changes if name not in moved), 8)
    same = "same mean" if numeric else "same pass rate"
    return rows, notes(more(len(moved), most), steady and f"{same}: {steady}")


def changes_table(comparison: Comparison, most: int) -> Table:
    """The fields' pass rates, then latency, tokens, cost and errors."""
    fields = {
        name: each
        for name, each in comparison.fields.items()
        # A mean that moved is not to be listed as unchanged because its pass rate held.
        if name not in comparison.scores or abs(each.delta or 0) > NEGLIGIBLE
    }
    rows, note = _change_rows(fields, "scored", False, most)
    for cells in rows:
        if cells[0].text in comparison.scores:
            cells[0] = cells[0]._replace(text=f"{cells[0].text} pass rate")
    for key, (label, show) in _USAGE.items():
        change = comparison.metrics[key]
        was, now, delta = change.baseline, change.candidate, change.delta
        if max(was or 0, now or 0) > (_LEAST_MS if show is figures.duration else 0):
            relative = f"{delta / was:+.0%}" if was and delta else "0" if delta == 0 else None
            rows.append(row(label, show(was), show(now), relative or figures.UNKNOWN))
    errors = comparison.metrics["errorRate"]
    if errors.baseline or errors.candidate:
        rates = map(figures.percent, (errors.baseline, errors.candidate))
        rows.append(row("errors", *rates, figures.difference(errors.delta)))
    if fields and (errors.baseline or errors.candidate or comparison.faulted):
        note = notes(note, _UNMEASURED)
    headers = ["on shared cases", "baseline", "candidate", "change"]
    return Table("Against the baseline", headers, rows, note=note)


def _tag_changes_table(comparison: Comparison, most: int) -> Table:
    rows, note = _change_rows(comparison.tags, "tag", comparison.numeric, most)
    headers = ["by tag", "baseline", "candidate", "change"]
    return Table("Tags against the baseline", headers, rows, note=note)


def misses_tables(results: Results, comparison: Comparison | None, most: int) -> list[Table]:
    """Wrong answers, then runs that did not finish, then faults; in each, regressions first."""
    regressed = set(comparison.regressed if comparison else ())
    titles = {"missed": "Misses", "fault": "Faults"}
    titles |= dict.fromkeys(ERRORED, "Agent errors" if results.is_suite else "Errors")
    groups: dict[str, list[RunRecord]] = {titles[each]: [] for each in ("missed", "error", "fault")}
    for run in results.runs:
        if title := titles.get(state(run)):
            groups[title].append(run)
    return [_misses_table(title, runs, results, regressed, most) for title, runs in groups.items()]


def _misses_table(
    title: str, runs: Sequence[RunRecord], results: Results, regressed: set[str], most: int
) -> Table:
    """A row for each case, explaining the first of its runs."""
    cases = by_case(runs)
    shown = sorted(cases, key=lambda case_id: (case_id not in regressed, natural(case_id)))[:most]
    inputs = [input_if_unnamed(results.cases, case_id) for case_id in shown]
    rows = []
    for case_id, given in zip(shown, inputs, strict=True):
        first, *others = cases[case_id]
        name = f"{case_id} ({len(others) + 1} runs)" if others else run_name(first, results.meta)
        cells = [name_cell(name, {"case": case_id}), Cell(miss_in_one_line(first))]
        rows.append([cells[0], Cell(given), cells[1]] if any(inputs) else cells)
    count = f"{len(runs):,}"
    if len(runs) > len(cases):
        count = f"{counted(len(runs), 'run')} of {counted(len(cases), 'case')}"
    headers = [f"{title.lower()} ({count})", *["input"] * any(inputs), "why"]
    left_out = f"and {counted(len(cases) - most, 'more case')}" if len(cases) > most else ""
    return Table(title, headers, rows, len(headers), left_out)


def input_if_unnamed(cases: Mapping[str, Case], case_id: str) -> str:
    """The start of the case's input, if its id is only a hash of that; else nothing."""
    if not _HASHED_ID.fullmatch(case_id) or case_id not in cases:
        return ""
    given = cases[case_id].input
    if isinstance(given, dict) and len(given) == 1:
        (given,) = given.values()
    return preview(given, _INPUT_WIDTH)


def trend_table(comparison: Comparison, most: int) -> Table:
    """Three or more experiments, oldest first."""
    rows = [
        row(
            name_cell(point.id, {"experiment": point.id}),
            point.workflow_version or figures.UNKNOWN,
            *score_cells(point.score, point.interval, comparison.numeric, {"experiment": point.id}),
            change_cell(point.delta, comparison.numeric),
            verdict_cell(point.verdict),
        )
        for point in comparison.trend[-most:]
    ]
    measure = one_line(comparison.measure, 30)
    headers = ["experiment", "version", measure, "95% interval", "change", "verdict"]
    note = "Each change and verdict is against the row above, on the cases that the two share."
    return Table("Trend", headers, rows, 2, note)


def experiments_table(metas: Sequence[Experiment], baseline_ids: Sequence[str] = ()) -> Table:
    """A row for each stored experiment, from its meta alone."""
    rows = []
    for meta in metas:
        summary = meta.summary or Summary()
        _, numeric, score, interval = headline(meta, summary)
        version = [meta.subject or meta.workflow_version, variant_name(meta.params)]
        status = ", ".join([one_line(meta.status, 20), *caveats(meta)])
        rows.append(
            row(
                name_cell(
                    meta.id + " (baseline)" * (meta.id in baseline_ids), {"experiment": meta.id}
                ),
                meta.dataset + (f" v{meta.dataset_version}" if meta.dataset_version else ""),
                " ".join(filter(None, version)) or figures.UNKNOWN,
                meta.created_at[:16].replace("T", " "),
                Cell(status, None if status in FINISHED else "warn"),
                *score_cells(score, interval, numeric),
                f"{summary.runs:,}" if meta.summary else figures.UNKNOWN,
                figures.duration(summary.latency_p50_ms),
                figures.money(summary.total_cost)
                + "+" * bool(summary.total_cost is not None and summary.runs_without_cost),
                Cell(one_line(meta.note or figures.UNKNOWN, 60)),
            )
        )
    headers = ["experiment", "dataset", "version", "started (UTC)", "status", "score"]
    headers += ["95% interval", "runs", "median", "cost", "note"]
    return Table("Experiments", headers, rows, 5).without_blank_columns()
