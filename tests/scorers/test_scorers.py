import asyncio
import math
import sys
import threading
from decimal import Decimal

import numpy as np
import pytest

from pytest_cefeval.cases import Case
from pytest_cefeval.config import Project
from pytest_cefeval.errors import InputError
from pytest_cefeval.redaction import redact_record
from pytest_cefeval.results.keys import RunId
from pytest_cefeval.results.records import RunMetrics, RunRecord
from pytest_cefeval.results.traces import Message, ModelCall, Part
from pytest_cefeval.runner.run import Parent, Run
from pytest_cefeval.scorers.grader import Grader
from pytest_cefeval.scoring.score import (
    ASSERTION_SCORER,
    CUSTOM_SCORER,
    LIMIT_SCORER,
    Score,
    is_scorer_failure,
)
from pytest_cefeval.targets.protocol import Unavailable


def graded(grader, case=None, run=None, **fields):
    record = RunRecord(case_id="a", **{"status": "completed", "output": {"n": [1]}, **fields})
    grader.grade(case or Case("a", {"q": 1}, {"n": [1]}), record, run or Run(RunId("a", 1)))
    assert RunRecord.decode(record.encode()) == record
    return record


def scored_by(scorer, timeout_s=30):
    record = graded(Grader(scorers={"mine": scorer}, timeout_s=timeout_s))
    assert (record.status, record.output) == ("completed", {"n": [1]})
    assert (record.scores[1].scorer, record.scores[1].key) == (CUSTOM_SCORER, "mine")
    assert record.passed is (record.scores[1].passed is not False)
    return record.scores[1]


def test_a_case_limit_replaces_the_headers_and_a_breach_does_not_fail():
    case = Case("a", {}, {"n": [1]}, limits={"maxTokens": 1})
    grader = Grader(header_limits={"maxTokens": 9, "maxSteps": 9})
    record = graded(grader, case, metrics=RunMetrics(tokens=5, steps=5))
    verdicts = {score.key: score.passed for score in record.scores}
    assert verdicts == {"n": True, "maxTokens": False, "maxSteps": True}
    assert record.passed is True


def test_with_nothing_judged_a_run_is_unscored_unless_it_failed():
    assert graded(Grader(), Case("a", {})).passed is None
    assert graded(Grader(result_fields={"other": "any"})).passed is None
    assert graded(Grader(), Case("a", {}), status="failed").passed is False


def test_a_run_that_timed_out_is_scored_on_its_limits_only():
    grader = Grader(header_limits={"maxDurationMs": 1}, scorers={"mine": lambda case, output: True})
    record = graded(grader, status="timeout", output=None, metrics=RunMetrics(duration_ms=2))
    assert [(score.scorer, score.passed) for score in record.scores] == [(LIMIT_SCORER, False)]


def test_grading_again_keeps_only_assertions():
    assertion = Score(False, scorer=ASSERTION_SCORER, key="test_it")
    record = graded(Grader(), scores=[Score(True, key="old"), assertion])
    assert [score.key for score in record.scores] == ["n", "test_it"]
    assert record.passed is False


@pytest.mark.parametrize(
    ("returned", "passed", "value"),
    [
        (True, True, None),
        (False, False, None),
        (0.5, True, 0.5),
        (0.49, False, 0.49),
        (1, True, 1),
        (np.True_, True, None),
        (np.float32(0.25), False, 0.25),
        (Score(True, value=0.1, key="other", scorer=LIMIT_SCORER), True, 0.1),
        (Score(None, "does not apply"), None, None),
        (None, None, None),
        ({}, None, None),
        (1.5, None, 1.5),
        (-1, None, -1),
        (Decimal("0.75"), True, 0.75),
        (Score(None, value=0.1), None, 0.1),
        (Score(False, value=7), False, 7),
    ],
)
def test_what_a_scorer_may_return(returned, passed, value):
    async def later(case, output):
        await asyncio.sleep(0)
        return returned

    for scorer in (lambda case, output: returned, later):
        score = scored_by(scorer)
        assert (score.passed, score.value) == (passed, value)
        assert not is_scorer_failure(score)


