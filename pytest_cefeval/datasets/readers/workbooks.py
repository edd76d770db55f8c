"""An Excel workbook, read as the CSV file that Excel would save of its first sheet."""

import datetime
import zipfile
from typing import Any, BinaryIO

from pytest_cefeval.datasets.columns import ColumnMapping
from pytest_cefeval.datasets.readers.tables import LINES_SEARCHED, Line, find_header, read_table
from pytest_cefeval.datasets.rows import Sheet
from pytest_cefeval.names import some_of


def read_xlsx(sheet: Sheet, file: BinaryIO, mapping: ColumnMapping) -> None:
    try:
        from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum
    except ImportError:
        raise sheet.error("to read a workbook: pip install 'pytest-cefeval[xlsx]'") from None
    sheet.findings.unit = "row"
    try:
        sheet.check_size(sum(member.file_size for member in zipfile.ZipFile(file).infolist()))
        book = CalamineWorkbook.from_path(sheet.path)
        names = [
            tab.name for tab in book.sheets_metadata if tab.visible == SheetVisibleEnum.Visible
        ]
        tabs = (book.get_sheet_by_name(name, load_merged_cells=True) for name in names)
        filled = [tab for tab in tabs if tab.height]
        grid = filled[0].to_python(skip_empty_area=False) if filled else []
    except (CalamineError, zipfile.BadZipFile) as error:
        raise sheet.error(f"cannot be read as an Excel workbook: {error}") from None
    # A cell that is merged over several rows holds for each of them.
    for (top, left), (bottom, _) in filled[0].merged_cell_ranges or () if filled else ():
        for row in grid[top + 1 : bottom + 1]:
            if any(row) and left < len(row):
                row[left] = grid[top][left]
    if len(filled) > 1:
        sheet.findings.notes.append(
            f"{sheet.path}: only the first sheet, {filled[0].name!r}, is read, "
            f"and not {some_of(repr(tab.name) for tab in filled[1:])}"
        )
    every = (Line(number, [*map(_as_text, values)]) for number, values in enumerate(grid, 1))
    lines = [line for line in every if any(map(str.strip, line.cells))]
    start, _ = find_header(lines[:LINES_SEARCHED], mapping)
    read_table(sheet, lines[:start], iter(lines[start:]), mapping, ",")


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        # Excel shows 15 digits, so 0.1 + 0.2 is 0.3.
        return str(int(value)) if value.is_integer() else f"{value:.15g}"
    return value.isoformat() if isinstance(value, datetime.date | datetime.time) else str(value)
