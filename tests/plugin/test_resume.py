"""Stopping, resuming, shards and the budget: no call is lost or paid twice."""

import os
import re
import shlex
import signal
import subprocess

import pytest

from tests.support.evals import case, cases, in_one_process_and_under_xdist
from tests.support.sandbox import wait_until

NAMED = ("--cef-experiment", "e")


def half_held():
    return [case(f"c{number:02}", hold=number >= 6) for number in range(14)]


@in_one_process_and_under_xdist
def test_a_resume_after_kill_calls_only_what_has_no_record(evals, workers):
    evals.dataset(half_held())
    process = evals.start_run(*NAMED, *workers)
    evals.wait_for(calls=10, records=6)
    evals.kill(process)
    assert evals.meta()["status"] == "running"
    before = evals.records()
    evals.release()
    evals.forget_calls()
    evals.dataset([*half_held()[1:], case("added")])
    out = evals.run(*NAMED, *workers).expect().out
    assert "attempt 2: 6 replayed, 8 called" in out
    assert "changed since this experiment began" in out
    assert sorted(evals.calls()) == [f"c{number:02}.1" for number in range(6, 14)]
    assert all(context.endswith("-a2") for *_, context in evals.events())
    assert before.items() <= evals.records().items()
    meta = evals.meta()
    assert (meta["status"], meta["datasetVersion"], meta["attempt"]) == ("completed", 1, 2)


@in_one_process_and_under_xdist
@pytest.mark.parametrize(
    ("send", "number"),
    [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM), (os.killpg, signal.SIGHUP)],
    ids=["^C", "term", "hangup"],
)
def test_an_interrupt_saves_what_is_in_flight_and_prints_how_to_resume(
    evals, workers, send, number
):
    evals.configure("interrupt-grace-ms = 60000")
    evals.dataset(half_held())
    process = evals.start_run(*workers)
    evals.wait_for(calls=10, records=6)
    send(process.pid, number)
    awaited = 0
    while awaited < 4:
        line = process.stdout.readline()
        assert line
        awaited += sum(map(int, re.findall(r"waiting up to 60 s for (\d+)", line)))
    evals.release()
    out = evals.finish(process).expect(2).out
    assert (len(evals.calls()), len(evals.records())) == (10, 10)
    assert (evals.meta()["status"], evals.meta()["summary"]["runs"]) == ("interrupted", 10)
    _, *args = shlex.split(out.partition("resume with: ")[2].splitlines()[0])
    evals.pytest(*args).expect()
    assert (len(evals.calls()), evals.meta()["status"]) == (14, "completed")


def test_an_interrupt_gives_up_on_hung_runs_and_does_not_blame_killed_children(evals):
    evals.configure("interrupt-grace-ms = 500")
    evals.dataset(
        [case("hung", hold=True), case("parent", do="wait_for_a_subprocess"), case("done")]
    )
    process = evals.start_run()
    evals.wait_for(calls=3, records=1)
    wait_until((evals.root / "children").exists)
    os.killpg(process.pid, signal.SIGINT)
    evals.finish(process).expect(2)
    assert list(evals.records()) == ["done.1"]


def test_workers_stop_spending_when_their_controller_is_killed(evals):
    evals.dataset(cases(200, sleep=0.2))
    process = evals.start_run("-n", "2")
    evals.wait_for(records=4)
    process.kill()
    at_kill = len(evals.calls())
    evals.finish(process)
    assert len(evals.records()) == len(evals.calls()) <= at_kill + 8


@pytest.mark.parametrize(
    "other", ["--cef-repeats=2", "--cef-target=app:run_async", "--cef-dataset-version=2"]
)
def test_a_resume_with_other_settings_is_refused(evals, other):
    evals.dataset(cases(2))
    evals.run(*NAMED, "-k", "c00").expect()
    before = evals.meta()
    assert "cannot resume e" in evals.run(*NAMED, other).expect(4).err
    assert (evals.meta(), evals.calls()) == (before, ["c00.1"])


