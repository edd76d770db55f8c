"""Temporary folders: where cells run, and where this process keeps what they share."""

import atexit
import contextlib
import os
import shutil
import subprocess
import tempfile
import threading
from pathlib import Path

from pytest_cefeval.errors import InputError

_lock = threading.Lock()
_private: Path | None = None


def scratch_root(namespace: str) -> Path:
    """Outside the home folder, where agents would read instruction files in parent folders."""
    root = Path(tempfile.gettempdir(), namespace).resolve()
    home = Path.home().resolve()
    if root.is_relative_to(home):
        raise InputError(
            f"scratch repos would be made in {root}, inside HOME ({home}), where an agent picks up "
            "instruction files from parent folders; set TMPDIR to a folder outside HOME"
        )
    if not os.access(root if root.exists() else root.parent, os.W_OK | os.X_OK):
        raise InputError(f"scratch repos cannot be made in {root}; set TMPDIR or scratch-namespace")
    return root


def new_run_folder(namespace: str, label: str) -> Path:
    """A fresh folder that only this user can read."""
    root = scratch_root(namespace)
    with contextlib.suppress(FileExistsError):
        root.mkdir()
        root.chmod(0o1777)  # Like /tmp itself, for the machine's other users.
    return Path(tempfile.mkdtemp(prefix=f"{label}-", dir=root))


def private_folder() -> Path:
    """Holds built fixtures and git's stand-in user config until this process ends."""
    global _private
    with _lock:
        if _private is None or not _private.exists():
            _private = Path(tempfile.mkdtemp(prefix="cefeval-shared-"))
            atexit.register(remove_tree, _private)
        return _private


def cache_root() -> Path:
    """Holds what is slow to make and can be made again, from one run to the next."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "cefeval")


def cache_folder(kind: str) -> Path:
    """A folder in the cache."""
    folder = cache_root() / kind
    folder.mkdir(parents=True, exist_ok=True)
    return folder.resolve()


def remove_tree(folder: str | Path) -> None:
    """Also removes what `rmtree` cannot: read-only folders and endlessly nested ones."""
    with contextlib.suppress(RecursionError):
        shutil.rmtree(folder, ignore_errors=True)
    if os.path.isdir(folder) and not os.path.islink(folder):
        for command in (("chmod", "-R", "u+rwx"), ("rm", "-rf")):
            subprocess.run([*command, folder], capture_output=True)


def remove(path: Path) -> None:
    """Removes whatever is at `path`, if anything, and follows no link."""
    if path.is_dir() and not path.is_symlink():
        remove_tree(path)
    else:
        path.unlink(missing_ok=True)
