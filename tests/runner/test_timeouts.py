import asyncio
import contextlib
import signal
import threading
import time

import pytest

from pytest_cefeval.results.keys import RunId
from pytest_cefeval.runner.run import Run, current_run
from pytest_cefeval.runner.timeouts import Deadline, TimedOut

inline_or_not = pytest.mark.parametrize("inline", [False, True], ids=["thread", "inline"])


def run_with(seconds, inline=False):
    return Run(RunId("a", 1), inline=inline, deadline=Deadline(seconds))


async def which_run():
    return current_run.get()


@inline_or_not
@pytest.mark.parametrize("function", [current_run.get, which_run, lambda: which_run()])
def test_any_kind_of_function_knows_its_run(function, inline):
    run = run_with(60, inline)
    assert run.invoke(function) is run
    assert current_run.get() is None


@inline_or_not
def test_a_timeout_says_where_the_code_was_and_the_run_can_go_on(inline):
    released = threading.Event()

    def hangs_here():
        released.wait()

    run = run_with(1, inline)
    with pytest.raises(TimedOut) as timeout:
        run.invoke(hangs_here)
    assert "hangs_here" in [frame.name for frame in timeout.value.stack]
    assert len(run.leftovers) == (0 if inline else 1)
    run.limit(60)
    assert run.invoke(current_run.get) is run
    released.set()


def test_an_overdue_task_is_cancelled():
    run = run_with(0.5)
    with pytest.raises(TimedOut):
        run.invoke(asyncio.sleep, 3600)
    (pending,) = run.leftovers
    assert pending.wait(60)
    assert isinstance(pending.error, asyncio.CancelledError)


def test_inline_code_that_swallows_being_broken_off_still_times_out():
    def stubborn():
        with contextlib.suppress(BaseException):
            time.sleep(3600)
        time.sleep(3600)

    with pytest.raises(TimedOut):
        run_with(0.1, inline=True).invoke(stubborn)
    assert signal.getsignal(signal.SIGURG) == signal.SIG_DFL


@inline_or_not
def test_the_codes_own_timeout_is_not_ours(inline):
    with pytest.raises(TimeoutError):
        run_with(60, inline).invoke(asyncio.wait_for, asyncio.sleep(60), 0)


def test_a_deadline_stands_still_until_the_last_pause_ends():
    deadline = Deadline(60)
    with deadline.paused():
        before = deadline.elapsed_s
        with deadline.paused():
            time.sleep(0.01)
        time.sleep(0.01)
        assert deadline.elapsed_s == before
    time.sleep(0.01)
    assert deadline.elapsed_s > before
