"""Where calls wait for their provider's pacer."""

import asyncio
import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait

from pytest_cefeval.tracing.pacing import Pacer, Ticket

LONGEST_NAP_S = 0.5


class Turn:
    """A call's place in the queue. Its `ticket` is set when it may go."""

    def __init__(self, skips_the_window: Callable[[], bool]) -> None:
        # True if waiting for room could be a wait for this call's own sender.
        self.skips_the_window = skips_the_window
        self.ticket: Future[Ticket] = Future()

    def nap(self, seconds: float) -> None:
        """Block for that long, or until it is this call's turn."""
        wait([self.ticket], seconds)

    async def nap_async(self, seconds: float) -> None:
        """The same, in an event loop."""
        await asyncio.wait([asyncio.wrap_future(self.ticket)], timeout=seconds)


class Gate:
    """Lets calls through to one provider in order, from any thread or event loop.

    It has no thread of its own: whoever waits or returns lets through all those that are due.
    """

    def __init__(self, pacer: Pacer) -> None:
        self._pacer = pacer
        self._lock = threading.Lock()
        self._queue: deque[Turn] = deque()
        # Calls that ran out of tries since the provider last answered one.
        self.given_up = 0

    def naps(self, turn: Turn, *, is_retry: bool) -> Iterator[float]:
        """Join the queue, and yield each time to wait until the turn has its ticket."""
        with self._lock:
            self._queue.insert(0 if is_retry else len(self._queue), turn)
        while True:
            with self._lock:
                self._let_through()
                if turn.ticket.done():
                    return
                delay = self._pacer.delay(time.monotonic())
                # Those at the front keep time for the rest.
                place = self._queue.index(turn)
            yield min((delay or 0.02) + 0.02 * place, LONGEST_NAP_S)

    def leave(self, turn: Turn) -> None:
        """Give up a place in the queue, or a ticket that was not used."""
        with self.pacer() as pacer:
            if turn.ticket.done():
                pacer.dropped()
            elif turn in self._queue:
                self._queue.remove(turn)

    @contextlib.contextmanager
    def pacer(self) -> Iterator[Pacer]:
        """The pacer, to be told how a call went."""
        with self._lock:
            yield self._pacer
            self._let_through()

    def _let_through(self) -> None:
        while self._queue and not self._pacer.delay(now := time.monotonic()):
            has_room = self._pacer.has_room
            turn = next((each for each in self._queue if has_room or each.skips_the_window()), None)
            if turn is None:
                return
            self._queue.remove(turn)
            turn.ticket.set_result(self._pacer.send(now))
