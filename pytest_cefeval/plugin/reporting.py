"""How an item's report comes to tell of its run: the verdict, the time and what it printed."""

import contextlib
import dataclasses
import logging
import re
import warnings
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any, TextIO

import pytest

from pytest_cefeval.analysis.runs import state
from pytest_cefeval.errors import StoreError
from pytest_cefeval.plugin.internals import forget_captured_output
from pytest_cefeval.plugin.nodes import SPEC
from pytest_cefeval.redaction import redact
from pytest_cefeval.reports.junit import score_properties
from pytest_cefeval.reports.terminal import describe_miss
from pytest_cefeval.results.records import RunRecord
from pytest_cefeval.runner.recorder import Recorder
from pytest_cefeval.runner.run import Run, current_run
from pytest_cefeval.scoring.score import ASSERTION_SCORER, verdict
from pytest_cefeval.text import printable


def _ahead_of_pytest() -> Run | None:
    run = current_run.get()
    return None if run is None or run.inline else run


class _RunLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if run := _ahead_of_pytest():
            run.print(self.format(record) + "\n")


def route_printing(streams: Iterable[TextIO], cleanups: ExitStack) -> None:
    """`streams` are all those that pytest swaps between as it starts and stops capturing."""
    undo = cleanups.enter_context(pytest.MonkeyPatch.context())
    for stream in streams:
        # On the object: pytest resets `sys.stdout` for each test, and loggers hold their streams.
        if hasattr(stream, "__dict__"):
            undo.setitem(vars(stream), "write", _routed(stream.write))
    handler = _RunLog()
    handler.setFormatter(logging.Formatter("%(levelname)s %(name)s: %(message)s"))
    root = logging.getLogger()
    root.addHandler(handler)
    cleanups.callback(root.removeHandler, handler)
    show = warnings._showwarnmsg  # type: ignore[attr-defined]

    def show_warning(warning: Any) -> None:
        # Once it is over, this is a `cef_run` test's body, which may be using `pytest.warns`.
        if (run := _ahead_of_pytest()) and not run.is_over:
            run.print(f"{warning.category.__name__}: {warning.message}\n")
        else:
            show(warning)

    undo.setattr(warnings, "_showwarnmsg", show_warning)


def _routed(write: Callable[[str], int]) -> Callable[[str], int]:
    def routed(text: str) -> int:
        run = _ahead_of_pytest()
        if run is None or not isinstance(text, str):
            return write(text)
        run.print(text)
        return len(text)

    return routed


# The message of an item's miss. Any other failure of the item is an ordinary one.
_MISS = pytest.StashKey[str]()


def as_seen_by(record: RunRecord, function: str = "") -> RunRecord:
    """The run without other test functions' assertions, which are those items' to report."""
    scores = [s for s in record.scores if s.scorer != ASSERTION_SCORER or s.key == function]
    if len(scores) == len(record.scores):
        return record
    passed = record.status == "completed" and record.fault is None and verdict(scores)
    return dataclasses.replace(record, scores=scores, passed=passed)


def awaits_assertions(record: RunRecord, function: str) -> bool:
    """A verdict that is on record stands, through reruns and resumes."""
    is_judged = any(s.scorer == ASSERTION_SCORER and s.key == function for s in record.scores)
    return record.status == "completed" and record.fault is None and not is_judged


def raise_if_missed(
    item: pytest.Item, run: Run, recorder: Recorder, cause: BaseException | None = None
) -> None:
    """`cause` is what the test's own body raised, for `--pdb` to stop at."""
    assert run.record
    function = item.stash[SPEC].function
    record = as_seen_by(run.record, function)
    if record.passed is not False and record.status == "completed":
        return
    if run.key in recorder.clipped:  # the difference may lie in what was clipped
        with contextlib.suppress(StoreError):
            record = as_seen_by(RunRecord.decode(recorder.read_whole(run.key)), function)
    item.stash[_MISS] = message = describe_miss(record)
    # Without a traceback, which would cost 100 ms for each miss.
    item.repr_failure = lambda *_, **__: message  # type: ignore[method-assign]
    # Exactly this type, or VS Code shows an error and not a failure.
    raise cause if cause and item.config.getoption("usepdb", False) else AssertionError(message)


def annotate(
    report: pytest.TestReport, item: pytest.Item, run: Run, *, with_properties: bool
) -> None:
    """Make the report tell of the run, not of the wait for it."""
    if not run.inline:
        # What pytest captured meanwhile may have come from any run in flight.
        report.sections.clear()
        forget_captured_output(item)
        report.duration = 0
    report.sections[:] = [(title, redact(text)) for title, text in report.sections]
    if report.when != "setup" and run.printed:
        # GitHub takes a line that starts with "::" for a command.
        printed = re.sub(r"(?m)^([ \t]*):(?=:)", r"\1: ", printable(redact(run.printed)))
        if item.config.getoption("capture", "no") != "no":
            report.sections.append(("Captured stdout call", printed))
        elif report.when == "call":
            print(f"\n{printed}", end="")
    if report.when == "call" and run.record:
        report.duration = (run.record.metrics.duration_ms or 0) / 1000
        # Attributes travel with a report from an xdist worker to the controller.
        if report.failed and _MISS in item.stash:
            vars(report)["cef_missed"] = True
        if (ended := state(run.record)) in ("fault", "unscored"):
            vars(report)[f"cef_{ended}"] = True
        if with_properties:
            own = as_seen_by(run.record, item.stash[SPEC].function)
            vars(report)["cef_properties"] = score_properties(own)
