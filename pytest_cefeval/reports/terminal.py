"""Summaries for a terminal."""

from collections.abc import Sequence

from pytest_cefeval.analysis.comparison import Comparison
from pytest_cefeval.analysis.ranking import Leaderboard, rank
from pytest_cefeval.analysis.summary import summary_of
from pytest_cefeval.names import counted
from pytest_cefeval.reports import leaderboard, tables, wording
from pytest_cefeval.reports.tables import Table
from pytest_cefeval.reports.wording import Line, describe_miss, facts
from pytest_cefeval.results.records import Results
from pytest_cefeval.text import one_line

__all__ = [
    "Line",
    "closing_summary",
    "comparison_lines",
    "describe_miss",
    "leaderboard_lines",
    "table_lines",
]

_MOST_ROWS = 30
_MOST_IN_A_GRID = 10
_NAMES_WIDTH = 200
_INDENT = "  "


def closing_summary(
    results: Results, comparison: Comparison | None, most_misses: int = 10
) -> list[Line]:
    """All about one experiment, and its verdict against the baseline."""
    meta, summary = results.meta, summary_of(results)
    listed = facts(meta, summary)
    labels = max(len(fact.label) for fact in listed)
    values = max((len(fact.value) for fact in listed if fact.detail), default=0)
    size = counted(summary.runs, "run")
    if summary.cases < summary.runs and not results.is_suite:
        size += f" of {counted(summary.cases, 'case')}"
    lines = [Line(f"{wording.what_ran(meta)}: {size}", "bold")]
    for fact in listed:
        text = f"{_INDENT}{fact.label:<{labels}}  {fact.value:<{values}}  {fact.detail}"
        lines.append(Line(text.rstrip(), fact.tone))
    if results.is_suite:
        lines += _ranking([results], rank([results]))
    drawn = tables.summary_tables(meta, summary, _MOST_ROWS)
    for table in drawn + tables.misses_tables(results, comparison, most_misses):
        lines += _block(table)
    if comparison:
        lines += [Line(""), *comparison_lines(comparison)]
    lines += [Line(""), *wording.alerts(results), Line(f"experiment {meta.id}", "bold")]
    return _safe(lines)


def leaderboard_lines(experiments: Sequence[Results], board: Leaderboard) -> list[Line]:
    """Rival experiments, ranked, in place of a summary of each."""
    lines = [
        Line(leaderboard.leaderboard_title(experiments, board), "bold"),
        *_ranking(experiments, board),
    ]
    lines += [Line(""), *leaderboard.leaderboard_alerts(experiments)]
    ids = dict.fromkeys(each.experiment for each in board.standings)
    return _safe(lines + [Line(f"experiment {each}", "bold") for each in ids])


def _ranking(experiments: Sequence[Results], board: Leaderboard) -> list[Line]:
    lines = _block(leaderboard.leaderboard_table(board, len(board.standings)))
    for table in leaderboard.breakdown_tables(experiments, board, _MOST_IN_A_GRID):
        lines += _block(table)
    lines += _block(leaderboard.grid_table(board, _MOST_IN_A_GRID))
    sentences = [Line(_INDENT + each, "bold") for each in leaderboard.leaderboard_sentences(board)]
    return lines + ([Line(""), *sentences] if sentences else [])


def comparison_lines(comparison: Comparison) -> list[Line]:
    """The verdict, the cases that moved, and the tables behind it."""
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
    for table in tables.comparison_tables(comparison, max(_MOST_ROWS, len(comparison.trend))):
        lines += _block(table)
    return _safe(lines)


def table_lines(table: Table) -> list[Line]:
    """The table in aligned columns."""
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
