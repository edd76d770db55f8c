"""One process's hand in an experiment: what is recorded already, and saving what is new."""

import contextlib
import json
import os
from dataclasses import dataclass, replace

from pytest_cefeval.errors import StoreError
from pytest_cefeval.experiments.attempts import claim_attempt, open_attempt
from pytest_cefeval.experiments.brief import brief
from pytest_cefeval.experiments.budget import Budget
from pytest_cefeval.experiments.catalog import Unreadable, decode_run, read_results
from pytest_cefeval.experiments.journal import Journal
from pytest_cefeval.experiments.keys import prefix_in, superseded_key
from pytest_cefeval.experiments.records import RunRecord
from pytest_cefeval.experiments.subject import Subject
from pytest_cefeval.scoring.score import Score
from pytest_cefeval.scoring.verdict import verdict
from pytest_cefeval.store.opening import OpenedStore
from pytest_cefeval.store.spool import SpooledStore


@dataclass(frozen=True)
class Recording:
    """What every experiment of one pytest run, or one Python call, has in common."""

    opened: OpenedStore
    store: SpooledStore
    # The same in every xdist worker.
    session: str
    git_commit: str | None = None
    # Whether the user chose the id, so that other machines may be running it too.
    named: bool = False
    retry_errors: bool = False
    max_cost: float | None = None


class NotRunnable(Exception):
    """The run has a record that is out of reach, so it can be neither replayed nor paid again."""


def deliver_spool(store: SpooledStore, opened: OpenedStore) -> int:
    def keep_loser(key: str, data: bytes) -> None:
        if "/runs/" in key:
            opened.store.put_if_absent(superseded_key(key, data), data)

    return store.deliver(keep_loser)


class Recorder:
    def __init__(self, subject: Subject, experiment_id: str, recording: Recording) -> None:
        self.subject, self.id, self._recording = subject, experiment_id, recording
        self.prefix = prefix_in(subject.scope, experiment_id)
        self.store, opened = recording.store, recording.opened
        self.is_local = opened.is_local
        # Every run that this process called or replayed, in brief, by key.
        self.records: dict[str, RunRecord] = {}
        self.clipped: set[str] = set()
        # Records that neither the store nor the spool would take.
        self.unsaved: dict[str, bytes] = {}
        self.journal = Journal(opened.state_dir("locks"), self.prefix, recording.session)
        # Not needed to be right: it keeps workers from all writing the same revisions at once.
        with self.journal.exclusive():
            self.opening = open_attempt(
                opened.store, subject, experiment_id, recording.session, recording.git_commit
            )
        self.meta, self.attempt = self.opening.meta, self.opening.number
        self._recorded_before = set(self.store.list(self.prefix + "runs/"))
        self._look_before_calling = opened.is_local or recording.named
        self._retried: dict[str, bytes] = {}
        self.budget = None
        if recording.max_cost is not None:
            before = read_results(self.store, self.meta)
            paid = [*before.runs, *before.superseded]
            self.budget = Budget(recording.max_cost, self.store, self.prefix, paid)

    def renew_attempt(self) -> None:
        """Runs that a dead worker had started must not share a context with their replacements."""
        with contextlib.suppress(StoreError):
            writer = os.urandom(8).hex()
            self.attempt = claim_attempt(self.store, self.prefix, writer, self.attempt + 1)

    def look_again(self) -> None:
        """Before taking on more runs: they may be a dead worker's, and some of them recorded."""
        try:
            keys = self.store.list(self.prefix + "runs/")
        except StoreError:  # the spool may still have them
            self._look_before_calling = True
        else:
            self._recorded_before.update(key for key in keys if key not in self.records)

    def recorded(self, key: str) -> RunRecord | None:
        """The record that stands for the run, in brief; None if it is to be called."""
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
            if not self._recording.retry_errors:
                raise NotRunnable(f"{error}; --cef-retry-errors runs it again") from None
        else:
            if not (self._recording.retry_errors and self._is_earlier_error(record)):
                return self._remember(key, record, data)
        self._retried[key] = data
        return None

    def _is_earlier_error(self, record: RunRecord) -> bool:
        return record.status != "completed" and record.attempt < self.opening.number

    def save(self, key: str, record: RunRecord) -> RunRecord:
        """Returns the record that stands, in brief: another machine's, if that came first."""
        data = record.encode()
        if self.budget:
            self.budget.add(record)
        try:
            if (retried := self._retried.pop(key, None)) is not None:
                self._supersede(key, retried)
                self.store.put(key, data)
            elif not self.store.put_if_absent(key, data):
                first = self.store.get(key) or data
                if first != data:
                    self._supersede(key, data)
                    record, data = decode_run(key, first), first
        except (StoreError, Unreadable):
            self.unsaved[key] = data
        return self._remember(key, record, data)

    def save_unsaved(self) -> None:
        for key, data in list(self.unsaved.items()):
            with contextlib.suppress(StoreError):
                if not self.store.put_if_absent(key, data):
                    self._supersede(key, data)
                del self.unsaved[key]

    def save_cut_short(self, key: str, record: RunRecord) -> None:
        with contextlib.suppress(StoreError):
            self._supersede(key, record.encode())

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
