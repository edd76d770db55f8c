"""Live progress: its words, and the line itself in a real pseudo-terminal."""

from pytest_cefeval.plugin.progress import Finished, Tally
from tests.support.results import cell, run


def tally_of(records, total, replayed=0):
    """One record ends each second."""
    tally = Tally(started=0)
    tally.total = total
    for at, record in enumerate(records):
        tally.add(Finished.of(record, replayed=at < replayed), now=at + 0.5)
    return tally


def test_the_line_has_only_what_is_known():
    assert tally_of([], 600).line(1) == "0/600 runs"
    assert tally_of([run("a"), run("b")], 2).line(2) == "2/2 runs"


def test_errors_and_faults_count_against_the_score_and_in_the_spend():
    records = [
        run("a", True, cost=0.5, judge_cost=0.25),
        run("b", False, cost=0.5),
        run("c", status="timeout"),
        run("d", True, fault="the judge is down", cost=0.5),
    ]
    tally = tally_of(records, 1204)
    tally.waiting.update(gw0=2, gw1=1)
    assert tally.line(4) == (
        "4/1,204 runs, 25.0% passed, $1.75, 20 min left, 3 waiting on a rate limit, "
        "1 error, 1 fault"
    )


def test_a_suite_shows_its_mean_composite():
    cells = [cell("f", "m", 0.9, passed=None), cell("g", "m", 0, status="timeout")]
    assert tally_of(cells, 2).line(2) == "2/2 runs, mean 0.450, 1 error"


def test_replayed_runs_do_not_shorten_the_time_left():
    assert "left" not in tally_of([run("a")] * 10, 20, replayed=10).line(10)
    assert tally_of([run("a")] * 10, 20).line(10) == "10/20 runs, 10 s left"
