"""What an expectation may say, and whether a value meets it."""

import functools
import math
import operator
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from pytest_cefeval.names import suggestion
from pytest_cefeval.scoring.values import MISSING, equal, is_number, json_type
from pytest_cefeval.text import MAX_NESTING, preview

BAND_STARTS = ("<", ">")
_BAND = re.compile(r"([<>]=?)\s*([+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?)\s*", re.ASCII)
_MAX_BAND_LENGTH = 400


def band(text: str) -> tuple[str, float] | None:
    """The comparison and bound of a band such as `>= 0.8`; None for any other text."""
    return _parse_band(text) if len(text) <= _MAX_BAND_LENGTH else None


@functools.lru_cache(maxsize=4096)
def _parse_band(text: str) -> tuple[str, float] | None:
    found = _BAND.fullmatch(text)
    if not found:
        return None
    symbol, bound = found.groups()
    # A float would round a large integer.
    return symbol, int(bound) if bound.lstrip("+-").isdigit() else float(bound)


def is_matcher(expected: dict[str, Any]) -> bool:
    for key in expected:  # noqa: SIM110 - any() takes twice as long, on every field of every run
        if key[:1] == "$":
            return True
    return False


def problem(expected: Any, depth: int = 0) -> str | None:
    """What is malformed in one field's expectation, if anything."""
    if isinstance(expected, dict):
        if is_matcher(expected):
            return _matcher_problem(expected, depth)
        children: Any = expected.items()
    elif isinstance(expected, list):
        children = enumerate(expected)
    else:
        return None
    if depth >= MAX_NESTING:
        return _TOO_DEEP
    for step, child in children:
        if found := problem(child, depth + 1):
            return found if found is _TOO_DEEP else located(step, found)
    return None


def located(step: str | int, message: str) -> str:
    """`at a.0: message`, built from the inside out."""
    return f"at {step}.{message[3:]}" if message.startswith("at ") else f"at {step}: {message}"


def _matcher_problem(matcher: dict[str, Any], depth: int) -> str | None:
    for name, operand in matcher.items():
        if name == "$contains":
            if found := _TOO_DEEP if depth >= MAX_NESTING else problem(operand, depth + 1):
                return found
        elif name in _OPERANDS:
            fits, wanted = _OPERANDS[name]
            if not fits(operand):
                return f"{name} takes {wanted}, not {preview(operand, 60)}"
        elif name != "$eq":
            return _unknown_key(name)
    if "$tol" in matcher and "$approx" not in matcher:
        return "$tol needs $approx beside it"
    if "$regex" in matcher:
        from pytest_cefeval.scoring.regex.search import syntax_problem

        return syntax_problem(matcher["$regex"])
    return None


def _unknown_key(name: str) -> str:
    if not name.startswith("$"):
        return (
            f"the plain key {preview(name, 60)} cannot stand beside matchers; "
            "wrap the object in $eq to compare it literally"
        )
    if name in ("$gt", "$lt"):
        hint = f' (write a band, such as "{">" if name == "$gt" else "<"} 1")'
    else:
        hint = suggestion(name, OPERATORS) or f" (known: {', '.join(OPERATORS)})"
    return f"unknown matcher {preview(name, 60)}{hint}"


def _is_finite(operand: Any) -> bool:
    return is_number(operand) and -math.inf < operand < math.inf


def _is_range(operand: Any) -> bool:
    is_pair = isinstance(operand, list) and len(operand) == 2 and all(map(_is_finite, operand))
    return is_pair and operand[0] <= operand[1]


_TOO_DEEP = f"nested more than {MAX_NESTING} levels deep"
_OPERANDS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "$oneOf": (lambda operand: isinstance(operand, list) and operand != [], "a non-empty array"),
    "$regex": (lambda operand: isinstance(operand, str), "a string"),
    "$between": (_is_range, "[min, max], two numbers with min <= max"),
    "$gte": (_is_finite, "a number"),
    "$lte": (_is_finite, "a number"),
    "$exists": (lambda operand: isinstance(operand, bool), "true or false"),
    "$approx": (_is_finite, "a number"),
    "$tol": (lambda operand: _is_finite(operand) and operand >= 0, "a number, 0 or more"),
}
OPERATORS = ("$eq", "$contains", *_OPERANDS)


DEFAULT_TOLERANCE = 1e-6
ABSENT = "missing from the output"
NOT_EQUAL = "not equal"

_COMPARISONS = {">=": operator.ge, ">": operator.gt, "<=": operator.le, "<": operator.lt}
_ALMOST_A_BAND = re.compile(r"\s*(?:=?[<>]|[≤≥])")


class Undecidable(Exception):
    """A `$regex` was refused or ran away. The whole field fails, with this as its reason."""


def mismatch(expected: Any, actual: Any) -> str | None:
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
    return ABSENT if actual is MISSING else f"wrong type: {json_type(actual)}, not {wanted}"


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
        return None if matcher == {"$exists": False} else ABSENT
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
        for element in actual:
            if mismatch(wanted, element) is None:
                return None
        return "no element matches"
    if not isinstance(wanted, str):
        return _wrong_type("array", actual)
    if not isinstance(actual, str):
        return _wrong_type("string or array", actual)
    return None if wanted in actual else "does not contain that text"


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
    "$regex": _regex,
    "$between": _between,
    "$gte": lambda bound, actual: _compare(actual, ">=", bound),
    "$lte": lambda bound, actual: _compare(actual, "<=", bound),
    "$exists": lambda wanted, actual: None if wanted else "present, but should not be",
    "$tol": lambda tolerance, actual: None,
}
