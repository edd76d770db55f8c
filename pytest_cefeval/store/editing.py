"""Editing a value that several writers share, so that no edit is lost.

A store has no compare-and-swap, only write-once keys. So each edit first claims the next numbered
revision, built on the one before it. The key itself, which is all that readers and other tools
look at, is then made a copy of the newest revision.
"""

import re
from collections.abc import Callable

from pytest_cefeval.store.protocol import EvalStore, is_blank

_REVISION = re.compile(r"/r([1-9][0-9]{0,8})\.json$")
# The key lags behind the newest revision by no more than the number of writers at one moment.
_LONGEST_LAG = 32


def edit(store: EvalStore, key: str, change: Callable[[bytes | None], bytes]) -> None:
    """Replace the value with `change(value)`, which is called again if a rival comes first."""
    while True:
        # In this order, a value that any of our writers copied is among the revisions.
        current = store.get(key)
        newest = _newest_number(store, key)
        recent = range(newest, max(newest - _LONGEST_LAG, 0), -1)
        if current and not is_blank(current):
            is_known = any(store.get(_revision_key(key, each)) == current for each in recent)
            if not is_known:  # It is the first value, or another tool's edit.
                store.put_if_absent(_revision_key(key, newest + 1), current)
                continue
        edited = change(store.get(_revision_key(key, newest)))
        if store.put_if_absent(_revision_key(key, newest + 1), edited):
            break
    # Our copy may land after a later writer's, so look for later revisions afterwards.
    number = newest + 1
    while (data := store.get(_revision_key(key, number))) is not None:
        store.put(key, data)
        number += 1


def last_edit(store: EvalStore, key: str) -> bytes | None:
    """What the newest edit made of the value; None if it was never edited."""
    return store.get(_revision_key(key, _newest_number(store, key)))


def _newest_number(store: EvalStore, key: str) -> int:
    found = map(_REVISION.search, store.list(_folder(key)))
    return max((int(each[1]) for each in found if each), default=0)


def _folder(key: str) -> str:
    return f"{key.removesuffix('.json')}-revisions/"


def _revision_key(key: str, number: int) -> str:
    return f"{_folder(key)}r{number}.json"
