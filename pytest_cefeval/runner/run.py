"""Runs in waiting, and the order in which they start."""

import threading
from collections import deque
from collections.abc import Sequence
from contextvars import ContextVar

from pytest_cefeval.results.keys import RunId, run_key
from pytest_cefeval.results.records import RunRecord
from pytest_cefeval.runner.crowding import Bench
from pytest_cefeval.runner.journal import Suspicion
from pytest_cefeval.runner.recorder import Recorder

MAX_PRINTED_CHARACTERS = 4000


class Job:
    """A run_id of an experiment, and what became of it."""

    __slots__ = (
        "call_s",
        "is_over",
        "key",
        "not_run",
        "printed",
        "record",
        "recorder",
        "replayed",
        "run_id",
        "runs_here",
        "suspicion",
    )

    def __init__(self, recorder: Recorder, run_id: RunId) -> None:
        self.recorder, self.run_id, self.key = recorder, run_id, run_key(recorder.prefix, run_id)
        self.suspicion = Suspicion.NONE
        self.printed = ""
        self.call_s = 0.0
        self.is_over = self.replayed = False
        # True for a job in no lane, which runs on the thread that waits for it.
        self.runs_here = False
        # When the job is over, it has either a record, in brief, or a reason why it did not run.
        self.record: RunRecord | None = None
        self.not_run: str | None = None

    def print(self, text: str) -> None:
        self.printed = (self.printed + text[-MAX_PRINTED_CHARACTERS:])[-MAX_PRINTED_CHARACTERS:]


# The job on whose behalf code is running, so that what it prints can be kept with that job.
current_job: ContextVar[Job | None] = ContextVar("current_job", default=None)


def weigh_suspicion(jobs: Sequence[Job]) -> None:
    """Mark the jobs that were in flight when a process died."""
    for recorder in {job.recorder for job in jobs}:
        if suspects := recorder.journal.suspects():
            own = [job for job in jobs if job.recorder is recorder]
            for job in own:
                job.suspicion = suspects.get(job.key.rpartition("/")[2], Suspicion.NONE)
            if any(job.suspicion is Suspicion.STRONG for job in own):
                recorder.renew_attempt()


class Lane:
    """Jobs in order, of which up to `width` run at once."""

    def __init__(self, jobs: Sequence[Job], width: int, *, for_provider: bool = False) -> None:
        self.width, self.for_provider = width, for_provider
        weigh_suspicion(jobs)
        in_order = sorted(jobs, key=lambda job: job.suspicion)
        self._together = deque(job for job in in_order if job.suspicion < Suspicion.STRONG)
        self._alone = deque(job for job in in_order if job.suspicion >= Suspicion.STRONG)
        self.slots = self._slots_left = max(1, min(width, len(self._together)))
        self._lock = threading.Lock()
        recorders = {job.recorder for job in jobs}
        # With a remote store, every slot has its own requests to wait for.
        self.bench = Bench() if all(each.is_local for each in recorders) else None
        # Whether its slots can be coroutines, which must never block.
        self.fits_on_loop = not self._alone and all(
            each.is_local and each.subject.fits_on_loop and not each.budget for each in recorders
        )

    def take(self) -> Job | None:
        """The slot's next job. None tells it to end; the last slot runs the suspects, alone."""
        with self._lock:
            if self._together:
                return self._together.popleft()
            if self._alone and self._slots_left == 1:
                return self._alone.popleft()
            self._slots_left -= 1
            return None

    def put_back(self, job: Job) -> None:
        with self._lock:
            (self._alone if job.suspicion >= Suspicion.STRONG else self._together).append(job)

    @property
    def is_over(self) -> bool:
        return self._slots_left == 0
