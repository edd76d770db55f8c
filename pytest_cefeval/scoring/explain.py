"""Misses in words: field, expected, actual, why."""

from collections.abc import Iterable
from os.path import commonprefix

from pytest_cefeval.scoring.matching import ABSENT, NOT_EQUAL
from pytest_cefeval.scoring.score import FIELD_SCORER, LIMIT_SCORER, Score
from pytest_cefeval.text import one_line, preview

_VALUE_WIDTH = 100
_REASON_WIDTH = 500
_CONTEXT = 20


def explain_misses(scores: Iterable[Score], most: int = 5) -> list[str]:
    """A line for each of the first `most` misses, and indented details below large ones."""
    misses = [score for score in scores if score.passed is False and score.scorer != LIMIT_SCORER]
    lines = []
    for score in misses[:most]:
        key = one_line(score.key, _VALUE_WIDTH)
        if score.scorer == FIELD_SCORER:
            lines += _field_lines(key, score)
        else:
            lines.append(f"{key}: {one_line(score.reason or 'did not pass', _REASON_WIDTH)}")
    if len(misses) > most:
        lines.append(f"and {len(misses) - most} more")
    return lines


def _field_lines(key: str, score: Score) -> list[str]:
    expected = preview(score.expected, _VALUE_WIDTH)
    if score.reason == ABSENT:
        return [f"{key}: expected {expected}, but it is {ABSENT}"]
    actual = preview(score.actual, _VALUE_WIDTH)
    line = f"{key}: expected {expected}, got {actual}"
    if score.reason and score.reason != NOT_EQUAL:
        line += f" ({one_line(score.reason, _REASON_WIDTH)})"
    if max(len(expected), len(actual)) < _VALUE_WIDTH:
        return [line]
    return [line, *(f"  {detail}" for detail in _details(score))]


def _details(score: Score) -> list[str]:
    if isinstance(score.actual, (dict, list)):
        from pytest_cefeval.scoring.differences import differences

        return differences(score.expected, score.actual)
    if isinstance(score.expected, str) and isinstance(score.actual, str):
        same = len(commonprefix([score.expected, score.actual]))  # noqa: RUF071 - not paths
        if same > _CONTEXT:
            start = same - _CONTEXT
            expected, actual = (
                preview(text[start:], 60) for text in (score.expected, score.actual)
            )
            return [f"from character {start + 1}: expected {expected}, got {actual}"]
    return []
