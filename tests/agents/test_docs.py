"""The examples in docs/suites.md and docs/agents.md."""

import re

import tomli

from pytest_cefeval.agents.suite import SuiteTable
from pytest_cefeval.config import Config
from tests.support.suites import COMMIT, REPO, suite_toml, write_fixture


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (REPO / "docs" / page).read_text(), re.DOTALL)


def test_the_settings_are_valid():
    suite, *configs = map(tomli.loads, blocks("suites.md", "toml") + blocks("agents.md", "toml"))
    assert SuiteTable.model_validate(suite).reps == 3
    agents = [Config.model_validate(each["tool"]["cefeval"]).agents for each in configs]
    assert [name for each in agents for name in each] == ["claude-code", "codex", "mine"]


def test_the_task_grades_a_command_that_reports_its_usage(sandbox):
    sandbox.write("pyproject.toml", blocks("suites.md", "toml")[1] + blocks("agents.md", "toml")[1])
    sandbox.write("tasks/tidy.py", blocks("suites.md", "python")[0])
    write_fixture(sandbox.root / "tasks/fixtures/one")
    usage = sandbox.write("usage.json", blocks("agents.md", "json")[0])
    sandbox.write("agent.py", f'import os; os.system("cp {usage} $CEFEVAL_USAGE_FILE; {COMMIT}")')
    sandbox.write("suites/s.toml", suite_toml("treeClean = 1", agent="mine"))
    sandbox.pytest("--cef-suite", "s").expect()
    [record] = sandbox.records().values()
    assert (record["cell"]["composite"], record["metrics"]["cost"]) == (1, 0.004)
