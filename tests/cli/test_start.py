import json

import pytest

CONFIG = """
    [tool.cefeval.workflows.wf]
    target = "app:run"
    version = "1"
"""


def test_init_gives_a_project_that_validates_and_runs(sandbox):
    assert "cd evals && pytest --cef-dataset example" in sandbox.cefeval("init", "evals").out
    found = sandbox.cefeval("validate", "--json", cwd="evals").json()
    assert found["datasets"] == [{"workflowId": "example", "name": "example", "cases": 5}]
    assert not (sandbox.root / "evals/.cefeval").exists()
    sandbox.pytest("--cef-dataset", "example", cwd="evals").expect()
    (meta,) = sandbox.metas("evals/.cefeval")
    assert (meta["summary"]["passed"], meta["summary"]["failed"]) == (4, 1)


def test_init_adds_to_a_project_and_overwrites_nothing(sandbox):
    theirs = b'# mine\r\n[project]\r\nname = "mine"'
    pyproject = sandbox.write("pyproject.toml", theirs)
    workflow = sandbox.write("example_workflow.py", "def run(input): return {}\n")
    sandbox.write("datasets/example.csv", "text\nhello\n")
    done = sandbox.cefeval("init", "--json", "--store", "shared store").json()
    assert done == {
        "written": ["pyproject.toml"],
        "kept": ["datasets/example.csv", "example_workflow.py"],
    }
    after = pyproject.read_bytes()
    assert after.startswith(theirs + b'\r\n\r\n[tool.cefeval]\r\nstore = "shared store"\r\n')
    assert workflow.read_text() == "def run(input): return {}\n"
    assert "set up already" in sandbox.cefeval("init").expect().out
    assert pyproject.read_bytes() == after


@pytest.mark.parametrize("text", ["[project", "tool = {ruff = {}}\n"])
def test_init_leaves_alone_a_file_that_it_would_spoil(sandbox, text):
    pyproject = sandbox.write("pyproject.toml", text)
    assert "pyproject.toml:1" in sandbox.cefeval("init").expect(4).err
    assert (list(sandbox.root.iterdir()), pyproject.read_text()) == ([pyproject], text)


def test_validate_reports_every_problem_at_once(sandbox):
    sandbox.write(
        "pyproject.toml",
        f"""{CONFIG}
    [tool.cefeval.workflows.wf.versions."2"]
    target = "absent:run"
    grpah = "graph.json"
    """,
    )
    sandbox.write("app.py", "print('noise')\ndef run(input): raise SystemExit('never called')\n")
    sandbox.write("datasets/good.jsonl", {"input": 1})
    sandbox.write("datasets/bad.jsonl", '{"input": 1}\n{"input": 2, "expect": {}}\n')
    sandbox.write("datasets/theirs/header.json", {"workflowId": "other"})
    sandbox.write("datasets/theirs/cases/a.json", "{")
    sandbox.write("suites/smoke.toml", "task = ")
    done = sandbox.cefeval("validate", "--json").expect(4)
    for cause in ("absent:run", "'graph'", "bad.jsonl:2", "'other'", "a.json:1", "smoke.toml:1"):
        assert cause in done.err
    found = json.loads(done.out)
    assert (found["ok"], len(found["problems"])) == (False, 6)
    assert [each["name"] for each in found["datasets"]] == ["good"]


def test_validate_checks_local_files_even_if_the_store_cannot_be_opened(sandbox):
    sandbox.write("datasets/bad.jsonl", "{\n")
    done = sandbox.cefeval("validate", "--store", "datasets/bad.jsonl").expect(4)
    assert "is a file, not a folder" in done.err
    assert "bad.jsonl:1" in done.err


def test_validate_takes_a_path(sandbox):
    sandbox.write("tickets.csv", "text,kind\nhello,greeting\n")
    done = sandbox.cefeval("validate", "tickets.csv", "--expect", "kind").expect()
    assert "ok: dataset tickets (default), 1 case\n" in done.out
    assert "no datasets" in sandbox.cefeval("validate").expect(4).err
