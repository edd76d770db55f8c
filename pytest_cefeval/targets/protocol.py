"""What a dataset runs against: a function, a `WorkflowTarget`, or a URL."""

import inspect
import math
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Protocol

from pytest_cefeval.aio import Overdue, resolve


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
    """`id` is unique to this run and attempt: `eval-<experiment>-<case>-<repeat>-a<attempt>`."""

    id: str
    case_id: str
    repeat: int
    attempt: int
    workflow_version: str | None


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
    """The run failed; the message is recorded as it stands."""

    # What the run had produced before it failed, if anything.
    outcome: Outcome | None = None


class TargetTimeout(Exception):
    """The run passed its time limit."""


class Target(Protocol):
    """One with a true `keeps_time` attribute ends by itself at the limit, so needs no watching."""

    def perform(
        self, input: Any, context: RunContext, call_timeout_s: float, cancelled: threading.Event
    ) -> Outcome: ...


def _awaited(value: Any, deadline: float) -> Any:
    try:
        return resolve(value, max(0, deadline - time.monotonic()))
    except Overdue:
        raise TargetTimeout from None


def as_outcome(returned: Any) -> Outcome:
    return returned if isinstance(returned, Outcome) else Outcome(returned)


def as_amount(value: Any) -> float | None:
    """What is no amount counts as not reported: that is no reason to lose a paid output."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    if not 0 <= number < math.inf:
        return None
    return value if type(value) is int else number


class FunctionTarget:
    def __init__(self, function: Callable[..., Any]) -> None:
        """Raises TypeError if the function cannot be called with an input."""
        self.function = function
        self.keeps_time = inspect.iscoroutinefunction(function)
        try:
            signature = inspect.signature(function)
        except ValueError:  # some built-ins have none
            self._by_name = self._by_position = False
            return
        _, *others = *signature.parameters.values(), None
        second = others[0] if others else None
        context = signature.parameters.get("context")
        self._by_name = context in others and context is not None
        self._by_position = (
            second is not None
            and (
                second.kind is second.POSITIONAL_ONLY or second.kind is second.POSITIONAL_OR_KEYWORD
            )
            and (second.default is second.empty or second is context)
        )
        self._call(signature.bind, None, None)

    def _call(self, function: Callable[..., Any], input: Any, context: RunContext | None) -> Any:
        if self._by_position:
            return function(input, context)
        return function(input, context=context) if self._by_name else function(input)

    def call(self, input: Any, context: RunContext) -> Any:
        return self._call(self.function, input, context)

    def perform(
        self, input: Any, context: RunContext, call_timeout_s: float, cancelled: threading.Event
    ) -> Outcome:
        deadline = time.monotonic() + call_timeout_s
        return as_outcome(_awaited(self.call(input, context), deadline))


class ProtocolTarget:
    def __init__(self, workflow: WorkflowTarget) -> None:
        self.workflow = workflow

    def perform(
        self, input: Any, context: RunContext, call_timeout_s: float, cancelled: threading.Event
    ) -> Outcome:
        started = time.monotonic()
        deadline = started + call_timeout_s
        _awaited(self.workflow.start(input, context), deadline)
        outcome = as_outcome(_awaited(self.workflow.wait_for_end(context), deadline))
        if outcome.duration_ms is None:
            outcome = replace(outcome, duration_ms=(time.monotonic() - started) * 1000)
        try:
            reported = _awaited(self.workflow.metrics(context), deadline)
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
