"""Many requests to one store."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from pytest_cefeval.store.protocol import EvalStore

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
