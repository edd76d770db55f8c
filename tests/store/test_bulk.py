import itertools
import threading

import pytest

from pytest_cefeval.store.folder import FolderStore
from pytest_cefeval.store.protocol import DEFAULT_OVERLAP, children, overlapped
from tests.support.stores import MemoryStore


def test_requests_overlap_and_results_keep_their_order():
    all_in_flight = threading.Barrier(DEFAULT_OVERLAP, timeout=30)

    def double(number):
        all_in_flight.wait()
        return 2 * number

    numbers = range(3 * DEFAULT_OVERLAP)
    assert list(overlapped(MemoryStore(), double, numbers)) == [2 * n for n in numbers]


def test_it_reads_only_a_little_ahead():
    numbers = itertools.count()
    assert next(overlapped(MemoryStore(), str, numbers)) == "0"
    assert next(numbers) <= 2 * DEFAULT_OVERLAP


def test_an_error_stops_the_rest():
    called = []
    with pytest.raises(ZeroDivisionError):
        list(overlapped(MemoryStore(), lambda n: called.append(n) or 1 / n, range(10_000)))
    assert len(called) <= 2 * DEFAULT_OVERLAP


def test_a_folder_store_uses_no_threads(tmp_path):
    threads = overlapped(FolderStore(tmp_path), lambda _: threading.current_thread(), range(9))
    assert set(threads) == {threading.current_thread()}


@pytest.mark.parametrize("kind", ["memory", "folder", "s3"])
def test_children(kind, tmp_path, request):
    store = MemoryStore() if kind == "memory" else FolderStore(tmp_path)
    if kind == "s3":
        store = request.getfixturevalue("bucket").open(tmp_path, "team").store
    for key in ("w/a/1/x", "w/a/2", "w/a-b/1", "w/file", "wx/c"):
        store.put(key, b"")
    assert children(store, "w/") == children(store, "w") == ["a", "a-b", "file"]
    assert children(store, "") == ["w", "wx"]
    assert children(store, "none/") == []
