"""What the text in a table's cell means, where it is not simply input."""

import math
import re
from typing import Any

from pytest_cefeval.datasets.content import TOO_DEEP, read_json

_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,299})(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_DECIMAL_COMMA = re.compile(r"((?:[<>]=?\s*)?)(-?(?:0|[1-9][0-9]*)),([0-9]+)")
# A spreadsheet's thousands marks, where there is no taking them for decimal marks.
_GROUPED = re.compile(
    r"(-?[1-9][0-9]{0,2}([,.'\u00a0\u202f])[0-9]{3}(?:\2[0-9]{3})*)(?:(?!\2)[.,]([0-9]+))?"
)
_FORMULA_ERROR = re.compile(r"#(?:N/A|NAME\?|(?:DIV/0|NULL|NUM|REF|VALUE|SPILL)!)")
_MEANT_AS_JSON = re.compile(r"""\{\s*["'“$].*|\[\s*["'“{].*""", re.DOTALL)


def expectation_in(text: str, separator: str) -> Any:
    """Raises ValueError for a band that could be read in two ways, or for broken JSON."""
    if text[0] in "{[":
        return json_or_text(text)
    if _FORMULA_ERROR.fullmatch(text):
        raise ValueError(f"{text} is a spreadsheet's error; fill the cell in, or empty it")
    dotted = with_decimal_point(text, separator)
    return dotted if text[0] in "<>" else _in_either_type(text, dotted)


def expectation_of(value: Any) -> Any:
    """For a format with types. Whether an answer is saved as 4 or "4" is a matter of chance."""
    if isinstance(value, float) and value.is_integer():
        return _in_either_type(str(value), str(int(value)))
    return (
        _in_either_type(str(value), str(value)) if isinstance(value, str | int | float) else value
    )


def _in_either_type(text: str, dotted: str) -> Any:
    if (word := text.lower()) in ("true", "false"):
        # Spreadsheets save `true` as `TRUE`.
        return {"$oneOf": [*dict.fromkeys([text, word]), word == "true"]}
    if (number := number_in(dotted)) is not None:
        return {"$oneOf": [*dict.fromkeys([text, dotted]), number]}
    return text


def json_or_text(text: str) -> Any:
    """The object or array that the text spells, or else the text."""
    try:
        return read_json(text.encode())[0] if text[0] in "{[" else text
    except ValueError as error:
        # `[urgent] call back` is text.
        if _MEANT_AS_JSON.fullmatch(text) or str(error) == TOO_DEEP:
            raise
        return text


def tags_in(text: str) -> list[str]:
    """From `a, b`, or a list as JSON, pandas or NumPy writes it."""
    tags = (tag.strip(" \t\n'\"") for tag in re.split(r"[,;|]|'\s+'", text.strip("[]")))
    return [tag for tag in tags if tag]


def number_in(text: str) -> int | float | None:
    """The number that the text spells as JSON would; `007` is none."""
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
        if not band:
            return text  # Whichever number it is, it can match as text.
        raise ValueError(
            f"the comma in {text!r} could mark decimals or thousands; "
            f"write {band}{whole}.{fraction} or {band}{whole}{fraction}"
        )
    return f"{band}{whole}.{fraction}"
