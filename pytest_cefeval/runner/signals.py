"""Ctrl-C, SIGTERM and SIGHUP: the first stops the run, and a second Ctrl-C stops the waiting."""

import contextlib
import os
import signal
from collections.abc import Callable, Iterator
from typing import Any

from pytest_cefeval.runner.threads import on_main_thread

_USUAL: dict[int, Any] = {
    signal.SIGINT: signal.default_int_handler,
    signal.SIGTERM: signal.SIG_DFL,
    signal.SIGHUP: signal.SIG_DFL,
}


def raise_interrupt() -> None:
    """What Ctrl-C usually does."""
    raise KeyboardInterrupt


class Signals:
    """`on_first` is called before the first one raises `KeyboardInterrupt`; `on_third` raises."""

    def __init__(
        self, on_first: Callable[[], None], on_third: Callable[[], None] = raise_interrupt
    ) -> None:
        self._on_first = on_first
        self._on_third = on_third
        self._seen = False
        # Whether the user wants no more waiting for calls in flight.
        self.hurry = False

    def _handle(self, number: int, _: object) -> None:
        if not self._seen:
            self._seen = True
            self._on_first()
            raise KeyboardInterrupt
        # CI systems follow SIGINT with SIGTERM as a matter of course; that is nobody's impatience.
        if number == signal.SIGINT:
            if self.hurry:
                self._on_third()
            self.hurry = True

    def hold_off(self) -> None:
        """Only the summary is left to write, so it takes two more Ctrl-Cs to break in."""
        self._seen = True
        self.hurry = False

    @contextlib.contextmanager
    def handled(self) -> Iterator[None]:
        """A handler that the host program set, or an order to ignore a signal, stays."""
        is_usual = (number for number, usual in _USUAL.items() if signal.getsignal(number) == usual)
        taken = list(is_usual) if on_main_thread() else []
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
        if isinstance(getattr(signal.getsignal(number), "__self__", None), Signals):
            signal.signal(number, usual)


os.register_at_fork(after_in_child=_restore_in_child)
