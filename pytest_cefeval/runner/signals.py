"""Ctrl-C and SIGTERM: the first stops the run, the second stops waiting for calls in flight."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

_USUAL: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}


class Interrupts:
    def __init__(self, on_first: Callable[[], None]) -> None:
        self._on_first = on_first
        self.seen = self.hurry = False

    def _handle(self, number: int, _: object) -> None:
        if not self.seen:
            self.seen = True
            self._on_first()
            raise KeyboardInterrupt
        # CI systems follow SIGINT with SIGTERM as a matter of course; that is nobody's impatience.
        if number == signal.SIGINT:
            if self.hurry:
                raise KeyboardInterrupt
            self.hurry = True

    def hold_off(self) -> None:
        """Only the summary is left to write, so it takes two more Ctrl-Cs to break in."""
        self.seen, self.hurry = True, False

    @contextlib.contextmanager
    def handled(self) -> Iterator[None]:
        on_main = threading.current_thread() is threading.main_thread()
        # A handler that the host program set, or an order to ignore the signal, stays.
        taken = [n for n, usual in _USUAL.items() if on_main and signal.getsignal(n) == usual]
        for number in taken:
            signal.signal(number, self._handle)
        try:
            yield
        finally:
            for number in taken:
                signal.signal(number, _USUAL[number])


def _restore_in_child() -> None:
    """A process that a target forks must end when it is told to, as it would without us."""
    for number, usual in _USUAL.items():
        if isinstance(getattr(signal.getsignal(number), "__self__", None), Interrupts):
            signal.signal(number, usual)


os.register_at_fork(after_in_child=_restore_in_child)
