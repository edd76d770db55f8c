import os
import subprocess
import sys
import time

import pytest

from pytest_cefeval.errors import StoreError
from pytest_cefeval.store import spool
from pytest_cefeval.store.conformance import store_conformance
from pytest_cefeval.store.folder import FolderStore
from pytest_cefeval.store.opening import adopt_store
from pytest_cefeval.store.protocol import children
from pytest_cefeval.store.spool import SpooledStore
from tests.support.sandbox import wait_until
from tests.support.stores import MemoryStore, Switchable


@pytest.fixture
def remote(tmp_path):
    return Switchable(FolderStore(tmp_path / "remote"))


@pytest.fixture
def reopen(remote, tmp_path):
    """What a later process would get."""
    return lambda: SpooledStore(adopt_store(remote, tmp_path / "project"))


def set_aside(tmp_path):
    return [path.read_bytes() for path in tmp_path.glob("**/set-aside/*")]


def test_with_the_store_up_it_conforms_and_writes_nothing_locally(tmp_path):
    store_conformance(SpooledStore(adopt_store(MemoryStore(), tmp_path)))
    assert not os.listdir(tmp_path)


def test_writes_wait_are_seen_and_are_delivered_later(remote, reopen):
    store = reopen()
    store.put_if_absent("runs/a", b"a")
    remote.away = True
    assert store.put_if_absent("runs/b", b"b")
    assert not store.put_if_absent("runs/b", b"other")
    store.put("meta", b"first\nline")
    store.put("meta", b"second\nline")
    assert (store.get("runs/b"), store.get("meta")) == (b"b", b"second\nline")
    assert (store.deliver(), store.waiting()) == (0, 2)
    assert "gone" in str(store.error)

    remote.away = False
    later = reopen()
    assert later.list("") == ["meta", "runs/a", "runs/b"]
    assert children(later, "runs") == ["a", "b"]
    assert not later.put_if_absent("runs/b", b"other")
    assert (later.deliver(), later.waiting()) == (2, 0)
    assert (remote.get("runs/b"), remote.get("meta")) == (b"b", b"second\nline")


def test_what_waits_for_another_store_is_named_and_left_alone(remote, reopen, tmp_path):
    remote.away = True
    reopen().put_if_absent("runs/a", b"a")
    other = SpooledStore(adopt_store(MemoryStore(), tmp_path / "project"))
    assert (other.deliver(), other.waiting_elsewhere()) == (0, {remote.location: 1})
    assert reopen().waiting_elsewhere() == {}
    remote.away = False
    reopen().deliver()
    assert other.waiting_elsewhere() == {}


def test_a_read_never_calls_a_key_absent_because_the_store_is_away(remote, reopen):
    remote.put("runs/a", b"a")
    remote.away = True
    for read in (reopen().get, reopen().list):
        with pytest.raises(StoreError, match="gone"):
            read("runs/a")


def test_a_record_that_lost_its_race_is_kept(remote, reopen, tmp_path):
    remote.away = True
    reopen().put_if_absent("lost", b"ours")
    reopen().put_if_absent("reply-was-lost", b"ours")
    remote.away = False
    remote.put("lost", b"theirs")
    remote.put("reply-was-lost", b"ours")

    def refuse(key, data):
        raise StoreError("not now")

    assert (reopen().deliver(refuse), reopen().spooled()) == (1, ["lost"])
    conflicts = []
    assert reopen().deliver(lambda *conflict: conflicts.append(conflict)) == 1
    assert conflicts == [("lost", b"ours")]
    assert (remote.get("lost"), set_aside(tmp_path)) == (b"theirs", [b"ours"])


def test_a_stale_value_does_not_overwrite_a_newer_one(remote, reopen, tmp_path):
    store = reopen()
    store.put("meta", b"running")
    remote.away = True
    store.put("meta", b"interrupted")
    remote.away = False
    time.sleep(0.02)
    remote.put("meta", b"completed elsewhere")
    assert reopen().deliver() == 1
    assert (remote.get("meta"), set_aside(tmp_path)) == (b"completed elsewhere", [b"interrupted"])


