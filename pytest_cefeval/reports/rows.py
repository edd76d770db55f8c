"""`results.csv` and `results.jsonl`: one flat row for each run."""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from pytest_cefeval.analysis.runs import (
    ScoreId,
    Scoresheet,
    breaches,
    natural,
    outcome,
    score_names,
)
from pytest_cefeval.results.records import CellRow, Results, RunRecord
from pytest_cefeval.scoring.score import LIMIT_SCORER
from pytest_cefeval.text import clip, printable

_MOST_SCORE_COLUMNS = 100
_VALUES_BUDGET = 20_000_000
# A spreadsheet takes a cell that starts so, even after blanks, for a formula.
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")
_TRUTH = {True: "true", False: "false", None: ""}
_DATASET_COLUMNS = (
    *("caseId", "repeat", "status", "pass", "durationMs", "tokens", "steps", "cost", "judgeCost"),
    *("breaches", "error", "input", "expected", "output", "fault", "tags"),
    *("paidCost", "reusedCalls"),
)


def value_room(results: Results) -> int:
    """Characters for one input or output; fewer in a very large experiment."""
    return max(200, min(2000, _VALUES_BUDGET // max(1, len(results.runs))))


def encode_json(value: Any) -> bytes:
    """Compact, with null for NaN."""
    try:
        return to_json(value, inf_nan_mode="null")
    except PydanticSerializationError:  # A lone surrogate has no UTF-8; only an escape spells it.
        return json.dumps(value).encode()


def dataset_csv(results: Results) -> bytes:
    """Each score has a column for its verdicts, and a numeric one has a column for its values."""
    sheet = Scoresheet.of(results.runs, results.cases)
    ids = {(s.scorer, s.key) for run in results.runs for s in run.scores}
    names = score_names(each for each in ids if each[0] != LIMIT_SCORER)
    shown = list(names)[:_MOST_SCORE_COLUMNS]
    judged = [each for each in shown if each in sheet.judged or each not in sheet.scales]
    numeric = [each for each in shown if each in sheet.scales]
    header = [
        *_DATASET_COLUMNS,
        *(_inert(f"score.{names[each]}") for each in judged),
        *(_inert(f"value.{names[each]}") for each in numeric),
    ]
    return _csv(header, _dataset_rows(results, sheet, judged, numeric))


def _dataset_rows(
    results: Results, sheet: Scoresheet, judged: Sequence[ScoreId], numeric: Sequence[ScoreId]
) -> Iterator[list[Any]]:
    room = value_room(results)

    def text(value: Any) -> str:
        if value is None:
            return ""
        return _inert(clip(value if isinstance(value, str) else encode_json(value).decode(), room))

    for run in sorted(results.runs, key=lambda run: (run.repeat, natural(run.case_id))):
        case, metrics = results.cases.get(run.case_id), run.metrics
        # As they are counted, so that a column's mean is the summary's.
        scores = {(score.scorer, score.key): score for score in sheet.scores(run)}
        yield [
            _inert(run.case_id),
            run.repeat,
            run.status,
            _TRUTH[outcome(run)],
            metrics.duration_ms,
            metrics.tokens,
            metrics.steps,
            metrics.cost,
            metrics.judge_cost,
            _inert(" ".join(breaches(run))),
            text(run.error or run.fault),
            case and text(case.input),
            case and text(case.expected),
            text(run.output),
            text(run.fault),
            case and text(", ".join(case.tags or ())),
            metrics.paid,
            metrics.reused_calls,
            *(_TRUTH[scores[each].passed] if each in scores else "" for each in judged),
            *(scores[each].value if each in scores else "" for each in numeric),
        ]


def suite_files(results: Results) -> dict[str, bytes]:
    """Every row has every column; a metric that a cell lacks is null."""
    rows = [run.cell or _lost_row(run, results) for run in results.runs]
    # The longest row has the columns in their order: the fixed ones, then the task's metrics.
    longest_first = sorted(rows, key=len, reverse=True)
    columns = list(dict.fromkeys(key for row in longest_first for key in row))
    table = [[row.get(column) for column in columns] for row in rows]
    # As ASCII, so that printing the file cannot steer a terminal.
    lines = [
        to_json(dict(zip(columns, row, strict=True)), ensure_ascii=True, inf_nan_mode="null")
        for row in table
    ]
    return {
        "results.jsonl": b"\n".join([*lines, b""]),
        "results.csv": _csv(
            [_inert(column) for column in columns], ([*map(_suite_cell, row)] for row in table)
        ),
    }


def _lost_row(run: RunRecord, results: Results) -> CellRow:
    """A record from another tool may have no row; its run still gets one."""
    return {
        "runId": results.meta.id,
        "cellId": f"{run.case_id}__r{run.repeat}",
        "rep": run.repeat,
        "status": "timeout" if run.status == "timeout" else "error",
        "composite": 0,
        "errorMessage": run.error or run.fault,
    }


def _suite_cell(value: Any) -> Any:
    if isinstance(value, bool):
        return _TRUTH[value]
    return _inert(value) if isinstance(value, str) else value


def _inert(text: str) -> str:
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def _csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> bytes:
    buffer = io.BytesIO()
    with io.TextIOWrapper(buffer, "utf-8", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(header)
        writer.writerows(rows)
        stream.flush()
        return buffer.getvalue()
