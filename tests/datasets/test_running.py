"""Data files through pytest, the commands and Python, and the pages that show it."""

import json
import re

import pandas
import pytest

from pytest_cefeval import compare_experiments, run_experiment
from pytest_cefeval.datasets.readers import READERS
from pytest_cefeval.plugin.arguments import SHARED_SUFFIXES, TABLE_SUFFIXES
from tests.support.datasets import save_rows
from tests.support.docs import run_page
from tests.support.tools import REPO

ROWS = [{"q": "hi", "a": "HI", "more": 1}, {"q": "ho", "a": "no", "more": 2}]
MAPPING = ("--cef-target=app:run", "--cef-input=q", "--cef-expect=output=a")
OTHER_PLUGIN = """
    import pytest

    class Check(pytest.Item):
        def runtest(self):
            assert self.path.exists()

    class Checks(pytest.File):
        def collect(self):
            yield Check.from_parent(self, name="theirs")

    def pytest_collect_file(file_path, parent):
        if file_path.stem == "api":
            return Checks.from_parent(parent, path=file_path)
"""


@pytest.fixture
def project(sandbox):
    sandbox.write(
        "app.py", "def run(input):\n    (text,) = input.values()\n    return text.upper()"
    )
    return sandbox


def verdicts(project, experiment_id="*"):
    return sorted(record["pass"] for record in project.records(experiment_id).values())


def test_the_plugin_knows_every_readers_suffix():
    assert {each.removesuffix(".gz") for each in READERS} == {*TABLE_SUFFIXES, *SHARED_SUFFIXES}


@pytest.mark.parametrize("name", ["d.json", "d.csv.gz"])
def test_a_file_runs_as_it_is(project, name):
    save_rows(project.root / name, ROWS)
    project.pytest("--cef-dataset", name, *MAPPING).expect()
    assert verdicts(project) == [False, True]


def test_a_table_with_no_header(project):
    project.write("d.tsv", "hi\tHI\nho\tno\n")
    project.pytest("--cef-dataset=d.tsv", "--cef-columns=q,a", *MAPPING).expect()
    assert verdicts(project) == [False, True]


def test_an_ide_can_run_one_row_of_a_yaml_file(project):
    project.write("pyproject.toml", "[tool.cefeval]")
    project.write("datasets/d.yaml", "- {id: x, q: hi, a: HI}\n- {id: y, q: ho, a: no}\n")
    project.pytest("datasets/d.yaml::x", *MAPPING).expect()
    assert list(project.records()) == ["x.1"]


@pytest.mark.parametrize("config", ["", '[tool.cefeval.workflows.w]\ntarget = "app:run"\n'])
def test_another_plugins_json_and_yaml_stay_its_own(project, config):
    project.write("pyproject.toml", config)
    project.write("conftest.py", OTHER_PLUGIN)
    for name in ("api.json", "api.yaml"):
        project.write(name, [{"input": {"q": "hi"}}])
    assert "2 passed" in project.pytest("api.json", "api.yaml::theirs").expect().out
    assert not (project.root / ".cefeval").exists()


def test_a_declared_dataset_serves_every_command(project):
    save_rows(project.root / "My data.parquet", ROWS)
    config = """
        [tool.cefeval.workflows.w]
        target = "app:run"
        [tool.cefeval.datasets.words]
        path = "My data.parquet"
        input = ["q"]
        expect = ["output=a"]
    """
    project.write("pyproject.toml", config)
    project.cefeval("run", "words", "--experiment=e").expect()
    assert verdicts(project) == [False, True]
    assert len(project.cefeval("push", "words", "--json").json()["unchanged"]) == 2
    project.cefeval("rescore", "e", "--expect=output=more", "--experiment=again").expect()
    assert verdicts(project, "again") == [False, False]


def test_a_pulled_folder_runs_as_its_headers_workflow(project):
    project.write("datasets/d/header.json", {"dataset": "d", "workflowId": "tickets"})
    project.write("datasets/d/cases/a.json", {"input": {"q": "hi"}})
    project.pytest("--cef-dataset=d", "--cef-target=app:run").expect()
    assert project.metas()[0]["workflowId"] == "tickets"


@pytest.mark.parametrize("rows", [ROWS, pandas.DataFrame(ROWS)], ids=["list", "frame"])
def test_rows_run_from_python(sandbox, monkeypatch, rows):
    monkeypatch.chdir(sandbox.root)
    ran = run_experiment(rows, target=lambda row: row["q"].upper(), input="q", expect="output=a")
    assert (ran.dataset, ran.summary.passed, ran.summary.failed) == ("inline", 1, 1)


def test_an_edited_file_is_an_edit_and_no_regression(sandbox, monkeypatch):
    monkeypatch.chdir(sandbox.root)
    rows = [{"id": "a", "input": {"$file": "a.txt"}, "expected": {"output": "cat"}}]
    rows += [{"id": "b", "input": {"$file": "b.txt"}, "expected": {"output": "cow"}}]
    sandbox.write("b.txt", "cow")
    ran = []
    for text in ("cat", "dog"):
        sandbox.write("a.txt", text)
        ran.append(run_experiment(rows, target=lambda path: (sandbox.root / path).read_text()))
    assert [each.summary.passed for each in ran] == [2, 1]
    compared = compare_experiments(*ran).to_json()
    assert (compared["datasetDiff"]["edited"], compared["delta"]) == (["a"], 0)


def test_the_datasets_page(sandbox):
    page = (REPO / "docs/datasets.md").read_text()
    sandbox.write("datasets/table.csv", re.findall(r"```text\n(.*?)```", page, re.DOTALL)[0])
    sandbox.write("datasets/receipts/scans/lunch.png", b"\xff")
    ran = run_page(sandbox, "docs/datasets.md")
    assert [meta["summary"]["passed"] for meta in sandbox.metas()] == [2, 2, 2]
    assert ran[2].out == "2\n"
    checked = sandbox.cefeval("validate", "--json").json()["datasets"]
    assert {each["name"]: each["cases"] for each in checked} == {
        **dict.fromkeys(["arithmetic", "golden", "sums", "table"], 2),
        **dict.fromkeys(["receipts", "triage"], 1),
    }


def test_the_page_on_cef_eval(sandbox):
    client = """
        class client:
            sent = {}

            def publish(context, event, input):
                client.sent[context] = input

            def wait_for(context, event):
                return {"echo": client.sent[context]}
    """
    sandbox.write("my_project.py", client)
    sandbox.write(
        "datasets/triage/header.json", {"dataset": "triage", "workflowId": "ticket-triage"}
    )
    sandbox.write("datasets/triage/cases/a.json", {"input": "hi", "expected": {"echo": "hi"}})
    (ran,) = run_page(sandbox, "docs/cef-eval.md")
    assert json.loads(ran.out)["experiment"]["summary"]["passed"] == 1
