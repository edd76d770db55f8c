"""From what a target returned to the JSON object that is scored and stored."""

import contextlib
import dataclasses
import enum
import json
import math
from collections import deque
from collections.abc import Iterator, Mapping, Set, ValuesView
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from pytest_cefeval.targets.protocol import TargetError
from pytest_cefeval.text import MAX_NESTING, MAX_OUTPUT_BYTES, clip

# The JSON reader's limit, far past what JavaScript can hold.
_LARGEST_INTEGER = 10**4000


class _Refused(Exception):
    def __init__(self, reason: str) -> None:
        self.reason = reason
        self.path: list[str] = []


def json_output(returned: Any) -> dict[str, Any]:
    """A JSON copy: what pydantic can serialise as pydantic does, and the rest as text.

    Raises TargetError only past the limits of size and nesting.
    """
    try:
        copied = _Copier().copy(returned, 0)
    except _Refused as refused:
        where = f" at {clip('.'.join(refused.path[::-1][:10]), 200)}" if refused.path else ""
        raise TargetError(f"the output is {refused.reason}{where}") from None
    return copied if isinstance(copied, dict) else {"output": copied}


class _Copier:
    """Counts as it goes, so that a huge value is refused before it fills memory."""

    def __init__(self) -> None:
        self._room = MAX_OUTPUT_BYTES
        # The ids of the values that hold the one being copied.
        self._holders: set[int] = set()

    def copy(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind is str:
            return self._text(value)
        self._take(2)
        if value is None or kind is bool:
            return value
        if kind is float:
            return value if math.isfinite(value) else json.dumps(value)
        if kind is int:
            return value if abs(value) < _LARGEST_INTEGER else self._text(hex(value))
        if id(value) in self._holders:
            return self._text("<circular reference>")
        if depth >= MAX_NESTING:
            raise _Refused(f"nested more than {MAX_NESTING} deep")
        self._holders.add(id(value))
        plain = value if kind is dict or kind is list else _plain(value)
        if type(plain) is dict:
            copied: Any = {
                self._key(key): self._member(key, item, depth) for key, item in plain.items()
            }
        elif type(plain) is list:
            copied = [self._member(index, item, depth) for index, item in enumerate(plain)]
        else:
            copied = self.copy(plain, depth + 1)
        self._holders.remove(id(value))
        return copied

    def _member(self, key: Any, value: Any, depth: int) -> Any:
        try:
            return self.copy(value, depth + 1)
        except _Refused as refused:
            refused.path.append(ascii(key).strip("'"))
            raise

    def _key(self, key: Any) -> str:
        plain = self.copy(key, 0)
        return plain if isinstance(plain, str) else json.dumps(plain)

    def _text(self, text: str) -> str:
        self._take(len(text) + 3)
        if text.isascii():
            return text
        # Half of a surrogate pair cannot be stored as it is.
        encoded = text.encode(errors="backslashreplace")
        self._take(len(encoded) - len(text))
        return encoded.decode()

    def _take(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise _Refused(f"larger than {MAX_OUTPUT_BYTES // 2**20} MiB")


def _plain(value: Any) -> Any:
    """A simpler value that stands for this one. Users' methods that run here may raise."""
    for convert in (_built_in, _model_fields, str):
        with contextlib.suppress(Exception):
            return convert(value)
    return f"<{type(value).__name__}>"


def _built_in(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Set):
        # A set's own order differs from one process to the next.
        try:
            return sorted(value)
        except TypeError:
            return sorted(value, key=repr)
    if isinstance(value, (list, tuple, deque, ValuesView)):
        return list(value)
    for scalar in (str, int, float):
        if isinstance(value, scalar):
            return scalar(value)
    if type(value).__module__ == "numpy" and type(plain := value.tolist()) is not type(value):
        return plain
    # An iterator is not read: it might never end, and the run's time limit is over by now.
    return str(value) if isinstance(value, Iterator) else to_jsonable_python(value)


def _model_fields(model: Any) -> dict[str, Any]:
    """For a pydantic model that holds something which pydantic cannot serialise."""
    fields = type(model).model_fields
    return {name: value for name, value in model if not (name in fields and fields[name].exclude)}
