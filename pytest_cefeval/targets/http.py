"""A workflow behind a URL. Only what the server says it did not do is sent again."""

import contextlib
import http.client
import io
import json
import random
import socket
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

import urllib3
from urllib3.exceptions import HTTPError, InvalidHeader, NewConnectionError

from pytest_cefeval.runner.run import CutShort, Run
from pytest_cefeval.runner.timeouts import TimedOut
from pytest_cefeval.targets.endpoint import Endpoint
from pytest_cefeval.targets.protocol import (
    Outcome,
    RunContext,
    Target,
    TargetError,
    as_amount,
)
from pytest_cefeval.text import MAX_OUTPUT_BYTES, one_line

MOST_TRIES = 8
MOST_WAIT_S = 300.0
_BUSY = (429, 503)
_FIRST_PAUSE_S = 0.25
_LONGEST_PAUSE_S = 8.0
_CHUNK_BYTES = 2**16
_DEFAULT_HEADERS = {
    "Content-Type": "application/json",
    "Accept": "application/json",
    "User-Agent": "pytest-cefeval",
}


@dataclass(slots=True)
class Reply:
    status: int = 0
    headers: Mapping[str, str] = field(default_factory=dict)
    text: str = ""
    # Of this try alone.
    duration_ms: float = 0

    def outcome(self, output: Any = None) -> Outcome:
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
    def __init__(self, endpoint: Endpoint, pool_size: int) -> None:
        self.endpoint = endpoint
        self._path = endpoint.path + (f"?{endpoint.query}" if endpoint.query else "")
        self._headers = urllib3.HTTPHeaderDict(_DEFAULT_HEADERS)
        self._headers.update(endpoint.headers)
        self._pool = urllib3.connection_from_url(endpoint.origin, maxsize=pool_size, retries=False)
        self._pool.ConnectionCls = type(
            "Connection", (self._pool.ConnectionCls,), {"response_class": _WholeReplyInTime}
        )

    def post(
        self, value: Any, headers: Mapping[str, str], timeout_s: float, cancelled: threading.Event
    ) -> Reply:
        """A 2xx reply. Raises TargetError, TimedOut, or CutShort if cancelled in a pause."""
        body, waited = json.dumps(value).encode(), 0.0
        for tries in range(1, MOST_TRIES + 1):
            reply = self._send(body, {**headers, **self._headers}, timeout_s)
            if 200 <= reply.status < 300:
                return reply
            if reply.status not in _BUSY:
                is_redirect = 300 <= reply.status < 400
                raise self.error(reply, ", a redirect, which is not followed" * is_redirect)
            pause = _pause_s(reply, tries)
            waited += pause
            if waited > MOST_WAIT_S:
                raise self.error(reply, f", and asks to wait more than {MOST_WAIT_S:g} s in all")
            if tries < MOST_TRIES and cancelled.wait(pause):
                raise CutShort
        raise self.error(reply, f" to each of {MOST_TRIES} tries")

    def error(self, reply: Reply, trouble: str) -> TargetError:
        said = reply.headers.get("Location", "").partition("?")[0] or reply.text.strip()
        # Redacted before it is clipped, or half a secret would survive.
        quoted = f": {one_line(self.endpoint.redact_error(said), 500)}" if said else ""
        return self._failed(f"answered HTTP {reply.status}{trouble}{quoted}", reply)

    def close(self) -> None:
        self._pool.close()

    def _send(self, body: bytes, headers: Mapping[str, str], timeout_s: float) -> Reply:
        reply, data, started = Reply(), bytearray(), time.perf_counter()
        try:
            response = self._pool.urlopen(
                "POST",
                self._path,
                body,
                headers,
                redirect=False,
                timeout=urllib3.Timeout(total=timeout_s),
                preload_content=False,
            )
            reply.status, reply.headers = response.status, response.headers
            for chunk in response.stream(_CHUNK_BYTES):
                data += chunk
                if len(data) > MAX_OUTPUT_BYTES:
                    response.close()
                    response.release_conn()
                    break
        except (HTTPError, OSError) as error:
            reply.duration_ms = _elapsed_ms(started)
            raise self._broken(error, reply) from None
        reply.duration_ms = _elapsed_ms(started)
        if len(data) > MAX_OUTPUT_BYTES:
            raise self._failed(f"sent a reply of more than {MAX_OUTPUT_BYTES // 2**20} MiB", reply)
        reply.text = data.decode("utf-8-sig", "replace")
        return reply

    def _broken(self, error: Exception, reply: Reply) -> Exception:
        cause = error.__cause__ or error.__context__ or error
        if isinstance(error, NewConnectionError):
            trouble = "could not be reached"
        elif isinstance(error, urllib3.exceptions.TimeoutError) or isinstance(cause, TimeoutError):
            return TimedOut()
        else:
            trouble = "gave no whole reply"
        why = one_line(self.endpoint.redact_error(str(cause)), 300)
        return self._failed(f"{trouble}: {why}", reply)

    def _failed(self, trouble: str, reply: Reply) -> TargetError:
        # A call that failed may still have been paid for.
        return TargetError(f"{self.endpoint.address} {trouble}", outcome=reply.outcome())


def _elapsed_ms(started: float) -> float:
    return round((time.perf_counter() - started) * 1000, 3)


def _pause_s(reply: Reply, tries: int) -> float:
    pause = min(_FIRST_PAUSE_S * 2.0 ** (tries - 1), _LONGEST_PAUSE_S)
    if asked := reply.headers.get("Retry-After"):
        with contextlib.suppress(InvalidHeader, ValueError, OverflowError):
            pause = urllib3.Retry().parse_retry_after(asked)
    # Spread out, so that the threads that were turned away together do not return together.
    return pause + random.uniform(0, min(pause / 4, 1))


class _WholeReplyInTime(http.client.HTTPResponse):
    """A socket's timeout starts afresh with each read, so a trickling reply would never end."""

    def __init__(self, sock: socket.socket, *args: Any, **options: Any) -> None:
        super().__init__(sock, *args, **options)
        self.fp = io.BufferedReader(_ReaderWithDeadline(self.fp.detach(), sock))


class _ReaderWithDeadline(io.RawIOBase):
    def __init__(self, raw: io.RawIOBase, sock: socket.socket) -> None:
        self._raw, self._sock = raw, sock
        # urllib3 has just set the timeout to what is left of the total.
        self._deadline = time.monotonic() + (sock.gettimeout() or 0)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int | None:
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise TimeoutError
        self._sock.settimeout(left)
        return self._raw.readinto(buffer)

    def close(self) -> None:
        self._raw.close()
        super().close()


class HttpTarget(Target):
    """Each try gets the whole timeout, and the pauses between tries do not count."""

    def __init__(
        self, url: str, headers: Mapping[str, str], pool_size: int, place: str = "target"
    ) -> None:
        """Raises InputError, naming `place`, for a bad URL or header or an unset variable."""
        self._poster = Poster(Endpoint(url, headers, place), pool_size)

    def settings(self) -> dict[str, Any]:
        return {"targetQueryDigest": self._poster.endpoint.query_digest}

    def call(self, input: Any, context: RunContext, run: Run) -> Outcome:
        about = {
            "X-Cef-Context": context.id,
            "X-Cef-Case": context.case_id,
            "X-Cef-Workflow-Version": context.workflow_version,
        }
        headers = {name: quote(value, safe="+=") for name, value in about.items() if value}
        reply = self._poster.post(input, headers, run.deadline.seconds, run.cancelled)
        return reply.outcome(self._output(reply))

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
