"""The results commands, on experiments that pytest really ran."""

import json
import shutil

import pytest

from pytest_cefeval.commands.compare import compare_experiments
from pytest_cefeval.errors import InputError
from pytest_cefeval.results.keys import experiment_prefix
from pytest_cefeval.results.records import Experiment
from pytest_cefeval.results.repository import encode_meta
from tests.support.results import cell, experiment
from tests.support.sandbox import Sandbox

EXPERIMENTS = ".cefeval/workflows/default/experiments"


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    """In order: good (8 of 8), other (another dataset), bad (1 of 8), part (one case)."""
    box = Sandbox(tmp_path_factory.mktemp("ran"))
    rows = "".join(f"n{n},{n},{n}\n" for n in range(8))
    for name in ("numbers", "others"):
        box.write(f"{name}.csv", f"id,input.n,expected.n\n{rows}")
    box.write("app.py", "def good(input): return input\ndef bad(input): return {'n': '0'}\n")
    for name, dataset, target, *more in [
        ("good", "numbers", "good"),
        ("other", "others", "good"),
        ("bad", "numbers", "bad", "--cef-baseline", "good"),
        ("part", "numbers", "good", "-k", "n1"),
    ]:
        options = ["--cef-target", f"app:{target}", "--cef-experiment", name, *more]
        box.pytest("--cef-dataset", f"{dataset}.csv", *options).expect()
    return box.root


@pytest.fixture
def project(ran, sandbox):
    shutil.copytree(ran, sandbox.root, dirs_exist_ok=True)
    return sandbox


def test_experiments_lists_around_an_unreadable_one(project):
    project.write(f"{EXPERIMENTS}/torn/meta.json", b"{")
    listed = project.cefeval("experiments", "numbers", "--json")
    assert [meta["id"] for meta in listed.json()["experiments"]] == ["good", "bad", "part"]
    assert "torn/meta.json cannot be read" in listed.err
    rows = [line.split() for line in project.cefeval("experiments").expect().out.splitlines()]
    assert [(row[0], row[6], row[7]) for row in rows[3:]] == [
        ("bad", "completed", "12.5%"),
        ("part", "partial", "100.0%"),
    ]
    assert "did you mean 'default'" in project.cefeval("experiments", "--workflow", "defalt").err


def test_a_meta_may_leave_its_workflow_to_its_key(project):
    project.write(f"{EXPERIMENTS}/theirs/meta.json", {"id": "theirs", "dataset": "numbers"})
    assert project.cefeval("show", "theirs", "--json").json()["workflowId"] == "default"


def test_an_unreadable_experiment_is_named_once(project):
    project.write(f"{EXPERIMENTS}/torn/meta.json", b"{")
    assert project.cefeval("baseline", "numbers", "latest").expect().err.count("torn/meta") == 1


def test_finding_nothing_names_the_store_and_an_old_layout(sandbox):
    assert "tpyo: no completed" in sandbox.cefeval("show", "latest", "--store", "tpyo").err
    sandbox.write(".cefeval/evals/datasets/d/header.json", {"workflowId": "wf"})
    assert "cefeval migrate" in sandbox.cefeval("experiments").expect().out
    assert "cefeval migrate" in sandbox.cefeval("show", "exp-1").expect(4).err


def test_show_reports_an_unreadable_record_and_the_rest(project):
    project.write(f"{EXPERIMENTS}/bad/runs/n7.1.json", b"{")
    shown = project.cefeval("show", "latest").expect()
    assert "1 of 7 runs passed" in shown.out
    assert "runs/n7.1.json cannot be read" in shown.out
    assert "latest is bad, since part is partial" in shown.err
    data = project.cefeval("show", "bad", "--json").json()
    assert (data["summary"]["runs"], len(data["missed"]), len(data["unreadable"])) == (7, 6, 1)


def test_show_one_case(project):
    records = project.cefeval("show", "bad", "--case", "n3", "--json").json()
    assert records == [project.records("bad")["n3.1"]]
    assert "no run of 'n33'" in project.cefeval("show", "bad", "--case", "n33").expect(4).err


def test_compare_and_its_gates(project):
    data = project.cefeval("compare", "good", "latest", "--json").json()
    assert (data["candidateId"], data["verdict"], data["pValue"]) == ("bad", "worse", 2 / 2**7)
    assert (data["comparedOn"], data["regressed"]) == (8, [f"n{n}" for n in range(1, 8)])
    gated = project.cefeval("compare", "good", "bad", "--fail-on-regression", "--fail-under", ".5")
    assert gated.expect(1).out.count("GATE FAILED") == 2
    project.cefeval("compare", "bad", "good", "--fail-on-regression", "--fail-under", "1").expect()
    cut_short = project.cefeval("compare", "part", "--fail-under", "0", "--json").expect(1)
    assert "is partial (1 of 8 runs)" in json.loads(cut_short.out)["failedGates"][0]


