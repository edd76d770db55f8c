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
from pytest_cefeval.results.records import RunRecord
from pytest_cefeval.results.repository import Unreadable, decode_run, read_results
from pytest_cefeval.runner.attempts import claim_attempt, open_attempt
from pytest_cefeval.runner.budget import Budget
from pytest_cefeval.runner.eval import Eval
from pytest_cefeval.runner.journal import Journal, Suspicion
from pytest_cefeval.runner.run import CutShort, Run
from pytest_cefeval.scoring.score import Score, verdict
from pytest_cefeval.store.opening import OpenedStore
from pytest_cefeval.store.spool import SpooledStore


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
        self._retry_errors = recording.retry_errors
        self._recorded_before = set(self.store.list(self.prefix + "runs/"))
        self._look_before_calling = opened.is_local or recording.named
        # Keys whose stored record is ours to replace, and any that is then to be kept aside.
        self._replacing: dict[str, bytes | None] = {}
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
            if not self._is_to_be_called_again(record):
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
        reason = self._budget.reserve(account, stop_reason) if self._budget else stop_reason()
        if reason:
            raise NotRunnable(reason)
        self.journal.started(run.key, alone=suspicion >= Suspicion.STRONG)
        try:
            yield
        except CutShort as cut:
            if cut.record:
                self._paid[run.key] = self._save_aside(run, cut.record)
        finally:
            self.journal.ended(run.key)
            paid = self._paid.pop(run.key, None)
            if self._budget:
                self._budget.settle(account, paid, paid_before)

    def save(self, run: Run, record: RunRecord) -> RunRecord | None:
        """Returns another machine's whole record if that came first, and so stands instead."""
        key = run.key
        record = self._storable(run, record)
        data = record.encode()
        self._paid[key] = record
        try:
            if first := self._write(key, data):
                return self._found(key, decode_run(key, first), first)
            if record.awaits_scoring:
                self._replacing[key] = None
        except (StoreError, Unreadable):
            self.unsaved[key] = data
        self._remember(key, record, data)
        return None

    def save_late(self, run: Run, record: RunRecord) -> None:
        """Keep what a call returned after its timeout. The timeout stands, and the cost counts."""
        self._save_aside(run, record)
        if self._budget and record.metrics.cost is not None:
            self._budget.add_late((self.prefix, run.attempt), record.metrics.cost)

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
        if not run.replayed:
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

    def add_score(self, key: str, score: Score) -> RunRecord:
        """Add a score to a saved run, keeping any keys that we do not know."""
        before = None if self._is_at_hand(key) else self.read_whole(key)
        record = self.records[key] if before is None else decode_run(key, before)
        scores = [*record.scores, score]
        record = replace(record, scores=scores, passed=verdict(scores))
        data = record.encode()
        if before is not None:
            stored = json.loads(before)
            stored["scores"] = [*stored.get("scores", []), json.loads(data)["scores"][-1]]
            stored["pass"] = record.passed
            data = json.dumps(stored, ensure_ascii=False, separators=(",", ":")).encode()
        self.store.put(key, data)
        return self._remember(key, record, data)
