"""Reading records that other tools wrote."""

from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import from_json, to_json

T = TypeVar("T")


def read_tolerantly(validate: Callable[[bytes], T], data: bytes) -> T:
    """Takes null for an absent key, and any JSON where text belongs. Nothing else is guessed."""
    try:
        return validate(data)
    except ValidationError as error:
        problems = error.errors()
        if not all(problem["loc"] for problem in problems):
            raise
    document = from_json(data)
    for problem in problems:
        *path, key = problem["loc"]
        holder = _descend(document, path)
        if isinstance(holder, dict) and key in holder:
            if holder[key] is None:
                del holder[key]
            elif problem["type"] == "string_type" and not isinstance(holder[key], str):
                holder[key] = to_json(holder[key]).decode()
    return validate(to_json(document))


def _descend(value: Any, path: list[int | str]) -> Any:
    try:
        for step in path:
            value = value[step]
    except (LookupError, TypeError):  # The path names a branch of a union, not a key.
        return None
    return value
