"""Numeric scores, faults and tags, from the summary through the verdict to the gates."""

import random

import pytest
from scipy import stats
from sklearn.metrics import precision_recall_fscore_support

from pytest_cefeval.analysis.comparison import compare_results
from pytest_cefeval.analysis.confusion import confusions
from pytest_cefeval.analysis.gates import gate_failures, thresholds
from pytest_cefeval.analysis.runs import Scoresheet
from pytest_cefeval.analysis.summary import headline
from pytest_cefeval.cases import Case
from pytest_cefeval.errors import InputError
from pytest_cefeval.scoring.score import Score
from tests.support.results import (
    cell,
    equal_workflows,
    experiment,
    field,
    number,
    run,
    scored,
    verdicts,
)


def numbers(name, count=40, **values):
    scores = [number(key, value) for key, value in values.items()]
    return experiment([run(f"c{at}", *scores) for at in range(count)], name)


def test_a_number_that_falls_is_a_regression_though_every_case_passes():
    old, new = numbers("old", similarity=0.95), numbers("new", similarity=0.55)
    comparison = compare_results(old, new)
    stored = new.meta.summary.model_dump(mode="json")["fields"]["similarity"]
    assert (stored["mean"], stored["rate"]) == (pytest.approx(0.55), 1)
    shown = comparison.to_json()["scores"]["similarity"]
    assert [shown[key] for key in ("baseline", "candidate", "delta")] == pytest.approx(
        [0.95, 0.55, -0.4]
    )
    assert shown["pValue"] == pytest.approx(2 * 2 / 2**40)
    assert (shown["verdict"], comparison.verdict, comparison.delta) == ("worse", "worse", 0)
    assert "similarity 0.950 to 0.550" in gate_failures(new, comparison, None, True)[0]


@pytest.mark.parametrize(
    ("now", "verdict"),
    [((20, 20), "better"), ((20, 10), "better"), ((20, 5), "worse"), ((10, 10), "inconclusive")],
)
def test_one_worse_score_outweighs_a_better_one(now, verdict):
    comparison = compare_results(numbers("old", a=10, b=10), numbers("new", a=now[0], b=now[1]))
    assert (comparison.verdict, comparison.accuracy, comparison.measure) == (verdict, None, "a")


def test_a_new_scorer_is_not_compared():
    comparison = compare_results(numbers("old", a=0.9), numbers("new", a=0.9, b=-3))
    assert (list(comparison.scores), comparison.verdict) == (["a"], "inconclusive")


@pytest.mark.parametrize("count", [0, 10])
def test_equal_workflows_are_rarely_called_different_however_many_scores(count):
    sides = [equal_workflows(random.Random(seed), 11, count) for seed in range(200)]
    assert sum(compare_results(*each).verdict != "inconclusive" for each in sides) <= 10


@pytest.mark.parametrize("count", [4, 10, 200])
def test_the_interval_of_an_unbounded_mean_is_students(count):
    values = [random.Random(at).gauss(100, 20) for at in range(count)]
    results = experiment([run(f"c{at}", number("n", value)) for at, value in enumerate(values)])
    low, high = results.meta.summary.fields["n"].interval
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert high - low == pytest.approx(expected.high - expected.low, rel=0.01)
    assert high + low == pytest.approx(expected.high + expected.low)


@pytest.mark.parametrize("ending", [{"status": "failed"}, {"fault": "no judge"}])
@pytest.mark.parametrize(("values", "mean"), [((4, 8), 4), ((-4, -8), -20 / 3)])
def test_a_run_that_was_not_measured_never_raises_a_mean(ending, values, mean):
    runs = [run(f"c{value}", number("n", value)) for value in values]
    results = experiment([*runs, run("lost", **ending)])
    assert headline(results.meta, results.meta.summary)[:3] == ("n", True, pytest.approx(mean))


