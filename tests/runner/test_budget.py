import pytest

from pytest_cefeval.errors import StoreError
from pytest_cefeval.results.records import RunMetrics, RunRecord
from pytest_cefeval.runner.budget import Budget
from pytest_cefeval.store.spool import SpooledStore

ACCOUNT = ("workflows/w/experiments/e/", 1)
OTHER = ("workflows/w/experiments/other/", 1)


def record(cost, status="completed"):
    return RunRecord(case_id="a", status=status, metrics=RunMetrics(cost=cost))


@pytest.fixture
def budget(opened):
    def make(limit, recorded=(), **options):
        made = Budget(limit, SpooledStore(opened), [ACCOUNT[0], OTHER[0]], **options)
        made.cover(ACCOUNT[0], recorded)
        return made

    return make


def spend(budget, records, account=ACCOUNT):
    """How many of the runs were allowed, and why the next was not."""
    for count, each in enumerate(records):
        if reason := budget.reserve(account, lambda: None):
            return count, reason
        budget.settle(account, each)
    return len(records), None


def test_runs_in_flight_count_at_what_a_run_has_cost(attempt, opened):
    calls = []
    made = attempt(
        60, lambda case: calls.append(case) or 1, budget=Budget(5, SpooledStore(opened), [])
    )
    made.start(32).finish()
    assert len(calls) == 5
    assert {run.not_run for run in made.runs} == {None, "the budget of $5 is used up"}


def test_failures_that_report_no_cost_count_at_the_mean(budget):
    assert spend(budget(5), [record(1), *[record(None, "failed")] * 9])[0] == 5


def test_with_no_cost_to_go_by_it_gives_up(budget):
    count, reason = spend(budget(5), [record(None, "failed")] * 9)
    assert (count, "3 runs failed and reported no cost" in reason) == (3, True)


def test_a_late_cost_takes_the_place_of_the_guess(budget):
    made = budget(5)
    spend(made, [record(1), record(None, "timeout")])
    made.add_late(ACCOUNT, 3)
    assert spend(made, [record(1)] * 9)[0] == 1


def test_earlier_records_and_other_variants_count(budget):
    made = budget(5, [record(2)])
    assert spend(made, [record(1)] * 2, OTHER) == (2, None)
    assert spend(made, [record(1)] * 9, (ACCOUNT[0], 2))[0] == 1


def go_away(store, monkeypatch):
    def fail(*_):
        raise StoreError("away")

    for method in ("list", "get", "put"):
        monkeypatch.setattr(store, method, fail)


@pytest.mark.parametrize("is_away", [False, True])
def test_workers_see_what_the_others_spend(budget, opened, monkeypatch, is_away):
    one, other = budget(5), budget(5)
    if is_away:
        go_away(opened.store, monkeypatch)
    assert spend(one, [record(1)] * 3) == (3, None)
    assert spend(other, [record(1)] * 9)[0] == 2


def test_a_shard_stops_while_it_cannot_see_the_others(budget, opened, monkeypatch):
    made = budget(5, is_shard=True)
    go_away(opened.store, monkeypatch)
    assert "the store, with other shards' costs, is away" in spend(made, [record(1)])[1]


def test_a_dear_experiment_in_flight_does_not_count_at_a_cheap_ones_mean(budget):
    made = budget(10)
    spend(made, [record(0.001)] * 50)
    spend(made, [record(5)], OTHER)
    assert made.reserve(OTHER, lambda: None) is None
    asked = iter([None, "it had to wait"])
    assert made.reserve(OTHER, lambda: next(asked)) == "it had to wait"
