"""A workflow behind a URL. Only what the server says it did not do is sent again."""

import contextlib
import functools
import json
import math
import queue
import ssl
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, cast
from urllib.parse import quote

import httpx

from pytest_cefeval.clock import elapsed_ms
from pytest_cefeval.runner.run import CutShort, Run
from pytest_cefeval.runner.timeouts import Deadline, TimedOut
from pytest_cefeval.targets.endpoint import Endpoint
from pytest_cefeval.targets.protocol import (
    Outcome,
    RunContext,
    Target,
    TargetError,
    Unavailable,
    as_amount,
)
from pytest_cefeval.text import MAX_OUTPUT_BYTES, one_line
from pytest_cefeval.tracing.calls import PacedCall
from pytest_cefeval.tracing.sending import send_httpx

_FAULTS = (401, 403, 429, 503)
_DEFAULT_HEADERS = {
    "Content-Type": "application/json",
    "Accept": "application/json",
    "User-Agent": "pytest-cefeval",
}


class _Url(httpx.URL):
    """httpx logs the URL of each request, and this one may hold secrets."""

    def __str__(self) -> str:
        return f"{self.scheme}://{self.netloc.decode()}"


@dataclass(slots=True)
class Reply:
    """What a server answered."""

    status: int = 0
    headers: Mapping[str, str] = field(default_factory=dict)
    text: str = ""
    # Of this try alone.
    duration_ms: float = 0

    def outcome(self, output: Any = None) -> Outcome:
        """With what the headers say that the run used."""
        tokens, steps = self._reported("X-Cef-Tokens"), self._reported("X-Cef-Steps")
        return Outcome(
            output,
            tokens=None if tokens is None else round(tokens),
            steps=None if steps is None else round(steps),
            cost=self._reported("X-Cef-Cost"),
            duration_ms=self.duration_ms,
        )

    def _reported(self, header: str) -> float | None:
        return as_amount(self.headers.get(header))


class Poster:
    """Posts to one endpoint, from any number of threads."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        query = f"?{endpoint.query}" if endpoint.query else ""
        self._url = _Url(endpoint.origin + endpoint.path + query)
        self._headers = httpx.Headers(_DEFAULT_HEADERS)
        self._headers.update(endpoint.headers)
        self._certificates = ssl.create_default_context()
        # A client for each connection: httpx looks through all of a pool's at every request.
        self._idle = queue.LifoQueue[httpx.Client]()

    def post(
        self, body: bytes, headers: Mapping[str, str], call: PacedCall, deadline: Deadline
    ) -> Reply:
        """A 2xx reply. Raises TargetError, TimedOut, or CutShort if the run was stopped first."""
        seconds = None if deadline.seconds == math.inf else deadline.seconds
        request = httpx.Request(
            "POST",
            self._url,
            content=body,
            headers=httpx.Headers({**headers, **self._headers}),
            extensions={"timeout": httpx.Timeout(seconds).as_dict()},
        )
        request.url = self._url
        reply = Reply()
        try:
            once = functools.partial(self._send, request, reply, deadline)
            response = send_httpx(httpx, call, request, once)
        except httpx.TimeoutException:
            raise TimedOut from None
        except httpx.HTTPError as error:
            is_down = isinstance(error, httpx.ConnectError | httpx.ProxyError)
            trouble = "could not be reached" if is_down else "gave no whole reply"
            why = one_line(self.endpoint.redact_error(str(error)), 300)
            raise TargetError(
                f"{self.endpoint.address} {trouble}: {why}", outcome=reply.outcome()
            ) from error
        if call.was_stopped:
            raise CutShort
        reply.status = response.status_code
        reply.text = response.content.decode("utf-8-sig", "replace")
        if response.is_success:
            return reply
        redirect = ", a redirect, which is not followed" * response.is_redirect
        raise self.error(reply, call.gave_up or redirect)

    def error(self, reply: Reply, trouble: str) -> TargetError:
        """What to raise for a reply that is no output. It may still have been paid for."""
        said = reply.headers.get("Location", "").partition("?")[0] or reply.text.strip()
        # Redacted before it is clipped, or half a secret would survive.
        quoted = f": {one_line(self.endpoint.redact_error(said), 500)}" if said else ""
        message = f"{self.endpoint.address} answered HTTP {reply.status}{trouble}{quoted}"
        kind = Unavailable if reply.status in _FAULTS else TargetError
        return kind(message, outcome=reply.outcome())

    def close(self) -> None:
        """Hang up."""
        with contextlib.suppress(queue.Empty):
            while True:
                self._idle.get_nowait().close()

    @contextlib.contextmanager
    def _client(self) -> Iterator[httpx.Client]:
        try:
            client = self._idle.get_nowait()
        except queue.Empty:
            client = httpx.Client(verify=self._certificates)
        try:
            yield client
        finally:
            self._idle.put(client)

    def _send(self, request: httpx.Request, reply: Reply, deadline: Deadline) -> httpx.Response:
        """One try, whose headers and duration go in `reply` even if it breaks off."""
        data = bytearray()
        with self._client() as client:
            started = time.perf_counter()
            try:
                with contextlib.closing(client.send(request, stream=True)) as response:
                    reply.headers = response.headers
                    for chunk in response.iter_bytes():
                        data += chunk
                        if len(data) > MAX_OUTPUT_BYTES:
                            raise httpx.DecodingError(
                                f"it has more than {MAX_OUTPUT_BYTES // 2**20} MiB"
                            )
                        if not deadline.remaining_s:  # httpx's own limit is on each read
                            raise httpx.ReadTimeout("")
            finally:
                reply.duration_ms = elapsed_ms(started)
        headers = response.headers.copy()
        headers.pop("content-encoding", None)
        return httpx.Response(response.status_code, headers=headers, content=bytes(data))


class HttpTarget(Target):
    """Tries that were turned away, and the pauses after them, count towards no timeout."""

    def __init__(self, url: str, headers: Mapping[str, str], place: str = "target") -> None:
        """Raises InputError, naming `place`, for a bad URL or header or an unset variable."""
        self._poster = Poster(Endpoint(url, headers, place))

    def settings(self) -> dict[str, Any]:
        return {"targetQueryDigest": self._poster.endpoint.query_digest}

    def call(self, input: Any, context: RunContext, run: Run) -> Outcome:
        about = {
            "X-Cef-Context": context.id,
            "X-Cef-Case": context.case_id,
            "X-Cef-Workflow-Version": context.workflow_version,
        }
        headers = {name: quote(value, safe="+=") for name, value in about.items() if value}
        call = PacedCall(run.tracer, self._poster.endpoint.address)

        def post() -> Outcome:
            reply = self._poster.post(json.dumps(input).encode(), headers, call, run.deadline)
            return reply.outcome(self._output(reply))

        return cast(Outcome, run.invoke(post))

    def close(self) -> None:
        self._poster.close()

    def _output(self, reply: Reply) -> Any:
        redact = self._poster.endpoint.redact_output
        says_json = "json" in reply.headers.get("Content-Type", "").lower()
        # Small servers often send JSON without saying so.
        if says_json or reply.text.lstrip().startswith(("{", "[")):
            try:
                return redact(json.loads(reply.text))
            except (ValueError, RecursionError):
                if says_json:
                    raise self._poster.error(reply, " with JSON that cannot be read") from None
        return redact(reply.text)
