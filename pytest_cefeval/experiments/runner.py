"""Runs lanes of jobs on threads, ahead of whoever waits for their records."""

import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import TypeVar

from pytest_cefeval.clock import timestamp
from pytest_cefeval.experiments.deadlines import Deadlines, Overran, Replaced
from pytest_cefeval.experiments.journal import Suspicion
from pytest_cefeval.experiments.keys import context_prefix
from pytest_cefeval.experiments.lanes import Job, Lane, current_job
from pytest_cefeval.experiments.recorder import NotRunnable
from pytest_cefeval.experiments.records import RunRecord
from pytest_cefeval.experiments.subject import CutShort

T = TypeVar("T")
KILLED_ITS_PROCESS = "the process died each time that this ran, the last time with nothing else"
_POLL_S = 0.02
_HEAR_SIGNAL_S = 0.1
# Time for agents to be ended and their cost read, once runs are cancelled.
_CANCEL_S = 20


class _Late(BaseException):
    def __init__(self, record: RunRecord) -> None:
        self.record = record


class _Call:
    """A job while it is being paid for. `lane` is None if it runs on the waiting thread."""

    def __init__(self, runner: "Runner", job: Job, lane: Lane | None, lock: int) -> None:
        self.runner, self.job, self.lane, self.lock = runner, job, lane, lock
        self.unit = unit = job.unit
        self.experiment_id, self.attempt = job.recorder.id, job.recorder.attempt
        prefix = context_prefix(self.experiment_id)
        self.context = f"{prefix}{unit.case_id}-{unit.repeat}-a{self.attempt}"
        self.cancelled = runner.cancelled
        self.contended = lane is not None and lane.width > 1
        self.started_at = timestamp()

    def attach(self, name: str, data: bytes) -> None:
        recorder = self.job.recorder
        recorder.store.put(f"{recorder.prefix}artifacts/{name}", data)

    def within(self, seconds: float, work: Callable[[], T], late: Callable[[], RunRecord]) -> T:
        runner, lane = self.runner, self.lane
        if lane is not None:
            return runner.deadlines.within(seconds, work, lambda: runner.add_slot(lane, self, late))
        try:
            return runner.deadlines.within_on_main_thread(seconds, work)
        except Overran:
            raise _Late(late()) from None


