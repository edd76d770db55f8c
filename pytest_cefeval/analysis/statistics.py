"""Intervals and tests. Every function takes one number per case, never one per repeat."""

import itertools
import math
import random
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from statistics import NormalDist, stdev
from typing import NamedTuple, TypeGuard

ALPHA = 0.05
# The chance with which `cases_needed` would show a difference.
_POWER = 0.8

_MOST_ENUMERATED = 16
_MOST_FLIPPED = 256
_DRAWS = 19_999
_SEED = 0
# Averages that are equal on paper may differ in their last bits.
NEGLIGIBLE = 1e-9

Interval = tuple[float, float]


def _z(alpha: float = ALPHA) -> float:
    return NormalDist().inv_cdf(1 - alpha / 2)


def mean(values: Sequence[float]) -> float | None:
    """None of no values."""
    return math.fsum(values) / len(values) if values else None


def is_reported(value: float | None) -> TypeGuard[float]:
    """Not None, NaN, or what would overflow a sum."""
    return value is not None and abs(value) < 1e100


def reported(values: Iterable[float | None]) -> list[float]:
    """The values that are numbers to reckon with."""
    return [value for value in values if is_reported(value)]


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
    rate = min(1.0, max(0.0, rate))
    count = len(scores)
    z = _z()
    centre = count * rate + z**2 / 2
    reach = z * math.sqrt(count * rate * (1 - rate) + z**2 / 4)
    low, high = ((centre + side * reach) / (count + z**2) for side in (-1, 1))
    return (low if rate > 0 else 0.0), (high if rate < 1 else 1.0)


def mean_interval(scores: Sequence[float]) -> Interval | None:
    """Wilson's 95% interval for scores in 0..1; for others Student's, from four scores up."""
    if (bounded := wilson_interval(scores)) or len(scores) < 4:
        return bounded
    z = _z()
    freedom = len(scores) - 1
    # Fisher's (1925) expansion of the quantile of t, which is within 1% from three degrees up.
    quantile = (
        z
        + (z**3 + z) / (4 * freedom)
        + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)
        + (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / (384 * freedom**3)
    )
    centre = math.fsum(scores) / len(scores)
    reach = quantile * stdev(scores) / math.sqrt(len(scores))
    return centre - reach, centre + reach


def pass_at_k(runs: int, passes: int, k: int) -> float:
    """The chance that one of k runs passes: the unbiased estimator of Chen et al. (2021)."""
    return 1 - math.comb(runs - passes, k) / math.comb(runs, k)


def pass_all_k(runs: int, passes: int, k: int) -> float:
    """pass^k, the chance that all of k runs pass: the unbiased estimator of Yao et al. (2024)."""
    return math.comb(passes, k) / math.comb(runs, k)


class Paired(NamedTuple):
    """The mean of paired differences, and how sure it is."""

    delta: float
    interval: Interval
    p_value: float


class _Test(NamedTuple):
    p_value: float
    # The largest sum of differences, in either direction, that is not significant.
    critical: float


def paired_test(differences: Sequence[float], alpha: float = ALPHA) -> Paired:
    """The mean difference, its interval at the level `alpha`, and a two-sided p-value.

    The interval leaves out zero exactly when the p-value is below `alpha`.
    """
    span = max(map(abs, differences))
    if span > 1:  # What is negligible grows with the numbers.
        delta, (low, high), p_value = paired_test([each / span for each in differences], alpha)
        return Paired(delta * span, (low * span, high * span), p_value)
    moved = [difference for difference in differences if abs(difference) > NEGLIGIBLE]
    net = math.fsum(moved)
    if abs(net) <= NEGLIGIBLE:
        net = 0.0
    sizes = sorted(map(abs, moved), reverse=True)
    if not sizes:
        test = _Test(1.0, 0.0)
    elif sizes[0] - sizes[-1] <= NEGLIGIBLE:
        test = _sign_test(len(sizes), sizes[0], abs(net), alpha)
    else:
        test = _sign_flip_test(sizes, abs(net), alpha)

    count = len(differences)
    near, far = _adjusted_interval(sizes, abs(net), count, alpha)
    significant = test.p_value < alpha
    if significant != (near > 0):
        # The interval is approximate and the test is not, so the test's own bound stands.
        near = (abs(net) - test.critical) / count
        if not significant:
            near = min(near, 0.0)
    interval = (near, far) if net >= 0 else (-far, 0.0 - near)
    return Paired(net / count, interval, test.p_value)


def _sign_test(count: int, size: float, observed: float, alpha: float) -> _Test:
    """Every sign flip of equal differences. On pass/fail this is the exact McNemar (1947) test."""
    # Binomial(count, 1/2) from its middle outwards, relative to the middle, so nothing overflows.
    weights = [1.0]
    for minority in range(count // 2, 0, -1):
        weights.append(weights[-1] * minority / (count - minority + 1))
    if count % 2 == 0:
        weights[0] /= 2  # The two tails share the middle.
    tails = list(itertools.accumulate(reversed(weights)))
    p_value = tails[round((count - observed / size) / 2)] / tails[-1]
    least_minority = bisect_left(tails, alpha, key=lambda tail: tail / tails[-1])
    return _Test(float(f"{p_value:.12g}"), (count - 2 * least_minority) * size)


def _sign_flip_test(sizes: Sequence[float], observed: float, alpha: float) -> _Test:
    """Fisher's (1935) randomisation test. `sizes` descend."""
    if len(sizes) <= _MOST_ENUMERATED:
        sums = _every_signed_sum(sizes)
    else:
        # The observed signs count as a draw, which keeps the test valid (Phipson and Smyth 2010).
        sums = [observed, *_drawn_signed_sums(sizes)]
    null = sorted(map(abs, sums))
    as_extreme = len(null) - bisect_left(null, observed - NEGLIGIBLE)
    return _Test(as_extreme / len(null), null[-math.ceil(alpha * len(null))])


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


def _adjusted_interval(sizes: Sequence[float], net: float, count: int, alpha: float) -> Interval:
    """Bonett and Price (2012): a Wald interval after adding one full gain and one full loss.

    Those two keep it wide where cases are few or all alike. `net` is not negative.
    """
    padded = count + 2
    centre = net / padded
    mean_square = (math.fsum(size * size for size in sizes) + 2) / padded
    reach = _z(alpha) * math.sqrt((mean_square - centre * centre) / padded)
    return max(-1.0, centre - reach), min(1.0, centre + reach)


def cases_needed(differences: Sequence[float], alpha: float = ALPHA) -> int | None:
    """How many cases in all would show a difference like this one, four times in five.

    Connor's (1987) formula, with a correction for continuity. None if there is no difference.
    """
    count = len(differences)
    delta = abs(math.fsum(differences)) / count
    if delta <= NEGLIGIBLE:
        return None
    moved = [abs(each) for each in differences if abs(each) > NEGLIGIBLE]
    square = math.fsum(size * size for size in moved) / count
    spread = math.sqrt(max(0.0, square - delta * delta))
    normal = ((_z(alpha) * math.sqrt(square) + NormalDist().inv_cdf(_POWER) * spread) / delta) ** 2
    continuity = math.fsum(moved) / len(moved) / delta
    # However large the changes are, the test needs this many of them.
    fewest_changes = math.floor(math.log2(2 / alpha)) + 1
    return math.ceil(max(normal + continuity, fewest_changes * count / len(moved)))
