"""Fix a reported bug. Tests that stay outside the repo grade what was committed."""

import json
import sys
import tempfile
from pathlib import Path

from pytest_cefeval import load_fixtures, materialize, run_contained, run_git, weighted_sum

HERE = Path(__file__).parent
TEST_TIMEOUT_S = 20


class BugFixTask:
    name = "bug-fix"
    metric_names = ("fixed", "testsPassed", "commits", "filesChanged", "treeClean")

    def fixtures(self):
        return load_fixtures(HERE / "fixtures")

    def prepare(self, fixture, workdir):
        return materialize(fixture, workdir)

    def prompt(self, fixture):
        return f"A user reports: {fixture.description}\n\nFix the bug and commit the fix."

    def grade(self, fixture, prepared):
        repo, base = prepared.repo, prepared.base_tip
        passed = share_of_tests_passed(repo, fixture.dir / "hidden_tests.py")
        return {
            "fixed": passed == 1,
            "testsPassed": passed,
            "commits": int(run_git(repo, "rev-list", "--count", f"{base}..HEAD")),
            "filesChanged": run_git(repo, "diff", "--name-only", "-z", base, "HEAD").count("\0"),
            "treeClean": not run_git(repo, "status", "--porcelain"),
        }

    def composite(self, metrics, weights):
        # A tidy tree earns nothing for an agent that did nothing.
        return weighted_sum(metrics, weights) if metrics["commits"] else 0.0


def share_of_tests_passed(repo, tests):
    """In a clone, so that only what was committed counts. Code that hangs or exits gets 0."""
    with tempfile.TemporaryDirectory() as temporary:
        clone, result = Path(temporary, "clone"), Path(temporary, "result.json")
        run_git(repo, "clone", "--quiet", ".", clone)
        command = [sys.executable, "-I", "-S", "-B", HERE / "run_tests.py", tests, result]
        finished = run_contained(command, clone, TEST_TIMEOUT_S, env={})
        return json.loads(result.read_text()) if finished.ok and result.exists() else 0.0
