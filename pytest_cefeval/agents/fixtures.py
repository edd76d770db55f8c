"""Fixture folders, and the repositories made from them."""

import codecs
import dataclasses
import hashlib
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from pytest_cefeval.agents import repos
from pytest_cefeval.agents.git import GitError, run_git
from pytest_cefeval.agents.scratch import private_folder
from pytest_cefeval.agents.tasks import Fixture, Group, PreparedRun
from pytest_cefeval.errors import InputError, Problems
from pytest_cefeval.names import name_problem, some_of
from pytest_cefeval.tomlfile import TomlFile

_EMPTY_COMMIT = """\
From 0000000000000000000000000000000000000000 Mon Sep 17 00:00:00 2001
From: Eval Agent <agent@cefeval.invalid>
Date: Sat, 1 Jan 2000 00:00:00 +0000
Subject: {}

"""
_LITTER = {".git", "__pycache__", ".pytest_cache", ".DS_Store"}
_building: dict[str, threading.Lock] = {}


class CamelTable(BaseModel):
    model_config = ConfigDict(
        extra="forbid", strict=True, defer_build=True, allow_inf_nan=False, alias_generator=to_camel
    )


class _GroupTable(CamelTable):
    type: str = ""
    subject: str = ""
    paths: list[str]


class _FixtureTable(CamelTable):
    id: str | None = None
    description: str = ""
    expected_commits: Annotated[int, Field(ge=0)] | None = None
    timeout_s: Annotated[float, Field(gt=0)] = Fixture.timeout_s
    group: list[_GroupTable] = []
    source: dict[str, Any] = {}


def load_fixtures(folder: str | Path) -> list[Fixture]:
    """Each subfolder that holds a `fixture.toml`, in name order."""
    if not Path(folder).is_dir():
        raise InputError(f"{folder}: no such folder of fixtures")
    found: dict[str, Fixture] = {}
    problems = Problems()
    for path in sorted(Path(folder).absolute().glob("*/fixture.toml")):
        with problems.gather():
            fixture = load_fixture(path.parent)
            if (first := found.setdefault(fixture.id, fixture)) is not fixture:
                raise InputError(f"{path}: fixture id {fixture.id!r} is also used in {first.dir}")
    problems.raise_if_any()
    return list(found.values())


def load_fixture(folder: Path) -> Fixture:
    file = TomlFile(folder / "fixture.toml")
    if not file.data:
        raise InputError(f"{file.path}: is empty; it needs at least an id")
    table = file.parse(_FixtureTable)
    fixture_id = folder.name if table.id is None else table.id
    if problem := name_problem("fixture id", fixture_id):
        raise InputError(f"{file.place(['id'])}: {problem}")
    groups = tuple(Group(group.type, group.subject, tuple(group.paths)) for group in table.group)
    commits = len(groups) if table.expected_commits is None else table.expected_commits
    fixture = Fixture(
        fixture_id, folder, table.description, commits, groups, table.timeout_s, table.source
    )
    _check_start(fixture, file)
    return fixture


def _history(fixture: Fixture) -> list[Path]:
    return sorted(Path(fixture.dir).absolute().glob("history/*.patch"), key=str)


def source_repo(fixture: Fixture) -> str | None:
    """The folder or URL that the fixture starts from. Beside a history, `[source]` is a note."""
    folder, named = Path(fixture.dir).absolute(), fixture.source.get("repo")
    if _history(fixture):
        return None
    if (folder / "repo").is_dir():
        return str(folder / "repo")
    return repos.locate(named, folder) if isinstance(named, str) else None


def _source_commit(fixture: Fixture) -> str | None:
    """None for a plain folder, and for a history."""
    commit = fixture.source.get("commit")
    source = source_repo(fixture)
    return repos.resolve_commit(source, str(commit)) if source and commit else None


def _check_start(fixture: Fixture, file: TomlFile) -> None:
    """Refuses a fixture whose repo would lack what it seems to be meant to hold."""
    source, place = source_repo(fixture), file.place(["source"])
    if source and "commit" not in fixture.source:
        if repos.is_url(source) or Path(source, ".git").exists():
            raise InputError(f"{place}: {source} is a repository, so [source] needs a `commit`")
        if not any(folder_files(Path(source))):
            raise InputError(f"{place}: {source} is not a folder with files in it")
        for path in repos.declared_submodules(Path(source)):
            if not any(folder_files(Path(source, path))):
                raise InputError(f"{place}: the submodule {path} in {source} has no files")


def starts_empty(fixture: Fixture) -> bool:
    """Whether `materialize` would make an empty repository, unasked."""
    folder = Path(fixture.dir)
    has_start = _history(fixture) or (folder / "dirty.patch").exists() or source_repo(fixture)
    return not (has_start or fixture.source.get("empty")) and (folder / "fixture.toml").exists()


def unused_entries(fixture: Fixture) -> list[Path]:
    """What the folder of a fixture that `starts_empty` holds."""
    paths = Path(fixture.dir).iterdir() if starts_empty(fixture) else ()
    return sorted(path for path in paths if path.name not in {*_LITTER, "fixture.toml"})


