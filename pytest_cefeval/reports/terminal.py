"""Summaries for a terminal."""

from pytest_cefeval.analysis.comparison import Comparison
from pytest_cefeval.analysis.leaderboard import leaderboard
from pytest_cefeval.analysis.summary import summary_of
from pytest_cefeval.names import counted
from pytest_cefeval.reports import tables, wording
from pytest_cefeval.reports.tables import Table
from pytest_cefeval.reports.wording import Line, describe_miss, facts
from pytest_cefeval.results.records import Results
from pytest_cefeval.text import one_line

__all__ = ["Line", "closing_summary", "comparison_lines", "describe_miss", "table_lines"]

_MOST_ROWS = 30
_NAMES_WIDTH = 200
_INDENT = "  "


def closing_summary(
    results: Results, comparison: Comparison | None, most_misses: int = 10
) -> list[Line]:
    meta, summary = results.meta, summary_of(results)
    listed = facts(meta, summary)
    labels = max(len(fact.label) for fact in listed)
    values = max((len(fact.value) for fact in listed if fact.detail), default=0)
    lines = [Line(f"{wording.what_ran(meta)}: {counted(summary.runs, 'run')}", "bold")]
    for fact in listed:
        text = f"{_INDENT}{fact.label:<{labels}}  {fact.value:<{values}}  {fact.detail}"
        lines.append(Line(text.rstrip(), fact.tone))
    drawn = [tables.fields_table(summary, _MOST_ROWS)]
    if results.is_suite:
        standings = leaderboard(results.runs)
        drawn.insert(0, tables.leaderboard_table(standings, len(standings)))
    for table in drawn + tables.misses_tables(results, comparison, most_misses):
        lines += _block(table)
    if comparison:
        lines += [Line(""), *comparison_lines(comparison)]
    lines += [Line(""), *wording.alerts(results), Line(f"experiment {meta.id}", "bold")]
    return _safe(lines)


def comparison_lines(comparison: Comparison) -> list[Line]:
    title = wording.verdict_title(comparison)
    heading = f"{title.text}: {comparison.candidate_id} against {comparison.baseline_id}"
    lines = [Line(heading, title.tone)]
    lines += [Line(_INDENT + sentence) for sentence in wording.verdict_sentences(comparison)]
    lines += [Line(_INDENT + text, tone) for text, tone in wording.comparison_warnings(comparison)]
    for label, names, tone in wording.case_lists(comparison):
        lines.append(
            Line(
                f"{_INDENT}{label} ({len(names):,}): {wording.some_names(names, _NAMES_WIDTH)}",
                tone,
            )
        )
    lines += _block(tables.changes_table(comparison, _MOST_ROWS))
    return _safe(lines + _block(tables.trend_table(comparison, len(comparison.trend))))


def table_lines(table: Table) -> list[Line]:
    texts = [table.headers, *([cell.text for cell in row] for row in table.rows)]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    padded = [
        "  ".join(
            text.ljust(width) if column < table.text_columns else text.rjust(width)
            for column, (text, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in texts
    ]
    return [Line(padded[0], "bold"), *map(Line, filter(None, [*padded[1:], table.note]))]


def _block(table: Table) -> list[Line]:
    if not table.rows:
        return []
    return [Line(""), *(Line(_INDENT + text, tone) for text, tone in table_lines(table))]


def _safe(lines: list[Line]) -> list[Line]:
    """A line break in users' text could forge a line, or a CI runner's command."""
    return [Line(one_line(text, 2000), tone) for text, tone in lines]
