"""The cards that lay several experiments over one another."""

from collections.abc import Mapping, Sequence

from markupsafe import Markup

from pytest_cefeval.experiments.comparison import Comparison
from pytest_cefeval.experiments.leaderboard import leaderboard
from pytest_cefeval.experiments.results import Results
from pytest_cefeval.experiments.summary import headline_score, summary_of
from pytest_cefeval.reports import figures, tables
from pytest_cefeval.reports.html import parts
from pytest_cefeval.reports.html.parts import NOTHING, Point, card, colour, fill, heading, join
from pytest_cefeval.reports.html.suite import COMPOSITE_AXIS
from pytest_cefeval.text import one_line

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
