"""Makes a fixture from real commits, and checks that a fixture can be solved."""

import json
import os
import shutil
import tempfile
from pathlib import Path

from pytest_cefeval import CefError, Group, InputError, materialize, run_git
from tasks.git_commit.grading import grade, read_commits, read_status

FULL_MARKS = ("countMatch", "groupingScore", "treeClean", "onMain", "convMsgs", "typeMatch")


def mine_fixture(repo, revisions, folder, history, description=""):
    """Writes `folder` and returns the groups. Only reads `repo`."""
    start, dots, end = revisions.partition("..")
    if not (start and dots) or end.startswith("."):
        raise InputError(f"{revisions!r} is not a range of the form BASE..TIP")
    if folder.exists():
        raise InputError(f"{folder} already exists")
    top = run_git(repo, "rev-parse", "--path-format=absolute", "--git-common-dir").strip()
    base, tip = find_commit(repo, start), find_commit(repo, end or "HEAD")
    if run_git(repo, "rev-list", "--max-count=1", f"{tip}..{base}"):
        raise InputError(f"{start} is not an ancestor of {end or 'HEAD'}")
    with tempfile.TemporaryDirectory() as temporary:
        # A clone, so that the repo's own config shapes no patch and nothing is written to it.
        clone, made = Path(temporary, "clone"), Path(temporary, "fixture")
        run_git(temporary, "clone", "--quiet", "--bare", "--shared", top, clone)
        groups = find_groups(clone, base, tip)
        if not groups:
            raise InputError(f"{revisions} changes no file")
        write_history(clone, base, history, made / "history")
        patch = run_git(clone, "diff", "--binary", "--no-renames", base, tip)
        (made / "dirty.patch").write_bytes(os.fsencode(patch))
        source = {"base": base, "tip": tip}
        (made / "fixture.toml").write_text(
            fixture_toml(folder.name, description, groups, source), encoding="utf-8"
        )
        shutil.copytree(made, folder)
    return groups


def find_commit(repo, name):
    try:
        found = run_git(repo, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
    except CefError:
        raise InputError(f"{repo} has no commit {name!r}") from None
    return found.strip()


def find_groups(repo, base, tip):
    """One for each commit. A path that several commits touch goes to the first of them."""
    changed = run_git(repo, "diff", "--name-only", "--no-renames", "-z", base, tip)
    unclaimed, groups = set(changed.split("\0")), []
    for commit in read_commits(repo, ["--first-parent", f"{base}..{tip}"]):
        if paths := commit.paths & unclaimed:
            groups.append(Group(commit.type or "chore", commit.subject, sorted(paths)))
            unclaimed -= paths
    return groups


def write_history(clone, base, count, folder):
    """The last `count` commits up to `base`, in a straight line. The first holds the whole tree."""
    layout = "--format=%T%nauthor %an <%ae> %ad%ncommitter %an <%ae> %ad%n%n%s"
    log = run_git(clone, "log", "--first-parent", f"-{count}", "--date=raw", "-z", layout, base)
    parent = ""
    for entry in reversed(log.split("\0")[:-1]):
        tree, rest = entry.split("\n", 1)
        text = os.fsencode(f"tree {tree}\n{parent}{rest}\n")
        made = run_git(clone, "hash-object", "-t", "commit", "-w", "--stdin", input=text).strip()
        parent = f"parent {made}\n"
    options = ("--root", "--always", "--binary", "--no-renames", "--no-signature", "--no-numbered")
    run_git(clone, "format-patch", "--quiet", *options, "--no-stat", "-o", folder, made)


def fixture_toml(fixture_id, description, groups, source):
    def lines(**values):
        # What JSON makes of text, numbers and lists is TOML as well.
        return "".join(f"{k} = {json.dumps(v, ensure_ascii=False)}\n" for k, v in values.items())

    head = lines(id=fixture_id, description=description, expectedCommits=len(groups), timeoutS=300)
    tables = [f"[[group]]\n{lines(type=g.type, subject=g.subject, paths=g.paths)}" for g in groups]
    return "\n".join([head, *tables, f"[source]\n{lines(**source)}"])


def fixture_problems(fixture):
    """Why a perfect agent would not get full marks; empty if it would."""
    with tempfile.TemporaryDirectory() as workdir:
        prepared = materialize(fixture, workdir)
        _, dirty = read_status(prepared.repo)
        listed = [path for group in fixture.groups for path in group.paths]
        problems = [f"{path} is changed but in no group" for path in sorted(dirty - set(listed))]
        problems += [
            f"{path} is in a group but not changed" for path in listed if path not in dirty
        ]
        problems += [f"{path} is in two groups" for path in sorted(dirty) if listed.count(path) > 1]
        if problems:
            return problems
        for group in fixture.groups:
            paths = [f":(literal){path}" for path in group.paths]
            run_git(prepared.repo, "add", "--all", "--", *paths)
            run_git(prepared.repo, "commit", "--allow-empty", "-m", f"{group.type}: as expected")
        metrics = grade(fixture, prepared)
    return [f"the expected split gets {m} = {metrics[m]}" for m in FULL_MARKS if metrics[m] != 1]
