import pytest

from pytest_cefeval.analysis.comparison import compare_results, compare_series
from pytest_cefeval.analysis.gates import gate_failures
from pytest_cefeval.cases import Case
from pytest_cefeval.errors import InputError
from pytest_cefeval.scoring.score import LIMIT_SCORER, Score
from tests.support.results import cell, experiment, field, number, run, verdicts


def compare(before, after, **meta):
    return compare_results(experiment(before, "old", **meta), experiment(after, "new", **meta))


def test_the_json():
    data = compare_results(verdicts("pppppppppu", "old"), verdicts("fppppppppu")).to_json()
    assert {
        "comparedOn": 9,
        "datasetDiff": {"added": [], "removed": [], "edited": []},
        "regressed": ["c00"],
        "fixed": [],
        "unjudged": ["c09"],
        "pValue": 1.0,
        "verdict": "inconclusive",
        "test": "mcnemar",
    }.items() <= data.items()
    assert [data["delta"], data["fields"]["label"]["delta"]] == pytest.approx([-1 / 9] * 2)
    assert data["deltaInterval"] == pytest.approx([-0.4, 0.2], abs=0.02)


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [
        ("ffffff", "pppppp", "better"),
        ("pppppp", "fffeee", "worse"),
        ("fffff", "ppppp", "inconclusive"),
    ],
)
def test_verdicts(before, after, verdict):
    assert compare_results(verdicts(before, "old"), verdicts(after)).verdict == verdict


def test_only_shared_cases_count():
    before = [run("same", True, cost=1), run("edited", True, cost=50), run("removed", True)]
    after = [run("same", True, cost=3), run("edited", False, case_sha256="x"), run("added", False)]
    data = compare(before, after).to_json()
    assert data["datasetDiff"] == {"added": ["added"], "removed": ["removed"], "edited": ["edited"]}
    assert (data["comparedOn"], data["regressed"], data["delta"]) == (1, [], 0)
    assert data["metrics"]["costPerRun"] == {"baseline": 1, "candidate": 3, "delta": 2}


def test_a_case_that_was_not_run_was_not_removed():
    cases = [Case("a", 1), Case("b", 2)]
    comparison = compare([run("a", True), run("b", True)], [run("a", True)], cases=cases)
    assert (comparison.not_run, comparison.dataset_diff.removed) == (["b"], [])


@pytest.mark.parametrize(
    ("now", "compared"), [({"y": 2.0, "x": 1}, 1), ({"x": True, "y": 2}, 0), ({"x": 1}, 0)]
)
def test_equal_cases_count_though_their_hashes_differ(now, compared):
    before = experiment([run("a", True)], "old", [Case("a", {"x": 1, "y": 2})])
    after = experiment([run("a", True, case_sha256="other")], "new", [Case("a", now)])
    assert compare_results(before, after).compared_on == compared


def test_records_without_hashes_pair_by_revision():
    before = [run(name, True, case_sha256=None, case_rev=1) for name in "ab"]
    comparison = compare(before, [run("a", True, case_rev=1), run("b", True, case_rev=2)])
    assert (comparison.compared_on, comparison.dataset_diff.edited) == (1, ["b"])


def test_only_scores_judged_on_both_sides_count():
    before = [
        run("new-scorer", True),
        run("now-n/a", True, field("gone", False)),
        run("breach", True),
        run("nothing-shared", True),
    ]
    after = [
        run("new-scorer", True, Score(False, key="tone")),
        run("now-n/a", True, field("gone", None)),
        run("breach", True, Score(False, scorer=LIMIT_SCORER, key="maxCost")),
        run("nothing-shared", field("other", False)),
    ]
    comparison = compare(before, after)
    assert (comparison.regressed, comparison.fixed, comparison.compared_on) == ([], [], 3)
    assert (list(comparison.fields), comparison.unjudged) == (["label"], ["nothing-shared"])


def test_a_run_that_errored_still_fails():
    comparison = compare_results(verdicts("pefe", "old"), verdicts("epee"))
    assert (comparison.regressed, comparison.fixed, comparison.compared_on) == (["c00"], ["c01"], 4)


