"""The cards of a page: a dataset's, a suite's, and those that lay experiments over one another."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from markupsafe import Markup

from pytest_cefeval.analysis.comparison import Comparison
from pytest_cefeval.analysis.leaderboard import Standing, leaderboard
from pytest_cefeval.analysis.statistics import reported
from pytest_cefeval.analysis.summary import headline_score, summary_of
from pytest_cefeval.names import counted
from pytest_cefeval.reports import figures, tables
from pytest_cefeval.reports.html import parts
from pytest_cefeval.reports.html.parts import NOTHING, Point, card, colour, fill, heading, join
from pytest_cefeval.reports.tables import Cell, Table
from pytest_cefeval.results.records import Results, RunRecord
from pytest_cefeval.results.summary import Summary
from pytest_cefeval.scoring.matching import ABSENT, band
from pytest_cefeval.scoring.score import FIELD_SCORER
from pytest_cefeval.text import one_line, preview

_MOST_CONFUSIONS = 4
_LEAST_LABELLED = 2 / 3
_MOST_IN_A_MATRIX = 12
_MOST_PAIRS = 12
_LABEL_WIDTH = 80
_BINS = 24
_OTHER = "(other)"

# How often an expected label met an actual one.
Confusion = Counter[tuple[str, str]]


def confusion_cards(runs: Sequence[RunRecord], summary: Summary) -> list[Markup]:
    """For fields that mostly expect labels which recur; those with the most misses first."""
    cards = []
    for key, tally in _confusions(runs).items():
        labels, field = sorted({expected for expected, _ in tally}), summary.fields[key]
        if len(labels) > 1 and tally.total() >= max(
            2 * len(labels), _LEAST_LABELLED * (field.passed + field.failed)
        ):
            cards.append((-field.failed, key, labels, tally))
    return [
        (_matrix if len(labels) <= _MOST_IN_A_MATRIX else _commonest)(one_line(key), labels, tally)
        for _, key, labels, tally in sorted(cards)[:_MOST_CONFUSIONS]
    ]


def _confusions(runs: Sequence[RunRecord]) -> dict[str, Confusion]:
    seen = []
    for run in runs:
        for score in run.scores:
            if score.passed is None or score.scorer != FIELD_SCORER:
                continue
            label = score.expected if type(score.expected) is str else _label(score.expected)
            if label is None:
                continue
            if score.passed:
                seen.append((score.key, label, label))
            elif score.reason == ABSENT:
                seen.append((score.key, label, "(missing)"))
            else:
                got = score.actual if type(score.actual) is str else preview(score.actual, 40)
                # The text "true" is a miss where true was expected, so it is off the diagonal.
                seen.append((score.key, label, got if got != label else _OTHER))
    confusions: dict[str, Confusion] = defaultdict(Counter)
    for (key, label, got), count in Counter(seen).items():
        if len(label) <= _LABEL_WIDTH and not band(label):
            confusions[key][label, got] = count
    return confusions


def _label(expected: Any) -> str | None:
    """The one value that an expectation asks for, if it is of the kind that names a category."""
    if type(expected) is dict and len(expected) == 1:
        either = expected.get("$oneOf")
        # A CSV cell that spells a number or a boolean expects either form.
        if type(either) is list and len(either) == 2 and type(either[1]) in (int, bool):
            spelled = preview(either[1])
            return spelled if str(either[0]).lower() == spelled else None
        expected = expected.get("$eq")
    if type(expected) is str:
        return expected
    return preview(expected) if type(expected) in (int, bool) else None


def _matrix(key: str, labels: list[str], tally: Confusion) -> Markup:
    strays = Counter[str]()
    for (_, got), count in tally.items():
        if got not in labels and got != _OTHER:
            strays[got] += count
    columns = labels + [got for got, _ in strays.most_common(2)]
    folded: Confusion = Counter()
    for (label, got), count in tally.items():
        folded[label, got if got in columns else _OTHER] += count
    columns += {got for _, got in folded} - set(columns)
    rows = []
    for label in labels:
        in_row = sum(folded[label, got] for got in columns)
        row = [heading(one_line(label, _LABEL_WIDTH), "text")]
        for got in columns:
            count, kind = folded[label, got], "good" if got == label else "bad"
            title = one_line(f"expected {label}, got {got}")
            depth = 0.2 + 0.8 * count / in_row if count else 0
            row.append(parts.shaded(f"{count:,}" if count else "", depth, kind, title))
        rows.append(row)
    headers = [heading("", "text"), *(heading(one_line(got, 30)) for got in columns)]
    note = (
        f"Expected in rows, actual in columns, for the {tally.total():,} runs that expect a label."
    )
    wide = len(columns) > 7
    return card(f"Confusion: {key}", parts.grid(headers, rows, "matrix"), note, wide)


def _commonest(key: str, labels: list[str], tally: Confusion) -> Markup:
    wrong = sorted((-count, *pair) for pair, count in tally.items() if pair[0] != pair[1])
    rows = [
        [Cell(one_line(text, _LABEL_WIDTH)) for text in (label, got, f"{-count:,}")]
        for count, label, got in wrong[:_MOST_PAIRS]
    ]
    note = f"The commonest of {counted(len(wrong), 'mix-up')} among {len(labels):,} labels."
    table = Table(f"Confusion: {key}", ["expected", "actual", "runs"], rows, 2, note)
    return parts.table_card(table, wide=True, kind="mix-ups")


def usage_cards(runs: Sequence[RunRecord]) -> list[Markup]:
    return [
        _histogram("Latency", [run.metrics.duration_ms for run in runs], figures.duration),
        _histogram("Cost", [run.metrics.cost for run in runs], figures.money),
    ]


def _histogram(title: str, values: list[float | None], show: Callable[[float], str]) -> Markup:
    """On a logarithmic axis, since a few large values would flatten the rest."""
    logs = [math.log(value) for value in reported(values) if value > 0]
    low, high = min(logs, default=0), max(logs, default=0)
    if len(logs) < 5 or low == high:
        return NOTHING
    step = (high - low) / _BINS
    counts = Counter([int((value - low) / step) for value in logs])
    counts[_BINS - 1] += counts.pop(_BINS, 0)
    edges = [show(math.exp(low + step * at)) for at in range(_BINS + 1)]
    bars = (
        fill(
            '<i class="{}" style="height:{}" title="{} from {} to {}"></i>',
            "some" if counts[at] else "",
            parts.place(counts[at] / max(counts.values())),
            counted(counts[at], "run"),
            *edges[at : at + 2],
        )
        for at in range(_BINS)
    )
    chart = fill('<div class="histogram">{}</div>{}', join(bars), parts.axis(edges[:: _BINS // 3]))
    return card(title, chart, f"Runs by their {title.lower()}, on a logarithmic scale.")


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


PERCENT_AXIS = ("0%", "25%", "50%", "75%", "100%")
_MOST_ROWS = 50
# Each experiment's dot stands a little lower than the last, so that equal scores all show.
_DOT = '<i class="dot {}" style="left:{};margin-top:{}px"></i>'


def overlay_cards(series: Sequence[Results], comparison: Comparison) -> list[Markup]:
    is_suite = series[0].is_suite
    if is_suite:
        scores = [{s.name: s.composite for s in leaderboard(each.runs)} for each in series]
    else:
        fields = [summary_of(each).fields for each in series]
        scores = [{name: field.rate for name, field in each.items()} for each in fields]
    metas = [each.meta.model_copy(update={"summary": summary_of(each)}) for each in series]
    return [
        _scores(series),
        parts.table_card(tables.changes_table(comparison, _MOST_ROWS)),
        parts.table_card(tables.trend_table(comparison, len(series)), wide=True),
        _side_by_side("model" if is_suite else "field", scores, is_suite),
        parts.table_card(tables.experiments_table(metas), wide=True),
    ]


def _scores(series: Sequence[Results]) -> Markup:
    is_suite = series[0].is_suite
    points, entries = [], []
    for at, each in enumerate(series):
        meta = each.meta
        score, interval = headline_score(meta, summary_of(each))
        version = f" ({meta.workflow_version})" if meta.workflow_version else ""
        text = one_line(f"{meta.id}{version}: {figures.score(score, is_suite)}")
        entries.append((str(at + 1), colour(at), text))
        if score is not None:
            x = (at + 0.5) / len(series)
            points.append(Point(x, score, interval, str(at + 1), text, colour(at)))
    line = fill(
        '<svg viewBox="0 0 1 1" preserveAspectRatio="none"><polyline points="{}"/></svg>',
        " ".join(f"{point.x:.4f},{1 - min(1, max(0, point.y)):.4f}" for point in points),
    )
    chart = parts.plot(points, COMPOSITE_AXIS if is_suite else PERCENT_AXIS, line)
    note = "Each on all of its own cases, with its 95% interval. The verdict pairs shared cases."
    return card("Composite" if is_suite else "Accuracy", chart + parts.legend(entries), note)


def _side_by_side(
    label: str, scores: Sequence[Mapping[str, float | None]], is_suite: bool
) -> Markup:
    names = list(dict.fromkeys(name for each in reversed(scores) for name in each))
    if not names:
        return NOTHING
    marks = (fill('<b class="mark {}">{}</b>', colour(at), at + 1) for at in range(len(scores)))
    rows = []
    for name in names[:_MOST_ROWS]:
        values = [each.get(name) for each in scores]
        dots = (
            fill(_DOT, colour(at), parts.place(value), f"{8 * at / (len(values) - 1) - 4:.1f}")
            for at, value in enumerate(values)
            if value is not None
        )
        rows.append(
            [
                fill('<td class="text">{}</td>', one_line(name)),
                fill('<td class="gauge"><div><span class="track">{}</span></div></td>', join(dots)),
                *(fill("<td>{}</td>", figures.score(value, is_suite)) for value in values),
            ]
        )
    headers = [heading(label, "text"), heading(""), *map(heading, marks)]
    note = f"and {len(names) - _MOST_ROWS:,} more" if len(names) > _MOST_ROWS else ""
    return card(f"By {label}", parts.grid(headers, rows, "overlaid"), note, wide=True)
