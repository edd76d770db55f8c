"""Intervals and tests. Every function takes one number per case, never one per repeat."""

import itertools
import math
import random
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from typing import NamedTuple

ALPHA = 0.05
_Z = 1.959963984540054  # The standard normal quantile at 1 - ALPHA / 2.

_MOST_ENUMERATED = 16
_MOST_FLIPPED = 256
_DRAWS = 19_999
_SEED = 0
# Averages that are equal on paper may differ in their last bits.
NEGLIGIBLE = 1e-9

Interval = tuple[float, float]


def mean(values: Sequence[float]) -> float | None:
    return math.fsum(values) / len(values) if values else None


def reported(values: Iterable[float | None]) -> list[float]:
    """Without None, NaN, or what would overflow a sum."""
    return [value for value in values if value is not None and abs(value) < 1e100]


def total(values: Iterable[float | None]) -> float | None:
    """None if nothing was reported, which is not the same as zero."""
    known = reported(values)
    return math.fsum(known) if known else None


def percentile(ordered: Sequence[float], share: float) -> float | None:
    """Linear interpolation: definition 7 of Hyndman and Fan (1996), NumPy's default."""
    if not ordered:
        return None
    place = (len(ordered) - 1) * share
    below, above = ordered[math.floor(place)], ordered[math.ceil(place)]
    return below + (above - below) * (place % 1)


def wilson_interval(scores: Sequence[float]) -> Interval | None:
    """The 95% score interval of Wilson (1927) for the mean of scores in 0..1.

    It errs on the wide side for fractional scores, which never vary more than 0/1 scores with
    the same mean do (Bhatia and Davis 2000).
    """
    rate = mean(scores)
    if rate is None or min(scores) < -NEGLIGIBLE or max(scores) > 1 + NEGLIGIBLE:
        return None
    rate, count = min(1.0, max(0.0, rate)), len(scores)
    centre = count * rate + _Z**2 / 2
    reach = _Z * math.sqrt(count * rate * (1 - rate) + _Z**2 / 4)
    low, high = ((centre + side * reach) / (count + _Z**2) for side in (-1, 1))
    return (low if rate > 0 else 0.0), (high if rate < 1 else 1.0)


def pass_at_k(runs: int, passes: int, k: int) -> float:
    """The chance that one of k runs passes: the unbiased estimator of Chen et al. (2021)."""
    return 1 - math.comb(runs - passes, k) / math.comb(runs, k)


def pass_all_k(runs: int, passes: int, k: int) -> float:
    """pass^k, the chance that all of k runs pass: the unbiased estimator of Yao et al. (2024)."""
    return math.comb(passes, k) / math.comb(runs, k)


class Paired(NamedTuple):
    delta: float
    interval: Interval
    p_value: float


class _Test(NamedTuple):
    p_value: float
    # The largest sum of differences, in either direction, that is not significant.
    critical: float


def paired_test(differences: Sequence[float]) -> Paired:
    """The mean difference, its 95% interval and a two-sided p-value.

    The interval leaves out zero exactly when the p-value is below ALPHA.
    """
    moved = [difference for difference in differences if abs(difference) > NEGLIGIBLE]
    net = math.fsum(moved)
    if abs(net) <= NEGLIGIBLE:
        net = 0.0
    sizes = sorted(map(abs, moved), reverse=True)
    if not sizes:
        test = _Test(1.0, 0.0)
    elif sizes[0] - sizes[-1] <= NEGLIGIBLE:
        test = _sign_test(len(sizes), sizes[0], abs(net))
    else:
        test = _sign_flip_test(sizes, abs(net))

    count = len(differences)
    near, far = _adjusted_interval(sizes, abs(net), count)
    significant = test.p_value < ALPHA
    if significant != (near > 0):
        # The interval is approximate and the test is not, so the test's own bound stands.
        near = (abs(net) - test.critical) / count
        if not significant:
            near = min(near, 0.0)
    interval = (near, far) if net >= 0 else (-far, 0.0 - near)
    return Paired(net / count, interval, test.p_value)


def _sign_test(count: int, size: float, observed: float) -> _Test:
    """Every sign flip of equal differences. On pass/fail this is the exact McNemar (1947) test."""
    # Binomial(count, 1/2) from its middle outwards, relative to the middle, so nothing overflows.
    weights = [1.0]
    for minority in range(count // 2, 0, -1):
        weights.append(weights[-1] * minority / (count - minority + 1))
    if count % 2 == 0:
        weights[0] /= 2  # The two tails share the middle.
    tails = list(itertools.accumulate(reversed(weights)))
    p_value = tails[round((count - observed / size) / 2)] / tails[-1]
    least_minority = bisect_left(tails, ALPHA, key=lambda tail: tail / tails[-1])
    return _Test(float(f"{p_value:.12g}"), (count - 2 * least_minority) * size)


def _sign_flip_test(sizes: Sequence[float], observed: float) -> _Test:
    """Fisher's (1935) randomisation test. `sizes` descend."""
    if len(sizes) <= _MOST_ENUMERATED:
        sums = _every_signed_sum(sizes)
    else:
        # The observed signs count as a draw, which keeps the test valid (Phipson and Smyth 2010).
        sums = [observed, *_drawn_signed_sums(sizes)]
    null = sorted(map(abs, sums))
    as_extreme = len(null) - bisect_left(null, observed - NEGLIGIBLE)
    return _Test(as_extreme / len(null), null[-math.ceil(ALPHA * len(null))])


def _every_signed_sum(sizes: Sequence[float]) -> list[float]:
    sums = [0.0]
    for size in sizes:
        sums = [each + size for each in sums] + [each - size for each in sums]
    return sums


def _drawn_signed_sums(sizes: Sequence[float]) -> Iterable[float]:
    """Only the largest sizes are flipped one by one, eight to a random byte.

    None of the others can dominate the sum, so theirs is drawn as normal (Berry 1941), and the
    time does not grow with the number of cases.
    """
    generator = random.Random(_SEED)
    flipped, others = sizes[:_MOST_FLIPPED], sizes[_MOST_FLIPPED:]
    parts: list[Iterable[float]] = []
    for start in range(0, len(flipped), 8):
        table = _every_signed_sum(flipped[start : start + 8])
        table *= 256 // len(table)
        parts.append(map(table.__getitem__, generator.randbytes(_DRAWS)))
    if others:
        spread = math.hypot(*others)
        parts.append([generator.gauss(0, spread) for _ in range(_DRAWS)])
    return map(sum, zip(*parts, strict=True))


def _adjusted_interval(sizes: Sequence[float], net: float, count: int) -> Interval:
    """Bonett and Price (2012): a Wald interval after adding one full gain and one full loss.

    Those two keep it wide where cases are few or all alike. `net` is not negative.
    """
    span = max(1.0, sizes[0]) if sizes else 1.0
    padded = count + 2
    centre = net / padded
    mean_square = (math.fsum(size * size for size in sizes) + 2 * span * span) / padded
    reach = _Z * math.sqrt((mean_square - centre * centre) / padded)
    return max(-span, centre - reach), min(span, centre + reach)
