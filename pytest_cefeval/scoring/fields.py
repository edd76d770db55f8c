"""One score for each expected field."""

import re
from collections.abc import Mapping
from typing import Any

from pytest_cefeval.scoring.expectations import OPERATORS, TOOLS_FIELD, is_about_tools, problem
from pytest_cefeval.scoring.matching import Undecidable, mismatch
from pytest_cefeval.scoring.result_fields import ResultFields, not_applicable
from pytest_cefeval.scoring.score import FIELD_SCORER, Score
from pytest_cefeval.scoring.values import MISSING, is_index, lookup
from pytest_cefeval.text import preview

__all__ = [
    "MISSING",
    "TOOLS_UNKNOWN",
    "expectation_problems",
    "lookup",
    "score_fields",
    "why_missed",
]

TOOLS_UNKNOWN = "its tool calls are unknown: the replies of its model calls are not all on record"
_WILDCARD = (
    "a path cannot have * in it; to look at every element of an array, "
    'use {"$contains": ...} or {"$not": {"$contains": ...}}'
)


def score_fields(
    expected: Mapping[str, Any] | None,
    output: Any,
    result_fields: ResultFields | None = None,
    tool_calls: list[dict[str, Any]] | None = None,
) -> list[Score]:
    """One score for each key of `expected`.

    `result_fields` is the Result that the workflow version declares, if it declares one.
    `tool_calls` is the field `@tools`, unless the output has its own. None means unknown.
    """
    scores = []
    for key, wanted in expected.items() if expected else ():
        is_traced = is_about_tools(key) and lookup(output, TOOLS_FIELD) is MISSING
        actual = lookup({TOOLS_FIELD: tool_calls} if is_traced else output, key)
        passed: bool | None = False
        if "*" in key:
            reason: str | None = f"malformed expectation: {_WILDCARD}"
        elif is_traced and tool_calls is None:
            reason = TOOLS_UNKNOWN
        elif result_fields is not None and (reason := not_applicable(result_fields, key, wanted)):
            passed = None
        else:
            reason = why_missed(wanted, actual)
            if actual is MISSING and reason is None:
                reason = _why_not_absent({TOOLS_FIELD: tool_calls} if is_traced else output, key)
            passed = reason is None
        # Assigned, not passed: a call with keywords costs as much as the matching.
        score = Score(passed, reason)
        score.scorer = FIELD_SCORER
        score.key = key
        score.expected = wanted
        score.actual = None if actual is MISSING else actual
        scores.append(score)
    return scores


def _why_not_absent(output: Any, key: str) -> str | None:
    """`items[0].ssn` and `items.ssn` lead nowhere, which must not pass for there being no `ssn`."""
    waiting: list[tuple[Any, list[str], list[str]]]
    waiting = [(output, [], re.findall(r"[^.\[\]]+", key.removeprefix("$.")))]
    for value, path, steps in waiting:
        if not steps:
            return f"present at {'.'.join(path)}, but should not be" if path else None
        if (inner := lookup(value, steps[0])) is not MISSING:
            waiting.append((inner, [*path, steps[0]], steps[1:]))
        elif isinstance(value, list) and not is_index(steps[0]):
            waiting += ((each, [*path, str(index)], steps) for index, each in enumerate(value))
    return None


def why_missed(expected: Any, actual: Any) -> str | None:
    """Why `actual` does not meet `expected`, which may be malformed; None if it does."""
    if isinstance(expected, (dict, list)) and (found := problem(expected)):
        return f"malformed expectation: {found}"
    try:
        return mismatch(expected, actual)
    except Undecidable as reason:
        return str(reason)


def expectation_problems(expected: Mapping[str, Any] | None) -> list[str]:
    """One message for each malformed field."""
    problems = []
    for key, wanted in expected.items() if expected else ():
        if key in OPERATORS:
            problems.append(
                f"expected: the matcher {key} must stand under a field's name, "
                f'as in {{"output": {{"{key}": ...}}}}'
            )
        elif "*" in key:
            problems.append(f"expected field {preview(key, 80)}: {_WILDCARD}")
        elif isinstance(wanted, (dict, list)) and (found := problem(wanted)):
            problems.append(f"expected field {preview(key, 80)}: {found}")
    return problems
