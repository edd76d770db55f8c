"""Reads the records that an experiment has, and writes this process's new ones to the store."""

import contextlib
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pytest_cefeval.clock import timestamp
from pytest_cefeval.errors import StoreError
from pytest_cefeval.redaction import redact_record
from pytest_cefeval.results.brief import brief
from pytest_cefeval.results.keys import prefix_in, superseded_key
from pytest_cefeval.results.records import RunMetrics, RunRecord
from pytest_cefeval.results.repository import Unreadable, decode_run, read_results
from pytest_cefeval.results.traces import ModelCall
from pytest_cefeval.runner import usage
from pytest_cefeval.runner.attempts import claim_attempt, open_attempt
from pytest_cefeval.runner.budget import Budget
from pytest_cefeval.runner.eval import Eval
from pytest_cefeval.runner.journal import Journal, Suspicion
from pytest_cefeval.runner.run import CutShort, Run
from pytest_cefeval.runner.trace_keeper import Recorded, TraceKeeper
from pytest_cefeval.scoring.score import Score, verdict
from pytest_cefeval.store.opening import OpenedStore
from pytest_cefeval.store.spool import SpooledStore
from pytest_cefeval.tracing.tracer import Stray, current_tracer


@dataclass(frozen=True)
class Recording:
    """What every experiment of one pytest run, or one Python call, has in common."""

    opened: OpenedStore
    store: SpooledStore
    # The same in every xdist worker.
    session_id: str
    # Fields of the meta that do not come from the eval.
    meta: Mapping[str, Any] = field(default_factory=dict)
    # Whether the user chose the id, so that other machines may be running it too.
    named: bool = False
    retry_errors: bool = False
    reused: Recorded | None = None


class NotRunnable(Exception):
    """The run can be neither replayed nor paid for. The message says why."""


def deliver_spool(store: SpooledStore, opened: OpenedStore) -> int:
    """Hand the store what waits in the spool. A record that comes second is kept as superseded."""

    def keep_loser(key: str, data: bytes) -> None:
        if "/runs/" in key:
            opened.store.put_if_absent(superseded_key(key, data), data)

    return store.deliver(keep_loser)


