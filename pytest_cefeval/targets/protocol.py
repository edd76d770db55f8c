"""What a dataset runs against, and the two kinds that are Python: functions and WorkflowTargets."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Protocol

from pytest_cefeval.runner.run import Run


@dataclass(slots=True)
class Outcome:
    """An output with what it took to produce. `cost` is in US dollars."""

    output: Any
    _: KW_ONLY
    tokens: int | None = None
    steps: int | None = None
    cost: float | None = None
    # Replaces the measured time, for a target that knows better.
    duration_ms: float | None = None


@dataclass(slots=True, frozen=True)
class RunContext:
    """Tells a target which run it is serving, and with which `params` of a variant.

    `id` is unique to this run and attempt: `eval-<experiment>-<case>-<repeat>-a<attempt>`.
    """

    id: str
    case_id: str
    repeat: int
    attempt: int
    workflow_version: str | None
    params: Mapping[str, Any] = field(default_factory=dict, hash=False)


class WorkflowTarget(Protocol):
    """A workflow that is started, then awaited. Any method may be async.

    An optional `pin_version(version, context_prefix)` routes the contexts with that prefix to a
    version that is not live, and returns a function that undoes it.
    """

    def start(self, input: Any, context: RunContext) -> Any:
        """Start a run in `context.id`."""

    def wait_for_end(self, context: RunContext) -> Any:
        """The run's output, once it has ended. Raise if it failed."""

    def metrics(self, context: RunContext) -> Any:
        """A mapping with any of `tokens`, `steps`, `cost` and `durationMs`, or None."""


class TargetError(Exception):
    """Raise it to fail a run with this message. `outcome` says what the run had cost by then."""

    def __init__(self, message: str = "", *, outcome: Outcome | None = None) -> None:
        super().__init__(message)
        self.outcome = outcome


class Unavailable(TargetError):
    """Raise it when a run cannot be measured, say because the provider is down.

    The run is then a fault, not a miss, and a resume calls it again.
    """


class Target(Protocol):
    """What every kind of target looks like to a run. Each kind inherits the defaults."""

    # Routes a prefix of context ids to a version, and returns what undoes that.
    pin_version: Callable[[str | None, str], Any] | None = None

    # The user's function or object, if the target is Python.
    code: Any = None

    def call(self, input: Any, context: RunContext, run: Run) -> Outcome:
        """Produce the output, within `run.deadline`. Users' code goes through `run.invoke`."""

    def settings(self) -> dict[str, Any]:
        """What a resume must not change, besides the target's name."""
        return {}

    def close(self) -> None:
        """Free what the calls have built up."""
        return


def as_outcome(returned: Any) -> Outcome:
    """What a target returned, with or without its figures."""
    return returned if isinstance(returned, Outcome) else Outcome(returned)


def as_amount(value: Any) -> float | None:
    """What is no amount counts as not reported: that is no reason to lose a paid output."""
    if value is None:
        return None
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    if not 0 <= number < math.inf:
        return None
    return value if type(value) is int else number


class FunctionTarget(Target):
    """A sync or async function of `(input)` or `(input, context)`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        """Raises TypeError if the function cannot be called with an input."""
        self.code = function
        try:
            signature = inspect.signature(function)
        except ValueError:  # some built-ins have none
            self._by_name = self._by_position = False
            return
        others = list(signature.parameters.values())[1:]
        context = signature.parameters.get("context")
        self._by_name = context in others
        self._by_position = any(
            second.kind in (second.POSITIONAL_ONLY, second.POSITIONAL_OR_KEYWORD)
            and (second.default is second.empty or second is context)
            for second in others[:1]
        )
        self._pass(signature.bind, input=None, context=None)

    def _pass(self, to: Callable[..., Any], *first: Any, input: Any, context: Any) -> Any:
        if self._by_position:
            return to(*first, input, context)
        return to(*first, input, context=context) if self._by_name else to(*first, input)

    def call(self, input: Any, context: RunContext, run: Run) -> Outcome:
        """Call the function."""
        return as_outcome(self._pass(run.invoke, self.code, input=input, context=context))


class HostedTarget(Target):
    """A user's `WorkflowTarget`."""

    def __init__(self, workflow: WorkflowTarget) -> None:
        self.code = self._workflow = workflow
        self.pin_version = getattr(workflow, "pin_version", None)

    def call(self, input: Any, context: RunContext, run: Run) -> Outcome:
        """Start the run, wait for its end, and ask what it took."""
        run.invoke(self._workflow.start, input, context)
        outcome = as_outcome(run.invoke(self._workflow.wait_for_end, context))
        if outcome.duration_ms is None:
            outcome = replace(outcome, duration_ms=run.latency_ms)
        try:
            reported = run.invoke(self._workflow.metrics, context)
        except Exception:  # the output is paid for, so it stands without its metrics
            return outcome
        if not isinstance(reported, Mapping):
            reported = {name: getattr(reported, name, None) for name in _METRICS}
        known = {_METRICS[key]: value for key, value in reported.items() if key in _METRICS}
        return replace(outcome, **{key: value for key, value in known.items() if value is not None})


_METRICS = {
    "tokens": "tokens",
    "steps": "steps",
    "cost": "cost",
    "duration_ms": "duration_ms",
    "durationMs": "duration_ms",
}
