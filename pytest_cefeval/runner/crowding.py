"""Keeps threads from fighting over the interpreter lock when a target answers at once.

Each system call hands that lock to any thread that wants it, at the price of a context switch, and
saving a run takes ten. Among 64 busy slots that doubles the cost of a run.
"""

import threading
import time

_INSTANT_S = 0.00025
# So many that a mix of cached and real calls keeps all its slots.
_INSTANT_RUNS_IN_A_ROW = 200
_LOOK_EVERY_S = 0.005
# Runs a second, past which they are limited by us and not by the target.
_BUSY_RATE = 1500
_LONGEST_PAUSE_S = 0.25


class Bench:
    """While runs are instant, one slot does them all, and the others sit out until one is not."""

    def __init__(self) -> None:
        self._streak = 0
        self._playing: int | None = None
        self._lookout = threading.Lock()

    def note(self, call_s: float) -> None:
        if call_s < _INSTANT_S:
            self._streak += 1
        else:
            self._streak, self._playing = 0, None

    def wait_until_needed(self) -> None:
        if self._streak < _INSTANT_RUNS_IN_A_ROW:
            return
        if self._playing in (None, threading.get_ident()):
            self._playing = threading.get_ident()
            return
        with self._lookout:
            while (seen := self._streak) >= _INSTANT_RUNS_IN_A_ROW:
                time.sleep(_LOOK_EVERY_S)
                if self._streak == seen:  # the one slot is waiting for a call, or has ended
                    self._streak, self._playing = 0, None


class RightOfWay:
    """Whoever reports the runs steps aside while the slots need the whole core."""

    def __init__(self) -> None:
        self.runs_ended = 0
        self._seen, self._looked_at = 0, time.monotonic()

    def give_way(self) -> None:
        started = now = time.monotonic()
        while now - self._looked_at >= 2 * _LOOK_EVERY_S and now - started < _LONGEST_PAUSE_S:
            rate = (self.runs_ended - self._seen) / (now - self._looked_at)
            self._seen, self._looked_at = self.runs_ended, now
            if rate > _BUSY_RATE:
                time.sleep(2 * _LOOK_EVERY_S)
                now = time.monotonic()
