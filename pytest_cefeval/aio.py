"""The one long-lived event loop on which users' async code runs."""

import inspect
import queue
import threading
from collections.abc import Awaitable, Coroutine
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Task

T = TypeVar("T")
_BLOCKED_AFTER_S = 1.0

_lock = threading.Lock()
_loop: "AbstractEventLoop | None" = None
# The loop keeps only weak references to its tasks.
_spawned: "set[Task[None]]" = set()


class Overdue(Exception):
    """Our own time limit passed, as opposed to a `TimeoutError` from the awaited code."""


def resolve(value: Awaitable[T] | T, timeout_s: float | None = None) -> T:
    """`value` itself, or its result if it is awaitable. Overdue work is cancelled."""
    if type(value) is dict or not inspect.isawaitable(value):
        return value
    loop = _running_loop()
    finished: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()
    tasks: list[Task[None]] = []

    async def await_it() -> None:
        try:
            finished.put((await value, None))
        except BaseException as error:  # SystemExit would otherwise stop the loop
            finished.put((None, error))

    loop.call_soon_threadsafe(lambda: tasks.append(loop.create_task(await_it())))
    try:
        result, error = finished.get(timeout=timeout_s)
    except BaseException as stopped:
        loop.call_soon_threadsafe(lambda: tasks[0].cancel())
        if not isinstance(stopped, queue.Empty):
            raise
        abandon_if_blocked(loop)
        raise Overdue from None
    if error is not None:
        raise error
    return result  # type: ignore[no-any-return]


def spawn(work: Coroutine[Any, Any, None]) -> None:
    """Start `work`, and do not wait for it."""
    loop = _running_loop()

    def start() -> None:
        _spawned.add(task := loop.create_task(work))
        task.add_done_callback(_spawned.discard)

    loop.call_soon_threadsafe(start)


def _running_loop() -> "AbstractEventLoop":
    global _loop
    with _lock:
        if _loop is None:
            from pytest_cefeval.event_loop import start_loop

            _loop = start_loop()
        return _loop


def abandon_if_blocked(loop: "AbstractEventLoop") -> None:
    """Async code that blocks for good must not take all later work down with it."""
    global _loop
    responded = threading.Event()
    loop.call_soon_threadsafe(responded.set)
    if not responded.wait(_BLOCKED_AFTER_S):
        with _lock:
            if _loop is loop:
                _loop = None