@pytest.mark.parametrize(
    "junk",
    ["yes", float("nan"), -math.inf, [True], Score("no"), Score(True, value=math.inf)],
    ids=str,
)
def test_junk_never_passes(junk):
    score = scored_by(lambda case, output: junk)
    assert score.passed is False
    assert score.reason.startswith("scorer returned ")
    assert is_scorer_failure(score)


def test_a_mapping_is_one_score_for_each_key():
    returned = {"a": True, "b": 12, "c": None, "d": Score(False, "why"), "e": {"f": 1}}
    scores = graded(Grader(scorers={"mine": lambda case, output: returned})).scores[1:]
    assert [(score.key, score.passed, score.value) for score in scores] == [
        ("mine.a", True, None),
        ("mine.b", None, 12),
        ("mine.c", None, None),
        ("mine.d", False, None),
        ("mine.e", False, None),
    ]


def run_that_called(*tools, step="call"):
    run = Run(RunId("a", 1), Parent(params={"model": "small"}))
    parts = [Part(type="tool_call", name=name, arguments={}) for name in tools]
    run.trace.calls.append(ModelCall(step=step, output=[Message(role="assistant", parts=parts)]))
    return run


def test_a_third_parameter_gets_a_copy_of_the_run_unless_it_is_the_scorers_own():
    seen = []

    def third(case, output, anything):
        seen.append((anything.tool_calls, anything.metrics.tokens, anything.params))
        anything.trace.calls.clear()
        anything.metrics.tokens = 0

    scorers = {
        "third": third,
        "named": lambda case, output, scale=1, *, run=None: third(case, output, run),
        "own": lambda case, output, threshold=0.5: seen.append(threshold),
    }
    graded(Grader(scorers=scorers), run=run_that_called("find"), metrics=RunMetrics(tokens=5))
    shown = ([{"name": "find", "arguments": {}}], 5, {"model": "small"})
    assert seen == [shown, shown, 0.5]


@pytest.mark.parametrize(
    ("output", "tokens", "passed", "is_fault"),
    [
        ({}, None, True, False),
        ({}, 5, False, True),
        ({"@tools": [{"name": "rm"}]}, 5, False, False),
    ],
)
def test_a_scorer_is_not_told_that_unseen_calls_used_no_tool(output, tokens, passed, is_fault):
    grader = Grader(scorers={"no_tools": lambda case, output, run: not run.tool_calls})
    record = graded(grader, Case("a", 1), output=output, metrics=RunMetrics(tokens=tokens))
    assert (record.passed, record.fault is not None) == (passed, is_fault)


def test_tools_are_judged_by_the_targets_calls_and_with_none_the_run_is_a_fault():
    case = Case("a", {}, {"@tools": {"$not": {"$contains": {"name": "close"}}}})
    for tools, passed in [((), True), (("find", "close"), False)]:
        record = graded(Grader(), case, run_that_called(*tools))
        assert (record.passed, record.fault) == (passed, None)
    for run in (None, run_that_called(step="score")):
        record = graded(Grader(), case, run)
        assert (record.passed, record.scores[0].passed) == (False, None)
        assert "its tool calls are unknown" in record.fault


def test_a_scorer_whose_service_is_down_makes_a_fault():
    def remote(case, output):
        raise Unavailable("the index is down")

    record = graded(Grader(scorers={"remote": remote}))
    assert (record.passed, record.scores[1].passed) == (False, None)
    assert record.fault == "remote: the index is down"


