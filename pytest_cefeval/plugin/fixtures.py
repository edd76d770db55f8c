"""The values of the `cef_run` and `cef_case` fixtures, and a test's body as a target."""

import contextlib
import copy
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import pytest

from pytest_cefeval.cases import Case
from pytest_cefeval.commands.dataset_eval import DatasetEval
from pytest_cefeval.errors import describe_exception
from pytest_cefeval.plugin.nodes import SPEC, RunSpec
from pytest_cefeval.results.records import RunMetrics, RunRecord
from pytest_cefeval.results.traces import Trace, known_tool_calls
from pytest_cefeval.runner.run import CutShort, Run
from pytest_cefeval.runner.timeouts import TimedOut
from pytest_cefeval.scoring.fields import TOOLS_UNKNOWN
from pytest_cefeval.scoring.score import Score
from pytest_cefeval.targets.outputs import json_output
from pytest_cefeval.targets.protocol import (
    Outcome,
    RunContext,
    Target,
    TargetError,
    Unavailable,
    as_outcome,
)

# What ends a test with no verdict on the output.
NO_VERDICT = (pytest.skip.Exception, pytest.xfail.Exception, pytest.exit.Exception)
# Waits for an item's run, and gives its whole record.
WHOLE_RECORD = pytest.StashKey[Callable[[pytest.Item], RunRecord]]()
# The same, for its trace.
STORED_TRACE = pytest.StashKey[Callable[[pytest.Item], Trace]]()


class _CaseFixture:
    """`id` is the case's, and `repeat` counts from 1."""

    def __init__(self, request: pytest.FixtureRequest) -> None:
        if SPEC not in request.node.stash:
            mark = '@pytest.mark.cef_dataset("name")'
            pytest.fail(f"{request.fixturename} needs a mark, such as {mark}", pytrace=False)
        self._item: pytest.Item = request.node
        self._spec: RunSpec = self._item.stash[SPEC]
        self.id, self.repeat = self._spec.run_id

    @cached_property
    def case(self) -> Case:
        """A copy, so that a test cannot change what is expected."""
        assert self._spec.eval
        return copy.deepcopy(self._spec.eval.cases[self.id])

    @cached_property
    def input(self) -> Any:
        """What the target is given, with the path of each file that the case names."""
        eval = self._spec.eval
        return eval.input_for(self.id) if isinstance(eval, DatasetEval) else self.case.input

    @property
    def expected(self) -> dict[str, Any] | None:
        """The case's expectations, by field."""
        return self.case.expected

    @property
    def params(self) -> dict[str, Any]:
        """The parameters of the variant that is being run."""
        return dict(self._spec.variant.params)

    def __repr__(self) -> str:
        return repr(self._spec)


class CefRun(_CaseFixture):
    """A finished run of a case or cell. The test's assertions on it count as one more score."""

    @cached_property
    def record(self) -> RunRecord:
        """All that is stored about the run."""
        return self._item.config.stash[WHOLE_RECORD](self._item)

    @property
    def output(self) -> Any:
        """What the target returned, as JSON values."""
        return self.record.output

    @property
    def status(self) -> str:
        """`completed`, `failed` or `timeout`."""
        return self.record.status

    @property
    def passed(self) -> bool | None:
        """Whether all its scores passed; None if it has none with a verdict."""
        return self.record.passed

    @property
    def scores(self) -> list[Score]:
        """From the matchers, scorers, judge and limits."""
        return self.record.scores

    @property
    def metrics(self) -> RunMetrics:
        """Its duration, tokens, steps and cost."""
        return self.record.metrics

    @cached_property
    def trace(self) -> Trace:
        """The model calls that it was seen to make."""
        return self._item.config.stash[STORED_TRACE](self._item)

    @property
    def tool_calls(self) -> list[dict[str, Any]]:
        """The `name` and `arguments` of each tool call. Raises `Unavailable` if unknown."""
        if (calls := known_tool_calls(self.record, self.trace)) is None:
            raise Unavailable(TOOLS_UNKNOWN)
        return calls


class CefCase(_CaseFixture):
    """A case for the test's body to run. `context` is what a target function would be given."""

    # These are set just before the body runs.
    context: RunContext
    _run: Run | None = None
    _outcome: Outcome | None = None

    def check(self, output: Any) -> None:
        """Hand in the output, or an `Outcome`. It is scored when the body ends."""
        if self._outcome is not None:
            raise TargetError("cef_case.check was called twice; a run has one output")
        outcome = as_outcome(output)
        if self._run:
            if outcome.duration_ms is None:
                outcome = replace(outcome, duration_ms=self._run.latency_ms)
            if asyncio := sys.modules.get("asyncio"):
                with contextlib.suppress(RuntimeError):
                    self._run.loop = asyncio.get_running_loop()
        self._outcome = outcome  # so that its cost is kept even if the output cannot be
        self._outcome = replace(outcome, output=json_output(outcome.output))


class BodyTarget(Target):
    """The body of whichever `cef_case` test is running."""

    fixture: CefCase
    body: Callable[[], None]
    raised: BaseException | None = None

    def call(self, input: Any, context: RunContext, run: Run) -> Outcome:
        fixture = self.fixture
        fixture.context = context
        fixture._run = run
        try:
            run.invoke(self.body)
        except TimedOut:
            raise
        except (Exception, SystemExit, pytest.fail.Exception, *NO_VERDICT) as error:
            self.raised = error
            if isinstance(error, NO_VERDICT):
                raise CutShort from None
            kind = type(error) if type(error) is Unavailable else TargetError
            outcome = fixture._outcome or getattr(error, "outcome", None)
            outcome = outcome if isinstance(outcome, Outcome) else None
            raise kind(describe_failure(error, fixture._item), outcome=outcome) from error
        if fixture._outcome is None:
            raise TargetError("the test never called cef_case.check(output)")
        return fixture._outcome


def describe_failure(error: BaseException, item: pytest.Item) -> str:
    """The exception and its line in the test, without pytest's slow traceback."""
    line, frame = None, error.__traceback__
    while frame:
        if frame.tb_frame.f_code.co_filename == str(item.path):
            line = frame.tb_lineno
        frame = frame.tb_next
    text = describe_exception(error).removeprefix("AssertionError: ")
    return text if line is None else f"{item.path.name}:{line}: {text}"
