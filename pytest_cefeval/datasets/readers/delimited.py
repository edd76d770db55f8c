"""CSV and TSV files as spreadsheets save them: finding the separator, and splitting the lines."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple, TextIO

from pytest_cefeval.datasets.columns import ColumnMapping
from pytest_cefeval.datasets.content import NOT_UTF8, TOO_LARGE
from pytest_cefeval.datasets.readers.tables import LINES_SEARCHED, Line, find_header, read_table
from pytest_cefeval.datasets.rows import Sheet
from pytest_cefeval.text import MAX_CASE_BYTES

_SEPARATORS = ",;\t|"
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[,;\t]*\s*', re.IGNORECASE)
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')


class _Guess(NamedTuple):
    likelihood: tuple[int, ...]
    separator: str
    title: list[Line]
    first: Line


def read_delimited(sheet: Sheet, file: BinaryIO, mapping: ColumnMapping) -> None:
    usual_limit = csv.field_size_limit(MAX_CASE_BYTES)
    try:
        with io.TextIOWrapper(file, "utf-8-sig") as text:
            _read(sheet, _bounded_lines(sheet, text), mapping)
    except UnicodeDecodeError:
        raise sheet.error(f'{NOT_UTF8} (in Excel, as "CSV UTF-8")') from None
    finally:
        csv.field_size_limit(usual_limit)


def _read(sheet: Sheet, texts: Iterator[str], mapping: ColumnMapping) -> None:
    opening = _opening(texts)
    is_tsv = sheet.path.name.lower().removesuffix(".gz").endswith(".tsv")
    # Of those that are equally likely, the first is taken.
    separators = _SEPARATORS
    if is_tsv:
        separators = "\t" if "\t" in "".join(opening) else "\t,;|"
    if opening and (declared := _SEPARATOR_LINE.fullmatch(opening[0])):
        separators = declared[1]
        opening[0] = "\n"
    guesses = [guess for each in separators if (guess := _guess(opening, each, mapping))]
    if not guesses:
        return
    if len(rivals := [guess for guess in guesses if all(guess.likelihood[:2])]) > 1:
        one, other, *_ = (guess.separator for guess in rivals)
        raise sheet.error(
            f"both {one!r} and {other!r} could separate these columns; "
            f"say which in a first line such as sep={one}"
        )
    _, separator, title, first = max(guesses, key=lambda guess: guess.likelihood)
    body: Iterable[str] = itertools.chain(opening[first.number - 1 :], texts)
    if is_tsv and _has_a_row_on_each_line(body := list(body)):
        lines = _split_at_tabs(body, first.number)
    else:
        lines = _split_as_csv(sheet, body, first, separator)
    filled = (line for line in lines if any(map(str.strip, line.cells)))
    read_table(sheet, title, filled, mapping, separator)


def _bounded_lines(sheet: Sheet, file: TextIO) -> Iterator[str]:
    for number, text in enumerate(iter(lambda: file.readline(MAX_CASE_BYTES + 1), ""), 1):
        if len(text) > MAX_CASE_BYTES:
            raise sheet.error(TOO_LARGE, number)
        if number == 1 and "\0" in text:
            raise sheet.error(NOT_UTF8)
        # A row may take several lines.
        sheet.check_size(rows=number // 4)
        # Where files were joined, each has left its BOM.
        yield text.removeprefix("\ufeff")


def _opening(texts: Iterator[str]) -> list[str]:
    opening = []
    filled = 0
    for text in texts:
        opening.append(text)
        filled += bool(text.strip(_SEPARATORS + '" \r\n'))
        if filled == LINES_SEARCHED:
            break
    return opening


def _guess(opening: list[str], separator: str, mapping: ColumnMapping) -> _Guess | None:
    """Where the table starts under this separator, and how likely that is."""
    reader = csv.reader(opening, delimiter=separator)
    lines = []
    number = 1
    try:
        for cells in reader:
            if any(cell.strip(_SEPARATORS + " ") for cell in cells):
                lines.append(Line(number, cells))
            number = reader.line_num + 1
    except csv.Error:
        lines.append(Line(number, []))  # Reported when the rows are read in earnest.
    if not lines:
        return None
    start, known = find_header(lines, mapping)
    first = lines[start]
    width = len(first.cells)
    # Cells may hold tables of their own, with another separator.
    alike = [len(line.cells) == width for line in lines[start + 1 :]]
    fits = width > 1 and alike[:1] == [True] and 2 * sum(alike) >= len(alike)
    is_as_named = width == len(mapping.columns)
    likelihood = (is_as_named, fits, fits or known > 0, -first.number, known, width)
    return _Guess(likelihood, separator, lines[:start], first)


def _split_as_csv(
    sheet: Sheet, texts: Iterable[str], first: Line, separator: str
) -> Iterator[Line]:
    # Someone who types `a, b` in the header types `1, 2` below it.
    spaced = len(first.cells) > 1 and all(cell[:1] == " " for cell in first.cells[1:])
    reader = csv.reader(texts, delimiter=separator, skipinitialspace=spaced, strict=True)
    number = first.number
    try:
        for cells in reader:
            yield Line(number, cells)
            number = first.number + reader.line_num
    except csv.Error as error:
        problem = (
            TOO_LARGE
            if "field limit" in str(error)
            else "a quote in this row is not closed, or is not doubled inside a quoted cell"
        )
        raise sheet.error(problem, number) from None


def _has_a_row_on_each_line(texts: Iterable[str]) -> bool:
    """Most programs that write TSV quote nothing, so a quote in it may be part of the text."""
    tabs = {text.count("\t") for text in texts if text.strip()}
    return len(tabs) == 1 and tabs != {0}


def _split_at_tabs(texts: Iterable[str], first_number: int) -> Iterator[Line]:
    def unquoted(cell: str) -> str:
        quoted = _QUOTED.fullmatch(cell)
        return quoted[1].replace('""', '"') if quoted else cell

    for number, text in enumerate(texts, first_number):
        yield Line(number, [*map(unquoted, text.removesuffix("\n").split("\t"))])
