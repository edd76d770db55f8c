"""One score for each expected field."""

from collections.abc import Mapping
from typing import Any

from pytest_cefeval.scoring.matching import OPERATORS, Undecidable, mismatch, problem
from pytest_cefeval.scoring.result_fields import ResultFields, not_applicable
from pytest_cefeval.scoring.score import FIELD_SCORER, Score
from pytest_cefeval.scoring.values import MISSING, lookup
from pytest_cefeval.text import preview

__all__ = ["MISSING", "expectation_problems", "lookup", "score_fields", "why_missed"]


def score_fields(
    expected: Mapping[str, Any] | None, output: Any, result_fields: ResultFields | None = None
) -> list[Score]:
    """`result_fields` is the Result that the workflow version declares, if it declares one."""
    scores = []
    for key, wanted in expected.items() if expected else ():
        actual = lookup(output, key)
        passed = None
        reason = None if result_fields is None else not_applicable(result_fields, key, wanted)
        if reason is None:
            reason = why_missed(wanted, actual)
            passed = reason is None
        # Assigned, not passed: a call with keywords costs as much as the matching.
        score = Score(passed, reason)
        score.scorer = FIELD_SCORER
        score.key = key
        score.expected = wanted
        score.actual = None if actual is MISSING else actual
        scores.append(score)
    return scores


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
        elif isinstance(wanted, (dict, list)) and (found := problem(wanted)):
            problems.append(f"expected field {preview(key, 80)}: {found}")
    return problems
