"""The commands and code that the pages on CI and comparing show, run on the example project."""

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
    return re.findall(r"\b((?:pytest --|cefeval compare |cefeval export )[^'\n]+)", section)


def execute(project, command, **variables):
    program, *arguments = shlex.split(Template(command).substitute(variables))
    return getattr(project, program)(*arguments)


@pytest.mark.parametrize("service", ["GitHub Actions", "GitLab", "Jenkins"])
def test_a_pipeline_is_green_on_misses_once_every_shard_has_run(example, service):
    shard, verdict = commands(service)
    example.env["CEF_EVAL_STORE"] = str(example.root / "shared")
    example.pytest("--cef-dataset", "triage").expect()
    example.cefeval("baseline", "triage", "latest").expect()
    failures = 0
    for number in (1, 2, 3):
        if number == 3:
            assert "is partial" in execute(example, verdict, EXPERIMENT="ci-7").expect(1).out
        parts = {"SHARD": number, "CI_NODE_INDEX": number, "CI_NODE_TOTAL": 3}
        execute(example, shard, EXPERIMENT="ci-7", **parts).expect()
        failures += int(valid_junit((example.root / "evals.xml").read_bytes())[0].get("failures"))
    assert "No case changed" in execute(example, verdict, EXPERIMENT="ci-7").expect().out
    assert failures == example.metas("shared")[-1]["summary"]["failed"] > 0


def test_a_committed_baseline(example):
    first, export, later = commands("With no shared store")
    execute(example, first).expect()
    execute(example, export).expect()
    shutil.rmtree(example.root / ".cefeval")
    execute(example, later).expect()
    assert "No case changed" in (example.root / "report.html").read_text()


def test_comparing_from_python(example):
    (code,) = re.findall(r"```python\n(.*?)```", (REPO / "docs/comparing.md").read_text(), re.S)
    example.write("script.py", code)
    printed = example.finish(example.start("script", env={"PYTHONPATH": "."})).expect().out
    assert printed.startswith("better [")
