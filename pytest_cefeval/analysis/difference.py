"""Whether one score differs between two sides by more than noise, faults and luck can explain."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from pytest_cefeval.analysis.runs import UNIT_SCALE, Reading, Scale
from pytest_cefeval.analysis.sequential import (
    EARLY_SHARE,
    SETTLED,
    Verdict,
    sequential_test,
    stopping_of,
)
from pytest_cefeval.analysis.statistics import (
    ALPHA,
    NEGLIGIBLE,
    Interval,
    Paired,
    cases_needed,
    paired_test,
)
from pytest_cefeval.results.records import Experiment

TestName = Literal["mcnemar", "sign-flip", "sequential"]


class Pair(NamedTuple):
    """One score of one case or fixture, on each side."""

    baseline: float
    candidate: float
    # Candidate minus baseline, with every fault counted against the candidate, and for it.
    least: float
    most: float

    @classmethod
    def of(cls, old: Reading, new: Reading) -> "Pair":
        """From each side's reading."""
        return cls(old.value, new.value, new.value - old.best, new.best - old.value)


def mean_pair(pairs: Sequence[Pair]) -> Pair:
    """The mean of each part of at least one pair."""
    if len(pairs) == 1:
        return pairs[0]
    return Pair(*(math.fsum(part) / len(pairs) for part in zip(*pairs, strict=True)))


def by_unit(pairs: Iterable[tuple[str, Pair]]) -> list[Pair]:
    """One pair for each unit of evidence, so that six models on one fixture count once."""
    grouped = defaultdict(list)
    for unit, pair in pairs:
        grouped[unit].append(pair)
    return [mean_pair(own) for own in grouped.values()]


@dataclass(frozen=True)
class Method:
    """How differences are tested."""

    # How many tests share the 5% of wrong verdicts (Bonferroni).
    tests: int = 1
    # Set if a side could stop early, which only a sequential test allows for.
    margin: float | None = None
    ran_whole: bool = True

    @classmethod
    def between(cls, baseline: Experiment, candidate: Experiment, tests: int) -> "Method":
        """The method that these two experiments call for."""
        stopping = stopping_of(candidate)
        if stopping is None and baseline.status == SETTLED:
            stopping = stopping_of(baseline)
        ran_whole = candidate.status == "completed" and baseline.status != SETTLED
        return cls(max(1, tests), stopping.margin if stopping else None, ran_whole)

    def test(self, differences: Sequence[float], scale: Scale) -> Paired:
        """With the p-value and the interval corrected for the number of tests."""
        alpha = ALPHA / self.tests
        looks = {}
        if self.margin is not None:
            span = scale.high - scale.low
            looks[EARLY_SHARE] = sequential_test(differences, alpha * EARLY_SHARE, span)
        if self.margin is None or self.ran_whole:
            share = 1 - sum(looks)
            looks[share] = paired_test(differences, alpha * share)
        lows, highs = zip(*(look.interval for look in looks.values()), strict=True)
        p_value = min(look.p_value / share for share, look in looks.items())
        delta = next(reversed(looks.values())).delta
        return Paired(delta, (max(lows), min(highs)), min(1.0, p_value * self.tests))


@dataclass(frozen=True)
class Difference:
    """One score, candidate minus baseline, on the cases or fixtures that both sides have."""

    baseline: float
    candidate: float
    delta: float
    # Both allow for the other tests made, for stopping early, and for any value of a fault.
    interval: Interval
    p_value: float
    verdict: Verdict
    test: TestName
    cases: int
    changed: int
    # If it is inconclusive: about how many more cases would settle a difference of this size.
    more_cases: int | None
    # Whether it is inconclusive only because the faults could have gone the other way.
    hangs_on_faults: bool


def difference(pairs: Sequence[Pair], method: Method, scale: Scale = UNIT_SCALE) -> Difference:
    """Test at least one pair."""
    moves = [pair.candidate - pair.baseline for pair in pairs]
    plain = method.test(moves, scale)
    worst, best = (
        plain if extremes == moves else method.test(extremes, scale)
        for extremes in ([pair.least for pair in pairs], [pair.most for pair in pairs])
    )
    low = min(plain.interval[0], worst.interval[0])
    high = max(plain.interval[1], best.interval[1])
    against = worst if plain.delta > 0 else best
    outlasts_faults = against.delta * plain.delta > 0
    p_value = max(plain.p_value, against.p_value) if outlasts_faults else 1.0

    verdict: Verdict = "inconclusive"
    if p_value < ALPHA:
        verdict = "better" if plain.delta > 0 else "worse"
    elif method.margin is not None and -method.margin < low and high < method.margin:
        verdict = "equivalent"
    is_open = verdict == "inconclusive"
    hangs_on_faults = is_open and plain.p_value < ALPHA
    needs_cases = is_open and not hangs_on_faults and outlasts_faults
    needed = cases_needed(moves, ALPHA / method.tests) if needs_cases else None
    overall = mean_pair(pairs)
    return Difference(
        baseline=overall.baseline,
        candidate=overall.candidate,
        delta=plain.delta,
        interval=(low, high),
        p_value=p_value,
        verdict=verdict,
        test=_test_name(pairs, method),
        cases=len(pairs),
        changed=sum(abs(move) > NEGLIGIBLE for move in moves),
        more_cases=_roughly(needed - len(pairs)) if needed and needed > len(pairs) else None,
        hangs_on_faults=hangs_on_faults,
    )


def _test_name(pairs: Sequence[Pair], method: Method) -> TestName:
    if method.margin is not None:
        return "sequential"
    scores = {score for pair in pairs for score in (pair.baseline, pair.candidate)}
    return "mcnemar" if scores <= {0, 1} else "sign-flip"


def _roughly(count: int) -> int:
    """Rounded up to two digits."""
    step: int = 10 ** max(0, len(str(count)) - 2)
    return math.ceil(count / step) * step