class Recorder:
    """Making one begins the experiment, or a new attempt at it."""

    def __init__(
        self, eval: Eval, experiment_id: str, recording: Recording, budget: Budget | None = None
    ) -> None:
        self.eval = eval
        self.id = experiment_id
        self.prefix = prefix_in(eval.scope, experiment_id)
        self.store = recording.store
        # Every run that this process called or replayed, in brief, by key.
        self.records: dict[str, RunRecord] = {}
        self.clipped: set[str] = set()
        # Records that neither the store nor the spool would take.
        self.unsaved: dict[str, bytes] = {}
        opened = recording.opened
        self.journal = Journal(opened.state_dir("locks"), self.prefix, recording.session_id)
        # Not needed to be right: it keeps workers from all writing the same revisions at once.
        with self.journal.exclusive():
            self.opening = open_attempt(
                opened.store, eval, experiment_id, recording.session_id, recording.meta
            )
        self.meta = self.opening.meta
        self.attempt = self.opening.number
        self.traces = TraceKeeper(opened, self.store, self.meta, recording.reused)
        self._is_named = recording.named
        self._retry_errors = recording.retry_errors
        self._recorded_before = set(self.store.list(self.prefix + "runs/"))
        self._look_before_calling = opened.is_local or recording.named
        # Keys whose stored record is ours to replace, and any that is then to be kept aside.
        self._replacing: dict[str, bytes | None] = {}
        # Stored records that are about to be scored or redone.
        self._earlier: dict[str, RunRecord] = {}
        # What the calls of each timed-out run were seen to cost.
        self._seen_cost: dict[str, float] = {}
        self._target_reports_costs = False
        # What each run in flight has cost so far.
        self._paid: dict[str, RunRecord] = {}
        self._budget = budget
        if budget:
            before = read_results(self.store, self.meta)
            budget.cover(self.prefix, [*before.runs, *before.superseded])
        # The encoder imports modules on first use, which could fail once runs hold many files open.
        RunRecord(case_id="", status="completed").encode()

    def suspects(self, runs: Sequence[Run]) -> dict[Run, Suspicion]:
        """Those of `runs` that were in flight when a process died."""
        by_name = self.journal.suspects()
        names = {run: run.key.rpartition("/")[2] for run in runs} if by_name else {}
        found = {run: by_name[name] for run, name in names.items() if name in by_name}
        if Suspicion.STRONG in found.values():
            # What a dead worker had started must not share a context id with its replacement.
            with contextlib.suppress(StoreError):
                writer = os.urandom(8).hex()
                self.attempt = claim_attempt(self.store, self.meta, writer, self.attempt + 1)
        return found

    def look_again(self) -> None:
        """Before taking on more runs: they may be a dead worker's, and some of them recorded."""
        try:
            keys = self.store.list(self.prefix + "runs/")
        except StoreError:  # the spool may still have them
            self._look_before_calling = True
        else:
            self._recorded_before.update(key for key in keys if key not in self.records)

    def stored(self, run: Run) -> RunRecord | None:
        """The run's whole record; None if the target is to be called."""
        key = run.key
        was_recorded = key in self._recorded_before
        if not (was_recorded or self._look_before_calling):
            return None
        try:
            data = self.store.get(key)
        except StoreError as error:
            if was_recorded:
                raise NotRunnable(f"its record cannot be fetched: {error}") from None
            return None
        if data is None:
            return None
        try:
            record = decode_run(key, data)
        except Unreadable as error:
            if not self._retry_errors:
                raise NotRunnable(f"{error}; --cef-retry-errors runs it again") from None
        else:
            is_redone = self._is_to_be_called_again(record)
            if is_redone or record.awaits_scoring:
                self._earlier[key] = record
            if not is_redone:
                return self._found(key, record, data)
        self._replacing[key] = data
        return None

    def _is_to_be_called_again(self, record: RunRecord) -> bool:
        is_earlier_error = record.status != "completed" and record.attempt < self.opening.number
        return is_earlier_error and (self._retry_errors or record.fault is not None)

    def _found(self, key: str, record: RunRecord, data: bytes) -> RunRecord:
        self._remember(key, record, data)
        if not record.awaits_scoring:
            return record
        self._replacing[key] = None
        return decode_run(key, data)  # scoring changes it

    @contextlib.contextmanager
    def paying_for(
        self, run: Run, suspicion: Suspicion, stop_reason: Callable[[], str | None]
    ) -> Iterator[None]:
        """Around calling and scoring: keeps the budget, and notes in the journal that it runs."""
        run.attempt = self.attempt
        account = (self.prefix, run.attempt)
        paid_before = self.records[run.key].spent if run.key in self.records else 0
        try:
            was_begun = self._is_named or self.attempt > 1
            self.traces.prepare(run, self._earlier.pop(run.key, None), was_begun=was_begun)
        except StoreError as error:
            raise NotRunnable(f"its recorded model calls cannot be fetched: {error}") from None
        reason = self._budget.reserve(account, stop_reason) if self._budget else stop_reason()
        if reason:
            raise NotRunnable(reason)
        self.journal.started(run.key, alone=suspicion >= Suspicion.STRONG)
        try:
            with self._tracing(run):
                yield
        except CutShort as cut:
            if cut.record:
                self._paid[run.key] = self._save_aside(run, cut.record)
                if run.tracer.log:
                    run.tracer.log.note_counted()
        finally:
            self.journal.ended(run.key)
            paid = self._paid.pop(run.key, None)
            if self._budget:
                self._budget.settle(account, paid, paid_before)

    @contextlib.contextmanager
    def _tracing(self, run: Run) -> Iterator[None]:
        shared = run.experiment.tracer
        shared.runs.add(run.tracer)
        if run.inline:
            shared.inline_run = run.tracer
        token = current_tracer.set(run.tracer)
        try:
            yield
        finally:
            current_tracer.reset(token)
            shared.runs.discard(run.tracer)
            if run.inline:
                shared.inline_run = None
            self._end_tracing(run)

    def _end_tracing(self, run: Run) -> None:
        """Calls that the run's record does not count are kept in one of their own."""
        tracer = run.tracer
        if run.leftovers:
            tracer.abandon()
        tracer.close(lambda call: self._save_calls(run, [call], "a reply came after its run"))
        if paid := tracer.take_paid():
            self._save_calls(run, paid, "it was cut short")
            if tracer.log:
                tracer.log.note_counted()

    def give_up(self, run: Run) -> None:
        """The process is not going to wait for this run's result."""
        self.journal.ended(run.key)
        self._end_tracing(run)

    def _save_calls(self, run: Run, calls: Sequence[ModelCall], why: str) -> None:
        cost = usage.known_cost(calls)
        self._keep_cost(run, _aside(run, why, RunMetrics(steps=len(calls), cost=cost)))
        if run.leftovers:
            self._seen_cost[run.key] = self._seen_cost.get(run.key, 0) + (cost or 0)

    def count_call(self, run: Run, record: RunRecord) -> None:
        """Add what the target was seen to use."""
        self._target_reports_costs |= record.metrics.cost is not None
        usage.count_call(run.tracer, record)
        if record.status == "timeout":
            run.tracer.abandon()
            self._seen_cost[run.key] = record.spent
        self._count_strays(run, record.metrics)

    def count_scoring(self, run: Run, record: RunRecord) -> None:
        """Add what the scorers and the judge were seen to use."""
        usage.count_scoring(run.tracer, record.metrics)
        self._count_strays(run, record.metrics)

    def _count_strays(self, run: Run, metrics: RunMetrics) -> None:
        if run.experiment.tracer.has_strays:
            strays = self._take_strays(run)
            if strays or not self._target_reports_costs:
                usage.count_strays(strays, metrics)

    def _take_strays(self, run: Run) -> list[Stray]:
        """A cost that the target reports covers its own threads' calls."""
        strays = run.experiment.tracer.take_strays()
        return [s for s in strays if not (s.may_be_a_targets and self._target_reports_costs)]

    def save_last_strays(self, run: Run) -> None:
        """Keep, under the name of any run, the stray calls that came after the last record."""
        if strays := self._take_strays(run):
            usage.count_strays(strays, metrics := RunMetrics())
            self._keep_cost(run, _aside(run, "replies came after the last run", metrics))

    def save(self, run: Run, record: RunRecord, *, is_final: bool = True) -> RunRecord | None:
        """Returns another machine's whole record if that came first, and so stands instead."""
        key = run.key
        record = self._storable(run, record)
        data = record.encode()
        self._paid[key] = record
        try:
            if first := self._write_with_trace(run, data):
                theirs = self._found(key, decode_run(key, first), first)
                if theirs.awaits_scoring:
                    self.traces.restore(run)
                return theirs
            if record.awaits_scoring or not is_final:
                self._replacing[key] = None
        except (StoreError, Unreadable):
            self.unsaved[key] = data
        self._remember(key, record, data)
        return None

    def _write_with_trace(self, run: Run, data: bytes) -> bytes | None:
        """The trace goes first, so that no record lacks it, but never over another machine's."""
        tracer, traces = run.tracer, self.traces
        is_ours = run.key in self._replacing
        if self._replacing.get(run.key) is not None:
            has_news = tracer.has_trace or traces.has_stored(run)
        else:
            has_news = tracer.has_trace and (bool(tracer.seen) or not is_ours)
        is_kept = not has_news or traces.save(run, replacing=is_ours)
        first = self._write(run.key, data)
        if first is None and not is_kept:
            is_kept = traces.save(run, replacing=True)
        if tracer.log:
            if is_kept or first:
                tracer.log.remove()
            else:
                tracer.log.note_counted()
        return first

    def save_late(self, run: Run, record: RunRecord) -> None:
        """Keep what a call returned after its timeout. The timeout stands, and the cost counts."""
        if (seen := self._seen_cost.pop(run.key, 0)) and record.metrics.cost is not None:
            record.metrics.cost = max(record.metrics.cost - seen, 0)
        self._keep_cost(run, record)

    def _keep_cost(self, run: Run, record: RunRecord) -> None:
        self._save_aside(run, record)
        if self._budget and record.metrics.paid is not None:
            self._budget.add_late((self.prefix, run.attempt), record.spent)

    def save_unsaved(self) -> None:
        """Try once more to store what could not be stored."""
        for key, data in list(self.unsaved.items()):
            with contextlib.suppress(StoreError):
                self._write(key, data)

    def _write(self, key: str, data: bytes) -> bytes | None:
        """Returns the record that came first, if another did."""
        first = data
        if key in self._replacing:
            if (displaced := self._replacing[key]) is not None:
                self._supersede(key, displaced)
            self.store.put(key, data)
            del self._replacing[key]
        elif not self.store.put_if_absent(key, data):
            first = self.store.get(key) or data
            if first != data:
                self._supersede(key, data)
        self.unsaved.pop(key, None)
        return None if first == data else first

    def _storable(self, run: Run, record: RunRecord) -> RunRecord:
        """Stamped, and without secrets. The scorers are given the record as it was."""
        if not (run.replayed and record.context):
            record.attempt = run.attempt
            record.context = run.context_id
        record.finished_at = timestamp()
        record.started_at = record.started_at or record.finished_at
        return redact_record(record, self.eval.cases.get(record.case_id))

    def _save_aside(self, run: Run, record: RunRecord) -> RunRecord:
        with contextlib.suppress(StoreError):
            self._supersede(run.key, self._storable(run, record).encode())
        return record

    def _supersede(self, key: str, data: bytes) -> None:
        self.store.put_if_absent(superseded_key(key, data), data)

    def _remember(self, key: str, record: RunRecord, data: bytes) -> RunRecord:
        self.records[key] = kept = brief(record, len(data))
        if kept is not record:
            self.clipped.add(key)
        return kept

    def _is_at_hand(self, key: str) -> bool:
        return key in self.records and key not in self.clipped and key not in self._recorded_before

    def read_whole(self, key: str) -> bytes:
        """Asks the store only if it must: the record may be needed while the store is away."""
        if self._is_at_hand(key):
            return self.records[key].encode()
        data = self.unsaved.get(key) or self.store.get(key)
        if data is None:
            raise StoreError(f"{key} has gone from the store")
        return data

    def amend(self, key: str, scores: Sequence[Score], fault: str | None) -> RunRecord:
        """Add scores or a fault to a saved run, keeping any keys that we do not know."""
        before = None if self._is_at_hand(key) else self.read_whole(key)
        record = self.records[key] if before is None else decode_run(key, before)
        had = len(record.scores)
        scores = [*record.scores, *scores]
        record = replace(record, scores=scores, passed=not fault and verdict(scores), fault=fault)
        data = record.encode()
        if before is not None:
            stored, ours = json.loads(before), json.loads(data)
            stored["scores"] = [*stored.get("scores", []), *ours["scores"][had:]]
            stored |= {name: ours[name] for name in ("pass", "fault") if name in ours}
            data = json.dumps(stored, ensure_ascii=False, separators=(",", ":")).encode()
        self.store.put(key, data)
        return self._remember(key, record, data)


def _aside(run: Run, why: str, metrics: RunMetrics) -> RunRecord:
    """A record for what was paid, and is in no other."""
    case_id, repeat = run.id
    # Superseded records are stored by their content, and two replies may come in one millisecond.
    error = f"{why} ({os.urandom(4).hex()})"
    return RunRecord(case_id=case_id, repeat=repeat, status="failed", error=error, metrics=metrics)
