"""JSON values as scoring sees them: `true` is not `1`, `1` is `1.0`, and null is not missing."""

from typing import Any, Final


class _Missing:
    def __repr__(self) -> str:
        return "nothing"


MISSING: Final[Any] = _Missing()

_TYPE_NAMES = {
    str: "string",
    int: "number",
    float: "number",
    bool: "boolean",
    dict: "object",
    list: "array",
    type(None): "null",
}
_MAX_INDEX_DIGITS = 18


def json_type(value: Any) -> str:
    """JSON's name for the value's type."""
    return _TYPE_NAMES.get(type(value)) or type(value).__name__


def is_number(value: Any) -> bool:
    """Booleans are not numbers."""
    return isinstance(value, (int, float)) and not isinstance(value, bool)


def equal(one: Any, other: Any) -> bool:
    """Exact, literal equality."""
    if one != other:
        return False
    # Python holds True == 1 at any depth.
    if isinstance(one, dict):
        return all(equal(item, other[key]) for key, item in one.items())
    if isinstance(one, list):
        return all(map(equal, one, other))
    return isinstance(one, bool) == isinstance(other, bool)


def lookup(output: Any, dot_path: str) -> Any:
    """The value at `dot_path`, or MISSING. A literal key comes first.

    Numbers index arrays, and negative ones count from the end.
    """
    value = output
    rest = dot_path
    while True:
        if isinstance(value, dict) and rest in value:
            return value[rest]
        step, dot, rest = rest.partition(".")
        if isinstance(value, dict) and step in value:
            value = value[step]
        elif isinstance(value, list) and is_index(step) and -len(value) <= int(step) < len(value):
            value = value[int(step)]
        else:
            return MISSING
        if not dot:
            return value


def is_index(step: str) -> bool:
    """Whether a step of a path could name an element of an array."""
    digits = step.removeprefix("-")
    return digits.isascii() and digits.isdigit() and len(digits) <= _MAX_INDEX_DIGITS