def test_latest_is_not_compared_with_itself(project):
    assert project.cefeval("compare", "latest", "bad", "--json").json()["baselineId"] == "good"
    assert "no other completed" in project.cefeval("compare", "latest", "other").expect(4).err
    # The run that was to be gated, "part", was cut short.
    gated = project.cefeval("compare", "bad", "latest", "--fail-on-regression")
    assert "latest is bad itself" in gated.expect(4).err


def test_compare_names_every_problem(project):
    refused = project.cefeval("compare", "godo", "missing.json").expect(4)
    assert "did you mean 'good'" in refused.err
    assert "missing.json: No such file" in refused.err
    assert "0 to 1" in project.cefeval("compare", "good", "--fail-under", "90").expect(4).err


def test_three_give_a_trend_and_the_files(project):
    copies = ["--html", "out/page.html", "--markdown", "out/page.md"]
    env = {"GITHUB_STEP_SUMMARY": str(project.root / "step.md")}
    data = project.cefeval("compare", "bad", "good", "bad", "--json", *copies, env=env).json()
    assert [point["verdict"] for point in data["trend"]] == [None, "better", "worse"]
    markdown = (project.root / "out/page.md").read_text()
    assert "### Trend" in markdown
    assert markdown in (project.root / "step.md").read_text()
    assert "comparison report" in (project.root / "out/page.html").read_text()


def test_the_stored_baseline_applies_to_later_runs(project):
    assert "other ran others" in project.cefeval("baseline", "numbers", "other").expect(4).err
    assert project.cefeval("baseline", "numbers", "good", "--json").json()["baselineId"] == "good"
    assert "good (baseline)" in project.cefeval("experiments").out
    options = ["--cef-target", "app:bad", "--cef-fail-on-regression"]
    later = project.pytest("--cef-dataset", "numbers.csv", *options).expect(1)
    assert "Worse than the baseline" in later.out
    assert "has no baseline" in project.cefeval("baseline", "numbers", "--clear").expect().out


def test_a_suite_has_a_baseline_too(sandbox):
    for name, score in (("old", 0.2), ("new", 0.9)):
        results = experiment([cell(f"f{n}", "a/m", score) for n in range(6)], name, dataset="smoke")
        folder = f".cefeval/{experiment_prefix(results.meta)}"
        sandbox.write(folder + "meta.json", encode_meta(results.meta))
        for run in results.runs:
            sandbox.write(f"{folder}runs/{run.case_id}.1.json", run.encode())
    sandbox.cefeval("baseline", "smoke", "old", "--workflow", "flow").expect()
    shown = sandbox.cefeval("show", "new", "--json").json()
    assert (shown["comparison"]["baselineId"], shown["comparison"]["verdict"]) == ("old", "better")
    assert [(each["model"], each["cost"]) for each in shown["leaderboard"]] == [("a/m", None)]


def test_report_rebuilds_the_very_same_files(project):
    folder = project.root / EXPERIMENTS / "bad"
    paths = [folder / name for name in ("junit.xml", "report.html", "report.md", "results.csv")]
    before = [path.read_bytes() for path in paths]
    for path in paths:
        path.unlink()
    project.cefeval("report", "bad", "--html", "copy.html").expect()
    assert [path.read_bytes() for path in paths] == before
    assert b"Worse than the baseline" in (project.root / "copy.html").read_bytes()


def test_an_export_is_a_baseline_with_no_shared_store(project):
    project.cefeval("export", "good", "-o", "ci/baseline.json").expect()
    exported = (project.root / "ci/baseline.json").read_text()
    assert project.cefeval("export", "good").expect().out == exported
    shutil.rmtree(project.root / ".cefeval")
    options = ["--cef-target", "app:bad", "--cef-baseline", "ci/baseline.json"]
    assert "Worse than" in project.pytest("--cef-dataset", "numbers.csv", *options).expect().out
    assert (
        project.cefeval("compare", "ci/baseline.json", "latest", "--json").json()["delta"] == -7 / 8
    )


def test_compare_experiments_from_python(project, monkeypatch):
    monkeypatch.chdir(project.root)
    good = Experiment.model_validate(project.metas()[0])
    comparison = compare_experiments(good, "bad", store=project.root / ".cefeval")
    assert (comparison.verdict, comparison.compared_on) == ("worse", 8)
    assert compare_experiments("good", "other").warnings == ["the baseline ran numbers, not others"]
    with pytest.raises(InputError, match="no experiment 'gone'"):
        compare_experiments("good", "gone")
