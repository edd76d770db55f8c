"""Creating an experiment, or joining it as a new attempt."""

import itertools
import json
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pytest_cefeval.clock import timestamp
from pytest_cefeval.errors import InputError
from pytest_cefeval.experiments.catalog import encode_meta, read_meta
from pytest_cefeval.experiments.keys import experiment_prefix
from pytest_cefeval.experiments.records import Experiment
from pytest_cefeval.experiments.subject import Subject
from pytest_cefeval.store.protocol import EvalStore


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


def check_resumable(meta: Experiment, subject: Subject) -> None:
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
    store: EvalStore, subject: Subject, experiment_id: str, session: str, commit: str | None
) -> Attempt:
    """This session's attempt. Any number of workers and shards may call at once."""
    described = subject.describe(experiment_id)
    meta = Experiment.model_validate(
        {
            "id": experiment_id,
            "created_at": timestamp(),
            "planned_runs": len(subject.units),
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
