"""A dataset on a workflow: how each of its cases is called and scored."""

import contextlib
import traceback
from collections.abc import Callable, Mapping
from typing import Any

from pytest_cefeval.datasets.selection import Frozen, Selection
from pytest_cefeval.errors import (
    OUT_OF_FILES,
    Problems,
    StoreError,
    causes,
    describe_exception,
    is_out_of_files,
)
from pytest_cefeval.redaction import redact
from pytest_cefeval.results.keys import RunId
from pytest_cefeval.results.records import RunMetrics, RunRecord, RunStatus
from pytest_cefeval.runner.eval import Eval
from pytest_cefeval.runner.run import CutShort, Run
from pytest_cefeval.runner.timeouts import TimedOut
from pytest_cefeval.scorers.grader import Grader
from pytest_cefeval.targets.outputs import json_output
from pytest_cefeval.targets.protocol import (
    Outcome,
    RunContext,
    Target,
    TargetError,
    Unavailable,
    as_amount,
)
from pytest_cefeval.targets.workflow import Workflow
from pytest_cefeval.text import clip

MAX_ERROR_CHARACTERS = 4000
_MOST_FRAMES = 100
_REFUSALS = (401, 429, 503, 529)
_OTHER_LOOP = ("different event loop", "attached to a different loop", "Event loop is closed")
_ONE_LOOP_ADVICE = (
    "an async client was used from several event loops, as run_sync and asyncio.run do from "
    "threads; make the target `async def` and await the call, or make the client inside it"
)


def run_ids_of(selection: Selection, repeats: int) -> list[RunId]:
    """Every case has its first repeat before any has its second."""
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
        params: Mapping[str, Any],
        no_judge: bool = False,
        function: str | None = None,
        body: Target | None = None,
    ) -> None:
        self.name = name
        self.function = function
        self.params = params
        self.scope = f"workflows/{workflow.id}"
        self.cases = {case.id: case for case in selection.cases}
        self.run_ids = run_ids_of(selection, repeats)
        self._selection = selection
        self._workflow = workflow
        self._repeats = repeats
        self._timeout_ms = timeout_ms
        self._no_judge = no_judge
        self._frozen: Frozen | None = None
        self._result_fields = None
        problems = Problems()
        with problems.gather():
            self.target = body or workflow.target
        with problems.gather():
            self._result_fields = None if body else workflow.result_fields
        with problems.gather():
            self._grader = Grader.from_config(
                workflow.project,
                workflow.id,
                header_limits=selection.limits,
                result_fields=self._result_fields,
                scorers=workflow.choice.scorers,
                timeout_ms=timeout_ms,
                no_judge=no_judge,
                header_rubric=selection.rubric,
            )
            problems += self._grader.problems(selection.cases)
        problems.raise_if_any()
        self.code = {"target": self.target.code, **self._grader.scorers}
        self.warnings = [*selection.notes, *self._grader.warnings(selection.cases)]

    def settings(self) -> dict[str, Any]:
        return {
            "workflowVersion": self._workflow.version,
            "target": None if self.function else self._workflow.target_name,
            **self.target.settings(),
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
            "no_judge": self._no_judge,
        }

    def pin(self, experiment_id: str) -> Callable[[], None] | None:
        return self._workflow.pin(experiment_id)

    def close(self) -> None:
        self.target.close()

    def input_for(self, case_id: str) -> Any:
        """A copy, or a target that changes its input would change it for the next repeat."""
        return self._selection.input_for(self.cases[case_id])

    def call(self, run: Run) -> RunRecord:
        try:
            input = self.input_for(run.id.case_id)
        except StoreError as error:  # one of the case's files is out of reach
            record = self.failure(run, str(error))
            record.fault = record.error
            return record
        version = self._workflow.version
        context = RunContext(run.context_id, *run.id, run.attempt, version, dict(self.params))
        record = self._record(run, "completed")
        run.limit(self._timeout_ms / 1000)
        try:
            _fill(record, self.target.call(input, context, run), run)
        except TimedOut as timeout:
            record = self._record(run, "timeout", f"timed out after {self._timeout_ms} ms")
            record.metrics.duration_ms = self._timeout_ms
            _keep_stack(run, "It was here when it timed out:", timeout.stack)
        except BaseException as error:
            if isinstance(error, CutShort) or (isinstance(error, KeyboardInterrupt) and run.inline):
                raise
            _fill_failure(record, error, run)
        return record

    def scoring_may_wait(self, record: RunRecord) -> bool:
        return record.status == "completed" and self._grader.may_wait(self.cases[record.case_id])

    def score(self, run: Run, record: RunRecord) -> None:
        self._grader.grade(self.cases[record.case_id], record, run)

    def failure(self, run: Run, error: str) -> RunRecord:
        return self._record(run, "failed", error)

    def late_record(self, run: Run, value: Any, error: BaseException | None) -> RunRecord | None:
        outcome = error.outcome if isinstance(error, TargetError) else value
        if not isinstance(outcome, Outcome):
            return None
        record = self._record(run, "timeout", "it returned after its timeout")
        with contextlib.suppress(TargetError):
            _fill(record, outcome, run)
        record.metrics.duration_ms = as_amount(outcome.duration_ms)
        return record

    def _record(self, run: Run, status: RunStatus, error: str | None = None) -> RunRecord:
        assert self._frozen, "describe() comes first"
        pin = self._frozen.pins[run.id.case_id]
        return RunRecord(
            case_id=run.id.case_id,
            case_rev=pin.rev,
            case_sha256=pin.sha256,
            repeat=run.id.repeat,
            status=status,
            error=error,
        )


