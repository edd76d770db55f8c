"""A dataset on a workflow version, as run_ids of work."""

import contextlib
import functools
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any, cast

from pydantic_core import from_json, to_json

from pytest_cefeval.clock import elapsed_ms
from pytest_cefeval.datasets.selection import Frozen, Selection
from pytest_cefeval.errors import Problems, describe_exception
from pytest_cefeval.results.keys import RunId
from pytest_cefeval.results.records import RunMetrics, RunRecord, RunStatus
from pytest_cefeval.runner.eval import Call, CutShort, Eval
from pytest_cefeval.runner.run import current_job
from pytest_cefeval.scorers.grader import Grader
from pytest_cefeval.targets.outputs import json_output
from pytest_cefeval.targets.protocol import (
    FunctionTarget,
    Outcome,
    RunContext,
    Target,
    TargetError,
    TargetTimeout,
    as_amount,
    as_outcome,
)
from pytest_cefeval.targets.workflow import Workflow
from pytest_cefeval.text import clip

MAX_ERROR_CHARACTERS = 4000


def run_ids_of(selection: Selection, repeats: int) -> list[RunId]:
    return [RunId(case.id, repeat) for repeat in range(1, repeats + 1) for case in selection.cases]


class DatasetEval(Eval):
    """`body` stands in for the workflow's target when the test function `function` is the work."""

    def __init__(
        self,
        name: str,
        selection: Selection,
        workflow: Workflow,
        *,
        repeats: int,
        timeout_ms: int,
        function: str | None = None,
        body: Target | None = None,
    ) -> None:
        self.name, self.function, self.scope = name, function, f"workflows/{workflow.id}"
        self.cases = {case.id: case for case in selection.cases}
        self.run_ids = run_ids_of(selection, repeats)
        self._selection, self._workflow = selection, workflow
        self._repeats, self._timeout_ms, self._limit_s = repeats, timeout_ms, timeout_ms / 1000
        self._frozen: Frozen | None = None
        problems, result_fields = Problems(), None
        with problems.gather():
            self.target = body or workflow.target
        with problems.gather():
            result_fields = None if body else workflow.result_fields
        with problems.gather():
            self._grader = Grader.from_config(
                workflow.project,
                workflow.id,
                header_limits=selection.limits,
                result_fields=result_fields,
                scorers=workflow.choice.scorers,
                timeout_ms=max(timeout_ms, workflow.project.config.timeout_ms),
            )
            problems += self._grader.problems(selection.cases)
        problems.raise_if_any()
        self._result_fields = result_fields
        self.warnings = [*selection.notes, *self._grader.warnings(selection.cases)]

    @property
    def fits_on_loop(self) -> bool:
        is_async = isinstance(self.target, FunctionTarget) and self.target.keeps_time
        return is_async and not self._grader.may_wait(self.cases.values())

    def settings(self) -> dict[str, Any]:
        return {
            "workflowVersion": self._workflow.version,
            "target": None if self.function else self._workflow.target_name,
            **getattr(self.target, "settings", {}),
            "repeats": self._repeats,
            "scorers": list(self._grader.names),
            "resultFields": self._result_fields,
        }

    def describe(self, experiment_id: str) -> dict[str, Any]:
        self._frozen = frozen = self._selection.freeze(experiment_id)
        return {
            "workflow_id": self._workflow.id,
            "dataset": self.name,
            "dataset_version": frozen.version,
            "drafts": frozen.drafts,
            "omitted": frozen.omitted,
            "workflow_version": self._workflow.version,
            "live": self._workflow.live,
            "result_fields": self._result_fields,
            "repeats": self._repeats,
        }

    def route(self, experiment_id: str) -> Callable[[], None] | None:
        return self._workflow.pin(experiment_id)

    def close(self) -> None:
        if close := getattr(self.target, "close", None):
            close()

    def failure(self, run_id: RunId, error: str) -> RunRecord:
        return self._graded(self._record(run_id, "failed", error))

    def execute(self, call: Call) -> RunRecord:
        if getattr(self.target, "keeps_time", False):
            record = self._perform(call)
        else:
            late = functools.partial(self._late, call.run_id)
            record = call.within(self._limit_s, lambda: self._perform(call), late)
        return self._graded(record, call.cancelled)

    async def execute_on_loop(self, call: Call) -> RunRecord:
        late = functools.partial(self._late, call.run_id)
        record = await call.within_on_loop(self._limit_s, self._perform_on_loop(call), late)
        return self._graded(record)

    def _arguments(self, call: Call) -> tuple[Any, RunContext]:
        # A copy, or a target that changes its input would change it for the next repeat.
        input = from_json(to_json(self.cases[call.run_id.case_id].input))
        return input, RunContext(call.context, *call.run_id, call.attempt, self._workflow.version)

    def _perform(self, call: Call) -> RunRecord:
        arguments, record = self._arguments(call), self._record(call.run_id, "completed")
        started = time.perf_counter()
        try:
            _fill(record, self.target.perform(*arguments, self._limit_s, call.cancelled), started)
        except TargetTimeout:
            return self._timed_out(call.run_id)
        except BaseException as error:
            on_main_thread = threading.current_thread() is threading.main_thread()
            if isinstance(error, CutShort) or (
                isinstance(error, KeyboardInterrupt) and on_main_thread
            ):
                raise
            _fill_failure(record, error, started)
        return record

    async def _perform_on_loop(self, call: Call) -> RunRecord:
        arguments, record = self._arguments(call), self._record(call.run_id, "completed")
        target, started = cast(FunctionTarget, self.target), time.perf_counter()
        try:
            _fill(record, as_outcome(await target.call(*arguments)), started)
        except BaseException as error:
            _fill_failure(record, error, started)
        return record

    def _timed_out(self, run_id: RunId) -> RunRecord:
        record = self._record(run_id, "timeout", f"timed out after {self._timeout_ms} ms")
        record.metrics.duration_ms = self._timeout_ms
        return record

    def _late(self, run_id: RunId) -> RunRecord:
        """Stands in for all of `execute`, which never returns, and so is graded here."""
        return self._graded(self._timed_out(run_id))

    def _record(self, run_id: RunId, status: RunStatus, error: str | None = None) -> RunRecord:
        assert self._frozen, "describe() comes first"
        pin = self._frozen.pins[run_id.case_id]
        return RunRecord(
            case_id=run_id.case_id,
            case_rev=pin.rev,
            case_sha256=pin.sha256,
            repeat=run_id.repeat,
            status=status,
            error=error,
        )

    def _graded(self, record: RunRecord, cancelled: threading.Event | None = None) -> RunRecord:
        self._grader.grade(self.cases[record.case_id], record, cancelled)
        return record


