import hashlib
import itertools
import json
import time

import pytest

from pytest_cefeval.cases import Case
from pytest_cefeval.datasets import api
from pytest_cefeval.datasets.local import load_dataset
from pytest_cefeval.datasets.selection import reopen, select_cases
from pytest_cefeval.errors import InputError, StoreError
from tests.support.datasets import PREFIX, Killed, Person, WatchedStore, live_inputs, together


@pytest.fixture
def store():
    return WatchedStore()


@pytest.fixture
def solo(tmp_path, store):
    return Person(tmp_path / "solo", store, is_default=True).write(a=1, b=2)


@pytest.fixture
def team(tmp_path, store):
    """A person whose two cases are in the team's store."""
    person = Person(tmp_path / "ann", store).write(a=1, b=2)
    person.push(cut="first")
    return person


def inputs(selection):
    return {case.id: case.input for case in selection.cases}


def reopened(person, frozen, local=None):
    return reopen(person.stored, "e", frozen.version, frozen.drafts, frozen.omitted, local)


def test_selecting_writes_nothing_and_freezing_writes_the_layout(solo, store):
    selection = solo.select()
    assert store.values == {}
    selection.freeze("e")
    keys = ["cases/a/r1.json", "cases/b/r1.json", "header.json", "versions/v1.json"]
    assert sorted(store.values) == [PREFIX + key for key in keys]
    version = store.json("versions/v1.json")
    assert list(version) == ["version", "header", "cases", "createdAt", "note"]
    digest = hashlib.sha256(store.values[PREFIX + keys[0]]).hexdigest()
    assert version["cases"][0] == {"id": "a", "rev": 1, "sha256": digest}


def test_the_default_store_mirrors_the_folder(solo, store):
    solo.run()
    frozen = solo.write(a=True, c=3).remove("b").run()
    assert (frozen.version, frozen.drafts, frozen.pins["a"].rev) == (2, [], 2)
    assert store.json("versions/v2.json")["note"] == "auto: 1 added, 1 edited, 1 removed"
    assert store.json("cases/b/deleted.json") == {"deleted": True}
    assert solo.write(b=2).run().pins["b"].rev == 1
    assert store.json("cases/b/deleted.json") == {"deleted": False}
    assert inputs(solo.select(version=1)) == {"a": 1, "b": 2}


def test_reformatting_is_no_edit_yet_the_local_key_order_runs(solo, store):
    solo.write(a={"z": 1, "y": 2}).run()
    assert b'{"z":1,"y":2}' in store.values[PREFIX + "cases/a/r1.json"]
    solo.path("a").write_text('{\r\n "input": {"y": 2.0, "z": 1}, "tags": [], "id": "a"}')
    assert solo.run().version == 1
    assert list(solo.select().cases[0].input) == ["y", "z"]


def test_another_tools_revision_is_equal_by_content_and_keeps_its_keys(solo, store):
    store.write("header.json", {"name": "d", "owner": "roc", "baselineId": "e0"})
    store.write("cases/a/r1.json", {"origin": "roc", "input": 1.0, "id": "a", "limits": {"x": 1}})
    assert solo.run().pins["a"].rev == 1
    solo.write(a=5).write_header(limits={"maxSteps": 1}).run()
    assert store.json("cases/a/r2.json") == {
        "id": "a",
        "input": 5,
        "origin": "roc",
        "limits": {"x": 1},
    }
    assert store.json("header.json").items() >= {"owner": "roc", "baselineId": "e0"}.items()
    assert "baselineId" not in store.json("versions/v2.json")["header"]


def test_header_limits_are_frozen_with_the_version(solo):
    solo.write_header(limits={"maxSteps": 1}).run()
    assert solo.write_header(limits={"maxSteps": 1}, description="words").run().version == 1
    assert solo.write_header(limits={"maxSteps": 2}).run().version == 2
    assert solo.select(version=1).limits == {"maxSteps": 1}
    (solo.folder / "header.json").unlink()
    assert solo.select().limits == {}


def test_limits_given_to_create_apply_where_there_is_no_header(solo):
    api.create_dataset(solo.opened, "wf", "d", limits={"maxSteps": 9})
    solo.run()
    assert solo.select().limits == {"maxSteps": 9}


def test_files_of_one_name_make_new_versions(solo, sandbox):
    paths = [sandbox.write(f"{n}/d.jsonl", {"id": "a", "input": n}) for n in ("x", "y", "x")]
    frozen = [select_cases(solo.stored, load_dataset(path)).freeze("e") for path in paths]
    assert [each.version for each in frozen] == [1, 2, 3]
    assert frozen[0].pins["a"].sha256 == frozen[2].pins["a"].sha256


