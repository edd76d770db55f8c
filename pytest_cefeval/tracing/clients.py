"""Sees model calls by wrapping the HTTP clients that the SDKs send through.

A client is wrapped once something else has imported it, so a run that needs none pays nothing.
"""

import contextlib
import functools
import sys
import threading
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from pytest_cefeval.tracing.tracer import Tracer, watched

_CLIENTS = ("httpx", "httpx2", "aiohttp")
_wrapped: list[tuple[type, str, Any, Any]] = []
_lock = threading.RLock()


@contextlib.contextmanager
def watching(tracer: Tracer) -> Iterator[None]:
    """See the model calls of `tracer`'s runs. The clients are as before once this ends."""
    with _lock:
        watched.append(tracer)
        if len(watched) == 1:
            sys.meta_path.insert(0, _FINDER)
            for name in sys.modules.keys() & _CLIENTS:
                _wrap(sys.modules[name])
    try:
        yield
    finally:
        with _lock:
            watched.remove(tracer)
            if not watched:
                _unwrap()


def _wrap(module: ModuleType) -> None:
    from pytest_cefeval.tracing.wrappers import WRAPPERS

    with _lock:
        for class_name, method, wrapper in WRAPPERS[module.__name__] if watched else ():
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
        if name not in _CLIENTS or self._asking.get():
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
