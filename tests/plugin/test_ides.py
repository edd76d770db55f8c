"""pytest called the way VS Code and PyCharm call it."""

import json

import pytest

from tests.support.evals import case, cases

# Reads the same attributes of items and reports as VS Code's pytest plugin does.
RECORDER = """
import json

seen = {"tests": [], "failures": []}

def pytest_exception_interact(call, report):
    seen["failures"].append([call.excinfo.typename, report.longreprtext])

def pytest_sessionfinish(session):
    for item in session.items:
        assert item.parent.path.is_file()
        assert item.path.suffix == ".py" or not hasattr(item, "callspec")
        run_id = "::".join([str(item.path), *item.nodeid.split("::")[1:]])
        seen["tests"].append({"id": run_id, "line": item.location[1] + 1})
    json.dump(seen, open("seen.json", "w"))
"""
FUNCTION = """
import pytest

@pytest.mark.cef_dataset("lines")
def test_it(cef_run):
    assert cef_run.output
"""


def as_vscode(evals, *args):
    evals.write("recorder.py", RECORDER)
    options = ("-p", "recorder", f"--rootdir={evals.root}")
    evals.pytest(*options, *args, env={"PYTHONPATH": str(evals.root)}).expect()
    return json.loads((evals.root / "seen.json").read_text())


@pytest.fixture
def project(evals):
    evals.configure("collect = true")
    evals.dataset([case("a.1"), case("café")], "files", folder=True)
    evals.dataset([case("x"), case("y", miss=True)], "lines")
    evals.write("datasets/table.csv", 'id,input.n\nr1,"two\nlines"\nr2,2\n')
    evals.write("test_it.py", FUNCTION)
    return evals


def test_plain_pytest_lists_evals_but_skips_them(project):
    assert "8 skipped" in project.pytest().expect().out
    project.assert_untouched()


def test_each_discovered_id_runs_exactly_that_item(project):
    tests = as_vscode(project, "--collect-only")["tests"]
    project.assert_untouched()
    lines = {test["id"].rpartition("::")[2]: test["line"] for test in tests}
    assert lines.items() >= {"a.1": 1, "café": 1, "x": 1, "y": 2, "r1": 2, "r2": 4}.items()
    for test in tests:
        project.forget_calls()
        assert as_vscode(project, test["id"])["tests"] == [test]
        assert len(project.calls()) == 1
    assert {meta["status"] for meta in project.metas()} == {"partial"}
    assert "no completed" in project.cefeval("show", "latest").expect(4).err


def test_a_miss_is_a_failure_with_a_message(project):
    ((kind, message),) = as_vscode(project, "datasets/lines.jsonl::y")["failures"]
    assert (kind, "n: expected 2, got 1" in message) == ("AssertionError", True)


@pytest.mark.parametrize("before", [["--cef-dataset"], ["--cef-dataset", "lines"]])
def test_a_click_never_pays_for_the_dataset_in_the_settings(project, before):
    project.pytest(*before, "datasets/lines.jsonl::x").expect()
    project.write("test_plain.py", "def test_plain():\n    assert True\n")
    assert "1 passed" in project.pytest(*before, "test_plain.py::test_plain").expect().out
    project.pytest(*before, "test_it.py::test_it[y]").expect()
    assert project.calls() == ["x.1", "y.1"]


def test_a_repeats_id_needs_no_option(project):
    project.pytest("datasets/lines.jsonl::x[r3]").expect()
    assert project.calls() == ["x.3"]


@pytest.mark.parametrize("folder", [False, True])
def test_a_thousand_ids_at_once(evals, folder):
    evals.write("quick.py", "def run(input):\n    return input\n")
    evals.configure(workflow='target = "quick:run"')
    evals.dataset(cases(1100), folder=folder)
    ids = evals.collected("--cef-dataset")[50:1050]
    assert "1000 passed" in evals.pytest(*ids).expect().out
    assert set(evals.records()) == {each.rpartition("::")[2] + ".1" for each in ids}


def test_pycharms_reporter_sees_each_case_with_its_own_output(evals):
    evals.dataset([case("x", wait_for_starts=2), case("y", miss=True, do="say")])
    args = ("-p", "teamcity.pytest_plugin", "--teamcity", "-s", evals.root / "datasets/d.jsonl")
    out = evals.pytest(*args).expect().out
    (failed,) = [line for line in out.splitlines() if "testFailed" in line]
    assert "d_jsonl.y" in failed
    assert "expected 2" in failed
    assert out.index("d_jsonl.y") < out.index("said by y")
