"""What each run counts as. Every count and mean in a report is made of these."""

import dataclasses
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from pytest_cefeval.analysis.statistics import is_reported
from pytest_cefeval.cases import Case
from pytest_cefeval.results.records import RunRecord
from pytest_cefeval.scoring.score import (
    CUSTOM_SCORER,
    FIELD_SCORER,
    LIMIT_SCORER,
    Score,
    is_scorer_failure,
    verdict,
)

State = Literal["passed", "missed", "unscored", "error", "timeout", "fault"]
# A score's scorer and key.
ScoreId = tuple[str, str]
# Not a score of any run, but measured like one: the share of a case's runs that passed.
ACCURACY: ScoreId = ("", "accuracy")
COMPOSITE: ScoreId = (FIELD_SCORER, "composite")

_STATES: dict[bool | None, State] = {True: "passed", False: "missed", None: "unscored"}
_DIGITS = re.compile(r"[0-9]+")


def is_measured(run: RunRecord) -> bool:
    """Whether the run gave an output, and nothing kept that from being scored."""
    return run.status == "completed" and run.fault is None


def outcome(run: RunRecord) -> bool | None:
    """Whether the run passed. None is unscored; an error or a fault never passes."""
    if not is_measured(run):
        return False
    # Other tools may leave `pass` out, and a stored cell may have it where nothing was judged.
    return verdict(run.scores) if run.passed is None or run.cell else run.passed


def state(run: RunRecord) -> State:
    """The one word for how the run ended."""
    if run.fault is not None:
        return "fault"
    if run.status == "completed":
        return _STATES[outcome(run)]
    return "timeout" if run.status == "timeout" else "error"


def breaches(run: RunRecord) -> list[str]:
    """The limits that the run went over."""
    return [s.key for s in run.scores if s.passed is False and s.scorer == LIMIT_SCORER]


def unit_of(run: RunRecord) -> str:
    """What the run is evidence about: a cell's fixture, or else its case."""
    return str(run.cell.get("fixture", run.case_id)) if run.cell else run.case_id


def contestant_of(run: RunRecord) -> str:
    """The name of a cell's contestant, or else its model and thinking level."""
    row = run.cell or {}
    model = str(row.get("model", "(unknown)"))
    unnamed = f"{model} ({row['thinking']})" if row.get("thinking") else model
    return str(row.get("contestant") or unnamed)


def cell_composite(run: RunRecord) -> float:
    """The composite in a cell's row; 0 if the cell was not measured."""
    value = (run.cell or {}).get("composite")
    return value if is_measured(run) and isinstance(value, int | float) else 0


def by_case(runs: Iterable[RunRecord]) -> dict[str, list[RunRecord]]:
    """Each case's runs, in the order given."""
    grouped = defaultdict(list)
    for run in runs:
        grouped[run.case_id].append(run)
    return dict(grouped)


def natural(name: str) -> tuple[str, str]:
    """A sort key that puts `case-2` before `case-19`."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(20), name), name


def score_names(ids: Iterable[ScoreId]) -> dict[ScoreId, str]:
    """Fields first, by name. A scorer that shares its key with another gets its kind added."""
    ordered = sorted(set(ids), key=lambda each: (each[0] != FIELD_SCORER, each[1], each[0]))
    uses = Counter(key for _, key in ordered)
    return {
        (scorer, key): key if uses[key] == 1 or scorer == FIELD_SCORER else f"{key} ({scorer})"
        for scorer, key in ordered
    }


class Scale(NamedTuple):
    """The range of a numeric score: 0 to 1, widened to hold every value seen."""

    low: float = 0.0
    high: float = 1.0

    def holding(self, *values: float) -> "Scale":
        """This scale, widened if need be."""
        return Scale(min(self.low, *values), max(self.high, *values))


UNIT_SCALE = Scale()


class Reading(NamedTuple):
    """The mean of one score over a case's runs."""

    # With each fault at the bottom of the scale, and with each at the top.
    value: float
    best: float


def reading(values: Sequence[float], faults: int, scale: Scale = UNIT_SCALE) -> Reading:
    """`faults` of the `values` are those of faults, and stand at the bottom of the scale."""
    value = math.fsum(values) / len(values)
    return Reading(value, value + faults * (scale.high - scale.low) / len(values))


def pass_reading(runs: Sequence[RunRecord], outcomes: Iterable[bool | None]) -> Reading | None:
    """The share of a case's `runs` that passed, given each one's outcome. None if unscored."""
    judged = [each for each in outcomes if each is not None]
    return reading(judged, sum(run.fault is not None for run in runs)) if judged else None


