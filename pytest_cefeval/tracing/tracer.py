"""What the model calls of a session share, and what one run has seen of its own."""

import contextlib
import functools
import math
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

from pytest_cefeval.config import PriceConfig
from pytest_cefeval.results.traces import ModelCall, Trace, encode_call
from pytest_cefeval.tracing.pacing import FIRST_WIDTH, Pacer
from pytest_cefeval.tracing.replay import Replies, ReplyLog
from pytest_cefeval.tracing.width import Width

if TYPE_CHECKING:
    from pytest_cefeval.tracing.apis import Request
    from pytest_cefeval.tracing.gate import Gate

Step = Literal["call", "score"]


class Clock(Protocol):
    """What counts a run's latency, and its time to the timeout."""

    def paused(self) -> AbstractContextManager[object]:
        """Stand still meanwhile."""

    def give_back(self, seconds: float) -> None:
        """Time that has passed is not to count after all."""


class Stray(NamedTuple):
    """A call from a thread that does not say whose it is."""

    cost: float | None
    # False if no target was at work, so that it must be a scorer's.
    may_be_a_targets: bool


class Refused(NamedTuple):
    """Why a call got no answer, for a reason that says nothing about its sender."""

    reason: str
    # Whether every other call will be refused too.
    is_shut_out: bool = False


class Tracer:
    """The prices, and a gate for each provider, that all the runs of a session use."""

    def __init__(
        self,
        prices: Mapping[str, PriceConfig] | None = None,
        *,
        keeps_messages: bool = True,
        offline: bool = False,
        first_width: int = FIRST_WIDTH,
        timeout_s: float = math.inf,
        sharers: int = 1,
        check_budget: Callable[[float], str | None] | None = None,
    ) -> None:
        self.prices = prices or {}
        self.keeps_messages = keeps_messages
        self.offline = offline
        self._check_budget = check_budget
        self._new_pacer = functools.partial(Pacer, first_width, timeout_s, sharers)
        self._gates: dict[tuple[str, str], Gate] = {}
        self._lock = threading.Lock()
        # Those in flight, and the one that has the main thread, if any does.
        self.runs: set[RunTracer] = set()
        self.inline_run: RunTracer | None = None
        self._strays: list[Stray] = []
        self.has_strays = False

    @property
    def waiting(self) -> int:
        """How many runs are waiting for a provider to take their call."""
        return sum(run.is_waiting for run in self.runs.copy())

    def why_overspent(self) -> str | None:
        """Why no more calls may be sent, given what the runs in flight have spent."""
        check = self._check_budget
        return check(sum(run.spent for run in self.runs.copy())) if check else None

    def gate(self, origin: str, model: str | None) -> "Gate":
        """Providers set their limits for each model. `model` is None for an HTTP target."""
        from pytest_cefeval.tracing.gate import Gate

        with self._lock:
            if (key := (origin, model or "")) not in self._gates:
                self._gates[key] = Gate(self._new_pacer())
            return self._gates[key]

    def note_stray(self, call: ModelCall) -> None:
        """A stray call was paid for."""
        stray = Stray(call.cost, any(run.step == "call" for run in self.runs.copy()))
        with self._lock:
            self._strays.append(stray)
            self.has_strays = True

    def take_strays(self) -> list[Stray]:
        """Those that were answered since this was last asked."""
        with self._lock:
            strays = self._strays
            self._strays = []
        return strays


