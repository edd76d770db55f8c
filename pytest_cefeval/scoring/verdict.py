"""From a run's scores to its verdict."""

from collections.abc import Iterable

from pytest_cefeval.scoring.score import LIMIT_SCORER, Score


def verdict(scores: Iterable[Score]) -> bool | None:
    """Whether every judged score passed; None if none was judged. Limits never count."""
    passed = None
    for score in scores:
        if score.passed is not None and score.scorer != LIMIT_SCORER:
            if not score.passed:
                return False
            passed = True
    return passed
