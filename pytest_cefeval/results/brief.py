"""Records cut down to what reports show, so that memory does not grow with outputs."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from pytest_cefeval.results.records import RunRecord
from pytest_cefeval.scoring.score import Score
from pytest_cefeval.text import clip

_WHOLE_UP_TO = 2048
_OUTPUT_ROOM = 1000
_ERROR_ROOM = 2000
_CELL_ROOM = 3000
_MISS_ROOM = 400
_PASS_ROOM = 100
_LEAST_ROOM = 40


def brief(record: RunRecord, encoded_size: int) -> RunRecord:
    """The record itself if it is small. Verdicts and numbers are never changed."""
    if encoded_size <= _WHOLE_UP_TO:
        return record
    cell, output = record.cell, record.output
    if cell is not None and isinstance(output, dict):
        output = {key: shrink(value, _CELL_ROOM) for key, value in output.items()}
    else:
        output = shrink(output, _OUTPUT_ROOM)
    scores = [_brief_score(score) for score in record.scores]
    misses_cut = any(
        whole.passed is False and short != whole
        for short, whole in zip(scores, record.scores, strict=True)
    )
    return dataclasses.replace(
        record,
        output=output,
        error=shrink(record.error, _ERROR_ROOM),
        fault=shrink(record.fault, _ERROR_ROOM),
        scores=scores,
        misses_cut=misses_cut,
        cell=cell and {key: shrink(value, _CELL_ROOM) for key, value in cell.items()},
    )


def _brief_score(score: Score) -> Score:
    room = _PASS_ROOM if score.passed else _MISS_ROOM
    return Score(
        score.passed,
        shrink(score.reason, _MISS_ROOM),
        value=score.value,
        scorer=score.scorer,
        key=score.key,
        expected=shrink(score.expected, room),
        actual=shrink(score.actual, room),
    )


def shrink(value: Any, room: int) -> Any:
    """A JSON value of the same shape in about `room` characters, with an ellipsis at each cut."""
    return _shrink(value, room)[0]


def _shrink(value: Any, room: int) -> tuple[Any, int]:
    if isinstance(value, str):
        value = clip(value, max(room, _LEAST_ROOM))
        return value, len(value) + 2
    if not isinstance(value, dict | list | tuple):
        return value, len(repr(value))
    is_object = isinstance(value, dict)
    items: Iterable[tuple[Any, Any]] = (
        value.items() if isinstance(value, dict) else enumerate(value)
    )
    kept: dict[Any, Any] = {}
    left = room - 2
    for index, (key, item) in enumerate(items):
        waiting = len(value) - index
        if left <= 0:
            kept["…"] = f"{'' if is_object else '… '}{waiting:,} more"
            left -= 16
            break
        if is_object:
            key = clip(str(key), 2 * _LEAST_ROOM)
            left -= len(key) + 3
        # One long value may not crowd out its siblings.
        kept[key], used = _shrink(item, left // min(waiting, 2))
        left -= used + 1
    return (kept if is_object else list(kept.values())), room - left
