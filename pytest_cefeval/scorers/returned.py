"""From what a scorer returned to scores that can be stored."""

import json
import numbers
import sys
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from pytest_cefeval.redaction import redact
from pytest_cefeval.scoring.score import Score
from pytest_cefeval.scoring.values import is_number
from pytest_cefeval.text import clip, one_line, preview, printable

PASS_MARK = 0.5
_MOST_CHARACTERS = 4000


def scores_of(name: str, returned: Any) -> list[Score]:
    """One score called `name`, or for a mapping, one called `<name>.<key>` for each key."""
    if isinstance(returned, Mapping):
        named = {f"{name}.{one_line(str(key))}": each for key, each in returned.items()}
    else:
        named = {name: returned}
    scores = []
    for key, each in (named or {name: None}).items():
        score = _copied(each) if isinstance(each, Score) else _from_value(_plain(each))
        score.key = key
        scores.append(score)
    return scores


def storable_reason(text: str) -> str:
    """Redacted before it is clipped, or half a secret would survive."""
    return printable(clip(redact(text), _MOST_CHARACTERS))


def _from_value(value: Any) -> Score:
    if value is None or isinstance(value, bool):
        return Score(value)
    if not _is_finite(value):
        wanted = "a bool, a finite number, a Score, None or a mapping of those"
        return Score(False, f"scorer returned {preview(value, 80)}, not {wanted}")
    if not 0 <= value <= 1:
        return Score(None, value=value)
    passed = value >= PASS_MARK
    return Score(passed, None if passed else f"{value:g} is below {PASS_MARK}", value=value)


def _copied(score: Score) -> Score:
    passed = _plain(score.passed)
    if not (passed is None or isinstance(passed, bool)):
        return Score(False, f"scorer returned a Score whose passed is {preview(passed, 80)}")
    value = _plain(score.value)
    if not (value is None or _is_finite(value)):
        return Score(False, f"scorer returned a Score whose value is {preview(value, 80)}")
    return Score(
        passed,
        None if score.reason is None else storable_reason(str(score.reason)),
        value=value,
        expected=_storable(score.expected),
        actual=_storable(score.actual),
    )


def _plain(value: Any) -> Any:
    """NumPy's booleans and numbers, fractions and decimals, as Python's own."""
    if getattr(value, "shape", None) == ():
        return value.item()
    is_other_number = isinstance(value, (numbers.Real, Decimal)) and not isinstance(value, int)
    return float(value) if is_other_number else value


def _is_finite(value: Any) -> bool:
    return is_number(value) and abs(value) <= sys.float_info.max


def _storable(value: Any) -> Any:
    """A copy if it is short, plain JSON; else its preview."""
    shown = preview(value, _MOST_CHARACTERS)
    try:
        copy = json.loads(shown)
        json.dumps(copy, ensure_ascii=False).encode()
    except ValueError:
        return shown
    return copy