@pytest.mark.parametrize("who", ["solo", "team"])
def test_an_unchanged_dataset_reads_no_revision(who, store, request):
    person = request.getfixturevalue(who)
    frozen = person.run()
    store.calls.clear()
    assert person.run() == frozen
    assert reopened(person, frozen, person.local()).notes == []
    cases = person.local().cases
    assert reopen(person.stored, "e", frozen.version, at_hand=cases).cases == cases
    assert store.revisions_read() == []
    assert sum(call == "list" for call, _ in store.calls) == 3


def test_with_no_local_copy_a_case_is_downloaded_once(team, store, tmp_path):
    team.write(c=3).push()
    ci = Person(tmp_path / "ci", store)
    assert ci.run().version == 2
    store.calls.clear()
    assert inputs(ci.select()) == {"a": 1, "b": 2, "c": 3}
    assert store.revisions_read() == []


def test_a_branch_runs_as_drafts_and_leaves_the_team_alone(team, store, tmp_path):
    before = dict(store.values)
    selection = team.write(a=10, c=3).remove("b").write_header(limits={"maxSteps": 4}).select()
    frozen = selection.freeze("e")
    assert (frozen.version, frozen.drafts, frozen.omitted) == (1, ["a", "c"], ["b"])
    assert frozen.pins["a"].rev is None
    assert "2 cases run as drafts" in "\n".join(selection.notes)
    assert {key: data for key, data in store.values.items() if key.startswith(PREFIX)} == before
    elsewhere = reopened(Person(tmp_path / "ci", store), frozen)
    assert (inputs(elsewhere), elsewhere.limits) == ({"a": 10, "c": 3}, {"maxSteps": 4})
    assert elsewhere.freeze("e") == frozen
    team.push()
    assert team.run("later").pins["a"].sha256 == frozen.pins["a"].sha256


def test_a_case_deleted_by_the_team_is_a_draft(team, store):
    store.write("cases/b/deleted.json", {"deletedAt": "2026-01-01"})
    assert team.run().drafts == ["b"]
    assert live_inputs(store) == {"a": 1}


def test_an_empty_shared_dataset_stays_empty(store, tmp_path):
    person = Person(tmp_path, store).write(a=1)
    api.create_dataset(person.opened, "wf", "d")
    frozen = person.run()
    assert (frozen.version, frozen.drafts, live_inputs(store)) == (None, ["a"], {})
    assert inputs(reopened(person, frozen)) == {"a": 1}


def test_a_dataset_with_no_header_is_still_the_teams(store, tmp_path):
    store.write("cases/a/r1.json", {"input": "theirs"})
    assert Person(tmp_path, store).write(a=1, b=2).run().drafts == ["a", "b"]
    assert live_inputs(store) == {"a": "theirs"}


def test_one_experiment_id_cannot_hold_two_sets_of_drafts(team):
    frozen = team.write(a=10).run()
    assert team.run() == frozen
    with pytest.raises(InputError, match="other local edits"):
        team.write(a=11).run()
    assert inputs(reopened(team, frozen))["a"] == 10


@pytest.mark.parametrize("who", ["solo", "team"])
def test_an_archived_case_does_not_run(who, request):
    person = request.getfixturevalue(who)
    person.run()
    person.archive("a")
    frozen = person.run()
    assert (frozen.version, list(frozen.pins)) == (2, ["b"])
    assert reopened(person, frozen, person.local()).notes == []
    person.archive("b")
    with pytest.raises(InputError, match="archived"):
        person.select()
    person.archive("a", "b", undo=True)
    assert inputs(person.select()) == {"a": 1, "b": 2}


def test_a_resume_stays_on_its_cases_and_says_what_changed(solo):
    frozen = solo.run()
    solo.write(a=10, c=3).remove("b").run("other")
    selection = reopened(solo, frozen, solo.local())
    assert inputs(selection) == {"a": 1, "b": 2}
    assert "changed since this experiment began (a, b, c)" in selection.notes[0]


def test_a_revision_that_breaks_its_pin_is_refused(team, store):
    store.write("cases/a/r1.json", {"id": "a", "input": "tampered"})
    with pytest.raises(StoreError, match="sha256"):
        team.select(version=1)


