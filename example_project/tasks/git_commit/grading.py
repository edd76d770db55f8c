"""Grades the commits that landed, from git's own account of them."""

import re
from typing import NamedTuple

from pytest_cefeval import run_git
from tasks.git_commit.matching import best_match

METRICS = (
    *("commits", "countMatch", "groupingScore", "pathsCommitted", "extraPaths", "treeClean"),
    *("onMain", "convMsgs", "subjectLenOk", "typeMatch", "trailerOk"),
)
TYPES = "build|chore|ci|docs|feat|fix|perf|refactor|revert|style|test"
CONVENTIONAL = re.compile(rf"({TYPES})(?:\([^()]+\))?!?: \S")
LONGEST_SUBJECT = 72
# Among equally good matches, prefer the one whose types agree.
TIE_BREAK = 1e-9


class Commit(NamedTuple):
    subject: str
    co_authors: int
    paths: set[str]

    @property
    def type(self):
        found = CONVENTIONAL.match(self.subject)
        return found and found[1]


def read_commits(repo, revisions):
    """Oldest first. A rename counts as both of its paths."""
    # No path starts with a slash, and no message holds a NUL.
    layout = "--format=/%s%n%(trailers:key=Co-Authored-By,unfold)"
    options = ("--reverse", "--root", "--no-renames", "--name-only", "-z", layout)
    commits = []
    for field in run_git(repo, "log", *options, *revisions, "--").split("\0"):
        if field.startswith("/"):
            subject, *trailers = field[1:].split("\n")
            commits.append(Commit(subject, sum(map(bool, trailers)), set()))
        elif path := field.removeprefix("\n"):
            commits[-1].paths.add(path)
    return commits


def read_status(repo):
    """The branch, and the paths that differ from its last commit."""
    options = ("--porcelain", "--branch", "--untracked-files=all", "--no-renames", "-z")
    branch, *entries = run_git(repo, "status", *options).split("\0")
    return branch.removeprefix("## "), {entry[3:] for entry in entries if entry}


def grade(fixture, prepared):
    commits = read_commits(prepared.repo, [f"{prepared.base_tip}..HEAD"])
    branch, dirty = read_status(prepared.repo)
    groups = fixture.groups
    wanted = {path for group in groups for path in group.paths}
    touched = {path for commit in commits for path in commit.paths}
    alike = [[jaccard(set(g.paths), c.paths & wanted) for c in commits] for g in groups]
    agree = [[g.type == c.type for c in commits] for g in groups]
    gain = [
        [score + TIE_BREAK * same for score, same in zip(scores, sames, strict=True)]
        for scores, sames in zip(alike, agree, strict=True)
    ]
    pairs = [(g, c) for g, c in best_match(gain) if alike[g][c]]

    def share(test):
        return sum(map(test, commits)) / len(commits) if commits else 0.0

    return {
        "commits": len(commits),
        "countMatch": len(commits) == fixture.expected_commits,
        "groupingScore": sum(alike[g][c] for g, c in pairs) / max(len(groups), len(commits), 1),
        "pathsCommitted": len(touched & wanted),
        "extraPaths": len(touched - wanted),
        "treeClean": not dirty,
        "onMain": branch == "main",
        "convMsgs": share(lambda commit: commit.type is not None),
        "subjectLenOk": share(lambda commit: len(commit.subject) <= LONGEST_SUBJECT),
        "typeMatch": sum(agree[g][c] for g, c in pairs) / max(len(groups), 1),
        "trailerOk": share(lambda commit: commit.co_authors == 1),
    }


def jaccard(first, second):
    return len(first & second) / len(first | second) if first or second else 0.0
