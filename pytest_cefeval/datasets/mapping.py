"""Turning a reader's rows into cases, in one way for every format."""

import itertools
import re
import shlex
from collections.abc import Sequence
from typing import Any

from pytest_cefeval.datasets import cells
from pytest_cefeval.datasets.checking import CaseChecker
from pytest_cefeval.datasets.columns import ColumnMapping, Slot, slots_of
from pytest_cefeval.datasets.content import CASE_KEYS
from pytest_cefeval.datasets.rows import Row, Sheet
from pytest_cefeval.errors import InputError
from pytest_cefeval.names import some_of
from pytest_cefeval.text import preview

# Only for the example in a message; nothing is ever read by a guess.
_LIKELY_INPUT = re.compile(r"(?:input|question|prompt|query|text|problem|instruction|var)s?", re.I)
_LIKELY_ANSWER = re.compile(r".*(?:answer|target|label|expected|output|ideal|solution).*", re.I)
_UNSAFE_IN_ID = re.compile(r"[^\w.+=-]+")


def add_rows(sheet: Sheet, mapping: ColumnMapping, checker: CaseChecker) -> None:
    """Hand each row to the checker: as it is if the rows are cases already, else mapped."""
    rows = sheet.rows if sheet.header else [_named(row, mapping) for row in sheet.rows]
    objects = [row.values for row in rows if isinstance(row.values, dict)]
    keys = sheet.header.names if sheet.header else itertools.chain.from_iterable(objects)
    names = list(dict.fromkeys(keys))
    if not names or (not sheet.header and _are_cases(sheet, objects, names, mapping)):
        if names and (mapping.expect or mapping.input):
            note = f"{sheet.path}: its rows are cases already, so the names of columns do not apply"
            sheet.findings.notes.append(note)
        for number, document, compact in rows:
            checker.add(document, sheet.path, number, compact)
        return
    try:
        slots = slots_of(names, mapping, is_table=sheet.header is not None)
    except InputError as error:
        place = (
            sheet.findings.where(sheet.path, sheet.header.number) if sheet.header else sheet.path
        )
        raise InputError(f"{place}: {problem}" for problem in error.problems) from None
    separator = sheet.header.separator if sheet.header else None
    misspelt = {} if sheet.header else _misspellings(objects, names, mapping)
    for number, values, _ in rows:
        try:
            document = _document(values, slots, separator)
            for key in misspelt.keys() & values.keys():
                raise ValueError(f"other rows have {misspelt[key]!r} where this has {key!r}")
        except ValueError as error:
            sheet.report(number, str(error))
        else:
            checker.add(document, sheet.path, number)


def _named(row: Row, mapping: ColumnMapping) -> Row:
    """A row that is a list gets the names of `--cef-columns`."""
    if isinstance(row.values, list) and len(row.values) == len(mapping.columns):
        return Row(row.number, dict(zip(mapping.columns, row.values, strict=True)))
    return row


def _are_cases(
    sheet: Sheet, objects: list[dict[str, Any]], names: list[str], mapping: ColumnMapping
) -> bool:
    """Whether they are meant as cases, maybe misspelt. Raises if they need a mapping."""
    if any(map(mapping.names if "input" in names else mapping.surely_names, names)):
        return False
    known = set(CASE_KEYS)
    if any("input" in row and row.keys() <= known for row in objects):
        return True
    if mapping.expect or mapping.input:
        return False
    others = [name for name in names if name not in known]
    if all(map(_is_misspelt_key, others)):
        return True
    if mapping.columns or len(names) == 1:
        return False
    raise sheet.error(
        f"its rows are not cases, but have the columns {some_of(names, 12)}. "
        f"Say which is what, as in: {_example(sheet, names)}"
    )


def _is_misspelt_key(name: str) -> bool:
    import difflib

    return bool(difflib.get_close_matches(name.lower(), CASE_KEYS, cutoff=0.8))


