"""Stopping early. benchmarks/stopping.py runs these simulations with many more seeds."""

import random
import statistics

import pytest

from pytest_cefeval.analysis.gates import gate_failures
from pytest_cefeval.analysis.ranking import rank
from pytest_cefeval.analysis.sequential import sequential_interval, sequential_test
from pytest_cefeval.analysis.stopping import Stopper, seeded_order, why_not_stoppable
from pytest_cefeval.analysis.summary import summarize
from pytest_cefeval.reports.terminal import closing_summary, leaderboard_lines
from pytest_cefeval.results.records import Experiment
from pytest_cefeval.scoring.score import Score
from tests.support.results import number, run
from tests.support.stopping import (
    against_baseline,
    baseline_of,
    drive,
    has_a_wrong_verdict,
    is_wrong,
    meta_of,
    numbered,
    race,
)


def always(*scores, **more):
    return lambda at, repeat: run(f"c{at}", *scores, repeat=repeat, **more)


@pytest.mark.parametrize(
    ("change", "flipping", "verdict", "most"),
    [(0.1, 0.14, "better", 0.1), (-0.05, 0.11, "worse", 0.2), (0, 0.08, "equivalent", 0.5)],
)
def test_calls_paid_for_and_the_verdict_read_later(change, flipping, verdict, most):
    trials = [against_baseline(seed, 3080, change, flipping) for seed in range(9)]
    assert statistics.median(each.share for each in trials) <= most
    verdicts = [each.comparison().verdict for each in trials]
    assert verdicts.count(verdict) >= 8
    for each, later in zip(trials, verdicts, strict=True):
        assert each.stopper.verdict("new") in (later, None)


def test_losing_variants_are_dropped():
    trials = [race(seed, 3080, [0.8, 0.9, 0.75, 0.8, 0.89, 0.7]) for seed in range(3)]
    assert statistics.median(each.share for each in trials) <= 0.5
    for trial in trials:
        standings = trial.leaderboard().standings
        assert {each.experiment for each in standings[:2]} == {"v1", "v4"}
        assert [(each.dropped, each.verdict) for each in standings[2:]] == [(True, "worse")] * 4
        assert trial.stopper.verdict(standings[1].experiment) in (standings[1].verdict, None)


@pytest.mark.parametrize(
    "trouble", [{}, {"sort": True}, {"repeats": 3}, {"slow_failures": True}], ids=str
)
def test_equal_sides_rarely_get_a_wrong_verdict(trouble):
    trials = [against_baseline(seed, 100, 0, 0.4, **trouble) for seed in range(60)]
    assert sum(is_wrong(each.comparison().verdict, 0) for each in trials) <= 3


def test_equal_variants_are_rarely_dropped():
    equal = [0.6] * 4
    trials = [race(seed, 100, equal) for seed in range(40)]
    assert sum(has_a_wrong_verdict(each.leaderboard(), equal) for each in trials) <= 2


def test_the_interval_holds_however_often_one_looks():
    chance = random.Random(0)
    missed = 0
    for _ in range(60):
        moves = chance.choices([-1, 0, 1], [0.1, 0.7, 0.2], k=400)
        looks = [sequential_test(moves[:count], 0.05).interval for count in range(20, 401, 40)]
        missed += not all(low <= 0.1 <= high for low, high in looks)
    assert missed <= 3


def test_a_rates_interval_after_stopping():
    low, high = sequential_interval([1] * 80 + [0] * 20)
    assert 0.6 < low < 0.711  # Wilson's is 0.711 to 0.867.
    assert 0.867 < high < 0.95
    assert sequential_interval([2, 3]) is None


def test_the_order_is_seeded_and_survives_new_cases():
    ids = list(numbered(50))
    order = seeded_order(ids, "a")
    assert order != ids
    assert order != seeded_order(ids, "b")
    assert [each for each in seeded_order([*ids[::-1], "new"], "a") if each != "new"] == order


def test_nothing_is_weighed_before_the_case_ahead_of_it():
    cases = numbered(200)
    baselines = {"new": baseline_of(cases, always(False))}
    stopper = Stopper([meta_of("new", cases)], cases, baselines, seed="s")
    slow, *quick = stopper.order[:32]
    for case_id in quick:
        stopper.add("new", run(case_id, True))
    assert (stopper.settled, stopper.decide("new", stopper.order[32])) == (False, "wait")
    stopper.leave_out("new", slow)
    assert (stopper.settled, stopper.decide("new", stopper.order[32])) == (True, "skip")
    assert stopper.reason("new") == "stopped early: better against old, settled by 10 cases"


def test_what_a_settled_experiment_reports():
    cases = numbered(1000)
    trial = drive(cases, {"new": always(False, cost=0.5)}, baseline_of(cases, always(True)))
    (results,) = trial.experiments
    results.meta = Experiment.decode(results.meta.model_dump_json().encode())
    summary, comparison = summarize(results), trial.comparison()
    assert (results.meta.status, comparison.verdict, comparison.compared_on) == (
        "settled",
        "worse",
        9,
    )
    assert summary.saved_runs == 1000 - summary.runs > 950
    assert summary.pass_rate_interval == sequential_interval([0] * summary.runs)
    text = "\n".join(line.text for line in closing_summary(results, comparison))
    assert f"saved {summary.saved_runs} calls and about ${summary.saved_runs / 2:.2f}" in text
    assert "one side only" not in text
    assert "worse than old" in gate_failures(results, comparison, None, True)[0]


