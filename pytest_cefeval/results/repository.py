"""Finding and reading experiments: in a store, or exported as one file."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from pytest_cefeval.cases import Case
from pytest_cefeval.errors import CefError, InputError, Problems
from pytest_cefeval.names import name_problem, some_of, suggestion
from pytest_cefeval.results.brief import brief
from pytest_cefeval.results.keys import (
    SCOPE_ROOTS,
    RunId,
    base_id,
    experiment_prefix,
    prefix_in,
    run_key,
)
from pytest_cefeval.results.records import Experiment, Results, RunRecord, run_order
from pytest_cefeval.results.traces import Trace, decode_trace, trace_key
from pytest_cefeval.store.protocol import EvalStore, children, overlapped

T = TypeVar("T")
LATEST = "latest"


class Unreadable(CefError):
    def __init__(self, key: str, invalid: ValidationError, advice: str = "") -> None:
        first = invalid.errors()[0]
        reason = ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))
        super().__init__(f"{key} cannot be read: {reason}{advice}")


def read_meta(store: EvalStore, scope: str, experiment_id: str) -> Experiment | None:
    key = prefix_in(scope, experiment_id) + "meta.json"
    data = store.get(key)
    try:
        meta = None if data is None else Experiment.decode(data)
    except ValidationError as invalid:
        raise Unreadable(key, invalid, f"; `cefeval report {experiment_id}` recovers it") from None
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


def read_run(store: EvalStore, meta: Experiment, run_id: RunId) -> RunRecord | None:
    key = run_key(experiment_prefix(meta), run_id)
    data = store.get(key)
    return None if data is None else decode_run(key, data)


def read_trace(store: EvalStore, meta: Experiment, run_id: RunId) -> Trace | None:
    """None if the run made no model call, or its trace cannot be read."""
    return decode_trace(store.get(trace_key(experiment_prefix(meta), run_id)))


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
        parts = [
            meta.id for each in scopes for meta in experiments_named(store, each, experiment_id)
        ]
        if parts:
            raise InputError(f"the run {experiment_id} made {some_of(parts)}; name one of these")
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


FORMAT = "cefeval-export/1"


def encode_export(results: Results) -> bytes:
    """JSON with a line for each case and run, so that a committed baseline diffs well."""
    return b"".join(export_pieces(results))


def export_pieces(results: Results, traces_in: EvalStore | None = None) -> Iterator[bytes]:
    """An exported file, piece by piece. Given the store, it holds the runs' traces too."""
    cases = (_dump(results.cases[case_id].to_json()) for case_id in sorted(results.cases))
    members = {
        "format": _dump(FORMAT),
        "experiment": results.meta.model_dump_json().encode(),
        "cases": _array(cases),
        "runs": _array(run.encode() for run in results.runs),
        "superseded": _array(run.encode() for run in results.superseded),
        "unreadable": _dump(results.unreadable),
    }
    yield b"{\n" + b",\n".join(_dump(key) + b": " + each for key, each in members.items())
    if traces_in is not None:
        yield b',\n"traces": {'
        separator = b"\n"
        folder = f"{experiment_prefix(results.meta)}traces/"
        keys = [key for key in traces_in.list(folder) if key.endswith(".json")]
        for key, data in zip(keys, overlapped(traces_in, traces_in.get, keys), strict=True):
            if data and decode_trace(data):
                name = key.removeprefix(folder).removesuffix(".json")
                yield separator + _dump(name) + b": " + data.strip()
                separator = b",\n"
        yield b"\n}"
    yield b"\n}\n"


def _dump(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def _array(items: Iterable[bytes]) -> bytes:
    return b"[%s\n]" % b",".join(b"\n" + item for item in items)


def _read_document(path: Path | str) -> dict[str, Any]:
    try:
        document = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not a file from `cefeval export`: {error}") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError(f'{path}: not a file from `cefeval export`: "format" is not "{FORMAT}"')
    return document


def read_exported_traces(path: Path | str) -> dict[str, bytes]:
    """The traces in an exported file, by `<caseId>.<repeat>`, still encoded."""
    traces = _read_document(path).get("traces")
    if not isinstance(traces, dict):
        raise InputError(f"{path} holds no traces; write it with `cefeval export --traces`")
    return {name: _dump(trace) for name, trace in traces.items()}


def read_export(path: Path | str) -> Results:
    document = _read_document(path)
    problems = Problems()

    def read(place: str, decode: Callable[[bytes], T], value: Any) -> list[T]:
        try:
            return [decode(_dump(value))]
        except ValidationError as invalid:
            first = invalid.errors()[0]
            problems.append(f"{path}: {'.'.join(map(str, [place, *first['loc']]))}: {first['msg']}")
            return []

    def read_all(key: str, decode: Callable[[bytes], T]) -> list[T]:
        if not isinstance(items := document.get(key), list):
            problems.append(f"{path}: {key}: must be an array")
            return []
        return [
            found for at, item in enumerate(items) for found in read(f"{key}.{at}", decode, item)
        ]

    meta = read("experiment", Experiment.decode, document.get("experiment"))
    cases = read_all("cases", TypeAdapter(Case).validate_json)
    runs, superseded = read_all("runs", _decode_run), read_all("superseded", _decode_run)
    unreadable = read_all("unreadable", TypeAdapter(str).validate_json)
    counts = Counter(f"{run.case_id}.{run.repeat}" for run in runs)
    if doubled := [name for name, count in counts.items() if count > 1]:
        problems.append(f"{path}: runs: given more than once: {some_of(doubled)}")
    problems.raise_if_any()
    runs.sort(key=run_order)
    return Results(meta[0], runs, {case.id: case for case in cases}, superseded, unreadable)


def _decode_run(data: bytes) -> RunRecord:
    return brief(RunRecord.decode(data), len(data))
