"""Executes runs ahead of whoever waits for them. Every run takes the path in `_execute`."""

import contextlib
import contextvars
import errno
import functools
import os
import queue
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import replace

from pytest_cefeval.clock import timestamp
from pytest_cefeval.errors import OUT_OF_FILES, is_out_of_files
from pytest_cefeval.names import counted
from pytest_cefeval.results.records import NOT_SCORED, RunRecord
from pytest_cefeval.runner.journal import Suspicion
from pytest_cefeval.runner.lanes import Lane
from pytest_cefeval.runner.recorder import NotRunnable, Recorder
from pytest_cefeval.runner.run import CutShort, Run
from pytest_cefeval.runner.threads import POLL_S, Pending, in_background, on_main_thread

KILLED_ITS_PROCESS = "the process died each time that this ran, the last time with nothing else"
# A run that fails sooner than this has had no time to start a child process.
_NO_TIME_FOR_A_CHILD_S = 0.02


class Gate:
    """Decides which runs are still wanted. This one wants them all."""

    def must_wait(self, run: Run) -> bool:
        """Whether it is too early to start the run. Asked again whenever another has ended."""
        return False

    def reason_to_skip(self, run: Run) -> str | None:
        """Why the run is not needed after all, if it is not."""
        return None


class Executor:
    """`on_over` hears of each run as it ends, on the thread that executed it."""

    def __init__(
        self,
        on_over: Callable[[Run], None],
        *,
        providers_at_once: int | None = None,
        patience_s: float = 120,
        gate: Gate | None = None,
    ) -> None:
        self.cancelled = threading.Event()
        self.stop_reason: str | None = None
        self.interrupted = False
        # What went wrong in our own code or on this machine, and stopped the runs.
        self.error: str | None = None
        self.has_timed_out = False
        self.in_flight: set[Run] = set()
        # Calls that timed out, and have not returned yet.
        self.leftovers: set[Pending] = set()
        self._on_over = on_over
        self._gate = gate or Gate()
        self._providers_at_once = providers_at_once
        # How long to wait for timed-out calls, once they leave no room for another run.
        self._patience_s = patience_s
        self._clogged_at: float | None = None
        self._lock = threading.Lock()
        self._lanes: dict[Lane, contextvars.Context] = {}
        self._recorders: dict[str, Recorder] = {}
        self._suspects: dict[Run, Suspicion] = {}
        self._awaited: Run | None = None
        self._looks = 0
        # A queue, since unlike an event it may be used from a signal handler.
        self._wake = queue.SimpleQueue[None]()

    def add(self, recorder: Recorder, runs: Sequence[Run]) -> None:
        """Get to know runs of one experiment, before they are started."""
        self._recorders[recorder.prefix] = recorder
        self._suspects |= recorder.suspects(runs)

    def recorder_of(self, run: Run) -> Recorder:
        """What reads and saves the run's record."""
        return self._recorders[run.experiment.prefix]

    def start(
        self, runs: Sequence[Run], width: int, *, for_provider: bool = False, grows: bool = False
    ) -> None:
        """Execute up to `width` of the runs at once. They see the caller's context variables.

        If it `grows`, more are executed while they wait on model calls.
        """
        on_growth = self.dispatch if grows else None
        lane = Lane(runs, width, self._suspects, for_provider=for_provider, on_growth=on_growth)
        with self._lock:
            self._lanes[lane] = contextvars.copy_context()
        self.dispatch()

    def wait(self, run: Run) -> None:
        """Until the run is over. An inline one is executed now."""
        while run.inline and not (run.is_over or self.interrupted):
            if self._gate.must_wait(run) and not self.stop_reason:
                self._wait_a_moment()
            else:
                self._try_to_execute(run)
        self.wait_until(lambda: run.is_over, awaited=run)

    def wait_until(self, has_news: Callable[[], bool], awaited: Run | None = None) -> None:
        """`has_news` is asked when the awaited run ends, or else when any does."""
        self._awaited = awaited
        self._looks += 1
        while not (has_news() or self.interrupted):
            self._wait_a_moment()
        if self.interrupted:
            raise KeyboardInterrupt

    def _wait_a_moment(self) -> None:
        try:
            self._wake.get(timeout=POLL_S)
        except queue.Empty:
            self._stop_if_clogged()
            self.dispatch()
        self._looks += 1

    def stop(self, reason: str) -> None:
        """Start nothing more. What is in flight goes on."""
        self.stop_reason = self.stop_reason or reason

    def interrupt(self) -> None:
        """Stop, and end the wait for any run. Safe in a signal handler."""
        self.interrupted = True
        self.stop("the run was interrupted")
        self._wake.put(None)

    def close(self) -> None:
        """Give up on whatever is still in flight."""
        for run in self.in_flight.copy():
            run.not_run = "begun, but given up on before it had a result"
            self.recorder_of(run).give_up(run)

    def dispatch(self) -> None:
        """Give each run that there is room for a thread."""
        while taken := self._take():
            in_background(functools.partial(self._work, *taken))

    def _take(self) -> tuple[Lane, Run] | None:
        with self._lock:
            lanes = [lane for lane in self._lanes if not lane.is_over]
            unwanted = [run for lane in lanes for run in lane.clear()] if self.stop_reason else []
            providers = sum(lane.for_provider and lane.has_begun for lane in lanes)
            for lane in lanes:
                must_wait = lane.for_provider and providers == self._providers_at_once
                if (lane.has_begun or not must_wait) and (run := lane.take(self._gate.must_wait)):
                    return lane, run
        for run in unwanted:
            self._end(run, None, self.stop_reason)
        return None

    def _work(self, lane: Lane, run: Run) -> None:
        while True:
            self._lanes[lane].copy().run(self._try_to_execute, run, lane)
            with self._lock:
                lane.release(run)
            if not (taken := self._take()):
                return
            lane, run = taken
            self.dispatch()

    def _try_to_execute(self, run: Run, lane: Lane | None = None) -> None:
        """The run is over afterwards, unless another process has it just now."""
        recorder = self.recorder_of(run)
        try:
            if reason := self.stop_reason or self._gate.reason_to_skip(run):
                self._end(run, None, reason)
            elif (lock := recorder.journal.try_lock(run.key)) is None:
                time.sleep(POLL_S / 5)
            else:
                self.in_flight.add(run)
                run.tracer.width = lane.own_widths.get(run.experiment.variant) if lane else None
                try:
                    self._end(run, *self._execute(run, recorder))
                finally:
                    self._watch_leftovers(run, lane)
                    recorder.journal.unlock(lock)
                    self.in_flight.discard(run)
        except Exception as error:
            self._fail(error)
            self._end(run, recorder.records.get(run.key), self.stop_reason)

    def _execute(self, run: Run, recorder: Recorder) -> tuple[RunRecord | None, str | None]:
        """Replay, or call and score. Returns the record in brief, or why there is none."""
        try:
            record = recorder.stored(run)
            run.replayed = record is not None
            if record is None or record.awaits_scoring:
                suspicion = self._suspects.get(run, Suspicion.NONE)
                with recorder.paying_for(run, suspicion, lambda: self.stop_reason):
                    if suspicion is Suspicion.PROVEN:
                        self._record_as_fault(run, recorder, record)
                    elif record := record or self._call(run, recorder):
                        self._score(run, recorder, record)
        except NotRunnable as reason:
            return None, str(reason)
        if recorder.unsaved:
            self.stop("records can no longer be saved")
            if os.strerror(errno.EMFILE) in str(recorder.store.error):
                self._fail(OSError(errno.EMFILE, OUT_OF_FILES))
        return recorder.records.get(run.key), self.stop_reason or "it was cut short"

    def _call(self, run: Run, recorder: Recorder) -> RunRecord | None:
        """The record to score; None if another machine has a finished one by now."""
        started_at = timestamp()
        record = recorder.eval.call(run)
        record.started_at = started_at
        if refused := self._refusal(run, has_failed=record.status != "completed"):
            _mark_refused(record, refused)
        recorder.count_call(run, record)
        self.has_timed_out |= record.status == "timeout"
        if record.fault == OUT_OF_FILES:
            self._fail(OSError(errno.EMFILE, OUT_OF_FILES))
        if record.status == "failed" and self._was_interrupted(record):
            raise CutShort(record)
        if not recorder.eval.scoring_may_wait(record):
            return record
        # So that a kill during a slow scorer does not cost the call.
        fault = NOT_SCORED if record.status == "completed" else record.fault
        if first := recorder.save(run, replace(record, fault=fault, passed=False), is_final=False):
            run.replayed = True
            return first if first.awaits_scoring else None
        return record

    def _refusal(self, run: Run, *, has_failed: bool = False) -> str | None:
        """Why the step that has just ended is no measurement, if a provider is to blame."""
        tracer = run.tracer
        tracer.end_open_calls()
        refused = tracer.fault or tracer.last_refused
        if has_failed:  # It may have raised at one refusal while other calls went on.
            refused = refused or next(iter(tracer.refused.copy().values()), None)
        if refused and refused.is_shut_out:
            self.error = self.error or f"no model call can succeed: {refused.reason}"
            self.stop("the provider takes no more calls")
        return refused.reason if refused else None

    def _score(self, run: Run, recorder: Recorder, record: RunRecord) -> None:
        if record.awaits_scoring:
            record.fault = None
        run.tracer.begin_step("score")
        recorder.eval.score(run, record)
        refused = self._refusal(run)
        record.fault = record.fault or refused
        recorder.count_scoring(run, record)
        if record.fault is not None:
            record.passed = False
        recorder.save(run, record)

    @staticmethod
    def _record_as_fault(run: Run, recorder: Recorder, stored: RunRecord | None) -> None:
        """For a run that kills its process, or that was killed from outside time after time."""
        record = stored or recorder.eval.failure(run, KILLED_ITS_PROCESS)
        record.fault = KILLED_ITS_PROCESS
        record.passed = False
        recorder.save(run, record)

    def _was_interrupted(self, failed: RunRecord) -> bool:
        """Ctrl-C ends a target's child processes too, and maybe before the main thread hears it."""
        took_s = (failed.metrics.duration_ms or 0) / 1000
        give_up_at = time.monotonic() + min(took_s, 1)
        heard_by = self._looks + 2
        if took_s > _NO_TIME_FOR_A_CHILD_S and not on_main_thread():
            while self._looks < heard_by and not self.interrupted and time.monotonic() < give_up_at:
                self._wake.put(None)
                time.sleep(0.002)
        return self.interrupted

    def _watch_leftovers(self, run: Run, lane: Lane | None) -> None:
        """A call that timed out still takes up room, and may yet say what it cost."""

        def count(change: int) -> None:
            if lane:
                with self._lock:
                    lane.leftovers += change

        def watch(pending: Pending) -> None:
            while not pending.wait(3600):
                pass
            recorder = self.recorder_of(run)
            with contextlib.suppress(Exception):
                if late := recorder.eval.late_record(run, pending.value, pending.error):
                    recorder.save_late(run, late)
            self.leftovers.discard(pending)
            count(-1)
            self.dispatch()

        for pending in run.leftovers:
            self.has_timed_out = True
            self.leftovers.add(pending)
            count(+1)
            in_background(functools.partial(watch, pending))

    def _stop_if_clogged(self) -> None:
        with self._lock:
            is_clogged = any(lane.is_clogged for lane in self._lanes)
        self._clogged_at = (self._clogged_at or time.monotonic()) if is_clogged else None
        if self._clogged_at and time.monotonic() - self._clogged_at > self._patience_s:
            self.stop(
                f"{counted(len(self.leftovers), 'call')} timed out and never returned, which is "
                "twice the concurrency; give the target's own requests a timeout"
            )

    def _fail(self, error: BaseException) -> None:
        if is_out_of_files(error):
            self.error = self.error or OUT_OF_FILES
        else:
            self.error = self.error or "".join(traceback.format_exception(error)).strip()
        self.stop("an error stopped the run")

    def _end(self, run: Run, record: RunRecord | None, not_run: str | None) -> None:
        run.end(record, None if record else not_run)
        try:
            self._on_over(run)
        except Exception as error:
            self._fail(error)
        run.is_over = True
        if self._awaited is run or self._awaited is None:
            self._wake.put(None)


def _mark_refused(record: RunRecord, reason: str) -> None:
    """What a target made of a refusal is no output: with none, a resume calls it again."""
    record.fault = OUT_OF_FILES if record.fault == OUT_OF_FILES else reason
    if record.status == "completed":
        record.status = "failed"
        record.error = reason
        record.output = None