def test_a_newer_value_replaces_an_older_one_from_elsewhere(remote, reopen):
    remote.put("report", b"old")
    os.utime(f"{remote.location}/report", (0, 0))
    remote.away = True
    reopen().put("report", b"new")
    remote.away = False
    reopen().deliver()
    assert remote.get("report") == b"new"


def test_a_store_that_tells_no_ages_has_only_values_that_we_saw_replaced(tmp_path):
    remote = Switchable(MemoryStore())
    store = SpooledStore(adopt_store(remote, tmp_path))
    store.put("ours", b"old")
    remote.put("theirs", b"unknown age")
    remote.put("read", b"old")
    store.get("read")
    remote.away = True
    store.put("ours", b"new")
    store.put("theirs", b"new")
    store.put("read", b"new")
    remote.away = False
    store.deliver()
    assert remote.values == {"ours": b"new", "read": b"new", "theirs": b"unknown age"}


@pytest.mark.parametrize("rival", [None, b"theirs"])
def test_an_amended_record_shares_the_fate_of_the_spooled_one(remote, reopen, tmp_path, rival):
    remote.away = True
    reopen().put_if_absent("run", b"ours")
    remote.away = False
    if rival:
        remote.put("run", rival)
        os.utime(f"{remote.location}/run", (0, 0))
    reopen().put("run", b"amended")
    assert reopen().get("run") == b"amended"
    reopen().deliver()
    assert (remote.get("run"), reopen().waiting()) == (rival or b"amended", 0)
    assert sorted(set_aside(tmp_path)) == ([b"amended", b"ours"] if rival else [])


def test_a_direct_write_drops_the_spooled_value(remote, reopen):
    remote.away = True
    reopen().put("meta", b"old")
    remote.away = False
    reopen().put("meta", b"new")
    assert (reopen().waiting(), reopen().get("meta")) == (0, b"new")


def test_one_refused_key_holds_up_no_other(remote, reopen):
    remote.away = True
    for key in ("a/blocked", "b", "c"):
        reopen().put_if_absent(key, b"x")
    remote.away = False
    remote.put("a", b"a file where a folder should be")
    assert (reopen().deliver(), reopen().spooled()) == (2, ["a/blocked"])


def test_it_stops_waiting_on_a_dead_store_and_tries_again_later(remote, reopen, monkeypatch):
    monkeypatch.setattr(spool, "_SLOW_FAILURE_S", 0.01)
    remote.away, remote.wait_s = True, 0.3
    store = reopen()
    for number in range(5):
        store.put_if_absent(f"runs/{number}", b"x")
    assert (remote.failures, store.waiting()) == (1, 5)
    remote.away = False
    wait_until(lambda: store.put("meta", b"x") or remote.get("meta"))


def test_it_raises_if_the_spool_fails_too(remote, reopen, tmp_path):
    (tmp_path / "project").write_text("a file")
    remote.away = True
    with pytest.raises(StoreError, match="gone; and the local spool failed too"):
        reopen().put_if_absent("a", b"x")


DELIVER = """
import pathlib, sys
from pytest_cefeval.store.opening import StoreOptions, open_store
from pytest_cefeval.store.spool import SpooledStore
opened = open_store(StoreOptions(sys.argv[1]), None, pathlib.Path(sys.argv[2]))
print(SpooledStore(opened).deliver())
"""


def test_several_processes_deliver_each_value_once(remote, reopen, tmp_path):
    remote.away = True
    store = reopen()
    keys = [f"runs/{number:03}" for number in range(300)]
    for key in keys:
        store.put_if_absent(key, key.encode())
    remote.away = False
    command = [sys.executable, "-c", DELIVER, remote.location, tmp_path / "project"]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(3)]
    counts = [int(process.communicate()[0]) for process in processes]
    assert (sum(counts), store.waiting(), set_aside(tmp_path)) == (300, 0, [])
    assert [remote.get(key) for key in keys] == [key.encode() for key in keys]
