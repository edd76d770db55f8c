"""Time limits on users' code, which cannot be asked to stop, and what it leaves behind."""

import atexit
import contextlib
import contextvars
import math
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any

from pytest_cefeval.runner.threads import POLL_S, Pending, in_background, on_main_thread

# Work that swallows being broken off is broken off again this often.
_AGAIN_S = 0.25


class Deadline:
    """A time limit that runs from now, and stands still during pauses."""

    def __init__(self, seconds: float = math.inf) -> None:
        self.seconds = seconds
        self._started = time.perf_counter()
        self._lock = threading.Lock()
        self._pauses = 0
        self._paused_at = 0.0

    @property
    def elapsed_s(self) -> float:
        """The time that has counted so far."""
        with self._lock:
            return (self._paused_at if self._pauses else time.perf_counter()) - self._started

    @property
    def elapsed_ms(self) -> float:
        """The same, as records spell it."""
        return round(self.elapsed_s * 1000, 3)

    @property
    def remaining_s(self) -> float:
        """Zero once the limit has passed."""
        return max(0.0, self.seconds - self.elapsed_s)

    def give_back(self, seconds: float) -> None:
        """For time that has passed, and turns out not to have been the target's doing."""
        seconds = min(seconds, self.elapsed_s)
        with self._lock:
            self._started += seconds

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """For a wait that is not the target's doing, such as one for a rate limit."""
        with self._lock:
            if not self._pauses:
                self._paused_at = time.perf_counter()
            self._pauses += 1
        try:
            yield
        finally:
            with self._lock:
                self._pauses -= 1
                if not self._pauses:
                    self._started += time.perf_counter() - self._paused_at


class TimedOut(Exception):
    """Our time limit passed, as opposed to a `TimeoutError` that the code raised itself."""

    def __init__(self, frames: list[FrameType] | None = None, pending: Pending | None = None):
        super().__init__()
        # Where the code was, outermost first.
        self.frames = frames or []
        self.stack = traceback.StackSummary.extract((f, f.f_lineno) for f in self.frames)
        # The call, if it may still be going on.
        self.pending = pending


def wait_for(pending: Pending, deadline: Deadline) -> Any:
    """The call's result. At the deadline a task is cancelled, and a thread is left behind."""
    try:
        while not pending.wait(min(deadline.remaining_s, 10 * POLL_S)):
            if not deadline.remaining_s:
                raise TimedOut(_frames_of(pending), pending)
    except BaseException:
        pending.cancel()
        raise
    return pending.result()


def _frames_of(pending: Pending) -> list[FrameType]:
    if pending.task is None:
        innermost = sys._current_frames().get(pending.thread_id or 0)
        return [frame for frame, _ in traceback.walk_stack(innermost)][::-1] if innermost else []
    frames = []
    awaited: Any = pending.task.get_coro()
    while frame := getattr(awaited, "cr_frame", None):
        frames.append(frame)
        awaited = awaited.cr_await
    return frames


class _BreakOff(BaseException):
    """Raised inside the work, where `except Exception` does not catch it."""


def call_on_main_thread(
    function: Callable[[], Any], context: contextvars.Context, deadline: Deadline
) -> Any:
    """The main thread cannot be left behind, so at the deadline a signal breaks it out."""
    pending, finished = Pending(), threading.Event()
    main_thread = threading.get_ident()
    is_working = False
    frames: list[FrameType] = []

    def work() -> Any:
        nonlocal is_working
        try:
            is_working = True
            return function()
        finally:
            is_working = False

    def break_off(_: int, frame: FrameType | None) -> None:
        if is_working and not deadline.remaining_s:
            frames[:] = [each for each, _ in traceback.walk_stack(frame)][::-1]
            raise _BreakOff

    def watch() -> None:
        while not finished.wait(min(deadline.remaining_s or _AGAIN_S, 3600)):
            if not deadline.remaining_s:
                signal.pthread_kill(main_thread, signal.SIGURG)

    # Nobody else relies on SIGURG, and one that comes too late is ignored.
    usual = signal.signal(signal.SIGURG, break_off)
    try:
        in_background(watch)
        pending.run_here(work, context)
    finally:
        finished.set()
        signal.signal(signal.SIGURG, usual or signal.SIG_DFL)
    if frames and not isinstance(pending.error, KeyboardInterrupt):
        raise TimedOut(frames)
    return pending.result()


_PROCESS_MODULES = ("subprocess", "asyncio.subprocess", "multiprocessing.process")
# Linux gives the start of a process to within this.
_CLOCK_SLACK_S = 1.0
_LOOK_EVERY_S = 0.25


def kill_awaited_processes(frames: Iterable[FrameType]) -> None:
    """End the processes that timed-out code was waiting for.

    Others may serve later runs too, as a local model server does, and are ended only at exit.
    """
    import psutil

    for frame in frames:
        if frame.f_globals.get("__name__") in _PROCESS_MODULES:
            with contextlib.suppress(psutil.Error, ValueError):
                if process_id := getattr(frame.f_locals.get("self"), "pid", None):
                    process = psutil.Process(process_id)
                    _kill([process, *process.children(recursive=True)])


def abandon_at_exit(since: float, grace_s: float) -> None:
    """At exit, end the processes begun `since` then, and wait only `grace_s` for threads."""
    import psutil

    strays = []
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if child.create_time() >= since - _CLOCK_SLACK_S:
                strays.append(child)
    threads_ended = threading.Event()
    atexit.register(_kill, strays)
    atexit.register(threads_ended.set)
    if on_main_thread() and _threads_to_join():
        _limit_the_last_join(threads_ended, grace_s)


def _kill(processes: Iterable[Any]) -> None:
    import psutil

    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()


def _threads_to_join() -> bool:
    """Whether users' code has threads, of its own or in a pool, that Python waits for at exit."""
    others = (each for each in threading.enumerate() if each is not threading.main_thread())
    return any(not each.daemon and not each.name.startswith("cefeval") for each in others)


def _limit_the_last_join(threads_ended: threading.Event, grace_s: float) -> None:
    """Break Python's wait for threads as Ctrl-C would, which keeps the exit code and `atexit`."""
    main_thread = threading.get_ident()

    def is_joining() -> bool:
        *_, (outermost, _) = traceback.walk_stack(sys._current_frames()[main_thread])
        return outermost.f_globals is vars(threading)

    def give_up(*_: object) -> None:
        if is_joining():
            sys.unraisablehook = lambda _: None
            raise SystemExit

    def watch() -> None:
        with contextlib.suppress(KeyError):  # the main thread has finished with Python code
            while not is_joining():
                time.sleep(_LOOK_EVERY_S)
            if not threads_ended.wait(grace_s):
                signal.pthread_kill(main_thread, signal.SIGURG)

    signal.signal(signal.SIGURG, give_up)
    threading.Thread(target=watch, name="cefeval-exit", daemon=True).start()
