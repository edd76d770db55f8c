"""How many runs it takes to keep their provider busy."""

import contextlib
import resource
import threading
from collections.abc import Callable, Iterator

from pytest_cefeval.tracing.pacing import FIRST_WIDTH, MOST_WIDTH

_FILES_FOR_ALL_ELSE = 128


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
    to make calls, the growth is theirs alone.
    """

    def __init__(self, on_growth: Callable[[], None] = lambda: None, most: int = MOST_WIDTH):
        self.value = 0
        self._on_growth = on_growth
        self._most = most
        self._lock = threading.Lock()
        self._waiting = self._in_flight = 0
        self._was_answered = False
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
        """While a call waits for its turn."""
        with self._lock:
            self._waiting += 1
        try:
            yield
        finally:
            with self._lock:
                self._waiting -= 1

    def note_sent(self, *, by_target: bool) -> None:
        """A call went out."""
        with self._lock:
            self.sees_target |= by_target
            self._in_flight += 1
            before, in_flight = self.value, self._in_flight
            is_crowded = self._waiting > 2 * FIRST_WIDTH or in_flight > self._most
            if is_crowded or self.value > 3 * in_flight + FIRST_WIDTH:
                self.value -= 1
            elif self._was_answered and self._waiting < 2 and self.value < 2 * in_flight + 2:
                self.value += 1
            self.value = min(max(self.value, FIRST_WIDTH), self._most)
        if self.value > before:
            self._on_growth()

    def note_back(self, *, answered: bool) -> None:
        """A call came back."""
        with self._lock:
            self._in_flight -= 1
            self._was_answered |= answered
