"""Confusion tables, for fields that expect one of a few labels, and precision and recall."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from pytest_cefeval.analysis.runs import Scoresheet, is_measured, natural
from pytest_cefeval.results.records import RunRecord
from pytest_cefeval.scoring.matching import ABSENT, band
from pytest_cefeval.scoring.score import FIELD_SCORER, Score
from pytest_cefeval.text import preview

_LEAST_LABELLED = 2 / 3
_LONGEST_LABEL = 80
_BOOLEANS = {"true", "false"}
# A run that gave no answer lowers its label's recall, but predicts no label of its own.
_NO_ANSWER = ("(missing)", "(error)", "(fault)")


class LabelScores(NamedTuple):
    """A figure with nothing to divide by is 0, as in scikit-learn."""

    precision: float
    recall: float
    f1: float
    # How many runs expected the label.
    support: int


@dataclass
class Confusion:
    """One field's runs, by the label that they expected and the one that they gave."""

    runs: dict[tuple[str, str], list[RunRecord]]

    @property
    def labels(self) -> list[str]:
        """The expected labels."""
        return sorted({expected for expected, _ in self.runs}, key=natural)

    def by_label(self) -> dict[str, LabelScores]:
        """For every label that was expected or given."""
        wanted, given = Counter[str](), Counter[str]()
        for (expected, actual), runs in self.runs.items():
            wanted[expected] += len(runs)
            given[actual] += len(runs)
        scores = {}
        for label in sorted(wanted.keys() | (given.keys() - _NO_ANSWER), key=natural):
            hits = len(self.runs.get((label, label), ()))
            scores[label] = LabelScores(
                precision=hits / max(1, given[label]),
                recall=hits / max(1, wanted[label]),
                f1=2 * hits / (given[label] + wanted[label]),
                support=wanted[label],
            )
        return scores


def confusions(runs: Iterable[RunRecord], sheet: Scoresheet) -> dict[str, Confusion]:
    """For the fields that mostly expect labels which recur; those with the most misses first."""
    tables: dict[str, dict[tuple[str, str], list[RunRecord]]] = defaultdict(dict)
    judged = Counter[str]()
    for run in runs:
        for score in _judged_fields(run, sheet):
            judged[score.key] += 1
            if (label := _label(score.expected)) is not None:
                tables[score.key].setdefault((label, _given(run, score, label)), []).append(run)
    found = []
    for key, table in tables.items():
        cells = {
            pair: own
            for pair, own in table.items()
            if len(pair[0]) <= _LONGEST_LABEL and not band(pair[0])
        }
        labels = len({expected for expected, _ in cells})
        count = sum(map(len, cells.values()))
        if labels > 1 and count >= max(2 * labels, _LEAST_LABELLED * judged[key]):
            misses = sum(len(own) for (expected, got), own in cells.items() if expected != got)
            found.append((-misses, key, Confusion(cells)))
    return {key: confusion for _, key, confusion in sorted(found)}


def _judged_fields(run: RunRecord, sheet: Scoresheet) -> Iterator[Score]:
    return (s for s in sheet.scores(run) if s.passed is not None and s.scorer == FIELD_SCORER)


def _given(run: RunRecord, score: Score, label: str) -> str:
    if score.passed:
        return label
    if not is_measured(run):
        return "(error)" if run.fault is None else "(fault)"
    if score.reason == ABSENT:
        return "(missing)"
    got = score.actual if type(score.actual) is str else preview(score.actual, 40)
    if label in _BOOLEANS and got.lower() in _BOOLEANS - {label}:
        return got.lower()
    # The text "true" is a miss where true was expected, so it is off the diagonal.
    return got if got != label else "(other)"


def _label(expected: Any) -> str | None:
    """The one value that an expectation asks for, if it is of the kind that names a category."""
    if type(expected) is dict and len(expected) == 1:
        either = expected.get("$oneOf")
        # A table's cell that spells a number or a boolean expects any form of it.
        if type(either) is list and len(either) > 1 and type(either[-1]) in (int, bool):
            spellings = {str(each).lower() for each in either}
            return spellings.pop() if len(spellings) == 1 else None
        expected = expected.get("$eq")
    if type(expected) is str:
        return expected
    return str(expected).lower() if type(expected) in (int, bool) else None
