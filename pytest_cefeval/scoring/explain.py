"""Misses in words: the field, what was expected, what came, and where the two part."""

from collections.abc import Iterable, Iterator
from itertools import islice
from os.path import commonprefix
from typing import Any

from pytest_cefeval.scoring.expectations import TOOLS_FIELD, is_matcher, problem
from pytest_cefeval.scoring.fields import TOOLS_UNKNOWN, why_missed
from pytest_cefeval.scoring.matching import ABSENT, NOT_EQUAL
from pytest_cefeval.scoring.score import FIELD_SCORER, LIMIT_SCORER, Score
from pytest_cefeval.scoring.values import MISSING, equal, lookup
from pytest_cefeval.text import one_line, preview

_MOST_LINES = 5
_MOST_ALIGNED = 50
_WIDTH = 80

Path = tuple[str | int, ...]


def differences(expected: Any, actual: Any) -> list[str]:
    """A line for each of the first few places where a large value misses its expectation."""
    if problem(expected):
        return []
    lines = list(islice(_walk((), expected, actual, literal=False), _MOST_LINES + 1))
    return lines if len(lines) <= _MOST_LINES else [*lines[:_MOST_LINES], "and more"]


def _walk(path: Path, expected: Any, actual: Any, *, literal: bool) -> Iterator[str]:
    """Subsets and matchers are ours to follow: deepdiff would report them as differences."""
    if not literal and isinstance(expected, dict) and list(expected) == ["$eq"]:
        expected = expected["$eq"]
        literal = True
    is_object = isinstance(expected, dict) and (literal or not is_matcher(expected))
    if is_object and isinstance(actual, dict):
        for key in {**expected, **actual} if literal else expected:
            wanted, found = expected.get(key, MISSING), actual.get(key, MISSING)
            yield from _walk((*path, key), wanted, found, literal=literal)
    elif isinstance(expected, list) and isinstance(actual, list):
        if len(expected) == len(actual):
            for index, wanted in enumerate(expected):
                yield from _walk((*path, index), wanted, actual[index], literal=literal)
        else:
            yield from _added_and_removed(path, expected, actual, literal=literal)
    elif path and not _meets(expected, actual, literal=literal):
        yield _line(path, expected, actual)


def _meets(expected: Any, actual: Any, *, literal: bool) -> bool:
    return equal(expected, actual) if literal else why_missed(expected, actual) is None


def _added_and_removed(
    path: Path, expected: list[Any], actual: list[Any], *, literal: bool
) -> Iterator[str]:
    """Arrays of unequal length, aligned so that one insertion is one line."""
    start = 0
    shorter = min(len(expected), len(actual))
    while start < shorter and _meets(expected[start], actual[start], literal=literal):
        start += 1
    end = 0
    while start + end < shorter and _meets(expected[~end], actual[~end], literal=literal):
        end += 1
    wanted, found = expected[start : len(expected) - end], actual[start : len(actual) - end]
    if not (wanted and found):
        yield from (_line((*path, i), item, MISSING) for i, item in enumerate(wanted, start))
        yield from (_line((*path, i), MISSING, item) for i, item in enumerate(found, start))
    elif max(len(wanted), len(found)) > _MOST_ALIGNED:
        yield _line((*path, start), wanted[0], found[0])
    else:
        for index, one, other in _aligned(wanted, found):
            if not _meets(one, other, literal=literal):
                yield _line((*path, start + index), one, other)


def _aligned(expected: list[Any], actual: list[Any]) -> list[tuple[int, Any, Any]]:
    from deepdiff import DeepDiff

    # As text: deepdiff aligns only flat lists, and this bounds its work.
    one, other = ([preview(item) for item in items] for items in (expected, actual))
    changes = []
    for kind, levels in DeepDiff(one, other, view="tree").items():
        for level in levels:
            added, removed = kind == "iterable_item_added", kind == "iterable_item_removed"
            if added or removed or kind == "values_changed":
                index = level.path(output_format="list", use_t2=added)[0]
                wanted = MISSING if added else expected[one.index(level.t1)]
                changes.append(
                    (index, wanted, MISSING if removed else actual[other.index(level.t2)])
                )
    return sorted(changes, key=lambda change: change[0])


def _line(path: Path, expected: Any, actual: Any) -> str:
    place = one_line(".".join(map(str, path)), _WIDTH)
    return f"at {place}: expected {preview(expected, _WIDTH)}, got {preview(actual, _WIDTH)}"


_VALUE_WIDTH = 100
_REASON_WIDTH = 500
_CONTEXT = 20
_MOST_TOOL_CALLS = 10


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
    if score.reason == TOOLS_UNKNOWN:
        return [f"{key}: {TOOLS_UNKNOWN}"]
    if score.key == TOOLS_FIELD and isinstance(score.actual, list):
        return _tool_lines(score)
    actual = preview(score.actual, _VALUE_WIDTH)
    line = f"{key}: expected {expected}, got {actual}"
    if score.reason and score.reason != NOT_EQUAL:
        line += f" ({one_line(score.reason, _REASON_WIDTH)})"
    if max(len(expected), len(actual)) < _VALUE_WIDTH:
        return [line]
    return [line, *(f"  {detail}" for detail in _details(score))]


def _tool_lines(score: Score) -> list[str]:
    """The calls, numbered as the reason numbers them, say more than the start of their JSON."""
    lines = [f"{TOOLS_FIELD}: {one_line(score.reason or 'did not pass', _REASON_WIDTH)}"]
    for index, call in enumerate(score.actual[:_MOST_TOOL_CALLS]):
        name = lookup(call, "name")
        arguments = preview(lookup(call, "arguments"), _WIDTH)
        called = f"{name}({arguments})" if isinstance(name, str) else preview(call, _WIDTH)
        lines.append(f"  {index}: {one_line(called)}")
    if len(score.actual) > _MOST_TOOL_CALLS:
        lines.append(f"  and {len(score.actual) - _MOST_TOOL_CALLS} more")
    return lines if score.actual else [f"{lines[0]} (no tool was called)"]


def _details(score: Score) -> list[str]:
    if isinstance(score.actual, (dict, list)):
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
