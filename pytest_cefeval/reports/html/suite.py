"""The cards of a suite's page."""

from collections.abc import Sequence

from markupsafe import Markup

from pytest_cefeval.experiments.leaderboard import Standing
from pytest_cefeval.reports import figures, tables
from pytest_cefeval.reports.html import parts
from pytest_cefeval.reports.html.parts import NOTHING, Point, card, fill, heading
from pytest_cefeval.reports.tables import Cell, Table
from pytest_cefeval.text import one_line

COMPOSITE_AXIS = ("0", "0.25", "0.5", "0.75", "1")


def suite_cards(standings: Sequence[Standing]) -> list[Markup]:
    graded = [each for each in standings if each.composite is not None]
    return [
        parts.table_card(tables.leaderboard_table(standings, len(standings)), wide=True),
        _cost_against_score(graded),
        _time_and_tokens(graded),
        _heat_map(graded),
    ]


def _cost_against_score(standings: Sequence[Standing]) -> Markup:
    """Unpriced models stand in a lane of their own, off the cost axis."""
    if not standings:
        return NOTHING
    unpriced = [each for each in standings if each.cost is None]
    priced_width = 0 if len(unpriced) == len(standings) else 0.72 if unpriced else 1
    lane_start = priced_width and 0.8
    dearest = max(each.cost or 0 for each in standings) or 1
    points, entries = [], []
    for rank, each in enumerate(standings, 1):
        if each.cost is None:
            spread = (unpriced.index(each) + 1) / (len(unpriced) + 1)
            x, style = lane_start + (1 - lane_start) * spread, "unpriced"
        else:
            x, style = priced_width * each.cost / dearest, ""
        text = one_line(f"{each.name}: {tables.cost_per_cell(each)}")
        points.append(Point(x, each.composite or 0, each.interval, str(rank), text, style))
        entries.append((str(rank), style, text))
    inside = NOTHING
    if unpriced:
        template = '<span class="lane" style="left:{}"><b>unpriced</b></span>'
        inside += fill(template, parts.place(lane_start))
    if priced_width:
        costs = parts.axis(figures.money(dearest * share) for share in (0, 0.5, 1))
        inside += fill('<div class="below" style="width:{}">{}</div>', f"{priced_width:.0%}", costs)
    chart = parts.plot(points, COMPOSITE_AXIS, inside) + parts.legend(entries)
    note = "Composite against the mean cost of a cell."
    return card("Cost against score", chart, note + " Unpriced is not free." * bool(unpriced))


def _time_and_tokens(standings: Sequence[Standing]) -> Markup:
    slowest = max((each.wall_ms or 0 for each in standings), default=0) or 1
    most = max((each.tokens or 0 for each in standings), default=0) or 1
    rows = [
        [
            Cell(one_line(each.name)),
            Cell(
                figures.duration(each.wall_ms) + "*" * each.contended,
                share=each.wall_ms and each.wall_ms / slowest,
            ),
            Cell(figures.amount(each.tokens), share=each.tokens and each.tokens / most),
        ]
        for each in standings
    ]
    note = tables.CONTENDED * any(each.contended for each in standings)
    headers = ["model", "median wall time", "tokens per cell"]
    return parts.table_card(Table("Time and tokens", headers, rows, note=note))


def _heat_map(standings: Sequence[Standing]) -> Markup:
    fixtures = sorted({fixture for each in standings for fixture in each.fixtures})
    if not fixtures:
        return NOTHING
    headers = [heading("fixture", "text"), *(heading(one_line(each.name)) for each in standings)]
    rows = (
        [heading(one_line(fixture), "text"), *(_heat(each, fixture) for each in standings)]
        for fixture in fixtures
    )
    note = "The composite, averaged over reps."
    return card("Fixture by model", parts.grid(headers, rows, "matrix"), note, wide=True)


def _heat(standing: Standing, fixture: str) -> Markup:
    score, title = standing.fixtures.get(fixture), one_line(f"{standing.name} on {fixture}")
    if score is None:
        return parts.shaded(figures.UNKNOWN, 0, "", title)
    return parts.shaded(f"{score:.2f}", score, "", title)