def _fill(record: RunRecord, outcome: Outcome, started: float) -> None:
    record.metrics = _metrics(outcome, elapsed_ms(started))
    record.output = json_output(outcome.output)


def _fill_failure(record: RunRecord, error: BaseException, started: float) -> None:
    if isinstance(error, TargetError) and error.outcome:
        with contextlib.suppress(TargetError):
            _fill(record, error.outcome, started)
        if error.outcome.output is None:
            record.output = None
    if record.metrics.duration_ms is None:
        record.metrics.duration_ms = elapsed_ms(started)
    record.status, record.error = "failed", _explain(error)


def _explain(error: BaseException) -> str:
    if isinstance(error, TargetError):
        text = str(error)
    else:
        text = describe_exception(error)
        if job := current_job.get():
            frames = traceback.extract_tb(error.__traceback__)
            own = [frame for frame in frames if "/pytest_cefeval/" not in frame.filename]
            job.print("".join(["Traceback:\n", *traceback.format_list(own[-10:]), text, "\n"]))
    return storable(text)


def storable(text: str) -> str:
    """Bounded, and free of the lone surrogates that JSON in UTF-8 cannot hold."""
    return clip(text, MAX_ERROR_CHARACTERS).encode(errors="backslashreplace").decode()


def _metrics(outcome: Outcome, measured_ms: float) -> RunMetrics:
    reported = (outcome.duration_ms, outcome.tokens, outcome.steps, outcome.cost)
    duration_ms, *used = [None if value is None else as_amount(value) for value in reported]
    return RunMetrics(measured_ms if duration_ms is None else duration_ms, *used)
