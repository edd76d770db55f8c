"""One request, from its wait for a turn to its reply, whichever HTTP client sends it."""

import asyncio
import contextlib
import json
import random
import threading
import time
from collections.abc import Callable, Generator, Mapping
from contextlib import AbstractContextManager
from typing import NamedTuple

from pytest_cefeval.clock import elapsed_ms, timestamp
from pytest_cefeval.config import PriceConfig
from pytest_cefeval.errors import describe_exception
from pytest_cefeval.redaction import redact
from pytest_cefeval.results.traces import RawReply
from pytest_cefeval.text import MAX_OUTPUT_BYTES, one_line
from pytest_cefeval.tracing import refusals
from pytest_cefeval.tracing.apis import Request, is_cut_short, read_reply
from pytest_cefeval.tracing.gate import LONGEST_NAP_S, Turn
from pytest_cefeval.tracing.pacing import Ticket
from pytest_cefeval.tracing.pricing import begin_loading_table, provider_name, usage_and_cost
from pytest_cefeval.tracing.refusals import Refusal
from pytest_cefeval.tracing.tracer import Refused, RunTracer

MOST_TRIES = 8
# With their pauses, enough to outlast an allowance that comes back once a minute.
MOST_TRIES_IF_TOO_FAST = 14
MOST_WAIT_S = 300.0
# Once this many calls in a row have run out of tries, the rest get two each.
_GIVEN_UP_WHEN_DOWN = 4
_FIRST_PAUSE_S = 0.25
_LONGEST_PAUSE_S = 8.0
_STOPPED = "not sent, since the run had ended"
_FROM_THE_REPLY = (
    *("provider", "output", "usage", "cost", "answered"),
    *("started_at", "duration_ms", "raw_reply", "reused"),
)


class Answer(NamedTuple):
    """A reply that no server sent."""

    status: int
    headers: dict[str, str]
    body: bytes


def _turned_down(why: str) -> Answer:
    """A 400, since no SDK tries that again."""
    error = {"message": f"cefeval: {why}", "type": "invalid_request_error", "code": 400}
    return Answer(400, {"content-type": "application/json"}, json.dumps({"error": error}).encode())


