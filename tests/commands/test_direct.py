"""`run_experiment`, the door from Python."""

import asyncio
import functools
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import pytest_cefeval
from pytest_cefeval import InputError, run_experiment
from tests.support.evals import case, cases
from tests.support.stores import MemoryStore


@pytest.fixture
def project(evals, monkeypatch):
    monkeypatch.chdir(evals.root)
    evals.dataset([*cases(5), case("wrong", miss=True)])
    return evals


def echo(input):
    return input


@pytest.mark.parametrize("concurrency", [1, 3])
def test_it_reports_progress_on_the_callers_thread(project, concurrency):
    seen = []
    meta = run_experiment(
        "d",
        target=echo,
        repeats=2,
        concurrency=concurrency,
        on_progress=lambda p: seen.append((p.done, p.total, threading.current_thread())),
    )
    assert seen == [(done, 12, threading.current_thread()) for done in range(1, 13)]
    assert (meta.status, meta.summary.passed, meta.summary.failed) == ("completed", 10, 2)
    assert project.meta() == meta.model_dump(mode="json")


def test_it_works_on_any_store_and_inside_a_running_loop(project):
    async def target(input, *, context):
        return {**input, "version": context.workflow_version}

    async def main():
        return run_experiment(
            "d", target=target, store=store, workflow_id="w", workflow_version="3"
        )

    store = MemoryStore()
    meta = asyncio.run(main())
    assert (meta.workflow_version, meta.summary.passed) == ("3", 5)
    assert b'"version":"3"' in store.get(f"workflows/w/experiments/{meta.id}/runs/c00.1.json")


def test_a_callback_that_raises_stops_the_run_and_loses_nothing(project):
    calls = []

    def target(input):
        calls.append(input)
        return input

    def give_up(progress):
        raise RuntimeError("enough")

    with pytest.raises(RuntimeError, match="enough"):
        run_experiment("d", target=target, concurrency=1, experiment_id="e", on_progress=give_up)
    assert project.meta()["status"] == "partial"
    assert run_experiment("d", target=target, experiment_id="e").status == "completed"
    assert len(calls) == 6


def test_bad_arguments_are_all_named(project):
    with pytest.raises(InputError, match=r"(?s)repeats.*concurrency"):
        run_experiment("d", repeats=0, concurrency=1.5)
    with pytest.raises(InputError, match="cannot run version '2'"):
        run_experiment("d", target=echo, workflow_version="2", live=False)
    project.assert_untouched()


def test_it_does_not_import_pytest(project):
    code = (
        "import sys, pytest_cefeval as c; "
        "print(c.run_experiment('d').summary.runs, 'pytest' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "6 False\n"


@pytest.mark.parametrize("name", pytest_cefeval.__all__)
def test_each_public_name_can_be_imported(name):
    assert getattr(pytest_cefeval, name) is not None


def test_it_says_why_it_stopped_early(project):
    with pytest.warns(UserWarning, match="5 not run: the budget cannot be kept"):
        assert run_experiment("d", target=echo, concurrency=1, max_cost=1).status == "partial"


def test_a_partial_is_known_by_its_function(project):
    run_experiment("d", target=functools.partial(echo), experiment_id="e")
    with pytest.raises(InputError, match="other settings: target"):
        run_experiment("d", target=functools.partial(lambda input: {}), experiment_id="e")


def test_two_threads_on_one_experiment_share_the_work(project):
    calls = []

    def slow(input, context):
        calls.append(context.case_id)
        time.sleep(0.2)
        return input

    with ThreadPoolExecutor() as pool:
        both = [pool.submit(run_experiment, "d", target=slow, experiment_id="e") for _ in range(2)]
    assert [each.result().summary.runs for each in both] == [6, 6]
    assert len(calls) == 6


@pytest.mark.parametrize("concurrency", [1, 4])
def test_inside_a_running_loop_a_sync_target_may_run_a_loop_of_its_own(project, concurrency):
    def target(input):
        return asyncio.run(asyncio.sleep(0, input))

    async def notebook_cell():
        return run_experiment("d", target=target, concurrency=concurrency)

    assert asyncio.run(notebook_cell()).summary.passed == 5


def test_a_failed_gate_raises_after_the_reports_are_written(project):
    assert run_experiment("d", target=echo, fail_under=0.8).status == "completed"
    with pytest.raises(AssertionError, match=r"n 0\.833 is under 0\.9"):
        run_experiment("d", target=echo, fail_under={"n": 0.9}, markdown="out/report.md")
    assert "83.3%" in (project.root / "out/report.md").read_text()


def test_sync_and_async_steps_of_one_run_never_meet_in_its_context(project):
    async def target(input):
        return input

    async def first(case, output):
        return True

    def second(case, output):
        return True

    project.dataset(cases(600))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        meta = run_experiment("d", target=target, scorers=[first, second], concurrency=32)
    finally:
        sys.setswitchinterval(interval)
    assert meta.summary.passed == 600


class Bot:
    def __init__(self, top_k):
        self.top_k, self.calls = top_k, 0

    def __call__(self, input):
        self.calls += 1
        return input


def closing_over(settings):
    return lambda input: {**input, **settings}


@pytest.mark.parametrize(
    "make",
    [
        Bot,
        lambda value: closing_over({"top_k": value}),
        lambda value: functools.partial(lambda input, prompt_key: input, prompt_key=value),
    ],
)
def test_a_changed_setting_refuses_a_resume_and_a_counter_does_not(project, make):
    target = make(1)
    for _ in range(2):
        assert not run_experiment("d", target=target, experiment_id="e").mixed
    with pytest.raises(InputError, match=r"(top_k|prompt_key) changed"):
        run_experiment("d", target=make(5), experiment_id="e")
