"""One run of a case or cell, from waiting in line to its saved record."""

import contextvars
import functools
import inspect
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from pytest_cefeval.results.keys import RunId, context_prefix, run_key, variant_key
from pytest_cefeval.results.records import RunRecord
from pytest_cefeval.results.traces import Trace
from pytest_cefeval.runner.threads import Pending
from pytest_cefeval.runner.timeouts import (
    Deadline,
    TimedOut,
    call_on_main_thread,
    kill_awaited_processes,
    wait_for,
)
from pytest_cefeval.runner.usage import latency_ms
from pytest_cefeval.store.protocol import EvalStore
from pytest_cefeval.tracing.tracer import RunTracer, Tracer, current_tracer

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

MAX_PRINTED_CHARACTERS = 4000
_NO_DEADLINE = Deadline()


class CutShort(BaseException):
    """The run was stopped before it had a result. `record` holds what it had cost by then."""

    def __init__(self, record: RunRecord | None = None) -> None:
        super().__init__()
        self.record = record


@dataclass(frozen=True)
class Parent:
    """The experiment that a run belongs to."""

    id: str = ""
    prefix: str = ""
    params: Mapping[str, Any] = field(default_factory=dict)
    store: EvalStore | None = None
    # Set when runs are being stopped: end child processes, then raise `CutShort`.
    cancelled: threading.Event = field(default_factory=threading.Event)
    tracer: Tracer = field(default_factory=Tracer)

    @functools.cached_property
    def variant(self) -> str:
        """Its parameters as one text."""
        return variant_key(self.params)


@dataclass(slots=True, eq=False)
class Run:
    """Users' code is called through `invoke`, in the run's own context and within its deadline."""

    id: RunId
    experiment: Parent = field(default_factory=Parent)
    attempt: int = 1
    # Whether it executes on the main thread, when that waits for it: for test bodies and debuggers.
    inline: bool = False
    # Whether other runs may be using the same provider at the same time.
    contended: bool = False
    deadline: Deadline = _NO_DEADLINE
    # The loop of an async test body, to which the clients that it used are bound.
    loop: "AbstractEventLoop | None" = None
    # Calls that timed out and may still be going on.
    leftovers: tuple[Pending, ...] = ()
    printed: str = ""
    _tracer: RunTracer | None = None
    # Once it is over, it has either a record, in brief, or a reason why it did not run.
    is_over: bool = False
    record: RunRecord | None = None
    not_run: str | None = None
    # Whether the target had been called already, by an earlier attempt or another process.
    replayed: bool = False
    _context: contextvars.Context | None = None

    @property
    def key(self) -> str:
        """Where its record is stored."""
        return run_key(self.experiment.prefix, self.id)

    @property
    def context_id(self) -> str:
        """Unique to this run and attempt."""
        case_id, repeat = self.id
        return f"{context_prefix(self.experiment.id)}{case_id}-{repeat}-a{self.attempt}"

    @property
    def params(self) -> Mapping[str, Any]:
        """The parameters of its variant."""
        return self.experiment.params

    @property
    def cancelled(self) -> threading.Event:
        """Set when runs are being stopped."""
        return self.experiment.cancelled

    @property
    def tracer(self) -> RunTracer:
        """What sees its model calls."""
        if self._tracer is None:
            self._tracer = RunTracer(self.experiment.tracer, self.cancelled)
        return self._tracer

    @property
    def trace(self) -> Trace:
        """Its model calls so far."""
        return self.tracer.trace

    @property
    def latency_ms(self) -> float:
        """Since its deadline was set, without waits for a provider."""
        return latency_ms(self.tracer, self.deadline.elapsed_ms)

    def attach(self, name: str, data: bytes) -> None:
        """Keep a file with the experiment, at `artifacts/<name>`."""
        assert self.experiment.store is not None
        self.experiment.store.put(f"{self.experiment.prefix}artifacts/{name}", data)

    def print(self, text: str) -> None:
        """Add to what is shown with the run."""
        self.printed = (self.printed + text[-MAX_PRINTED_CHARACTERS:])[-MAX_PRINTED_CHARACTERS:]

    def limit(self, seconds: float) -> None:
        """Start a new deadline, which the following `invoke`s share."""
        self.deadline = self.tracer.clock = Deadline(seconds)

    def invoke(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """What a sync or async function returns. Raises what it raises, or `TimedOut`."""
        if self._context is None:
            self._context = contextvars.copy_context()
            self._context.run(current_run.set, self)
            self._context.run(current_tracer.set, self.tracer)
        call = functools.partial(function, *args, **kwargs)
        try:
            value = call() if inspect.iscoroutinefunction(function) else self._call(call)
            return self._await(value) if inspect.isawaitable(value) else value
        except TimedOut as timeout:
            kill_awaited_processes(timeout.frames)
            if timeout.pending:
                self.leftovers += (timeout.pending,)
                self._context = self._context.copy()  # the call that goes on still occupies it
            raise
        finally:
            if self.tracer.step == "score":  # or the next scorer's reply would hide the refusal
                self.tracer.note_fault(self.tracer.last_refused)

    def _call(self, call: Callable[[], Any]) -> Any:
        assert self._context is not None
        if self.inline:
            return call_on_main_thread(call, self._context, self.deadline)
        return wait_for(Pending.call(call, self._context), self.deadline)

    def _await(self, awaitable: Any) -> Any:
        assert self._context is not None
        loop = self.loop
        if loop is None or loop.is_closed() or loop.is_running():
            return wait_for(Pending.schedule(awaitable, self._context), self.deadline)
        return self._call(functools.partial(_run_on_idle_loop, loop, awaitable))

    def end(self, record: RunRecord | None, not_run: str | None = None) -> None:
        """Keep the result, and let go of what only a run in flight needs."""
        self.record = record
        self.not_run = not_run
        self._context = self._tracer = self.loop = None
        self.deadline = _NO_DEADLINE


def _run_on_idle_loop(loop: "AbstractEventLoop", awaitable: Any) -> Any:
    import asyncio

    task = asyncio.ensure_future(awaitable, loop=loop)
    try:
        return loop.run_until_complete(task)
    finally:
        task.cancel()


# The run on whose behalf code is executing.
current_run: contextvars.ContextVar[Run | None] = contextvars.ContextVar("run", default=None)
