"""Sends a call through each HTTP client, and hands back a reply of that client's own kind."""

import asyncio
import contextlib
import datetime
import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextvars import ContextVar
from typing import Any

from pytest_cefeval.tracing.calls import Answer, PacedCall

# True within a call that is seen already: one client may send through another.
sending: ContextVar[bool] = ContextVar("sending", default=False)


@contextlib.contextmanager
def _sending(call: PacedCall) -> Iterator[None]:
    token = sending.set(True)
    try:
        yield
    except BaseException as error:
        call.end(error=error)
        raise
    finally:
        sending.reset(token)


def send_httpx(httpx: Any, call: PacedCall, request: Any, once: Callable[[], Any]) -> Any:
    """`httpx` is that package or `httpx2`, and `once` sends the request."""
    while not (answer := call.recorded() or call.wait()):
        with _sending(call):
            try:
                response = once()
            except httpx.HTTPStatusError as error:  # from a hook of the caller's
                if _should_retry(call, error.response):
                    continue
                raise
            if response.is_success:
                return _watched(httpx, call, response)
            response.read()
        if not _should_retry(call, response):
            return response
    return _httpx_response(httpx, request, answer)


async def send_httpx_async(
    httpx: Any, call: PacedCall, request: Any, once: Callable[[], Awaitable[Any]]
) -> Any:
    """The same, in an event loop."""
    while not (answer := call.recorded() or await call.wait_async()):
        with _sending(call):
            try:
                response = await once()
            except httpx.HTTPStatusError as error:
                if _should_retry(call, error.response):
                    continue
                raise
            if response.is_success:
                return _watched(httpx, call, response)
            await response.aread()
        if not _should_retry(call, response):
            return response
    return _httpx_response(httpx, request, answer)


def _should_retry(call: PacedCall, response: Any) -> bool:
    body = ""
    with contextlib.suppress(RuntimeError):  # A hook raised before the body was read.
        body = response.text
    if call.should_retry(response.status_code, response.headers, body):
        return True
    if call.is_hopeless:  # or the SDK would go through all the tries again, twice
        response.headers["x-should-retry"] = "false"
    return False


def _httpx_response(httpx: Any, request: Any, answer: Answer) -> Any:
    response = httpx.Response(
        answer.status, headers=answer.headers, content=answer.body, request=request
    )
    response.elapsed = datetime.timedelta()
    return response


def _watched(httpx: Any, call: PacedCall, response: Any) -> Any:
    call.succeeded(response.headers)
    if response.is_closed:
        call.end(response.content)
    else:
        response.stream = _tee_class(httpx)(call, response)
    return response


@functools.cache
def _tee_class(httpx: Any) -> Any:
    class Tee(httpx.SyncByteStream, httpx.AsyncByteStream):  # type: ignore[misc]
        """Passes each chunk on as it comes, and keeps a copy for the call."""

        def __init__(self, call: PacedCall, response: Any) -> None:
            self._call = call
            self._stream = response.stream
            self._encoding = response.headers.get("content-encoding", "identity")
            self._chunks: list[bytes] = []
            call.received = self._received

        def __getattr__(self, name: str) -> Any:
            return getattr(self._stream, name)

        def _received(self) -> bytes:
            with contextlib.suppress(httpx.DecodingError):
                headers = {"content-encoding": self._encoding}
                return bytes(
                    httpx.Response(200, headers=headers, content=b"".join(self._chunks)).content
                )
            return b""

        @contextlib.contextmanager
        def _reading(self) -> Iterator[None]:
            try:
                yield
            except (Exception, asyncio.CancelledError) as error:
                self._call.end(self._received(), error)
                raise

        def __iter__(self) -> Iterator[bytes]:
            with self._reading():
                for chunk in self._stream:
                    self._chunks.append(chunk)
                    yield chunk

        async def __aiter__(self) -> AsyncIterator[bytes]:
            with self._reading():
                async for chunk in self._stream:
                    self._chunks.append(chunk)
                    yield chunk

        def close(self) -> None:
            self._call.end(self._received())
            self._stream.close()

        async def aclose(self) -> None:
            self._call.end(self._received())
            await self._stream.aclose()

    return Tee


async def send_aiohttp(
    aiohttp: Any, call: PacedCall, url: Any, once: Callable[[], Awaitable[Any]]
) -> Any:
    """`once` sends the request to `url`."""
    while not (answer := call.recorded() or await call.wait_async()):
        with _sending(call):
            try:
                response = await once()
            except aiohttp.ClientResponseError as error:  # with `raise_for_status`
                if call.should_retry(error.status, error.headers or {}, ""):
                    continue
                raise
            if 200 <= response.status < 300:
                call.succeeded(response.headers)
                response.content = _copied(aiohttp, call, response.content)
                return response
            body = await response.text(errors="replace")
        if not call.should_retry(response.status, response.headers, body):
            return response
    return _aiohttp_response(aiohttp, url, answer)


class _NoConnection:
    """Stands for the connection that a reader would ask to pause."""

    connected = True

    def __getattr__(self, name: str) -> Callable[..., None]:
        return lambda *args, **options: None


# A loop holds its tasks but weakly.
_copying: set["asyncio.Task[None]"] = set()


def _copied(aiohttp: Any, call: PacedCall, source: Any) -> Any:
    """A reader that is given all that arrives at `source`."""
    reader = aiohttp.StreamReader(_NoConnection(), 2**16)
    chunks: list[bytes] = []
    call.received = lambda: b"".join(chunks)

    async def copy() -> None:
        try:
            async for chunk in source.iter_any():
                chunks.append(chunk)
                if source.at_eof():  # before the caller can have the last of it
                    call.end(call.received())
                reader.feed_data(chunk)
        except Exception as error:
            # If the reader has an error already, it is the caller that hung up.
            call.end(call.received(), None if reader.exception() else error)
            reader.set_exception(error)
        else:
            call.end(call.received())
            reader.feed_eof()

    _copying.add(task := asyncio.create_task(copy()))
    task.add_done_callback(_copying.discard)
    return reader


def _aiohttp_response(aiohttp: Any, url: Any, answer: Answer) -> Any:
    from multidict import CIMultiDict, CIMultiDictProxy

    # Callers check its class, whose constructor needs a real connection.
    response = aiohttp.ClientResponse.__new__(aiohttp.ClientResponse)
    headers = CIMultiDictProxy(CIMultiDict(answer.headers))
    vars(response).update(
        method="POST",
        status=answer.status,
        reason="Recorded",
        content=aiohttp.StreamReader(_NoConnection(), 2**16),
        _headers=headers,
        _url=url,
        _real_url=url,
        _request_info=aiohttp.RequestInfo(url, "POST", headers, url),
        _cache={},
        _traces=[],
        _loop=asyncio.get_running_loop(),
    )
    response.content.feed_data(answer.body)
    response.content.feed_eof()
    return response
