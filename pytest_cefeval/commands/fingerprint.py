"""What an experiment's code was when it began, so that a resume cannot mix in another version.

`code.json` holds the git commit, and a digest of each file that git cannot vouch for and of each
value that is bound into the target. `written/` names the files and values that the runs changed.
"""

import contextlib
import functools
import hashlib
import inspect
import json
import os
import re
import subprocess
import sys
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import tomli

from pytest_cefeval.commands.bound_values import bound_values
from pytest_cefeval.commands.setting import Setting
from pytest_cefeval.errors import CefError, InputError
from pytest_cefeval.names import some_of
from pytest_cefeval.results.keys import prefix_in
from pytest_cefeval.runner.eval import Eval

_CANNOT_MATTER = re.compile(r"(README|CHANGELOG|LICEN[CS]E)[^/]*|\.git.*")
# What counts although git does not track it.
_SOURCES = ("*.py", "*/*.py", "*prompt*", "*prompt*/*", "*.j2", "*.jinja")
_INSTALLED = re.compile(r"/(site|dist)-packages/|/pytest_cefeval/")


class Fingerprint:
    """The code of one project, as it is now."""

    def __init__(self, setting: Setting, evals: Iterable[Eval] = ()) -> None:
        self._setting = setting
        self._root = setting.project.root.resolve()
        # Read now, before a pin or a run has changed any state of the target's.
        self._values = {eval: _bound_values(eval) for eval in evals}
        # By each experiment's prefix.
        self._kept: dict[str, Eval] = {}
        # The counted files that were opened for writing, as they were before that.
        self._opened: dict[str, object] = {}
        # The files whose change would refuse a resume, unless the runs themselves write them.
        self._counted: set[str] = set()
        self._writer = os.urandom(8)

    @functools.cached_property
    def commit(self) -> str | None:
        """The commit that is checked out, if any."""
        return "".join(self._git("rev-parse", "HEAD") or ()).strip() or None

    def check(self, eval: Eval, experiment_id: str) -> bool:
        """Whether the code has changed since the experiment began, which must have been allowed."""
        changes = self._changes(eval, prefix_in(eval.scope, experiment_id))
        if changes and not self._setting.options.allow_changes:
            raise InputError(
                f"cannot resume {experiment_id}: {some_of(changes)} changed since it began, and "
                "its runs would be of two versions. Use another experiment id, or go on all the "
                "same with --cef-allow-changes"
            )
        return bool(changes)

    def keep(self, eval: Eval, experiment_id: str) -> bool:
        """Store it with a new experiment, or `check` it. From now on, written files are noted."""
        prefix = prefix_in(eval.scope, experiment_id)
        files = {name: _digest_of_file(self._root / name) for name in self._unvouched(eval)}
        values, session = self._values[eval], self._setting.session_id
        ours = {"commit": self.commit, "files": files, "values": values, "session": session}
        is_new = self._setting.opened.store.put_if_absent(prefix + "code.json", _encode(ours))
        self._kept[prefix] = eval
        self._counted |= self._tracked | files.keys()
        _add_audit_hook()
        _watching.add(self)
        return not is_new and self.check(eval, experiment_id)

    def _changes(self, eval: Eval, prefix: str) -> list[str]:
        store = self._setting.store
        try:
            began = json.loads(store.get(prefix + "code.json") or b"")
        except ValueError:  # an experiment from before there were fingerprints
            return []
        if began["session"] == self._setting.session_id:  # another worker of this very run
            return []
        files: dict[str, str | None] = began["files"]
        changed = {
            name
            for name, digest in files.items()
            if digest != (now := _digest_of_file(self._root / name))
            and (now or not name.startswith("../"))
        }
        if began["commit"] and self.commit:
            differing = self._differing_from(began["commit"], "--diff-filter=MDT")
            if differing is None:
                return [f"the git commit (it was {began['commit'][:10]})"]
            changed.update(name for name in differing if name not in files)
        values = self._values[eval] if eval in self._values else _bound_values(eval)
        changes = [
            *sorted(name for name in changed if self._matters(name, eval)),
            *(name for name, digest in began["values"].items() if values.get(name) != digest),
        ]
        written = {os.fsdecode(store.get(key) or b"") for key in store.list(prefix + "written/")}
        return [name for name in changes if name not in written]

    def _unvouched(self, eval: Eval) -> list[str]:
        """Files that may differ from the commit: edited ones, untracked code and prompts."""
        edited = self._differing_from(self.commit) if self.commit else self._tracked
        untracked = self._git("ls-files", "-z", "--others", "--exclude-standard", *_SOURCES)
        if untracked is None:
            paths = (path for each in _SOURCES for path in self._root.glob(each))
            untracked = [str(path.relative_to(self._root)) for path in paths]
        names = {*(edited or ()), *untracked, *self._imported(), "pyproject.toml"}
        return sorted(name for name in names if self._matters(name, eval))

    def _imported(self) -> Iterator[str]:
        library = os.path.dirname(os.__file__)
        for module in list(sys.modules.values()):
            path = vars(module).get("__file__") if inspect.ismodule(module) else None
            if isinstance(path, str) and not (path.startswith(library) or _INSTALLED.search(path)):
                yield os.path.relpath(os.path.realpath(path), self._root)

    def _matters(self, name: str, eval: Eval) -> bool:
        """Datasets and suites are pinned by other means, and so is a script's own target."""
        path = self._root / name
        if path.suffix == ".py":
            script = getattr(sys.modules["__main__"], "__file__", "")
            return not _INSTALLED.search(str(path)) and path != Path(script).resolve()
        if _CANNOT_MATTER.fullmatch(name):
            return False
        return not any(map(path.is_relative_to, [*self._data_paths, *eval.data_paths]))

    @functools.cached_property
    def _data_paths(self) -> list[Path]:
        config = self._setting.project.config
        names = [each.datasets for each in config.workflows.values()] or ["datasets"]
        names += [each.path for each in config.datasets.values() if each.path]
        paths = (
            self._root / name for name in (*names, config.suites, self._setting.opened.location)
        )
        return [path for path in map(Path.resolve, paths) if not self._root.is_relative_to(path)]

    def _differing_from(self, commit: str, *options: str) -> list[str] | None:
        arguments = ("-z", "--name-only", "--no-renames", "--relative", *options)
        return self._git("diff", *arguments, "--end-of-options", commit, "--")

    @functools.cached_property
    def _tracked(self) -> set[str]:
        return set(self._git("ls-files", "-z") or ())

    def _git(self, *arguments: str) -> list[str] | None:
        """What it prints, split at NULs. None if it fails, as outside a repository."""
        if not any((folder / ".git").exists() for folder in (self._root, *self._root.parents)):
            return None
        try:
            words = ["git", "--no-optional-locks", *arguments]
            printed = subprocess.run(words, cwd=self._root, capture_output=True, check=True).stdout
        except (OSError, subprocess.CalledProcessError):
            return None
        return list(filter(None, os.fsdecode(printed).split("\0")))

    def close(self) -> None:
        """What the process writes from now on is not the runs' doing."""
        _watching.discard(self)
        for name, before in self._opened.items():
            if _state(self._root / name) == before:  # as a database that was only read
                self._note(self._kept, name, is_written=False)
        for prefix, eval in self._kept.items():
            began, now = self._values[eval], _bound_values(eval)
            for name in (name for name in began if now.get(name) != began[name]):
                self._note([prefix], name)  # a counter, say
        self._opened.clear()
        self._kept.clear()

    def _note(self, prefixes: Iterable[str], name: str, *, is_written: bool = True) -> None:
        data = os.fsencode(name)
        key = f"written/{_digest(data + self._writer)}"
        for prefix in list(prefixes):
            with contextlib.suppress(CefError):
                self._setting.store.put(prefix + key, data * is_written)

    def note_write(self, path: str) -> None:
        """A file that this process writes, such as a cache, must not block a resume."""
        if "/.cefeval/" in path or path.startswith(self._setting.opened.location + "/"):
            return
        name = os.path.relpath(os.path.realpath(path), self._root)
        if name in self._counted:
            self._counted.discard(name)
            self._opened[name] = _state(self._root / name)
            self._note(self._kept, name)


