"""Stores an experiment's traces, and finds each run the replies that need not be paid for again."""

import contextlib
import hashlib
import shutil
from collections.abc import Callable

from pytest_cefeval.errors import StoreError
from pytest_cefeval.results.keys import RunId, experiment_prefix
from pytest_cefeval.results.records import NOT_SCORED, Experiment, RunRecord
from pytest_cefeval.results.traces import ModelCall, Trace, decode_trace, encode_trace, trace_key
from pytest_cefeval.runner.run import Run
from pytest_cefeval.store.opening import OpenedStore
from pytest_cefeval.store.protocol import EvalStore
from pytest_cefeval.tracing.replay import ReplyLog

# Gives a run's trace in the experiment that is being reused, if it has one there.
Recorded = Callable[[RunId], Trace | None]


class TraceKeeper:
    """A reply is logged on this machine as it arrives, and stored with its run's record."""

    def __init__(
        self, opened: OpenedStore, store: EvalStore, meta: Experiment, reused: Recorded | None
    ) -> None:
        self._store = store
        self._prefix = experiment_prefix(meta)
        self._reused = reused
        # With the time, since an experiment may be deleted and its id used again.
        name = hashlib.sha256(f"{self._prefix}{meta.created_at}".encode()).hexdigest()[:24]
        self._logs = str(opened.state_path("replies") / name)

    def prepare(self, run: Run, earlier: RunRecord | None, *, was_begun: bool) -> None:
        """Gather the run's recorded replies. Raises StoreError if some are out of reach.

        `earlier` is the record that is to be scored, or redone. A run that `was_begun` may have
        been cut short.
        """
        tracer = run.tracer
        tracer.log = ReplyLog(f"{self._logs}/{run.id.case_id}.{run.id.repeat}")
        has_output = earlier is not None and earlier.awaits_scoring
        if earlier and earlier.fault is not None:
            calls = self.restore(run) if has_output else self.read(run.id).calls
            redone = [call for call in calls if call.step == ("score" if has_output else "call")]
            # Unless a call failed, the fault may lie in a reply, and would come back with it.
            if earlier.fault == NOT_SCORED or any(call.error for call in redone):
                tracer.replies.add(redone)
        if self._reused and (trace := self._reused(run.id)):
            tracer.replies.add(trace.calls, reused=True)
        for call, is_counted in tracer.log.read() if was_begun else ():
            if call.step == "score" or not has_output:
                tracer.replies.add([call])
                if not is_counted:
                    tracer.note_paid(call)

    def restore(self, run: Run) -> list[ModelCall]:
        """Give a run the trace of its stored record, and return the calls in that."""
        run.tracer.trace = self.read(run.id)
        return run.trace.calls

    def read(self, run_id: RunId) -> Trace:
        """Empty if none is stored."""
        return decode_trace(self._store.get(trace_key(self._prefix, run_id))) or Trace()

    def save(self, run: Run, *, replacing: bool) -> bool:
        """False if it is not stored. Unless `replacing`, one that is there already stays."""
        key = trace_key(self._prefix, run.id)
        data = encode_trace(run.trace, with_messages=run.tracer.tracer.keeps_messages)
        try:
            if not replacing:
                return self._store.put_if_absent(key, data)
            self._store.put(key, data)
        except StoreError:
            return False
        return True

    def has_stored(self, run: Run) -> bool:
        """Whether the store has a trace of the run."""
        with contextlib.suppress(StoreError):
            return self._store.get(trace_key(self._prefix, run.id)) is not None
        return False

    def remove_logs(self) -> None:
        """Once every run has its record."""
        shutil.rmtree(self._logs, ignore_errors=True)
