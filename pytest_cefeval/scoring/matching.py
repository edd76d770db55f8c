"""Whether a value meets an expectation, and if not, why."""

import operator
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from pytest_cefeval.scoring.expectations import BAND_STARTS, OPERATORS, band, is_matcher, located
from pytest_cefeval.scoring.values import MISSING, equal, is_number, json_type
from pytest_cefeval.text import preview

__all__ = ["ABSENT", "NOT_EQUAL", "OPERATORS", "Undecidable", "band", "mismatch"]

DEFAULT_TOLERANCE = 1e-6
ABSENT = "missing from the output"
NOT_EQUAL = "not equal"

_COMPARISONS = {">=": operator.ge, ">": operator.gt, "<=": operator.le, "<": operator.lt}
_ALMOST_A_BAND = re.compile(r"\s*(?:=?[<>]|[≤≥])")
_WRONG_TYPE = "wrong type"
_MET_BY_ABSENCE = ({"$exists": False}, {"$not": {"$exists": True}})


class Undecidable(Exception):
    """A `$regex` was refused or ran away. The whole field fails, with this as its reason."""


def mismatch(expected: Any, actual: Any) -> str | None:
    """Why `actual` does not meet a well-formed expectation; None if it does."""
    if isinstance(expected, dict):
        if is_matcher(expected):
            return _matcher(expected, actual)
        if not isinstance(actual, dict):
            return _wrong_type("object", actual)
        for key, wanted in expected.items():
            if why := mismatch(wanted, actual.get(key, MISSING)):
                return located(key, why)
        return None
    if isinstance(expected, list):
        return _array(expected, actual)
    if isinstance(expected, str):
        if expected.startswith(BAND_STARTS) and (limit := band(expected)):
            return _compare(actual, *limit)
        return None if expected == actual else _unequal_text(expected, actual)
    return _eq(expected, actual)


def _wrong_type(wanted: str, actual: Any) -> str:
    return ABSENT if actual is MISSING else f"{_WRONG_TYPE}: {json_type(actual)}, not {wanted}"


def _array(expected: list[Any], actual: Any) -> str | None:
    if not isinstance(actual, list):
        return _wrong_type("array", actual)
    if len(actual) != len(expected):
        return f"length {len(actual)}, not {len(expected)}"
    for index, wanted in enumerate(expected):
        if why := mismatch(wanted, actual[index]):
            return located(index, why)
    return None


def _unequal_text(expected: str, actual: Any) -> str:
    if isinstance(actual, str):
        if expected.strip().casefold() == actual.strip().casefold():
            return "differs only in letter case or surrounding space"
        return NOT_EQUAL
    if is_number(actual) and _ALMOST_A_BAND.match(expected):
        return 'compared as text, because a band is spelled like ">= 0.8"'
    return _wrong_type("string", actual)


def _compare(actual: Any, symbol: str, bound: float) -> str | None:
    if not is_number(actual):
        return _wrong_type("number", actual)
    return None if _COMPARISONS[symbol](actual, bound) else f"not {symbol} {bound}"


def _matcher(matcher: dict[str, Any], actual: Any) -> str | None:
    if actual is MISSING:
        return None if matcher in _MET_BY_ABSENCE else ABSENT
    for name, operand in matcher.items():
        if name == "$approx":
            why = _approx(operand, matcher.get("$tol", DEFAULT_TOLERANCE), actual)
        else:
            why = _OPERATORS[name](operand, actual)
        if why:
            return why
    return None


def _eq(expected: Any, actual: Any) -> str | None:
    if equal(expected, actual):
        return None
    wanted = json_type(expected)
    return NOT_EQUAL if wanted == json_type(actual) else _wrong_type(wanted, actual)


def _one_of(options: list[Any], actual: Any) -> str | None:
    if actual in options and (isinstance(actual, str) or any(equal(o, actual) for o in options)):
        return None
    return "not one of the options"


def _contains(wanted: Any, actual: Any) -> str | None:
    if isinstance(actual, list):
        if _first_match(wanted, actual) is not None:
            return None
        return f"no element matches{_nearest_miss(wanted, actual)}"
    if not isinstance(wanted, str):
        return _wrong_type("array", actual)
    if not isinstance(actual, str):
        return _wrong_type("string or array", actual)
    return None if wanted in actual else "does not contain that text"


