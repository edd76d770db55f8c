"""Finding and reading stored experiments."""

from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from pydantic import ValidationError

from pytest_cefeval.errors import CefError, InputError
from pytest_cefeval.experiments.brief import brief
from pytest_cefeval.experiments.keys import (
    SCOPE_ROOTS,
    base_id,
    experiment_prefix,
    prefix_in,
    run_key,
)
from pytest_cefeval.experiments.records import Experiment, RunRecord
from pytest_cefeval.experiments.results import Results, run_order
from pytest_cefeval.experiments.subject import Unit
from pytest_cefeval.names import name_problem, suggestion
from pytest_cefeval.store.bulk import children, overlapped
from pytest_cefeval.store.protocol import EvalStore

T = TypeVar("T")
LATEST = "latest"


class Unreadable(CefError):
    def __init__(self, key: str, invalid: ValidationError) -> None:
        first = invalid.errors()[0]
        reason = ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))
        super().__init__(f"{key} cannot be read: {reason}")


def read_meta(store: EvalStore, scope: str, experiment_id: str) -> Experiment | None:
    key = prefix_in(scope, experiment_id) + "meta.json"
    data = store.get(key)
    try:
        meta = None if data is None else Experiment.decode(data)
    except ValidationError as invalid:
        raise Unreadable(key, invalid) from None
    if meta is not None:
        # Every other key is found from these, so a copied experiment is known by where it lies.
        meta.id, meta.workflow_id = experiment_id, scope.partition("/")[2]
        meta.kind = "suite" if scope.startswith(SCOPE_ROOTS["suite"]) else "dataset"
    return meta


def encode_meta(meta: Experiment) -> bytes:
    return meta.model_dump_json(indent=2).encode() + b"\n"


def decode_run(key: str, data: bytes) -> RunRecord:
    try:
        return RunRecord.decode(data)
    except ValidationError as invalid:
        raise Unreadable(key, invalid) from None


def read_run(store: EvalStore, meta: Experiment, unit: Unit) -> RunRecord | None:
    key = run_key(experiment_prefix(meta), unit)
    data = store.get(key)
    return None if data is None else decode_run(key, data)


def experiment_ids(store: EvalStore, scope: str) -> list[str]:
    return children(store, f"{scope}/experiments")


def experiments_named(store: EvalStore, scope: str, name: str) -> list[Experiment]:
    """The experiment of that id, and the parts of that run: `v1.triage`, but not `v1.2`."""
    ids = [each for each in experiment_ids(store, scope) if f"{each}.".startswith(f"{name}.")]
    metas = [meta for each in ids if (meta := read_meta(store, scope, each))]
    return [meta for meta in metas if name in (meta.id, base_id(meta))]


def _scopes(store: EvalStore, scope: str | None) -> list[str]:
    if scope:
        return [scope]
    return [f"{root}/{name}" for root in SCOPE_ROOTS.values() for name in children(store, root)]


def _read_each(
    store: EvalStore, read: Callable[[str], T | None], names: Iterable[str], unreadable: list[str]
) -> list[T]:
    def tolerantly(name: str) -> T | None:
        try:
            return read(name)
        except Unreadable as error:
            unreadable.append(str(error))
            return None

    return [found for found in overlapped(store, tolerantly, names) if found is not None]


def list_experiments(
    store: EvalStore, scope: str | None = None, name: str | None = None
) -> tuple[list[Experiment], list[str]]:
    """The experiments, oldest first, and a message for each one that cannot be read."""
    places = [
        f"{each}/{experiment_id}"
        for each in _scopes(store, scope)
        for experiment_id in experiment_ids(store, each)
    ]
    unreadable: list[str] = []
    metas = _read_each(store, lambda at: read_meta(store, *at.rsplit("/", 1)), places, unreadable)
    chosen = [meta for meta in metas if name in (None, meta.dataset)]
    return sorted(chosen, key=lambda meta: (meta.created_at, meta.id)), sorted(unreadable)


def find_experiment(
    store: EvalStore, experiment_id: str, scope: str | None = None, name: str | None = None
) -> Experiment:
    """The experiment of that id. `latest` is the newest completed one of the dataset `name`."""
    if experiment_id == LATEST:
        metas, _ = list_experiments(store, scope, name)
        if completed := [meta for meta in metas if meta.status == "completed"]:
            return completed[-1]
        others = f"; the newest, {metas[-1].id}, is {metas[-1].status}" if metas else ""
        raise InputError(f"no completed experiment{f' of {name}' if name else ''} yet{others}")
    if problem := name_problem("experiment id", experiment_id):
        raise InputError(problem)
    scopes = _scopes(store, scope)
    found = {each: meta for each in scopes if (meta := read_meta(store, each, experiment_id))}
    if len(found) > 1:
        raise InputError(f"{experiment_id} is in each of {', '.join(found)}; name the workflow")
    if not found:
        known = [known_id for each in scopes for known_id in experiment_ids(store, each)]
        raise InputError(f"no experiment {experiment_id!r}{suggestion(experiment_id, known)}")
    return next(iter(found.values()))


def read_results(
    store: EvalStore, meta: Experiment, known: Mapping[str, RunRecord] | None = None
) -> Results:
    """Every run, in brief. Those in `known`, by key, are not read again."""
    prefix, known = experiment_prefix(meta), known or {}
    results = Results(meta, list(known.values()))

    def read(key: str) -> RunRecord | None:
        data = store.get(key)
        return None if data is None else brief(decode_run(key, data), len(data))

    for folder, records in (("runs/", results.runs), ("superseded/", results.superseded)):
        keys = [k for k in store.list(prefix + folder) if k not in known and k.endswith(".json")]
        # What cannot be read among the superseded was set aside for that very reason.
        unreadable = results.unreadable if records is results.runs else []
        records += _read_each(store, read, keys, unreadable)
    results.runs.sort(key=run_order)
    results.unreadable.sort()
    return results
