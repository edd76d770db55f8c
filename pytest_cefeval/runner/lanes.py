"""Runs in waiting: their order, and how many may be in flight."""

from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence

from pytest_cefeval.runner.journal import Suspicion
from pytest_cefeval.runner.run import Run
from pytest_cefeval.tracing.width import Width, most_width


class Lane:
    """Runs in order, of which up to `width` are in flight. The executor's lock guards it.

    Variants share the width evenly while all have runs left, so a slow one holds up no other.
    With `on_growth`, a variant that is seen to call a model gets a width of its own instead.
    Targets that are not seen to call one still keep to `width`, however many runs are scored.
    Runs that were in flight when a process died go last, and the likely culprits go alone.
    """

    def __init__(
        self,
        runs: Sequence[Run],
        width: int,
        suspects: Mapping[Run, Suspicion],
        *,
        for_provider: bool = False,
        on_growth: Callable[[], None] | None = None,
    ) -> None:
        self.width = width
        self.for_provider = for_provider
        self.has_begun = False
        self.active = 0
        # Calls that timed out, and are going on all the same.
        self.leftovers = 0
        self._suspects = suspects
        # By variant, the one that has waited longest for its turn first.
        self._queues: dict[str, deque[Run]] = {}
        self._active_by_variant = Counter[str]()
        self._last = sorted((run for run in runs if run in suspects), key=suspects.__getitem__)
        for run in runs:
            if run not in suspects:
                self._queues.setdefault(run.experiment.variant, deque()).append(run)
        self._most = most_width() if on_growth else width
        variants = {run.experiment.variant for run in runs}
        self.own_widths = {each: Width(on_growth, self._most) for each in variants if on_growth}

    def take(self, must_wait: Callable[[Run], bool]) -> Run | None:
        """The next run, if there is room for it."""
        if self.active >= self._most or self.active + self.leftovers >= 2 * self._whole_width:
            return None
        run = self._take_in_turn(must_wait) or self._take_of_the_last(must_wait)
        if run:
            self.has_begun = True
            self.active += 1
            self._active_by_variant[run.experiment.variant] += 1
            run.contended = self.width > 1
        return run

    @property
    def _whole_width(self) -> int:
        return max(self.width, sum(own.value for own in self.own_widths.values()))

    def _has_room_for(self, variant: str) -> bool:
        own = {name: width for name, width in self.own_widths.items() if width.value}
        active = self._active_by_variant
        if variant in own and active[variant] >= own[variant].value:
            return False
        if variant in own and own[variant].sees_target:
            return True
        paced = (active[name] if each.sees_target else each.scoring for name, each in own.items())
        return self.active - sum(paced) < self.width

    def _take_in_turn(self, must_wait: Callable[[Run], bool]) -> Run | None:
        for variant in sorted(self._queues, key=self._active_by_variant.__getitem__):
            if self._has_room_for(variant) and not must_wait(self._queues[variant][0]):
                queue = self._queues.pop(variant)
                run = queue.popleft()
                if queue:
                    self._queues[variant] = queue
                return run
        return None

    def _take_of_the_last(self, must_wait: Callable[[Run], bool]) -> Run | None:
        for run in self._last:
            is_culprit = self._suspects.get(run, Suspicion.NONE) >= Suspicion.STRONG
            has_room = self._has_room_for(run.experiment.variant)
            if has_room and not (must_wait(run) or (is_culprit and self.active)):
                self._last.remove(run)
                return run
        return None

    def release(self, run: Run) -> None:
        """The run is no longer in flight. If it is not over, it gets another turn later."""
        self.active -= 1
        self._active_by_variant[run.experiment.variant] -= 1
        if not run.is_over:
            self._last.append(run)

    def clear(self) -> list[Run]:
        """Take out all the runs that wait."""
        runs = [*(run for queue in self._queues.values() for run in queue), *self._last]
        self._queues.clear()
        self._last.clear()
        return runs

    @property
    def is_over(self) -> bool:
        """Whether no run is waiting or in flight."""
        return not (self.active or self._queues or self._last)

    @property
    def is_clogged(self) -> bool:
        """Whether runs are waiting only because timed-out calls have not returned."""
        return not (self.active or self.is_over) and self.leftovers >= 2 * self._whole_width
