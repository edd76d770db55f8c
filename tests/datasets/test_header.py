"""The stored header, which pushes, baselines and other tools all edit."""

import itertools

import pytest

from pytest_cefeval.store.folder import FolderStore
from tests.support.datasets import PREFIX, Killed, Person, WatchedStore, together


@pytest.fixture
def store():
    return WatchedStore()


@pytest.fixture
def ann(tmp_path, store):
    person = Person(tmp_path, store).write(a=1).write_header(description="old")
    person.push()
    return person.write_header(description="new")


@pytest.mark.parametrize("edited_before", [False, True])
@pytest.mark.parametrize("write", range(3))
@pytest.mark.parametrize("push_is_first", [False, True])
def test_neither_a_push_nor_a_baseline_is_lost(ann, store, edited_before, write, push_is_first):
    if edited_before:
        ann.stored.set_baseline("earlier")
    actions = [ann.push, lambda: ann.stored.set_baseline("e")]
    first, rival = actions if push_is_first else actions[::-1]
    writes, done = itertools.count(), []

    def cut_in(key):
        if next(writes) == write:
            done.append(rival())

    store.before_write = cut_in
    first()
    if not done:
        rival()
    assert store.json("header.json").items() >= {"description": "new", "baselineId": "e"}.items()


def test_racing_on_a_real_folder(tmp_path):
    ann = Person(tmp_path, FolderStore(tmp_path / "store")).write(a=1)
    ann.push()
    for turn in map(str, range(20)):
        ann.write_header(description=turn)
        ended = together(ann.push, lambda turn=turn: ann.stored.set_baseline(turn))
        assert not any(isinstance(each, Exception) for each in ended), ended
        assert ann.stored.header().items() >= {"description": turn, "baselineId": turn}.items()


def test_a_slower_writers_copy_does_not_block_the_next_push(ann, store, monkeypatch):
    key, put = PREFIX + "header.json", store.put
    stale = store.values[key]
    with monkeypatch.context() as patch:
        patch.setattr(store, "put", lambda each, data: put(each, stale if each == key else data))
        ann.push()
    put(key, store.values[PREFIX + "header-revisions/r2.json"])
    assert ann.write_header(description="newer").push().header_changed


def test_another_tools_edit_is_built_on(ann, store):
    ann.stored.set_baseline("ours")
    store.write("header.json", store.json("header.json") | {"baselineId": "theirs"})
    ann.push()
    assert (ann.stored.baseline(), ann.stored.header()["description"]) == ("theirs", "new")


@pytest.mark.parametrize("writes", range(3))
def test_a_killed_push_is_finished_by_the_next(ann, store, writes):
    store.die_after(writes)
    with pytest.raises(Killed):
        ann.push()
    store.before_write = lambda key: None
    ann.push()
    assert store.json("header.json")["description"] == "new"


@pytest.mark.parametrize("blank", [b"", b"\0" * 80])
def test_an_emptied_header_is_read_from_its_last_edit(ann, store, blank):
    ann.push()
    ann.stored.set_baseline("e")
    before = ann.stored.header()
    store.values[PREFIX + "header.json"] = blank
    assert ann.stored.header() == before
    ann.stored.set_baseline("f")
    assert store.json("header.json").items() >= {"description": "new", "baselineId": "f"}.items()


def test_an_emptied_header_that_was_never_edited_is_read_from_the_last_version(tmp_path, store):
    ann = Person(tmp_path / "ann", store).write(a=1).write_header(limits={"maxSteps": 3})
    ann.run()
    store.values[PREFIX + "header.json"] = b""
    bob = Person(tmp_path / "bob", store)
    assert (bob.select().limits, bob.run().version) == ({"maxSteps": 3}, 1)
