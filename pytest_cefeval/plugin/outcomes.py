"""How an item gets its verdict from its run."""

import contextlib
import dataclasses
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

import pytest

from pytest_cefeval.commands.dataset_eval import DatasetEval, storable
from pytest_cefeval.errors import StoreError
from pytest_cefeval.plugin.handles import NO_VERDICT, BodyTarget, describe_failure
from pytest_cefeval.plugin.work import WORK
from pytest_cefeval.reports.junit import score_properties
from pytest_cefeval.reports.terminal import describe_miss
from pytest_cefeval.results.records import RunRecord
from pytest_cefeval.runner.run import Job, current_job
from pytest_cefeval.scoring.score import ASSERTION_SCORER, Score, verdict
from pytest_cefeval.text import printable

if TYPE_CHECKING:
    from pytest_cefeval.plugin.running import Running

# The message of an item's miss. Any other failure of the item is an ordinary one.
MISS = pytest.StashKey[str]()
# There only while the item's body runs.
FAILED_SUBTESTS = pytest.StashKey[list[BaseException]]()


def as_seen_by(record: RunRecord, function: str = "") -> RunRecord:
    """The run without other test functions' assertions, which are those items' to report."""
    scores = [s for s in record.scores if s.scorer != ASSERTION_SCORER or s.key == function]
    if len(scores) == len(record.scores):
        return record
    passed = record.status == "completed" and verdict(scores)
    return dataclasses.replace(record, scores=scores, passed=passed)


def report_run(item: pytest.Item, job: Job, cause: BaseException | None = None) -> None:
    function = item.stash[WORK].function
    record = as_seen_by(_record(job), function)
    if record.passed is False or record.status != "completed":
        if job.key in job.recorder.clipped:  # the difference may lie in what was clipped
            with contextlib.suppress(StoreError):
                record = as_seen_by(RunRecord.decode(job.recorder.read_whole(job.key)), function)
        item.stash[MISS] = message = describe_miss(record)
        # Without a traceback, which would cost 100 ms for each miss.
        item.repr_failure = lambda *_, **__: message  # type: ignore[method-assign]
        # Exactly this type, or VS Code shows an error and not a failure.
        raise cause if cause and item.config.getoption("usepdb", False) else AssertionError(message)


def run_plain(running: "Running", item: pytest.Item) -> None:
    report_run(item, running.finished(item))


def awaits_assertions(record: RunRecord, function: str) -> bool:
    """A verdict that is on record stands, through reruns and resumes."""
    is_judged = any(s.scorer == ASSERTION_SCORER and s.key == function for s in record.scores)
    return record.status == "completed" and not is_judged


def _run_whole(running: "Running", item: pytest.Item, body: Callable[[], None]) -> None:
    """A subtest's failure, which pytest swallows, fails the body too."""
    running.start_timer(item)
    item.stash[FAILED_SUBTESTS] = failures = list[BaseException]()
    try:
        body()
    finally:
        del item.stash[FAILED_SUBTESTS]
    if failures:
        raise failures[0]


def run_assertions(running: "Running", item: pytest.Item, body: Callable[[], None]) -> None:
    job, name, raised = running.finished(item), item.stash[WORK].function, None
    if awaits_assertions(_record(job), name):
        score, outer = Score(True, scorer=ASSERTION_SCORER, key=name), current_job.set(job)
        try:
            _run_whole(running, item, body)
        except NO_VERDICT:
            raise
        except (Exception, SystemExit, pytest.fail.Exception) as error:
            score.passed, score.reason = False, storable(describe_failure(error, item))
            raised = error
        finally:
            current_job.reset(outer)
        job.record = job.recorder.add_score(job.key, score)
    report_run(item, job, raised)


def run_body(running: "Running", item: pytest.Item, body: Callable[[], None]) -> None:
    target = cast(BodyTarget, cast(DatasetEval, item.stash[WORK].subject).target)
    target.handle, target.raised = cast(Any, item).funcargs["cef_case"], None
    target.body = lambda: _run_whole(running, item, body)
    try:
        job = running.finished(item)
    except pytest.skip.Exception:
        if target.raised is None:
            raise
        raise target.raised from None
    report_run(item, job, target.raised)


def annotate(
    report: pytest.TestReport, item: pytest.Item, job: Job, *, with_properties: bool
) -> None:
    """Make the report tell of the run, not of the wait for it."""
    if not job.runs_here:
        # What pytest captured meanwhile may have come from any run in flight.
        report.sections.clear()
        item._report_sections.clear()
        report.duration = 0
    if report.when != "setup" and job.printed:
        # GitHub takes a line that starts with "::" for a command.
        printed = re.sub(r"(?m)^([ \t]*):(?=:)", r"\1: ", printable(job.printed))
        if item.config.getoption("capture", "no") != "no":
            report.sections.append(("Captured stdout call", printed))
        elif report.when == "call":
            print(f"\n{printed}", end="")
    if report.when == "call" and job.record:
        report.duration = (job.record.metrics.duration_ms or 0) / 1000
        # Attributes travel with a report from an xdist worker to the controller.
        if report.failed and MISS in item.stash:
            vars(report)["cef_missed"] = True
        if with_properties:
            own = as_seen_by(job.record, item.stash[WORK].function)
            vars(report)["cef_properties"] = score_properties(own)


def _record(job: Job) -> RunRecord:
    assert job.record, "`finished` skips an item whose job did not run"
    return job.record
