"""Charts as the front end draws them: every place is a share from 0 to 1."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from pytest_cefeval.analysis.ranking import Leaderboard
from pytest_cefeval.analysis.statistics import Interval, reported
from pytest_cefeval.analysis.summary import headline
from pytest_cefeval.names import counted
from pytest_cefeval.reports import figures
from pytest_cefeval.reports.html.runs import RunList, address_of
from pytest_cefeval.results.records import Experiment, RunRecord
from pytest_cefeval.results.summary import Summary
from pytest_cefeval.text import one_line

Card = dict[str, Any]
_BINS = 24
_FEWEST_IN_A_HISTOGRAM = 5
_COLOURS = 6
# The narrowest first. Their quarters are round numbers.
_SCORE_SPANS = [(at / 10, (at + width) / 10) for width in (2, 4, 6) for at in range(11 - width)]
# Where the cost axis ends and the lane of unpriced models begins, if there are any.
_PRICED_END = 0.72
_LANE_START = 0.8


class Axis(NamedTuple):
    """`place` gives a value's share of the way along, and each tick is a share and its label."""

    place: Callable[[float], float]
    ticks: list[tuple[float, str]]

    def span(self, interval: Interval | None) -> tuple[float, float] | None:
        return interval and (self.place(interval[0]), self.place(interval[1]))


def linear_axis(low: float, high: float, label: Callable[[float], str]) -> Axis:
    """From `low` to `high`, with five ticks."""
    width = high - low or 1
    ticks = [(at / 4, label(low + width * at / 4)) for at in range(5)]
    return Axis(lambda value: (value - low) / width, ticks)


def round_up(value: float) -> float:
    """The next number that reads well on an axis, whole or in quarters."""
    if value <= 0:
        return 0
    power = 10.0 ** math.floor(math.log10(value))
    return next(step * power for step in (1, 2, 4, 6, 8, 10) if step * power >= value * (1 - 1e-9))


def score_axis(values: Iterable[float | None], numeric: bool) -> Axis:
    """From 0 to 1, or further if a numeric score lies outside that."""
    known = reported(values)
    low = -round_up(-min(known, default=0))
    high = max(1, round_up(max(known, default=0)))
    return linear_axis(low, high, _score_label(numeric))


def _zoomed_axis(estimates: Iterable[tuple[float | None, Interval | None]], numeric: bool) -> Axis:
    """Just wide enough for scores and their intervals, or close ones would pile up."""
    scores, ends = [], []
    for score, interval in estimates:
        scores.append(score)
        ends += reported([score, *(interval or ())])
    for low, high in _SCORE_SPANS:
        if ends and low <= min(ends) and max(ends) <= high:
            return linear_axis(low, high, _score_label(numeric))
    return score_axis(scores, numeric)


def _score_label(numeric: bool) -> Callable[[float], str]:
    return lambda value: f"{value + 0:g}" if numeric else f"{value:.0%}"


def _cost_axis(costs: Sequence[float], end: float) -> Axis:
    """Logarithmic, or the cheap would pile up. What is free stands at the start, apart."""
    logs = [math.log10(cost) for cost in costs if cost > 0]
    ticks = [(0.0, "$0")] * (len(logs) < len(costs))
    if not logs:
        return Axis(lambda cost: 0.0, ticks)
    start = 0.16 if ticks else 0
    low = math.floor(min(logs))
    high = max(low + 1, math.ceil(max(logs)))

    def place(cost: float) -> float:
        return cost and start + (end - start) * (math.log10(cost) - low) / (high - low)

    powers = range(low, high + 1, math.ceil((high - low) / 3))
    return Axis(place, ticks + [(place(10.0**at), figures.money(10.0**at)) for at in powers])


