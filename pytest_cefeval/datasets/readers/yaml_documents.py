"""YAML, read as the JSON that it stands for.

Values are built from the parser's events. PyYAML's own loader follows YAML 1.1, in which the
answers `no`, `007` and `12:30` become false, 7 and 750; it also drops a repeated key in silence,
and has no limit on nesting or on what aliases expand to.
"""

from collections.abc import Iterator
from typing import Any, BinaryIO

import yaml

from pytest_cefeval.datasets.cells import number_in
from pytest_cefeval.datasets.columns import ColumnMapping
from pytest_cefeval.datasets.content import NOT_UTF8, TOO_DEEP
from pytest_cefeval.datasets.rows import Sheet
from pytest_cefeval.text import MAX_NESTING

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_PLAIN_TAGS = {None, "!", *(f"tag:yaml.org,2002:{kind}" for kind in ("str", "seq", "map"))}
# Room for what holds the list of rows. Each row is then held to the exact limit.
_MAX_DEPTH = MAX_NESTING + 10
_BYTES_OF_A_VALUE = 16


def read_yaml(sheet: Sheet, file: BinaryIO, _: ColumnMapping) -> None:
    """One document holds the rows; of several, each is a row."""
    builder = _Builder(sheet, yaml.parse(file, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))
    try:
        documents = [each for each in builder.documents() if each is not None]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        hint = "; indent with spaces, not tabs, and quote text that has ': ' or starts with a sign"
        raise sheet.error(f"not valid YAML: {error.problem}{hint}", line) from None
    except yaml.reader.ReaderError as error:
        problem = f"not valid YAML: {error.reason}" if "not allowed" in error.reason else NOT_UTF8
        raise sheet.error(problem) from None
    rows = sheet.rows_within(documents[0]) if len(documents) == 1 else documents
    sheet.add_objects((builder.lines.get(id(row), 1), row) for row in rows if row is not None)


class _Builder:
    def __init__(self, sheet: Sheet, events: Iterator[Any]) -> None:
        self._sheet = sheet
        self._events = events
        # Anchor -> its value, and that value's size.
        self._anchored: dict[str, tuple[Any, int]] = {}
        self._size = 0
        # The `id` of each list and object -> the line on which it starts.
        self.lines: dict[int, int] = {}

    def documents(self) -> Iterator[Any]:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                yield self._value(next(self._events), 0)

    def _value(self, event: Any, depth: int) -> Any:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            return self._aliased(str(event.anchor), line)
        if event.tag not in _PLAIN_TAGS:
            raise self._sheet.error(f"the tag {event.tag!r} is not supported", line)
        if depth > _MAX_DEPTH:
            raise self._sheet.error(TOO_DEEP, line)
        size_before = self._size
        self._size += _BYTES_OF_A_VALUE
        if isinstance(event, yaml.ScalarEvent):
            self._size += len(event.value)
            value = event.value if event.style or event.tag else _unquoted(event.value)
        else:
            is_list = isinstance(event, yaml.SequenceStartEvent)
            value = self._list(depth + 1) if is_list else self._object(depth + 1)
            self.lines[id(value)] = line
        if event.anchor:
            self._anchored[event.anchor] = (value, self._size - size_before)
        return value

    def _aliased(self, anchor: str, line: int) -> Any:
        if anchor not in self._anchored:
            raise self._sheet.error(f"no anchor &{anchor} is complete before *{anchor}", line)
        value, size = self._anchored[anchor]
        self._size += size
        self._sheet.check_size(self._size)
        return value

    def _members(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _list(self, depth: int) -> list[Any]:
        return [self._value(event, depth) for event in self._members()]

    def _object(self, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        for event in self._members():
            line = event.start_mark.line + 1
            if not isinstance(event, yaml.ScalarEvent):
                raise self._sheet.error("a key must be text; quote a value that has {{ }}", line)
            if event.value in own:
                raise self._sheet.error(f"the key {event.value!r} appears twice", line)
            own[event.value] = self._value(next(self._events), depth)
        merged = own.get("<<")
        bases = merged if isinstance(merged, list) else [merged]
        if not all(isinstance(base, dict) for base in bases):
            return own
        own.pop("<<", None)
        return {key: value for each in (*reversed(bases), own) for key, value in each.items()}


def _unquoted(text: str) -> Any:
    if (word := text.lower()) in _WORDS:
        return _WORDS[word]
    number = number_in(text)
    return text if number is None else number
