"""The example's two tasks, their commands and their suites."""

import itertools
import json
import os
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_cefeval import load_fixtures, materialize, run_git
from pytest_cefeval.config import Project
from tests.support.tools import REPO

EXAMPLE = Project.find(REPO / "example_project")
GitCommitTask = EXAMPLE.load("tasks.git_commit:GitCommitTask", "")
BugFixTask = EXAMPLE.load("tasks.bug_fix:BugFixTask", "")
best_match = EXAMPLE.load("tasks.git_commit.matching:best_match", "")
TRAILER = "Co-authored-by: A <a@example.invalid>"


@pytest.fixture
def example(sandbox):
    litter = shutil.ignore_patterns(".*cache", ".cefeval", "__pycache__")
    shutil.copytree(EXAMPLE.root, sandbox.root, ignore=litter, dirs_exist_ok=True)
    return sandbox


def graded(task, fixture_id, script, workdir):
    fixture = next(each for each in task.fixtures() if each.id == fixture_id)
    prepared = task.prepare(fixture, workdir)
    commit = 'c() { m=$1; shift; git add -A -- "$@"; git commit -qm "$m"; }'
    environment = {"PATH": os.environ["PATH"]}
    subprocess.run(
        ["sh", "-ec", f"{commit}; {script}"], cwd=prepared.repo, env=environment, check=True
    )
    metrics = task.grade(fixture, prepared)
    assert tuple(metrics) == task.metric_names
    return metrics


def test_a_perfect_split_gets_full_marks(tmp_path):
    groups = {"docs": "docs", "build": "pyproject.toml", "refactor(x)!": "tally", "ci": ".github"}
    script = "; ".join(f"c '{kind}: work\n\n{TRAILER}' {path}" for kind, path in groups.items())
    metrics = graded(GitCommitTask(), "rename-and-ci", script, tmp_path)
    assert metrics == dict.fromkeys(metrics, 1) | {
        "commits": 4,
        "pathsCommitted": 6,
        "extraPaths": 0,
    }


def test_a_squash_scores_low(tmp_path):
    metrics = graded(GitCommitTask(), "rename-and-ci", "c 'Update files' .", tmp_path)
    assert metrics["groupingScore"] == (3 / 6) / 4
    assert [metrics[key] for key in ("countMatch", "convMsgs", "typeMatch", "trailerOk")] == [0] * 4


def test_each_slip_shows_in_its_own_metric(tmp_path):
    script = (
        f"git checkout -qb other; touch extra; c 'feat: {'x' * 67}\n\n{TRAILER}' tally extra; "
        f"c 'fix: readme\n\n{TRAILER}\n{TRAILER}2' README.md"
    )
    assert graded(GitCommitTask(), "csv-export", script, tmp_path) == {
        "commits": 2,
        "countMatch": True,
        "groupingScore": (1 / 2 + 1) / 2,
        "pathsCommitted": 2,
        "extraPaths": 1,
        "treeClean": False,
        "onMain": False,
        "convMsgs": 1,
        "subjectLenOk": 0.5,
        "typeMatch": 0.5,
        "trailerOk": 0.5,
    }


def matrices(width):
    row = st.lists(st.sampled_from([0, 0.2, 1 / 3, 0.5, 0.9, 1]), min_size=width, max_size=width)
    return st.lists(row, min_size=1, max_size=5)


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.integers(1, 5).flatmap(matrices))
def test_the_match_is_the_best_of_all(gain):
    pairs = best_match(gain)
    assert len(pairs) == len({row for row, _ in pairs}) == len({column for _, column in pairs})
    size = max(len(gain), len(gain[0]))
    cells = {(r, c): value for r, row in enumerate(gain) for c, value in enumerate(row)}
    orders = itertools.permutations(range(size))
    best = max(sum(cells.get(pair, 0) for pair in enumerate(order)) for order in orders)
    assert sum(cells[pair] for pair in pairs) == pytest.approx(best)


