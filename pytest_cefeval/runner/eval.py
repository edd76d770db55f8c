"""What the runner needs from a dataset or a suite."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from pytest_cefeval.cases import Case
from pytest_cefeval.results.keys import RunId
from pytest_cefeval.results.records import RunRecord

T = TypeVar("T")


@dataclass(frozen=True)
class Provider:
    """Who serves a cell's model, and how many cells it may serve at once."""

    name: str
    width: int


class Call(Protocol):
    """One run_id being run."""

    run_id: RunId
    experiment_id: str
    attempt: int
    context: str
    # Set when the run is being stopped: end child processes, then raise `CutShort`.
    cancelled: threading.Event
    # Whether other cells may be using the same provider at the same time.
    contended: bool

    def attach(self, name: str, data: bytes) -> None:
        """Keep a file with the experiment, at `artifacts/<name>`."""

    def within(self, seconds: float, work: Callable[[], T], late: Callable[[], RunRecord]) -> T:
        """Do `work`. If it overruns, `late()` becomes the record and this never returns."""

    async def within_on_loop(
        self, seconds: float, work: Awaitable[T], late: Callable[[], RunRecord]
    ) -> T:
        """The same, for `execute_on_loop`."""


class CutShort(BaseException):
    """The run_id was stopped before it had a result. `record` holds what it had cost by then."""

    def __init__(self, record: RunRecord | None = None) -> None:
        super().__init__()
        self.record = record


class Eval(ABC):
    """A dataset on a workflow version, or a suite. Making one writes nothing and calls nothing."""

    # The dataset or suite.
    name: str
    # `workflows/<workflow>` or `tasks/<task>`.
    scope: str
    # The `cef_case` test function that is the workflow, if one is.
    function: str | None = None
    # Repeat-major.
    run_ids: Sequence[RunId]
    cases: Mapping[str, Case]
    # Shown to the user before the run.
    warnings: Sequence[str] = ()

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """What a resume must not change, as JSON values."""

    @abstractmethod
    def describe(self, experiment_id: str) -> dict[str, Any]:
        """The subject's fields of a new `Experiment`. May write to the store."""

    @abstractmethod
    def execute(self, call: Call) -> RunRecord:
        """Run and score one run_id. The runner fills in the record's attempt, context and times."""

    @property
    def fits_on_loop(self) -> bool:
        """Whether a run_id can be run and scored without blocking."""
        return False

    async def execute_on_loop(self, call: Call) -> RunRecord:
        """`execute`, for a subject that fits on the event loop."""
        raise NotImplementedError

    def failure(self, run_id: RunId, error: str) -> RunRecord:
        """The record of a run_id that could not be run at all."""
        return RunRecord(
            case_id=run_id.case_id, repeat=run_id.repeat, status="failed", error=error, passed=False
        )

    def provider(self, run_id: RunId) -> Provider | None:
        """None for run_ids that share the `concurrency` limit."""
        return None

    def route(self, experiment_id: str) -> Callable[[], None] | None:
        """Send the experiment's calls to the right version. Returns what undoes that, if needed."""
        return None

    def close(self) -> None:  # noqa: B027
        """Free what `execute` has built up."""
