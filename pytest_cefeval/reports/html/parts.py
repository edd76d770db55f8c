"""Pieces of a page. `Markup.format` escapes whatever is put into them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from markupsafe import Markup

from pytest_cefeval.analysis.statistics import Interval
from pytest_cefeval.reports.tables import Cell, Table
from pytest_cefeval.reports.wording import Fact

NOTHING = Markup()
_COLOURS = 6


class Point(NamedTuple):
    """`x` runs from 0 to 1 across the plot, and `y` is a score."""

    x: float
    y: float
    interval: Interval | None
    mark: str
    title: str
    style: str = ""


def fill(template: str, *values: object) -> Markup:
    return Markup(template).format(*values)


def join(parts: Iterable[Markup]) -> Markup:
    return NOTHING.join(parts)


def place(share: float) -> str:
    return f"{min(1.0, max(0.0, share)):.2%}"


def colour(index: int) -> str:
    return f"series-{index % _COLOURS}"


def card(title: str, body: Markup, note: str = "", wide: bool = False) -> Markup:
    footnote = fill('<p class="note">{}</p>', note) if note else NOTHING
    template = '<section class="card{}"><h2>{}</h2>{}{}</section>'
    return fill(template, " wide" * wide, title, body, footnote)


def tiles(facts: Sequence[Fact]) -> Markup:
    template = '<div><dt>{}</dt><dd class="figure {}">{}</dd><dd>{}</dd></div>'
    kinds = [fact.tone or "silent" * fact.value[0].isalpha() for fact in facts]
    shown = (
        fill(template, fact.label, kind, fact.value, fact.detail)
        for fact, kind in zip(facts, kinds, strict=True)
    )
    return fill('<dl class="tiles">{}</dl>', join(shown))


def track(share: float, interval: Interval | None = None) -> Markup:
    """A bar from 0 to 1, or a dot within its interval."""
    if interval is None:
        return fill('<span class="track"><i class="bar" style="width:{}"></i></span>', place(share))
    return fill(
        '<span class="track"><i class="range" style="left:{};right:{}"></i>'
        '<i class="dot" style="left:{}"></i></span>',
        place(interval[0]),
        place(1 - interval[1]),
        place(share),
    )


def axis(labels: Iterable[str]) -> Markup:
    """Labels at even steps from one end to the other."""
    shown = join(fill("<span><b>{}</b></span>", label) for label in labels)
    return fill('<div class="axis" aria-hidden="true">{}</div>', shown)


def grid(headers: Sequence[Markup], rows: Iterable[Iterable[Markup]], kind: str = "") -> Markup:
    return fill(
        '<div class="scroll" tabindex="0"><table class="{}" style="--columns:{}">'
        "<thead><tr>{}</tr></thead><tbody>{}</tbody></table></div>",
        kind,
        len(headers) - 1,
        join(headers),
        join(fill("<tr>{}</tr>", join(row)) for row in rows),
    )


def heading(text: object, kind: str = "") -> Markup:
    return fill('<th class="{}">{}</th>', kind, text)


def table_card(table: Table, wide: bool = False, kind: str = "") -> Markup:
    if not table.rows:
        return NOTHING
    kinds = ["text" if at < table.text_columns else "" for at in range(len(table.headers))]
    rows = (map(_cell, row, kinds) for row in table.rows)
    headers = list(map(heading, table.headers, kinds))
    return card(table.title, grid(headers, rows, kind), table.note, wide)


def _cell(cell: Cell, kind: str) -> Markup:
    if cell.share is None:
        return fill('<td class="{} {}">{}</td>', kind, cell.tone or "", cell.text)
    drawn = track(cell.share, cell.interval)
    return fill('<td class="gauge"><div>{}<b>{}</b></div></td>', drawn, cell.text)


def shaded(text: str, depth: float, kind: str, title: str) -> Markup:
    template = '<td class="shade {}" style="--depth:{}" title="{}">{}</td>'
    return fill(template, kind, place(depth), title, text)


def plot(points: Sequence[Point], y_labels: Sequence[str], inside: Markup = NOTHING) -> Markup:
    """Scores from 0 at the bottom to 1 at the top, each with its interval."""
    whiskers = (
        fill(
            '<i class="whisker {}" style="left:{};bottom:{};top:{}"></i>',
            *(point.style, place(point.x), place(point.interval[0]), place(1 - point.interval[1])),
        )
        for point in points
        if point.interval
    )
    marks = (
        fill(
            '<b class="mark {}" style="left:{};bottom:{}" title="{}">{}</b>',
            *(point.style, place(point.x), place(point.y), point.title, point.mark),
        )
        for point in reversed(points)
    )
    steps = len(y_labels) - 1
    rules = (
        fill('<span class="rule" style="bottom:{}"><b>{}</b></span>', place(at / steps), label)
        for at, label in enumerate(y_labels)
    )
    return fill('<div class="plot">{}</div>', join([*rules, inside, *whiskers, *marks]))


def legend(entries: Iterable[tuple[str, str, str]]) -> Markup:
    """Each entry is a mark, its style and what it stands for."""
    template = '<li><b class="mark {}">{}</b><span>{}</span></li>'
    shown = join(fill(template, style, mark, text) for mark, style, text in entries)
    return fill('<ul class="legend">{}</ul>', shown)
