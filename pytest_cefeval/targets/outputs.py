"""From what a target returned to the JSON object that is scored and stored."""

import dataclasses
import enum
import math
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from pytest_cefeval.targets.protocol import TargetError
from pytest_cefeval.text import MAX_NESTING, MAX_OUTPUT_BYTES

# The JSON reader's limit, far past what JavaScript can hold.
_LARGEST_INTEGER = 10**4000


class _Refused(Exception):
    def __init__(self, reason: str) -> None:
        self.reason = reason
        self.path: list[str] = []


def json_output(returned: Any) -> dict[str, Any]:
    """A copy, so that later changes by the target cannot alter the record."""
    try:
        copied = _Copier().copy(returned, 0)
    except _Refused as refused:
        where = f" at {'.'.join(refused.path[::-1][:10])[:200]}" if refused.path else ""
        raise TargetError(f"the output is {refused.reason}{where}") from None
    return copied if isinstance(copied, dict) else {"output": copied}


class _Copier:
    """Counts as it goes, so that a huge or endless value is refused before it fills memory."""

    def __init__(self) -> None:
        self.room = MAX_OUTPUT_BYTES

    def copy(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind is str:
            self.room -= len(value) + 3
            if self.room >= 0 and not value.isascii():
                self.room -= _encoded_size(value) - len(value)
        else:
            self.room -= 2
        if self.room < 0:
            raise _Refused(f"larger than {MAX_OUTPUT_BYTES // 2**20} MiB")
        if kind is str or value is None or kind is bool:
            return value
        if kind is float or kind is int:
            if abs(value) < _LARGEST_INTEGER if kind is int else math.isfinite(value):
                return value
            raise _Refused(f"not JSON: {value if kind is float else 'a number of 4,000 digits'}")
        if depth >= MAX_NESTING:
            raise _Refused(f"nested more than {MAX_NESTING} deep")
        key: Any = None
        try:
            if kind is dict:
                members = {}
                for key, member in value.items():
                    if type(key) is str and key.isascii():
                        self.room -= len(key) + 3
                    else:
                        key = self._key(key)
                    members[key] = self.copy(member, depth + 1)
                return members
            if kind is list or kind is tuple:
                elements = []
                for key, element in enumerate(value):  # noqa: B007 (names the place of an error)
                    elements.append(self.copy(element, depth + 1))
                return elements
        except _Refused as refused:
            refused.path.append(ascii(key).strip("'"))
            raise
        return self.copy(_plain(value), depth)

    def _key(self, key: Any) -> str:
        plain = self.copy(key, 0)
        if type(plain) not in (str, int):
            raise _Refused(f"not JSON: a key of type {type(key).__name__}")
        return str(plain)


def _encoded_size(text: str) -> int:
    try:
        return len(text.encode())
    except UnicodeEncodeError:
        raise _Refused("not JSON: text with half of a surrogate pair") from None


def _plain(value: Any) -> Any:
    """The built-in value that a model, a dataclass or a subclass stands for."""
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, Mapping):
        return dict(value)
    built_in: Any
    for built_in in (str, int, float, list, tuple):
        if isinstance(value, built_in):
            return built_in(value)
    if type(value).__module__ == "numpy" and type(plain := value.tolist()) is not type(value):
        return plain
    raise _Refused(f"not JSON: a value of type {type(value).__name__}")
