"""Making the repositories that cells start from, with nothing in them that came later."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from pytest_cefeval.agents.git import (
    NEUTRAL_CONFIG,
    GitError,
    isolated_environ,
    run_git,
    users_environ,
)
from pytest_cefeval.agents.scratch import cache_folder
from pytest_cefeval.errors import InputError

# A copy has new inodes and ctimes; by ignoring those, git need not hash every file again.
_REPO_CONFIG = f"""{NEUTRAL_CONFIG}\
[core]
	hooksPath = {os.devnull}
	checkStat = minimal
	trustCtime = false
"""
# Fixed dates give the same commit ids in every process.
_FIXED_DATES = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2000-01-01T00:00:00Z")
_URL = re.compile(r"\w[\w+.-]*://|[\w.-]+@[\w.-]+:")
_SUBMODULE_MODE = "160000"


def is_url(source: str) -> bool:
    """Whether git would fetch this from elsewhere, as opposed to a path."""
    return bool(_URL.match(source))


def locate(named: str, folder: Path) -> str:
    """A URL as it is, and a path as seen from `folder`."""
    return named if is_url(named) else os.path.realpath(folder / os.path.expanduser(named))


def local_copy(source: str) -> Path:
    """Where the source's objects are, or will be once a URL has been fetched."""
    if not is_url(source):
        return Path(source)
    return cache_folder("clones") / hashlib.sha256(source.encode()).hexdigest()[:16]


def resolve_commit(source: str, name: str) -> str:
    """The full id of a commit. A URL is fetched if its clone does not have the commit yet."""
    repo = local_copy(source)
    if not (found := _find_commit(repo, name)) and is_url(source):
        _fetch(source, repo, name)
        found = _find_commit(repo, name)
    if found:
        return found
    if not _is_repository(repo):
        raise InputError(f"{source} is neither a git repository's top folder nor a URL")
    raise InputError(f"{source} has no commit {name!r}")


def _is_repository(folder: Path) -> bool:
    return (folder / ".git").exists() or (folder / "HEAD").is_file()


def _find_commit(repo: Path, name: str) -> str | None:
    if not _is_repository(repo):
        return None
    try:
        return run_git(
            repo, "rev-parse", "--verify", "--end-of-options", name + "^{commit}"
        ).strip()
    except GitError:
        return None


def _fetch(url: str, clone: Path, commit: str) -> None:
    from filelock import FileLock

    # A hook of the user's may be running us, with variables that name its own repository.
    environment = users_environ() | {"GIT_DIR": str(clone), "GIT_TERMINAL_PROMPT": "0"}
    environment.pop("GIT_WORK_TREE", None)
    with FileLock(clone.with_suffix(".lock")):
        run_git(clone.parent, "init", "--quiet", "--bare", clone)
        try:
            for wanted in ("+refs/heads/*:refs/heads/*", commit):
                if not _find_commit(clone, commit):
                    run_git(clone, "fetch", "--quiet", "--tags", "--", url, wanted, env=environment)
        except GitError as error:
            raise InputError(f"commit {commit!r} cannot be fetched from {url}: {error}") from None


def init(repo: Path) -> None:
    """Makes a repository on `main`, with its own identity, no hooks and no signing."""
    repo.mkdir(parents=True, exist_ok=True)
    run_git(repo, "init", "--quiet", "--template=")
    with (repo / ".git/config").open("a") as config:
        config.write(_REPO_CONFIG)


def commit(repo: Path, message: str) -> None:
    """Commits the tracked files, under an id that depends on nothing but the content."""
    options = ("--quiet", "--all", "--allow-empty", "--no-verify", "--message", message)
    run_git(repo, "commit", *options, env=isolated_environ() | _FIXED_DATES)


def compact(repo: Path) -> None:
    """One pack copies faster than many loose objects, and reflogs hold nothing an agent needs."""
    shutil.rmtree(repo / ".git/logs")
    run_git(repo, "repack", "-a", "-d", "-n", "--quiet")


def submodules(repo: Path) -> dict[str, str]:
    """The commit of each submodule, by its path."""
    entries = (entry.split("\t", 1) for entry in run_git(repo, "ls-files", "-sz").split("\0")[:-1])
    return {path: about.split()[1] for about, path in entries if about.startswith(_SUBMODULE_MODE)}


def check_out(source: str, commit_id: str, repo: Path) -> None:
    """Makes `repo` at a commit, with its history, the tags in that history, and its submodules."""
    origin = local_copy(source)
    init(repo)
    # A fetch brings only what the commit can reach, where a clone would bring the fix too.
    options = ("--quiet", "--keep", "--update-head-ok", "--update-shallow", "--no-write-fetch-head")
    run_git(
        repo, "fetch", *options, "--no-recurse-submodules", origin, f"{commit_id}:refs/heads/main"
    )
    run_git(repo, "reset", "--quiet", "--hard")
    shutil.rmtree(repo / ".git/logs")
    for path, pinned in submodules(repo).items():
        name, url = declared_submodules(repo).get(path, (path, None))
        check_out(_submodule_source(source, path, name, url, pinned), pinned, repo / path)
        run_git(repo, "config", f"submodule.{name}.url", f"./{path}")


def declared_submodules(folder: Path) -> dict[str, tuple[str, str | None]]:
    """The name and URL of each in .gitmodules, by its path."""
    if not (folder / ".gitmodules").is_file():
        return {}
    listed = run_git(folder, "config", "--file", ".gitmodules", "--list", "-z")
    settings = dict(entry.partition("\n")[::2] for entry in listed.split("\0"))
    sections = (key.removesuffix(".path") for key in settings if key.endswith(".path"))
    return {
        settings[f"{each}.path"]: (each.removeprefix("submodule."), settings.get(f"{each}.url"))
        for each in sections
    }


def _submodule_source(source: str, path: str, name: str, url: str | None, pinned: str) -> str:
    """The copy that the source has of it, or else its own URL."""
    if not is_url(source):
        git_folder = run_git(source, "rev-parse", "--git-common-dir").strip()
        for copy in (Path(source, path), Path(source, git_folder, "modules", name)):
            if _find_commit(copy, pinned):
                return str(copy)
    advice = f"run `git submodule update --init` in {source}"
    if url is None:
        raise InputError(f"submodule {path} has no URL in .gitmodules; {advice}")
    if url.startswith(("./", "../")) and is_url(source):
        start, separator, rest = source.partition("://" if "://" in source else ":")
        url = start + separator + os.path.normpath(f"{rest}/{url}")
    try:
        resolve_commit(located := locate(url, Path(source)), pinned)
    except InputError as error:
        raise InputError(f"submodule {path}: {error}; {advice}") from None
    return located


def ignore(repo: Path, paths: Iterable[str], patterns: Iterable[str] = ()) -> None:
    """Has git overlook these untracked files, without a change to the repo's own .gitignore."""
    literal = ("/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", path) for path in paths)
    (repo / ".git/info").mkdir(exist_ok=True)
    with (repo / ".git/info/exclude").open("ab") as file:
        file.write(os.fsencode("".join(f"\n{line}" for line in (*patterns, *literal)) + "\n"))
