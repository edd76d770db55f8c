"""Everything that is stored about one run: its whole record, its trace and its files."""

import contextlib
from collections.abc import Mapping
from typing import Any

from pytest_cefeval.errors import StoreError
from pytest_cefeval.names import counted
from pytest_cefeval.reports import figures
from pytest_cefeval.reports.html.runs import Placed, case_row, score_rows, script_json
from pytest_cefeval.results.artifacts import DIFF, FAULT, GRADER_OUTPUT, WORK, artifact_keys
from pytest_cefeval.results.brief import shrink
from pytest_cefeval.results.keys import RunId
from pytest_cefeval.results.records import Experiment, RunRecord
from pytest_cefeval.results.repository import Unreadable, read_run, read_trace
from pytest_cefeval.results.traces import ModelCall, Part
from pytest_cefeval.store.protocol import EvalStore, overlapped

# What one file holds: so many runs, in so many bytes, with so many characters for each value.
MOST_RUNS = 200
MOST_BYTES = 10_000_000
ROOM_IN_A_FILE = 50_000
_FILE_TITLES = {DIFF: "Diff", GRADER_OUTPUT: "Grader output", FAULT: "Fault"}


def run_detail(store: EvalStore, placed: Placed, room: int) -> dict[str, Any]:
    """Each value is cut to `room` characters. What cannot be read is named in `problems`."""
    meta, run = placed.results.meta, placed.run
    run_id = RunId(run.case_id, run.repeat)
    record, is_stored, problems = run, False, []
    try:
        whole = read_run(store, meta, run_id)
    except Unreadable as error:
        whole, problems = None, [str(error)]
    # An exported baseline may share its id with another experiment in this store.
    if whole and whole.started_at == run.started_at:
        record, is_stored = whole, True
    trace = read_trace(store, meta, run_id) if is_stored else None
    calls = trace.calls if trace else []
    case = case_row(placed.results, run)
    return {
        "case": [shrink(value, room) for value in case] if case[1] is not None else None,
        "output": shrink(record.output, room),
        "error": shrink(record.fault or record.error, room),
        "scores": [[shrink(value, room) for value in row] for row in score_rows(record.scores)],
        "steps": [_step(call, room) for call in calls if call.step == "call"],
        "scoringSteps": [_step(call, room) for call in calls if call.step == "score"],
        "traceback": trace and shrink(trace.traceback, room),
        "files": _files(store, meta, record, room) if is_stored else [],
        "problems": problems,
        "isStored": is_stored,
    }


def _step(call: ModelCall, room: int) -> dict[str, Any]:
    used = call.usage
    usage = [
        call.duration_ms is not None and figures.duration(call.duration_ms),
        used and f"{figures.amount(used.input)} tokens in, {figures.amount(used.output)} out",
        call.cost is not None and figures.money(call.cost),
        call.retries and f"retried {counted(call.retries, 'time')}",
        call.waited_ms and f"waited {figures.duration(call.waited_ms)}",
        call.reused and "reused",
    ]
    return {
        "title": shrink(call.model or call.provider or "model call", 200),
        "usage": " · ".join(each for each in usage if isinstance(each, str)),
        "error": shrink(call.error, room),
        "messages": [
            {"role": message.role, "parts": [_part(part, room) for part in message.parts]}
            for message in (*call.input, *call.output)
        ],
    }


def _part(part: Part, room: int) -> dict[str, Any]:
    label: str | None
    if part.type == "tool_call":
        kind, label, value = "tool", f"calls {part.name}", part.arguments
    elif part.type == "tool_call_response":
        kind, label, value = "tool", part.name and f"{part.name} returned", part.response
    elif part.type in ("text", "reasoning"):
        kind, label, value = part.type, None, part.content
    else:
        kind, label, value = "other", part.type, part.content
    return {"kind": kind, "label": label, "value": shrink(value, room)}


def _files(store: EvalStore, meta: Experiment, run: RunRecord, room: int) -> list[dict[str, Any]]:
    keys = artifact_keys(store, meta, run)
    main = [name for name in _FILE_TITLES if name in keys]
    others = [name for name in keys if name not in main and not name.endswith(WORK)]
    texts = {
        name: (store.get(keys[name]) or b"").decode(errors="replace") for name in main + others
    }
    return [
        {
            "title": _FILE_TITLES.get(name, name),
            "text": _both_ends(text, room) or "(empty)",
            "isDiff": name.endswith(DIFF),
            "open": name in main,
        }
        for name, text in texts.items()
        if text or name == DIFF
    ]


def _both_ends(text: str, room: int) -> str:
    """A test run says what failed at its end."""
    if len(text) <= room:
        return text
    left_out = counted(len(text) - room, "character")
    return f"{text[: room // 2]}\n… {left_out} left out …\n{text[-room // 2 :]}"


def held_details(store: EvalStore, wanted: Mapping[int, Placed]) -> dict[int, Any]:
    """The details that fit in one file, by row, of the runs that are `wanted` most."""
    rows = list(wanted)
    details = overlapped(store, lambda row: run_detail(store, wanted[row], ROOM_IN_A_FILE), rows)
    held, left = {}, MOST_BYTES
    # The report is worth having without them.
    with contextlib.suppress(StoreError):
        for row, detail in zip(rows, details, strict=True):
            if detail["isStored"] and (size := len(script_json(detail))) <= left:
                held[row] = detail
                left -= size
    return held