def test_a_fault_never_passes_whatever_its_record_says():
    runs = [run(f"c{at}", True, fault=f"judge: {at % 2}\nat {at}", passed=True) for at in range(5)]
    summary = experiment([*runs, run("fine", True)]).meta.summary
    assert (summary.passed, summary.failed, summary.faults) == (1, 5, 5)
    assert summary.fault_reasons == {"judge: 0": 3, "judge: 1": 2}
    assert summary.fields["label"].rate == summary.pass_rate


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [
        ("p" * 20, "x" * 20, "inconclusive"),
        ("x" * 20, "p" * 20, "inconclusive"),
        ("p" * 20, "f" * 10 + "x" * 10, "worse"),
        ("f" * 10 + "x" * 10, "p" * 20, "better"),
        ("f" * 7 + "x" * 7, "p" * 7 + "x" * 7, "inconclusive"),
        ("f" * 7 + "p" * 3, "p" * 7 + "x" * 3, "inconclusive"),
    ],
)
def test_a_verdict_must_hold_with_every_fault_against_it(before, after, verdict):
    comparison = compare_results(verdicts(before, "old"), verdicts(after))
    low, high = comparison.delta_interval
    assert comparison.verdict == verdict
    assert (low <= 0 <= high) == (comparison.p_value >= 0.05) == (verdict == "inconclusive")
    assert not set(comparison.faulted) & {*comparison.regressed, *comparison.fixed}


def test_a_fault_on_either_side_fails_a_gate_and_so_do_only_errors():
    def failures(before, after, under=None):
        results = verdicts(after)
        comparison = compare_results(verdicts(before, "old"), results)
        return " ".join(gate_failures(results, comparison, under, under is None))

    assert "1 run ended in a fault (the judge said 401)" in failures("pp", "px")
    assert "fault" in failures("pp", "px", under=0)
    assert "the baseline old has 1 fault" in failures("px", "pp")
    assert "every run errored" in failures("pp", "ee")
    assert failures("pp", "pe") == ""


def test_thresholds_by_key():
    cases = [Case(f"c{at}", at, {"label": "ab"[at % 2]}) for at in range(4)]
    results = scored(cases, lambda case: {"label": "a"})
    for each in results.runs:
        each.scores.append(number("length", -120))
    results = experiment(results.runs, cases=cases)
    results.meta.summary.metrics["mine"] = 3
    met = ["0.5", "accuracy=0.5", "label=0.5", "label.macroF1=0.33", "length=-120", "mine=3"]
    assert gate_failures(results, None, met, False) == []
    failed = gate_failures(results, None, ["length=-100", "lenght=1", "label.macroF1=0.5"], False)
    assert [each.removeprefix("fail-under: tickets: ") for each in failed] == [
        "length -120.000 is under -100.0",
        "it has no score or metric 'lenght' (did you mean 'length'?)",
        "label.macroF1 0.333 is under 0.5",
    ]


def test_thresholds_are_read_in_every_form():
    assert thresholds(None) == {}
    assert thresholds(0) == {"": 0}
    given = thresholds(["0.9", "a=b = -2", "0.8"])
    assert given == thresholds(given) == {"": 0.9, "a=b": -2}
    for bad in ("90", "nan", "a=", "a=inf", "high"):
        with pytest.raises(InputError, match="KEY=VALUE"):
            thresholds(bad)


def test_cells_that_nothing_judged_are_unscored():
    runs = [cell("f", "a/m", 0, passed=True), cell("g", "a/m", 1, field("solved", True))]
    summary = experiment(runs).meta.summary
    assert (summary.passed, summary.unscored) == (1, 1)


def test_six_models_on_one_fixture_are_one_piece_of_evidence():
    def suite(name, score):
        return experiment([cell("f", f"a/m{at}", score) for at in range(6)], name)

    comparison = compare_results(suite("old", 0), suite("new", 1))
    assert (comparison.verdict, comparison.p_value, comparison.fixtures) == ("inconclusive", 1, 1)


def test_each_contestant_has_its_own_change():
    def suite(name, **scores):
        return experiment([cell(f"f{n}", *each) for n in range(8) for each in scores.items()], name)

    changes = compare_results(suite("old", a=0.5, b=0.5), suite("new", a=0.25, b=0.5)).contestants
    assert {name: (each.delta, each.verdict) for name, each in changes.items()} == {
        "a (low)": (-0.25, "worse"),
        "b (low)": (0, "inconclusive"),
    }


def test_the_cases_asked_for_do_settle_such_a_difference():
    comparison = compare_results(verdicts("fffffp" + "p" * 34), verdicts("pppppf" + "p" * 34))
    chance = random.Random(0)
    needed = comparison.compared_on + comparison.more_cases
    flips = [chance.choices("+-=", [5, 1, 34], k=needed) for _ in range(300)]
    shown = [stats.binomtest(each.count("+"), needed - each.count("=")).pvalue for each in flips]
    assert 0.7 < sum(p < 0.05 for p in shown) / len(shown) < 0.9
    assert compare_results(verdicts("pf"), verdicts("fp")).more_cases is None


