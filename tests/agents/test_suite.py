"""Loading and checking a suite."""

import pytest

from pytest_cefeval.agents.tasks import task_registry
from pytest_cefeval.errors import InputError
from pytest_cefeval.names import name_problem
from pytest_cefeval.runner.eval import Provider
from tests.support.suites import TidyTask, suite_toml, write_fixture

LISTED = {"models": {"p/sonnet": {"thinking": ["low"]}, "q/other": {}}}


def problems_of(bench, suite, **options):
    with pytest.raises(InputError) as raised:
        bench.load(suite=suite, **options)
    return [problem.removeprefix(f"{bench.root}/") for problem in raised.value.problems]


def test_every_problem_is_reported_with_its_line(bench):
    bench.task.metric_names = ("commits", "clean")
    suite = """\
task = "tidy"
agent = "shell"
models = ["p/sonet", 4, "p/sonnet", "q/other", "q/other"]
thinking = ["low", "high"]
fixtures = ["oen"]
reps = true
retries = -1
perProviderJob = 2
[weights]
claen = 0.5
commits = 0.498
[expected]
composite = {"$between" = [2, 1]}
comits = 1
"""
    expected = [
        ("3", "models.1: Input should be a valid string"),
        ("3", "unknown model 'p/sonet' (did you mean 'p/sonnet'?)"),
        ("3", "lists 'q/other' more than once"),
        ("4", "'p/sonnet' does not support thinking level 'high' (it supports low)"),
        ("5", "unknown fixture 'oen' (did you mean 'one'?)"),
        ("6", "reps: Input should be a valid integer"),
        ("7", "retries: Input should be greater than or equal to 0"),
        ("8", "(did you mean 'perProviderJobs'?)"),
        ("9", "weights sum to 0.998"),
        ("10", "weight 'claen' names no metric of task 'tidy' (did you mean 'clean'?)"),
        ("13", "$between"),
        ("14", "expected field 'comits' names no metric"),
    ]
    found = problems_of(bench, suite, agent=LISTED)
    for line, words in expected:
        assert [p for p in found if p.startswith(f"s.toml:{line}: ") and words in p], (words, found)
    assert len(found) == len(expected)


def test_unknown_tasks_and_agents_get_suggestions(bench):
    assert problems_of(bench, suite_toml(task="tidi", agent="claude")) == [
        "s.toml:1: unknown task 'tidi' (did you mean 'tidy'?)",
        "s.toml:2: unknown agent 'claude' (did you mean 'claude-code'?)",
    ]


def test_a_missing_program_does_not_hide_the_rest(bench, monkeypatch):
    monkeypatch.setenv("PATH", str(bench.root))
    first, second = problems_of(bench, suite_toml(agent=None, weights="clean = 2"))
    assert "weights sum to 2" in first
    assert "agent 'omp' needs 'omp', which is not on PATH" in second


@pytest.mark.parametrize("weight", [0.999, 1, 1.001])
def test_weights_may_be_off_by_a_thousandth(bench, weight):
    assert bench.load(suite=suite_toml(f"clean = {weight}")).suite.table.weights == {
        "clean": weight
    }


def test_an_undeclared_metric_is_found_by_rehearsal_before_any_agent_runs(bench, scratch):
    subject = bench.load("touch $OUT/ran", suite=suite_toml("claen = 1"))
    assert list(scratch.iterdir()) == []
    with pytest.raises(InputError, match=r"s.toml:8: weight 'claen' .*did you mean 'clean'"):
        subject.describe("exp")
    assert not (bench.out / "ran").exists()
    assert list((scratch / "cefeval").iterdir()) == []


def test_cells_are_rep_major_with_a_lane_for_each_provider(bench):
    write_fixture(bench.root / "fixtures/two")
    suite = suite_toml(models=["p/a/b", "q"], fixtures=["one", "two"], reps=2, perProviderJobs=3)
    subject = bench.load(suite=suite)
    sweep = ["one__p-a-b__low", "one__q__low", "two__p-a-b__low", "two__q__low"]
    assert subject.run_ids == [(key, rep) for rep in (1, 2) for key in sweep]
    assert [subject.provider(run_id) for run_id in subject.run_ids[:2]] == [
        Provider("p", 3),
        Provider("q", 3),
    ]


def test_any_selector_gets_a_safe_key_of_its_own(bench):
    models = ["p/a:free", "p/a-free", "p/a/free", "p/" + "x" * 200, "p/" + "x" * 201, "../@::"]
    keys = bench.load(suite=suite_toml(models=models)).cases
    assert [name_problem("key", key) for key in keys] == [None] * len(models)


def test_a_resume_notices_another_fixture_or_prompt(bench):
    first = bench.load().settings()
    assert bench.load().settings() == first
    bench.task.text = "Otherwise."
    second = bench.load().settings()
    (bench.root / "fixtures/one/dirty.patch").write_text("")
    assert first != second != bench.load().settings()


def test_the_registry_rejects_duplicates_and_non_tasks():
    assert list(task_registry([TidyTask])) == ["tidy"]
    with pytest.raises(InputError) as raised:
        task_registry([TidyTask, TidyTask(), object()])
    assert raised.value.problems == [
        "duplicate task name 'tidy'",
        "object is not an EvalTask: it has no name, fixtures(), prepare(), prompt(), grade()",
    ]


def test_a_task_that_raises_while_loading_is_a_problem_of_the_suite(bench):
    bench.task.prompt = lambda fixture: {}["x"]
    assert problems_of(bench, suite_toml()) == [
        "s.toml:1: prompt() of task 'tidy' raised KeyError: 'x'"
    ]
