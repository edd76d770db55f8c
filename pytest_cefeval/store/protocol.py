"""What a store must do, which keys it accepts, and how to make many requests to one."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol, TypeVar

from pytest_cefeval.errors import StoreError


class EvalStore(Protocol):
    """Bytes by `/`-separated key. Methods are thread-safe and raise `StoreError` on failure."""

    def list(self, prefix: str) -> Sequence[str]:
        """Every key that starts with `prefix`, sorted."""

    def get(self, key: str) -> bytes | None:
        """The whole value, or None if the key is absent."""

    def put(self, key: str, data: bytes) -> None:
        """Write the value; readers see the old one or the new one, never a part."""

    def put_if_absent(self, key: str, data: bytes) -> bool:
        """Write only if the key is absent. Of concurrent writers exactly one gets True."""


# Segments that start with a dot are the store's own; the rule also shuts out `.` and `..`.
_FORBIDDEN = r"/\\\x00\ud800-\udfff"
_SEGMENT = rf"[^.{_FORBIDDEN}][^{_FORBIDDEN}]*+"
is_key = re.compile(rf"{_SEGMENT}(?:/{_SEGMENT})*+").fullmatch


def checked(key: str) -> str:
    if is_key(key):
        return key
    raise StoreError(
        f"{key[:200]!r} is not a store key: no part between '/' may be empty, "
        "start with '.' or hold a backslash"
    )


def is_blank(data: bytes) -> bool:
    """Whether it is what a power cut leaves of a file that was not yet on the disk."""
    return not data.strip(b"\0")


Item = TypeVar("Item")
Result = TypeVar("Result")

DEFAULT_OVERLAP = 32


def overlap_of(store: EvalStore) -> int:
    """How many requests are worth having in flight."""
    return getattr(store, "overlap", DEFAULT_OVERLAP)


def overlapped(
    store: EvalStore, function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """`map`, with the waits on a remote store overlapped. After an error no further call starts."""
    width = overlap_of(store)
    return map(function, items) if width == 1 else _threaded(function, items, width)


def _threaded(
    function: Callable[[Item], Result], items: Iterable[Item], width: int
) -> Iterator[Result]:
    from concurrent.futures import Future, ThreadPoolExecutor

    pool = ThreadPoolExecutor(width, thread_name_prefix="cefeval-store")
    ahead: deque[Future[Result]] = deque()
    try:
        for item in items:
            ahead.append(pool.submit(function, item))
            # Twice the width, so that one slow request does not idle the other threads.
            if len(ahead) >= 2 * width:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def children(store: EvalStore, prefix: str) -> list[str]:
    """The distinct path segments that follow the folder `prefix`, sorted."""
    folder = prefix.rstrip("/") + "/" if prefix else ""
    keys = getattr(store, "list_level", store.list)(folder)
    return sorted({key[len(folder) :].partition("/")[0] for key in keys})
