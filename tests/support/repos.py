"""A repository with a bug and the commit that fixes it, and suites of the repo-tests task."""

import contextlib
import json

from pytest_cefeval.agents.git import run_git
from pytest_cefeval.agents.suite_eval import load_suite_eval
from pytest_cefeval.config import Config, Project
from pytest_cefeval.runner.run import Parent, Run
from tests.support.suites import Artifacts

BUGGY = "def pages(total, size):\n    return total // size\n"
FIXED = "def pages(total, size):\n    return -(-total // size)\n"
OLD_TESTS = "from pages import pages\n\n\ndef test_full():\n    assert pages(20, 10) == 2\n"
NEW_TESTS = OLD_TESTS + "\n\ndef test_short():\n    assert pages(21, 10) == 3\n"
# Loading every plugin that is installed here would take seconds each time.
PYTEST_INI = "[pytest]\naddopts = --disable-plugin-autoload\n"
START = {"pages.py": BUGGY, "tests/test_pages.py": OLD_TESTS, "pytest.ini": PYTEST_INI}
FIX = "sed -i 's|total // size|-(-total // size)|' pages.py"


def commit(repo, files, message="Change"):
    """Writes the files, and returns the new commit's id."""
    if not (repo / ".git").exists():
        repo.mkdir(parents=True, exist_ok=True)
        run_git(repo, "init", "-q")
    for name, text in files.items():
        (repo / name).parent.mkdir(parents=True, exist_ok=True)
        (repo / name).write_text(text)
    run_git(repo, "add", "--all")
    run_git(repo, "commit", "-qm", message)
    return run_git(repo, "rev-parse", "HEAD").strip()


def make_instance(repo, start=START, fix=None, tests=None, **keys):
    """Commits `start`, then the fix with its tests."""
    fix, tests = fix or {"pages.py": FIXED}, tests or {"tests/test_pages.py": NEW_TESTS}
    base = commit(repo, start, "Start")
    commit(repo, fix | tests, "Count the last page")
    return {
        "instance_id": "last-page",
        "repo": str(repo),
        "base_commit": base,
        "problem_statement": "The last page is missing.",
        "patch": run_git(repo, "diff", base, "HEAD", "--", *fix),
        "test_patch": run_git(repo, "diff", base, "HEAD", "--", *tests),
        "FAIL_TO_PASS": ["tests/test_pages.py::test_short"],
        "PASS_TO_PASS": ["tests/test_pages.py::test_full"],
        **keys,
    }


def write_benchmark(sandbox, instances, scripts, keys="", agent=""):
    """The suite `bugs`, with a contestant that runs each shell script."""
    sandbox.write("pyproject.toml", f'[tool.cefeval.agents.sh]\ncommand = ["sh", "-c"]\n{agent}')
    sandbox.write("suites/bugs.jsonl", "".join(json.dumps(each) + "\n" for each in instances))
    contestants = "".join(
        f'[[contestant]]\nname = "{name}"\nagent = "sh"\nmodel = "p/{name}"\n'
        f"args = [{json.dumps(script)}]\n"
        for name, script in scripts.items()
    )
    start = 'task = "repo-tests"\ninstances = "bugs.jsonl"\n'
    sandbox.write("suites/bugs.toml", f"{start}{keys}\n{contestants}")


class RepoBench:
    """Runs a shell script as the agent on one instance, in this process."""

    def __init__(self, root):
        self.root = root / "project"
        self.root.mkdir()
        self.repo = root / "source"
        self.artifacts = Artifacts()

    def load(self, instance, script="true", **keys):
        (self.root / "bugs.jsonl").write_text(json.dumps(instance))
        keys |= {"task": "repo-tests", "instances": "bugs.jsonl", "agent": "sh", "models": ["p/m"]}
        lines = (f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
        (self.root / "s.toml").write_text("".join(lines))
        config = Config.model_validate({"agents": {"sh": {"command": ["sh", "-c", script]}}})
        return load_suite_eval(Project(self.root, config), "s.toml")

    def run(self, instance, script, **keys):
        with contextlib.closing(self.load(instance, script, **keys)) as suite:
            run = Run(suite.run_ids[0], Parent("exp", store=self.artifacts))
            record = suite.call(run)
            suite.score(run, record)
            return record
