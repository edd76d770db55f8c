import threading

import pytest

from tests.support.sandbox import wait_until


@pytest.fixture
def released():
    event = threading.Event()
    yield event
    event.set()


def test_exactly_the_width_is_in_flight(attempt):
    three, seen = threading.Barrier(3, timeout=60), []

    def target(_):
        three.wait()
        seen.append(len(made.executor.in_flight))
        three.wait()

    made = attempt(12, target)
    assert [record.passed for record in made.start(3).finish()] == [True] * 12
    assert set(seen) == {3}


def test_a_stop_starts_nothing_more_and_saves_what_is_in_flight(attempt):
    made = attempt(3, lambda _: made.executor.stop("enough"))
    made.start().finish()
    assert [run.not_run for run in made.runs] == [None, "enough", "enough"]
    assert len(made.stored()) == 1


def test_an_error_of_our_own_stops_the_runs_and_is_kept_once(attempt):
    made = attempt(5, scorer=lambda record: 1 / 0)
    made.start().finish()
    assert "ZeroDivisionError" in made.executor.error
    assert [record.awaits_scoring for record in made.stored()] == [True]


def test_calls_that_never_return_stop_the_runs_at_twice_the_width(attempt, released):
    calls = []
    made = attempt(9, lambda case: calls.append(case) or released.wait(), None, 0.05, patience_s=0)
    records = made.start(2).finish()
    assert [record and record.status for record in records] == ["timeout"] * 4 + [None] * 5
    assert "4 calls timed out and never returned" in made.runs[-1].not_run
    wait_until(lambda: len(calls) == 4)


def test_a_call_that_returns_late_makes_room_and_its_cost_is_kept(attempt, released):
    made = attempt(3, lambda case: case != "c2" and released.wait() and 2.5, None, 0.2).start()
    made.executor.wait(made.runs[1])
    assert not made.runs[2].is_over
    released.set()
    made.finish()
    wait_until(lambda: not made.executor.leftovers)
    late = {record.case_id: record.metrics.cost for record in made.stored("superseded")}
    assert (late["c0"], late["c1"]) == (2.5, 2.5)
    assert [record.status for record in made.stored()][:2] == ["timeout", "timeout"]


def test_providers_take_turns_when_only_one_may_run(attempt):
    order = []
    made = attempt(4, order.append, providers_at_once=1)
    for lane in (made.runs[::2], made.runs[1::2]):
        made.executor.start(lane, 1, for_provider=True)
    made.finish()
    assert order == ["c0", "c2", "c1", "c3"]