class PacedCall:
    """A request that waits for its turn, and is sent again while the server says it is busy.

    A client calls `wait`, sends, and tells `should_retry` or `succeeded` and `end` what came back.
    """

    def __init__(self, run: RunTracer, origin: str, model: str | None = None) -> None:
        self._run = run
        self._gate = run.tracer.gate(origin, model)
        self._ticket: Ticket | None = None
        self._pause_s = self._paused_s = 0.0
        self._sent_at = self._began_at = time.perf_counter()
        # Of the success, once it has begun to arrive.
        self._headers: Mapping[str, str] | None = None
        # What has arrived of a streamed reply. The client that tees the stream sets it.
        self.received: Callable[[], bytes] = bytes
        self.tries = 0
        # Why a refusal was not waited out, as the end of a sentence.
        self.gave_up = ""
        # Whether a refusal is past any use in trying again.
        self.is_hopeless = False
        # Whether its run ended before it could be sent.
        self.was_stopped = False

    @property
    def duration_ms(self) -> float:
        """Since the last try was sent."""
        return elapsed_ms(self._sent_at)

    def recorded(self) -> Answer | None:
        """The answer, if this call is not to be sent."""
        return None

    def wait(self) -> Answer | None:
        """Block until the request may be sent. If there is an answer, it must not be."""
        turn = Turn(self._skips_the_window if _running_loop() is None else lambda: True)
        with contextlib.closing(self._naps(turn)) as naps:
            for seconds in naps:
                turn.nap(seconds)
        return None if self._ticket else self._stopped()

    async def wait_async(self) -> Answer | None:
        """The same, in an event loop."""
        turn = Turn(self._skips_the_window)
        with contextlib.closing(self._naps(turn)) as naps:
            for seconds in naps:
                await turn.nap_async(seconds)
        return None if self._ticket else self._stopped()

    def _skips_the_window(self) -> bool:
        return True

    def _naps(self, turn: Turn) -> Generator[float, None, None]:
        run = self._run
        with run.waiting():
            until = time.monotonic() + self._pause_s
            while not run.has_ended and (left := until - time.monotonic()) > 0:
                yield min(left, LONGEST_NAP_S)
            if run.has_ended:
                return
            try:
                with self.queueing():
                    for seconds in self._gate.naps(turn, is_retry=self.tries > 0):
                        if run.has_ended:
                            return
                        yield seconds
                self._ticket = turn.ticket.result()
            finally:
                if self._ticket is None:
                    self._gate.leave(turn)
        self.tries += 1
        self._sent_at = time.perf_counter()
        self._on_sent()

    def queueing(self) -> AbstractContextManager[object]:
        """Around a wait that shows that more runs would be of no use."""
        return contextlib.nullcontext()

    def _on_sent(self) -> None:
        pass

    def _stopped(self) -> Answer:
        self.was_stopped = True
        return _turned_down(_STOPPED)

    def should_retry(self, status: int, headers: Mapping[str, str], body: str) -> bool:
        """Take in a reply that is no success. If True, `wait` and send again."""
        refusal = refusals.refusal_in(status, body)
        asked_s = refusals.retry_after_s(headers, body)
        pause_s = min(_FIRST_PAUSE_S * 2 ** (self.tries - 1), _LONGEST_PAUSE_S)
        pause_s = pause_s if asked_s is None else asked_s
        self._paused_s += pause_s
        is_too_long = self._paused_s > MOST_WAIT_S
        with self._gate.pacer() as pacer:
            if ticket := self._take_ticket():
                pacer.note_limits(refusals.stated_limits(headers))
                if refusal is Refusal.TOO_FAST and not is_too_long and not self._is_down:
                    pacer.refused(ticket, time.monotonic(), asked_s)
                else:
                    pacer.dropped()
        if not (most_tries := self._most_tries(status, refusal)):
            return False
        if is_too_long:
            self.gave_up = f", and asks to wait more than {MOST_WAIT_S:g} s in all"
        elif self.tries >= (2 if self._is_down else most_tries):
            self.gave_up = f" to each of {self.tries} tries"
        else:
            # Spread out, so that calls that were turned away together do not return together.
            self._pause_s = pause_s + random.uniform(0, min(pause_s / 4, 1))
            if clock := self._run.clock:
                clock.give_back(self.duration_ms / 1000)
            return True
        self._gate.given_up += 1
        self.is_hopeless = True
        return False

    @property
    def _is_down(self) -> bool:
        return self._gate.given_up >= _GIVEN_UP_WHEN_DOWN

    def _most_tries(self, status: int, refusal: Refusal | None) -> int:
        # A service may already have paid for whatever else went wrong.
        return MOST_TRIES if status in (429, 503) else 0

    def succeeded(self, headers: Mapping[str, str]) -> None:
        """A success has begun to arrive."""
        self._gate.given_up = 0
        self._headers = headers

    def end(self, body: bytes = b"", error: BaseException | None = None) -> None:
        """The success has arrived, or the call has broken off."""
        self._release(None if error else {})

    def _release(self, used: Mapping[str, float] | None) -> None:
        """`used` is None if the call says nothing of how fast the server is."""
        with self._gate.pacer() as pacer:
            if ticket := self._take_ticket():
                if used is None:
                    pacer.dropped()
                else:
                    pacer.answered(ticket, time.monotonic(), used)
                pacer.note_limits(refusals.stated_limits(self._headers or {}))

    def _take_ticket(self) -> Ticket | None:
        ticket = self._ticket
        self._ticket = None
        return ticket


def _running_loop() -> asyncio.AbstractEventLoop | None:
    """A call that blocks a loop must not wait for the calls that are on it."""
    with contextlib.suppress(RuntimeError):
        return asyncio.get_running_loop()
    return None


