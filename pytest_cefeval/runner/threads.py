"""The threads and the one event loop on which runs, and users' code, execute."""

import contextlib
import contextvars
import inspect
import os
import queue
import sys
import threading
import traceback
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Task

T = TypeVar("T")
# The system may hand a signal to any thread, but only the main one can act on it, and nothing
# wakes that one for it. So no wait that the main thread may make is longer than this.
POLL_S = 0.05
_IDLE_S = 5.0
_BLOCKED_AFTER_S = 1.0
# For `asyncio.to_thread`, whose usual pool would cap the concurrency at a few per core.
_MOST_LOOP_THREADS = 4096


def on_main_thread() -> bool:
    """Whether this is the thread that hears signals."""
    return threading.current_thread() is threading.main_thread()


def can_run_inline() -> bool:
    """Not in a notebook, say, where a running loop would make `asyncio.run` fail in the target."""
    if asyncio := sys.modules.get("asyncio"):
        with contextlib.suppress(RuntimeError):
            asyncio.get_running_loop()
            return False
    return on_main_thread()


class _Thread(threading.Thread):
    """A daemon, so that a hung target cannot hang the exit, that does not hand its status down.

    A new thread copies `daemon` from the one that makes it. Those that a target starts, say to
    flush telemetry, must be waited for at exit as they are in plain Python.
    """

    _is_running = False

    @property
    def daemon(self) -> bool:  # type: ignore[override]
        return not self._is_running

    def run(self) -> None:
        self._is_running = True
        super().run()


_Inbox = queue.SimpleQueue[Callable[[], None]]
_idle: list[_Inbox] = []


def in_background(work: Callable[[], None]) -> None:
    """Do `work`, which must not raise, on an idle thread or else a new one."""
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = _Inbox()
        _Thread(target=_serve, args=[inbox], name="cefeval").start()
    inbox.put(work)


def _serve(inbox: _Inbox) -> None:
    while True:
        try:
            inbox.get(timeout=_IDLE_S)()
        except queue.Empty:
            with contextlib.suppress(ValueError):  # it has just been given work
                _idle.remove(inbox)
                return
        else:
            _idle.append(inbox)


_loop_lock = threading.Lock()
_loop: "AbstractEventLoop | None" = None


def shared_loop() -> "AbstractEventLoop":
    """It lasts as long as the process, so that async clients can be kept between calls."""
    global _loop
    with _loop_lock:
        if _loop is None:
            import asyncio
            from concurrent.futures import ThreadPoolExecutor

            _loop = asyncio.new_event_loop()
            _loop.set_default_executor(ThreadPoolExecutor(_MOST_LOOP_THREADS))
            _Thread(target=_run_for_good, args=[_loop], name="cefeval-loop").start()
        return _loop


def _run_for_good(loop: "AbstractEventLoop") -> None:
    import asyncio

    asyncio.set_event_loop(loop)
    while True:
        # A task that a target spawned may raise these, which asyncio lets through.
        with contextlib.suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


def _replace_if_blocked(loop: "AbstractEventLoop") -> None:
    """Async code that blocks for good must not take all later runs down with it."""
    global _loop
    responded = threading.Event()
    loop.call_soon_threadsafe(responded.set)
    if not responded.wait(_BLOCKED_AFTER_S):
        with _loop_lock:
            if _loop is loop:
                _loop = None


class Pending:
    """A call that goes on elsewhere: on another thread, or as a task on the shared loop."""

    def __init__(self) -> None:
        self.thread_id: int | None = None
        self.task: Task[None] | None = None
        self.value: Any = None
        self.error: BaseException | None = None
        self._loop: AbstractEventLoop | None = None
        self._process_id = os.getpid()
        self._unfinished = threading.Lock()
        self._unfinished.acquire()

    @classmethod
    def call(cls, function: Callable[[], Any], context: contextvars.Context) -> "Pending":
        """Start `function` on another thread."""
        pending = cls()
        in_background(lambda: pending.run_here(function, context))
        return pending

    @classmethod
    def schedule(cls, awaitable: Awaitable[Any], context: contextvars.Context) -> "Pending":
        """Start `awaitable` on the shared loop."""
        pending = cls()
        pending._loop = loop = shared_loop()

        def start() -> None:
            pending.task = loop.create_task(pending._await(awaitable), context=context)
            # Not from inside the task, which has the context entered until its last step is over.
            pending.task.add_done_callback(pending._on_done)

        loop.call_soon_threadsafe(start)
        return pending

    def run_here(self, function: Callable[[], Any], context: contextvars.Context) -> None:
        """Make the call on this thread."""
        self.thread_id = threading.get_ident()
        try:
            self.value = context.run(function)
        except BaseException as error:
            self.error = error
        self._end_if_forked()
        self._unfinished.release()

    async def _await(self, awaitable: Awaitable[Any]) -> None:
        try:
            self.value = await awaitable
        except BaseException as error:  # SystemExit would otherwise stop the loop
            self.error = error
        self._end_if_forked()

    def _on_done(self, task: "Task[None]") -> None:
        try:
            task.result()
        except BaseException as error:  # cancelled before its first step
            self.error = error
        self._unfinished.release()

    def _end_if_forked(self) -> None:
        if os.getpid() != self._process_id:
            _end_forked_child(self.error)

    def wait(self, seconds: float) -> bool:
        """Whether it has ended by then."""
        if has_ended := self._unfinished.acquire(timeout=seconds):
            self._unfinished.release()
        return has_ended

    def result(self) -> Any:
        """What it returned; raises what it raised."""
        if self.error is not None:
            raise self.error
        return self.value

    def cancel(self) -> None:
        """Cancel a task. Nothing can stop a thread."""
        if self._loop:
            self._loop.call_soon_threadsafe(lambda: self.task and self.task.cancel())
            _replace_if_blocked(self._loop)


def resolve(value: Awaitable[T] | T) -> T:
    """`value` itself or, if it is awaitable, its result. There is no time limit."""
    if not inspect.isawaitable(value):
        return value
    pending = Pending.schedule(value, contextvars.copy_context())
    try:
        while not pending.wait(POLL_S):
            pass
    except BaseException:
        pending.cancel()
        raise
    return pending.result()  # type: ignore[no-any-return]


def _end_forked_child(error: BaseException | None) -> None:
    """A child that a target forked ends where the target does, or it would be a second runner."""
    code = error.code if isinstance(error, SystemExit) else error
    try:
        if isinstance(code, BaseException):
            traceback.print_exception(code)
        elif not isinstance(code, int | None):
            print(code, file=sys.stderr)
    finally:
        os._exit(code or 0 if isinstance(code, int | None) else 1)


def _forget_threads() -> None:
    global _loop, _loop_lock
    _idle.clear()
    _loop = None
    _loop_lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
