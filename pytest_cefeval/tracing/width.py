"""How many runs it takes to keep their provider busy."""

import contextlib
import resource
import threading
import time
from collections.abc import Callable, Iterator

from pytest_cefeval.tracing.pacing import FIRST_WIDTH, MOST_WIDTH

_FILES_FOR_ALL_ELSE = 128
# A call waits for the CPU about ten times, so these let its latency rise by 5 ms and a tenth.
_HARMLESS_LAG_S = 0.0005
_HARMLESS_LAG_SHARE = 0.01
# With CPU to spare, lag comes from bursts and other processes, and fewer runs would hardly cure it.
_MORE_IF_NOT_BUSY = 6
_MOST_BURST_LAG_S = 0.02
_BUSY_SHARE = 0.8
_BUSY_OVER_S = 0.25


def most_width() -> int:
    """Leaves each run a connection to its model and one to the judge, within `ulimit -n`."""
    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if files == resource.RLIM_INFINITY:
        return MOST_WIDTH
    return min(max((files - _FILES_FOR_ALL_ELSE) // 2, FIRST_WIDTH), MOST_WIDTH)


class Width:
    """How many of a variant's runs may be in flight at once; 0 until one makes a model call.

    It grows while the runs' calls go out with none left waiting, so it stays where it began for a
    target that spends most of its time on something else. If only scorers and the judge are seen
    to make calls, the growth is theirs alone. It shrinks while runs wait for this process's CPU,
    since more of them would then add to their latency and not to their speed.
    """

    def __init__(self, on_growth: Callable[[], None] = lambda: None, most: int = MOST_WIDTH):
        self.value = 0
        self._on_growth = on_growth
        self._most = most
        self._lock = threading.Lock()
        self._waiting = self._in_flight = 0
        # Running means: of the time that answered calls took, and of lag over what is harmless.
        self._call_s = self._strain = 0.0
        self._is_busy = False
        self._looked_at = (time.perf_counter(), time.process_time())
        # Whether any run's target has made a model call.
        self.sees_target = False
        # Runs in flight whose target has returned.
        self.scoring = 0

    def count_scoring(self, change: int) -> None:
        """A run has begun to be scored, or has ended."""
        with self._lock:
            self.scoring += change
        if change > 0 and self.value and not self.sees_target:
            self._on_growth()

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        """While a call waits for its turn, or for a connection."""
        with self._lock:
            self._waiting += 1
        try:
            yield
        finally:
            with self._lock:
                self._waiting -= 1

    @contextlib.contextmanager
    def timing_lag(self) -> Iterator[None]:
        """Around giving way to other threads or tasks, which takes no time unless they are busy."""
        started = time.perf_counter()
        yield
        now = time.perf_counter()
        then, cpu_s = self._looked_at
        if now - then > _BUSY_OVER_S:
            self._looked_at = (now, time.process_time())
            self._is_busy = time.process_time() - cpu_s > _BUSY_SHARE * (now - then)
        harmless_s = _HARMLESS_LAG_S + _HARMLESS_LAG_SHARE * self._call_s
        if not self._is_busy:
            harmless_s = min(harmless_s * _MORE_IF_NOT_BUSY, harmless_s + _MOST_BURST_LAG_S)
        # Capped, since one long pause, as for an import, says nothing of the width.
        strain = min((now - started) / harmless_s, 4)
        self._strain += (strain - self._strain) / 16

    def note_sent(self, *, by_target: bool) -> None:
        """A call went out."""
        with self._lock:
            self.sees_target |= by_target
            self._in_flight += 1
            before, in_flight = self.value, self._in_flight
            is_crowded = self._waiting > 4 * FIRST_WIDTH + in_flight / 8 or in_flight > self._most
            if is_crowded or self._strain > 2.5 or self.value > 3 * in_flight + FIRST_WIDTH:
                self.value -= 1
            elif self._call_s and self._strain < 1.25 and self.value < 2 * in_flight + 2:
                self.value += self._waiting < FIRST_WIDTH
                self.value += not self._waiting
            self.value = min(max(self.value, FIRST_WIDTH), self._most)
        if self.value > before:
            self._on_growth()

    def note_back(self, answered_in_s: float | None) -> None:
        """A call came back, with an answer or not."""
        with self._lock:
            self._in_flight -= 1
            if answered_in_s:
                self._call_s += (answered_in_s - self._call_s) / (8 if self._call_s else 1)
