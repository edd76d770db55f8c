"""Expectations in a plain assert."""

from collections.abc import Mapping
from typing import Any

from pytest_cefeval.scoring.expectations import is_matcher, problem
from pytest_cefeval.scoring.explain import explain_misses
from pytest_cefeval.scoring.fields import expectation_problems, score_fields
from pytest_cefeval.scoring.score import Score, verdict
from pytest_cefeval.text import preview

_MOST_EXPLAINED = 20


class Matches:
    """Equal to any value that meets the expectation, on either side of `==`."""

    __hash__ = None  # type: ignore[assignment]

    def __init__(self, expected: Any) -> None:
        self.expected = expected = _as_json(expected)
        self._has_fields = (
            isinstance(expected, dict) and bool(expected) and not is_matcher(expected)
        )
        problems = expectation_problems(expected) if self._has_fields else [problem(expected) or ""]
        if any(problems):
            # Not an AssertionError: `!=` must not pass because of a typo.
            raise ValueError(f"matches(): {'; '.join(problems)}")

    def __eq__(self, actual: object) -> bool:
        return verdict(self._scores(actual)) is True

    def __repr__(self) -> str:
        return f"matches({preview(self.expected)})"

    def explain(self, actual: Any) -> list[str]:
        """Why `actual` does not match, field by field."""
        return explain_misses(self._scores(actual), _MOST_EXPLAINED)

    def _scores(self, actual: Any) -> list[Score]:
        actual = _as_json(actual)
        if self._has_fields and isinstance(actual, (dict, list)):
            return score_fields(self.expected, actual)
        return score_fields({"value": self.expected}, {"value": actual})


def matches(expected: Any) -> Matches:
    """`assert output == matches({"confidence": ">= 0.5"})`: fields, or one value's expectation."""
    return Matches(expected)


def _as_json(value: Any) -> Any:
    """Models, dataclasses, tuples and the like, as a run record would hold them."""
    from pydantic_core import to_jsonable_python

    if isinstance(value, Matches):
        return value.expected
    if isinstance(value, Mapping):
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_as_json(item) for item in value]
    if value is None or type(value) in (str, int, float, bool):
        return value
    return to_jsonable_python(value, serialize_unknown=True)
