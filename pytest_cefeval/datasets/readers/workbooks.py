"""An Excel workbook, read as the CSV file that Excel would save of one of its sheets."""

import datetime
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any, BinaryIO, NamedTuple
from xml.etree.ElementTree import Element, ParseError, iterparse

from pytest_cefeval.datasets.columns import ColumnMapping
from pytest_cefeval.datasets.readers.tables import LINES_SEARCHED, Line, find_header, read_table
from pytest_cefeval.datasets.rows import Sheet
from pytest_cefeval.names import some_of

_ADDRESS = re.compile(r"([A-Z]{1,3})([0-9]{1,7})")
# The library makes room for each cell above and to the left of the last, even an empty one.
_BYTES_OF_A_CELL = 32


class _Survey(NamedTuple):
    """What the library does not tell of a sheet. It gives both kinds of cell as empty."""

    unpacked_bytes: int
    # Row and column, from 0 -> a text such as `#N/A`.
    errors: dict[tuple[int, int], str]
    # The addresses of formulas that were saved with no result.
    uncomputed: list[str]


def read_xlsx(sheet: Sheet, file: BinaryIO, mapping: ColumnMapping) -> None:
    try:
        from python_calamine import CalamineError, CalamineWorkbook
    except ImportError:
        raise sheet.error("to read a workbook: pip install 'pytest-cefeval[xlsx]'") from None
    sheet.findings.unit = "row"
    try:
        surveys = _survey_sheets(sheet, zipfile.ZipFile(file))
        book = CalamineWorkbook.from_path(sheet.path)
        tabs = {
            name: lines
            for name, survey in surveys.items()
            if (lines := _lines(book.get_sheet_by_name(name, load_merged_cells=True), survey))
        }
    except (CalamineError, zipfile.BadZipFile, zlib.error, ParseError, LookupError) as error:
        raise sheet.error(f"cannot be read as an Excel workbook: {error}") from None
    if not tabs:
        return
    headers = {name: find_header(lines[:LINES_SEARCHED], mapping) for name, lines in tabs.items()}
    # The first that names a column, or else that is more than a cover with one line.
    chosen = max(tabs, key=lambda name: (headers[name][1] > 0, len(tabs[name]) > 1))
    if uncomputed := surveys[chosen].uncomputed:
        raise sheet.error(
            f"formulas were saved with no result ({some_of(uncomputed)}); "
            "open the file in a spreadsheet program, and save it"
        )
    if others := [repr(name) for name in tabs if name != chosen]:
        note = f"{sheet.path}: only the sheet {chosen!r} is read, and not {some_of(others)}"
        sheet.findings.notes.append(note)
    start, _ = headers[chosen]
    read_table(sheet, tabs[chosen][:start], iter(tabs[chosen][start:]), mapping, "\t")


def _lines(tab: Any, survey: _Survey) -> list[Line]:
    grid = tab.to_python(skip_empty_area=False)
    for (top, left), error in survey.errors.items():
        grid[top][left] = error
    # A cell that is merged over several rows holds for each of them.
    for (top, left), (bottom, _) in tab.merged_cell_ranges or ():
        for row in grid[top + 1 : bottom + 1]:
            if any(cell != "" for cell in row) and left < len(row):
                row[left] = grid[top][left]
    lines = (Line(number, [*map(_as_text, values)]) for number, values in enumerate(grid, 1))
    return [line for line in lines if any(map(str.strip, line.cells))]


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        return value.replace("\r\n", "\n")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        # Excel shows 15 digits, so 0.1 + 0.2 is 0.3.
        return str(int(value)) if value.is_integer() else f"{value:.15g}"
    return value.isoformat() if isinstance(value, datetime.date | datetime.time) else str(value)


def _survey_sheets(sheet: Sheet, archive: zipfile.ZipFile) -> dict[str, _Survey]:
    """The visible sheets by name, unless they are too large to load."""
    sheet.check_size(sum(member.file_size for member in archive.infolist()))
    parts = {}
    shared_sizes: list[int] = []
    for link in _elements(archive, "xl/_rels/workbook.xml.rels", "Relationship"):
        part = str(PurePosixPath("/xl", link.attrib["Target"])).lstrip("/")
        parts[link.attrib["Id"]] = part
        if link.attrib["Type"].endswith("/sharedStrings"):
            texts = _elements(archive, part, "si")
            shared_sizes = [sum(map(len, text.itertext())) for text in texts]
    surveys = {}
    for tab in _elements(archive, "xl/workbook.xml", "sheet"):
        facts = {_plain_name(key): value for key, value in tab.items()}
        if facts.get("state", "visible") == "visible":
            cells = _elements(archive, parts[facts["id"]], "c")
            surveys[facts["name"]] = _survey(cells, shared_sizes)
    sheet.check_size(sum(survey.unpacked_bytes for survey in surveys.values()))
    return surveys


def _survey(cells: Iterator[Element], shared_sizes: list[int]) -> _Survey:
    height = width = text_bytes = 0
    errors, uncomputed = {}, []
    for cell in cells:
        held = {_plain_name(child.tag): child.text or "" for child in cell}
        kind, value = cell.get("t"), held.get("v", "")
        if kind == "s" and value.isdecimal():
            text_bytes += shared_sizes[int(value)]
        elif "f" in held and not value and not (kind == "str" and "v" in held):
            uncomputed.append(cell.get("r", "?"))
        if held and (address := _ADDRESS.fullmatch(cell.get("r", ""))):
            row, column = int(address[2]), 0
            for letter in address[1]:
                column = column * 26 + ord(letter) - ord("@")
            height, width = max(height, row), max(width, column)
            if kind == "e" and value:
                errors[row - 1, column - 1] = value
    return _Survey(height * width * _BYTES_OF_A_CELL + text_bytes, errors, uncomputed)


def _elements(archive: zipfile.ZipFile, part: str, name: str) -> Iterator[Element]:
    with archive.open(part) as file:
        for _, element in iterparse(file):
            if element.tag.endswith("}" + name):
                yield element
                element.clear()
            elif element.tag.endswith("}row"):
                element.clear()


def _plain_name(qualified: str) -> str:
    return qualified.rpartition("}")[2]