def test_an_id_of_another_dataset_or_with_a_clashing_prefix_is_refused(evals):
    evals.dataset(cases(1))
    evals.dataset(cases(1), "other")
    evals.run("--cef-experiment", "ci-2").expect()
    assert 'was "d"' in evals.pytest("--cef-dataset=other", "--cef-experiment=ci-2").expect(4).err
    for clashing in ("ci", "ci-2-b", "CI-2"):
        assert "too like 'ci-2'" in evals.run("--cef-experiment", clashing).expect(4).err
    evals.run("--cef-experiment", "ci-21").expect()


def test_a_resume_says_that_the_commit_changed(evals):
    def commit():
        identity = ["-c", "user.name=t", "-c", "user.email=t@example.com"]
        words = ["git", *identity, "commit", "-q", "--allow-empty", "--no-gpg-sign", "-m", "x"]
        subprocess.run(words, cwd=evals.root, check=True)

    subprocess.run(["git", "init", "-q"], cwd=evals.root, check=True)
    evals.dataset(cases(2))
    commit()
    evals.run(*NAMED, "-k", "c00").expect()
    commit()
    assert "git commit changed" in evals.run("--cef-experiment", "latest").expect().out


def test_retry_errors_redoes_only_errors_and_keeps_what_they_cost(evals):
    evals.dataset(
        [case("flaky", do="fail_the_first_two_calls", cost=1), case("wrong", miss=True, cost=1)]
    )
    evals.run(*NAMED).expect()
    evals.run(*NAMED).expect()
    assert len(evals.calls()) == 2
    evals.run(*NAMED, "--cef-retry-errors").expect()
    assert evals.calls()[2:] == ["flaky.1"]
    assert (evals.records()["flaky.1"]["pass"], evals.records()["flaky.1"]["attempt"]) == (True, 3)
    assert len(list(evals.root.glob(".cefeval/*/*/*/e/superseded/flaky.1.*.json"))) == 1


def test_an_unreadable_record_is_reported_and_not_paid_again_unasked(evals):
    evals.dataset(cases(2))
    evals.run(*NAMED).expect()
    evals.write(".cefeval/workflows/wf/experiments/e/runs/c00.1.json", "{")
    assert "c00.1.json cannot be read" in evals.run(*NAMED).expect().out
    assert (len(evals.calls()), evals.meta()["status"]) == (2, "partial")
    evals.run(*NAMED, "--cef-retry-errors").expect()
    assert (len(evals.calls()), evals.meta()["status"]) == (3, "completed")


def test_two_resumes_at_once_share_the_work(evals):
    evals.dataset(cases(20, wait_for_starts=8))
    for process in [evals.start_run(*NAMED), evals.start_run(*NAMED)]:
        assert "20 passed" in evals.finish(process).expect().out
    assert len(evals.calls()) == 20
    assert {each["attempt"] for each in evals.records().values()} == {1, 2}
    assert evals.meta()["status"] == "completed"


def test_shards_add_up_to_one_experiment_and_leave_gating_alone(evals):
    evals.dataset(cases(2, miss=True))
    statuses = []
    for shard in ("2/3", "3/3", "1/3"):
        out = evals.run(*NAMED, "--cef-shard", shard, "--cef-fail-under", "1").expect().out
        statuses.append(evals.meta()["status"])
    assert statuses == ["partial", "partial", "completed"]
    assert sorted(evals.calls()) == ["c00.1", "c01.1"]
    assert "this is the default store" in out


@in_one_process_and_under_xdist
def test_the_budget_holds_across_workers_and_resumes(evals, workers):
    evals.dataset(cases(30, cost=0.1, sleep=0.01))
    evals.run(*NAMED, "-k", "c00 or c01").expect()
    args = (*NAMED, "--cef-concurrency", "2", *workers)
    assert "budget of $1 is used up" in evals.run(*args, "--cef-max-cost", "1").expect().out
    spent = len(evals.calls())
    assert (spent in (10, 11), evals.meta()["status"]) == (True, "partial")
    evals.run(*args, "--cef-max-cost", "1").expect()
    assert len(evals.calls()) == spent
    evals.run(*args, "--cef-max-cost", "5").expect()
    assert (len(evals.calls()), evals.meta()["status"]) == (30, "completed")


