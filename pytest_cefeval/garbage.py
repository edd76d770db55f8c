"""A large run keeps most of what it makes, so frequent garbage collection is time wasted."""

import contextlib
import gc
from collections.abc import Iterator

# Python 3.11 and 3.12 collect after 700 new containers, and 3.13 after 2,000.
_NEW_CONTAINERS_PER_COLLECTION = 50_000


@contextlib.contextmanager
def seldom_collected() -> Iterator[None]:
    young, *older = gc.get_threshold()
    gc.set_threshold(young and max(young, _NEW_CONTAINERS_PER_COLLECTION), *older)
    try:
        yield
    finally:
        gc.set_threshold(young, *older)
