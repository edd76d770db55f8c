"""Cases and headers as bytes, and when two spellings hold the same content."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic_core import from_json, to_json

from pytest_cefeval.cases import Case
from pytest_cefeval.names import name_problem
from pytest_cefeval.scoring.limits import LIMIT_KEYS

CASE_KEYS = ("id", "input", "expected", "limits", "tags", "rubric")
HEADER_KEYS = ("name", "workflowId", "description", "limits")
_OPTIONAL_TYPES = {"expected": dict, "limits": dict, "tags": list, "rubric": str}
_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def encode_case(case: Case) -> bytes:
    """A revision's bytes. Keys keep the author's order, since inputs feed prompts."""
    return to_json(case.to_json())


def decode_object(data: bytes) -> dict[str, Any]:
    document = from_json(data.removeprefix(b"\xef\xbb\xbf"), allow_inf_nan=False)
    if not isinstance(document, dict):
        raise ValueError("not a JSON object")
    return document


def decode_case(case_id: str, data: bytes) -> Case:
    """A stored case. Other tools write these too, so keys that we do not know are passed over."""
    document = decode_object(data)
    if "input" not in document:
        raise ValueError("it has no 'input'")
    optional: dict[str, Any] = {key: document.get(key) for key in _OPTIONAL_TYPES}
    for key, value in optional.items():
        if value is not None and not isinstance(value, _OPTIONAL_TYPES[key]):
            raise ValueError(f"its {key!r} has the wrong type")
    if optional["limits"]:
        optional["limits"] = limits_of(document)
    return Case(case_id, document["input"], **optional)


def decode_cases(revisions: Mapping[str, bytes]) -> tuple[dict[str, Case], list[str]]:
    """One case that another tool wrote badly does not hide the rest."""
    cases, notes = {}, []
    for case_id, data in revisions.items():
        try:
            if problem := name_problem("its id", case_id):
                raise ValueError(problem)
            cases[case_id] = decode_case(case_id, data)
        except ValueError as error:
            notes.append(f"the stored case {case_id!r} cannot be read and is left out: {error}")
    return cases, notes


def limits_of(document: Mapping[str, Any] | None) -> dict[str, float]:
    """The limits of a stored header or case that we know how to score."""
    limits = (document or {}).get("limits")
    if not isinstance(limits, dict):
        return {}
    return {
        key: value
        for key, value in limits.items()
        if key in LIMIT_KEYS and type(value) in (int, float)
    }


def fingerprint(value: Any) -> str:
    """A hash that ignores key order and takes 1.0 for 1, but not true for 1."""
    return sha256(_canonical(_whole_numbers(value)).encode())


def case_fingerprint(case: Case) -> str:
    return fingerprint({k: v for k, v in case.to_json().items() if v or k == "input"})


def header_fingerprint(header: Mapping[str, Any] | None) -> str:
    return fingerprint([(header or {}).get("description") or None, limits_of(header)])


def stored_fingerprint(case_id: str, data: bytes) -> str | None:
    """None if the bytes are no case."""
    try:
        return case_fingerprint(decode_case(case_id, data))
    except ValueError:
        return None


def same_content(case_id: str, stored: bytes, ours: bytes) -> bool:
    return stored == ours or stored_fingerprint(case_id, stored) == stored_fingerprint(
        case_id, ours
    )


def with_unknown_keys(
    new: Mapping[str, Any], old: Mapping[str, Any], known: Iterable[str]
) -> dict[str, Any]:
    """`new`, and whatever another tool had added to `old`."""
    merged = {**new, **{key: value for key, value in old.items() if key not in known}}
    if isinstance(limits := old.get("limits"), dict) and (
        unknown := {key: value for key, value in limits.items() if key not in LIMIT_KEYS}
    ):
        merged["limits"] = {**(new.get("limits") or {}), **unknown}
    return merged


def rewritten(ours: bytes, stored: bytes) -> bytes:
    """The revision that follows `stored`."""
    try:
        return to_json(with_unknown_keys(decode_object(ours), decode_object(stored), CASE_KEYS))
    except ValueError:
        return ours


def _whole_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _whole_numbers(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_whole_numbers(each) for each in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
