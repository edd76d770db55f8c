"""The promises about order and overlap, through real pytest runs."""

import json
import os
import signal

import pytest

from tests.support.sandbox import wait_until
from tests.support.suites import COMMIT, living, suite_toml, write_project

MODES = pytest.mark.parametrize("mode", [(), ("-n", "2")], ids=["one process", "xdist"])
MODELS = ["a/1", "a/2", "b/1"]


def logged(together=1):
    """Logs its start and end. No cell goes on until `together` cells have started."""
    return (
        'echo "+ $1" >> $2/log; '
        f'until [ "$(grep -c + $2/log)" -ge {together} ]; do sleep 0.01; done; '
        f'sleep 0.1; {COMMIT}; echo "- $1" >> $2/log'
    )


def events(sandbox):
    log = sandbox.root / "out/log"
    return [line.split() for line in log.read_text().splitlines()] if log.exists() else []


def started(sandbox, provider=""):
    return [model for sign, model in events(sandbox) if sign == "+" and model.startswith(provider)]


def peak(sandbox, provider=""):
    running = most = 0
    for sign, model in events(sandbox):
        running += model.startswith(provider) * (1 if sign == "+" else -1)
        most = max(most, running)
    return most


def column(sandbox, name):
    return {record["cell"][name] for record in sandbox.records().values()}


def run(sandbox, *args, **options):
    return sandbox.pytest("--cef-suite", "s", "--cef-timeout-ms", 30_000, *args, **options).expect()


@MODES
def test_serial_within_a_provider_and_parallel_across(sandbox, mode):
    write_project(sandbox, logged(2), models=MODELS, reps=2)
    run(sandbox, *mode)
    assert (peak(sandbox, "a"), peak(sandbox, "b"), peak(sandbox)) == (1, 1, 2)
    assert started(sandbox, "a") == ["a/1", "a/2", "a/1", "a/2"]
    assert (column(sandbox, "status"), column(sandbox, "contended")) == ({"ok"}, {False})
    [meta] = sandbox.metas()
    assert (meta["status"], meta["summary"]["runs"]) == ("completed", 6)


@MODES
def test_jobs_caps_the_providers(sandbox, mode):
    write_project(sandbox, logged(), models=["a/1", "b/1", "c/1"], reps=2)
    run(sandbox, "--cef-jobs", 1, *mode)
    assert (peak(sandbox), len(started(sandbox))) == (1, 6)


@MODES
def test_per_provider_jobs_widens_a_lane_and_marks_it_contended(sandbox, mode):
    write_project(sandbox, logged(2), models=["a/1"], reps=5, perProviderJobs=2)
    run(sandbox, *mode)
    assert peak(sandbox) == 2
    assert (column(sandbox, "status"), column(sandbox, "contended")) == ({"ok"}, {True})


@MODES
def test_two_suites_share_a_providers_lane(sandbox, mode):
    write_project(sandbox, logged(2), models=["a/1", "b/1"], reps=2)
    sandbox.write("suites/t.toml", suite_toml(models=["a/2"], reps=2))
    run(sandbox, "--cef-suite", "t", *mode)
    assert (peak(sandbox, "a"), peak(sandbox), len(started(sandbox))) == (1, 2, 6)
    assert [meta["status"] for meta in sandbox.metas()] == ["completed"] * 2


def test_an_xdist_mode_that_would_run_cells_twice_is_refused(sandbox):
    write_project(sandbox, logged())
    sandbox.pytest("--cef-suite", "s", "-n", 2, "--dist", "each").expect(4)
    assert started(sandbox) == []


def test_shards_take_whole_providers(sandbox):
    write_project(sandbox, logged(), models=MODELS, reps=2)
    run(sandbox, "--cef-experiment", "e", "--cef-shard", "1/2")
    first = started(sandbox)
    run(sandbox, "--cef-experiment", "e", "--cef-shard", "2/2")
    assert sorted(first) in (["a/1", "a/1", "a/2", "a/2"], ["b/1", "b/1"])
    assert sorted(started(sandbox)) == sorted(MODELS * 2)
    assert [meta["status"] for meta in sandbox.metas()] == ["completed"]


@MODES
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "kill -9"])
def test_a_stopped_run_leaves_nothing_and_resumes(sandbox, scratch, mode, number):
    script = (
        """echo '{"costUsd": 1}' > $CEFEVAL_USAGE_FILE; """
        "if [ $1 = a/2 ] && [ ! -e $2/pids ]; then "
        "env -i setsid sleep 300 & echo $! $$ $PPID > $2/p; mv $2/p $2/pids; sleep 300; fi; "
    )
    write_project(sandbox, script + logged(), models=["a/1", "a/2", "a/3"])
    pids = sandbox.root / "out/pids"
    process = sandbox.start("pytest", "--cef-suite", "s", "--cef-experiment", "e", *mode)
    wait_until(pids.exists)
    os.killpg(process.pid, number)
    finished = sandbox.finish(process)
    if number == signal.SIGINT:
        finished.expect(2)
        assert living(pids) == []
        [cut] = sandbox.root.glob(".cefeval/tasks/tidy/experiments/e/superseded/*.json")
        assert json.loads(cut.read_bytes())["metrics"]["cost"] == 1
    wait_until(lambda: not living(pids))
    assert list(scratch.glob("**/.git")) == []
    assert list(sandbox.records()) == ["one__a-1__low.1"]
    sandbox.pytest("--cef-suite", "s", "--cef-experiment", "e", *mode).expect()
    assert sorted(started(sandbox)) == ["a/1", "a/2", "a/3"]
    assert [meta["status"] for meta in sandbox.metas()] == ["completed"]


@MODES
def test_a_weight_with_no_metric_stops_the_run_before_any_agent(sandbox, mode):
    write_project(sandbox, logged(), weights="claen = 1")
    finished = sandbox.pytest("--cef-suite", "s", *mode).expect(4)
    assert "weight 'claen' names no metric" in finished.text
    assert "Traceback" not in finished.text
    assert (started(sandbox), sandbox.metas()) == ([], [])


def test_collection_writes_nothing(sandbox, scratch):
    write_project(sandbox, logged(), models=MODELS)
    assert run(sandbox, "--collect-only", "-q").out.count("one__") == 3
    assert not (sandbox.root / ".cefeval").exists()
    assert (started(sandbox), list(scratch.iterdir())) == ([], [])


def test_a_secret_given_as_a_flag_is_not_kept(sandbox):
    write_project(sandbox, "cat $2/secret")
    sandbox.write("out/secret", "only-on-the-command-line")
    sandbox.cefeval("eval", "--suite", "s", "--secret", "only-on-the-command-line").expect()
    [kept] = sandbox.root.glob(".cefeval/**/stdout.txt")
    assert kept.read_text() == "[redacted]"
