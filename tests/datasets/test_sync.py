import itertools
import json
import threading

import pytest

from pytest_cefeval.datasets import api
from pytest_cefeval.errors import InputError
from tests.support.datasets import PREFIX, Killed, Person, WatchedStore, live_inputs


@pytest.fixture
def store():
    return WatchedStore()


@pytest.fixture
def ann(tmp_path, store):
    person = Person(tmp_path / "ann", store).write(a=1, b=2)
    person.push()
    return person


@pytest.fixture
def bob(tmp_path, store, ann):
    person = Person(tmp_path / "bob", store)
    person.pull()
    return person


@pytest.fixture
def refused(store):
    def check(action, cause, **flags):
        before = (dict(store.values), action.__self__.files())
        with pytest.raises(InputError, match=cause):
            action(**flags)
        assert (store.values, action.__self__.files()) == before

    return check


def test_pull_writes_the_folder_and_leaves_the_baseline_on_the_platform(ann, bob, store):
    ann.stored.set_baseline("e0")
    ann.write_header(description="words", limits={"maxSteps": 3}).push()
    bob.pull()
    assert {path.name for path in bob.files()} == {
        "header.json",
        ".versions.json",
        "a.json",
        "b.json",
    }
    assert json.loads((bob.folder / "header.json").read_bytes()) == {
        "dataset": "d",
        "workflowId": "wf",
        "description": "words",
        "limits": {"maxSteps": 3},
    }
    bob.write_header(baselineId="mine").push()
    assert (ann.stored.baseline(), store.json("header.json").get("limits")) == ("e0", None)


def test_only_a_changed_case_gets_a_revision(bob, store):
    before = set(store.values)
    pushed = bob.write(a=True, b=2.0).push()
    assert (pushed.edited, pushed.unchanged, pushed.version) == (["a"], ["b"], None)
    assert set(store.values) - before == {PREFIX + "cases/a/r2.json"}


def test_cut_needs_no_download_of_what_was_just_pushed(tmp_path, store):
    assert Person(tmp_path, store).write(a=1).push(cut="first").version == 1
    assert store.json("versions/v1.json")["note"] == "first"
    assert store.revisions_read() == []


def test_push_refuses_a_case_edited_in_the_store(ann, bob, store, refused):
    ann.write(a="ann").push()
    refused(bob.write(a="bob", c=3).push, "'a' was edited in the store")
    bob.push(force=True)
    assert live_inputs(store) == {"a": "bob", "b": 2, "c": 3}


@pytest.mark.parametrize("force", [False, True])
def test_push_never_reverts_a_case_that_you_did_not_edit(ann, bob, store, force):
    ann.write(a="ann").push()
    assert bob.write(b="bob").push(force=force).behind == ["a"]
    assert live_inputs(store) == {"a": "ann", "b": "bob"}
    assert bob.pull().written == ["a"]


def test_push_needs_a_pull_only_to_overwrite(ann, store, tmp_path, refused):
    newcomer = Person(tmp_path / "cy", store)
    assert newcomer.write(a=1, c=3).push(prune=True).store_only == ["b"]
    refused(newcomer.write(b="other").push, "you have not pulled")


@pytest.mark.parametrize("fate", ["deleted", "archived"])
def test_only_restore_brings_a_case_back(ann, bob, store, refused, fate):
    ann.remove("a").push(prune=True) if fate == "deleted" else ann.archive("a")
    bob.write(a="again", c=3)
    refused(bob.push, f"'a' is {fate} in the store")
    refused(bob.push, f"'a' is {fate} in the store", force=True)
    assert bob.push(restore=True).restored == ["a"]
    assert live_inputs(store) == {"a": "again", "b": 2, "c": 3}


def test_prune_removes_only_what_was_pulled(ann, bob, store):
    ann.write(later=3).push()
    assert bob.remove("a").push().pruned == []
    assert bob.push(prune=True).pruned == ["a"]
    assert live_inputs(store) == {"b": 2, "later": 3}


def test_prune_refuses_a_case_edited_in_the_store(ann, bob, refused):
    ann.write(a="ann").push()
    refused(bob.remove("a").push, "--force to prune", prune=True)
    assert bob.push(prune=True, force=True).pruned == ["a"]


def test_pull_removes_only_what_it_wrote(ann, bob):
    ann.write(c=3).push()
    ann.remove("a").remove("c").push(prune=True)
    pulled = bob.write(c=3, mine=4).pull(force=True)
    assert (pulled.removed, pulled.local_only) == (["a"], ["c", "mine"])
    assert bob.inputs() == {"b": 2, "c": 3, "mine": 4}


@pytest.mark.parametrize(
    "edit", ['{"input": "bob"}', "{half typed", '{"id": "a", "input": 1, "expect": {}}']
)
@pytest.mark.parametrize("verb", ["overwrite", "remove"])
def test_pull_refuses_to_lose_an_edit(ann, bob, refused, edit, verb):
    ann.write(c=3).push() if verb == "overwrite" else ann.write(c=3).remove("a").push(prune=True)
    bob.path("a").write_text(edit)
    refused(bob.pull, f"a.json was edited .* --force to {verb}")
    bob.pull(force=True)
    assert bob.inputs() == ann.inputs()


def test_pull_accepts_an_edit_that_matches_the_store(ann, bob):
    ann.write(a="same").push()
    text = bob.write(a="same").path("a").read_text()
    assert bob.pull().unchanged == ["a", "b"]
    assert bob.path("a").read_text() == text


@pytest.mark.parametrize("force", [False, True])
def test_both_refuse_another_workflows_folder(bob, refused, force):
    bob.write(a=9).write_header(workflowId="other")
    refused(bob.pull, "belongs to the workflow 'other'", force=force)
    refused(bob.push, "belongs to the workflow 'other'", force=force)


