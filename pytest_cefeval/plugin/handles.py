"""The `cef_run` and `cef_case` fixtures' values."""

import copy
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import pytest

from pytest_cefeval.cases import Case
from pytest_cefeval.clock import elapsed_ms
from pytest_cefeval.errors import describe_exception
from pytest_cefeval.plugin.work import WORK, Work
from pytest_cefeval.results.records import RunMetrics, RunRecord
from pytest_cefeval.runner.eval import CutShort
from pytest_cefeval.scoring.score import Score
from pytest_cefeval.targets.outputs import json_output
from pytest_cefeval.targets.protocol import Outcome, RunContext, TargetError, as_outcome

if TYPE_CHECKING:
    from pytest_cefeval.plugin.running import Running

# What ends a test with no verdict on the output.
NO_VERDICT = (pytest.skip.Exception, pytest.xfail.Exception, pytest.exit.Exception)


class _Handle:
    def __init__(self, request: pytest.FixtureRequest) -> None:
        if WORK not in request.node.stash:
            mark = '@pytest.mark.cef_dataset("name")'
            pytest.fail(f"{request.fixturename} needs a mark, such as {mark}", pytrace=False)
        self._item: pytest.Item = request.node
        self._work: Work = self._item.stash[WORK]
        self.id, self.repeat = self._work.run_id

    @cached_property
    def case(self) -> Case:
        """A copy, so that a test cannot change what is expected."""
        assert self._work.subject
        return copy.deepcopy(self._work.subject.cases[self.id])

    @property
    def input(self) -> Any:
        return self.case.input

    @property
    def expected(self) -> dict[str, Any] | None:
        return self.case.expected

    def __repr__(self) -> str:
        return repr(self._work)


class CefRun(_Handle):
    """A finished run. Assertions on it count as one more score."""

    @cached_property
    def record(self) -> RunRecord:
        running = cast("Running", self._item.config.pluginmanager.get_plugin("cefeval-running"))
        job = running.finished(self._item)
        return RunRecord.decode(job.recorder.read_whole(job.key))

    @property
    def output(self) -> Any:
        return self.record.output

    @property
    def status(self) -> str:
        return self.record.status

    @property
    def passed(self) -> bool | None:
        return self.record.passed

    @property
    def scores(self) -> list[Score]:
        return self.record.scores

    @property
    def metrics(self) -> RunMetrics:
        return self.record.metrics


class CefCase(_Handle):
    """A case for the test's body to run."""

    # Set just before the body runs.
    context: RunContext
    outcome: Outcome | None = None
    started = 0.0

    def check(self, output: Any) -> None:
        """Hand in the output, or an `Outcome`. It is scored when the body ends."""
        if self.outcome is not None:
            raise TargetError("cef_case.check was called twice; a run has one output")
        took_ms = elapsed_ms(self.started)
        outcome = as_outcome(output)
        if outcome.duration_ms is None:
            outcome = replace(outcome, duration_ms=took_ms)
        self.outcome = outcome
        self.outcome = replace(outcome, output=json_output(outcome.output))


class BodyTarget:
    """The body of whichever `cef_case` test is running, as a target."""

    handle: CefCase
    body: Callable[[], None]
    raised: BaseException | None = None

    def perform(
        self, input: Any, context: RunContext, call_timeout_s: float, cancelled: threading.Event
    ) -> Outcome:
        handle = self.handle
        handle.context, handle.started = context, time.perf_counter()
        try:
            self.body()
        except (Exception, SystemExit, pytest.fail.Exception, *NO_VERDICT) as error:
            self.raised = error
            if isinstance(error, NO_VERDICT):
                raise CutShort from None
            failure = TargetError(describe_failure(error, handle._item))
            failure.outcome = handle.outcome
            raise failure from None
        if handle.outcome is None:
            raise TargetError("the test never called cef_case.check(output)")
        return handle.outcome


def describe_failure(error: BaseException, item: pytest.Item) -> str:
    """The exception and its line in the test, without pytest's slow traceback."""
    line, frame = None, error.__traceback__
    while frame:
        if frame.tb_frame.f_code.co_filename == str(item.path):
            line = frame.tb_lineno
        frame = frame.tb_next
    text = describe_exception(error).removeprefix("AssertionError: ")
    return text if line is None else f"{item.path.name}:{line}: {text}"
