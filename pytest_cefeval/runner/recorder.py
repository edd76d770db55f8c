"""One process's hand in an experiment: what is recorded already, and saving what is new."""

import contextlib
import itertools
import json
import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from pytest_cefeval.clock import timestamp
from pytest_cefeval.errors import InputError, StoreError
from pytest_cefeval.results.brief import brief
from pytest_cefeval.results.keys import experiment_prefix, prefix_in, superseded_key
from pytest_cefeval.results.records import Experiment, RunRecord
from pytest_cefeval.results.repository import (
    Unreadable,
    decode_run,
    encode_meta,
    read_meta,
    read_results,
)
from pytest_cefeval.runner.budget import Budget
from pytest_cefeval.runner.eval import Eval
from pytest_cefeval.runner.journal import Journal
from pytest_cefeval.scoring.score import Score, verdict
from pytest_cefeval.store.opening import OpenedStore
from pytest_cefeval.store.protocol import EvalStore
from pytest_cefeval.store.spool import SpooledStore


class Attempt(NamedTuple):
    meta: Experiment
    number: int
    # Whether an earlier attempt had not ended, and so may be running still.
    overlaps: bool


def git_commit(folder: Path) -> str | None:
    try:
        asked = subprocess.run(["git", "rev-parse", "HEAD"], cwd=folder, capture_output=True)
    except OSError:
        return None
    return asked.stdout.decode().strip() if asked.returncode == 0 else None


def check_resumable(meta: Experiment, subject: Eval) -> None:
    # Another tool's experiment has no settings of ours, only the keys that every meta has.
    before = {**meta.model_dump(exclude={"summary"}), **meta.settings}
    now = {"dataset": subject.name, "subject": subject.function, **subject.settings()}
    _refuse_changes(meta, before, json.loads(json.dumps(now)))


def _refuse_changes(meta: Experiment, before: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    if changes := [
        f"{name} was {json.dumps(before[name])}, now {json.dumps(value)}"
        for name, value in now.items()
        if before.get(name, value) != value
    ]:
        raise InputError(
            f"cannot resume {meta.id} with other settings: {'; '.join(changes)}. "
            "Use the settings that it began with, or another experiment id"
        )


def open_attempt(
    store: EvalStore, subject: Eval, experiment_id: str, session: str, commit: str | None
) -> Attempt:
    """This session's attempt. Any number of workers and shards may call at once."""
    described = subject.describe(experiment_id)
    meta = Experiment.model_validate(
        {
            "id": experiment_id,
            "created_at": timestamp(),
            "planned_runs": len(subject.run_ids),
            "subject": subject.function,
            "settings": subject.settings(),
            "git_commit": commit,
            **described,
        }
    )
    prefix = experiment_prefix(meta)
    created = store.put_if_absent(prefix + "meta.json", encode_meta(meta))
    if not created:
        ours, meta = meta, read_meta(store, subject.scope, experiment_id) or meta
        check_resumable(meta, subject)
        cases = {"dataset_version", "drafts", "omitted"}
        _refuse_changes(meta, meta.model_dump(include=cases), ours.model_dump(include=cases))
        meta.planned_runs = ours.planned_runs
    attempt = claim_attempt(store, prefix, session, first=1 if created else meta.attempt)
    overlaps = attempt > meta.attempt and meta.status == "running"
    if attempt > meta.attempt:
        meta.attempt, meta.status, meta.finished_at = attempt, "running", None
        store.put(prefix + "meta.json", encode_meta(meta))
    return Attempt(meta, attempt, overlaps)


def claim_attempt(store: EvalStore, prefix: str, session: str, first: int) -> int:
    """The lowest attempt from `first` that is free, or that this session already has."""
    claim = json.dumps({"claimedAt": timestamp(), "session": session}).encode()
    for attempt in itertools.count(first):
        key = f"{prefix}attempts/a{attempt}.json"
        if store.put_if_absent(key, claim) or f'"{session}"'.encode() in (store.get(key) or b""):
            break
    return attempt


def last_attempt(store: EvalStore, meta: Experiment) -> int:
    prefix = f"{experiment_prefix(meta)}attempts/a"
    numbers = [key.removeprefix(prefix).removesuffix(".json") for key in store.list(prefix)]
    return max([meta.attempt, *(int(number) for number in numbers if number.isdecimal())])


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
    def __init__(self, subject: Eval, experiment_id: str, recording: Recording) -> None:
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
