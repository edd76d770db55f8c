"""`results.csv` and `results.jsonl`: one flat row for each run."""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from pytest_cefeval.analysis.summary import breaches, composite, outcome, score_names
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
    *("breaches", "error", "input", "expected", "output"),
)


def value_room(results: Results) -> int:
    """Characters for one input or output; fewer in a very large experiment."""
    return max(200, min(2000, _VALUES_BUDGET // max(1, len(results.runs))))


def encode_json(value: Any) -> bytes:
    try:
        return to_json(value, inf_nan_mode="null")
    except PydanticSerializationError:  # A lone surrogate has no UTF-8; only an escape spells it.
        return json.dumps(value).encode()


def dataset_csv(results: Results) -> bytes:
    ids = {(s.scorer, s.key) for run in results.runs for s in run.scores}
    names = score_names(each for each in ids if each[0] != LIMIT_SCORER)
    shown = list(names)[:_MOST_SCORE_COLUMNS]
    header = [*_DATASET_COLUMNS, *(_inert(f"score.{names[each]}") for each in shown)]
    return _csv(header, _dataset_rows(results, {each: at for at, each in enumerate(shown)}))


def _dataset_rows(results: Results, columns: dict[tuple[str, str], int]) -> Iterator[list[Any]]:
    room = value_room(results)

    def text(value: Any) -> str:
        if value is None:
            return ""
        return _inert(clip(value if isinstance(value, str) else encode_json(value).decode(), room))

    for run in results.runs:
        case, metrics = results.cases.get(run.case_id), run.metrics
        verdicts = [""] * len(columns)
        for score in run.scores:
            if (at := columns.get((score.scorer, score.key))) is not None:
                verdicts[at] = _TRUTH[score.passed]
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
            *verdicts,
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
        "composite": composite(run) or 0,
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
