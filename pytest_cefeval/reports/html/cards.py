"""Tables and matrices as the front end draws them, each cell with a link to the runs it counts."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from pytest_cefeval.analysis.confusion import Confusion, confusions
from pytest_cefeval.analysis.ranking import Leaderboard
from pytest_cefeval.analysis.summary import summary_of
from pytest_cefeval.names import counted
from pytest_cefeval.reports.html.charts import Card, score_axis
from pytest_cefeval.reports.html.runs import Link, RunList, Shown
from pytest_cefeval.reports.leaderboard import breakdown_tables, grid_table
from pytest_cefeval.reports.tables import Cell, Table, fields_side_by_side
from pytest_cefeval.results.records import Results, RunRecord
from pytest_cefeval.text import one_line

MOST_ROWS = 50
_MOST_IN_A_GRID = 30
_MOST_CONFUSIONS = 4
_MOST_IN_A_MATRIX = 12
_MOST_MIX_UPS = 12
# A matrix has columns for so many answers that no case expects, and one for all the others.
_MOST_STRAYS = 3
_OTHER = "(other)"
_LABEL_WIDTH = 80
_VERDICT_DEPTH = 0.4
# In characters.
_HALF_A_PAGE = 70
_BAR_WIDTH = 10


def table_card(table: Table, **more: Any) -> Card | None:
    """None if it has no rows. `more` overrides what the card would have."""
    if not table.rows:
        return None
    card = {
        "kind": "table",
        "title": table.title,
        "headers": table.headers,
        "rows": [[cell._asdict() for cell in row] for row in table.rows],
        "textColumns": table.text_columns,
        "note": table.note,
        "wide": _width(table) > _HALF_A_PAGE,
    }
    return card | more


def _width(table: Table) -> int:
    columns = zip(table.headers, zip(*table.rows, strict=True), strict=True)
    return sum(
        2 + max(len(header), *(len(c.text) + _BAR_WIDTH * (c.share is not None) for c in cells))
        for header, cells in columns
    )


def confusion_cards(shown: Shown, runs: RunList) -> list[Card | None]:
    """A matrix for each field that expects labels; with many labels, the commonest mix-ups."""
    return [
        (_matrix if len(found.labels) <= _MOST_IN_A_MATRIX else _mix_ups)(name, found, runs)
        for name, found in list(confusions(shown.results.runs, shown.sheet).items())[
            :_MOST_CONFUSIONS
        ]
    ]


def _pair_link(
    runs: RunList, own: Iterable[RunRecord], field: str, expected: str, actual: str
) -> Link:
    return runs.mark(own, "confusion", f"{field}: expected {expected}, got {actual}")


def _matrix(field: str, confusion: Confusion, runs: RunList) -> Card | None:
    labels = confusion.labels
    strays = Counter[str]()
    for (_, actual), own in confusion.runs.items():
        if actual not in labels and actual != _OTHER:
            strays[actual] += len(own)
    columns = [*labels, *(actual for actual, _ in strays.most_common(_MOST_STRAYS))]
    folded = defaultdict[tuple[str, str], list[RunRecord]](list)
    for (label, actual), own in confusion.runs.items():
        folded[label, actual if actual in columns else _OTHER] += own
    columns += {actual for _, actual in folded} - set(columns)
    rows = []
    for label in labels:
        expecting = [run for actual in columns for run in folded[label, actual]]
        link = runs.mark(expecting, "expected", f"{field}: {label}")
        row = [Cell(one_line(label, _LABEL_WIDTH), runs=link)]
        for actual in columns:
            if own := folded[label, actual]:
                depth = 0.2 + 0.8 * len(own) / len(expecting)
                link = _pair_link(runs, own, field, label, actual)
                row.append(
                    Cell(f"{len(own):,}", "good" if actual == label else "bad", depth, runs=link)
                )
            else:
                row.append(Cell(""))
        rows.append(row)
    total = counted(sum(map(len, folded.values())), "run")
    table = Table(
        f"Confusion: {one_line(field)}",
        ["", *(one_line(actual, 30) for actual in columns)],
        rows,
        note=f"Expected in rows, actual in columns, for the {total} that expect a label.",
    )
    return table_card(table, kind="matrix", wide=len(columns) > 7)


def _mix_ups(field: str, confusion: Confusion, runs: RunList) -> Card | None:
    wrong = sorted(
        (-len(own), label, actual)
        for (label, actual), own in confusion.runs.items()
        if label != actual
    )
    rows = []
    for _, label, actual in wrong[:_MOST_MIX_UPS]:
        own = confusion.runs[label, actual]
        link = _pair_link(runs, own, field, label, actual)
        texts = (label, actual, f"{len(own):,}")
        rows.append([Cell(one_line(text, _LABEL_WIDTH), runs=link) for text in texts])
    note = f"The commonest of {counted(len(wrong), 'mix-up')} among {len(confusion.labels)} labels."
    table = Table(f"Confusion: {one_line(field)}", ["expected", "actual", "runs"], rows, 2, note)
    return table_card(table, style="mix-ups", wide=True)


def rivals_cards(experiments: Sequence[Results], board: Leaderboard) -> list[Card | None]:
    """Heat maps with a column for each rival: by field, by tag, and by case or fixture."""
    cards = []
    for table in (*breakdown_tables(experiments, board, MOST_ROWS), _shaded_grid(board)):
        texts, headers = table.text_columns, table.headers
        names = [one_line(each.name) for each in board.standings[: len(headers) - texts]]
        named = table._replace(headers=headers[:texts] + names)
        cards.append(table_card(named, kind="matrix", wide=len(names) + texts > 4))
    return cards


def _shaded_grid(board: Leaderboard) -> Table:
    most = _MOST_IN_A_GRID
    table, grid = grid_table(board, most), board.grid()[:most]
    shade = score_axis([score for row in grid for score in row.scores], board.numeric).place
    texts = table.text_columns

    def shaded(cell: Cell, score: float | None) -> Cell:
        if score is None:
            return cell
        return cell._replace(share=_VERDICT_DEPTH if cell.tone else shade(score))

    rows = [
        [*cells[:texts], *map(shaded, cells[texts:], row.scores)]
        for cells, row in zip(table.rows, grid, strict=False)
    ]
    return table._replace(rows=rows)


def fields_over_time(series: Sequence[Results]) -> Card | None:
    """A heat map with a column for each experiment."""
    table = fields_side_by_side({each.meta.id: summary_of(each) for each in series}, MOST_ROWS)
    return table_card(table, kind="matrix", wide=True)