def test_repeats_are_averaged_not_counted():
    before = [run("a", False, repeat=n) for n in range(1, 51)]
    comparison = compare(before, [run("a", n > 1, repeat=n) for n in range(1, 5)])
    assert (comparison.compared_on, comparison.delta, comparison.p_value) == (1, 0.75, 1)
    assert comparison.test == "sign-flip"


def test_suites_pair_cells_on_composite():
    before = [cell(f"f{at}", "a/m", 0.5, rep=rep) for at in range(8) for rep in (1, 2)]
    after = [cell(f"f{at}", "a/m", 0.6 + at / 100) for at in range(7)]
    comparison = compare(before, [*after, cell("f0", "b/m", 0)])
    assert (comparison.verdict, comparison.p_value) == ("better", 2 / 2**7)
    assert comparison.delta == pytest.approx(0.13)
    assert comparison.fixed[0] == "f6__a-m__low"
    assert comparison.dataset_diff.added == ["f0__b-m__low"]


def test_a_suite_and_a_dataset_cannot_be_compared():
    with pytest.raises(InputError, match="old ran a dataset and new a suite"):
        compare([run("a", True)], [cell("f", "a/m", 1)])


def test_a_doubtful_baseline_is_pointed_out():
    before = verdicts("p", "old", status="partial", settings={"weights": {"a": 1}})
    assert compare_results(before, verdicts("p")).warnings == [
        "the baseline is partial, not completed",
        "the two suites weigh their metrics differently",
    ]


def test_a_trend_judges_each_step():
    series = [verdicts(letter * 8, name) for name, letter in zip("abcd", "fppf", strict=True)]
    comparison = compare_series(series)
    assert [point.verdict for point in comparison.trend] == [
        None,
        "better",
        "inconclusive",
        "worse",
    ]
    assert [point.score for point in comparison.trend] == [0, 1, 1, 0]
    assert (comparison.baseline_id, comparison.candidate_id, comparison.delta) == ("a", "d", 0)


def gates(results, baseline=None, under=None, regression=False):
    comparison = baseline and compare_results(baseline, results)
    return "\n".join(gate_failures(results, comparison, under, regression))


def test_gates_are_opt_in():
    assert gates(verdicts("eeeeee", status="partial"), verdicts("pppppp", "old")) == ""


def test_fail_under():
    assert gates(verdicts("ppppf"), under=0.8) == ""
    assert "accuracy 0.66667 is under 0.6667" in gates(verdicts("ppf"), under=0.6667)
    suite = experiment([cell("a", "a/m", 0.1), cell("b", "a/m", 0.7)])
    assert gates(suite, under=0.4) == ""
    assert "mean composite 0.400 is under 0.5" in gates(suite, under=0.5)


def test_fail_on_regression_needs_the_verdict_worse():
    baseline = verdicts("pppppp", "old")
    assert gates(verdicts("fffffp"), baseline, regression=True) == ""
    assert "worse than old" in gates(verdicts("ffffff"), baseline, regression=True)


def test_a_gate_with_nothing_to_judge_fails_and_says_why():
    assert "no run was scored" in gates(verdicts("uu"), under=0)
    assert "no baseline" in gates(verdicts("p"), regression=True)
    assert "nothing to judge" in gates(verdicts("p"), verdicts("u", "old"), regression=True)
    cut_short = verdicts("pp", status="interrupted", planned_runs=9)
    failures = gates(cut_short, verdicts("pp", "old"), under=0, regression=True)
    assert failures.count("is interrupted (2 of 9 runs)") == 2
    damaged = verdicts("p")
    damaged.unreadable.append("a.1.json cannot be read")
    assert "could not be read" in gates(damaged, under=0)
    faulty = experiment([cell("a", "a/m", 1), cell("b", "a/m", 0, status="failed", fault="x")])
    assert "fault" in gates(faulty, under=0.5)


def test_a_score_that_one_side_lacks_is_named():
    before = experiment([run("a", True, number("tone", 0.9))], "old")
    after = experiment([run("a", True)], "new")
    assert compare_results(before, after).warnings == [
        "not compared, since only the baseline has it: tone"
    ]
