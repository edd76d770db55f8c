"""A target behaves as it does in plain Python, and the process is left as it was found."""

import os
import resource
import signal
import subprocess
import sys

import pytest

from tests.support.evals import case, cases
from tests.support.sandbox import wait_until
from tests.support.suites import living

sync_and_async = pytest.mark.parametrize("target", ["app:run", "app:run_async"])
inline_and_on_threads = pytest.mark.parametrize("concurrency", [1, 2])


def run_python(evals, code, *args, **options):
    evals.write("script.py", code)
    words = [sys.executable, "script.py", *args]
    return subprocess.run(
        words, cwd=evals.root, env=evals.env, capture_output=True, text=True, **options
    )


@sync_and_async
@inline_and_on_threads
def test_a_run_sees_the_callers_context_variables_and_no_other_runs(evals, target, concurrency):
    evals.dataset(cases(6, do="give_the_user_and_change_it"))
    evals.write("conftest.py", "import app\napp.USER.set('ada')")
    evals.run("--cef-target", target, "--cef-concurrency", concurrency).expect()
    assert [each["output"] for each in evals.records().values()] == [{"user": "ada"}] * 6


@sync_and_async
@inline_and_on_threads
def test_threads_that_a_target_starts_are_waited_for_at_exit(evals, target, concurrency):
    evals.dataset(cases(3, do="flush_in_the_background"))
    evals.run("--cef-target", target, "--cef-concurrency", concurrency).expect()
    assert len(list(evals.root.glob("flushed-*"))) == 3


@inline_and_on_threads
def test_what_a_timed_out_target_started_does_not_keep_the_process_alive(evals, concurrency):
    evals.configure("interrupt-grace-ms = 200")
    hung = ["wait_for_a_pool", "wait_for_a_process", "wait_for_a_subprocess"]
    evals.dataset([case(name, do=name) for name in hung])
    args = ("--cef-timeout-ms=2000", f"--cef-concurrency={concurrency}", "--cef-fail-under=1")
    finished = evals.run(*args).expect(1)
    assert [record["status"] for record in evals.records().values()] == ["timeout"] * 3
    assert living(evals.root / "children") == []
    assert "It was here when it timed out" in finished.out
    assert finished.err == ""


@inline_and_on_threads
def test_a_forked_child_ends_as_it_would_without_us(evals, concurrency):
    forks = ["fork_a_child_that_is_terminated", "fork_a_child_that_exits"]
    evals.dataset([*(case(name, do=name) for name in forks), *cases(3)])
    assert "5 passed" in evals.run("--cef-concurrency", concurrency).expect().out
    assert len(evals.calls()) == 5


def test_a_body_and_an_async_scorer_share_a_loop(evals):
    evals.configure(workflow='scorers = ["test_it:is_on_the_bodys_loop"]')
    evals.dataset(cases(2))
    evals.write(
        "test_it.py",
        """
        import asyncio, pytest

        async def is_on_the_bodys_loop(case, output):
            return id(asyncio.get_running_loop()) == output["loop"]

        @pytest.mark.asyncio(loop_scope="session")
        @pytest.mark.cef_dataset("d")
        async def test_it(cef_case):
            cef_case.check({"n": 1, "loop": id(asyncio.get_running_loop())})
        """,
    )
    assert "2 passed" in evals.pytest("test_it.py", "-p", "pytest_asyncio.plugin").expect().out


def test_a_target_that_shares_a_client_between_loops_is_told_what_to_change(evals):
    evals.dataset(cases(2))
    evals.write(
        "shared.py",
        """
        import asyncio

        ready = asyncio.Event()

        async def ask():
            try:
                await asyncio.wait_for(ready.wait(), 0.01)
            except RuntimeError as error:
                raise ConnectionError("Connection error.") from error
            except TimeoutError:
                return {"n": 1}

        def run(input):
            return asyncio.run(ask())
        """,
    )
    out = evals.run("--cef-target=shared:run", "--cef-concurrency=1").expect().out
    assert "1 passed, 1 missed" in out
    assert "make the target `async def`" in out


