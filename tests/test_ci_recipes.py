"""The commands of the page on CI, run on the example project."""

import re
import shlex
import shutil
from string import Template

import pytest

from tests.support.junit import valid_junit
from tests.support.tools import REPO


@pytest.fixture
def example(sandbox):
    return sandbox.copy_example("tests")


def commands(title):
    section = (REPO / "docs/ci.md").read_text().split(f"\n## {title}\n")[1].split("\n## ")[0]
    return re.findall(r"\b((?:pytest --|cefeval [a-z]+ )[^'\n]+)", section)


def execute(project, command, **variables):
    program, *arguments = shlex.split(Template(command).substitute(variables))
    return getattr(project, program)(*arguments)


@pytest.mark.parametrize("service", ["GitHub Actions", "GitLab", "Jenkins"])
def test_main_sets_the_baseline_and_a_pull_request_is_green_on_misses(example, service):
    shard, report, gate, check, refresh = commands(service)
    # The recipes have a budget, which needs a target with a cost.
    example.env["PYTEST_ADDOPTS"] = "--cef-target=with_model:run"
    example.env["CEF_EVAL_STORE"] = str(example.root / "shared")

    def run_shard(experiment, number):
        parts = {"SHARD": number, "CI_NODE_INDEX": number, "CI_NODE_TOTAL": 3}
        execute(example, shard, EXPERIMENT=experiment, **parts).expect()
        return int(valid_junit((example.root / "evals.xml").read_bytes())[0].get("failures"))

    failures = run_shard("main", 1) + run_shard("main", 2)
    assert "is partial" in execute(example, check, EXPERIMENT="main").expect(1).out
    failures += run_shard("main", 3)
    assert failures == example.metas("shared")[-1]["summary"]["failed"] > 0
    for command in (report, check, refresh):
        execute(example, command, EXPERIMENT="main").expect()
    assert (example.root / "report.html").exists()

    example.pytest("--cef-dataset", "triage", "--cef-experiment", "pull").expect()
    assert "No case changed" in execute(example, gate, EXPERIMENT="pull").expect().out


def test_a_committed_file_is_the_baseline_and_answers_a_fork(example):
    first, export, later = commands("With no shared store")
    execute(example, first).expect()
    execute(example, export).expect()
    shutil.rmtree(example.root / ".cefeval")
    execute(example, later).expect()
    assert "No case changed" in (example.root / "report.html").read_text()

    shutil.rmtree(example.root / ".cefeval")
    (fork,) = commands("From a fork, with no key")
    assert "No case changed" in execute(example, fork).expect().out


def test_a_suite(example):
    (command,) = commands("A suite")
    assert "reported no cost" in execute(example, command, EXPERIMENT="nightly").expect().out
    execute(example, command.replace("--cef-max-cost 50", ""), EXPERIMENT="nightly").expect()
    assert example.metas()[-1]["status"] == "completed"
