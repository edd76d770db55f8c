import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from pytest_cefeval.scoring.fields import expectation_problems, score_fields
from pytest_cefeval.scoring.regex import guard
from tests.support.sandbox import wait_until

# The look-ahead keeps it from the automaton, so it really backtracks.
RUNAWAY = "^(?=a)(a|a)*$"
NEEDS_A_HELPER = r"^(?!.*sorry).*\w+@\w+"


def score(pattern, text):
    return score_fields({"f": {"$regex": pattern}}, {"f": text})[0]


def helpers_of(pid=None):
    return [c for c in psutil.Process(pid).children() if "helper.py" in " ".join(c.cmdline())]


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("pattern", "text", "passed"),
    [
        ("^ok$", "ok\n", False),
        (r"^\w+$", "café", False),
        ("^.$", "🙂", False),
        ("^..$", "🙂", True),
        (r"[\ud800-\udbff]", "🙂", True),
        ("^🙂{2}$", "🙂🙂", False),
        ("^a.b$", "a\ud83db", True),
        (r"^[\0-\uffff]+$", "🙂é", True),
        (r"^\u{2}$", "uu", True),
        (r"^a(.|\1{2}.)$", "abbb", False),
        (r"(?<=\$\d+)\.\d\d", "$120.50", True),
        (r"^\d+(\.\d+)?$", "3.14", True),
        (r"^(\+|\*)+$", "+*", True),
        ("(?i:refund)", "REFUND", True),
        ("^(?s:a.b)$", "a\nb", True),
    ],
)
def test_verdicts(pattern, text, passed):
    assert score(pattern, text).passed is passed


@pytest.mark.parametrize("pattern", ["(x*)*", "(?:a|b+){2}", "((a)?b)+", "x" * 257, "🙂" * 129])
def test_an_unsafe_pattern_fails_its_field_but_is_not_malformed(pattern):
    assert score(pattern, pattern).reason.startswith("unsafe $regex refused: ")
    assert score(pattern, pattern).passed is False
    assert expectation_problems({"f": {"$regex": pattern}}) == []


def test_the_longest_pattern_allowed():
    assert score("x" * 256, "x" * 256).passed


def test_a_refusal_inside_contains_keeps_its_reason():
    [found] = score_fields({"f": {"$contains": {"$regex": "(a+)+"}}}, {"f": ["a"]})
    assert found.reason.startswith("unsafe $regex refused")


@pytest.mark.parametrize(
    ("pattern", "text"),
    [("^(a|a)*$", "a" * 200), (".*a.*b.*c$", "ab" * 50_000 + "c"), (r"\s+$", " " * 500_000)],
    ids=["exponential", "polynomial", "quadratic"],
)
def test_a_regular_pattern_gets_its_true_verdict_where_backtracking_would_not_end(pattern, text):
    assert score(pattern, text + "!").reason == "does not match the pattern"
    assert score(pattern, text).passed


def test_a_runaway_is_stopped_once_and_other_searches_go_on(monkeypatch):
    text = "a" * 60 + "!"
    with ThreadPoolExecutor(1) as pool:
        stuck = pool.submit(score, RUNAWAY, text)
        assert score(NEEDS_A_HELPER, "write to me@example " * 10).passed
        assert stuck.result().passed is False
    assert stuck.result().reason.startswith("runaway $regex stopped")
    assert score(RUNAWAY, "a" * 60).passed
    monkeypatch.delattr(guard, "_take_helper")
    assert score(RUNAWAY, text) == stuck.result()


def test_threads_each_get_their_own_answer():
    texts = [f"{'sorry' * (number % 2)} {'x' * 200}@y" for number in range(400)]
    with ThreadPoolExecutor(16) as pool:
        verdicts = [found.passed for found in pool.map(lambda t: score(NEEDS_A_HELPER, t), texts)]
    assert verdicts == [True, False] * 200


def test_waiting_for_the_processor_is_not_running_away():
    assert score(RUNAWAY, "a").passed
    slow = ThreadPoolExecutor(1)
    held = helpers_of()
    for helper in held:
        helper.suspend()
    found = slow.submit(score, RUNAWAY, "a" * 20 + "!")
    threading.Event().wait(guard.CPU_SECONDS * 1.3)
    assert not found.done()
    for helper in held:
        helper.resume()
    assert found.result().reason == "does not match the pattern"


def test_an_idle_helper_that_died_is_replaced():
    assert score(RUNAWAY, "a").passed
    for helper in helpers_of():
        helper.kill()
        wait_until(lambda helper=helper: is_gone(helper))
    assert score(RUNAWAY, "aa").passed


def test_a_busy_helper_dies_with_its_parent():
    script = f"""
from pytest_cefeval.scoring.regex import guard
guard.CPU_SECONDS = 120
guard.guarded_search({RUNAWAY!r}, "a" * 60 + "!")
"""
    with subprocess.Popen([sys.executable, "-c", script]) as parent:
        try:
            wait_until(lambda: any(h.cpu_times().user > 0.2 for h in helpers_of(parent.pid)))
            [helper] = helpers_of(parent.pid)
        finally:
            parent.kill()
    wait_until(lambda: is_gone(helper), seconds=20)
