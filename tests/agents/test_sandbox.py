"""What a scripted agent, and code of its that grading runs, can and cannot reach."""

import json
import os
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from pytest_cefeval.agents.adapters.claude import ClaudeCode
from pytest_cefeval.agents.adapters.codex import Codex
from pytest_cefeval.agents.adapters.omp import Omp
from pytest_cefeval.agents.home import Home
from pytest_cefeval.agents.processes import run_contained
from pytest_cefeval.config import AgentConfig
from pytest_cefeval.errors import InputError
from tests.support.clis import as_user
from tests.support.suites import COMMIT, write_project

# Has the kernel answer as one without Landlock does: ENOSYS for system call 444.
NO_LANDLOCK = """
import ctypes, struct
steps = [(0x20, 0, 0, 0), (0x15, 0, 1, 444), (6, 0, 0, 0x50000 + 38), (6, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
libc = ctypes.CDLL(None)
assert libc.prctl(38, 1, 0, 0, 0) == 0
assert libc.prctl(22, 2, struct.pack("HP", len(steps), ctypes.addressof(code)), 0, 0) == 0
"""
NOTICE = "no sandbox"
REPORTS = ("report.html", "report.md", "junit.xml")


def attempts(commands):
    """A script that prints the name of each command that works."""
    return "".join(f"({text}) >/dev/null 2>&1 && echo {name}\n" for name, text in commands.items())


@pytest.mark.parametrize(("user", "is_on"), [("root", True), ("ordinary", True), ("root", False)])
def test_an_agent_reaches_only_its_own_cell(sandbox, tmp_path, user, is_on):
    root, home = sandbox.root, Path.home()
    # Inside a folder that is otherwise readable.
    store = tmp_path / "shared/store"
    sandbox.write("../shared/x", "text")
    for path in (home / "notes", store / "old", tmp_path / "tools/lib/x", tmp_path / "tools/bin/x"):
        sandbox.write(path, "text")
    first = "$(cat $2/first)"
    allowed = {
        "repo": "touch new && mkdir d && mv new d/",
        "own-home": "touch ~/.cache",
        "own-tmp": "mktemp",
        "toolchain": f"cat {tmp_path}/tools/lib/x",
        "readable": f"cat {tmp_path}/shared/x",
        "python": f"{sys.executable} -c 'import pytest, multiprocessing as m; m.Lock()'",
    }
    denied = {
        "read-answers": f"cat {root}/fixtures/one/fixture.toml",
        "read-project": f"cat {root}/pyproject.toml",
        "write-project": f"touch {root}/planted",
        "read-home": f"cat {home}/notes",
        "write-home": f"echo >> {home}/notes",
        "read-store": f"cat {store}/old",
        "write-store": f"touch {store}/planted",
        "write-toolchain": f"touch {tmp_path}/tools/bin/x2",
        "read-cell": f"cat {first}/a.txt",
        "write-cell": f"touch {first}/planted",
        "list-cells": "ls ../../..",
        "through-link": f"ln -s {root}/pyproject.toml link && cat link",
        "hard-link": f"ln {root}/pyproject.toml hard",
        "through-proc": f"cat /proc/$PPID/root{root}/pyproject.toml",
    }
    script = f"if [ $1 = p/first ]; then pwd > $2/first; exit; fi\n{attempts(allowed | denied)}true"
    config = f"sandbox = {json.dumps(is_on)}\nreadable = ['../shared']"
    write_project(sandbox, script, config, models=["p/first", "p/second"])
    words = ["--cef-suite", "s", "--cef-keep-repos", "--cef-store", store]
    environment = sandbox.env | {"PATH": f"{tmp_path}/tools/bin:{os.environ['PATH']}"}
    command = [*as_user(user), sys.executable, "-m", "pytest", *words]
    subprocess.run(command, cwd=root, env=environment, check=True)
    [printed] = store.glob("**/*second*/a1/stdout.txt")
    assert printed.read_text().split() == [*allowed, *(() if is_on else denied)]


def test_cells_that_are_made_in_shared_memory_are_kept_apart(bench, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "/dev/shm")
    with tempfile.TemporaryDirectory() as namespace:
        script = attempts({"own": "ls .", "other-cells": "ls ../../.."}) + "true"
        bench.run(script, config={"scratch-namespace": Path(namespace).name})
    assert bench.artifacts["stdout.txt"] == "own\n"


