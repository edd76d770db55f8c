"""What stands in for each HTTP client's way of sending, and picks out the model calls."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pytest_cefeval.redaction import register_secret
from pytest_cefeval.tracing.apis import Request, api_at
from pytest_cefeval.tracing.calls import TracedCall
from pytest_cefeval.tracing.sending import send_aiohttp, send_httpx, send_httpx_async, sending
from pytest_cefeval.tracing.tracer import tracer_of_caller

_KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")
# The clients that have been seen to tell when a request gets its connection.
_telling = weakref.WeakSet[Any]()


def _model_call(
    origin: str, path: str, headers: Mapping[str, str], content: Callable[[], bytes | str]
) -> TracedCall | None:
    """The call that this POST is, if it is one and a run made it."""
    if sending.get() or not (api := api_at(path)) or not (run := tracer_of_caller()):
        return None
    if not (request := Request.read(api, origin, path, content())):
        return None
    for name, value in headers.items():
        if name.lower() in _KEY_HEADERS and not value.startswith("AWS4"):  # that signs one request
            register_secret(value.rpartition(" ")[2])
    return TracedCall(run, request)


def _httpx_call(httpx: Any, request: Any) -> TracedCall | None:
    # A body that is streamed could be read but once, and no SDK sends JSON that way.
    if request.method != "POST" or not isinstance(request.stream, httpx.ByteStream):
        return None
    origin = f"{request.url.scheme}://{request.url.netloc.decode()}"
    call = _model_call(origin, request.url.path, request.headers, request.read)
    if call and b"key=" in request.url.query:
        register_secret(request.url.params.get("key", ""))
    return call


@contextlib.contextmanager
def _watching_pool(call: TracedCall, client: Any, request: Any, is_async: bool) -> Iterator[None]:
    """A call is still queueing until the client's own pool, which may be small, lets it out."""
    with contextlib.ExitStack() as in_pool:

        def let_out(*event: object) -> None:
            _telling.add(client)
            in_pool.close()

        async def let_out_async(*event: object) -> None:
            let_out()

        if "trace" not in request.extensions:
            request.extensions["trace"] = let_out_async if is_async else let_out
            in_pool.callback(request.extensions.pop, "trace", None)
            if client in _telling:
                in_pool.enter_context(call.queueing())
        yield


def _sync_httpx(httpx: Any, original: Any) -> Any:
    def send(client: Any, request: Any, **options: Any) -> Any:
        if not (call := _httpx_call(httpx, request)):
            return original(client, request, **options)

        def once() -> Any:
            with _watching_pool(call, client, request, is_async=False):
                return original(client, request, **options)

        return send_httpx(httpx, call, request, once)

    return send


def _async_httpx(httpx: Any, original: Any) -> Any:
    async def send(client: Any, request: Any, **options: Any) -> Any:
        if not (call := _httpx_call(httpx, request)):
            return await original(client, request, **options)

        async def once() -> Any:
            with _watching_pool(call, client, request, is_async=True):
                return await original(client, request, **options)

        return await send_httpx_async(httpx, call, request, once)

    return send


def _aiohttp(aiohttp: Any, original: Any) -> Any:
    async def request(session: Any, method: str, str_or_url: Any, **options: Any) -> Any:
        once = functools.partial(original, session, method, str_or_url, **options)
        if method.upper() != "POST":
            return await once()
        url = session._build_url(str_or_url)

        def content() -> bytes | str:
            data: bytes | str = options.get("data", "")
            is_text = data and isinstance(data, bytes | str)
            return data if is_text else session.json_serialize(options.get("json"))

        headers = {**session.headers, **dict(options.get("headers") or {})}
        call = url.absolute and _model_call(str(url.origin()), url.path, headers, content)
        return await (send_aiohttp(aiohttp, call, url, once) if call else once())

    return request


_HTTPX = (("Client", "send", _sync_httpx), ("AsyncClient", "send", _async_httpx))
# By module: a class, its method, and what makes a wrapper of that.
WRAPPERS = {
    "httpx": _HTTPX,
    "httpx2": _HTTPX,
    # It has no public method that every request goes through.
    "aiohttp": (("ClientSession", "_request", _aiohttp),),
}
