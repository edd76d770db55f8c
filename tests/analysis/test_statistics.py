import itertools
import random

import numpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from pytest_cefeval.analysis.statistics import (
    paired_test,
    pass_all_k,
    pass_at_k,
    percentile,
    wilson_interval,
)


def flips(fixed, regressed, same=0):
    return [1.0] * fixed + [-1.0] * regressed + [0.0] * same


@pytest.mark.parametrize(("passes", "count"), [(8, 9), (0, 1), (0, 30), (30, 30), (2_500, 3_080)])
def test_wilson_agrees_with_scipy(passes, count):
    expected = stats.binomtest(passes, count).proportion_ci(method="wilson")
    assert wilson_interval([1] * passes + [0] * (count - passes)) == pytest.approx(tuple(expected))


def test_wilson_needs_scores_from_0_to_1():
    assert wilson_interval([]) is None
    assert wilson_interval([0.5, 7]) is None


def test_percentiles_agree_with_numpy():
    values = sorted(random.Random(at).expovariate(1) for at in range(37))
    for share in (0, 0.5, 0.95, 1):
        assert percentile(values, share) == pytest.approx(numpy.quantile(values, share))


def test_pass_at_k_is_the_share_of_all_draws():
    runs = [True, True, False, False, False]
    for k in range(1, 6):
        draws = list(itertools.combinations(runs, k))
        assert pass_at_k(5, 2, k) == pytest.approx(numpy.mean([any(draw) for draw in draws]))
        assert pass_all_k(5, 2, k) == pytest.approx(numpy.mean([all(draw) for draw in draws]))


def test_mcnemar_agrees_with_scipy():
    small = [pair for pair in itertools.product(range(16), repeat=2) if any(pair)]
    for fixed, regressed in [*small, (400, 470), (49_700, 50_300), (3, 900)]:
        expected = stats.binomtest(fixed, fixed + regressed).pvalue
        assert paired_test(flips(fixed, regressed, 7)).p_value == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(
    ("count", "tolerance"), [(5, 1e-12), (12, 1e-12), (60, 0.015), (900, 0.02)]
)
def test_sign_flip_agrees_with_scipy(count, tolerance):
    generator = random.Random(count)
    for shift in (0, 0.2 / count**0.5, -0.6 / count**0.5):
        differences = [generator.uniform(-0.5, 0.5) + shift for _ in range(count)]
        expected = stats.permutation_test(
            [differences],
            numpy.mean,
            permutation_type="samples",
            n_resamples=9999,
            batch=500,
            rng=1,
        )
        assert paired_test(differences).p_value == pytest.approx(expected.pvalue, abs=tolerance)


def test_sign_flip_counts_ties_in_thirds():
    differences = [1 - 2 / 3, 1 / 3, 2 / 3 - 1 / 3, 1 - 1 / 3, 1.0, -1 / 3, 2 / 3]
    whole = [round(each * 3) for each in differences]
    expected = stats.permutation_test([whole], numpy.sum, permutation_type="samples").pvalue
    assert paired_test(differences).p_value == pytest.approx(expected)


def test_the_result_depends_on_neither_order_nor_chance():
    differences = [random.Random(at).uniform(-0.4, 0.5) for at in range(300)]
    assert paired_test(differences) == paired_test(differences[::-1])


def test_no_difference_on_few_cases_is_not_certainty():
    low, high = paired_test([0.0] * 10).interval
    assert low == -high
    assert high > 0.2
    assert paired_test([0.0] * 1000).interval[1] < 0.005


def test_five_of_five_fixed_is_not_significant_but_six_is():
    five, six = paired_test(flips(5, 0)), paired_test(flips(6, 0))
    assert (five.p_value, six.p_value) == (0.0625, 0.03125)
    assert five.interval[0] <= 0 < six.interval[0] < 0.5


def check_consistent(differences):
    delta, (low, high), p_value = paired_test(differences)
    assert -1 <= low <= delta <= high <= 1
    assert (p_value < 0.05) == (low > 0 or high < 0)
    assert 0 <= p_value <= 1


def test_interval_and_mcnemar_never_disagree():
    for counts in itertools.product(range(25), range(25), (1, 20, 500)):
        check_consistent(flips(*counts))


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(
    st.lists(
        st.floats(-0.3, 1) | st.sampled_from([0, 1 / 3, 2 / 3, -1 / 3]), min_size=1, max_size=25
    ),
    st.sampled_from([1, -1, 0.01]),
)
def test_interval_and_sign_flip_never_disagree(differences, scale):
    check_consistent([each * scale for each in differences])


@pytest.mark.parametrize(
    ("cases", "repeats", "trials"), [(10, 1, 2000), (200, 1, 1000), (15, 3, 1000), (40, 5, 300)]
)
def test_equal_workflows_are_called_different_at_most_one_time_in_twenty(cases, repeats, trials):
    generator = numpy.random.default_rng(cases)
    called = 0
    for _ in range(trials):
        ease = generator.beta(1, 0.5, cases)
        first, second = generator.binomial(repeats, ease, (2, cases)) / repeats
        called += paired_test((second - first).tolist()).p_value < 0.05
    assert called / trials <= 0.05


def test_a_real_gain_is_found():
    generator = numpy.random.default_rng(0)
    gains = generator.binomial(1, 0.85, (200, 300)) - generator.binomial(1, 0.7, (200, 300))
    assert sum(paired_test(each.tolist()).interval[0] > 0 for each in gains) >= 190


@pytest.mark.parametrize("cases", [3, 10, 30])
@pytest.mark.parametrize(
    ("gain", "loss"), [(0, 0.02), (0.1, 0.1), (0.3, 0.05), (0.97, 0), (0.5, 0.4)]
)
def test_the_interval_covers_the_true_difference(cases, gain, loss):
    """Exactly: by the probability of every outcome."""
    chances = stats.multinomial(cases, [gain, loss, 1 - gain - loss])
    outcomes = [(a, b, cases - a - b) for a in range(cases + 1) for b in range(cases + 1 - a)]
    intervals = [paired_test(flips(*each)).interval for each in outcomes]
    covered = [low <= gain - loss <= high for low, high in intervals]
    assert chances.pmf(outcomes)[covered].sum() >= 0.93


@pytest.mark.parametrize("cases", [4, 8, 12])
@pytest.mark.parametrize(("before", "after"), [(0.5, 0.5), (0.6, 0.75), (0.2, 0.9), (0.99, 0.9)])
def test_the_interval_covers_a_difference_of_averages(cases, before, after):
    generator = numpy.random.default_rng(cases)
    averages = [generator.binomial(3, rate, (500, cases)) / 3 for rate in (before, after)]
    intervals = [paired_test(each.tolist()).interval for each in averages[1] - averages[0]]
    assert sum(low <= after - before <= high for low, high in intervals) >= 0.95 * 500