def test_unreadable_records_do_not_hide_the_rest(team, store, tmp_path):
    store.values[PREFIX + "cases/c/r1.json"] = b"{torn"
    store.write("cases/x::y/r1.json", {"input": 1})
    store.write("versions/v2.json", {"cases": [{"id": "a"}]})
    selection = Person(tmp_path / "ci", store).select()
    assert (inputs(selection), len(selection.notes)) == ({"a": 1, "b": 2}, 2)
    frozen = selection.freeze("e")
    assert (frozen.version, frozen.omitted) == (3, ["c", "x::y"])


def test_what_is_not_there_is_named(team, store):
    with pytest.raises(InputError, match="no version 7; it has v1"):
        team.select(version=7)
    with pytest.raises(InputError, match="did you mean 'd'"):
        select_cases(api.stored_dataset(team.opened, "wf", "dd"), None)
    with pytest.raises(InputError, match="belongs to the workflow 'other'"):
        team.write_header(workflowId="other").select()


@pytest.mark.parametrize("is_default", [True, False])
def test_all_who_freeze_at_once_end_on_one_version(store, tmp_path, is_default):
    store.before_write = lambda key: time.sleep(0.001)
    cases = {f"c{n}": n for n in range(20)}
    people = [Person(tmp_path / str(n), store, is_default=is_default) for n in range(8)]

    def starting_late(person, delay_s):
        person.write(**cases)
        return lambda: time.sleep(delay_s) or person.run()

    results = together(*(starting_late(each, n * 0.004) for n, each in enumerate(people)))
    assert [(each.version, each.drafts, len(each.pins)) for each in results] == [(1, [], 20)] * 8
    assert len(store.values) == 22


@pytest.mark.parametrize("scene", ["mirror", "create", "drafts"])
def test_a_kill_before_any_write_changes_nothing_for_the_next_run(tmp_path, scene):
    def prepared(name):
        store = WatchedStore()
        person = Person(tmp_path / name, store, is_default=scene == "mirror").write(a=1, b=2, c=3)
        if scene != "create":
            person.run("earlier")
        return store, person.write(a=10, d=4).remove("b").write_header(limits={"maxSteps": 1})

    calm_store, calm = prepared("calm")
    wanted = calm.run()
    for writes in itertools.count():
        store, person = prepared(str(writes))
        store.die_after(writes)
        try:
            person.run()
            break
        except Killed:
            store.before_write = lambda key: None
        assert person.run() == wanted
        # An edit of the header that was claimed and not yet copied is made once more.
        extra = store.values.keys() ^ calm_store.values.keys()
        assert extra <= {PREFIX + "header-revisions/r3.json"}
        assert live_inputs(store) == live_inputs(calm_store)
    assert writes >= 3


def test_versions_from_python(team, store):
    assert api.ensure_dataset_version(team.opened, "wf", "d").version == 1
    assert api.cut_version(team.opened, "wf", "d", "release").version == 2
    team.write(c=3).push()
    version = api.ensure_dataset_version(team.opened, "wf", "d")
    assert (version.version, version.note) == (3, "auto: 1 added, 0 edited, 0 removed")
    assert json.loads(store.values[PREFIX + "versions/v2.json"])["note"] == "release"


def test_metadata_and_rubrics_are_stored_and_versioned(tmp_path):
    store = WatchedStore()
    ann = Person(tmp_path / "ann", store, is_default=True).write(a=1)
    bob = Person(tmp_path / "bob", store)
    assert ann.run().version == 1
    case = {"input": 1, "rubric": {"tone": "Is polite."}, "metadata": {"source": "chat"}}
    ann.path("a").write_text(json.dumps(case))
    assert ann.run().version == 2
    assert ann.write_header(rubric="Is brief.").run().version == 3
    assert [bob.select(version).rubric for version in (2, 3, None)] == [None, *["Is brief."] * 2]
    assert bob.select().cases == [Case("a", **case)]
    bob.pull()
    assert bob.local().cases == [Case("a", **case)]
    assert bob.local().header == {"dataset": "d", "workflowId": "wf", "rubric": "Is brief."}


def test_a_drafted_rubric_stays_with_its_experiment(tmp_path):
    ann = Person(tmp_path, WatchedStore()).write(a=1).write_header(rubric="Is brief.")
    ann.push()
    frozen = ann.write_header(rubric={"tone": "Is polite."}).run("e")
    assert reopen(ann.stored, "e", frozen.version).rubric == {"tone": "Is polite."}
    assert reopen(ann.stored, None, frozen.version).rubric == "Is brief."