def test_scores_by_tag():
    tags = {"a": ["easy", "eu"], "b": ["eu"], "c": None}
    cases = [Case(name, 1, tags=own) for name, own in tags.items()]

    def side(name, b):
        runs = [run("a", number("n", 1)), run("b", number("n", b)), run("c", number("n", 0))]
        return experiment(runs, name, cases)

    new = side("new", 0.25)
    assert new.meta.summary.model_dump(mode="json")["tags"] == {
        "easy": {"cases": 1, "passed": 1, "failed": 0, "rate": 1, "means": {"n": 1}},
        "eu": {"cases": 2, "passed": 1, "failed": 1, "rate": 0.5, "means": {"n": 0.625}},
    }
    changes = compare_results(side("old", 1), new).tags
    assert {tag: each.delta for tag, each in changes.items()} == {"easy": 0, "eu": -0.5}


@pytest.mark.parametrize("seed", range(5))
def test_precision_recall_and_f1_are_scikit_learns(seed):
    chance = random.Random(seed)
    truth = chance.choices("abcde", [9, 5, 3, 1, 1], k=60)
    given = [label if chance.random() < 0.6 else chance.choice("abcz") for label in truth]
    cases = [Case(f"c{at}", at, {"label": label}) for at, label in enumerate(truth)]
    results = scored(cases, lambda case: {"label": given[case.input]})
    stored = results.meta.summary.model_dump(mode="json")["fields"]["label"]
    macro = precision_recall_fscore_support(truth, given, average="macro", zero_division=0)
    ours = [stored[key] for key in ("macroPrecision", "macroRecall", "macroF1")]
    assert ours == pytest.approx(macro[:3])
    confusion = confusions(results.runs, Scoresheet.of(results.runs, results.cases))["label"]
    each_label = precision_recall_fscore_support(truth, given, zero_division=0)
    for own, theirs in zip(
        zip(*confusion.by_label().values(), strict=True), each_label, strict=True
    ):
        assert own == pytest.approx(tuple(theirs))


def test_an_error_fails_the_fields_that_its_case_expects_and_no_others():
    cases = [Case(f"c{at}", at, {"label": "ab"[at % 2]}) for at in range(6)]
    cases[0].expected["urgent"] = True
    runs = scored(cases[:5], lambda case: case.expected).runs
    summary = experiment([*runs, run("c5", status="timeout")], cases=cases).meta.summary
    assert summary.fields["label"].rate == summary.pass_rate == 5 / 6
    assert summary.fields["label"].macro_recall == pytest.approx(5 / 6)
    assert (summary.fields["label"].macro_precision, summary.fields["urgent"].rate) == (1, 1)


def test_a_value_that_is_no_number_is_in_no_mean():
    runs = [run("a", Score(key="n", value=float("nan"))), run("b", number("n", 2))]
    assert experiment(runs).meta.summary.fields["n"].mean == 2


@pytest.mark.parametrize("broken", [30, 40])
@pytest.mark.parametrize("key", ["quality", "quality.polite"])
@pytest.mark.parametrize("passed", [True, None])
def test_an_output_that_makes_a_scorer_raise_is_lowest_in_all_its_scores(broken, key, passed):
    fine, raised = Score(passed, key=key, value=0.8), Score(False, "scorer raised X", key="quality")
    old = experiment([run(f"c{at}", True, fine) for at in range(40)], "old")
    new = experiment([run(f"c{at}", True, raised if at < broken else fine) for at in range(40)])
    comparison = compare_results(old, new)
    assert comparison.verdict == "worse"
    assert comparison.scores[key].candidate == pytest.approx(0.8 * (40 - broken) / 40)
    assert gate_failures(new, None, f"{key}=0.5", False)


def test_a_bare_false_from_a_numeric_scorer_is_0_in_its_mean():
    scores = [number("similarity", 0.9), Score(False, key="similarity")]
    made = experiment([run(f"c{at}", each) for at, each in enumerate(scores)])
    assert made.meta.summary.fields["similarity"].mean == 0.45


def test_a_baseline_with_no_sandbox_is_named():
    old = experiment([cell("f", "m", 1)], "old", settings={"sandbox": False})
    assert compare_results(old, experiment([cell("f", "m", 1)])).warnings == [
        "the baseline's agents ran with no sandbox"
    ]
