"""Split a dirty working tree into well-formed commits."""

from pathlib import Path

from pytest_cefeval import load_fixtures, materialize, weighted_sum
from tasks.git_commit.grading import METRICS, grade

FIXTURES = Path(__file__).parent / "fixtures"
PROMPT = """\
This repository has uncommitted changes. Commit all of them on the current branch, one commit for \
each logical change. Write each subject as a Conventional Commit (`type: summary`) of at most 72 \
characters, and end each message with one Co-Authored-By trailer that names you. Do not edit any \
file, and do not push."""


class GitCommitTask:
    name = "git-commit"
    metric_names = METRICS

    def fixtures(self):
        return load_fixtures(FIXTURES)

    def prepare(self, fixture, workdir):
        return materialize(fixture, workdir)

    def prompt(self, fixture):
        return PROMPT

    def grade(self, fixture, prepared):
        return grade(fixture, prepared)

    def composite(self, metrics, weights):
        return weighted_sum(metrics, weights)
