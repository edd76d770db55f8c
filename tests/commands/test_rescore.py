import json
import signal
import sys

import pytest

from pytest_cefeval.commands.rescore import rescore_experiment
from pytest_cefeval.commands.run import run_experiment
from tests.support.http_server import reply, serving
from tests.support.sandbox import wait_until

APP = """
from pytest_cefeval import Outcome

def run(input):
    with open("calls", "a") as calls:
        calls.write(".")
    return Outcome({"word": input["word"].upper()}, tokens=7, cost=0.5)

def short(case, output):
    print("noise")
    return len(output["word"]) < 2
"""
CONFIG = '[tool.cefeval.workflows.w]\ntarget = "app:run"\nversion = "1"\n'


def write_case(sandbox, case_id, word, expected, **more):
    case = {"id": case_id, "input": {"word": word}, "expected": {"word": expected}, **more}
    sandbox.write(f"datasets/d/cases/{case_id}.json", case)


@pytest.fixture
def project(sandbox):
    sandbox.write("app.py", APP)
    sandbox.write("pyproject.toml", CONFIG)
    write_case(sandbox, "right", "a", "A")
    write_case(sandbox, "mislabelled", "bb", "wrong")
    write_case(sandbox, "crashes", None, "C")
    return sandbox


def run(sandbox, *args):
    sandbox.pytest("--cef-dataset=d", "--cef-experiment=first", *args).expect()


def verdicts(sandbox, experiment_id):
    return {name: record["pass"] for name, record in sandbox.records(experiment_id).items()}


def test_todays_expectations_and_scorers_with_no_call(project):
    write_case(project, "reworded", "c", "C")
    write_case(project, "dropped", "d", "D")
    run(project, "--cef-repeats=2")
    before, calls = project.records("first"), (project.root / "calls").read_text()
    write_case(project, "mislabelled", "bb", "BB")
    write_case(project, "reworded", "cc", "C")
    write_case(project, "new", "e", "E")
    (project.root / "datasets/d/cases/dropped.json").unlink()

    finished = project.cefeval("rescore", "latest", "--json")
    meta = finished.json()
    assert meta["leftOut"] == {
        "inputChanged": ["reworded"],
        "added": ["new"],
        "removed": ["dropped"],
    }
    assert "their input changed: reworded" in finished.err
    assert (meta["rescoredFrom"], meta["status"]) == ("first", "completed")
    assert (meta["datasetVersion"], meta["workflowVersion"], meta["repeats"]) == (2, "1", 2)
    assert [meta["summary"][key] for key in ("runs", "passed", "errors")] == [6, 4, 2]
    assert project.records(meta["id"])["mislabelled.2"]["caseRev"] == 2

    project.write("pyproject.toml", CONFIG + 'scorers = ["app:short"]\n')
    meta = project.cefeval("rescore", "first", "--json").json()
    short = meta["summary"]["fields"]["short"]
    assert (short["failed"], short["errors"]) == (4, 2)
    assert (project.root / "calls").read_text() == calls
    assert project.records("first") == before


def test_cost_is_held_against_its_limit_but_not_spent_again(project):
    run(project)
    project.cefeval("rescore", "first", "--experiment=second").expect()
    write_case(project, "right", "a", "A", limits={"maxCost": 0.4})
    summary = project.cefeval("rescore", "second", "--json").json()["summary"]
    assert (summary["breaches"], summary["totalTokens"], summary["totalCost"]) == (1, 14, None)


def test_assertion_scores_carry_over(project):
    test = """
        import pytest

        @pytest.mark.cef_dataset("d")
        def test_is_long(cef_run):
            assert len(cef_run.output["word"]) > 1
    """
    project.write("test_d.py", test)
    run(project, "test_d.py")
    write_case(project, "mislabelled", "bb", "BB")
    project.cefeval("rescore", "first", "--experiment=second").expect()
    assert verdicts(project, "second") == {
        "crashes.1": False,
        "mislabelled.1": True,
        "right.1": False,
    }


