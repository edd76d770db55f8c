"""Finds the table in a CSV file as spreadsheets save it: its separator, its header, its rows."""

import csv
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TextIO

from pytest_cefeval.datasets.jsontext import TOO_LARGE
from pytest_cefeval.errors import InputError
from pytest_cefeval.limits import MAX_CASE_BYTES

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