class Runner:
    """`on_over` hears of each job as it ends, on the thread that ran it."""

    def __init__(
        self,
        on_over: Callable[[Job], None],
        *,
        providers_at_once: int | None = None,
    ) -> None:
        self.deadlines = Deadlines()
        self.cancelled = threading.Event()
        self.stop_reason: str | None = None
        self.interrupted = False
        self._on_over, self._providers_at_once = on_over, providers_at_once
        self._lock = threading.Lock()
        self._waiting_providers: deque[Lane] = deque()
        self._running_providers: list[Lane] = []
        self._in_flight: set[_Call] = set()
        self._awaited: Job | None = None
        # A queue, since unlike an event it may be used from a signal handler.
        self._wake = queue.SimpleQueue[None]()
        self._fault: BaseException | None = None

    def start(self, lanes: Iterable[Lane]) -> None:
        for lane in lanes:
            if lane.for_provider:
                self._waiting_providers.append(lane)
            else:
                self._open(lane)
        self._admit_providers()

    def wait(self, job: Job) -> None:
        if job.runs_here:
            self._run_here(job)
        self._awaited = job
        while not (job.is_over or self.interrupted):
            self._wake.get()
        if self.interrupted:
            raise KeyboardInterrupt
        if self._fault:
            raise self._fault

    def _run_here(self, job: Job) -> None:
        # As on a slot, the threads that a target starts become daemons, in case they hang.
        thread = threading.current_thread()
        was_daemon, vars(thread)["_daemonic"] = thread.daemon, True
        try:
            while not (job.is_over or self._try(job, None)):
                time.sleep(_POLL_S)
        finally:
            vars(thread)["_daemonic"] = was_daemon
            current_job.set(None)

    def stop(self, reason: str) -> None:
        """Start nothing more. What is in flight goes on."""
        self.stop_reason = self.stop_reason or reason

    def interrupt(self) -> None:
        self.interrupted = True
        self.stop("the run was interrupted")
        self._wake.put(None)

    @property
    def in_flight(self) -> int:
        return len(self._in_flight)

    def drain(self, seconds: float | None = None) -> None:
        self._wait_while(lambda: self._in_flight, seconds)

    def cancel_agents(self) -> None:
        self.cancelled.set()
        self._wait_while(
            lambda: any(call.lane and call.lane.for_provider for call in self._in_flight.copy()),
            _CANCEL_S,
        )

    def close(self) -> None:
        """Give up on whatever is still in flight."""
        self.deadlines.close()
        for call in self._in_flight.copy():
            call.job.not_run = "begun, but given up on before it had a result"
            call.job.recorder.journal.ended(call.job.key)

    @staticmethod
    def _wait_while(condition: Callable[[], object], seconds: float | None) -> None:
        started = time.monotonic()
        while condition() and (seconds is None or time.monotonic() - started < seconds):
            time.sleep(_POLL_S / 10)

    def _open(self, lane: Lane) -> None:
        for _ in range(lane.slots):
            self.add_slot(lane)

    def _admit_providers(self) -> None:
        with self._lock:
            running = self._running_providers
            running[:] = [lane for lane in running if not lane.is_over]
            while self._waiting_providers and len(running) != self._providers_at_once:
                running.append(self._waiting_providers.popleft())
                self._open(running[-1])

    def add_slot(
        self, lane: Lane, overdue: _Call | None = None, late: Callable[[], RunRecord] | None = None
    ) -> None:
        """A new slot; if it replaces one that overran, it first records that."""

        def work() -> None:
            job = overdue.job if overdue else lane.take()
            while job:
                try:
                    if overdue and late and job is overdue.job:
                        self._complete(overdue, late)
                    elif not self._try(job, lane):
                        lane.put_back(job)
                        time.sleep(_POLL_S / 10)
                except Replaced:
                    return
                except BaseException as error:
                    self._fault = self._fault or error
                    self.stop("an internal error stopped the run")
                    self._end(job, not_run=self.stop_reason)
                job = lane.take()
            self._admit_providers()

        # Daemons, so that a target that hangs cannot keep the process from exiting.
        threading.Thread(target=work, name="cefeval-slot", daemon=True).start()

    def _try(self, job: Job, lane: Lane | None) -> bool:
        """Replay the job or call it. False if another process is calling it just now."""
        if self.stop_reason:
            return self._end(job, not_run=self.stop_reason)
        recorder = job.recorder
        lock = recorder.journal.try_lock(job.key)
        if lock is None:
            return False
        try:
            record = recorder.recorded(job.key)
            not_run = recorder.budget.reason_to_stop() if recorder.budget and not record else None
        except NotRunnable as error:
            record, not_run = None, str(error)
        if record or not_run:
            job.replayed = record is not None
            recorder.journal.unlock(lock)
            return self._end(job, record, not_run)
        call = _Call(self, job, lane, lock)
        self._complete(call, lambda: self._execute(call))
        return True

    def _execute(self, call: _Call) -> RunRecord:
        job = call.job
        self._in_flight.add(call)
        if self.stop_reason:  # checked after joining `_in_flight`, so that `drain` misses no call
            raise CutShort
        if job.suspicion is Suspicion.PROVEN:
            return job.recorder.subject.failure(job.unit, KILLED_ITS_PROCESS)
        job.recorder.journal.started(job.key, alone=job.suspicion is Suspicion.STRONG)
        current_job.set(job)
        try:
            return job.recorder.subject.execute(call)
        except _Late as late:
            return late.record

    def _complete(self, call: _Call, produce: Callable[[], RunRecord]) -> None:
        job, recorder = call.job, call.job.recorder
        saved, replaced = None, False
        try:
            record = produce()
            if record.status == "failed" and self._was_interrupted(record):
                raise CutShort(record)
            saved = recorder.save(job.key, self._stamped(record, call))
        except CutShort as cut:
            if cut.record:
                recorder.save_cut_short(job.key, self._stamped(cut.record, call))
        except Replaced:
            replaced = True
            raise
        finally:
            if not replaced:
                recorder.journal.ended(job.key)
                recorder.journal.unlock(call.lock)
                if recorder.unsaved:
                    self.stop("records can no longer be saved")
                if saved:
                    self._end(job, saved)
                self._in_flight.discard(call)
        if not saved:
            self._end(job, not_run=self.stop_reason or "it was cut short")

    def _was_interrupted(self, failed: RunRecord) -> bool:
        """Ctrl-C ends a target's child processes too, and maybe before our main thread hears it."""
        took_s = (failed.metrics.duration_ms or 0) / 1000
        if took_s > _POLL_S:
            self._wait_while(lambda: not self.interrupted, min(took_s / 2, _HEAR_SIGNAL_S))
        return self.interrupted

    @staticmethod
    def _stamped(record: RunRecord, call: _Call) -> RunRecord:
        record.attempt, record.context = call.attempt, call.context
        record.started_at, record.finished_at = call.started_at, timestamp()
        return record

    def _end(self, job: Job, record: RunRecord | None = None, not_run: str | None = None) -> bool:
        job.record, job.not_run = record, not_run
        self._on_over(job)
        job.is_over = True
        if self._awaited is job:
            self._wake.put(None)
        return True