def test_redaction_changes_no_verdict_when_a_stored_output_is_scored_again(monkeypatch):
    monkeypatch.setenv("LEAKED_KEY", "leaked-0123456789")
    case = Case("a", {}, {"reply": {"$not": {"$contains": "leaked-"}}, "n": 1})
    scorers = {"tight": lambda case, output: "leaked-" not in output["reply"]}
    first = graded(Grader(scorers=scorers), case, output={"reply": "leaked-0123456789", "n": 1})
    assert [score.passed for score in first.scores] == [False, True, False]

    def again(grader, case):
        stored = redact_record(first)
        grader.grade(case, stored, Run(RunId("a", 1)))
        return [score.passed for score in stored.scores], stored.fault

    assert again(Grader(), case) == ([False, True], None)
    assert again(Grader(), Case("a", {}, {"n": 2})) == ([False], None)
    verdicts, fault = again(Grader(), Case("a", {}, {"reply": {"$not": {"$regex": "leaked"}}}))
    assert (verdicts, "so reply cannot be scored again" in fault) == ([None], True)
    verdicts, fault = again(Grader(scorers=scorers), Case("a", {}))
    assert (verdicts, "so tight cannot be scored again" in fault) == ([False], True)


def test_whatever_a_score_holds_can_be_stored():
    loop = []
    loop.append(loop)
    score = scored_by(lambda case, output: Score(True, "\ud800", expected=loop, actual={1, 2}))
    assert (score.passed, score.actual) == (True, "{1, 2}")
    assert scored_by(lambda case, output: Score(False, actual=output)).actual == {"n": [1]}


@pytest.mark.parametrize(
    ("scorer", "reason"),
    [
        (lambda case, output: output["x"], "scorer raised KeyError: 'x'"),
        (lambda case, output: sys.exit(0), "scorer raised SystemExit: 0"),
    ],
)
def test_a_scorer_that_raises(scorer, reason):
    assert scored_by(scorer) == Score(False, reason, key="mine")


def test_a_scorer_that_hangs():
    released = threading.Event()

    async def sleeps(case, output):
        await asyncio.sleep(600)

    for scorer in (lambda case, output: released.wait(), sleeps):
        assert scored_by(scorer, 0.05) == Score(False, "scorer timed out after 0.05 s", key="mine")
    released.set()
    assert scored_by(lambda case, output: 0.1).value == 0.1


def test_a_scorer_alters_only_its_own_copies():
    def meddles(case, output):
        untouched = (case.input, case.expected, output) == ({"q": 1}, {"n": [1]}, {"n": [1]})
        for value in (case.input, case.expected["n"], output["n"]):
            value.clear()
        return untouched

    case = Case("a", {"q": 1}, {"n": [1]})
    record = graded(Grader(scorers={"first": meddles, "second": meddles}), case)
    assert (record.passed, record.output) == (True, {"n": [1]})
    assert case == Case("a", {"q": 1}, {"n": [1]})


def configured(sandbox, monkeypatch, *scorers):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delitem(sys.modules, "own_scorers", raising=False)
    sandbox.write("own_scorers.py", "tone = lambda case, output: True\nnarrow = lambda output: 1\n")
    sandbox.write("pyproject.toml", f"[tool.cefeval.workflows.w]\nscorers = {list(scorers)}\n")
    return Project.find(sandbox.root)


def test_scorers_from_config_and_from_python(sandbox, monkeypatch):
    def brief(case, output):
        return False

    project = configured(sandbox, monkeypatch, "own_scorers:tone")
    grader = Grader.from_config(project, "w", scorers=[brief])
    assert grader.names == ["brief", "tone"]
    assert [score.passed for score in graded(grader).scores] == [True, True, False]


def test_every_bad_scorer_is_reported_at_once(sandbox, monkeypatch):
    names = ["own_scorers:gone", "own_scorers:tone", "own_scorers:tone", "own_scorers:narrow"]
    with pytest.raises(InputError) as raised:
        Grader.from_config(configured(sandbox, monkeypatch, *names), "w")
    gone, twice, narrow = raised.value.problems
    assert "pyproject.toml:2: cannot import 'own_scorers:gone'" in gone
    assert twice.endswith("two scorers are named 'tone'")
    assert "scorer 'narrow' must be a function of (case, output)" in narrow
