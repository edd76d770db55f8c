"""Sees model calls by wrapping the HTTP clients that the SDKs send through.

A client is wrapped once something else has imported it, so a run that needs none pays nothing.
"""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from pytest_cefeval.redaction import register_secret
from pytest_cefeval.tracing.apis import Request, api_at
from pytest_cefeval.tracing.calls import TracedCall
from pytest_cefeval.tracing.sending import send_aiohttp, send_httpx, send_httpx_async, sending
from pytest_cefeval.tracing.tracer import RunTracer, Tracer, current_tracer

_KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")

# Sessions may be nested, as when a test calls `run_experiment`.
_tracers: list[Tracer] = []
_wrapped: list[tuple[type, str, Any, Any]] = []
_lock = threading.RLock()


@contextlib.contextmanager
def watching(tracer: Tracer) -> Iterator[None]:
    """See the model calls of `tracer`'s runs. The clients are as before once this ends."""
    with _lock:
        _tracers.append(tracer)
        if len(_tracers) == 1:
            sys.meta_path.insert(0, _FINDER)
            for name in _WRAPPERS.keys() & sys.modules.keys():
                _wrap(sys.modules[name])
    try:
        yield
    finally:
        with _lock:
            _tracers.remove(tracer)
            if not _tracers:
                _unwrap()


def _wrap(module: ModuleType) -> None:
    with _lock:
        for class_name, method, wrapper in _WRAPPERS[module.__name__] if _tracers else ():
            if owner := getattr(module, class_name, None):
                original = getattr(owner, method)
                wrapped = functools.wraps(original)(wrapper(module, original))
                setattr(owner, method, wrapped)
                _wrapped.append((owner, method, original, wrapped))


def _unwrap() -> None:
    if _FINDER in sys.meta_path:
        sys.meta_path.remove(_FINDER)
    while _wrapped:
        owner, method, original, wrapped = _wrapped.pop()
        # Under another library's wrapper ours has to stay, and lets everything through.
        if getattr(owner, method) is wrapped:
            setattr(owner, method, original)


class _Finder:
    """Has a client wrapped as soon as it is imported."""

    def __init__(self) -> None:
        self._asking: ContextVar[bool] = ContextVar("asking", default=False)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _WRAPPERS or self._asking.get():
            return None
        token = self._asking.set(True)
        try:
            spec = find_spec(name)
        finally:
            self._asking.reset(token)
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__spec__.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        _wrap(module)


_FINDER = _Finder()


def _run_of_this_thread() -> RunTracer | None:
    if run := current_tracer.get():
        return run
    # A thread that a target makes inherits no context. The main thread runs ordinary tests.
    if threading.current_thread() is not threading.main_thread():
        for tracer in _tracers[-1:]:
            if tracer.runs:
                return tracer.for_stray_call()
    return None


def _model_call(
    origin: str, path: str, headers: Mapping[str, str], content: Callable[[], bytes | str]
) -> TracedCall | None:
    """The call that this POST is, if it is one and a run made it."""
    if sending.get() or not (api := api_at(path)) or not (run := _run_of_this_thread()):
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


def _sync_httpx(httpx: Any, original: Any) -> Any:
    def send(client: Any, request: Any, **options: Any) -> Any:
        once = functools.partial(original, client, request, **options)
        call = _httpx_call(httpx, request)
        return send_httpx(httpx, call, request, once) if call else once()

    return send


def _async_httpx(httpx: Any, original: Any) -> Any:
    async def send(client: Any, request: Any, **options: Any) -> Any:
        once = functools.partial(original, client, request, **options)
        call = _httpx_call(httpx, request)
        return await (send_httpx_async(httpx, call, request, once) if call else once())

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
_WRAPPERS = {
    "httpx": _HTTPX,
    "httpx2": _HTTPX,
    # It has no public method that every request goes through.
    "aiohttp": (("ClientSession", "_request", _aiohttp),),
}
