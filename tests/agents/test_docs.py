"""The examples in the pages on suites, agents, the sandbox and repo-tests."""

import json
import os
import re
import subprocess
import sys

import pytest
import tomli

from pytest_cefeval.agents.fixtures import load_fixture, materialize
from pytest_cefeval.agents.git import neutral_config, run_git
from pytest_cefeval.agents.suite import SuiteTable
from pytest_cefeval.config import Config
from tests.support.repos import FIX, commit, make_instance
from tests.support.suites import COMMIT, REPO, suite_toml, write_fixture
from tests.support.tools import program


def block(page, holding):
    """The first example with that text in it."""
    found = re.findall(r"(?ms)^```\w+\n(.*?)^```", (REPO / "docs" / page).read_text())
    return next(each for each in found if holding in each)


def shell(sandbox, script):
    """Runs commands as they are typed."""
    path = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
    identity = {"GIT_CONFIG_GLOBAL": str(neutral_config())}
    environment = sandbox.env | identity | {"PATH": path}
    done = subprocess.run(
        ["sh", "-ec", script], cwd=sandbox.root, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


def stand_ins(sandbox, codex, claude="true"):
    """Shell scripts in place of the agents that the examples name."""
    tables = (
        f"[tool.cefeval.agents.{name}]\ncommand = {json.dumps(['sh', '-c', script])}\n"
        for name, script in (("codex", codex), ("claude-code", claude))
    )
    sandbox.write("pyproject.toml", block("suites.md", "tasks =") + "".join(tables))
    sandbox.write("tasks/tidy.py", block("suites.md", "class TidyTask"))


def composites(sandbox):
    return {name: record["cell"]["composite"] for name, record in sandbox.records().items()}


def test_the_matrix_is_valid():
    assert SuiteTable.model_validate(tomli.loads(block("suites.md", "models ="))).reps == 3


@pytest.mark.parametrize(
    ("page", "holding", "agents"),
    [
        ("agents.md", "pass-env", ["claude-code", "codex"]),
        ("sandbox.md", "personal = true", ["claude-code"]),
        ("sandbox.md", "sandbox = false", ["codex"]),
    ],
)
def test_the_settings_are_valid(page, holding, agents):
    config = Config.model_validate(tomli.loads(block(page, holding))["tool"]["cefeval"])
    assert list(config.agents) == agents


def test_the_task_grades_a_command_that_reports_its_usage(sandbox):
    sandbox.write("pyproject.toml", block("suites.md", "tasks =") + block("agents.md", ".mine]"))
    sandbox.write("tasks/tidy.py", block("suites.md", "class TidyTask"))
    write_fixture(sandbox.root / "tasks/fixtures/one")
    usage = block("agents.md", "tokensInput")
    sandbox.write(
        "agent.py",
        f"import os; open(os.environ['CEFEVAL_USAGE_FILE'], 'w').write({usage!r})\n"
        f"os.system({COMMIT!r})",
    )
    sandbox.write("suites/s.toml", suite_toml("treeClean = 1", agent="mine"))
    sandbox.pytest("--cef-suite", "s").expect()
    [record] = sandbox.records().values()
    assert (record["cell"]["composite"], record["metrics"]["cost"]) == (1, 0.004)


def test_an_agent_of_two_modules_is_allowed_its_folder_and_its_logs(sandbox):
    sandbox.write("pyproject.toml", block("suites.md", "tasks =") + block("sandbox.md", ".mine]"))
    sandbox.write("tasks/tidy.py", block("suites.md", "class TidyTask"))
    write_fixture(sandbox.root / "tasks/fixtures/one")
    log = sandbox.write("logs/agent.log", "")
    sandbox.write("agent/main.py", f"import work; open({str(log)!r}, 'w').write('ran')")
    sandbox.write("agent/work.py", f"import os; os.system({COMMIT!r})")
    sandbox.write("suites/s.toml", suite_toml("treeClean = 1", agent="mine"))
    sandbox.pytest("--cef-suite", "s").expect()
    assert (list(composites(sandbox).values()), log.read_text()) == ([1], "ran")


def test_contestants_are_ranked_and_graded_again(sandbox):
    given = '[ "$0 $1 $BASH_DEFAULT_TIMEOUT_MS" = "--max-turns 30 300000" ]'
    stand_ins(sandbox, f"if [ -f AGENTS.md ]; then {COMMIT}; fi", f"{given} && {COMMIT}")
    write_fixture(sandbox.root / "tasks/fixtures/one")
    sandbox.write("suites/guides/strict.md", "Commit.")
    sandbox.write("suites/s.toml", block("suites.md", "[[contestant]]"))
    shell(sandbox, "pytest --cef-suite s\n" + block("suites.md", "cefeval rescore"))
    again = sandbox.records(sandbox.metas()[1]["id"])
    assert {name: record["cell"]["composite"] for name, record in again.items()} == {
        "one__codex.1": 0,
        "one__codex-with-guide.1": 1,
        "one__claude.1": 1,
    }


def test_a_fixture_starts_from_a_tag(sandbox, tmp_path):
    tagged = commit(sandbox.root / "app", {"a.txt": "old"})
    run_git(sandbox.root / "app", "tag", "v1.2.0")
    commit(sandbox.root / "app", {"a.txt": "new"})
    file = sandbox.write("tasks/fixtures/one/fixture.toml", block("suites.md", "[source]"))
    assert materialize(load_fixture(file.parent), tmp_path / "work").base_tip == tagged


def test_from_fix_commits_to_predictions(sandbox):
    make_instance(sandbox.root)
    test = "from total import total\n\n\ndef test_total():\n    assert total == 1\n"
    commit(sandbox.root, {"total.py": "total = 1\n", "tests/test_total.py": test})
    stand_ins(sandbox, FIX)
    sandbox.write("suites/bugs.toml", block("repo-tests.md", "[[contestant]]"))
    steps = ("cefeval instances .", "cefeval validate", "cefeval export")
    shell(sandbox, "".join(block("repo-tests.md", step) for step in steps))
    assert sorted(composites(sandbox).values()) == [0, 0, 0, 1]
    lines = map(json.loads, (sandbox.root / "predictions.jsonl").read_text().splitlines())
    assert [line["model_name_or_path"] for line in lines if line["model_patch"]] == ["codex"] * 2


def test_exercises_become_instances_that_hide_their_tests_and_solution(sandbox):
    stub, tests, instructions, solution = block("repo-tests.md", ".meta/example.py\n").split()
    sandbox.write(stub, "def two_fer():\n    pass\n")
    sandbox.write(tests, "from two_fer import *\n\n\ndef test_it():\n    assert two_fer() == 2\n")
    sandbox.write(instructions, "# Instructions\n\nReturn two.\n")
    sandbox.write(solution, "def two_fer():\n    return 2\n")
    told = "grep -qx '# Instructions' && [ $(ls) = two_fer.py ]"
    stand_ins(sandbox, f"{told} && sed -i 's/pass/return 2/' two_fer.py")
    sandbox.write("suites/bugs.toml", block("repo-tests.md", "[[contestant]]"))
    shell(sandbox, block("repo-tests.md", "for exercise") + "pytest --cef-suite bugs")
    assert list(composites(sandbox).values()) == [0, 1]


def test_the_command_for_node_finds_and_grades_its_tests(sandbox):
    program("node")
    test = "require('node:test')('two', () => require('assert').equal(require('./two.js'), 2))\n"
    commit(sandbox.root / "app", {"two.js": "module.exports = 1\n"})
    commit(sandbox.root / "app", {"two.js": "module.exports = 2\n", "two.test.js": test})
    stand_ins(sandbox, "sed -i s/1/2/ two.js")
    sandbox.write("suites/bugs.toml", block("repo-tests.md", "[[contestant]]"))
    command = tomli.loads(block("repo-tests.md", "node --test"))["test"]
    sandbox.cefeval(
        "instances", "app", "HEAD", "-o", "suites/bugs.jsonl", "--test", command
    ).expect()
    sandbox.pytest("--cef-suite", "bugs").expect()
    assert list(composites(sandbox).values()) == [0, 1]
