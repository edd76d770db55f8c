"""JSON as people type it, read strictly: nothing is dropped or rounded to infinity unseen."""

import json
import math
import re
from collections import Counter
from typing import Any

from pydantic_core import from_json, to_json

from pytest_cefeval.limits import MAX_CASE_BYTES, MAX_NESTING

TOO_LARGE = f"larger than the limit of {MAX_CASE_BYTES // 2**20} MiB for one case"
TOO_DEEP = f"nested deeper than the limit of {MAX_NESTING} levels"
NOT_UTF8 = "not UTF-8 text; save it with the UTF-8 encoding"
_LOCATED = re.compile(r"(.*) at line (\d+) column (\d+)")


class BadJson(ValueError):
    def __init__(self, reason: str, line: int = 1) -> None:
        super().__init__(reason)
        self.line = line


def read_json(data: bytes) -> tuple[Any, bytes]:
    """The value, and its compact encoding."""
    if len(data) > MAX_CASE_BYTES:
        raise BadJson(TOO_LARGE)
    data = data.removeprefix(b"\xef\xbb\xbf")
    try:
        value = from_json(data, allow_inf_nan=False)
    except ValueError as error:
        raise _explained(data, error) from None
    if len(data) > 2 * MAX_NESTING and _is_too_deep(value, data):
        raise BadJson(TOO_DEEP)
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