class RunTracer:
    """Keeps one run's model calls, from whichever threads and tasks it makes them."""

    def __init__(self, tracer: Tracer, cancelled: threading.Event | None = None) -> None:
        self.tracer = tracer
        self.width: Width | None = None
        self.clock: Clock | None = None
        self.step: Step = "call"
        self.log: ReplyLog | None = None
        # Those of this step that were seen here, and those of them that a recording answered.
        self.seen: list[ModelCall] = []
        self.replayed: list[ModelCall] = []
        # Set if the last call that ended was refused.
        self.last_refused: Refused | None = None
        # By request, those that were refused and not answered later.
        self.refused: dict[str, Refused] = {}
        # Set for good, once this step cannot be a measurement.
        self.fault: Refused | None = None
        # What ends each call that is in flight.
        self.open_calls: set[Callable[[], None]] = set()
        # On the replies that it has had, in US dollars.
        self.spent = 0.0
        self.is_over = False
        self._is_abandoned = False
        self._cancelled = cancelled
        self._paid: list[ModelCall] = []
        self._on_late: Callable[[ModelCall], None] | None = None
        self._lock = threading.Lock()
        self._waits = 0
        self._last_turns: list[Any] = []
        self._last_params: dict[str, Any] | None = None

    @functools.cached_property
    def trace(self) -> Trace:
        """Made only for a run that needs one."""
        return Trace()

    @property
    def has_trace(self) -> bool:
        """Whether there is anything in it."""
        return "trace" in vars(self) and bool(self.trace.calls or self.trace.traceback)

    @functools.cached_property
    def replies(self) -> Replies:
        """The recorded calls that may answer this run's."""
        return Replies()

    @property
    def has_ended(self) -> bool:
        """Whether nobody is waiting for what this run's code does any more."""
        return self._is_abandoned or bool(self._cancelled and self._cancelled.is_set())

    @property
    def is_waiting(self) -> bool:
        """Whether a call is waiting for its provider."""
        return self._waits > 0

    def begin_step(self, step: Step) -> None:
        """Calls are this step's from now on."""
        if self.width and (self.step, step) == ("call", "score"):
            self.width.count_scoring(+1)
        self.step = step
        self.seen = []
        self.replayed = []
        self.refused = {}
        self._last_turns = []
        self._last_params = self.last_refused = self.fault = None

    def begin(self, request: "Request") -> ModelCall:
        """Add a call to the trace, with what is new in its request."""
        from pytest_cefeval.tracing.apis import read_messages

        call = ModelCall(step=self.step, model=request.model, request_sha256=request.sha256)
        with self._lock:
            turns, known = request.turns, len(self._last_turns)
            call.continues = 0 < known < len(turns) and turns[:known] == self._last_turns
            call.input = read_messages(turns[known:] if call.continues else turns)
            if call.continues:  # The last reply is sent back, and the trace has it already.
                echoed = len(self.trace.calls[-1].output)
                if all(message.role == "assistant" for message in call.input[:echoed]):
                    del call.input[:echoed]
            if request.params != self._last_params:
                call.params = self._last_params = request.params
            self._last_turns = turns
            self.trace.calls.append(call)
            self.seen.append(call)
        return call

    def take_recorded(self, call: ModelCall) -> ModelCall | None:
        """The recorded call that answers `call`, which takes its place if the trace has it."""
        with self._lock:
            if before := self.replies.take(call.request_sha256):
                self.trace.calls[:] = [each for each in self.trace.calls if each is not before]
                self.replayed.append(call)
        return before

    def note_end(self, request_sha256: str, refused: Refused | None = None) -> None:
        """A call has ended: refused, or else with a reply or an error of its own making."""
        self.last_refused = refused
        if refused:
            self.refused[request_sha256] = refused
        else:
            self.refused.pop(request_sha256, None)

    def note_fault(self, refused: Refused | None) -> None:
        """Whatever follows, this step is no measurement."""
        self.fault = self.fault or refused

    def note_reply(self, call: ModelCall) -> None:
        """Keep a call that was paid for, before its sender sees the reply."""
        if self.log and not self.is_over:
            self.log.append(encode_call(call, with_messages=self.tracer.keeps_messages))
        self.note_paid(call)

    def note_paid(self, call: ModelCall) -> None:
        """A call that no record counts yet."""
        with self._lock:
            self.spent += call.cost or 0
            if (on_late := self._on_late) is None:
                self._paid.append(call)
        if on_late:
            on_late(call)

    def take_paid(self) -> list[ModelCall]:
        """The calls that were paid for since this was last asked."""
        with self._lock:
            paid = self._paid
            self._paid = []
        return paid

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        """While any call waits for its provider, time counts as neither latency nor timeout."""
        with self._lock:
            self._waits += 1
        try:
            with self.paused():
                yield
        finally:
            with self._lock:
                self._waits -= 1

    def paused(self) -> AbstractContextManager[object]:
        """For time that is not the run's own."""
        return self.clock.paused() if self.clock else contextlib.nullcontext()

    def end_open_calls(self) -> None:
        """Close the books on streams that were left unread, and on calls that had no reply."""
        for end in self.open_calls.copy():
            end()

    def abandon(self) -> None:
        """From now on, nothing that this run left running may send a model call."""
        self._is_abandoned = True

    def close(self, on_late: Callable[[ModelCall], None] = lambda call: None) -> None:
        """The run is over. `on_late` hears of each reply that comes all the same."""
        self.end_open_calls()
        with self._lock:
            if self.width and self.step == "score" and not self.is_over:
                self.width.count_scoring(-1)
            self.is_over = True
            self._on_late = on_late


class _StrayTracer(RunTracer):
    """For one stray call. Any run in flight may be the one that a refusal of it spoils."""

    def note_paid(self, call: ModelCall) -> None:
        self.tracer.note_stray(call)

    def note_end(self, request_sha256: str, refused: Refused | None = None) -> None:
        self.note_fault(refused)

    def note_fault(self, refused: Refused | None) -> None:
        for run in self.tracer.runs.copy():
            run.note_fault(refused)


# The run whose code this is.
current_tracer: ContextVar[RunTracer | None] = ContextVar("current_tracer", default=None)
# Those whose calls are being seen. Sessions may be nested, as when a test calls `run_experiment`.
watched: list[Tracer] = []
# A child has no way to tell its parent of a call, or to hear that a gate has room.
os.register_at_fork(after_in_child=watched.clear)


def tracer_of_caller() -> RunTracer | None:
    """Whose a model call is that is made here; None if it has nothing to do with an eval."""
    if not watched:
        return None
    tracer, run = watched[-1], current_tracer.get()
    # A task that a run has started, and that outlives it, may be serving later runs.
    if run and (run.has_ended or not run.is_over):
        return run
    if threading.current_thread() is threading.main_thread():
        return tracer.inline_run  # or else it runs an ordinary test
    # A thread that a target makes inherits no context.
    return _StrayTracer(tracer) if tracer.runs else None
