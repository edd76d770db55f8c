"""Work that was paid for is kept, counted, and never blamed for what happened to its process."""

import os
import signal

import pytest

from tests.support.evals import case, cases
from tests.support.sandbox import wait_until

NAMED = ("--cef-experiment", "e")
WITH_A_SLOW_SCORER = 'target = "app:run"\nscorers = ["app:held_scorer"]'


@pytest.mark.parametrize(
    ("number", "args"),
    [
        (signal.SIGKILL, ()),
        (signal.SIGKILL, ("-n", "2")),
        (signal.SIGTERM, ()),
        (signal.SIGINT, ("--cef-concurrency", "1")),
    ],
)
def test_a_signal_during_scoring_does_not_cost_the_call(evals, number, args):
    evals.configure("interrupt-grace-ms = 100", WITH_A_SLOW_SCORER)
    evals.dataset(cases(4, cost=1))
    scoring = evals.write("scoring.log", "")
    process = evals.start_run(*NAMED, *args)
    wait_until(lambda: len(scoring.read_text().split()) == (1 if "1" in args else 4))
    os.killpg(process.pid, number)
    evals.finish(process)
    assert {record["pass"] for record in evals.records().values()} == {False}
    evals.release()
    evals.run(*NAMED, *args).expect()
    summary = evals.meta()["summary"]
    assert (len(evals.calls()), summary["passed"], summary["paidCost"]) == (4, 4, 4)


def test_kills_from_outside_never_make_a_slow_case_a_miss(evals):
    evals.dataset([case("slow", hold=True)])
    for calls in (1, 2, 3):
        process = evals.start_run(*NAMED)
        evals.wait_for(calls=calls)
        evals.kill(process)
    # Since it may be what kills the process, this attempt gets to its end without it.
    assert "resume with" in evals.run(*NAMED).expect().out
    assert (evals.meta()["summary"]["faults"], len(evals.calls())) == (1, 3)
    evals.release()
    evals.run(*NAMED).expect()
    assert (evals.meta()["summary"]["passed"], len(evals.calls())) == (1, 4)


def test_failures_that_paid_count_against_the_budget(evals):
    evals.dataset(cases(30, do="fail_after_paying"))
    evals.run("--cef-max-cost", "5").expect()
    assert (len(evals.calls()), evals.meta()["summary"]["paidCost"]) == (5, 5)


def test_timed_out_calls_do_not_pile_up_and_their_late_costs_count(evals):
    evals.dataset(cases(8, sleep=0.5, cost=1))
    evals.run("--cef-timeout-ms", "50", "--cef-concurrency", "2").expect()
    assert {record["status"] for record in evals.records().values()} == {"timeout"}
    assert (evals.most_in_flight() <= 4, evals.meta()["summary"]["paidCost"]) == (True, 8)


def test_the_timeout_option_limits_a_scorer(evals):
    evals.configure("interrupt-grace-ms = 100", WITH_A_SLOW_SCORER)
    evals.dataset(cases(1))
    evals.run("--cef-timeout-ms", "300").expect()
    record = evals.records()["c00.1"]
    assert record["pass"] is False
    assert "timed out" in record["scores"][-1]["reason"]


def test_a_few_cases_that_all_error_fail_the_regression_gate(evals):
    evals.dataset(cases(3))
    evals.run("--cef-experiment", "old").expect()
    gated = ("--cef-baseline", "old", "--cef-fail-on-regression")
    assert "GATE FAILED" in evals.run(*gated, "--cef-target", "app:by_skill").expect(1).out


@pytest.mark.parametrize("workers", ["0", "2"])
def test_one_budget_covers_all_the_datasets_of_a_command(evals, workers):
    for name in "def":
        evals.dataset(cases(10, cost=1), name)
    evals.pytest("--cef-dataset", "--cef-max-cost", "5", "-n", workers).expect()
    # Two workers may take the last dollar at the same moment.
    assert 5 <= len(evals.calls()) <= 5 + int(workers)