class TracedCall(PacedCall):
    """A model call: paced, kept in its run's trace, priced, and answered from a recording."""

    def __init__(self, run: RunTracer, request: Request, price: PriceConfig | None = None) -> None:
        super().__init__(run, "/".join(request.url.split("/")[:3]), request.model)
        begin_loading_table()
        self._request = request
        self._prices = {request.model: price} if price else run.tracer.prices
        self._call = run.begin(request)
        self._lock = threading.Lock()
        self._has_ended = False

    def recorded(self) -> Answer | None:
        """The answer, if this call is not to be sent."""
        run, call = self._run, self._call
        if (before := run.take_recorded(call)) and before.raw_reply:
            for name in _FROM_THE_REPLY:
                setattr(call, name, getattr(before, name))
            run.note_end(self._request.sha256)
            reply = before.raw_reply
            return Answer(200, {"content-type": reply.content_type}, reply.body.encode())
        if run.tracer.offline:
            why = run.replies.why_not(run.trace.calls, call)
            call.error = f"a model call is not recorded, and the run is offline: {why}"
        elif overspent := run.tracer.why_overspent():
            call.error = overspent
        else:
            return None
        run.note_fault(Refused(call.error))
        return _turned_down(call.error)

    def wait(self) -> Answer | None:
        if self._run.width:
            with self._run.width.timing_lag():
                time.sleep(0)
        return super().wait()

    async def wait_async(self) -> Answer | None:
        if self._run.width:
            with self._run.width.timing_lag():
                await asyncio.sleep(0)
        return await super().wait_async()

    def _skips_the_window(self) -> bool:
        # The run may not read one stream until it has the next.
        return bool(self._run.open_calls)

    def queueing(self) -> AbstractContextManager[object]:
        return self._run.width.waiting() if self._run.width else super().queueing()

    def _on_sent(self) -> None:
        self._call.started_at = timestamp()
        self._call.retries = self.tries - 1
        waited_ms = round((self._sent_at - self._began_at) * 1000)
        self._call.waited_ms = waited_ms or None
        self._run.open_calls.add(self._abandon)
        if self._run.width:
            self._run.width.note_sent(by_target=self._call.step == "call")

    def _take_ticket(self) -> Ticket | None:
        if ticket := super()._take_ticket():
            self._run.open_calls.discard(self._abandon)
            if self._run.width:
                took_s = time.perf_counter() - self._sent_at
                self._run.width.note_back(None if self._headers is None else took_s)
        return ticket

    def _stopped(self) -> Answer:
        self._call.error = _STOPPED
        self._run.note_end(self._request.sha256, Refused(_STOPPED))
        return super()._stopped()

    def _most_tries(self, status: int, refusal: Refusal | None) -> int:
        if refusal is Refusal.TOO_FAST:
            return MOST_TRIES_IF_TOO_FAST
        return MOST_TRIES if refusal is Refusal.UNWELL else 0

    def should_retry(self, status: int, headers: Mapping[str, str], body: str) -> bool:
        """Take in a reply that is no success. If True, `wait` and send again."""
        if super().should_retry(status, headers, body):
            return True
        refusal = refusals.refusal_in(status, body)
        said = one_line(redact(refusals.error_message(body)), 300)
        trouble = f"answered HTTP {status}{self.gave_up}{': ' * bool(said)}{said}"
        self._failed(trouble, bool(refusal), is_shut_out=refusal is Refusal.SHUT_OUT)
        self.is_hopeless |= refusal is Refusal.SHUT_OUT
        self._has_ended = True
        return False

    def _failed(self, trouble: str, is_refusal: bool, *, is_shut_out: bool = False) -> None:
        call = self._call
        call.provider = provider_name(self._request)
        call.duration_ms = self.duration_ms
        call.error = f"{call.provider} {trouble}"
        refused = Refused(call.error, is_shut_out) if is_refusal else None
        self._run.note_end(self._request.sha256, refused)

    def reject(self, why: str) -> None:
        """The reply is of no use to its sender, and so is not to answer this request again."""
        self._call.error = self._call.error or why
        self._call.raw_reply = None

    def _abandon(self) -> None:
        if self._headers is None:
            self._release(None)
            self._call.duration_ms = self.duration_ms
            self._call.error = "had no reply when the run ended"
        else:
            self.end(self.received())

    def end(self, body: bytes = b"", error: BaseException | None = None) -> None:
        """The success has arrived, or the call has broken off."""
        with self._lock:
            if self._has_ended:
                return
            self._has_ended = True
        if self._headers is not None:
            self._read(body.decode(errors="replace"), self._headers, error)
        elif error:
            self._release(None)
            self._broke(error)

    def _broke(self, error: BaseException) -> None:
        why = one_line(redact(describe_exception(error)), 300)
        self._failed(f"gave no whole reply: {why}", refusals.is_outage(error))

    def _read(self, body: str, headers: Mapping[str, str], error: BaseException | None) -> None:
        run, call, request = self._run, self._call, self._request
        call.duration_ms = self.duration_ms
        reply, call.output = read_reply(request.api, body)
        is_whole = bool(reply) and not is_cut_short(body)
        with run.paused():  # for the table of prices, the first time
            call.provider = provider_name(request)
        if is_whole:
            call.usage, call.cost = usage_and_cost(request, reply, self._prices)
        call.answered = True
        if error:
            self._broke(error)
        elif said := reply.get("error"):
            quoted = one_line(redact(json.dumps(said)), 300)
            self._failed(f"sent an error: {quoted}", refusals.is_refusal_in_a_reply(said))
        else:
            call.error = None
            run.note_end(request.sha256)
            if is_whole and len(body) <= MAX_OUTPUT_BYTES:
                call.raw_reply = RawReply(content_type=headers.get("content-type", ""), body=body)
        run.note_reply(call)
        read, written = (call.usage.input or 0, call.usage.output or 0) if call.usage else (0, 0)
        self._release({"input": read, "output": written, "tokens": read + written})
