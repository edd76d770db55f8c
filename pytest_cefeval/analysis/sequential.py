"""Tests that stay valid however often one looks, and what an experiment stores of stopping early.

They are the betting confidence sequences of Waudby-Smith and Ramdas (2024). A gambler who bets
that the mean is above some bound cannot expect to gain if it is not, so by Ville's inequality
the chance that the stake ever grows to 1 / p is at most p.
"""

import hashlib
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal

from pydantic import ValidationError

from pytest_cefeval.analysis.statistics import ALPHA, Interval, Paired
from pytest_cefeval.errors import InputError
from pytest_cefeval.results.records import Experiment, Results, RunRecord
from pytest_cefeval.results.summary import Stored

Verdict = Literal["better", "worse", "equivalent", "inconclusive"]
SETTLED = "settled"
# The statuses of an experiment that needs no more runs.
FINISHED = ("completed", SETTLED)
# Of the 5% of wrong verdicts, this share goes to the looks on the way, and the rest to the last
# look at a dataset that ran whole.
EARLY_SHARE = 0.8

# The stake is split evenly among these bets, each a share of what could at worst be lost. Bold
# ones win when few cases differ, and timid ones when many do.
_BETS = (0.1, 0.2, 0.35, 0.5, 0.7, 0.9)
_HALVINGS = 32


class Wager:
    """A bet that values from -1 to 1 have a mean above `bound`. Their order does not matter."""

    def __init__(self, bound: float) -> None:
        self._bound = bound
        self._log_wealth = [0.0] * len(_BETS)

    def add(self, value: float, times: int = 1) -> None:
        """Settle the bets on one more value."""
        gain = (value - self._bound) / (1 + self._bound)
        self._log_wealth = [
            wealth + times * math.log1p(bet * gain)
            for wealth, bet in zip(self._log_wealth, _BETS, strict=True)
        ]

    def p_value(self) -> float:
        """Doubled, since the opposite bet is made too."""
        top = max(self._log_wealth)
        if top <= 0:
            return 1.0
        relative = sum(math.exp(wealth - top) for wealth in self._log_wealth) / len(_BETS)
        return min(1.0, 2 * math.exp(-top) / relative)


def sequential_test(differences: Sequence[float], alpha: float, span: float = 1.0) -> Paired:
    """Like `paired_test`, but valid whatever made the run stop. No difference exceeds `span`."""
    gains = Counter(each / span for each in differences)
    losses = Counter({-value: times for value, times in gains.items()})
    interval = (_lower_bound(gains, alpha) * span, -_lower_bound(losses, alpha) * span)
    p_value = min(_p_value(gains, 0), _p_value(losses, 0))
    return Paired(math.fsum(differences) / len(differences), interval, p_value)


def sequential_interval(scores: Sequence[float]) -> Interval | None:
    """A 95% interval for the mean of scores in 0..1, valid whatever made the run stop."""
    if not scores or min(scores) < 0 or max(scores) > 1:
        return None
    low, high = sequential_test([2 * score - 1 for score in scores], ALPHA).interval
    return (low + 1) / 2, (high + 1) / 2


def _p_value(values: Counter[float], bound: float) -> float:
    wager = Wager(bound)
    for value, times in values.items():
        wager.add(value, times)
    return wager.p_value()


def _lower_bound(values: Counter[float], alpha: float) -> float:
    """The highest bound that the mean is shown to be above."""
    low, high = -1.0, 1.0
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        if _p_value(values, middle) < alpha:
            low = middle
        else:
            high = middle
    # Zero is tried first, so it was either shown or it was not: never report it as the bound.
    return high if low == 0 else low


class Stopping(Stored):
    """`meta.stopping`: all that is needed to reach the same verdict from the records."""

    seed: str = ""
    margin: float = 0.03
    # The verdict rests on this many cases of the seeded order, up to and with this one.
    cases: int = 0
    last_case: str | None = None
    # If runs were deselected or skipped, the verdict is not one on the whole dataset.
    left_some_out: bool = False
    # None if it was never settled. The leader of several variants is `better` than the others.
    verdict: Verdict | None = None
    # The baseline, or the variant that led when this one was dropped.
    against: str | None = None
    # Of variants that raced each other: how many, and the scorer and key of what ranked them.
    variants: int = 1
    measure: tuple[str, str] | None = None


def stopping_of(meta: Experiment) -> Stopping | None:
    """None unless the experiment was allowed to stop early."""
    try:
        return None if meta.stopping is None else Stopping.model_validate(meta.stopping)
    except ValidationError as invalid:
        problem = invalid.errors()[0]
        raise InputError(f"{meta.id}: stopping.{problem['loc'][0]}: {problem['msg']}") from None


def seeded_order(case_ids: Iterable[str], seed: str) -> list[str]:
    """A random order, in which any two cases keep their places whatever others there are."""
    return sorted(case_ids, key=lambda case_id: _place(case_id, seed))


def _place(case_id: str, seed: str) -> bytes:
    return hashlib.sha256(ascii((seed, case_id)).encode()).digest()


def evidence(results: Results) -> list[RunRecord]:
    """The runs that verdicts rest on: all but those that were in flight at an early stop."""
    stopping = stopping_of(results.meta)
    if results.meta.status != SETTLED or stopping is None or stopping.last_case is None:
        return results.runs
    last = _place(stopping.last_case, stopping.seed)
    return [run for run in results.runs if _place(run.case_id, stopping.seed) <= last]
