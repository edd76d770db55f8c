import os
import subprocess
import sys
import time

import pytest

from pytest_cefeval.errors import StoreError
from pytest_cefeval.store.conformance import store_conformance
from pytest_cefeval.store.folder import FolderStore
from tests.support.sandbox import wait_until


def test_conforms(tmp_path):
    store_conformance(FolderStore(tmp_path))
    assert not os.listdir(tmp_path / ".tmp")


def test_reading_makes_nothing(tmp_path):
    store = FolderStore(tmp_path / "store", git_ignored=True)
    assert (store.get("a/b"), store.list(""), store.list("a/")) == (None, [], [])
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize(
    "key",
    ["../out", "a/../../out", "/out", "a//b", "a/", "", ".git/config", "a\\b", "a\0", "\ud800"],
)
def test_an_unsafe_key_is_refused(tmp_path, key):
    store = FolderStore(tmp_path / "store")
    for call in (store.put, store.put_if_absent, lambda key, _: store.get(key)):
        with pytest.raises(StoreError, match="not a store key"):
            call(key, b"x")
    assert not os.listdir(tmp_path)


def test_list_shows_only_keys(tmp_path):
    (tmp_path / "outside").write_text("x")
    store = FolderStore(tmp_path / "store", git_ignored=True)
    store.put("a/b", b"x")
    (tmp_path / "store/a/.DS_Store").write_text("x")
    (tmp_path / "store/.tmp/left-by-a-kill").write_text("x")
    assert store.list("") == ["a/b"]
    assert store.list("../") == store.list(".tmp/") == store.list("/") == []


def test_a_key_in_the_way_of_a_folder_is_an_error_not_a_lost_race(tmp_path):
    store = FolderStore(tmp_path)
    store.put("a/b", b"x")
    for key in ("a", "a/b/c"):
        with pytest.raises(StoreError, match=f"cannot write {key} in"):
            store.put_if_absent(key, b"y")
    assert not os.listdir(tmp_path / ".tmp")


def test_it_writes_again_after_its_folder_was_removed(tmp_path):
    store = FolderStore(tmp_path / "store", git_ignored=True)
    store.put("a/b", b"x")
    (tmp_path / "store").rename(tmp_path / "moved")
    assert store.put_if_absent("a/b", b"y")
    assert (tmp_path / "store/.gitignore").read_text() == "*\n"


def test_only_old_drafts_are_swept(tmp_path):
    (tmp_path / ".tmp").mkdir()
    (tmp_path / ".tmp/old").write_text("x")
    (tmp_path / ".tmp/in-use").write_text("x")
    os.utime(tmp_path / ".tmp/old", (0, 0))
    FolderStore(tmp_path).check_writable()
    assert os.listdir(tmp_path / ".tmp") == ["in-use"]


WRITER = """
import itertools, sys
from pytest_cefeval.store.folder import FolderStore
store = FolderStore(sys.argv[1])
for turn in itertools.count():
    data = bytes([turn % 256]) * 2**20
    store.put("rewritten", data)
    store.put_if_absent(f"once/{turn}", data)
"""


def test_a_killed_writer_tears_nothing(tmp_path):
    for turn in range(8):
        store = FolderStore(tmp_path / str(turn))
        writer = subprocess.Popen([sys.executable, "-c", WRITER, store.location])
        wait_until(lambda store=store: store.get("once/0"))
        time.sleep(turn / 1700)
        writer.kill()
        writer.wait()
        for key in store.list(""):
            data = store.get(key)
            assert data == data[:1] * 2**20
            assert data
