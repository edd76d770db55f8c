import json

import pytest

from pytest_cefeval import push_dataset, version_history
from tests.support.datasets import PREFIX


@pytest.fixture
def project(sandbox):
    sandbox.write("pyproject.toml", '[tool.cefeval.workflows.wf]\ntarget = "app:run"\n')
    sandbox.write("app.py", "def run(input): return {'kind': input['text'].upper()}\n")
    sandbox.write("tickets.csv", "id;text;kind\na;hi;HI\nb;bye;later\n")
    return sandbox


def case_file(project, case_id):
    return json.loads((project.root / f"datasets/d/cases/{case_id}.json").read_bytes())


def test_import_writes_case_files_and_guards_them(project):
    args = ("import", "tickets.csv", "d", "--expect", "kind", "--json")
    assert project.cefeval(*args).json()["written"] == ["a", "b"]
    assert case_file(project, "a") == {
        "id": "a",
        "input": {"text": "hi"},
        "expected": {"kind": "HI"},
    }
    project.write("tickets.csv", "id;text;kind\nc;new;x\na;hi;HI\nb;edited;later\n")
    assert "b.json holds something else" in project.cefeval(*args).expect(4).err
    assert not (project.root / "datasets/d/cases/c.json").exists()
    done = project.cefeval(*args, "--force").json()
    assert (done["written"], done["unchanged"]) == (["c", "b"], ["a"])
    assert not (project.root / ".cefeval").exists()


def test_import_refuses_a_name_that_leaves_the_folder_or_is_taken(project):
    assert "not safe" in project.cefeval("import", "tickets.csv", "../up").expect(4).err
    done = project.cefeval("import", "tickets.csv", "--dir", ".").expect(4)
    assert "is already the dataset 'tickets'" in done.err


def test_archive_and_versions(project):
    project.cefeval("push", "tickets.csv", "--expect", "kind", "--cut", "first").expect()
    assert project.cefeval("archive", "tickets", "b", "--json").json()["archived"] == ["b"]
    project.pytest("--cef-dataset", "tickets.csv", "--cef-expect", "kind").expect()
    assert list(project.records()) == ["a.1"]
    project.write(".cefeval/workflows/wf/datasets/tickets/versions/v3.json", "torn")
    listed = project.cefeval("versions", "tickets", "--json")
    assert [(v["version"], v["removed"], v["experiments"]) for v in listed.json()] == [
        (1, [], 0),
        (2, ["b"], 1),
    ]
    assert "v3.json" in listed.err
    assert "1 unarchived: b" in project.cefeval("archive", "tickets", "b", "--undo").expect().out


def test_promote_takes_the_latest_experiment(project):
    project.pytest("--cef-dataset", "tickets.csv").expect()
    done = project.cefeval("promote", "latest", "d", "--field", "kind", "--case", "b", "--json")
    assert done.json()["written"] == ["b"]
    assert case_file(project, "b")["expected"] == {"kind": "BYE"}


def test_pull_brings_what_it_can_and_then_fails(project):
    project.write(f"team/{PREFIX}cases/a/r1.json", {"input": 1})
    project.write(f"team/{PREFIX}cases/b/r1.json", "torn")
    done = project.cefeval("pull", "d", "--store", "team").expect(1)
    assert "'b' cannot be read" in done.err
    assert case_file(project, "a") == {"id": "a", "input": 1}


def test_processes_that_push_at_once_lose_no_edit(project):
    people = ["ann", "bob", "cy"]
    for name in people:
        for case_id in ("shared", *(f"{name}{n}" for n in range(50))):
            project.write(f"{name}/d/cases/{case_id}.json", {"input": name})
    started = [project.start("pytest_cefeval", "push", "d", "--dir", name) for name in people]
    codes = {name: project.finish(each).code for name, each in zip(people, started, strict=True)}
    assert sorted(codes.values()) == [0, 4, 4]
    shared = project.root / ".cefeval" / PREFIX / "cases/shared"
    assert [codes[json.loads(path.read_bytes())["input"]] for path in shared.iterdir()] == [0]


def test_a_stored_note_cannot_forge_a_line(project):
    project.cefeval("push", "tickets.csv", "--cut", "one\n::error::two").expect()
    assert project.cefeval("versions", "tickets").expect().out.count("one\\n::error::two") == 1


def test_a_dataset_of_another_workflow_is_pointed_to(sandbox):
    sandbox.write(f".cefeval/{PREFIX}cases/a/r1.json", {"input": 1})
    assert "name the workflow that has it: wf" in sandbox.cefeval("pull", "d").expect(4).err


def test_from_python_a_store_may_be_named_as_on_the_command_line(project, monkeypatch):
    monkeypatch.chdir(project.root)
    push_dataset(".cefeval", "wf", "tickets.csv", cut="first")
    for store in (None, project.root / ".cefeval"):
        assert [entry.note for entry in version_history(store, "wf", "tickets")] == ["first"]


def test_validate_does_not_take_the_store_for_a_mistyped_folder(project):
    project.cefeval("push", "tickets.csv").expect()
    assert (
        "dataset: no such folder" in project.cefeval("validate", "--dir", "dataset").expect(4).err
    )
