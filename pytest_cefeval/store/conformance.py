"""Checks that a store keeps the contract that experiments rely on."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from pytest_cefeval.errors import describe_exception
from pytest_cefeval.store.protocol import EvalStore, overlapped

_RACES = 20
_WRITERS = 8
_LARGE = 2**20
# S3 lists a thousand keys at a time.
_MORE_THAN_A_PAGE = 1005


def store_conformance(store: EvalStore) -> None:
    """Raise `AssertionError`, naming each rule that `store` breaks.

    Stores cannot delete, so about a thousand keys stay behind under `conformance/<random>/`.
    """
    base = f"conformance/{os.urandom(6).hex()}"
    broken = []
    checks = (_values, _names, _write_once, _listing, _long_listing, _races, _whole_values)
    for number, check in enumerate(checks):
        try:
            check(store, f"{base}/{number}/")
        except AssertionError as error:
            broken.append(str(error))
        except Exception as error:
            broken.append(f"a valid request raised {describe_exception(error)}")
    if broken:
        raise AssertionError(
            "\n  ".join(["the store breaks its contract:", *dict.fromkeys(broken)])
        )


def _require(holds: bool, rule: str) -> None:
    if not holds:
        raise AssertionError(rule)


def _values(store: EvalStore, base: str) -> None:
    _require(store.get(base + "absent") is None, "get must give None for an absent key")
    for data in (bytes(range(256)) + b"\r\n", os.urandom(_LARGE), b"short", b""):
        store.put(base + "folder/key", data)
        read = store.get(base + "folder/key")
        _require(isinstance(read, bytes) and read == data, "get must give the bytes last put")
    _require(store.get(base + "folder") is None, "get must give None for a prefix of a key")


def _names(store: EvalStore, base: str) -> None:
    keys = sorted(base + name for name in ("a b", "a+b", "a%20b", "a=b.1.json", "a#b&c", "ß/日本"))
    for key in keys:
        store.put(key, key.encode())
    kept = all(store.get(key) == key.encode() for key in keys)
    _require(kept and sorted(store.list(base)) == keys, "keys must be kept as they are spelled")


def _write_once(store: EvalStore, base: str) -> None:
    new, empty = base + "new/key", base + "empty"
    _require(store.put_if_absent(new, b"first") is True, "put_if_absent must give True if it wrote")
    store.put(empty, b"")
    for key, data in ((new, b"first"), (new, b"second"), (empty, b"second")):
        refused = store.put_if_absent(key, data) is False
        _require(refused, "put_if_absent must give False if the key exists")
    kept = (store.get(new), store.get(empty)) == (b"first", b"")
    _require(kept, "put_if_absent must write an absent key and leave an existing one alone")


def _listing(store: EvalStore, base: str) -> None:
    _require(not store.list(base), "list must give nothing for an unused prefix")
    keys = [base + name for name in ("b", "a/z/deep", "a/r10", "a/r2", "a-b/x", "ab", "a.json")]
    for key in keys:
        store.put(key, b"x")
    for prefix in (base + start for start in ("", "a", "a/", "a/r", "a/r2", "b/", "c")):
        listed = list(store.list(prefix))
        wanted = sorted(key for key in keys if key.startswith(prefix))
        _require(sorted(listed) == wanted, "list must give the keys that start with the prefix")
        _require(listed == wanted, "list must be sorted")


def _long_listing(store: EvalStore, base: str) -> None:
    keys = [f"{base}{number:04}" for number in range(_MORE_THAN_A_PAGE)]
    list(overlapped(store, lambda key: store.put(key, b"x"), keys))
    _require(sorted(store.list(base)) == keys, "list must give every key, past 1,000 too")


def _races(store: EvalStore, base: str) -> None:
    # Large values keep a write open for long enough to overlap another.
    values = [bytes([writer]) * 2**15 for writer in range(_WRITERS)]
    for race in range(_RACES):
        key = f"{base}{race}/claim"
        won = _together([partial(store.put_if_absent, key, value) for value in values])
        _require(sum(won) == 1, "of concurrent put_if_absent calls exactly one must give True")
        _require(store.get(key) == values[won.index(True)], "a race must keep its winner's value")


def _whole_values(store: EvalStore, base: str) -> None:
    values = [b"a" * _LARGE, b"b" * (_LARGE // 2)]
    key = base + "rewritten"
    store.put(key, values[0])
    done = threading.Event()

    def write() -> None:
        try:
            for turn in range(_RACES):
                store.put(key, values[turn % 2])
        finally:
            done.set()

    def read() -> None:
        while not done.is_set():
            _require(store.get(key) in values, "get must never see a half-written value")
            _require(list(store.list(base)) == [key], "list must not show a write in progress")

    _together([write, read, read])


def _together(calls: list[Callable[[], Any]]) -> list[Any]:
    start = threading.Barrier(len(calls))

    def run(call: Callable[[], Any]) -> Any:
        start.wait()
        return call()

    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(run, calls))
