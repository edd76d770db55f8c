"""A CSV file as spreadsheets save it: finding its table, and reading its rows as cases."""

import csv
import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from pytest_cefeval.datasets.checking import CaseChecker
from pytest_cefeval.datasets.content import NOT_UTF8, TOO_DEEP, TOO_LARGE, read_json
from pytest_cefeval.errors import InputError
from pytest_cefeval.names import some_of, suggestion
from pytest_cefeval.scoring.score import LIMIT_KEYS
from pytest_cefeval.text import MAX_CASE_BYTES, MAX_NESTING

_SEPARATORS = ",;\t|"
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[,;\t]*\s*', re.IGNORECASE)
_LINES_SEARCHED = 50


class Row(NamedTuple):
    # Where it starts, from 1.
    line: int
    cells: list[str]


class Table(NamedTuple):
    separator: str
    header: Row
    rows: Iterator[Row]


def find_table(path: Path, file: TextIO, is_known: Callable[[str], bool]) -> Table | None:
    """None if the file is empty. `is_known` says whether a cell surely names a column."""
    lines = _bounded_lines(path, file)
    opening = _opening(lines)
    separators = _SEPARATORS
    if opening and (declared := _SEPARATOR_LINE.fullmatch(opening[0])):
        separators, opening[0] = declared[1], "\n"
    guesses = [guess for each in separators if (guess := _guess(opening, each, is_known))]
    if not guesses:
        return None
    _, separator, header = max(guesses, key=lambda guess: guess[0])
    # Someone who types `a, b` in the header types `1, 2` below it.
    spaced = all(cell[:1] == " " for cell in header.cells[1:]) and len(header.cells) > 1
    body = itertools.chain(opening[header.line - 1 :], lines)
    rows = _checked_rows(path, body, header.line, separator, spaced)
    return Table(separator, next(rows), rows)


def _opening(lines: Iterator[str]) -> list[str]:
    opening, filled = [], 0
    for line in lines:
        opening.append(line)
        filled += bool(line.strip(_SEPARATORS + '" \r\n'))
        if filled == _LINES_SEARCHED:
            break
    return opening


def _guess(
    opening: list[str], separator: str, is_known: Callable[[str], bool]
) -> tuple[tuple[int, ...], str, Row] | None:
    """The header under this separator, and how likely that is."""
    reader, rows, line = csv.reader(opening, delimiter=separator), [], 1
    try:
        for cells in reader:
            if any(cell.strip(_SEPARATORS + " ") for cell in cells):
                rows.append(Row(line, cells))
            line = reader.line_num + 1
    except csv.Error:
        rows.append(Row(line, []))  # Reported when the rows are read in earnest.
    if not rows:
        return None
    index, known = _header_among(rows, is_known)
    header, below = rows[index], rows[index + 1 :]
    width = len(header.cells)
    # Cells may hold tables of their own, with another separator.
    alike = [len(row.cells) == width for row in below]
    fits = width > 1 and alike[:1] == [True] and 2 * sum(alike) >= len(alike)
    return (fits, fits or known > 0, -header.line, known, width), separator, header


def _header_among(rows: list[Row], is_known: Callable[[str], bool]) -> tuple[int, int]:
    """Its index, and how many known columns it names. With none it is the first row."""
    widest_above = 0
    for index, row in enumerate(rows):
        filled = [cell.strip() for cell in row.cells if cell.strip()]
        known = sum(map(is_known, filled))
        # A cell of data may read `id` by chance, but a title is narrower than its table.
        alone = len(filled) == widest_above == 1 and filled[0].lower().startswith("input.")
        if known > 1 or (known and (len(filled) > widest_above or alone)):
            return index, known
        widest_above = max(widest_above, len(filled))
    return 0, 0


def _checked_rows(
    path: Path, lines: Iterable[str], first_line: int, separator: str, spaced: bool
) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=spaced, strict=True)
    line = first_line
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield Row(line, cells)
            line = first_line + reader.line_num
    except csv.Error as error:
        problem = (
            TOO_LARGE
            if "field limit" in str(error)
            else "a quote in this row is not closed, or is not doubled inside a quoted cell"
        )
        raise InputError(f"{path}:{line}: {problem}") from None


def _bounded_lines(path: Path, file: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_CASE_BYTES + 1), ""), 1):
        if len(line) > MAX_CASE_BYTES:
            raise InputError(f"{path}:{number}: {TOO_LARGE}")
        yield line