def _misspellings(
    objects: list[dict[str, Any]], names: list[str], mapping: ColumnMapping
) -> dict[str, str]:
    """Keys that some rows have in the place of one that an option names, and much like it."""
    import difflib

    found = {}
    for name in filter(mapping.names, names):
        if name not in found and (lacking := [row for row in objects if name not in row]):
            beside = {key for row in objects if name in row for key in row}
            for key in {key for row in lacking for key in row} - beside:
                is_alike = difflib.SequenceMatcher(None, key.lower(), name.lower()).ratio() >= 0.8
                if is_alike and (not mapping.names(key) or key.lower() == name.lower()):
                    found[key] = name
    return found


def _example(sheet: Sheet, names: Sequence[str]) -> str:
    free = [name for name in names if name.lower() not in ("id", "tags", "rubric", "metadata")]
    question = next(filter(_LIKELY_INPUT.fullmatch, free), free[0])
    others = [name for name in free if name != question]
    answer = next(filter(_LIKELY_ANSWER.fullmatch, others), others[-1] if others else None)
    if not sheet.path.is_file():
        return f"input=[{question!r}]" + (f", expect=[{f'output={answer}'!r}]" if answer else "")
    words = ["pytest", f"--cef-dataset={sheet.path}", "--cef-input", question]
    return shlex.join([*words, "--cef-expect", f"output={answer}"] if answer else words)


def _document(values: Any, slots: dict[str, list[Slot]], separator: str | None) -> dict[str, Any]:
    """`separator` is None unless the values are a table's cells."""
    if not isinstance(values, dict):
        raise ValueError(f"a row must be an object, not {preview(values, 40)}")
    document: dict[str, Any] = {"id": None, "input": {}}
    for name, value in values.items():
        for slot in slots[name]:
            try:
                _fill(document, slot, value, separator)
            except ValueError as error:
                raise ValueError(f"{'.'.join([slot.part, *slot.path])}: {error}") from None
    if not document["input"]:
        raise ValueError("the row has none of the input columns")
    return document


def _fill(document: dict[str, Any], slot: Slot, value: Any, separator: str | None) -> None:
    part, path = slot
    if part == "id" and isinstance(value, float) and value.is_integer():
        value = int(value)  # One gap makes floats of a DataFrame's whole numbers.
    if not (path and part in ("input", "metadata")):
        if path and part == "expected" and separator is None:
            value = cells.expectation_of(value)
        elif isinstance(value, str):
            value = _meaning(slot, value, separator)
        if value is None:
            return
    *parents, key = (part, *path)
    holder = document
    for parent in parents:
        holder = holder.setdefault(parent, {})
        if not isinstance(holder, dict):
            raise ValueError(f"another column fills {parent!r} with something that is no object")
    if not path and key in holder and key != "id":
        # The column `metadata`, say, after columns that fill its keys.
        if not isinstance(value, dict):
            raise ValueError("it must be an object, since other columns fill its keys")
        value = holder[key] | value
    holder[key] = value


def _meaning(slot: Slot, text: str, separator: str | None) -> Any:
    """Of a text that is neither input nor metadata. None if it says nothing."""
    part, path = slot
    if part == "expected" and not path:
        raise ValueError("name the field that it is for, as in --cef-expect output=expected")
    if not (text := text.strip()):
        return None
    if part == "expected":
        return cells.expectation_in(text, separator or ",")
    if part == "id":
        # Such as `HumanEval/0`. One that has nothing safe in it is left for the checker to refuse.
        return _UNSAFE_IN_ID.sub("-", text) if text[0].isalnum() else text
    if part == "tags":
        return cells.tags_in(text)
    if part == "limits":
        number = cells.number_in(cells.with_decimal_point(text, separator or ","))
        return text if number is None else number
    value = text if path else cells.json_or_text(text)
    return {"metadata": value} if part == "metadata" and not isinstance(value, dict) else value
