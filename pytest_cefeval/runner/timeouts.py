"""Time limits on code that cannot be asked to stop."""

import signal
import threading
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
_CHECK_EVERY_S = 0.05
# Not SIGALRM, which pytest-timeout and users' own code rely on.
_WAKE_MAIN_THREAD = signal.SIGUSR2


class Overran(BaseException):
    """On the main thread: the work was broken off, and the caller carries on."""


class Replaced(BaseException):
    """On another thread: the work came back too late, and another thread has taken over."""


class Deadlines:
    def __init__(self) -> None:
        # Whoever pops an entry first, the working thread or the watcher, decides the outcome.
        self._pending: dict[object, tuple[float, Callable[[], None]]] = {}
        self._closed = threading.Event()
        threading.Thread(target=self._watch, name="cefeval-deadlines", daemon=True).start()

    def watch(self, seconds: float, take_over: Callable[[], None]) -> object:
        """`take_over` is called on the watcher's thread, unless the result is released in time."""
        token = object()
        self._pending[token] = (time.monotonic() + seconds, take_over)
        return token

    def release(self, token: object) -> None:
        if self._pending.pop(token, None) is None:
            raise Replaced

    def within_on_main_thread(self, seconds: float, work: Callable[[], T]) -> T:
        """The main thread cannot be left behind, so a signal breaks it out of the work."""
        working, token, main = True, object(), threading.get_ident()
        overran = False

        def break_off(*_: object) -> None:
            if working:
                raise Overran

        def wake() -> None:
            nonlocal overran
            with guard:
                if working:
                    overran = True
                    # Again and again, since the work may swallow the exception.
                    self._pending[token] = (time.monotonic() + 5 * _CHECK_EVERY_S, wake)
                    signal.pthread_kill(main, _WAKE_MAIN_THREAD)

        guard = threading.Lock()
        usual = signal.signal(_WAKE_MAIN_THREAD, break_off)
        self._pending[token] = (time.monotonic() + seconds, wake)
        try:
            result = work()
        finally:
            working = False
            with guard:
                self._pending.pop(token, None)
            if not overran:  # else a signal may still be on its way
                signal.signal(_WAKE_MAIN_THREAD, usual)
        if overran:
            raise Overran
        return result

    def _watch(self) -> None:
        pause = _CHECK_EVERY_S
        while not self._closed.wait(pause):
            now, pause = time.monotonic(), _CHECK_EVERY_S
            for token, (deadline, act) in self._pending.copy().items():
                if deadline > now:
                    pause = min(pause, deadline - now)
                elif self._pending.pop(token, None):
                    act()

    def close(self) -> None:
        self._closed.set()
