"""What the model calls of a session share, and what those of one run add up to."""

import contextlib
import functools
import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from datetime import datetime
from typing import Any, Literal

from pytest_cefeval.config import PriceConfig
from pytest_cefeval.results.traces import ModelCall, Trace, encode_call
from pytest_cefeval.tracing.apis import Request, read_messages
from pytest_cefeval.tracing.gate import Gate, Width
from pytest_cefeval.tracing.pacing import FIRST_WIDTH, Pacer
from pytest_cefeval.tracing.pricing import Prices, load_table
from pytest_cefeval.tracing.replay import Replies, ReplyLog

Step = Literal["call", "score"]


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
    ) -> None:
        self.prices = Prices(prices or {})
        self.keeps_messages = keeps_messages
        self.offline = offline
        self._new_pacer = functools.partial(Pacer, first_width, timeout_s, sharers)
        self._gates: dict[tuple[str, str], Gate] = {}
        self._lock = threading.Lock()
        self.runs: set[RunTracer] = set()
        self._strays: list[ModelCall] = []

    def gate(self, origin: str, model: str | None) -> Gate:
        """Providers set their limits for each model. `model` is None for an HTTP target."""
        with self._lock:
            if not self._gates and model is not None:
                # Slow, and not needed until the first reply.
                threading.Thread(target=load_table, name="cefeval-prices").start()
            if (key := (origin, model or "")) not in self._gates:
                self._gates[key] = Gate(self._new_pacer())
            return self._gates[key]

    def for_stray_call(self) -> "RunTracer":
        """For a call from a thread that a target made, which does not say whose it is."""

        def note(call: ModelCall) -> None:
            with self._lock:
                self._strays.append(ModelCall(cost=call.cost))

        return RunTracer(self, on_reply=note)

    def take_strays(self) -> list[ModelCall]:
        """The stray calls that were answered since this was last asked, with their costs alone."""
        with self._lock:
            strays = self._strays
            self._strays = []
        return strays


class RunTracer:
    """Keeps one run's model calls, from whichever threads and tasks it makes them."""

    def __init__(
        self,
        tracer: Tracer,
        *,
        width: Width | None = None,
        paused: Callable[[], AbstractContextManager[object]] = contextlib.nullcontext,
        cancelled: threading.Event | None = None,
        on_reply: Callable[[ModelCall], None] = lambda call: None,
    ) -> None:
        """`paused` stops the run's clock. `on_reply` hears of each call that was paid for."""
        self.tracer = tracer
        self.width = width or Width()
        self.on_reply = on_reply
        self.trace = Trace()
        self.step: Step = "call"
        self.replies = Replies()
        self.log: ReplyLog | None = None
        # Why the last call that ended was refused, and whether every other call will be.
        self.refusal: str | None = None
        self.is_shut_out = False
        # Why the first call that could not be answered offline was not recorded.
        self.unrecorded: str | None = None
        self.waited_s = 0.0
        # What ends each call that is in flight.
        self.open_calls: set[Callable[[], None]] = set()
        self._paused = paused
        self._cancelled = cancelled or threading.Event()
        self._is_over = False
        self._lock = threading.Lock()
        self._waits = 0
        self._waiting_since = 0.0
        self._pause = contextlib.ExitStack()
        self._last_turns: list[Any] = []
        self._last_params: dict[str, Any] | None = None

    @property
    def has_ended(self) -> bool:
        """Whether nobody is waiting for this run's result any more."""
        return self._is_over or self._cancelled.is_set()

    @property
    def is_cancelled(self) -> bool:
        """Whether the session is being stopped."""
        return self._cancelled.is_set()

    def begin(self, request: Request) -> ModelCall:
        """Add a call to the trace, with what is new in its request."""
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
        return call

    def note_reply(self, call: ModelCall) -> None:
        """Keep a call that was paid for, before its sender sees the reply."""
        if self.log and not self._is_over:
            self.log.append(encode_call(call, with_messages=self.tracer.keeps_messages))
        self.on_reply(call)

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        """While any call waits for its provider, time counts as neither latency nor timeout."""
        with self._lock:
            self._waits += 1
            if self._waits == 1:
                self._waiting_since = time.monotonic()
                self._pause.enter_context(self._paused())
        try:
            yield
        finally:
            with self._lock:
                self._waits -= 1
                if not self._waits:
                    self.waited_s += time.monotonic() - self._waiting_since
                    self._pause.close()

    def end_open_calls(self) -> None:
        """Close the books on streams that were left unread, and on calls that had no reply."""
        for end in self.open_calls.copy():
            end()

    def close(self) -> None:
        """From now on, nothing that this run left running may send a model call."""
        self._is_over = True
        self.end_open_calls()


# The run whose code this is.
current_tracer: ContextVar[RunTracer | None] = ContextVar("current_tracer", default=None)


def total(amounts: Iterable[float | None]) -> float | None:
    """The sum; None if there are no amounts, or one of them is unknown."""
    amounts = list(amounts)
    known = [amount for amount in amounts if amount is not None]
    return sum(known) if known and len(known) == len(amounts) else None


def time_taken_ms(calls: Iterable[ModelCall]) -> float:
    """How long at least one of the calls was in flight."""
    spans = sorted(
        (datetime.fromisoformat(call.started_at).timestamp() * 1000, call.duration_ms)
        for call in calls
        if call.started_at and call.duration_ms
    )
    taken = until = 0.0
    for start, duration in spans:
        taken += max(start + duration - max(start, until), 0)
        until = max(until, start + duration)
    return taken