def test_a_threshold_is_met_after_stopping_only_if_the_interval_clears_it():
    cases = numbered(1000)
    trial = drive(cases, {"new": always(True)}, baseline_of(cases, always(False)))
    (results,) = trial.experiments
    assert gate_failures(results, trial.comparison(), 0.5, True) == []
    assert "too few cases" in gate_failures(results, None, 0.99, False)[0]


def test_a_gain_in_one_score_waits_for_the_others():
    cases = numbered(3000)
    baseline = baseline_of(cases, always(False, number("tone", 0.9)))
    trial = drive(cases, {"new": always(True, number("tone", 0.8))}, baseline)
    comparison = trial.comparison()
    assert (comparison.accuracy.verdict, comparison.verdict) == ("better", "worse")
    assert trial.stopper.verdict("new") == "worse"


def test_faults_settle_nothing():
    cases = numbered(300)
    baseline = baseline_of(cases, always(True))
    trial = drive(cases, {"new": always(True, fault="no judge")}, baseline)
    assert (trial.share, trial.comparison().verdict) == (1, "inconclusive")


def test_the_last_look_finds_what_the_sequential_test_did_not():
    cases = numbered(8)
    trial = drive(cases, {"new": always(True)}, baseline_of(cases, always(False)))
    assert (trial.stopper.verdict("new"), trial.comparison().verdict) == (None, "better")


def test_variants_race_on_a_number_unless_it_is_unbounded():
    def variants(low):
        return {"a": always(number("grade", 0.9)), "b": always(number("grade", low))}

    def unbounded(low):
        return {"a": always(number("gain", 5)), "b": always(number("gain", low))}

    assert drive(numbered(500), variants(0.1)).share < 0.2
    whole = drive(numbered(100), unbounded(-5))
    assert (whole.share, whole.leaderboard().standings[1].verdict) == (1, "worse")


def test_equivalent_variants_stop_together():
    trial = drive(numbered(1000), {"a": always(True, cost=2), "b": always(True, cost=1)})
    board = trial.leaderboard()
    assert [(each.experiment, each.verdict) for each in board.standings] == [
        ("b", None),
        ("a", "equivalent"),
    ]
    text = "\n".join(line.text for line in leaderboard_lines(trial.experiments, board))
    assert "Equivalent to it, within 3.0 points: model=a." in text
    assert text.count("Stopped early") == 1


def test_what_cannot_work_is_said_beforehand():
    cases = numbered(3)
    one, two = [meta_of("a", cases)], [meta_of("a", cases), meta_of("b", cases)]

    def why(metas, *scores, margin=0.03, **more):
        baselines = {"a": baseline_of(cases, always(*scores))} if scores else {}
        return why_not_stoppable(metas, cases, baselines, margin=margin, **more)

    assert why(two) is why(one, True) is None
    assert "no baseline and only one variant" in why(one)
    assert "shard" in why(two, sharded=True)
    assert "margin" in why(two, margin=3)
    assert "length reaches 120" in why(one, number("length", 120))
    assert "suite" in why([Experiment(id="a", dataset="s", kind="suite")])
    unscored = {"a": baseline_of(cases, always())}
    assert "scored none" in why_not_stoppable(one, cases, unscored, margin=0.03)


def scoring(value):
    return lambda at, repeat: run(f"c{at}", number("similarity", value))


def test_a_race_is_decided_by_a_numeric_score_where_every_case_passes():
    trial = drive(numbered(600), {"small": scoring(0.55), "large": scoring(0.95)})
    assert [trial.stopper.verdict(name) for name in ("small", "large")] == ["worse", "better"]
    assert [(each.verdict, each.dropped) for each in trial.leaderboard().standings] == [
        (None, False),
        ("worse", True),
    ]
    assert trial.share < 1


def test_a_variant_is_not_last_for_having_lost_to_one_that_is_not_on_the_board():
    cases = numbered(600)
    good, _ = drive(
        cases, {"good": lambda at, _: run(f"c{at}", at % 5 > 0), "top": always(True)}
    ).experiments
    poor = baseline_of(cases, lambda at, _: run(f"c{at}", at % 5 == 0))
    assert good.meta.stopping["verdict"] == "worse"
    assert rank([poor, good]).standings[0].experiment == "good"


def test_a_lead_of_one_case_does_not_keep_a_variant_that_loses_on_another_score():
    cases = numbered(2000)
    first = cases[seeded_order(cases, "0")[0]].input

    def variant(value, missed):
        return lambda at, _: run(f"c{at}", at != missed, Score(None, key="tone", value=value))

    trial = drive(cases, {"a": variant(0.1, None), "b": variant(0.9, first)})
    assert (trial.stopper.verdict("a"), trial.leaderboard().standings[0].name) == (
        "worse",
        "model=b",
    )
    assert trial.share < 0.5