def histogram(
    title: str, runs: RunList, values: Sequence[tuple[RunRecord, float | None]], show: Any
) -> Card | None:
    """On a logarithmic axis, since a few large values would flatten the rest."""
    logs = [(run, math.log(value)) for run, value in values if value and 0 < value < math.inf]
    if len(logs) < _FEWEST_IN_A_HISTOGRAM:
        return None
    low = min(log for _, log in logs)
    step = (max(log for _, log in logs) - low) / _BINS
    edges = [show(math.exp(low + step * at)) for at in range(_BINS + 1)]
    # A range too narrow to label is too narrow to matter.
    if len(set(edges)) < len(edges):
        return None
    bins = defaultdict(list)
    for run, log in logs:
        bins[min(_BINS - 1, int((log - low) / step))].append(run)
    tallest = max(map(len, bins.values()))
    bars = []
    for at in range(_BINS):
        span = f"{edges[at]} to {edges[at + 1]}"
        link = runs.mark(bins[at], title.lower(), span) if bins[at] else None
        text = f"{counted(len(bins[at]), 'run')} from {span}"
        bars.append({"share": len(bins[at]) / tallest, "title": text, "runs": link})
    return {
        "kind": "histogram",
        "title": title,
        "bars": bars,
        "ticks": [(at / _BINS, edges[at]) for at in range(0, _BINS + 1, _BINS // 3)],
        "note": f"Runs by their {title.lower()}, on a logarithmic scale.",
    }


def _plot(title: str, points: list[Card], x_ticks: Any, y: Axis, **more: Any) -> Card:
    plot = {"kind": "plot", "title": title, "points": points, "legend": []}
    return plot | {"xTicks": x_ticks, "yTicks": y.ticks} | more


def cost_against_score(board: Leaderboard) -> Card | None:
    """Those with no price stand in a lane of their own, off the cost axis."""
    ranked = [
        (rank, s, s.score) for rank, s in enumerate(board.standings, 1) if s.score is not None
    ]
    unpriced = [rank for rank, each, _ in ranked if each.cost is None]
    if len(unpriced) == len(ranked):
        return None
    costs = reported(each.cost for _, each, _ in ranked)
    x = _cost_axis(costs, _PRICED_END if unpriced else 1)
    y = _zoomed_axis(((score, each.interval) for _, each, score in ranked), board.numeric)
    points = []
    for rank, each, score in ranked:
        if each.cost is None:
            along = (unpriced.index(rank) + 1) / (len(unpriced) + 1)
            place, cost = _LANE_START + (1 - _LANE_START) * along, "unpriced"
        else:
            place, cost = x.place(each.cost), figures.money(each.cost)
        points.append(
            {
                "x": place,
                "y": y.place(score),
                "interval": y.span(each.interval),
                "mark": str(rank),
                "title": one_line(f"{each.name}: {cost}"),
                "style": "unpriced" if each.cost is None else "",
                "runs": {"experiment": each.experiment, "contestant": each.contestant},
            }
        )
    note = f"{board.measure.capitalize()} against the mean cost of a run, on a logarithmic scale."
    return _plot(
        "Cost against score",
        points,
        x.ticks,
        y,
        legend=points,
        lane=(_LANE_START, "unpriced") if unpriced else None,
        note=note + " Unpriced is not free." * bool(unpriced),
    )


def over_time(
    metas: Sequence[Experiment],
    series_of: Callable[[Experiment], str],
    of: str = "",
    *,
    numbered: bool,
) -> list[Card]:
    """Score and cost of experiments at even steps, with a line for each series among them.

    A `numbered` point leads to its runs on this page, and any other to the experiment's own page.
    """
    summaries = [meta.summary or Summary() for meta in metas]
    scores = list(map(headline, metas, summaries))
    measure = next((each for each in reversed(scores) if each.score is not None), scores[-1])
    series = list(map(series_of, metas))
    styles = {name: f"series-{at % _COLOURS}" for at, name in enumerate(dict.fromkeys(series))}
    places = [(at + 0.5) / len(metas) for at in range(len(metas))]
    dated = sorted({0, len(metas) // 2, len(metas) - 1})
    is_one_day = metas[0].created_at[:10] == metas[-1].created_at[:10]
    part = slice(11, 16) if is_one_day else slice(10)
    ticks = [(places[at], metas[at].created_at[part]) for at in dated]

    def point(at: int, y: Axis, value: float, text: str) -> Card:
        meta = metas[at]
        return {
            "x": places[at],
            "y": y.place(value),
            "series": series[at],
            "style": styles[series[at]],
            "mark": str(at + 1) if numbered else "",
            "title": one_line(f"{meta.id}: {text}"),
            **({"runs": {"experiment": meta.id}} if numbered else {"of": address_of(meta)}),
        }

    def plot(title: str, points: list[Card], y: Axis, note: str) -> Card:
        key = [{"style": style, "title": name or "default"} for name, style in styles.items()]
        legend = points if numbered else key[:_COLOURS] * (len(key) > 1)
        return _plot(title + of, points, ticks, y, joined=True, legend=legend, note=note)

    alike = {at: each for at, each in enumerate(scores) if each.name == measure.name}
    y = _zoomed_axis(((each.score, each.interval) for each in alike.values()), measure.numeric)
    scored = [
        point(at, y, each.score, figures.score(each.score, each.numeric))
        | {"interval": y.span(each.interval)}
        for at, each in alike.items()
        if each.score is not None
    ]
    note = "Each experiment on all of its own cases, with its 95% interval."
    cards = [plot(measure.name.capitalize(), scored, y, note)]
    costs = {
        at: each.total_cost / (each.runs - each.runs_without_cost)
        for at, each in enumerate(summaries)
        if each.total_cost is not None and each.runs > each.runs_without_cost
    }
    y = linear_axis(0, round_up(max(costs.values(), default=0)), figures.money)
    priced = [point(at, y, cost, figures.money(cost)) for at, cost in costs.items()]
    cards.append(plot("Cost per run", priced, y, "The mean of the runs that reported a cost."))
    return [card for card in cards if card["points"]]