def _icontains(wanted: str, actual: Any) -> str | None:
    if isinstance(actual, list):
        actual = [each.casefold() for each in actual if isinstance(each, str)]
    elif isinstance(actual, str):
        actual = actual.casefold()
    else:
        return _wrong_type("string or array", actual)
    return None if wanted.casefold() in actual else "does not contain that text, in any letter case"


def _in_order(sequence: list[Any], actual: Any) -> str | None:
    if not isinstance(actual, list):
        return _wrong_type("array", actual)
    start = 0
    for wanted in sequence:
        index = _first_match(wanted, actual, start)
        if index is None:
            shown = preview(wanted, 80)
            if (early := _first_match(wanted, actual)) is not None:
                return f"{shown} is at {early}, but not after element {start - 1}"
            return f"no element matches {shown}{_nearest_miss(wanted, actual, start)}"
        start = index + 1
    return None


def _first_match(wanted: Any, elements: list[Any], start: int = 0) -> int | None:
    for index in range(start, len(elements)):
        if mismatch(wanted, elements[index]) is None:
            return index
    return None


def _nearest_miss(wanted: Any, elements: list[Any], start: int = 0) -> str:
    """What is wrong with the element that `wanted` seems to mean: one of its name, or first key."""
    if not isinstance(wanted, dict) or len(wanted) < 2 or is_matcher(wanted):
        return ""
    key = "name" if "name" in wanted else next(iter(wanted))
    index = _first_match({key: wanted[key]}, elements, start)
    why = index is not None and mismatch(wanted, elements[index])
    return f"; nearest {located(str(index), why)}" if why else ""


def _length(wanted: Any, actual: Any) -> str | None:
    if not isinstance(actual, (str, list, dict)):
        return _wrong_type("string, array or object", actual)
    why = mismatch(wanted, len(actual))
    return why and f"length {len(actual)}, {f'not {wanted}' if why == NOT_EQUAL else why}"


def _all(expectations: list[Any], actual: Any) -> str | None:
    for wanted in expectations:
        if why := mismatch(wanted, actual):
            return f"{why}, for {preview(wanted, 80)}"
    return None


def _not(unwanted: Any, actual: Any) -> str | None:
    operators = unwanted if isinstance(unwanted, dict) and is_matcher(unwanted) else {}
    if why := mismatch(unwanted, actual):
        # A test that cannot look at this type of value has not shown that the value is clear.
        is_test = operators.keys() - {"$eq"} or (isinstance(unwanted, str) and band(unwanted))
        return why if is_test and why.startswith(_WRONG_TYPE) else None
    if list(operators) == ["$contains"] and isinstance(actual, list):
        element = operators["$contains"]
        index = _first_match(element, actual)
        return f"element {index} matches {preview(element, 80)}, which $not rules out"
    return f"matches {preview(unwanted, 80)}, which $not rules out"


def _regex(pattern: str, actual: Any) -> str | None:
    from pytest_cefeval.scoring.regex.search import refusal, search

    if why := refusal(pattern):
        raise Undecidable(f"unsafe $regex refused: {why}")
    if not isinstance(actual, str):
        return _wrong_type("string", actual)
    found = search(pattern, actual)
    if isinstance(found, str):
        raise Undecidable(found)
    return None if found else "does not match the pattern"


def _between(ends: list[float], actual: Any) -> str | None:
    return _compare(actual, ">=", ends[0]) or _compare(actual, "<=", ends[1])


def _approx(centre: float, tolerance: float, actual: Any) -> str | None:
    if not is_number(actual):
        return _wrong_type("number", actual)
    # In decimal, as the numbers were written: in binary, 1.1 is not within 0.1 of 1.
    distance = abs(Decimal(str(actual)) - Decimal(str(centre)))
    if distance.is_finite() and distance <= Decimal(str(tolerance)):
        return None
    return f"not within {tolerance} of {centre}"


_OPERATORS: dict[str, Callable[[Any, Any], str | None]] = {
    "$eq": _eq,
    "$oneOf": _one_of,
    "$contains": _contains,
    "$icontains": _icontains,
    "$inOrder": _in_order,
    "$length": _length,
    "$all": _all,
    "$not": _not,
    "$regex": _regex,
    "$between": _between,
    "$gte": lambda bound, actual: _compare(actual, ">=", bound),
    "$lte": lambda bound, actual: _compare(actual, "<=", bound),
    "$exists": lambda wanted, actual: None if wanted else "present, but should not be",
    "$tol": lambda tolerance, actual: None,
}
