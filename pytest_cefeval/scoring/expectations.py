"""What an expectation may say, and what is wrong with a malformed one."""

import functools
import math
import re
from collections.abc import Callable
from typing import Any

from pytest_cefeval.names import suggestion
from pytest_cefeval.scoring.values import is_number
from pytest_cefeval.text import MAX_NESTING, preview

# The field that holds the run's tool calls.
TOOLS_FIELD = "@tools"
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


def is_about_tools(key: str) -> bool:
    """Whether an expected field's path leads into the run's tool calls."""
    return key.partition(".")[0] == TOOLS_FIELD


def is_matcher(expected: dict[str, Any]) -> bool:
    """Whether the object holds operators, such as `$oneOf`, and not keys to look for."""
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
        if name not in OPERATORS:
            return _unknown_key(name)
        if name in _OPERANDS:
            fits, wanted = _OPERANDS[name]
            if not fits(operand):
                return f"{name} takes {wanted}, not {preview(operand, 60)}"
        if name in _HOLD_EXPECTATIONS and (
            found := _TOO_DEEP if depth >= MAX_NESTING else problem(operand, depth + 1)
        ):
            return found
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


def _is_length(operand: Any) -> bool:
    if isinstance(operand, str):
        return band(operand) is not None
    if isinstance(operand, dict):
        return is_matcher(operand)
    return _is_finite(operand) and operand >= 0 and operand == int(operand)


_SOME = (lambda operand: isinstance(operand, list) and operand != [], "a non-empty array")
_TEXT = (lambda operand: isinstance(operand, str), "a string")
_TOO_DEEP = f"nested more than {MAX_NESTING} levels deep"
_OPERANDS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "$oneOf": _SOME,
    "$all": _SOME,
    "$inOrder": _SOME,
    "$icontains": _TEXT,
    "$regex": _TEXT,
    "$length": (_is_length, 'a whole number, a band such as "<= 3", or a matcher'),
    "$between": (_is_range, "[min, max], two numbers with min <= max"),
    "$gte": (_is_finite, "a number"),
    "$lte": (_is_finite, "a number"),
    "$exists": (lambda operand: isinstance(operand, bool), "true or false"),
    "$approx": (_is_finite, "a number"),
    "$tol": (lambda operand: _is_finite(operand) and operand >= 0, "a number, 0 or more"),
}
_HOLD_EXPECTATIONS = ("$contains", "$not", "$all", "$inOrder", "$length")
OPERATORS = ("$eq", "$contains", "$not", *_OPERANDS)