def _fill(record: RunRecord, outcome: Outcome, run: Run) -> None:
    duration_ms = as_amount(outcome.duration_ms)
    record.metrics = RunMetrics(
        duration_ms=run.latency_ms if duration_ms is None else duration_ms,
        tokens=as_amount(outcome.tokens),
        steps=as_amount(outcome.steps),
        cost=as_amount(outcome.cost),
    )
    record.output = json_output(outcome.output)


def _fill_failure(record: RunRecord, error: BaseException, run: Run) -> None:
    if isinstance(error, TargetError) and error.outcome:
        with contextlib.suppress(TargetError):
            _fill(record, error.outcome, run)
        if error.outcome.output is None:
            record.output = None
    if record.metrics.duration_ms is None:
        record.metrics.duration_ms = run.latency_ms
    record.status = "failed"
    record.error = storable(_explain(error, run))
    if is_out_of_files(error):
        record.fault = OUT_OF_FILES
    elif isinstance(error, Unavailable) or _is_refusal(error):
        record.fault = record.error


def _is_refusal(error: BaseException) -> bool:
    """From a client whose calls are not seen: SDKs' errors have the status of the reply."""
    for holder in (error, error.__cause__):
        with contextlib.suppress(Exception):  # These may be properties.
            reply = getattr(holder, "response", None)
            if any(getattr(each, "status_code", None) in _REFUSALS for each in (holder, reply)):
                return True
    return False


def _explain(error: BaseException, run: Run) -> str:
    if isinstance(error, TargetError):
        text = str(error) or type(error).__name__
    else:
        text = describe_exception(error)
        _keep_stack(run, "Traceback:", traceback.extract_tb(error.__traceback__), f"{text}\n")
    said = (str(each) for each in causes(error) if type(each) is RuntimeError)
    if any(words in message for message in said for words in _OTHER_LOOP):
        return f"{_ONE_LOOP_ADVICE}: {text}"
    return text


def _keep_stack(run: Run, title: str, frames: traceback.StackSummary, end: str = "") -> None:
    """The trace gets the user's frames, and the test's output the innermost of them."""
    ours = [at for at, frame in enumerate(frames) if "/pytest_cefeval/" in frame.filename]
    # Ours are outermost, and come again within a model call.
    calling = [at for at in ours if "/pytest_cefeval/tracing/" not in frames[at].filename]
    own = frames[max(calling, default=-1) + 1 :]
    lines = traceback.format_list([each for each in own if "/pytest_cefeval/" not in each.filename])
    heading = f"{title}\n" * bool(lines)
    run.print("".join([heading, *lines[-10:], end]))
    if lines:
        run.trace.traceback = "".join([heading, *lines[:_MOST_FRAMES], storable(end)])


def storable(text: str) -> str:
    """Redacted, bounded, and free of the lone surrogates that JSON in UTF-8 cannot hold."""
    return clip(redact(text), MAX_ERROR_CHARACTERS).encode(errors="backslashreplace").decode()
