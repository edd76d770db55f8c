import json

import pytest

from pytest_cefeval.datasets import api
from pytest_cefeval.errors import InputError
from tests.support.datasets import PREFIX, Killed, Person, WatchedStore

LEGACY = {
    "evals/datasets/d/header.json": b'{"name": "d", "workflowId": "wf"}',
    "evals/datasets/d/cases/a/r1.json": b'{"id": "a", "input": 1}',
    "evals/datasets/d/experiments/e0/meta.json": b'{"id": "e0", "extra": 1}',
    "evals/datasets/d/experiments/e0/runs/a.1.json": b'{"caseId": "a"}',
}


@pytest.fixture
def store():
    made = WatchedStore()
    made.values.update(LEGACY)
    return made


def test_it_copies_and_marks(store):
    assert api.needs_legacy_migration(store)
    assert api.migrate_legacy_layout(store).copied == 4
    assert store.values.items() >= LEGACY.items()
    assert store.values[PREFIX + "cases/a/r1.json"] == b'{"id": "a", "input": 1}'
    assert store.values["workflows/wf/experiments/e0/runs/a.1.json"] == b'{"caseId": "a"}'
    meta = json.loads(store.values["workflows/wf/experiments/e0/meta.json"])
    assert meta == {"id": "e0", "extra": 1, "workflowId": "wf", "dataset": "d"}
    assert "evals/MIGRATED.json" in store.values
    assert not api.needs_legacy_migration(store)


def test_an_empty_store_needs_nothing():
    store = WatchedStore()
    assert not api.needs_legacy_migration(store)
    assert (api.migrate_legacy_layout(store).datasets, store.values) == ([], {})


def test_it_overwrites_nothing(store):
    store.write("header.json", {"baselineId": "newer"})
    assert api.migrate_legacy_layout(store).differing == [PREFIX + "header.json"]
    assert store.json("header.json") == {"baselineId": "newer"}


@pytest.mark.parametrize("writes", range(5))
def test_a_killed_migration_is_finished_by_the_next(store, writes):
    store.die_after(writes)
    with pytest.raises(Killed):
        api.migrate_legacy_layout(store)
    assert api.needs_legacy_migration(store)
    store.before_write = lambda key: None
    done = api.migrate_legacy_layout(store)
    assert (done.copied, done.already_there) == (4 - writes, writes)


def test_a_dataset_of_no_workflow_holds_back_only_itself_and_the_marker(store):
    store.values["evals/datasets/x/cases/a/r1.json"] = b'{"input": 1}'
    done = api.migrate_legacy_layout(store)
    assert done.datasets == ["wf/d"]
    assert "names no workflow" in done.problems[0]
    assert api.needs_legacy_migration(store)
    assert api.migrate_legacy_layout(store, "other").datasets == ["wf/d", "other/x"]
    assert not api.needs_legacy_migration(store)


@pytest.mark.parametrize("action", ["run", "push", "pull"])
def test_nothing_starts_the_dataset_anew_before_it_is_migrated(store, tmp_path, action):
    with pytest.raises(InputError, match="cefeval migrate"):
        getattr(Person(tmp_path, store).write(a=2), action)()
    assert store.values == LEGACY