@dataclass
class Scoresheet:
    """Which scores some runs have, and what a run that was not measured gets in each.

    Leaving such a run out would reward a target for crashing on the hard cases. So it fails every
    verdict, and gets 0 in every numeric score, or the lowest value seen if that is below 0. An
    output that a scorer fails with no number gets the same in all of that scorer's scores.
    """

    judged: set[ScoreId]
    scales: dict[ScoreId, Scale]
    cases: Mapping[str, Case]
    # The scorers that failed some run with no number, as by raising.
    failed_whole: set[ScoreId] = dataclasses.field(default_factory=set)

    @classmethod
    def of(cls, runs: Iterable[RunRecord], cases: Mapping[str, Case]) -> "Scoresheet":
        """The sheet of these runs."""
        sheet = cls(set(), {}, cases)
        sheet.learn(runs)
        return sheet

    @property
    def ids(self) -> set[ScoreId]:
        """Those with a verdict, a number or both."""
        return self.judged | self.scales.keys()

    def learn(self, runs: Iterable[RunRecord]) -> None:
        """Take in the scores of more runs."""
        for run in runs:
            for score in own_scores(run):
                each = (score.scorer, score.key)
                if _is_bare_failure(score):
                    self.failed_whole.add(each)
                if score.passed is not None and not is_scorer_failure(score):
                    self.judged.add(each)
                if is_reported(score.value):
                    self.scales[each] = self.scales.get(each, UNIT_SCALE).holding(score.value)

    def shared_with(self, other: "Scoresheet") -> "Scoresheet":
        """The scores that both have. One that has none, as when every run errored, has no say."""
        sides = [each for each in (self, other) if each.ids] or [self]
        first, last = sides[0]._completed_by(sides[-1]), sides[-1]._completed_by(sides[0])
        scales = {
            each: scale.holding(*last.scales[each])
            for each, scale in first.scales.items()
            if each in last.scales
        }
        return Scoresheet(first.judged & last.judged, scales, self.cases or other.cases)

    def _completed_by(self, other: "Scoresheet") -> "Scoresheet":
        """A scorer that raised on every run has not shown its scores, but the other side has."""
        hidden = {each for scorer in self.failed_whole for each in other._scores_of(scorer)}
        scales = {each: other.scales[each] for each in hidden & other.scales.keys()}
        return Scoresheet(self.judged | hidden & other.judged, scales | self.scales, self.cases)

    def _scores_of(self, scorer: ScoreId) -> list[ScoreId]:
        kind, name = scorer
        return sorted(
            each for each in self.ids if each[0] == kind and f"{each[1]}.".startswith(f"{name}.")
        )

    def _lowest(self, each: ScoreId, **more: Any) -> Score:
        return Score(
            False if each in self.judged else None,
            value=self.scales[each].low if each in self.scales else None,
            scorer=each[0],
            key=each[1],
            **more,
        )

    def scores(self, run: RunRecord) -> Sequence[Score]:
        """The run's scores as they are counted, without its limits."""
        if is_measured(run):
            return [each for score in own_scores(run) for each in self._standing_for(score)]
        case = self.cases.get(run.case_id) if run.cell is None else None
        expected = (case and case.expected) or {}
        return [
            self._lowest((kind, key), expected=expected.get(key) if kind == FIELD_SCORER else None)
            for kind, key in sorted(self.ids)
            if kind != FIELD_SCORER or case is None or key in expected
        ]

    def _standing_for(self, score: Score) -> list[Score]:
        each = (score.scorer, score.key)
        own = self._scores_of(each) if _is_bare_failure(score) else []
        if not own or (own == [each] and each not in self.scales):
            return [score]
        return [self._lowest(one, reason=score.reason) for one in own]

    def readings(self, runs: Sequence[RunRecord]) -> dict[ScoreId, Reading]:
        """One case's numeric scores."""
        if not self.scales:
            return {}
        values = defaultdict(list)
        faults = Counter[ScoreId]()
        for run in runs:
            for score in self.scores(run):
                if (each := (score.scorer, score.key)) in self.scales and is_reported(score.value):
                    values[each].append(score.value)
                    faults[each] += run.fault is not None
        return {each: reading(own, faults[each], self.scales[each]) for each, own in values.items()}

    def measures(self, runs: Sequence[RunRecord]) -> dict[ScoreId, Reading]:
        """One case's numeric scores, and its accuracy unless it is unscored."""
        passes = pass_reading(runs, map(outcome, runs))
        return ({ACCURACY: passes} if passes else {}) | self.readings(runs)

    def headline(self, is_suite: bool) -> ScoreId:
        """A suite's composite; accuracy; or the first numeric score if nothing has a verdict."""
        if is_suite:
            return COMPOSITE
        return ACCURACY if self.judged else next(iter(score_names(self.scales)), ACCURACY)


def _is_bare_failure(score: Score) -> bool:
    return score.passed is False and score.value is None and score.scorer == CUSTOM_SCORER


def own_scores(run: RunRecord) -> list[Score]:
    """The scores on the run's record, without its limits."""
    scores = [score for score in run.scores if score.scorer != LIMIT_SCORER]
    value = run.cell and run.cell.get("composite")
    if not isinstance(value, int | float):
        return scores
    # Cells that an earlier release stored have their composite in their row only.
    judged = next((s for s in scores if (s.scorer, s.key) == COMPOSITE), None)
    composite = dataclasses.replace(
        judged or Score(scorer=FIELD_SCORER, key="composite"), value=value
    )
    return [*(score for score in scores if score is not judged), composite]
