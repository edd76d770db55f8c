import json

import pytest

from pytest_cefeval.commands.datasets import promote_runs, set_baseline
from pytest_cefeval.datasets.local import load_dataset
from pytest_cefeval.errors import InputError
from pytest_cefeval.results.records import Experiment, RunRecord
from pytest_cefeval.scoring.fields import score_fields
from tests.support.datasets import Person, WatchedStore

OUTPUT = {"kind": "x", "text": ">= 5", "reply": {"$gte": 1}, "list": ["< 2"], "none": None}


@pytest.fixture
def person(tmp_path):
    """Has run the cases `ok`, `old` (which expects another kind) and `crashed`."""
    person = Person(tmp_path, WatchedStore()).write(ok=1, crashed=2)
    old = {"input": 3, "expected": {"kind": "y", "other": 1}, "tags": ["t"]}
    person.path("old").write_text(json.dumps(old))
    person.meta = Experiment(
        id="e", workflow_id="wf", dataset="d", dataset_version=person.run().version
    )
    stored = {"meta.json": person.meta.model_dump_json().encode()}
    for case_id, status in {"ok": "completed", "old": "completed", "crashed": "failed"}.items():
        record = RunRecord(case_id=case_id, status=status, output=OUTPUT)
        stored[f"runs/{case_id}.1.json"] = record.encode()
    for key, data in stored.items():
        person.opened.store.put(f"workflows/wf/experiments/e/{key}", data)
    return person


def promote(person, fields, dataset=None, **options):
    return promote_runs(person.opened, person.meta, fields, dataset, person.datasets, **options)


def test_a_promoted_case_passes_on_the_output_that_it_came_from(person):
    files, skipped = promote(person, list(OUTPUT), "golden")
    assert (files.written, skipped) == (["ok", "old"], {"crashed": "its run's status is failed"})
    for case in load_dataset(person.datasets / "golden").cases:
        assert [score.passed for score in score_fields(case.expected, OUTPUT)] == [True] * 5


def test_in_place_an_expectation_is_added_but_replaced_only_by_force(person):
    before = person.files()
    with pytest.raises(InputError, match=r"old\.json holds something else"):
        promote(person, ["kind"])
    assert person.files() == before
    assert promote(person, ["kind"], case_ids=["ok"]).files.written == ["ok"]
    assert promote(person, ["none"], case_ids=["old"]).files.written == ["old"]
    promote(person, ["kind"], force=True)
    old = person.local().cases[-1]
    assert (old.expected, old.tags) == ({"kind": "x", "other": 1, "none": None}, ["t"])


def test_a_file_edited_since_the_run_is_kept(person):
    with pytest.raises(InputError, match=r"ok\.json holds something else"):
        promote(person.write(ok="edited"), ["kind"], case_ids=["ok"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"fields": ["knid"]}, "has no field 'knid'"),
        ({"fields": ["kind"], "case_ids": ["okk"]}, "did you mean 'ok'"),
        ({"fields": ["kind"], "case_ids": ["crashed"]}, "status is failed"),
        ({"fields": ["kind"], "repeat": 2}, "no repeat 2"),
        ({"fields": ["kind"], "dataset": "../up"}, "not safe"),
    ],
)
def test_refusals(person, options, cause):
    with pytest.raises(InputError, match=cause):
        promote(person, **options)


def test_a_baseline_must_have_run_the_dataset(person):
    with pytest.raises(InputError, match="no experiment 'absent'"):
        set_baseline(person.opened, "wf", "d", "absent")
    person.opened.store.put("workflows/wf/datasets/other/header.json", b"{}")
    with pytest.raises(InputError, match="e ran d, not other"):
        set_baseline(person.opened, "wf", "other", "e")
    set_baseline(person.opened, "wf", "d", "e")
    assert person.stored.baseline() == "e"
