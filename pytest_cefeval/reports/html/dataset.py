"""The cards of a dataset's page."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from markupsafe import Markup

from pytest_cefeval.experiments.records import RunRecord, Summary
from pytest_cefeval.experiments.statistics import reported
from pytest_cefeval.names import counted
from pytest_cefeval.reports import figures
from pytest_cefeval.reports.html import parts
from pytest_cefeval.reports.html.parts import NOTHING, card, fill, heading, join
from pytest_cefeval.reports.tables import Cell, Table
from pytest_cefeval.scoring.expectations import band
from pytest_cefeval.scoring.matching import ABSENT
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
