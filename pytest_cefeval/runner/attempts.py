"""Creating an experiment, or joining it as a new attempt."""

import itertools
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from pytest_cefeval.clock import timestamp
from pytest_cefeval.errors import InputError
from pytest_cefeval.results.keys import experiment_prefix
from pytest_cefeval.results.records import Experiment
from pytest_cefeval.results.repository import encode_meta, read_meta
from pytest_cefeval.runner.eval import Eval
from pytest_cefeval.store.protocol import EvalStore


class Attempt(NamedTuple):
    """A session's turn at an experiment."""

    meta: Experiment
    number: int
    # Whether an earlier attempt had not ended, and so may be running still.
    overlaps: bool


def check_resumable(meta: Experiment, eval: Eval) -> None:
    """Refuse to go on with an experiment that began with other settings."""
    # Another tool's experiment has no settings of ours, only the keys that every meta has.
    before = {**meta.model_dump(exclude={"summary"}), **meta.settings}
    now = {"dataset": eval.name, "subject": eval.function, "params": eval.public_params}
    now |= eval.settings()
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
    store: EvalStore, eval: Eval, experiment_id: str, session: str, extra: Mapping[str, Any]
) -> Attempt:
    """This session's attempt. Any number of workers and shards may call at once.

    `extra` holds fields of the meta. A later attempt may add a `note`, `mixed` or `reused_from`.
    """
    described = eval.describe(experiment_id)
    meta = Experiment.model_validate(
        {
            "id": experiment_id,
            "created_at": timestamp(),
            "planned_runs": len(eval.run_ids),
            "subject": eval.function,
            "params": eval.public_params,
            "settings": eval.settings(),
            **extra,
            **described,
        }
    )
    prefix = experiment_prefix(meta)
    created = store.put_if_absent(prefix + "meta.json", encode_meta(meta))
    if not created:
        ours, meta = meta, read_meta(store, eval.scope, experiment_id) or meta
        check_resumable(meta, eval)
        cases = {"dataset_version", "drafts", "omitted"}
        _refuse_changes(meta, meta.model_dump(include=cases), ours.model_dump(include=cases))
        meta.planned_runs = ours.planned_runs
    attempt = claim_attempt(store, meta, session, first=1 if created else meta.attempt)
    overlaps = attempt > meta.attempt and meta.status == "running"
    if attempt > meta.attempt:
        meta.attempt = attempt
        meta.status = "running"
        meta.finished_at = None
        for name in ("note", "mixed", "reused_from"):
            setattr(meta, name, extra.get(name) or getattr(meta, name))
        store.put(prefix + "meta.json", encode_meta(meta))
    return Attempt(meta, attempt, overlaps)


def claim_attempt(store: EvalStore, meta: Experiment, session: str, first: int) -> int:
    """The lowest attempt from `first` that is free, or that this session already has."""
    prefix = experiment_prefix(meta)
    # With the meta, so that `cefeval report` can restore one that a power cut has emptied.
    begun = meta.model_dump(mode="json", exclude={"summary"})
    claim = json.dumps({"claimedAt": timestamp(), "session": session, "meta": begun}).encode()
    for attempt in itertools.count(first):
        key = f"{prefix}attempts/a{attempt}.json"
        if store.put_if_absent(key, claim) or f'"session": "{session}"'.encode() in (
            store.get(key) or b""
        ):
            break
    return attempt


def last_attempt(store: EvalStore, meta: Experiment) -> int:
    """The highest attempt that anyone has claimed."""
    prefix = f"{experiment_prefix(meta)}attempts/a"
    numbers = [key.removeprefix(prefix).removesuffix(".json") for key in store.list(prefix)]
    return max([meta.attempt, *(int(number) for number in numbers if number.isdecimal())])