def test_a_budget_stops_a_run_that_reports_no_cost(evals):
    evals.dataset(cases(9))
    out = evals.run("--cef-max-cost", "5", "--cef-concurrency", "1").expect().out
    assert "reported no cost" in out
    assert evals.calls() == ["c00.1"]


def test_latest_resumes_each_experiment_of_the_last_run(evals):
    evals.dataset(cases(2))
    evals.dataset(cases(2), "other")
    evals.pytest("--cef-dataset", "-k", "c00").expect()
    evals.pytest("--cef-experiment", "latest", "--cef-dataset").expect()
    assert [meta["status"] for meta in evals.metas()] == ["completed"] * 2
    assert len(evals.calls()) == 4


def test_the_resume_command_neither_shows_nor_drops_part_of_a_url(evals):
    evals.dataset(cases(1))
    out = evals.run("--cef-target=http://127.0.0.1:1/?key=hush", "--cef-max-cost=0").expect().out
    assert f"resume with: the same command and --cef-experiment {evals.meta()['id']}" in out
    assert "hush" not in out


def test_a_worker_that_takes_over_from_a_dead_one_does_not_pay_again(evals, bucket):
    """On S3, where an experiment with no given id is not looked at before each call."""
    evals.dataset(cases(12))
    evals.write("conftest.py", "def pytest_handlecrashitem():\n    open('down', 'w')\n")
    evals.write(
        "test_it.py",
        """
        import os, time, pytest

        def wait_for(name):
            while not os.path.exists(name):
                time.sleep(0.01)

        # One worker gets its lane while the other's is still queued, so is not told to shut down.
        @pytest.mark.parametrize("n", range(4))
        def test_ordinary(n):
            open(f"ordinary{n}", "w")
            if n == 1:
                wait_for("ordinary2")
                time.sleep(0.3)

        @pytest.mark.cef_dataset("d")
        def test_it(cef_run):
            if cef_run.id == "c00":
                open("begun", "w")
                wait_for("down")
            if cef_run.id == "c11" and not os.path.exists("dying"):
                open("dying", "w")
                os._exit(1)
            if cef_run.id == "c01":
                wait_for("begun")
        """,
    )
    evals.pytest("test_it.py", "-n", "2", "--cef-concurrency=12", env=bucket.env).expect()
    assert sorted(evals.calls()) == [f"c{number:02}.1" for number in range(12)]


@in_one_process_and_under_xdist
def test_a_late_interrupt_does_not_cost_the_summary(evals, workers):
    evals.dataset(cases(2))
    evals.write(
        "conftest.py",
        """
        import os, signal, pytest

        @pytest.hookimpl(tryfirst=True)
        def pytest_terminal_summary():
            signal.raise_signal(signal.SIGINT)
        """,
    )
    assert "2 of 2 runs passed" in evals.run(*workers).expect().out


def test_a_resume_allows_a_new_key_in_the_url_but_no_other_change(evals):
    evals.dataset(cases(1))

    def run(query):
        return evals.run(*NAMED, "--cef-max-cost=0", f"--cef-target=http://127.0.0.1:1/?{query}")

    run("model=a&key=old").expect()
    run("model=a&key=new").expect()
    assert "other settings: targetQueryDigest" in run("model=b&key=new").expect(4).err


CRASHING_BEFORE_AND_AFTER_A_VERDICT = """
import os, time

def crash_once(mark):
    if not os.path.exists(mark):
        open(mark, "w")
        time.sleep(0.5)  # for the reports so far to get out
        os._exit(1)

def pytest_runtest_call():
    crash_once("before")

def pytest_runtest_teardown():
    crash_once("after")
"""


def test_an_item_that_sees_two_crashes_does_not_fail_the_build(evals):
    evals.dataset(cases(3))
    evals.write("conftest.py", CRASHING_BEFORE_AND_AFTER_A_VERDICT)
    assert "3 passed" in evals.run("-n", "1").expect().out
