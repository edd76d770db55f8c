"""Runs in waiting: their order, and how many may be in flight."""

from collections import deque
from collections.abc import Mapping, Sequence

from pytest_cefeval.runner.journal import Suspicion
from pytest_cefeval.runner.run import Run


class Lane:
    """Runs in order, of which up to `width` are in flight. The executor's lock guards it.

    Runs that were in flight when a process died go last, and the likely culprits go alone.
    """

    def __init__(
        self,
        runs: Sequence[Run],
        width: int,
        suspects: Mapping[Run, Suspicion],
        *,
        for_provider: bool = False,
    ) -> None:
        self.width = width
        self.for_provider = for_provider
        self.has_begun = False
        self.active = 0
        # Calls that timed out, and are going on all the same.
        self.leftovers = 0
        self._suspects = suspects
        self._together: deque[Run] = deque()
        self._alone: deque[Run] = deque()
        for run in sorted(runs, key=lambda run: suspects.get(run, Suspicion.NONE)):
            self.put_back(run)

    def put_back(self, run: Run) -> None:
        """Have the run wait at the end of the line."""
        is_culprit = self._suspects.get(run, Suspicion.NONE) >= Suspicion.STRONG
        (self._alone if is_culprit else self._together).append(run)

    def take(self) -> Run | None:
        """The next run, if there is room for it."""
        if self.active >= self.width or self.active + self.leftovers >= 2 * self.width:
            return None
        waiting = self._together if self._together or self.active else self._alone
        if not waiting:
            return None
        self.has_begun = True
        self.active += 1
        run = waiting.popleft()
        run.contended = self.width > 1
        return run

    def clear(self) -> list[Run]:
        """Take out all the runs that wait."""
        runs = [*self._together, *self._alone]
        self._together.clear()
        self._alone.clear()
        return runs

    @property
    def is_over(self) -> bool:
        """Whether no run is waiting or in flight."""
        return not (self.active or self._together or self._alone)

    @property
    def is_clogged(self) -> bool:
        """Whether runs are waiting only because timed-out calls have not returned."""
        return not (self.active or self.is_over) and self.leftovers >= 2 * self.width
