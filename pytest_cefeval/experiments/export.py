"""An experiment as one file: a baseline for CI with no shared store."""

import json
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from pytest_cefeval.cases import Case
from pytest_cefeval.errors import InputError, Problems
from pytest_cefeval.experiments.brief import brief
from pytest_cefeval.experiments.records import Experiment, RunRecord
from pytest_cefeval.experiments.results import Results, run_order
from pytest_cefeval.names import some_of

T = TypeVar("T")
FORMAT = "cefeval-export/1"


def encode_export(results: Results) -> bytes:
    """JSON with a line for each case and run, so that a committed baseline diffs well."""
    cases = (_dump(results.cases[case_id].to_json()) for case_id in sorted(results.cases))
    members = {
        "format": _dump(FORMAT),
        "experiment": results.meta.model_dump_json().encode(),
        "cases": _array(cases),
        "runs": _array(run.encode() for run in results.runs),
        "superseded": _array(run.encode() for run in results.superseded),
        "unreadable": _dump(results.unreadable),
    }
    return b"{\n%s\n}\n" % b",\n".join(_dump(key) + b": " + each for key, each in members.items())


def _dump(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def _array(items: Iterable[bytes]) -> bytes:
    return b"[%s\n]" % b",".join(b"\n" + item for item in items)


def read_export(path: Path | str) -> Results:
    try:
        document = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not a file from `cefeval export`: {error}") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError(f'{path}: not a file from `cefeval export`: "format" is not "{FORMAT}"')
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