def test_pytest_main_leaves_the_collector_and_the_signal_handlers_as_they_were(evals):
    evals.dataset([case("hangs", do="block"), case("fine")])
    script = """
        import gc, signal, pytest

        def state():
            handlers = [signal.getsignal(number) for number in sorted(signal.valid_signals())]
            return gc.get_freeze_count(), gc.get_threshold(), handlers

        before = state()
        pytest.main(["--cef-dataset=d", "--cef-concurrency=1", "--cef-timeout-ms=1000"])
        assert state() == before
        """
    finished = run_python(evals, script)
    assert (finished.returncode, finished.stderr) == (0, "")
    assert "1 passed, 1 missed" in finished.stdout


def with_open_files(most):
    return lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


PYTEST = "import sys, pytest; sys.exit(pytest.main(['--cef-dataset=d', *sys.argv[1:]]))"


def test_running_out_of_descriptors_is_one_message_and_no_miss(evals):
    evals.dataset([case("greedy", do="use_up_the_descriptors"), *cases(20)])
    finished = run_python(evals, PYTEST, "--cef-concurrency=1", preexec_fn=with_open_files(128))
    assert finished.returncode == 3
    assert finished.stdout.count("ERROR: the process ran out of file descriptors") == 1
    assert (evals.meta()["summary"]["faults"], evals.calls()) == (1, ["greedy.1"])


@pytest.mark.parametrize("target", ["crowd:run", "crowd:run_async"])
def test_500_runs_can_be_in_flight_with_1024_descriptors(evals, target):
    evals.dataset(cases(500))
    evals.write(
        "crowd.py",
        """
        import asyncio, socket, threading

        threads, tasks = threading.Barrier(500), asyncio.Barrier(500)

        def run(input):
            with socket.socket():
                threads.wait()
            return input

        async def run_async(input):
            with socket.socket():
                await tasks.wait()
            return input
        """,
    )
    args = ("--cef-concurrency=500", f"--cef-target={target}")
    assert "500 passed" in run_python(evals, PYTEST, *args, preexec_fn=with_open_files(1024)).stdout


def test_ctrl_c_is_heard_whichever_thread_the_system_gives_it_to(evals):
    evals.configure("interrupt-grace-ms = 0\ntimeout-ms = 30000")
    evals.dataset([case("a", do="take_ctrl_c_on_this_thread_and_block")])
    evals.run().expect(2)
    assert evals.records() == {}


def test_one_ctrl_c_after_another_ends_in_no_traceback(evals):
    evals.dataset(cases(1, hold=True))
    evals.write(
        "conftest.py",
        """
        import time

        def pytest_terminal_summary():
            open("closing", "w")
            time.sleep(60)
        """,
    )
    process = evals.start_run()
    evals.wait_for(calls=1)

    def press_until_it_ends():
        os.kill(process.pid, signal.SIGINT)
        try:
            return process.wait(1) is not None
        except subprocess.TimeoutExpired:
            return False

    wait_until(press_until_it_ends)
    finished = evals.finish(process).expect(2)
    assert "stopped at once" in finished.text
    assert "Traceback" not in finished.text


def test_without_posix_ordinary_tests_run_and_evals_skip(evals):
    evals.write("tests/cases/sample.json", {})
    evals.write(
        "tests/test_it.py",
        """
        import pytest

        def test_ordinary():
            pass

        @pytest.mark.cef_dataset("d")
        def test_eval(cef_case):
            raise AssertionError
        """,
    )
    script = """
        import signal, sys, pytest

        sys.modules["fcntl"] = None
        del signal.SIGHUP, signal.SIGUSR2, signal.SIGURG
        sys.exit(pytest.main(sys.argv[1:]))
        """
    for path in ("tests", "tests/test_it.py"):
        out = run_python(evals, script, path, "-rs").stdout
        assert "1 passed, 1 skipped" in out
        assert "evals need a POSIX system" in out
    assert run_python(evals, script, "--cef-dataset=d").returncode == 4
