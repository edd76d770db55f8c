"""The list of runs, as lines of JSON that `report.js` pages through."""

import io
from collections.abc import Iterable
from typing import Any

from pytest_cefeval.experiments.brief import shrink
from pytest_cefeval.experiments.comparison import Comparison
from pytest_cefeval.experiments.outcomes import by_case, outcome
from pytest_cefeval.experiments.records import RunRecord
from pytest_cefeval.experiments.results import Results
from pytest_cefeval.experiments.summary import summary_of
from pytest_cefeval.reports.rows import encode_json, value_room
from pytest_cefeval.reports.wording import run_name
from pytest_cefeval.scoring.score import LIMIT_SCORER, Score

_MOST_SCORES = 50
# Shortening a line of this size would save little, and it is slow.
_ALWAYS_WHOLE = 1500
_STATES = {True: "passed", False: "missed", None: "unscored"}
_CELL_FACTS = ("fixture", "model", "thinking", "rep", "attempts", "assistantTurns", "modelTimeS")


def run_lines(results: Results, baseline: Results | None, comparison: Comparison | None) -> bytes:
    """Each line holds the fields that `parseRun` in `report.js` names, in that order."""
    marks = _marks(results, comparison)
    before = by_case(baseline.runs) if baseline else {}
    room = value_room(results) * (2 if results.is_suite else 1)
    lines = io.BytesIO()
    for run in results.runs:
        case, metrics, own_marks = (
            results.cases.get(run.case_id),
            run.metrics,
            marks.get(run.case_id, ()),
        )
        asked: tuple[Any, ...]
        if run.cell:
            asked = (
                {key: run.cell[key] for key in _CELL_FACTS if key in run.cell},
                None,
                None,
                None,
            )
            own_marks += ("contended",) * bool(run.cell.get("contended"))
        else:
            asked = (case.input, case.expected, case.tags, case.rubric) if case else (None,) * 4
        earlier = None
        if (same_case := before.get(run.case_id)) and "edited" not in own_marks:
            # The same repeat if the baseline has it; runs are sorted by repeat.
            earlier = same_case[min(run.repeat, len(same_case)) - 1]
        head = (run_name(run, results.meta), own_marks, metrics.duration_ms, metrics.tokens)
        line = encode_json((*head, metrics.cost, *asked, _side(run), earlier and _side(earlier)))
        if len(line) > max(2 * room, _ALWAYS_WHOLE):
            sides = [side and _short_side(side, room) for side in (run, earlier)]
            short = [shrink(value, room) for value in asked]
            line = encode_json((*head, metrics.cost, *short, *sides))
        # With no "<" in it, no text can close the script element.
        lines.write(b"\n" * bool(lines.tell()) + line.replace(b"<", b"\\u003c"))
    return lines.getvalue()


def _marks(results: Results, comparison: Comparison | None) -> dict[str, tuple[str, ...]]:
    lists = {"flaky": summary_of(results).flaky}
    if comparison:
        diff = comparison.dataset_diff
        moved = {"regressed": comparison.regressed, "fixed": comparison.fixed}
        lists = {**moved, "new": diff.added, "edited": diff.edited, **lists}
    marks: dict[str, tuple[str, ...]] = {}
    for mark, case_ids in lists.items():
        for case_id in case_ids:
            marks[case_id] = (*marks.get(case_id, ()), mark)
    return marks


def _state(run: RunRecord) -> str:
    if run.fault is not None:
        return "fault"
    if run.status == "completed":
        return _STATES[outcome(run)]
    return "timeout" if run.status == "timeout" else "error"


def _scores(scores: Iterable[Score]) -> list[tuple[Any, ...]]:
    return [
        (s.key, s.passed, s.scorer == LIMIT_SCORER, s.expected, s.actual, s.reason, s.value)
        for s in scores
    ]


def _side(run: RunRecord) -> tuple[Any, ...]:
    return _state(run), run.fault or run.error, run.output, _scores(run.scores)


def _short_side(run: RunRecord, room: int) -> tuple[Any, ...]:
    misses_first = sorted(run.scores, key=lambda score: score.passed is not False)
    scores = _scores(run.scores if len(run.scores) <= _MOST_SCORES else misses_first[:_MOST_SCORES])
    each = room // max(4, len(scores))
    short = [(key, *(shrink(value, each) for value in rest)) for key, *rest in scores]
    return _state(run), shrink(run.fault or run.error, room), shrink(run.output, room), short
