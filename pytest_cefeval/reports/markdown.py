"""`report.md`, sized for a pull-request comment."""

import os
import re
from collections.abc import Sequence

from pytest_cefeval.analysis.comparison import Comparison
from pytest_cefeval.analysis.ranking import Leaderboard, rank
from pytest_cefeval.analysis.summary import summary_of
from pytest_cefeval.names import some_of
from pytest_cefeval.reports import leaderboard, tables, wording
from pytest_cefeval.reports.tables import Table
from pytest_cefeval.reports.wording import facts
from pytest_cefeval.results.records import Results
from pytest_cefeval.text import one_line

_MOST_ROWS = 20
_MOST_MISSES = 10
_MOST_NAMES = 15
# GitHub drops the whole summary of a step that writes more.
_STEP_SUMMARY_BYTES = 2**20


def render_markdown(
    results: Results, comparison: Comparison | None, earlier: Sequence[Results] = ()
) -> bytes:
    """One experiment, and its verdict against the baseline, or its trend since `earlier`."""
    meta, summary = results.meta, summary_of(results)
    listed = facts(meta, summary)
    title = f"{listed[0].label} {listed[0].value}"
    if comparison:
        title = f"{wording.verdict_title(comparison).text.lower()}, {title}"
    blocks = [f"## {_text(wording.what_ran(meta))}: {_text(title)}"]
    warnings = wording.history_alerts([*earlier, results])
    if comparison:
        blocks.append(_text(" ".join(wording.verdict_sentences(comparison))))
        warnings += wording.comparison_warnings(comparison)
    blocks += [f"> {_code(line.text, 1200)}" for line in warnings]
    blocks.append(
        "\n".join(f"- {_text(f.label)}: **{_text(f.value)}**{_aside(f.detail)}" for f in listed)
    )
    if results.is_suite:
        blocks += _ranking([results], rank([results]))
    drawn = []
    if comparison:
        for label, names, _ in wording.case_lists(comparison):
            shown = some_of([*map(_code, names[:_MOST_NAMES]), *names[_MOST_NAMES:]], _MOST_NAMES)
            blocks.append(f"**{label.capitalize()} ({len(names):,}):** {shown}")
        drawn += tables.comparison_tables(comparison, _MOST_ROWS)
    drawn += tables.summary_tables(meta, summary, _MOST_ROWS)
    drawn += tables.misses_tables(results, comparison, _MOST_MISSES)
    blocks += filter(None, map(_table, drawn))
    against = f", against {_code(comparison.baseline_id)}" if comparison else ""
    blocks.append(f"Experiment {_code(meta.id)}{against}")
    return ("\n\n".join(blocks) + "\n").encode()


def leaderboard_markdown(experiments: Sequence[Results], board: Leaderboard) -> bytes:
    """Rival experiments, ranked."""
    blocks = [f"## {_text(leaderboard.leaderboard_title(experiments, board))}"]
    blocks += _ranking(experiments, board)
    blocks += [
        f"> {_code(line.text, 1200)}" for line in leaderboard.leaderboard_alerts(experiments)
    ]
    ids = dict.fromkeys(each.experiment for each in board.standings)
    blocks.append(f"Experiments {some_of(map(_code, ids), _MOST_ROWS)}")
    return ("\n\n".join(blocks) + "\n").encode()


def _ranking(experiments: Sequence[Results], board: Leaderboard) -> list[str]:
    ranked = leaderboard.leaderboard_table(board, _MOST_ROWS)
    grid = leaderboard.grid_table(board, _MOST_MISSES)
    sentences = " ".join(map(_text, leaderboard.leaderboard_sentences(board)))
    others = [*leaderboard.breakdown_tables(experiments, board, _MOST_ROWS), grid]
    return list(filter(None, [_table(ranked), sentences, *map(_table, others)]))


def add_to_step_summary(markdown: bytes) -> None:
    """Append to `$GITHUB_STEP_SUMMARY`, if it is set and has room."""
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        with open(path, "ab") as file:
            if file.tell() + len(markdown) < _STEP_SUMMARY_BYTES:
                file.write(markdown + b"\n")


def _aside(detail: str) -> str:
    return f" ({_text(detail)})" if detail else ""


def _table(table: Table) -> str:
    if not table.rows:
        return ""
    texts = table.text_columns
    rows = [
        [_text(header) for header in table.headers],
        [":--" if column < texts else "--:" for column in range(len(table.headers))],
        *(
            [
                _code(cell.text).replace("|", "\\|") if column < texts else _text(cell.text)
                for column, cell in enumerate(row)
            ]
            for row in table.rows
        ),
    ]
    drawn = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return "\n\n".join(filter(None, [f"### {table.title}", drawn, _text(table.note)]))


def _code(text: str, most: int = 160) -> str:
    """In a code span nothing is markup, a link or a mention."""
    # A backtick could end the span, and a backslash before a bar the table cell.
    text = one_line(text, most).replace("`", "\\x60").replace("\\|", "\\x5c|")
    return f"`{text}`" if text.strip() else ""


def _text(text: str) -> str:
    """Our own sentences, which may hold names."""
    text = re.sub(r"[\\`*_\[\]<>|&~!$#]", r"\\\g<0>", one_line(text, 1200))
    # A zero-width space keeps a mention, an issue number or an address from becoming a link.
    return re.sub(r"(?i)[@#]|:(?=//)|www(?=\.)", r"\g<0>&#8203;", text)
