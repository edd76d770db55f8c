"""Limits on a run's metrics. A breach is counted, and never fails the run."""

from collections.abc import Mapping

from pytest_cefeval.scoring.score import LIMIT_SCORER, Score
from pytest_cefeval.scoring.values import is_number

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
