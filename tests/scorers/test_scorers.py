import asyncio
import sys
import threading

import numpy as np
import pytest

from pytest_cefeval.cases import Case
from pytest_cefeval.config import Project
from pytest_cefeval.errors import InputError
from pytest_cefeval.results.keys import RunId
from pytest_cefeval.results.records import RunMetrics, RunRecord
from pytest_cefeval.runner.run import Run
from pytest_cefeval.scorers.grader import Grader
from pytest_cefeval.scoring.score import ASSERTION_SCORER, CUSTOM_SCORER, LIMIT_SCORER, Score


def graded(grader, case=None, **fields):
    record = RunRecord(case_id="a", **{"status": "completed", "output": {"n": [1]}, **fields})
    grader.grade(case or Case("a", {"q": 1}, {"n": [1]}), record, Run(RunId("a", 1)))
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
    grader = Grader({"maxDurationMs": 1}, scorers={"mine": lambda case, output: True})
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
    ],
)
def test_what_a_scorer_may_return(returned, passed, value):
    async def later(case, output):
        await asyncio.sleep(0)
        return returned

    for scorer in (lambda case, output: returned, later):
        score = scored_by(scorer)
        assert (score.passed, score.value) == (passed, value)


@pytest.mark.parametrize(
    "junk", [None, "yes", 1.5, -1, float("nan"), [True], Score("no"), Score(True, value=7)], ids=str
)
def test_junk_never_passes(junk):
    score = scored_by(lambda case, output: junk)
    assert score.passed is False
    assert score.reason.startswith("scorer returned ")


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
    assert narrow.endswith("scorer 'narrow' must be a function of (case, output)")
