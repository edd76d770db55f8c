"""What every reader gives: rows of values by column name."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import to_json

from pytest_cefeval.datasets.content import CASE_KEYS, TOO_DEEP, BadJson, read_json
from pytest_cefeval.datasets.findings import Findings
from pytest_cefeval.errors import InputError
from pytest_cefeval.names import some_of

# A small compressed file can unpack to any size.
MAX_UNPACKED_BYTES = 2**30
MAX_ROWS = 5_000_000


class Row(NamedTuple):
    # Its first line, or its place among the rows, from 1.
    number: int
    values: Any
    # The values as JSON, if the reader has that at hand.
    compact: bytes | None = None


class Header(NamedTuple):
    """Only a table has one. All the cells of a table are text."""

    number: int
    names: list[str]
    # Between commas `1,5` is text; between semicolons it is a number.
    separator: str


@dataclass
class Sheet:
    """The rows of one file, and what its reader found wrong."""

    path: Path
    findings: Findings
    header: Header | None = None
    rows: list[Row] = field(default_factory=list)

    def report(self, number: int, problem: str) -> None:
        self.findings.report(self.path, number, problem)

    def error(self, problem: str, number: int | None = None) -> InputError:
        """For a problem after which there is no reading on."""
        where = self.path if number is None else self.findings.where(self.path, number)
        return InputError(f"{where}: {problem}")

    def check_size(self, unpacked_bytes: int = 0, rows: int = 0) -> None:
        if unpacked_bytes > MAX_UNPACKED_BYTES:
            raise self.error(f"unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GiB")
        if rows > MAX_ROWS:
            raise self.error(f"has more than the limit of {MAX_ROWS:,} rows")

    def add(self, row: Row) -> None:
        self.rows.append(row)
        self.check_size(rows=len(self.rows))

    def add_objects(self, numbered: Iterable[tuple[int, Any]]) -> None:
        """Python's values, as JSON holds them: a date is text, and NaN is null."""
        for number, values in numbered:
            try:
                self.add(Row(number, *read_json(_as_json(values))))
            except BadJson as error:
                self.report(number, str(error))

    def rows_within(self, document: Any) -> list[Any]:
        """A document's rows: it is a list, holds exactly one list of objects, or is one case."""
        if isinstance(document, list):
            return document
        if isinstance(document, dict) and "input" in document and document.keys() <= {*CASE_KEYS}:
            return [document]
        lists = _lists_of_objects(document)
        if len(lists) > 1:
            raise self.error(f"holds several lists of rows ({some_of(lists)}); keep only one")
        if not lists:
            raise self.error("must be a list of rows, or hold one such list")
        return next(iter(lists.values()))


def _lists_of_objects(document: Any, prefix: str = "") -> dict[str, list[Any]]:
    found = {}
    for key, value in document.items() if isinstance(document, dict) else ():
        if isinstance(value, list) and any(isinstance(each, dict) for each in value):
            found[prefix + key] = value
        found |= _lists_of_objects(value, f"{prefix}{key}.")
    return found


def _as_json(values: Any) -> bytes:
    try:
        return to_json(values, inf_nan_mode="null", fallback=_from_numpy)
    except ValueError as error:
        if "Circular reference" in str(error):
            raise BadJson(TOO_DEEP) from None
        if "utf-8" not in str(error):
            raise BadJson(f"cannot be stored as JSON: {error}") from None
    raise BadJson('holds bytes that are no text; save them as a file, and name it with "$file"')


def _from_numpy(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise ValueError(f"it holds a {type(value).__name__}")
    return value.tolist()
