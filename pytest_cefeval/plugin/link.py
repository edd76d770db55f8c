"""An xdist worker's end of a side channel to the controller.

Reports alone will not do: a stop must reach workers that are ahead of their items, and the
controller must learn of an experiment even if Ctrl-C comes before its first report.
"""

import contextlib
import dataclasses
import threading
from typing import TYPE_CHECKING, Any

import pytest

from pytest_cefeval.plugin.work import WORK

if TYPE_CHECKING:
    from pytest_cefeval.plugin.running import Running

# What the controller may send; any other message is a reason to stop.
INTERRUPT, BEGIN = "interrupt", "begin"


class WorkerLink:
    def __init__(self, session: pytest.Session, running: "Running", said: list[str]) -> None:
        self._execution = running.execution
        self._channel = session.config.workerinput["cefeval"]["channel"]  # type: ignore[attr-defined]
        ordinary = [item.nodeid for item in session.items if WORK not in item.stash]
        self._has_heard = threading.Event()
        if not ordinary:
            self._has_heard.set()
        self.send("collected", said, ordinary, running.has_experiments)
        # If the controller is killed, its workers must not go on spending.
        self._channel.setcallback(self._on_message, endmarker=INTERRUPT)

    def _on_message(self, message: str) -> None:
        if message == INTERRUPT:
            self._execution.runner.interrupt()
        elif message != BEGIN:
            self._execution.runner.stop(message)
        self._has_heard.set()

    def wait_for_ordinary_tests(self) -> None:
        """Other workers may be running them still."""
        self._has_heard.wait()

    def send(self, *message: Any) -> None:
        with contextlib.suppress(OSError):
            self._channel.send(message)

    def send_tallies(self, *, settled: bool = False) -> None:
        tallies = [self._execution.tally(subject) for subject in self._execution.recorders]
        self.send("tallies", [dataclasses.asdict(tally) for tally in tallies], settled)
