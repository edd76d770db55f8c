"""What the runner needs from a dataset or a suite."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pytest_cefeval.cases import Case
from pytest_cefeval.redaction import redact_json
from pytest_cefeval.results.keys import RunId
from pytest_cefeval.results.records import Identity, RunRecord
from pytest_cefeval.runner.run import Run


class Provider(NamedTuple):
    """Who serves a cell's model, and how many cells it may serve at once."""

    name: str
    width: int


class Eval(ABC):
    """What one experiment runs: a dataset on a variant of a workflow, or a suite.

    Making one writes nothing and calls nothing.
    """

    # The dataset or suite.
    name: str
    # `workflows/<workflow>` or `tasks/<task>`.
    scope: str
    # The `cef_case` test function that is the workflow, if one is.
    function: str | None = None
    # The variant.
    params: Mapping[str, Any] = {}
    # Every case has its first repeat before any has its second.
    run_ids: Sequence[RunId]
    cases: Mapping[str, Case]
    # Shown to the user before the run.
    warnings: Sequence[str] = ()
    # The user's functions and objects that decide the answers, each under the name of its role.
    code: Mapping[str, Any] = {}
    # Where its cases are. A resume stays on those that it began with, whatever is there now.
    data_paths: Sequence[Path] = ()

    @property
    def public_params(self) -> dict[str, Any]:
        """As they are stored and shown."""
        return dict(redact_json(dict(self.params)))

    @property
    def grid(self) -> tuple[str, str, str | None]:
        """What it has in common with the other variants."""
        return self.scope, self.name, self.function

    @property
    def identity(self) -> Identity:
        """What it shares with the experiments that it can resume, or be compared with."""
        return Identity.of(self.name, self.function, self.public_params)

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """What a resume must not change, as JSON values."""

    @abstractmethod
    def describe(self, experiment_id: str) -> dict[str, Any]:
        """Its own fields of a new `Experiment`. May write to the store."""

    @abstractmethod
    def call(self, run: Run) -> RunRecord:
        """The step that is paid for: an output or an error, and what it took, not yet scored."""

    @abstractmethod
    def score(self, run: Run, record: RunRecord) -> None:
        """Fill in the scores and the verdict of a new record, or of one from the store."""

    @abstractmethod
    def failure(self, run: Run, error: str) -> RunRecord:
        """The record of a run that could not be called at all."""

    def scoring_may_wait(self, record: RunRecord) -> bool:
        """Whether scoring could take long enough for the record to need saving first."""
        return False

    def late_record(self, run: Run, value: Any, error: BaseException | None) -> RunRecord | None:
        """What a call had cost that returned or raised after its timeout, if it says."""
        return None

    def provider(self, run_id: RunId) -> Provider | None:
        """None for runs that share the `concurrency` limit."""
        return None

    def pin(self, experiment_id: str) -> Callable[[], None] | None:
        """Send the experiment's calls to the right version. Returns what undoes that, if needed."""
        return None

    def close(self) -> None:  # noqa: B027
        """Free what the calls have built up."""
