"""One experiment never holds the answers of two versions of the code."""

import contextlib
import sqlite3
import subprocess

import pytest

from tests.support.evals import cases, in_one_process_and_under_xdist

NAMED = ("--cef-experiment", "e")
ASK = """
import functools, os, pathlib, time, uuid

def ask(input, model):
    with open("cache.json", "a") as cache:
        cache.write(" ")
    return {"n": 1, "prompt": pathlib.Path("prompt.txt").read_text()}

class Client:
    def __init__(self):
        self.session, self.born, self.owner = str(uuid.uuid4()), time.time(), "me"
    def __call__(self, input):
        return {"n": 1}

run = functools.partial(ask, model=os.environ.get("MODEL", "small"))
client = Client()
"""


def commit(project):
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.com"]
    for words in (
        ["init", "-q"],
        ["add", "."],
        [*identity, "commit", "-q", "--no-gpg-sign", "-mx"],
    ):
        subprocess.run(["git", *words], cwd=project.root, check=True)


@pytest.fixture
def project(evals):
    evals.configure(workflow='target = "asking:run"')
    evals.dataset(cases(2))
    for name, text in {"asking.py": ASK, "prompt.txt": "v1", "cache.json": "{}"}.items():
        evals.write(name, text)
    evals.write("settings.yaml", "temperature: 0")
    evals.write("README.md", "Hello")
    return evals


@pytest.mark.parametrize(
    ("name", "git"),
    [
        ("asking.py", "none"),
        ("prompt.txt", "none"),
        ("asking.py", "edited"),
        ("settings.yaml", "edited"),
        ("settings.yaml", "committed"),
    ],
)
def test_an_edit_refuses_a_resume_until_it_is_allowed(project, name, git):
    if git != "none":
        commit(project)
    project.run(*NAMED, "-k", "c00").expect()
    project.write(name, (project.root / name).read_text() + "\n# edited")
    if git == "committed":
        commit(project)
    assert f"{name} changed since it began" in project.run(*NAMED).expect(4).err
    assert (list(project.records()), project.meta()["mixed"]) == (["c00.1"], False)
    out = project.run(*NAMED, "--cef-allow-changes").expect().out
    assert (len(project.records()), project.meta()["mixed"]) == (2, True)
    assert "version" in out


@in_one_process_and_under_xdist
def test_a_finished_id_does_not_pass_a_gate_for_another_model(project, workers):
    project.run(*NAMED, *workers).expect()
    refused = project.run(*NAMED, "--cef-fail-under=0.9", *workers, env={"MODEL": "large"})
    assert "target.model changed" in refused.expect(4).text


def test_datasets_docs_settings_and_files_that_the_run_writes_do_not_block_a_resume(project):
    commit(project)
    project.run(*NAMED, "-k", "c00").expect()
    project.dataset(cases(3))
    project.write("README.md", "Hello again")
    project.configure("concurrency = 2", 'target = "asking:run"')
    project.run(*NAMED).expect()
    assert (project.meta()["status"], project.meta()["mixed"]) == ("completed", False)


def test_an_id_or_a_time_that_the_target_makes_up_is_no_change(project):
    args = (*NAMED, "--cef-target", "asking:client")
    project.run(*args, "-k", "c00").expect()
    project.run(*args).expect()
    assert project.meta()["status"] == "completed"


def test_an_experiment_with_no_record_of_its_code_still_resumes(project):
    project.run(*NAMED, "-k", "c00").expect()
    (project.root / ".cefeval/workflows/wf/experiments/e/code.json").unlink()
    project.run(*NAMED).expect()
    assert project.meta()["status"] == "completed"


def test_a_script_may_be_edited_but_not_its_target(project):
    def run(prompt, epilogue=""):
        script = f"""
        from pytest_cefeval import run_experiment

        PROMPT = {prompt!r}
        run_experiment("d", target=lambda input: {{"n": len(PROMPT)}}, experiment_id="e")
        {epilogue}
        """
        project.write("script.py", script)
        return project.finish(project.start("script", env={"PYTHONPATH": "."}))

    run("a").expect()
    run("a", "print('done')").expect()
    assert "target.PROMPT changed" in run("b").expect(1).err


QUERYING = """
import os, sqlite3

def run(input):
    with sqlite3.connect("index.db") as index:
        index.execute(os.environ["QUERY"])
    return {"n": 1}
"""


@pytest.mark.parametrize(("query", "code"), [("select 1", 4), ("insert into t values (1)", 0)])
def test_a_database_counts_unless_the_runs_write_to_it(project, query, code):
    def edit(statement):
        with contextlib.closing(sqlite3.connect(project.root / "index.db")) as index, index:
            index.execute(statement)

    project.write("asking.py", QUERYING)
    edit("create table t (n)")
    commit(project)
    project.run(*NAMED, "-k", "c00", env={"QUERY": query}).expect()
    edit("insert into t values (2)")
    project.run(*NAMED, env={"QUERY": query}).expect(code)
