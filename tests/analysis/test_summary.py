import random

import pytest

from pytest_cefeval.analysis.summary import summarize
from pytest_cefeval.cases import Case
from pytest_cefeval.scoring.score import LIMIT_SCORER, Score
from tests.support.results import cell, experiment, field, run, scored, verdicts


def test_the_stored_keys():
    stored = verdicts("ppppppppfu").meta.summary.model_dump(mode="json")
    counts = {"runs": 10, "passed": 8, "failed": 1, "unscored": 1, "errors": 0, "breaches": 0}
    assert counts.items() <= stored.items()
    assert stored["passRate"] == 8 / 9
    assert stored["passRateInterval"] == pytest.approx([0.565, 0.98], abs=0.001)
    assert stored["fields"] == {
        "label": {"passed": 8, "failed": 1, "notApplicable": 0, "rate": 8 / 9}
    }


@pytest.mark.parametrize("letters", ["", "uu"])
def test_nothing_judged_has_no_rate(letters):
    summary = verdicts(letters).meta.summary
    assert (summary.pass_rate, summary.pass_rate_interval) == (None, None)


def test_errors_fail_whatever_their_record_says():
    runs = [run("a", status="failed", passed=None), run("b", True, status="timeout", passed=True)]
    summary = experiment(runs).meta.summary
    assert (summary.failed, summary.errors, summary.timeouts, summary.pass_rate) == (2, 2, 1, 0)


def test_a_breach_is_neither_a_field_nor_a_failure():
    breach = Score(False, scorer=LIMIT_SCORER, key="maxCost")
    summary = experiment([run("a", True, breach, field("gone", None))]).meta.summary
    assert (summary.passed, summary.breaches, list(summary.fields)) == (1, 1, ["gone", "label"])
    assert (summary.fields["gone"].not_applicable, summary.fields["gone"].rate) == (1, None)


def test_a_scorer_named_like_a_field_is_counted_apart():
    fields = experiment([run("a", True, Score(False, key="label"))]).meta.summary.fields
    assert {name: each.rate for name, each in fields.items()} == {
        "label": 1,
        "label (eval/custom@1)": 0,
    }


def test_repeats_do_not_narrow_the_interval():
    once = verdicts("pppf")
    often = [run(r.case_id, r.passed, repeat=n) for r in once.runs for n in range(1, 21)]
    interval = experiment(often).meta.summary.pass_rate_interval
    assert interval == once.meta.summary.pass_rate_interval


def test_repeats_give_pass_at_k_and_the_flaky_cases():
    outcomes = {"sure": "ppp", "flaky": "pfp", "never": "fff", "unscored": "uuu"}
    runs = [
        run(name, *([letter == "p"] if letter != "u" else []), repeat=at)
        for name, letters in outcomes.items()
        for at, letter in enumerate(letters, 1)
    ]
    summary = experiment(runs).meta.summary
    assert (summary.k, summary.flaky, summary.cases) == (3, ["flaky"], 4)
    assert (summary.pass_at_k, summary.pass_all_k) == (2 / 3, 1 / 3)


def test_costs_are_kept_apart_and_unknown_is_not_zero():
    runs = [run("a", cost=0.5, judge_cost=0.125, tokens=7), run("b", cost=float("nan"))]
    summary = experiment(runs, superseded=[run("a", cost=2, judge_cost=1)]).meta.summary
    assert (summary.total_cost, summary.judge_cost, summary.superseded_cost) == (0.5, 0.125, 3)
    assert (summary.runs_without_cost, summary.total_tokens, summary.total_steps) == (1, 7, None)


def test_the_order_of_runs_changes_nothing():
    chance = random.Random(1)
    runs = [
        run(
            f"c{at % 40}",
            field(chance.choice("abcdef"), chance.random() < 0.7),
            repeat=at // 40 + 1,
            ms=chance.random(),
            cost=chance.random() * 10 ** chance.randint(-9, 3),
        )
        for at in range(200)
    ]
    results = experiment(runs)
    chance.shuffle(results.runs)
    assert summarize(results).model_dump_json() == results.meta.summary.model_dump_json()


def test_a_crashed_cell_and_a_fault_are_both_zero():
    results = experiment(
        [
            cell("one", "a/m", 1.0),
            cell("one", "a/m", 0.5, rep=2),
            cell("two", "a/m", 0.9, status="failed"),
            cell("three", "a/m", 0, status="failed", fault="grade raised"),
        ]
    )
    assert (results.meta.summary.composite, results.meta.summary.faults) == (0.25, 1)


def test_a_spreadsheets_booleans_are_labels_however_they_are_spelled():
    forms = [["TRUE", "true", True], ["FALSE", "false", False]]
    cases = [Case(f"c{at}", at, {"urgent": {"$oneOf": forms[at % 2]}}) for at in range(4)]
    urgent = scored(cases, lambda case: {"urgent": "TRUE"}).meta.summary.fields["urgent"]
    assert (urgent.macro_precision, urgent.macro_recall) == (0.25, 0.5)
