"""Live progress: a line under pytest's own that updates, or in a log a plain line now and then.

pytest reports items in order, so its dots stand still behind one slow run. This counts runs as
they finish, and draws from a thread of its own.
"""

import bisect
import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Generator
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import pytest

from pytest_cefeval.analysis.runs import state
from pytest_cefeval.names import counted
from pytest_cefeval.reports import figures
from pytest_cefeval.results.records import RunRecord

# Seconds until the first line, and between lines. A quick run shows none.
_TERMINAL_PACE = (1.0, 0.2)
_LOG_PACE = (10.0, 30.0)
_FEWEST_FOR_AN_ESTIMATE = 3
_ERASE_BELOW = "\x1b[J"
# Down and up again scrolls if need be, so that the saved place is still right afterwards.
_BELOW_THE_CURSOR = _ERASE_BELOW + "\x1bD\x1bM\x1b7\x1bD\r{}\x1b8"


class Finished(NamedTuple):
    """What progress needs of a run. As a plain tuple it can come from an xdist worker."""

    state: str
    # A cell's composite, or the first value of a run that has no verdict.
    value: float | None
    paid: float | None
    # Read from the store on a resume, which says nothing about the time left.
    replayed: bool

    @classmethod
    def of(cls, record: RunRecord, *, replayed: bool = False) -> "Finished":
        """Of a run that has been scored."""
        ended = state(record)
        value: Any = None
        if record.cell:
            value = record.cell.get("composite")
        elif ended == "unscored":
            value = next((s.value for s in record.scores if s.value is not None), None)
        return cls(ended, value, record.metrics.paid, replayed)


class Tally:
    """The runs so far, in words."""

    def __init__(self, started: float) -> None:
        self.total = 0
        # How many runs wait on a rate limit, in each process.
        self.waiting: dict[str, int] = {}
        self._states = Counter[str]()
        self._values = 0
        self._value_sum = 0.0
        self._paid: float | None = None
        self._started = started
        self._ends: list[float] = []

    def add(self, run: Finished, now: float) -> None:
        self._states[run.state] += 1
        if run.value is not None:
            self._values += 1
            self._value_sum += run.value
        if run.paid is not None:
            self._paid = (self._paid or 0) + run.paid
        if not run.replayed:
            self._ends.append(now)

    def line(self, now: float) -> str:
        """What matters most comes first, since a narrow terminal cuts the end."""
        states, waiting = self._states, sum(self.waiting.values())
        errors = states["error"] + states["timeout"]
        parts = [
            f"{states.total():,}/{self.total:,} runs",
            self._score(),
            self._paid is not None and figures.money(self._paid),
            self._time_left(now),
            waiting and f"{waiting:,} waiting on a rate limit",
            errors and counted(errors, "error"),
            states["fault"] and counted(states["fault"], "fault"),
        ]
        return ", ".join(part for part in parts if isinstance(part, str))

    def _score(self) -> str | None:
        states = self._states
        if self._values:
            # As in the summary, a run that gave no answer counts as 0.
            count = max(self._values, states.total() - states["passed"] - states["missed"])
            return f"mean {figures.score(self._value_sum / count, True)}"
        if states["passed"] or states["missed"]:
            judged = states.total() - states["unscored"]
            return f"{figures.percent(states['passed'] / judged)} passed"
        return None

    def _time_left(self, now: float) -> str | None:
        left = self.total - self._states.total()
        if left <= 0 or len(self._ends) < _FEWEST_FOR_AN_ESTIMATE:
            return None
        # By the later half of the time so far, since concurrency starts low and grows.
        half = (now - self._started) / 2
        recent = len(self._ends) - bisect.bisect_left(self._ends, now - half)
        seconds = left * half / (recent or len(self._ends) / 2)
        if seconds < 100:
            return f"{max(1, seconds):.0f} s left"
        return f"{seconds / 60:.0f} min left" if seconds < 6000 else f"{seconds / 3600:.1f} h left"


class LiveProgress:
    """A pytest plugin, for the process that owns the terminal. Any thread may feed it."""

    def __init__(self) -> None:
        self._tally = Tally(time.monotonic())
        self._lock = threading.RLock()
        self._stopped = threading.Event()
        self._cleanups = ExitStack()
        # The line that stands on the screen.
        self._drawn = ""

    def expect(self, runs: int) -> None:
        """So many more runs are to come; a negative number, so many will not come after all."""
        with self._lock:
            self._tally.total += runs

    def add(self, run: Finished) -> None:
        """A run has finished."""
        with self._lock:
            self._tally.add(run, time.monotonic())

    def waiting(self, runs: int, process: str = "") -> None:
        """So many runs of that process now wait on a rate limit."""
        with self._lock:
            self._tally.waiting[process] = runs

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        if session.config.pluginmanager.has_plugin("terminalreporter"):
            self._start(session.config)
        try:
            return (yield)
        finally:
            self.pytest_enter_pdb()

    def pytest_enter_pdb(self) -> None:
        self._stopped.set()
        with self._lock:
            self._erase()
            self._cleanups.close()

    def _start(self, config: pytest.Config) -> None:
        self._writer = config.get_terminal_writer()
        # With -s, what tests print would run into the line.
        is_plain = config.getoption("capture") == "no" or os.environ.get("TERM") == "dumb"
        self._in_place = sys.stdout.isatty() and not is_plain and not os.environ.get("CI")
        # A copy, since pytest points the original at its capture while a test runs.
        self._descriptor = os.dup(1 if self._in_place else 2)
        self._cleanups.callback(os.close, self._descriptor)
        if self._in_place:
            self._keep_below_pytest()
        threading.Thread(target=self._show, name="cefeval-progress", daemon=True).start()

    def _keep_below_pytest(self) -> None:
        write = self._writer.write

        def write_above(text: str, **style: Any) -> None:
            with self._lock:
                drawn = self._drawn if "\n" in text else ""
                if drawn:
                    self._erase()
                write(text, **style)
                if drawn:
                    self._writer.flush()
                    self._draw(drawn)

        patches = self._cleanups.enter_context(pytest.MonkeyPatch.context())
        patches.setattr(self._writer, "write", write_above)

    def _show(self) -> None:
        wait, pace = _TERMINAL_PACE if self._in_place else _LOG_PACE
        while not self._stopped.wait(wait):
            wait = pace
            with self._lock:
                if self._stopped.is_set() or not self._tally.total:
                    continue
                line = self._tally.line(time.monotonic())
                if self._in_place:
                    self._draw(line)
                else:
                    start = "\n" * bool(self._writer.width_of_current_line)
                    self._send(f"{start}cefeval: {line}\n")

    def _draw(self, line: str) -> None:
        self._drawn = line
        self._send(_BELOW_THE_CURSOR.format(line[: self._writer.fullwidth - 1]))

    def _erase(self) -> None:
        if self._drawn:
            self._drawn = ""
            self._send(_ERASE_BELOW)

    def _send(self, text: str) -> None:
        with suppress(OSError):  # A closed terminal must not end a paid run.
            os.write(self._descriptor, text.encode())