def _state(path: Path) -> list[tuple[int, int]]:
    """Changes with any write to a file, also one that waits in SQLite's log."""
    found = (each.stat() for each in (path, Path(f"{path}-wal")) if each.is_file())
    return [(each.st_mtime_ns, each.st_size) for each in found if each.st_size]


_watching: "weakref.WeakSet[Fingerprint]" = weakref.WeakSet()


@functools.cache  # an audit hook cannot be removed
def _add_audit_hook() -> None:
    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
            path = arguments[0]
        elif event in ("os.rename", "sqlite3.connect"):
            path = arguments[-1 if event == "sqlite3.connect" else 1]
        else:
            return
        if isinstance(path, str | bytes | os.PathLike):
            for fingerprint in list(_watching):
                fingerprint.note_write(os.fsdecode(path))

    sys.addaudithook(on_event)


def _encode(value: Any) -> bytes:
    return json.dumps(value, default=str).encode()


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _digest_of_file(path: Path) -> str | None:
    try:
        if path.name != "pyproject.toml":
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()[:16]
        tables = tomli.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError):
        return None
    # What counts in our own table is among the settings; the concurrency, say, may be changed.
    tools = {key: table for key, table in tables.pop("tool", {}).items() if key != "cefeval"}
    return _digest(_encode([tables, tools]))


def _bound_values(eval: Eval) -> dict[str, str]:
    return {name: _digest(_encode(value)) for name, value in bound_values(eval.code)}