def test_header_edits_are_guarded_like_cases(ann, bob, store, refused):
    ann.write_header(description="ann").push()
    assert not bob.write(b="bob").push().header_changed
    refused(bob.write_header(description="bob").push, "header.json was edited in the store")
    refused(bob.pull, "header.json was edited since")
    bob.push(force=True)
    assert store.json("header.json")["description"] == "bob"


def test_a_push_to_another_store_is_not_taken_for_a_sync_with_this_one(bob, tmp_path, refused):
    bob.write(a="precious", c=3)
    Person(tmp_path / "bob", WatchedStore()).push()
    refused(bob.pull, "a.json was edited")
    refused(bob.push, "you have not pulled")


def test_the_loser_of_a_race_is_told_and_keeps_their_edit(ann, bob, store):
    store.once_before("a/r2.json", ann.write(a="ann").push)
    with pytest.raises(InputError, match="'a' was changed by another push"):
        bob.write(a="bob", b="bob").push()
    assert live_inputs(store) == {"a": "ann", "b": "bob"}
    with pytest.raises(InputError, match=r"a\.json was edited"):
        bob.pull()


def test_an_edit_that_races_a_prune_stays_live(ann, bob, store):
    store.once_before("a/deleted.json", ann.write(a="ann").push)
    with pytest.raises(InputError, match="another push"):
        bob.remove("a").push(prune=True)
    assert live_inputs(store)["a"] == "ann"


def test_a_prune_that_races_an_edit_is_reported(ann, bob, store):
    store.once_before("a/r2.json", lambda: bob.remove("a").push(prune=True))
    with pytest.raises(InputError, match="another push"):
        ann.write(a="ann").push()
    with pytest.raises(InputError, match="--restore"):
        ann.push()


def test_header_edits_that_race_lose_neither(ann, bob, store):
    store.once_before("c/r1.json", ann.write_header(description="ann").push)
    with pytest.raises(InputError, match="header was changed by another push"):
        bob.write(c=3).write_header(description="bob").push()
    assert store.json("header.json")["description"] == "ann"


def test_a_killed_push_is_finished_by_the_next(tmp_path):
    for writes in itertools.count():
        store = WatchedStore()
        person = Person(tmp_path / str(writes), store).write(a=1, b=2)
        person.push()
        state = (person.folder / ".versions.json").read_bytes()
        person.write(a=10, c=3).remove("b").write_header(description="words")
        store.die_after(writes)
        try:
            person.push(prune=True, cut="note")
            break
        except Killed:
            store.before_write = lambda key: None
            (person.folder / ".versions.json").write_bytes(state)
        assert person.push(prune=True, cut="note").version == 1
        assert live_inputs(store) == {"a": 10, "c": 3}
        assert PREFIX + "cases/a/r3.json" not in store.values
    assert writes == 7


def test_a_stored_key_never_writes_outside_the_folder(bob, store, tmp_path):
    for key in ("cases/../r1.json", "cases/../../../up/r1.json", "cases/..\\up/r1.json"):
        store.write(key, {"id": "up", "input": 1})
    store.write("cases/C:up/r1.json", {"input": 1})
    store.write("cases/c/r1.json", {"id": "../../../up", "input": 3})
    pulled = bob.pull()
    assert (pulled.written, len(pulled.unreadable)) == (["c"], 4)
    assert list(tmp_path.rglob("*up*")) == []


def test_ids_that_would_be_one_file_are_refused(ann, bob, refused):
    ann.write(c=3).push()
    bob.write(C=4)
    refused(bob.pull, "only by letter case")
    refused(bob.push, "only by letter case")


def test_other_tools_keys_survive_a_round_trip(bob, store):
    store.write("cases/c/r1.json", {"id": "c", "input": 3, "origin": {"run": 7}})
    bob.pull()
    assert bob.push().edited == []
    bob.write(c=4).push()
    assert store.json("cases/c/r2.json") == {"id": "c", "input": 4, "origin": {"run": 7}}


def test_a_file_dataset_can_be_pushed_but_not_pulled_over(store, tmp_path, refused):
    person = Person(tmp_path, store)
    person.datasets.mkdir()
    for text in ("one", "two"):
        (person.datasets / "d.csv").write_text(f"id,text\na,{text}\n")
        person.push()
    assert live_inputs(store) == {"a": {"text": "two"}}
    refused(person.pull, "need a folder")


def test_a_spoilt_record_of_the_last_pull_is_named(bob, refused):
    (bob.folder / ".versions.json").write_text("<<<<<<< HEAD")
    refused(bob.push, "versions.json: cannot be read")


def test_requests_overlap(store, tmp_path):
    store.overlap, in_flight = 8, threading.Barrier(8, timeout=30)
    store.before_write = lambda key: "/cases/" in key and in_flight.wait()
    Person(tmp_path / "ann", store).write(**{f"c{n}": n for n in range(16)}).push()
    get = store.get
    store.get = lambda key: (store.before_write(key), get(key))[1]
    assert len(Person(tmp_path / "bob", store).pull().written) == 16


def test_create_and_archive_refuse_what_makes_no_sense(ann, refused):
    with pytest.raises(InputError, match="already exists"):
        api.create_dataset(ann.opened, "wf", "d")
    with pytest.raises(InputError, match="not safe"):
        api.create_dataset(ann.opened, "wf", "../d")
    with pytest.raises(InputError, match="0 or more"):
        api.create_dataset(ann.opened, "wf", "e", limits={"maxCost": float("nan")})
    with pytest.raises(InputError, match="no case 'zz'"):
        ann.archive("a", "zz")
    assert ann.archive("a") == ["a"]