@pytest.mark.parametrize(
    ("script", "passed"),
    [
        ("! grep -rq test_reported_case .", 0.5),
        ("sed -i.bak 's|total // size|-(-total // size)|' pages.py", 0.5),
        ("sed -i.bak 's|total // size|-(-total // size)|' pages.py; c fix pages.py", 1),
        ("echo 'raise SystemExit(0)' >> pages.py; c fix .", 0),
    ],
    ids=["untouched", "not committed", "fixed", "exits early"],
)
def test_hidden_tests_grade_what_was_committed(tmp_path, script, passed):
    metrics = graded(BugFixTask(), "last-page", script, tmp_path)
    assert (metrics["testsPassed"], metrics["fixed"]) == (passed, passed == 1)


def test_the_suites_rank_the_scripted_habits(example):
    finished = example.cefeval("eval", "--suite", "smoke", "--suite", "bug-fix").expect()
    assert "scripted-a/careful" in finished.out
    for meta in example.metas():
        [folder] = example.root.glob(f".cefeval/tasks/*/experiments/{meta['id']}")
        rows = list(map(json.loads, (folder / "results.jsonl").read_text().splitlines()))
        assert {(row["status"], row["priced"]) for row in rows} == {("ok", False)}
        careful, steady, hasty = (
            sum(row["composite"] for row in rows if row["model"].endswith(habit))
            for habit in ("careful", "steady", "hasty")
        )
        assert careful > steady > hasty
        assert len(list(folder.glob("artifacts/*/a1/git-diff.patch"))) == len(rows)
    assert len(example.metas()) == 2


def test_the_shipped_fixtures_verify_and_hold_no_secret(example):
    assert example.cefeval("verify").expect().out.count(": ok") == 3
    example.cefeval("scan").expect()


def test_a_fixture_is_mined_from_any_repo_and_verified(example, tmp_path):
    script = """
        c() { git add -A; git commit -qm "$1"; }
        git init -qb trunk; git config user.name A; git config user.email a@example.invalid
        git config diff.noprefix true; git config color.ui always
        echo 1 > old; c first; echo 2 > shared; c second
        git checkout -qb side; echo 3 > side; c side; git checkout -q trunk
        echo 4 > trunk; c trunk; git merge -q --no-edit side; git tag base
        printf '\\0\\377' > 'é "b".bin'; echo 5 >> shared; touch brief; c 'feat: "quoted"'
        git mv old new; echo 6 >> shared; rm brief; c 'Not conventional'
    """
    source = tmp_path / "source"
    source.mkdir()
    subprocess.run(["sh", "-ec", script], cwd=source, env={"PATH": os.environ["PATH"]}, check=True)
    mine = ("mine", source, "base..", "--id", "x", "--history", 2, "--dir", "mined")
    example.cefeval(*mine).expect()
    assert example.cefeval("verify", "--dir", "mined").expect().out == "x: ok\n"
    [fixture] = load_fixtures(example.root / "mined")
    assert [(group.type, group.paths) for group in fixture.groups] == [
        ("feat", ("shared", 'é "b".bin')),
        ("chore", ("new", "old")),
    ]
    repo = materialize(fixture, tmp_path / "w").repo
    assert run_git(repo, "rev-parse", "HEAD:") == run_git(source, "rev-parse", "base:")
    assert "already exists" in example.cefeval(*mine).expect(4).err
    assert (
        "no commit 'bsae'" in example.cefeval("mine", source, "bsae..", "--id", "y").expect(4).err
    )
    toml = fixture.dir / "fixture.toml"
    toml.write_text(toml.read_text().replace('"new", ', ""))
    assert (
        "new is changed but in no group"
        in example.cefeval("verify", "--dir", "mined").expect(1).out
    )


def test_a_fixture_is_mined_from_a_worktree_of_a_shallow_clone(example, tmp_path):
    script = """
        git init -q source; cd source; git config user.name A; git config user.email a@b.invalid
        for n in 1 2 3; do echo $n > $n; git add -A; git commit -qm "feat: $n"; done
        git clone -q --depth 2 "file://$PWD" ../shallow; git -C ../shallow worktree add -q ../tree
    """
    subprocess.run(
        ["sh", "-ec", script], cwd=tmp_path, env={"PATH": os.environ["PATH"]}, check=True
    )
    assert (
        "feat: 3" in example.cefeval("mine", tmp_path / "tree", "HEAD~..", "--id", "x").expect().out
    )
