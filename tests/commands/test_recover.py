"""What a power cut leaves: files that are there, and empty."""

import json
import os

import pytest

from pytest_cefeval import compare_experiments, run_experiment
from pytest_cefeval.commands.recover import recover_meta
from pytest_cefeval.datasets.api import opened_store
from pytest_cefeval.store.folder import FolderStore

META = ".cefeval/workflows/default/experiments/e/meta.json"
DATASET = ".cefeval/workflows/default/datasets/d/"


@pytest.fixture
def calls(sandbox, monkeypatch):
    monkeypatch.chdir(sandbox.root)
    write_cases(sandbox, "d", [1, 2, 3])
    return []


def write_cases(sandbox, name, inputs):
    cases = [{"id": f"c{i}", "input": n, "expected": {"output": 1}} for i, n in enumerate(inputs)]
    sandbox.write(f"{name}.jsonl", "\n".join(map(json.dumps, cases)))


def run(calls, experiment_id="e", dataset="d.jsonl"):
    def target(number):
        calls.append(number)
        return number

    return run_experiment(dataset, target=target, experiment_id=experiment_id, repeats=2)


def test_only_what_others_depend_on_is_synced(tmp_path, monkeypatch):
    synced, store = [], FolderStore(tmp_path)
    monkeypatch.setattr(os, "fsync", lambda file: synced.append(os.fstat(file).st_size))
    keys = ["e/meta.json", "d/header.json", "d/versions/v1.json", "e/runs/a.1.json", "d/a/r1.json"]
    for size, key in enumerate(keys, 1):
        store.put_if_absent(key, b"x" * size)
    assert synced == [1, 2, 3]


@pytest.mark.parametrize("has_copy", [True, False])
@pytest.mark.parametrize("left", [b"", b'{"id": "e", "da', None])
def test_a_lost_meta_is_rebuilt_and_resumes_with_no_call(sandbox, calls, left, has_copy):
    write_cases(sandbox, "other", [7, 8, 9])
    run([], "before", "other.jsonl")
    ran = run(calls)
    write_cases(sandbox, "d", [1, 2, 3, 4])
    run([], "after")
    write_cases(sandbox, "d", [1, 2, 3])
    assert recover_meta(opened_store(None), "e") is None
    if left is None:
        os.unlink(META)
    else:
        sandbox.write(META, left)
    if not has_copy:
        sandbox.write(META.replace("meta", "attempts/a1"), {"claimedAt": "2026-01-01"})
    assert "rebuilt from 6 records" in recover_meta(opened_store(None), "e")
    meta = json.loads((sandbox.root / META).read_bytes())
    wanted = {"dataset": "d", "datasetVersion": 1, "repeats": 2, "status": "completed"}
    assert meta.items() >= wanted.items()
    assert meta["summary"]["passed"] == ran.summary.passed == 2
    assert run(calls).status == "completed"
    assert len(calls) == 6


def test_an_unfinished_experiment_is_not_recovered_as_completed(sandbox, calls):
    run(calls)
    os.unlink(META.replace("meta", "runs/c1.2"))
    sandbox.write(META, b"")
    recover_meta(opened_store(None), "e")
    assert sandbox.metas()[0]["status"] == "partial"


def test_an_empty_version_strands_neither_a_resume_nor_a_comparison(sandbox, calls):
    run(calls)
    os.unlink(META.replace("meta", "runs/c1.2"))
    for name in ("versions/v1.json", "header.json"):
        sandbox.write(DATASET + name, b"")
    write_cases(sandbox, "d", [1, 5, 3])
    assert run([], "next").dataset_version == 2
    with pytest.warns(UserWarning, match="v1.json|changed since"):
        assert run(calls).status == "completed"
    assert calls[6:] == [2]
    assert compare_experiments("e", "next").to_json()["datasetDiff"]["edited"] == ["c1"]


def test_an_emptied_revision_can_be_edited(sandbox, calls):
    run(calls)
    sandbox.write(DATASET + "cases/c1/r1.json", b"")
    write_cases(sandbox, "d", [1, 1, 3])
    assert run(calls, "next").summary.passed == 4
