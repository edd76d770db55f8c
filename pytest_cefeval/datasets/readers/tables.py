"""A grid of text cells, from a CSV file or a workbook: which line is the header, and the rows."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pytest_cefeval.datasets.cells import number_in
from pytest_cefeval.datasets.columns import ColumnMapping
from pytest_cefeval.datasets.content import TOO_LARGE
from pytest_cefeval.datasets.rows import Header, Row, Sheet
from pytest_cefeval.names import counted
from pytest_cefeval.text import MAX_CASE_BYTES, preview

LINES_SEARCHED = 50
_STARTS_AS_NUMBER = re.compile(r"[<>=\s-]*[0-9]")
_LONGEST_UNIT = 12
_SENTENCE = re.compile(r"\S+(?:\s+\S+){3,}[.?!]")


class Line(NamedTuple):
    # Where it starts, from 1.
    number: int
    cells: list[str]


def find_header(lines: Sequence[Line], mapping: ColumnMapping) -> tuple[int, int]:
    """Its index, and how many cells of it surely name a column. With none it is the first line."""
    widest_above = 0
    for index, line in enumerate([] if mapping.columns else lines):
        filled = [cell.strip() for cell in line.cells if cell.strip()]
        known = sum(mapping.surely_names(cell) or cell.lower() == "id" for cell in filled)
        # A cell of data may read `id` by chance, but a title is narrower than its table.
        is_wider = len(filled) > widest_above
        # With one column, only a single line may be taken for a title.
        is_alone = index == len(filled) == widest_above == 1 and filled[0].lower()[:6] == "input."
        if known > 1 or (known and (is_wider or is_alone)):
            return index, known
        widest_above = max(widest_above, len(filled))
    return 0, 0


def read_table(
    sheet: Sheet, title: list[Line], lines: Iterator[Line], mapping: ColumnMapping, separator: str
) -> None:
    """`lines` has no empty ones, and starts at the header unless the mapping names the columns."""
    if (first := next(lines, None)) is None:
        return
    if title:
        text = " ".join(cell.strip() for cell in title[0].cells if cell.strip())
        _refuse_if_either_is_header(sheet, title[-1], first, mapping)
        sheet.findings.notes.append(
            f"{sheet.findings.where(sheet.path, first.number)} is the header; passed over as its "
            f"title: {counted(len(title), sheet.findings.unit)}, starting {preview(text, 60)}"
        )
    body = list(lines)
    if mapping.columns:
        names = _given_names(sheet, first, mapping)
        is_header = [c.strip().casefold() for c in first.cells] == [n.casefold() for n in names]
        body = _without_repeats_of(first, body, sheet) if is_header else [first, *body]
    else:
        names = [cell.strip() for cell in first.cells]
        if not any(map(mapping.surely_names, names)):
            _refuse_if_data(sheet, first, body)
        body = _without_repeats_of(first, body, sheet)
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        problem = f"columns {repeated[0]!r} and {repeated[0]!r} fill the same field"
        raise sheet.error(problem, first.number)
    sheet.header = Header(first.number, [name for name in names if name], separator)
    if len(body) > 1 and _is_units(names, body[0].cells, body[1].cells, mapping):
        problem = "this looks like a row of units; remove it, or move it down if it is a case"
        sheet.report(body.pop(0).number, problem)
    _add_rows(sheet, sheet.header, names, body)


def _refuse_if_either_is_header(
    sheet: Sheet, above: Line, line: Line, mapping: ColumnMapping
) -> None:
    """In a single column, `question` over `input.value` looks just like a title over a header."""
    cell, *others = filter(None, map(str.strip, line.cells))
    if not others and line.number == above.number + 1 and not mapping.names(cell):
        raise sheet.error(
            f"{preview(cell, 40)} could be the header or a case. Leave an empty "
            f"{sheet.findings.unit} below a title, or name the column with --cef-input",
            line.number,
        )


def _given_names(sheet: Sheet, first: Line, mapping: ColumnMapping) -> list[str]:
    names = list(mapping.columns)
    if len(first.cells) < len(names) or any(map(str.strip, first.cells[len(names) :])):
        given = counted(len(names), "column")
        problem = f"--cef-columns names {given}, but the row has {len(first.cells)}"
        raise sheet.error(problem, first.number)
    return names


def _without_repeats_of(header: Line, body: list[Line], sheet: Sheet) -> list[Line]:
    """The header comes again where two exports were joined."""
    again = [line for line in body if line.cells == header.cells and len(line.cells) > 1]
    if again:
        where = sheet.findings.where(sheet.path, again[0].number)
        sheet.findings.notes.append(f"{where} repeats the header, and is passed over")
    return [line for line in body if line.cells != header.cells] if again else body


def _refuse_if_data(sheet: Sheet, header: Line, body: list[Line]) -> None:
    for index, name in enumerate(map(str.strip, header.cells)):
        below = (line.cells[index].strip() for line in body if index < len(line.cells))
        if number_in(name) is not None:
            sign = "is a number"
        elif name and name in below:
            sign = "recurs in its own column"
        elif _SENTENCE.fullmatch(name):
            sign = "is a sentence"
        else:
            continue
        example = ",".join(f"column{n}" for n in range(1, min(len(header.cells), 20) + 1))
        raise sheet.error(
            f"this looks like a row of data, not a header: {preview(name, 40)} {sign}. Name the "
            f"columns, as in --cef-columns {example}; if it is the header, give its own names",
            header.number,
        )


def _add_rows(sheet: Sheet, header: Header, names: list[str], body: list[Line]) -> None:
    named = [index for index, name in enumerate(names) if name]
    width = max(named, default=-1) + 1
    unnamed = [index for index in range(width) if not names[index]]
    # pandas saves its row numbers in a column with no name, left of the others.
    left = min(named, default=0) - 1
    if left >= 0 and all("".join(line.cells[left : left + 1]).strip().isdecimal() for line in body):
        unnamed.remove(left)
    unit = sheet.findings.unit
    hint = f"if {unit} {header.number} is a title and not the header, remove it"
    if unit == "line":
        hint = f"quote a cell that holds {header.separator!r}; {hint}"
    for number, cells in body:
        if len(cells) < width:
            sheet.report(number, f"the row has {len(cells)} of the header's {width} cells")
        elif stray := [i for i in (*unnamed, *range(width, len(cells))) if cells[i].strip()]:
            fix = "name that column, or remove it" if stray[0] < width else hint
            sheet.report(number, f"cell {stray[0] + 1} has no column name above it; {fix}")
        elif len(joined := "".join(cells)) * 4 > MAX_CASE_BYTES < len(joined.encode()):
            sheet.report(number, TOO_LARGE)
        elif _is_total(cells):
            sheet.report(number, "this looks like a row of totals, not a case; remove it")
        else:
            sheet.add(Row(number, {names[index]: cells[index] for index in named}))


def _is_units(names: list[str], cells: list[str], below: list[str], mapping: ColumnMapping) -> bool:
    """A few letters or signs above numbers, and nothing above the id or some input."""
    stacked = list(zip(names, map(str.strip, cells), below, strict=False))
    return any(mapping.identifies_case(name) and not cell for name, cell, _ in stacked) and all(
        name.lower() != "id"
        and len(cell) <= _LONGEST_UNIT
        and not _STARTS_AS_NUMBER.match(cell)
        and _STARTS_AS_NUMBER.match(under)
        for name, cell, under in stacked
        if cell
    )


def _is_total(cells: list[str]) -> bool:
    if cells[0].strip().lower() not in ("total", "grand total"):
        return False
    others = [cell.strip() for cell in cells[1:]]
    return "" in others and not any(character.isalpha() for character in "".join(others))
