"""The embedded store: one file per key. On the hot path, hence plain strings and `os` calls."""

import contextlib
import itertools
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence

from pytest_cefeval.errors import StoreError
from pytest_cefeval.store.protocol import EvalStore, checked, is_key

_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL
_FIRST_READ_BYTES = 32 * 1024
_ABANDONED_AFTER_S = 24 * 3600
_ABSENT = (FileNotFoundError, NotADirectoryError, IsADirectoryError)
# The few keys that many others depend on. Syncing every record too would slow each run down.
_IS_SYNCED = re.compile(
    r"/(?:meta\.json|header\.json|drafts\.json|MIGRATED\.json"
    r"|(?:versions|header-revisions|attempts|files)/[^/]+)$"
).search


def make_ignored_folder(folder: str | os.PathLike[str]) -> None:
    """Make a folder that git leaves alone."""
    os.makedirs(folder, exist_ok=True)
    with open(os.path.join(folder, ".gitignore"), "ab") as ignore:
        if not ignore.tell():
            ignore.write(b"*\n")


class FolderStore(EvalStore):
    """A value is written in full under `.tmp/`, then given its name in one step."""

    overlap = 1

    def __init__(self, root: str | os.PathLike[str], *, git_ignored: bool = False) -> None:
        self.location = os.path.abspath(root)
        self._git_ignored = git_ignored
        self._base = os.path.join(self.location, "")
        self._drafts = self._base + ".tmp"
        # Random, since machines and containers that share a folder may share process ids too.
        self._draft_stem = f"{self._drafts}/{os.urandom(8).hex()}-"
        self._serial = itertools.count()
        self._needed_folder = False

    def list(self, prefix: str) -> Sequence[str]:
        keys = []
        pending = [prefix]
        while pending:
            for path, is_folder in self._entries(pending.pop()):
                if is_folder:
                    pending.append(path + "/")
                else:
                    keys.append(path)
        return sorted(keys)

    def list_level(self, prefix: str) -> Sequence[str]:
        """Like `list`, but a folder stands for all that is in it."""
        return [path for path, _ in self._entries(prefix)]

    def get(self, key: str) -> bytes | None:
        try:
            descriptor = os.open(self._base + checked(key), os.O_RDONLY)
            try:
                data = os.read(descriptor, _FIRST_READ_BYTES)
                if len(data) < _FIRST_READ_BYTES:
                    return data
                with open(descriptor, "rb", buffering=0, closefd=False) as file:
                    file.seek(0)
                    return file.readall()
            finally:
                os.close(descriptor)
        except _ABSENT:
            return None
        except OSError as error:
            raise self._failure(f"read {key}", error) from None

    def put(self, key: str, data: bytes) -> None:
        self._write(key, data, os.replace)

    def put_if_absent(self, key: str, data: bytes) -> bool:
        return self._write(key, data, _link_and_drop)

    def discard(self, key: str) -> None:
        """Not part of the protocol: only the spool removes anything."""
        try:
            os.unlink(self._base + checked(key))
        except FileNotFoundError:
            pass
        except OSError as error:
            raise self._failure(f"remove {key}", error) from None

    def check_writable(self) -> None:
        """Try both steps of a write, and sweep away what killed writers left."""
        try:
            draft = self._draft(b"probe")
            _link_and_drop(draft, draft + ".link")
            os.unlink(draft + ".link")
            for entry in os.scandir(self._drafts):
                with contextlib.suppress(OSError):
                    if entry.stat().st_mtime < time.time() - _ABANDONED_AFTER_S:
                        os.unlink(entry)
        except OSError as error:
            raise self._failure("write and hard-link a file", error) from None

    def seconds_since_written(self, key: str) -> float:
        """The age of a key."""
        try:
            return time.time() - os.stat(self._base + checked(key)).st_mtime
        except OSError as error:
            raise self._failure(f"read {key}", error) from None

    def _entries(self, prefix: str) -> Iterator[tuple[str, bool]]:
        folder, slash, start = prefix.rpartition("/")
        if slash and not is_key(folder):
            return
        try:
            with os.scandir(self._base + folder) as entries:
                for entry in entries:
                    name = entry.name
                    if name.startswith(start) and is_key(name):
                        yield folder + slash + name, entry.is_dir()
        except _ABSENT:
            return
        except OSError as error:
            raise self._failure(f"list {prefix or 'keys'}", error) from None

    def _write(self, key: str, data: bytes, publish: Callable[[str, str], None]) -> bool:
        path = self._base + checked(key)
        draft = None
        try:
            draft = self._draft(data, sync=bool(_IS_SYNCED(key)))
            # A new dataset needs a folder for each case, and learning that by failing is slow.
            if self._needed_folder:
                self._needed_folder = _make_folder(path.rpartition("/")[0])
            try:
                publish(draft, path)
            except FileNotFoundError:
                self._needed_folder = _make_folder(path.rpartition("/")[0])
                publish(draft, path)
        except OSError as error:
            if draft:
                with contextlib.suppress(OSError):
                    os.unlink(draft)
                if isinstance(error, FileExistsError) and os.path.isfile(path):
                    return False
            raise self._failure(f"write {key}", error) from None
        return True

    def _draft(self, data: bytes, *, sync: bool = False) -> str:
        draft = f"{self._draft_stem}{os.getpid()}-{next(self._serial)}"
        try:
            descriptor = os.open(draft, _CREATE, 0o666)
        except FileNotFoundError:
            if self._git_ignored:
                make_ignored_folder(self.location)
            os.makedirs(self._drafts, exist_ok=True)
            descriptor = os.open(draft, _CREATE, 0o666)
        try:
            try:
                written = os.write(descriptor, data)
                while written < len(data):
                    written += os.write(descriptor, memoryview(data)[written:])
                if sync:
                    os.fsync(descriptor)
            finally:
                os.close(descriptor)
        except BaseException:
            os.unlink(draft)
            raise
        return draft

    def _failure(self, action: str, error: OSError) -> StoreError:
        return StoreError(f"cannot {action} in {self.location}: {error.strerror or error}")


def _link_and_drop(draft: str, path: str) -> None:
    """Like a rename, but fails if `path` exists."""
    os.link(draft, path)
    os.unlink(draft)


def _make_folder(folder: str) -> bool:
    """False if it was there already."""
    try:
        os.mkdir(folder)
    except FileExistsError:
        return False
    except FileNotFoundError:
        os.makedirs(folder, exist_ok=True)
    return True
