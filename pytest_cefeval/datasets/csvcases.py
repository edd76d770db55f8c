"""Rows of a CSV file as cases."""

import csv
import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pytest_cefeval.datasets.checking import CaseChecker
from pytest_cefeval.datasets.csvcells import expectation_in, number_in, with_decimal_point
from pytest_cefeval.datasets.csvtable import Row, Table, find_table
from pytest_cefeval.datasets.jsontext import NOT_UTF8, TOO_DEEP, TOO_LARGE
from pytest_cefeval.errors import InputError
from pytest_cefeval.limits import MAX_CASE_BYTES, MAX_NESTING
from pytest_cefeval.names import some_of, suggestion
from pytest_cefeval.scoring.limits import LIMIT_KEYS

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
