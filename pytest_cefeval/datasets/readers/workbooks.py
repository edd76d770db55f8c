"""An Excel workbook, read as the CSV file that Excel would save of one of its sheets."""

import datetime
import re
import zipfile
from typing import Any, BinaryIO

from pytest_cefeval.datasets.columns import ColumnMapping
from pytest_cefeval.datasets.readers.tables import LINES_SEARCHED, Line, find_header, read_table
from pytest_cefeval.datasets.rows import Sheet
from pytest_cefeval.names import some_of

_ERROR_CELL = re.compile(rb'<c r="(\w+)"(?: s="[0-9]+")? t="e"')


def read_xlsx(sheet: Sheet, file: BinaryIO, mapping: ColumnMapping) -> None:
    try:
        from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum
    except ImportError:
        raise sheet.error("to read a workbook: pip install 'pytest-cefeval[xlsx]'") from None
    sheet.findings.unit = "row"
    try:
        archive = zipfile.ZipFile(file)
        sheet.check_size(sum(member.file_size for member in archive.infolist()))
        book = CalamineWorkbook.from_path(sheet.path)
        tabs = {
            tab.name: lines
            for tab in book.sheets_metadata
            if tab.visible == SheetVisibleEnum.Visible
            and (lines := _lines(book.get_sheet_by_name(tab.name, load_merged_cells=True)))
        }
        _note_error_cells(sheet, archive)
    except (CalamineError, zipfile.BadZipFile) as error:
        raise sheet.error(f"cannot be read as an Excel workbook: {error}") from None
    if not tabs:
        return
    headers = {name: find_header(lines[:LINES_SEARCHED], mapping) for name, lines in tabs.items()}
    # The first that names a column, or else that is more than a cover with one line.
    chosen = max(tabs, key=lambda name: (headers[name][1] > 0, len(tabs[name]) > 1))
    if others := [repr(name) for name in tabs if name != chosen]:
        note = f"{sheet.path}: only the sheet {chosen!r} is read, and not {some_of(others)}"
        sheet.findings.notes.append(note)
    start, _ = headers[chosen]
    read_table(sheet, tabs[chosen][:start], iter(tabs[chosen][start:]), mapping, "\t")


def _lines(tab: Any) -> list[Line]:
    grid = tab.to_python(skip_empty_area=False)
    # A cell that is merged over several rows holds for each of them.
    for (top, left), (bottom, _) in tab.merged_cell_ranges or ():
        for row in grid[top + 1 : bottom + 1]:
            if any(row) and left < len(row):
                row[left] = grid[top][left]
    lines = (Line(number, [*map(_as_text, values)]) for number, values in enumerate(grid, 1))
    return [line for line in lines if any(map(str.strip, line.cells))]


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        # Excel shows 15 digits, so 0.1 + 0.2 is 0.3.
        return str(int(value)) if value.is_integer() else f"{value:.15g}"
    return value.isoformat() if isinstance(value, datetime.date | datetime.time) else str(value)


def _note_error_cells(sheet: Sheet, archive: zipfile.ZipFile) -> None:
    """The library gives a failed formula as an empty cell, with no sign of it."""
    parts = (name for name in archive.namelist() if name.startswith("xl/worksheets/"))
    if cells := [
        cell.decode() for name in parts for cell in _ERROR_CELL.findall(archive.read(name))
    ]:
        note = f"{sheet.path}: cells with an error, such as #N/A, count as empty: {some_of(cells)}"
        sheet.findings.notes.append(note)