def test_a_partial_or_damaged_source_gives_a_partial_experiment(project):
    run(project, "-k", "not crashes")
    assert project.cefeval("rescore", "first", "--json").json()["status"] == "partial"
    project.write(".cefeval/workflows/w/experiments/first/runs/right.1.json", "{")
    finished = project.cefeval("rescore", "first", "--json")
    assert finished.json()["summary"]["runs"] == 1
    assert "right.1.json cannot be read" in finished.err


def test_the_judge_is_paid_only_for_what_it_has_not_judged(project):
    content = json.dumps({"pass": True})
    answer = reply({"choices": [{"message": {"content": content}}], "usage": {"cost": 0.25}})

    def judge_cost(*args, model="m"):
        judge = f'[tool.cefeval.judge]\nurl = "{server.url}"\nmodel = "{model}"\n'
        project.write("pyproject.toml", CONFIG + judge)
        summary = project.cefeval("rescore", *args, "--json").json()["summary"]
        assert summary["fields"]["rubric"]["passed"] == 2
        return summary["judgeCost"]

    run(project)
    write_case(project, "right", "a", "A", rubric="Loud.")
    write_case(project, "mislabelled", "bb", "BB", rubric="Loud.")
    with serving(answer) as server:
        assert judge_cost("first", "--experiment=judged") == 0.5
        write_case(project, "right", "a", "A", rubric="Very loud.")
        assert judge_cost("judged") == 0.25
        assert judge_cost("judged", "--rejudge") == 0.5
        assert judge_cost("judged", model="another") == 0.5
    assert len(server.requests) == 7


def test_it_resumes_after_ctrl_c(project):
    run(project)
    write_case(project, "reworded", "c", "C")
    scorer = """
        import os, time

        def waits(case, output):
            while case.id == "right" and not os.path.exists("go"):
                open("waiting", "w").close()
                time.sleep(0.01)
            return True
    """
    project.write("slow.py", scorer)
    grace = "[tool.cefeval]\ninterrupt-grace-ms = 0\n"
    project.write("pyproject.toml", f'{grace}{CONFIG}scorers = ["slow:waits"]\n')
    process = project.start("pytest_cefeval", "rescore", "first", "--experiment=second")
    wait_until(lambda: (project.root / "waiting").exists() and len(project.records("second")) == 2)
    process.send_signal(signal.SIGINT)
    assert "to resume, add --experiment second" in project.finish(process).err
    project.write("go", "")
    assert "2 replayed" in project.cefeval("rescore", "first", "--experiment=second").expect().out
    assert project.metas()[-1]["status"] == "completed"


def test_it_never_mixes_with_an_ordinary_experiment(project):
    run(project)
    refused = project.cefeval("rescore", "first", "--experiment=first")
    assert refused.code != 0
    assert "cannot resume first" in refused.err
    project.cefeval("rescore", "first", "--experiment=second").expect()
    assert "cannot resume" in project.pytest("--cef-dataset=d", "--cef-experiment=second").text


def test_a_csv_file_with_no_config(sandbox):
    sandbox.write("app.py", APP)
    sandbox.write("d.csv", "id,word,expected.word\nx,a,wrong\n")
    sandbox.pytest("--cef-dataset=d.csv", "--cef-target=app:run").expect()
    sandbox.write("d.csv", "id,word,expected.word\nx,a,A\n")
    assert "the store's cases are today's" in sandbox.cefeval("rescore", "latest").expect().err
    meta = sandbox.cefeval("rescore", "latest", "--dataset=d.csv", "--json").json()
    assert meta["summary"]["passRate"] == 1
    sandbox.write("d.csv", "id,word,expected.word\nx,b,A\n")
    refused = sandbox.cefeval("rescore", "latest", "--dataset=d.csv")
    assert refused.code != 0
    assert (
        "no run of today's cases to score; left out because their input changed: x" in refused.err
    )


def test_from_python(project, monkeypatch):
    def never(case, output):
        return False

    monkeypatch.chdir(project.root)
    monkeypatch.setattr(sys, "path", list(sys.path))
    first = run_experiment("d", target=lambda input: {"word": "A"})
    write_case(project, "crashes", "c", "C")
    with pytest.warns(UserWarning, match="their input changed: crashes"):
        second = rescore_experiment(first.id, scorers=[never])
    assert (first.summary.passed, second.summary.passed, second.omitted) == (1, 0, ["crashes"])