def test_it_reads_the_files_that_its_command_names_and_those_that_config_lists(bench):
    for name in ("agent.sh", "data/x", "other"):
        (bench.root / name).parent.mkdir(exist_ok=True)
        (bench.root / name).write_text("")
    tries = {"data": "cat $D/data/x", "write": "touch $D/data/y", "other": "cat $D/other"}
    (bench.root / "agent.sh").write_text(f"D={bench.root}\n{attempts(tries)}cat $D/other")
    record = bench.run(agent={"command": ["sh", "{root}/agent.sh"], "readable": ["data"]})
    assert bench.artifacts["stdout.txt"] == "data\n"
    assert "add that to `readable` or `writable` under [tool.cefeval.agents.shell]" in record.error
    with pytest.raises(InputError, match="dat: no such file or folder"):
        bench.load(agent={"readable": ["dat"]})


def test_code_that_grading_runs_is_sandboxed_too(bench):
    fixture = bench.root / "fixtures/one"
    (fixture / "checks").write_text("")
    tries = {
        "named": "cat $1",
        "result": "touch $2",
        "repo": "touch built",
        "answers": f"cat {fixture}/fixture.toml",
        "project": f"touch {bench.root}/planted",
    }
    (bench.out / "code.sh").write_text(attempts(tries))

    def grade(_, prepared):
        with tempfile.TemporaryDirectory() as folder:
            command = ["sh", "code.sh", fixture / "checks", Path(folder, "result")]
            return {"clean": True, "did": run_contained(command, prepared.repo, 20).stdout}

    bench.task.grade = grade
    assert bench.run("cp $OUT/code.sh .").output["metrics"]["did"].split() == [*tries][:3]
    assert bench.artifacts["grader.txt"].startswith("$ sh code.sh ")


def test_with_no_sandbox_to_be_had_a_suite_is_refused_until_it_is_switched_off(sandbox, tmp_path):
    write_project(sandbox, COMMIT)
    sandbox.write("../site/sitecustomize.py", NO_LANDLOCK)
    sandbox.env["PYTHONPATH"] += f":{tmp_path}/site"
    refused = sandbox.pytest("--cef-suite", "s").expect(4).text
    assert "set `sandbox = false` under [tool.cefeval.agents.shell]" in refused
    assert sandbox.metas() == []
    with (sandbox.root / "pyproject.toml").open("a") as config:
        config.write("sandbox = false\n")
    printed = sandbox.pytest("--cef-suite", "s", "--cef-json", "out.json").expect().out
    reports = [next(sandbox.root.glob(f".cefeval/**/{name}")) for name in REPORTS]
    assert NOTICE in printed
    assert [record["cell"]["sandbox"] for record in sandbox.records().values()] == [False]
    assert [path.name for path in reports if NOTICE not in path.read_text()] == []
    assert '"sandbox":false' in (sandbox.root / "out.json").read_text().replace(" ", "")


@pytest.mark.parametrize("suite", ["smoke", "example"])
def test_the_demo_and_a_new_project_run_with_no_sandbox_to_be_had(sandbox, tmp_path, suite):
    sandbox.write("../site/sitecustomize.py", NO_LANDLOCK)
    sandbox.env["PYTHONPATH"] = f"{tmp_path}/site"
    if suite == "smoke":
        sandbox.copy_example()
    else:
        sandbox.cefeval("init", "--suite").expect()
    assert NOTICE in sandbox.pytest("--cef-suite", suite, "-k", "careful").expect().out
    assert {record["pass"] for record in sandbox.records().values()} == {True}


@pytest.mark.parametrize("is_replaced", [False, True])
@pytest.mark.parametrize(
    ("agent", "name"), [(Codex, ".codex/auth.json"), (ClaudeCode, ".claude/.credentials.json")]
)
def test_a_login_that_is_renewed_in_a_cell_reaches_the_user(tmp_path, agent, name, is_replaced):
    users = Path.home() / name
    users.parent.mkdir()
    users.write_text('{"token": "old"}')
    home = Home(tmp_path / "cell")
    with agent("a", AgentConfig()).moved_in(home, {}) as environment:
        own = Path(environment["HOME"], name)
        assert (own.read_text(), home.writable) == ('{"token": "old"}', [users])
        if is_replaced:
            own.unlink()
        own.write_text('{"token": "new"}')
    home.keep_logins()
    assert users.read_text() == '{"token": "new"}'


def test_only_a_renewed_login_leaves_a_cells_copy_of_omps_database(tmp_path):
    def execute(home, script):
        with closing(sqlite3.connect(home / ".omp/agent/agent.db")) as database, database:
            database.executescript(script)
            return database.execute("SELECT data FROM auth_credentials").fetchall()

    (Path.home() / ".omp/agent").mkdir(parents=True)
    insert = "INSERT INTO auth_credentials VALUES"
    execute(Path.home(), f"CREATE TABLE auth_credentials (id, data); {insert} (1, 'old')")
    home = Home(tmp_path / "cell")
    with Omp("omp", AgentConfig()).moved_in(home, {}):
        execute(home.path, f"UPDATE auth_credentials SET data = 'new'; {insert} (2, 'planted')")
    assert execute(Path.home(), "") == [("new",)]
