"""Scores: a name with a verdict, a number or both. Also a run's verdict, and its limits."""

from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from pytest_cefeval.scoring.values import is_number

FIELD_SCORER = "eval/field@1"
LIMIT_SCORER = "eval/limit@1"
CUSTOM_SCORER = "eval/custom@1"
ASSERTION_SCORER = "eval/assert@1"
JUDGE_SCORER = "eval/judge@1"
_SCORER_FAILURES = ("scorer raised ", "scorer timed out ", "scorer returned ")
# The key of a cell's weighted grade.
COMPOSITE = "composite"


@dataclass(slots=True)
class Score:
    """`passed` is None when there is no verdict. `value` is any finite number; higher is better."""

    passed: bool | None = None
    reason: str | None = None
    _: KW_ONLY
    value: float | None = None
    scorer: str = CUSTOM_SCORER
    key: str = ""
    expected: Any = None
    actual: Any = None


def set_value(scores: list[Score], key: str, value: Any) -> None:
    """Give the field `key` a number: beside its verdict, or as a score with none."""
    if not (is_number(value) and abs(value) < 1e100):
        return
    score = next((each for each in scores if (each.scorer, each.key) == (FIELD_SCORER, key)), None)
    if score is None:
        scores.append(score := Score(scorer=FIELD_SCORER, key=key))
    score.value = float(value)


def is_scorer_failure(score: Score) -> bool:
    """Whether it stands for all the scores of a scorer that raised, timed out or returned junk."""
    is_custom_miss = score.scorer == CUSTOM_SCORER and score.passed is False
    return is_custom_miss and (score.reason or "").startswith(_SCORER_FAILURES)


def verdict(scores: Iterable[Score]) -> bool | None:
    """Whether every judged score passed; None if none was judged. Limits never count."""
    passed = None
    for score in scores:
        if score.passed is not None and score.scorer != LIMIT_SCORER:
            if not score.passed:
                return False
            passed = True
    return passed


LIMIT_KEYS = ("maxDurationMs", "maxTokens", "maxSteps", "maxCost")
_REASONS = {True: None, False: "over the limit", None: "not reported"}


def score_limits(
    limits: Mapping[str, float] | None,
    *,
    duration_ms: float | None,
    tokens: float | None,
    steps: float | None,
    cost: float | None,
) -> list[Score]:
    """A metric that was not reported gives no verdict."""
    if not limits:
        return []
    scores = []
    for key, actual in zip(LIMIT_KEYS, (duration_ms, tokens, steps, cost), strict=True):
        if key not in limits or not is_number(most := limits[key]):
            continue
        passed = None if actual is None else actual <= most
        reason = _REASONS[passed]
        scores.append(
            Score(passed, reason, scorer=LIMIT_SCORER, key=key, expected=most, actual=actual)
        )
    return scores
