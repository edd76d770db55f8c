"""Live progress: its words, the line in a real pseudo-terminal, and pytest's own count."""

import json
import os
import pty
import re
import select
import subprocess
import sys

import pytest

from pytest_cefeval.plugin.progress import Tally
from tests.support.results import cell, number, run
from tests.viewer.support import write_tickets

SLOW_FIRST = """
    import os, time
    from pytest_cefeval import Outcome

    def target(input):
        while input["number"] == 0 and not os.path.exists("go-on"):
            time.sleep(0.01)
        return Outcome({"label": "account"}, cost=0.5)
"""
ARGUMENTS = ["--cef-dataset", "tickets.jsonl", "--cef-target", "app:target"]
ALL_BUT_THE_FIRST = "11/12 runs, 27.3% passed, $5.50"


def tally_of(records, total, replayed=0):
    """One record ends each second."""
    tally = Tally(started=0)
    tally.total = total
    for at, record in enumerate(records):
        tally.add(record, at + 0.5, replayed=at < replayed)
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
    assert tally.line(4, waiting=3) == (
        "4/1,204 runs, 25.0% passed, $1.75, 20 min left, 3 waiting on a rate limit, "
        "1 error, 1 fault"
    )


def test_a_suite_shows_its_mean_composite():
    cells = [cell("f", "m", 0.9, passed=None), cell("g", "m", 0, status="timeout")]
    assert tally_of(cells, 2).line(2) == "2/2 runs, composite 0.450, 1 error"


def test_replayed_runs_do_not_shorten_the_time_left():
    assert "left" not in tally_of([run("a")] * 10, 20, replayed=10).line(10)
    assert tally_of([run("a")] * 10, 20).line(10) == "10/20 runs, 10 s left"


def test_with_no_verdict_it_shows_one_numeric_score_by_name():
    records = [run("a", number("words", 30), number("length", 100)), run("b", number("words", 2))]
    assert tally_of(records, 2).line(2) == "2/2 runs, length 100.000"


@pytest.fixture
def slow_first(sandbox):
    write_tickets(sandbox.root)
    sandbox.write("app.py", SLOW_FIRST)
    return sandbox


@pytest.mark.parametrize("workers", ["0", "2"])
def test_a_terminal_counts_the_runs_that_finish_behind_a_slow_one(slow_first, workers):
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "pytest", *ARGUMENTS, "-n", workers]
    env = slow_first.env | {"TERM": "xterm", "CI": ""}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    shown = b""

    def read_until(text):
        nonlocal shown
        while text.encode() not in shown:
            assert select.select([screen], [], [], 120)[0], shown
            shown += os.read(screen, 65536)

    with subprocess.Popen(command, cwd=slow_first.root, env=env, **streams):
        os.close(terminal)
        try:
            read_until(ALL_BUT_THE_FIRST)
        finally:
            slow_first.write("go-on", "")
        read_until("store: ")
    os.close(screen)
    before_the_summary = shown.partition(b" evals ")[0]
    assert before_the_summary.rindex(b"\x1b[J") > before_the_summary.rindex(b"/12 runs")


def test_a_log_gets_plain_lines_on_standard_error(slow_first):
    sooner = "from pytest_cefeval.plugin import progress; progress._LOG_PACE = (0.1, 0.1)"
    slow_first.write("conftest.py", sooner)
    process = slow_first.start("pytest_cefeval", "run", "tickets.jsonl", "--target", "app:target")
    try:
        assert any(line.startswith(f"cefeval: {ALL_BUT_THE_FIRST}") for line in process.stderr)
    finally:
        slow_first.write("go-on", "")
    assert "\x1b" not in slow_first.finish(process).expect().text


@pytest.mark.parametrize("workers", ["0", "1"])
def test_pytest_calls_neither_a_fault_missed_nor_an_unscored_run_passed(sandbox, workers):
    target = """
        from pytest_cefeval import Unavailable

        def target(input):
            if input == "down":
                raise Unavailable("no provider")
            return input
    """
    sandbox.write("app.py", target)
    cases = [{"input": given, "expected": {"output": "a"}} for given in ("a", "b", "down")]
    sandbox.write("tickets.jsonl", "\n".join(map(json.dumps, [*cases, {"input": "c"}])))
    last = sandbox.pytest(*ARGUMENTS, "-n", workers).expect().out.splitlines()[-1]
    assert set(re.findall(r"1 (\w+)", last.partition(" in ")[0])) == {
        *("passed", "missed", "faulted", "unscored")
    }
