"""Cases and headers as bytes: reading typed JSON strictly, and comparing content."""

import hashlib
import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from pytest_cefeval.cases import Case, Rubric
from pytest_cefeval.names import name_problem
from pytest_cefeval.scoring.score import LIMIT_KEYS
from pytest_cefeval.text import MAX_CASE_BYTES, MAX_NESTING

BOM = b"\xef\xbb\xbf"
TOO_LARGE = f"larger than the limit of {MAX_CASE_BYTES // 2**20} MiB for one case"
TOO_DEEP = f"nested deeper than the limit of {MAX_NESTING} levels"
NOT_UTF8 = "not UTF-8 text; save it with the UTF-8 encoding"
_LOCATED = re.compile(r"(.*) at line (\d+) column (\d+)")


class BadJson(ValueError):
    def __init__(self, reason: str, line: int = 1) -> None:
        super().__init__(reason)
        self.line = line


def read_json(data: bytes) -> tuple[Any, bytes]:
    """Like `parse_json`, within the limits of one case."""
    if len(data) > MAX_CASE_BYTES:
        raise BadJson(TOO_LARGE)
    value, compact = parse_json(data)
    if len(data) > 2 * MAX_NESTING and _is_too_deep(value, data):
        raise BadJson(TOO_DEEP)
    return value, compact


def parse_json(data: bytes) -> tuple[Any, bytes]:
    """The value, and its compact encoding."""
    data = data.removeprefix(BOM)
    try:
        value = from_json(data, allow_inf_nan=False)
    except ValueError as error:
        raise _explained(data, error) from None
    compact = to_json(value)
    # Cheap signs of a repeated key or an overflow; the slow parser then makes sure.
    if compact.count(b":") != data.count(b":") or b"Infinity" in compact:
        json.loads(data, object_pairs_hook=_refuse_repeats, parse_float=_refuse_overflow)
    return value, compact


def encode_file(document: Any) -> bytes:
    """JSON for people to edit."""
    return to_json(document, indent=2) + b"\n"


def _is_too_deep(value: Any, text: bytes) -> bool:
    if text.count(b"{") + text.count(b"[") <= MAX_NESTING:
        return False
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_NESTING):
        level = [
            child
            for each in level
            for child in (each.values() if isinstance(each, dict) else each)
            if isinstance(child, dict | list)
        ]
    return bool(level)


def _explained(data: bytes, error: ValueError) -> BadJson:
    try:
        data.decode()
    except UnicodeDecodeError as undecodable:
        return BadJson(NOT_UTF8, data.count(b"\n", 0, undecodable.start) + 1)
    if not (located := _LOCATED.fullmatch(str(error))):
        return BadJson(f"not valid JSON: {error}")
    reason, line, column = located[1], int(located[2]), int(located[3])
    rest = data.split(b"\n", line)[line - 1][max(column - 2, 0) :]
    if reason.startswith("recursion limit"):
        return BadJson(TOO_DEEP, line)
    if re.match(rb".?(NaN|Infinity)", rest):
        reason = "NaN and Infinity are not JSON numbers"
    elif re.match(rb".?//", rest):
        reason = "JSON has no comments"
    elif rest.startswith(b"```"):
        reason = "a Markdown fence is no part of JSON"
    elif not data.strip():
        return BadJson("not valid JSON: the file is empty")
    return BadJson(f"not valid JSON: {reason} (column {column})", line)


def _refuse_repeats(pairs: list[tuple[str, Any]]) -> None:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise BadJson(f"the key {key!r} appears twice in one object")


def _refuse_overflow(number: str) -> None:
    if math.isinf(float(number)):
        raise BadJson(f"the number {number[:40]} is too large for JSON")


CASE_KEYS = ("id", "input", "expected", "limits", "tags", "rubric", "metadata")
# A header may say `name` for `dataset`.
HEADER_KEYS = ("dataset", "name", "workflowId", "description", "limits", "rubric")
_OPTIONAL_TYPES = {"expected": dict, "limits": dict, "tags": list}
_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def encode_case(case: Case) -> bytes:
    """A revision's bytes. Keys keep the author's order, since inputs feed prompts."""
    return to_json(case.to_json())


def decode_object(data: bytes) -> dict[str, Any]:
    document = from_json(data.removeprefix(BOM), allow_inf_nan=False)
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
    if (rubric := document.get("rubric")) is not None and not is_rubric(rubric):
        raise ValueError("its 'rubric' has the wrong type")
    # To another tool, `metadata` may mean something else.
    if isinstance(metadata := document.get("metadata"), dict):
        optional["metadata"] = metadata
    return Case(case_id, document["input"], rubric=rubric, **optional)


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


def is_rubric(value: Any) -> bool:
    """Whether it is a text, or an object of named texts."""
    texts = value.values() if isinstance(value, dict) else [value]
    return all(isinstance(text, str) for text in texts)


class Rules(NamedTuple):
    """The part of a header that bears on every case's score, and so is versioned."""

    limits: dict[str, float]
    rubric: Rubric | None

    @classmethod
    def of(cls, header: Mapping[str, Any] | None) -> "Rules":
        """What we cannot use, in a header that another tool wrote, is passed over."""
        rubric = (header or {}).get("rubric")
        return cls(limits_of(header), rubric if rubric and is_rubric(rubric) else None)

    def to_json(self) -> dict[str, Any]:
        """As the keys of a header."""
        return {key: value for key, value in self._asdict().items() if value}


def fingerprint(value: Any) -> str:
    """A hash that ignores key order and takes 1.0 for 1, but not true for 1."""
    return sha256(_canonical(_whole_numbers(value)).encode())


def case_fingerprint(case: Case) -> str:
    return fingerprint({k: v for k, v in case.to_json().items() if v or k == "input"})


def header_fingerprint(header: Mapping[str, Any] | None) -> str:
    limits, rubric = Rules.of(header)
    parts = [(header or {}).get("description") or None, limits]
    return fingerprint([*parts, rubric] if rubric else parts)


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
