import time

import pytest

from pytest_cefeval.store.conformance import store_conformance
from tests.support.stores import MemoryStore


class ChecksThenWrites(MemoryStore):
    def put_if_absent(self, key, data):
        if key in self.values:
            return False
        time.sleep(0.001)
        self.put(key, data)
        return True


class IgnoresTheCondition(MemoryStore):
    def put_if_absent(self, key, data):
        self.put(key, data)
        return True


class LoserOverwrites(MemoryStore):
    def put_if_absent(self, key, data):
        won = super().put_if_absent(key, data)
        self.put(key, data)
        return won


class WritesInPlace(MemoryStore):
    def put(self, key, data):
        if key in self.values:
            super().put(key, data[:10])
            time.sleep(0.002)
        super().put(key, data)


class ListsOnePage(MemoryStore):
    def list(self, prefix):
        return super().list(prefix)[:1000]


class ListsUnsorted(MemoryStore):
    def list(self, prefix):
        return super().list(prefix)[::-1]


class ListsOnlyFolders(MemoryStore):
    def list(self, prefix):
        return super().list(prefix.rstrip("/") + "/")


class EmptyIsAbsent(MemoryStore):
    def get(self, key):
        return super().get(key) or None


class RaisesIfAbsent(MemoryStore):
    def get(self, key):
        return self.values[key]


class DecodesKeys(MemoryStore):
    def put(self, key, data):
        super().put(key.replace("+", " "), data)


def test_a_plain_store_passes_twice_over():
    store = MemoryStore()
    store_conformance(store)
    store_conformance(store)
    assert all(key.startswith("conformance/") for key in store.values)


@pytest.mark.parametrize(
    ("broken", "rule"),
    [
        (ChecksThenWrites, "exactly one"),
        (IgnoresTheCondition, "must give False"),
        (LoserOverwrites, "leave an existing one alone"),
        (WritesInPlace, "half-written"),
        (ListsOnePage, "past 1,000"),
        (ListsUnsorted, "sorted"),
        (ListsOnlyFolders, "start with the prefix"),
        (EmptyIsAbsent, "bytes last put"),
        (RaisesIfAbsent, "raised KeyError"),
        (DecodesKeys, "as they are spelled"),
    ],
)
def test_a_broken_store_is_told_which_rule(broken, rule):
    with pytest.raises(AssertionError, match=rule):
        store_conformance(broken())
