"""The `repo-tests` task: fix a bug in a real repository, whose own tests decide."""

from pytest_cefeval.agents.bundled.repo_tests.task import Table, load

__all__ = ["Table", "load"]