def emptiness(fixture: Fixture) -> str:
    """What to tell of a fixture that `starts_empty`."""
    names = some_of(path.name for path in unused_entries(fixture))
    return (
        f"{Path(fixture.dir, 'fixture.toml')}: materialize() gives an empty repository"
        f"{names and f', without {names}'}; put the agent's files in repo/, or set `repo` or "
        "`empty = true` under [source]"
    )


def fixture_files(fixture: Fixture, project_root: Path) -> Iterator[Path]:
    """The fixture's content. A `dir` that holds the whole project is no folder of its own."""
    if not project_root.resolve().is_relative_to(Path(fixture.dir).resolve()):
        yield from folder_files(fixture.dir)


def folder_files(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(set(folders) - _LITTER)
        paths = (Path(parent, name) for name in sorted(set(names) - _LITTER))
        yield from filter(Path.is_file, paths)


def fixture_digest(fixture: Fixture, project_root: Path) -> str:
    """Changes with the fixture's content, not with where it is kept."""
    groups = [(*dataclasses.astuple(group)[:2], *group.paths) for group in fixture.groups]
    digest = hashlib.sha256(ascii((fixture.expected_commits, groups)).encode())
    files = {path: Path(fixture.dir) for path in fixture_files(fixture, project_root)}
    if commit := _source_commit(fixture):
        digest.update(commit.encode())
    elif source := source_repo(fixture):
        files = {path: Path(source) for path in folder_files(Path(source))} | files
    for path, folder in files.items():
        digest.update(os.fsencode(path.relative_to(folder)))
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def materialize(fixture: Fixture, workdir: str | Path) -> PreparedRun:
    """Makes `<workdir>/repo`: the fixture committed, and `dirty.patch` applied but not staged."""
    built = _built(fixture)
    repo = Path(workdir, "repo")
    shutil.copytree(built, repo, symlinks=True)
    return PreparedRun(repo, (built / ".git/refs/heads/main").read_text().strip())


def _built(fixture: Fixture) -> Path:
    """The fixture's repository, built the first time and again only if a file has changed."""
    folder = Path(fixture.dir).absolute()
    if not folder.is_dir():
        raise InputError(f"{folder}: no such fixture folder")
    history, dirty = _history(fixture), list(folder.glob("dirty.patch"))
    source, commit = source_repo(fixture), _source_commit(fixture)
    files = [*history, *dirty, *(folder_files(Path(source)) if source and not commit else ())]
    stamps = [(path, (stat := path.stat()).st_mtime_ns, stat.st_size) for path in files]
    key = hashlib.sha256(ascii((commit, stamps)).encode()).hexdigest()
    built = private_folder() / key
    with _building.setdefault(key, threading.Lock()):
        if not built.exists():
            with tempfile.TemporaryDirectory(dir=built.parent) as staging:
                repo = Path(staging, "repo")
                if source and commit:
                    repos.check_out(source, commit, repo)
                elif source:
                    _commit_folder(Path(source), repo)
                else:
                    _replay(history, repo)
                for patch in dirty:
                    _apply(patch, repo)
                repo.rename(built)
    return built


def _commit_folder(folder: Path, repo: Path) -> None:
    shutil.copytree(folder, repo, symlinks=True, ignore=shutil.ignore_patterns(*_LITTER))
    repos.init(repo)
    run_git(repo, "add", "--all")
    repos.commit(repo, "Start")
    repos.compact(repo)


def _replay(history: list[Path], repo: Path) -> None:
    repos.init(repo)
    # Some versions of `git format-patch` write an empty file for an empty commit.
    mails = [_read_patch(path) or _EMPTY_COMMIT.format(path.stem).encode() for path in history]
    copies = [repo.parent / f"{number}.patch" for number in range(len(mails) or 1)]
    for copy, mail in zip(copies, mails or [_EMPTY_COMMIT.format("Start").encode()], strict=True):
        copy.write_bytes(mail)
    options = ("--quiet", "--empty=keep", "--keep-cr", "--keep-non-patch", "--whitespace=nowarn")
    try:
        # Fixed dates give the same commit ids in every process.
        run_git(repo, "am", *options, "--committer-date-is-author-date", *copies)
    except GitError as error:
        reached = repo / ".git/rebase-apply/next"
        index = int(reached.read_text()) - 1 if reached.exists() else 0
        place = history[min(index, len(history) - 1)] if history else "an empty history"
        raise InputError(f"{place}: cannot be replayed: {error}") from None
    if any(b"Subproject commit" in mail for mail in mails) and (found := repos.submodules(repo)):
        raise InputError(
            f"{history[0].parent}: patches cannot fill the submodule {some_of(found)}; "
            "give `repo` and `commit` under [source] in their place"
        )
    repos.compact(repo)


def _apply(patch: Path, repo: Path) -> None:
    try:
        # With no --index, nothing of the change reaches git's objects.
        if text := _read_patch(patch):
            run_git(repo, "apply", "--whitespace=nowarn", input=text)
    except GitError as error:
        raise InputError(f"{patch}: cannot be applied: {error}") from None


def _read_patch(path: Path) -> bytes:
    """Git never ends a patch's first line with CRLF, so there an editor has converted them all."""
    data = path.read_bytes().removeprefix(codecs.BOM_UTF8).lstrip()
    if data.partition(b"\n")[0].endswith(b"\r"):
        data = data.replace(b"\r\n", b"\n")
    return data + b"\n" if data and not data.endswith(b"\n") else data
