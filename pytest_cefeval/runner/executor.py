"""Runs lanes of jobs, ahead of whoever waits for their records."""

import functools
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable

from pytest_cefeval.aio import spawn
from pytest_cefeval.results.records import RunRecord
from pytest_cefeval.runner.calls import PaidCall
from pytest_cefeval.runner.crowding import RightOfWay
from pytest_cefeval.runner.recorder import NotRunnable
from pytest_cefeval.runner.run import Job, Lane, current_job
from pytest_cefeval.runner.timeouts import Deadlines, Replaced

_POLL_S = 0.02
# Time for agents to be ended and their cost read, once runs are cancelled.
_CANCEL_S = 20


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
        self.calls: set[PaidCall] = set()
        self._awaited: Job | None = None
        # A queue, since unlike an event it may be used from a signal handler.
        self._wake = queue.SimpleQueue[None]()
        self._fault: BaseException | None = None
        self._right_of_way = RightOfWay()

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
        else:
            self._right_of_way.give_way()
        self._awaited = job
        while not (job.is_over or self.interrupted):
            self._wake.get()
            if len(self.calls) > 1:  # runs end in waves, and starting the next one comes first
                time.sleep(_POLL_S)
        if self.interrupted:
            raise KeyboardInterrupt
        if self._fault:
            raise self._fault

    def _run_here(self, job: Job) -> None:
        # As on a slot, the threads that a target starts become daemons, in case they hang.
        thread = threading.current_thread()
        was_daemon, vars(thread)["_daemonic"] = thread.daemon, True
        try:
            while not job.is_over:
                self._take_turn(job, None)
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
        return len(self.calls)

    def drain(self, seconds: float | None = None) -> None:
        self._wait_while(lambda: self.calls, seconds)

    def cancel_agents(self) -> None:
        self.cancelled.set()
        self._wait_while(
            lambda: any(call.lane and call.lane.for_provider for call in self.calls.copy()),
            _CANCEL_S,
        )

    def close(self) -> None:
        """Give up on whatever is still in flight."""
        self.deadlines.close()
        for call in self.calls.copy():
            call.job.not_run = "begun, but given up on before it had a result"
            call.job.recorder.journal.ended(call.job.key)

    @staticmethod
    def _wait_while(condition: Callable[[], object], seconds: float | None) -> None:
        started = time.monotonic()
        while condition() and (seconds is None or time.monotonic() - started < seconds):
            time.sleep(_POLL_S / 10)

    def _open(self, lane: Lane) -> None:
        for _ in range(lane.slots):
            if lane.fits_on_loop:
                spawn(self._work_on_loop(lane))
            else:
                self.add_slot(lane)

    def _admit_providers(self) -> None:
        with self._lock:
            running = self._running_providers
            running[:] = [lane for lane in running if not lane.is_over]
            while self._waiting_providers and len(running) != self._providers_at_once:
                running.append(self._waiting_providers.popleft())
                self._open(running[-1])

    def add_slot(
        self, lane: Lane, job: Job | None = None, finish: Callable[[], None] | None = None
    ) -> None:
        """A slot on a new thread. One that takes over from another first finishes its job."""

        def work() -> None:
            if job and finish:
                self._carry_out(job, finish)
            while taken := lane.take():
                if not self._carry_out(taken, functools.partial(self._take_turn, taken, lane)):
                    return
                if lane.bench:
                    lane.bench.note(taken.call_s)
                    lane.bench.wait_until_needed()
            self._admit_providers()

        # Daemons, so that a target that hangs cannot keep the process from exiting.
        threading.Thread(target=work, name="cefeval-slot", daemon=True).start()

    async def _work_on_loop(self, lane: Lane) -> None:
        """A slot with no thread to switch to and from. Whatever could block, it hands to one."""
        while job := lane.take():
            try:
                call = self._admit(job, lane)
                if call is None:  # a stretch of replays would hold up the calls in flight
                    if not job.is_over:
                        lane.put_back(job)
                    return self.add_slot(lane)
                if not call.begin():
                    return call.hand_over(call.execute)
                record = await job.recorder.subject.execute_on_loop(call)
                produce = functools.partial(_itself, record)
                if record.status != "completed":
                    return call.hand_over(produce)
                call.complete(produce)
            except Replaced:
                return
            except BaseException as error:
                self._fail(job, error)

    def _carry_out(self, job: Job, step: Callable[[], None]) -> bool:
        """False if the step overran, so that another thread has the slot now."""
        try:
            step()
        except Replaced:
            return False
        except BaseException as error:
            self._fail(job, error)
        return True

    def _fail(self, job: Job, error: BaseException) -> None:
        self._fault = self._fault or error
        self.stop("an internal error stopped the run")
        self.calls.difference_update([call for call in self.calls.copy() if call.job is job])
        self.end(job, not_run=self.stop_reason)

    def _take_turn(self, job: Job, lane: Lane | None) -> None:
        if call := self._admit(job, lane):
            call.complete(call.execute)
        elif not job.is_over:
            if lane:
                lane.put_back(job)
            time.sleep(_POLL_S / 10)

    def _admit(self, job: Job, lane: Lane | None) -> PaidCall | None:
        """None if the job has ended without a call, or another process is calling it just now."""
        recorder = job.recorder
        if self.stop_reason:
            self.end(job, not_run=self.stop_reason)
        elif (lock := recorder.journal.try_lock(job.key)) is not None:
            try:
                record, budget = recorder.recorded(job.key), recorder.budget
                not_run = budget.reason_to_stop() if budget and not record else None
            except NotRunnable as error:
                record, not_run = None, str(error)
            if not (record or not_run):
                return PaidCall(self, job, lane, lock)
            job.replayed = record is not None
            recorder.journal.unlock(lock)
            self.end(job, record, not_run)
        return None

    def end(self, job: Job, record: RunRecord | None = None, not_run: str | None = None) -> None:
        job.record, job.not_run = record, not_run
        self._on_over(job)
        job.is_over = True
        self._right_of_way.runs_ended += 1
        if self._awaited is job:
            self._wake.put(None)


def _itself(record: RunRecord) -> RunRecord:
    return record
