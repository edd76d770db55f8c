"""A job while it is being paid for: from the journal's first line to its saved record."""

import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

from pytest_cefeval.aio import abandon_if_blocked
from pytest_cefeval.clock import timestamp
from pytest_cefeval.results.keys import context_prefix
from pytest_cefeval.results.records import RunRecord
from pytest_cefeval.runner.eval import CutShort
from pytest_cefeval.runner.journal import Suspicion
from pytest_cefeval.runner.run import Job, Lane, current_job
from pytest_cefeval.runner.timeouts import Overran, Replaced

if TYPE_CHECKING:
    from pytest_cefeval.runner.executor import Runner

T = TypeVar("T")
KILLED_ITS_PROCESS = "the process died each time that this ran, the last time with nothing else"
_HAD_NO_TIME_FOR_A_CHILD_S = 0.02
_HEAR_SIGNAL_S = 0.1


class _Late(BaseException):
    def __init__(self, record: RunRecord) -> None:
        self.record = record


class PaidCall:
    """`lane` is None if it runs on the waiting thread."""

    def __init__(self, runner: "Runner", job: Job, lane: Lane | None, lock: int) -> None:
        self._runner, self.job, self.lane, self._lock = runner, job, lane, lock
        self.run_id = run_id = job.run_id
        self.experiment_id, self.attempt = job.recorder.id, job.recorder.attempt
        prefix = context_prefix(self.experiment_id)
        self.context = f"{prefix}{run_id.case_id}-{run_id.repeat}-a{self.attempt}"
        self.cancelled = runner.cancelled
        self.contended = lane is not None and lane.width > 1
        self._started_at = timestamp()

    def attach(self, name: str, data: bytes) -> None:
        recorder = self.job.recorder
        recorder.store.put(f"{recorder.prefix}artifacts/{name}", data)

    def within(self, seconds: float, work: Callable[[], T], late: Callable[[], RunRecord]) -> T:
        deadlines = self._runner.deadlines
        if self.lane is None:
            try:
                return deadlines.within_on_main_thread(seconds, work)
            except Overran:
                raise _Late(late()) from None
        watched = deadlines.watch(seconds, lambda: self.hand_over(late))
        try:
            return work()
        finally:
            deadlines.release(watched)

    async def within_on_loop(
        self, seconds: float, work: Awaitable[T], late: Callable[[], RunRecord]
    ) -> T:
        import asyncio

        task = asyncio.ensure_future(work)

        def cancel() -> RunRecord:
            task.get_loop().call_soon_threadsafe(task.cancel)
            abandon_if_blocked(task.get_loop())
            return late()

        watched = self._runner.deadlines.watch(seconds, lambda: self.hand_over(cancel))
        try:
            return await task
        finally:
            self._runner.deadlines.release(watched)

    def hand_over(self, produce: Callable[[], RunRecord]) -> None:
        """Let a new thread complete this call, and then carry on in its slot."""
        assert self.lane
        self._runner.add_slot(self.lane, self.job, lambda: self.complete(produce))

    def begin(self) -> bool:
        """False if the run was stopped meanwhile."""
        runner, job = self._runner, self.job
        runner.calls.add(self)
        if runner.stop_reason:  # checked after joining `calls`, so that a drain misses none
            return False
        job.recorder.journal.started(job.key, alone=job.suspicion >= Suspicion.STRONG)
        current_job.set(job)
        return True

    def execute(self) -> RunRecord:
        job, subject = self.job, self.job.recorder.subject
        if not self.begin():
            raise CutShort
        if job.suspicion is Suspicion.PROVEN:
            return subject.failure(job.run_id, KILLED_ITS_PROCESS)
        started = time.perf_counter()
        try:
            return subject.execute(self)
        except _Late as late:
            return late.record
        finally:
            job.call_s = time.perf_counter() - started

    def complete(self, produce: Callable[[], RunRecord]) -> None:
        runner, job, recorder = self._runner, self.job, self.job.recorder
        saved, replaced = None, False
        try:
            record = produce()
            if record.status == "failed" and self._was_interrupted(record):
                raise CutShort(record)
            saved = recorder.save(job.key, self._stamped(record))
        except CutShort as cut:
            if cut.record:
                recorder.save_cut_short(job.key, self._stamped(cut.record))
        except Replaced:
            replaced = True
            raise
        finally:
            if not replaced:
                recorder.journal.ended(job.key)
                recorder.journal.unlock(self._lock)
                if recorder.unsaved:
                    runner.stop("records can no longer be saved")
                if saved:
                    runner.end(job, saved)
                runner.calls.discard(self)
        if not saved:
            runner.end(job, not_run=runner.stop_reason or "it was cut short")

    def _was_interrupted(self, failed: RunRecord) -> bool:
        """Ctrl-C ends a target's child processes too, and maybe before our main thread hears it."""
        took_s = (failed.metrics.duration_ms or 0) / 1000
        if took_s > _HAD_NO_TIME_FOR_A_CHILD_S and not self._runner.interrupted:
            time.sleep(min(took_s / 2, _HEAR_SIGNAL_S))
        return self._runner.interrupted

    def _stamped(self, record: RunRecord) -> RunRecord:
        record.attempt, record.context = self.attempt, self.context
        record.started_at, record.finished_at = self._started_at, timestamp()
        return record
