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
from collections.abc import Callable, Generator, Hashable
from contextlib import ExitStack, suppress
from typing import Any

import pytest

from pytest_cefeval.analysis.runs import is_measured, own_scores, state
from pytest_cefeval.names import counted
from pytest_cefeval.reports import figures
from pytest_cefeval.results.records import RunRecord
from pytest_cefeval.text import one_line

# The name under which `LiveProgress` is registered.
PROGRESS = "cefeval-progress"
# Seconds until the first line, and between lines. A quick run shows none.
_TERMINAL_PACE = (1.0, 0.2)
_LOG_PACE = (10.0, 30.0)
_FEWEST_FOR_AN_ESTIMATE = 3
_ERASE_BELOW = "\x1b[J"
# Down and up again scrolls if need be, so that the saved place is still right afterwards.
_BELOW_THE_CURSOR = _ERASE_BELOW + "\x1bD\x1bM\x1b7\x1bD\r{}\x1b8"


class Tally:
    """The runs so far, in words."""

    def __init__(self, started: float) -> None:
        self.total = 0
        self._states = Counter[str]()
        # For each numeric score: the sum of its values, and how many those are.
        self._sums: dict[str, tuple[float, int]] = {}
        self._paid: float | None = None
        self._started = started
        self._ends: list[float] = []

    def add(self, run: RunRecord, now: float, *, replayed: bool = False) -> None:
        """A run that is `replayed` from the store says nothing about the time left."""
        self._states[state(run)] += 1
        for score in own_scores(run) if is_measured(run) else ():
            if score.value is not None:
                before, count = self._sums.get(score.key, (0, 0))
                self._sums[score.key] = before + score.value, count + 1
        if (paid := run.metrics.paid) is not None:
            self._paid = (self._paid or 0) + paid
        if not replayed:
            self._ends.append(now)

    def line(self, now: float, waiting: int = 0) -> str:
        """What matters most comes first, since a narrow terminal cuts the end."""
        states = self._states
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
        """The summary's headline, so far."""
        states = self._states
        judged = states.total() - states["unscored"]
        unmeasured = judged - states["passed"] - states["missed"]
        if judged > unmeasured and "composite" not in self._sums:
            return f"{figures.percent(states['passed'] / judged)} passed"
        if not self._sums:
            return None
        name = "composite" if "composite" in self._sums else min(self._sums)
        whole, count = self._sums[name]
        return f"{one_line(name, 20)} {figures.score(whole / (count + unmeasured), True)}"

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
        self.rate_limited_calls: Callable[[], int] = lambda: 0
        self._tally = Tally(time.monotonic())
        self._over: set[Hashable] = set()
        self._lock = threading.RLock()
        self._stopped = threading.Event()
        self._cleanups = ExitStack()
        # The line that stands on the screen.
        self._drawn = ""

    def expect(self, runs: int) -> None:
        """So many runs are to come in all."""
        with self._lock:
            self._tally = Tally(time.monotonic())
            self._tally.total = runs

    def add(self, key: Hashable, record: RunRecord | None, *, replayed: bool) -> None:
        """A run is over; with no record, it was not needed. A dead worker's runs come again."""
        with self._lock:
            if key in self._over:
                return
            self._over.add(key)
            if record:
                self._tally.add(record, time.monotonic(), replayed=replayed)
            else:
                self._tally.total -= 1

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
        is_plain = config.getoption("capture", "no") == "no" or os.environ.get("TERM") == "dumb"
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
                line = self._tally.line(time.monotonic(), self.rate_limited_calls())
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