_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,299})(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_DECIMAL_COMMA = re.compile(r"((?:[<>]=?\s*)?)(-?(?:0|[1-9][0-9]*)),([0-9]+)")
# A spreadsheet's thousands marks, where there is no taking them for decimal marks.
_GROUPED = re.compile(
    r"(-?[1-9][0-9]{0,2}([,.'\u00a0\u202f])[0-9]{3}(?:\2[0-9]{3})*)(?:(?!\2)[.,]([0-9]+))?"
)
_MEANT_AS_JSON = re.compile(r"""\{\s*["'“$].*|\[\s*["'“{].*""", re.DOTALL)


def expectation_in(text: str, separator: str) -> Any:
    """Raises ValueError for a cell that could be read in two ways, or is broken JSON."""
    if text[0] in "{[":
        try:
            return read_json(text.encode())[0]
        except ValueError as error:
            # `[urgent] call back` is text.
            if _MEANT_AS_JSON.fullmatch(text) or str(error) == TOO_DEEP:
                raise
            return text
    if (word := text.lower()) in ("true", "false"):
        # Spreadsheets save `true` as `TRUE`.
        return {"$oneOf": [*dict.fromkeys([text, word]), word == "true"]}
    dotted = with_decimal_point(text, separator)
    if (number := number_in(dotted)) is not None:
        return {"$oneOf": [*dict.fromkeys([text, dotted]), number]}
    return dotted if text[0] in "<>" else text


def number_in(text: str) -> int | float | None:
    if not (spelled := _NUMBER.fullmatch(text)):
        return None
    if not spelled[2] and not spelled[3]:
        return int(text)
    return float(text) if math.isfinite(float(text)) else None


def with_decimal_point(text: str, separator: str) -> str:
    """Where commas separate the cells, `1,2` is text; a band's bound is a number anywhere."""
    if grouped := _GROUPED.fullmatch(text):
        whole, mark, fraction = grouped.groups()
        if fraction or mark not in ",." or whole.count(mark) > 1:
            return whole.replace(mark, "") + (f".{fraction}" if fraction else "")
    found = _DECIMAL_COMMA.fullmatch(text)
    if not found or (separator == "," and not found[1]):
        return text
    band, whole, fraction = found.groups()
    if len(fraction) == 3 and whole.lstrip("-") != "0" and len(whole.lstrip("-")) <= 3:
        raise ValueError(
            f"the comma in {text!r} could mark decimals or thousands; "
            f"write {band}{whole}.{fraction} or {band}{whole}{fraction}"
        )
    return f"{band}{whole}.{fraction}"


_PREFIXES = ("input", "expected")
_LIMIT_COLUMNS = {f"limits.{key}".lower(): key for key in LIMIT_KEYS}
_TITLE_HINT = "if line {} is a title and not the header, remove it"
_STARTS_AS_NUMBER = re.compile(r"[<>=\s-]*[0-9]")
_LONGEST_UNIT = 12


class Column(NamedTuple):
    # "id", "input", "expected", "limits", or "" for a column with no name.
    role: str
    path: tuple[str, ...] = ()


def read_csv(path: Path, expect_columns: Sequence[str], checker: CaseChecker) -> None:
    expected = {name.strip().casefold(): name.strip() for name in expect_columns}

    def is_known(cell: str) -> bool:
        name = cell.casefold()
        return name == "id" or name in expected or name.startswith(("input.", "expected."))

    usual_limit = csv.field_size_limit(MAX_CASE_BYTES)
    try:
        with open(path, encoding="utf-8-sig", newline=None) as file:
            if table := find_table(path, file, is_known):
                _add_rows(path, table, _columns(path, table.header, expected), checker)
    except UnicodeDecodeError:
        raise InputError(f'{path}: {NOT_UTF8} (in Excel, as "CSV UTF-8")') from None
    finally:
        csv.field_size_limit(usual_limit)


def _columns(path: Path, header: Row, expected: dict[str, str]) -> list[Column]:
    names = [cell.strip() for cell in header.cells]
    columns, problems = [], []
    for name in names:
        try:
            columns.append(_column(name, expected))
        except ValueError as error:
            problems.append(f"column {name[:80]!r}: {error}")
    if not problems:
        problems += _clashes(names, columns)
        if not any(column.role == "input" for column in columns):
            problems.append("no column is input")
    present = {name.casefold().removeprefix("expected.") for name in names}
    problems += [
        f"no column {name!r} to expect{suggestion(name, names)}; it has {some_of(names, 10)}"
        for folded, name in expected.items()
        if folded.removeprefix("expected.") not in present
    ]
    if problems:
        raise InputError(f"{path}:{header.line}: {problem}" for problem in problems)
    return columns


def _column(name: str, expected: dict[str, str]) -> Column:
    folded = name.casefold()
    prefix, dot, rest = (part.strip() for part in name.partition("."))
    role = prefix.lower()
    if dot and role in _PREFIXES:
        if prefix != role and rest[:1].isupper():
            raise ValueError(
                f"letter case matters in a field's name; write {role}.{rest.lower()} "
                f"or {role}.{rest}, as your target spells it"
            )
        if "" in rest.split("."):
            raise ValueError("a part of its path is empty")
        return Column(role, _path(rest) if role == "input" else (rest,))
    if folded in expected:
        return Column("expected", (expected[folded],))
    if folded in _LIMIT_COLUMNS:
        return Column("limits", (_LIMIT_COLUMNS[folded],))
    if folded in ("id", ""):
        return Column(folded)
    # Taken for input, a misspelt expectation would go unscored and show the target its answer.
    if role in ("expect", "expected", "expects") and not dot:
        raise ValueError("name the field too, as in expected.category or expected.output")
    if dot and rest and (hint := _near_prefix(role)):
        raise ValueError(f"did you mean {hint}.{rest}? For an input, write input.{name}")
    return Column("input", (name,) if "" in name.split(".") else _path(name))


def _near_prefix(prefix: str) -> str | None:
    import difflib

    return next(iter(difflib.get_close_matches(prefix, _PREFIXES, n=1, cutoff=0.8)), None)


def _path(name: str) -> tuple[str, ...]:
    if name.count(".") >= MAX_NESTING - 1:
        raise ValueError(TOO_DEEP)
    return tuple(name.split("."))


def _clashes(names: list[str], columns: list[Column]) -> list[str]:
    first: dict[Column, int] = {}
    clashes = [
        (first[column], index)
        for index, column in enumerate(columns)
        if column.role and first.setdefault(column, index) != index
    ]
    clashes += [
        (first[parent], index)
        for index, (role, path) in enumerate(columns)
        for length in range(1, len(path))
        if (parent := Column(role, path[:length])) in first
    ]
    return [f"columns {names[a]!r} and {names[b]!r} fill the same field" for a, b in clashes]


def _add_rows(path: Path, table: Table, columns: list[Column], checker: CaseChecker) -> None:
    named = max(index for index, column in enumerate(columns) if column.role) + 1
    unnamed = [index for index in range(named) if not columns[index].role]
    hint = f"quote a cell that holds {table.separator!r}; {_TITLE_HINT.format(table.header.line)}"
    first = list(itertools.islice(table.rows, 2))
    if len(first) == 2 and _is_units(columns, first[0].cells, first[1].cells):
        problem = "this looks like a row of units; remove it, or move it down if it is a case"
        checker.report(path, first.pop(0).line, problem)
    for line, cells in itertools.chain(first, table.rows):
        if cells == table.header.cells and named > 1:
            continue  # The header again, as where two exports were joined.
        if len(cells) < named:
            checker.report(path, line, f"the row has {len(cells)} of the header's {named} cells")
        elif stray := [i for i in (*unnamed, *range(named, len(cells))) if cells[i].strip()]:
            checker.report(path, line, f"cell {stray[0] + 1} has no column name above it; {hint}")
        elif len(joined := "".join(cells)) * 4 > MAX_CASE_BYTES < len(joined.encode()):
            checker.report(path, line, TOO_LARGE)
        elif _is_total(cells):
            checker.report(path, line, "this looks like a row of totals, not a case; remove it")
        else:
            document: dict[str, Any] = {"id": None, "input": {}}
            for column, cell in zip(columns, cells, strict=False):
                try:
                    _fill(document, column, cell, table.separator)
                except ValueError as error:
                    checker.report(path, line, f"{column.role}.{column.path[0]}: {error}")
            checker.add(document, path, line)


def _is_units(columns: list[Column], cells: list[str], below: list[str]) -> bool:
    """A few letters or signs above numbers, and nothing above the id or some input."""
    stacked = list(zip(columns, map(str.strip, cells), below, strict=False))
    return any(role in ("id", "input") and not cell for (role, _), cell, _ in stacked) and all(
        role != "id"
        and len(cell) <= _LONGEST_UNIT
        and not _STARTS_AS_NUMBER.match(cell)
        and _STARTS_AS_NUMBER.match(under)
        for (role, _), cell, under in stacked
        if cell
    )


def _is_total(cells: list[str]) -> bool:
    if cells[0].strip().lower() not in ("total", "grand total"):
        return False
    others = [cell.strip() for cell in cells[1:]]
    return "" in others and not any(character.isalpha() for character in "".join(others))


def _fill(document: dict[str, Any], column: Column, cell: str, separator: str) -> None:
    role, path = column
    if role == "input":
        parent = document["input"]
        for key in path[:-1]:
            parent = parent.setdefault(key, {})
        parent[path[-1]] = cell
    elif not (text := cell.strip()):
        return
    elif role == "id":
        document["id"] = text
    elif role == "expected":
        document.setdefault(role, {})[path[0]] = expectation_in(text, separator)
    else:
        number = number_in(with_decimal_point(text, separator))
        document.setdefault(role, {})[path[0]] = text if number is None else number
