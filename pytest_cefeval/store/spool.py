"""Writes that the store did not take wait on the local disk until it does."""

import contextlib
import hashlib
import math
import os
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

from pytest_cefeval.errors import StoreError, describe_exception
from pytest_cefeval.store.folder import FolderStore
from pytest_cefeval.store.opening import OpenedStore
from pytest_cefeval.store.protocol import checked, overlap_of, overlapped

Result = TypeVar("Result")
OnConflict = Callable[[str, bytes], object]

# The spool's folders: values of `put_if_absent`, values of `put`, and values that lost to another.
# A value of `put` follows one line that holds the digests of the values it is meant to replace.
_ONCE, _LATEST, _SET_ASIDE = "once/", "latest/", "set-aside/"
_OWNER = "store.txt"
_SLOW_FAILURE_S = 0.5
_REST_PER_SECOND_WASTED = 3
_VALUES_REMEMBERED = 4
_DELIVERIES_APART_S = 2


class SpooledStore:
    """An `EvalStore` whose writes fail only if the spool fails too.

    A read that the spool cannot answer still raises while the store is away, at once and without
    waiting: calling a key absent would get a recorded run paid for again.
    """

    def __init__(self, opened: OpenedStore) -> None:
        self.location = opened.location
        self.overlap = overlap_of(opened.store)
        # The store's most recent failure, for messages.
        self.error: StoreError | None = None
        self._opened = opened
        self._store = opened.store
        self._spool = FolderStore(opened.state_path("spool"))
        self._spool_seen = False
        # Key -> digests of the last few values that were read or put here.
        self._seen: dict[str, tuple[bytes, ...]] = {}
        self._delivered_at = -math.inf
        self._resting_until = 0.0
        self._trial = threading.Lock()

    def list(self, prefix: str) -> Sequence[str]:
        # The spool first: a key that is being delivered reaches the store before it leaves here.
        spooled = self.spooled(prefix)
        stored = self._ask(self._store.list, prefix)
        return sorted({*stored, *spooled}) if spooled else stored

    def list_level(self, prefix: str) -> Sequence[str]:
        spooled = self.spooled(prefix)
        return [*spooled, *self._ask(getattr(self._store, "list_level", self._store.list), prefix)]

    def get(self, key: str) -> bytes | None:
        if self._has_spool():
            if (entry := self._spool.get(_LATEST + key)) is not None:
                return entry.partition(b"\n")[2]
            if (data := self._spool.get(_ONCE + key)) is not None:
                return data
        if (data := self._ask(self._store.get, key)) is not None:
            self._note(key, data)
        return data

    def put(self, key: str, data: bytes) -> None:
        replaces = self._note(key, data)
        is_spooled = self._has_spool() and any(
            self._spool.get(kind + key) is not None for kind in (_ONCE, _LATEST)
        )
        try:
            with self._locked(key) if is_spooled else contextlib.nullcontext():
                if is_spooled and (first := self._spool.get(_ONCE + key)) is not None:
                    # It queues behind the value that it amends, which may yet lose its race.
                    self._spool_latest(key, data, (_digest(first), *replaces))
                    return
                self._ask(self._store.put, key, data)
                if is_spooled:
                    self._spool.discard(_LATEST + key)
        except StoreError as error:
            with self._spooling(key, error), self._locked(key):
                self._spool_latest(key, data, replaces)

    def put_if_absent(self, key: str, data: bytes) -> bool:
        """While the store is away, True means only that the spool had no such key."""
        if self._spool_seen and self._spool.get(_ONCE + key) is not None:
            return False
        try:
            return self._ask(self._store.put_if_absent, key, data)
        except StoreError as error:
            with self._spooling(key, error):
                return self._spool.put_if_absent(_ONCE + key, data)

    def spooled(self, prefix: str = "") -> Sequence[str]:
        """The keys that wait in the spool. Does not ask the store."""
        return _waiting_keys(self._spool, prefix) if self._has_spool() else []

    def waiting(self) -> int:
        return len(self.spooled())

    def waiting_elsewhere(self) -> dict[str, int]:
        """How many keys wait in this project for each other store, by its location."""
        spools = map(FolderStore, self._opened.state_paths_of_others("spool"))
        return {
            os.fsdecode(spool.get(_OWNER) or spool.location): len(keys)
            for spool in spools
            if (keys := _waiting_keys(spool, ""))
        }

    def deliver(self, on_conflict: OnConflict | None = None) -> int:
        """Hand over what waits, and return how many left the spool. `error` says why any remain.

        A value that lost to another writer's is set aside on the local disk. If it was a
        `put_if_absent`, `on_conflict(key, data)` gets it too.
        """
        if not self._has_spool():
            return 0
        if time.monotonic() > self._delivered_at + _DELIVERIES_APART_S:
            self._resting_until = 0.0
        settle = partial(self._settle, on_conflict=on_conflict)
        # Records go before the summaries that count them.
        count = sum(sum(overlapped(self, settle, self._spool.list(k))) for k in (_ONCE, _LATEST))
        self._delivered_at = time.monotonic()
        return count

    def _settle(self, entry: str, on_conflict: OnConflict | None) -> bool:
        key = entry.partition("/")[2]
        try:
            with self._locked(key):
                data = self._spool.get(entry)
                if data is None:
                    return False
                if entry.startswith(_ONCE):
                    self._deliver_once(key, data, on_conflict)
                elif self._spool.get(_ONCE + key) is None:
                    self._deliver_latest(key, data)
                else:
                    return False
                self._spool.discard(entry)
        except StoreError as error:
            self.error = error
            return False
        return True

    def _deliver_once(self, key: str, data: bytes, on_conflict: OnConflict | None) -> None:
        if self._ask(self._store.put_if_absent, key, data):
            return
        # The same bytes are our own write, whose reply was lost.
        if self._ask(self._store.get, key) == data:
            return
        if (amended := self._spool.get(_LATEST + key)) is not None:
            self._set_aside(key, amended.partition(b"\n")[2])
            self._spool.discard(_LATEST + key)
        self._set_aside(key, data)
        if on_conflict:
            on_conflict(key, data)

    def _deliver_latest(self, key: str, entry: bytes) -> None:
        replaces, _, data = entry.partition(b"\n")
        current = self._ask(self._store.get, key)
        if current == data:
            return
        if current is None or _digest(current) in replaces.split() or self._store_is_older(key):
            self._ask(self._store.put, key, data)
        else:
            self._set_aside(key, data)

    def _store_is_older(self, key: str) -> bool:
        """Compares ages, each by its own clock, so the two clocks need not agree."""
        age_in_store = getattr(self._store, "seconds_since_written", None)
        if age_in_store is None:
            return False
        return bool(self._ask(age_in_store, key) > self._spool.seconds_since_written(_LATEST + key))

    def _note(self, key: str, data: bytes) -> tuple[bytes, ...]:
        """Remember a value of the key, and return those before it."""
        before = self._seen.get(key, ())
        self._seen[key] = (*before[-_VALUES_REMEMBERED:], _digest(data))
        return before

    def _spool_latest(self, key: str, data: bytes, replaces: tuple[bytes, ...]) -> None:
        self._spool.put(_LATEST + key, b" ".join(replaces) + b"\n" + data)

    def _set_aside(self, key: str, data: bytes) -> None:
        self._spool.put(f"{_SET_ASIDE}{key}.{_digest(data).decode()}", data)

    def _ask(self, method: Callable[..., Result], *arguments: Any) -> Result:
        """Call the store, unless it lately made us wait in vain. Then one caller tries it again."""
        started = time.monotonic()
        on_trial = self._resting_until > 0
        if on_trial and (started < self._resting_until or not self._trial.acquire(blocking=False)):
            raise StoreError(str(self.error))
        try:
            result = method(*arguments)
            self._resting_until = 0.0
            return result
        except Exception as error:
            # A store that was handed in from Python may raise anything.
            reason = str(error) if isinstance(error, StoreError) else describe_exception(error)
            self.error = StoreError(reason)
            wasted = time.monotonic() - started
            rest = wasted * _REST_PER_SECOND_WASTED
            self._resting_until = time.monotonic() + rest if wasted > _SLOW_FAILURE_S else 0.0
            raise StoreError(reason) from None
        finally:
            if on_trial:
                self._trial.release()

    def _has_spool(self) -> bool:
        if not self._spool_seen and os.access(self._spool.location, os.F_OK):
            self._spool_seen = True
        return self._spool_seen

    @contextlib.contextmanager
    def _spooling(self, key: str, cause: StoreError) -> Iterator[None]:
        checked(key)
        try:
            if not self._has_spool():
                self._opened.state_dir("spool")
                self._spool.put(_OWNER, os.fsencode(self.location))
                self._spool_seen = True
            yield
        except StoreError as error:
            raise StoreError(f"{cause}; and the local spool failed too: {error}") from None

    @contextlib.contextmanager
    def _locked(self, key: str) -> Iterator[None]:
        """Keeps other threads and processes from replacing or delivering `key` meanwhile."""
        from filelock import FileLock

        path = f"{self._spool.location}/.locks/{zlib.crc32(key.encode()) % 256}"
        with contextlib.ExitStack() as held:
            try:
                held.enter_context(FileLock(path, poll_interval=0.005))
            except OSError as error:
                raise StoreError(f"cannot lock {path}: {error.strerror}") from None
            yield


def _waiting_keys(spool: FolderStore, prefix: str) -> list[str]:
    entries = [*spool.list(_ONCE + prefix), *spool.list(_LATEST + prefix)]
    return sorted({entry.partition("/")[2] for entry in entries})


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).hexdigest()[:16].encode()
