"""Files that a case names are part of its content."""

import json
from pathlib import Path

import pytest

from pytest_cefeval.datasets import api
from pytest_cefeval.datasets.local import load_dataset
from pytest_cefeval.datasets.selection import reopen
from pytest_cefeval.errors import InputError, StoreError
from tests.support.datasets import PREFIX, Person, WatchedStore

PHOTO = {"photo": {"$file": "images/a.png"}}


@pytest.fixture
def store():
    return WatchedStore()


@pytest.fixture
def ann(tmp_path, store):
    return draw(Person(tmp_path / "ann", store).write(a=PHOTO, b=2), b"\xffcat")


@pytest.fixture
def bob(tmp_path, store):
    return Person(tmp_path / "bob", store)


def photo(person):
    return person.folder / "images" / "a.png"


def draw(person, data):
    photo(person).parent.mkdir(parents=True, exist_ok=True)
    photo(person).write_bytes(data)
    return person


def seen_by_target(selection):
    case = next(case for case in selection.cases if case.id == "a")
    return Path(selection.input_for(case)["photo"])


def test_editing_a_file_makes_a_revision_and_the_old_version_keeps_the_old_file(ann):
    ann.opened.is_default = True
    assert ann.run().pins["a"].rev == 1
    edited = draw(ann, b"dog").run()
    assert (edited.version, edited.pins["a"].rev, edited.pins["b"].rev) == (2, 2, 1)
    assert seen_by_target(ann.select()) == photo(ann)
    old = seen_by_target(ann.select(1))
    assert (old.name, old.read_bytes()) == ("a.png", b"\xffcat")


def test_files_travel_with_push_and_pull(ann, bob):
    ann.push()
    assert seen_by_target(bob.select()).read_bytes() == b"\xffcat"
    bob.pull()
    assert (bob.inputs()["a"], photo(bob).read_bytes()) == (PHOTO, b"\xffcat")
    assert draw(bob, b"dog").push().edited == ["a"]
    assert ann.push().behind == ["a"]
    assert ann.pull().written == ["a"]
    assert photo(ann).read_bytes() == b"dog"


def test_a_pull_keeps_a_file_that_only_you_have(ann, bob):
    ann.push()
    for person, refusal in ((ann, "edited since"), (bob, "holds something else")):
        before = draw(person, b"mine").files()
        with pytest.raises(InputError, match=refusal):
            person.pull()
        assert person.files() == before
        person.pull(force=True)
        assert photo(person).read_bytes() == b"\xffcat"


def test_a_drafts_file_is_kept_with_it(ann, bob):
    ann.push()
    frozen = draw(ann, b"dog").run("e")
    assert frozen.drafts == ["a"]
    assert seen_by_target(reopen(bob.stored, "e", 1, ["a"])).read_bytes() == b"dog"


def test_a_damaged_copy_is_never_used(ann, bob, store):
    ann.push()
    (key,) = store.list(PREFIX + "files/")
    store.values[key] = b"other"
    with pytest.raises(StoreError, match="damaged"):
        seen_by_target(bob.select())


@pytest.mark.parametrize("path", ["../out.png", "header.json", ".versions.json"])
def test_a_stored_case_cannot_make_pull_write_elsewhere(ann, bob, store, path):
    ann.push()
    case = store.json("cases/a/r1.json")
    case["input"]["photo"]["$file"] = path
    store.write("cases/a/r2.json", case)
    bob.pull()
    assert b"\xffcat" not in bob.files().values()


@pytest.mark.parametrize(
    ("named", "cause"),
    [
        ({"$file": "images/b.png"}, "No such file"),
        ({"$file": "images"}, "not a file"),
        ({"$file": "../d/images/a.png"}, "relative path below"),
        ({"$file": "images/a.png", "as": "bytes"}, "stands alone"),
    ],
)
def test_a_file_that_cannot_be_used_names_its_case(ann, named, cause):
    with pytest.raises(InputError, match=rf"a\.json:1: .*{cause}"):
        ann.write(a=named).local()


def test_a_tables_files_keep_their_rows_id_and_are_imported(sandbox):
    path = sandbox.write("t.csv", "q,photo.$file\nhi,./images/a.png\nho,\n")
    sandbox.write("images/a.png", b"cat")
    before, blank = load_dataset(path).cases
    sandbox.write("images/a.png", b"dog")
    after, _ = load_dataset(path).cases
    assert (before.id == after.id, before == after, blank.input["photo"]) == (True, False, None)
    folder = Path(api.import_cases("wf", path, folder=sandbox.root / "datasets").folder)
    assert (folder / "images/a.png").read_bytes() == b"dog"
    written = json.loads((folder / f"cases/{after.id}.json").read_bytes())
    assert written["input"] == {"q": "hi", **PHOTO}
