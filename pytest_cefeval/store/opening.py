"""From what the user named to a store, and the local files that go with it."""

import contextlib
import hashlib
import os
import re
from functools import cached_property
from pathlib import Path
from typing import Any

from pytest_cefeval.errors import InputError, StoreError
from pytest_cefeval.store.credentials import GATEWAY, StoreOptions, setting
from pytest_cefeval.store.folder import FolderStore, make_ignored_folder
from pytest_cefeval.store.protocol import EvalStore

__all__ = ["DEFAULT_FOLDER", "OpenedStore", "StoreOptions", "adopt_store", "open_store"]

DEFAULT_FOLDER = ".cefeval"
_URL = re.compile(r"[a-z][a-z0-9+.-]+:/", re.IGNORECASE)


class OpenedStore:
    def __init__(self, store: EvalStore, root: Path) -> None:
        self.store = store
        self.location: str = getattr(store, "location", type(store).__qualname__)
        self._home = root.absolute() / DEFAULT_FOLDER
        self.is_local = isinstance(store, FolderStore)
        self.is_default = self.is_local and Path(self.location).resolve() == self._home.resolve()

    def state_path(self, name: str) -> Path:
        """Where `state_dir` is, or would be."""
        if self.is_default:
            return self._home / f".{name}"
        if self.is_local and name == "locks":
            return Path(self.location, f".{name}")
        identity = hashlib.sha256(os.fsencode(self.location)).hexdigest()[:16]
        return self._home / ".stores" / identity / name

    def state_paths_of_others(self, name: str) -> list[Path]:
        """The same folder of each other store that this project has used."""
        paths = [self._home / f".{name}", *sorted(self._home.glob(f".stores/*/{name}"))]
        return [path for path in paths if path.is_dir() and path != self.state_path(name)]

    def state_dir(self, name: str) -> Path:
        """A git-ignored local folder that belongs to this store."""
        path = self.state_path(name)
        try:
            make_ignored_folder(self._home if path.is_relative_to(self._home) else path)
            path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise StoreError(f"cannot make {path}: {error.strerror}") from None
        return path

    def check_writable(self) -> None:
        """Raise `StoreError` if a run could not be saved."""
        if check := getattr(self.store, "check_writable", None):
            check()

    def worker_options(self) -> dict[str, Any]:
        """Holds secrets. `StoreOptions(**these)` opens this store with no second mint."""
        remote = getattr(self.store, "worker_options", None)
        return remote() if remote else {"location": self.location}

    def get_pinned(self, key: str, sha256: str) -> bytes:
        """The value of a write-once key, which must have that hash."""
        if not self.is_local:
            with contextlib.suppress(StoreError):
                cached = self._cache.get(sha256)
                if cached is not None and hashlib.sha256(cached).hexdigest() == sha256:
                    return cached
        data = self.store.get(key)
        if data is None:
            raise StoreError(f"{key} is pinned by a version but missing from {self.location}")
        if hashlib.sha256(data).hexdigest() != sha256:
            raise StoreError(
                f"{key} in {self.location} does not match the sha256 that its version pins: "
                "it was changed after it was written"
            )
        self.keep_pinned(data)
        return data

    def keep_pinned(self, data: bytes) -> None:
        """Spare `get_pinned` the download of these bytes."""
        if not self.is_local:
            # A cache that cannot be written costs only time.
            with contextlib.suppress(StoreError):
                self._writable_cache.put(hashlib.sha256(data).hexdigest(), data)

    @cached_property
    def _cache(self) -> FolderStore:
        return FolderStore(self.state_path("cache"))

    @cached_property
    def _writable_cache(self) -> FolderStore:
        self.state_dir("cache")
        return self._cache


def open_store(options: StoreOptions, configured: str | None, root: Path) -> OpenedStore:
    """The store named by flag, else environment, else file. Writes nothing, asks no server."""
    typed = options.location or setting("CEF_EVAL_STORE")
    location = typed or configured or (GATEWAY if setting("CEF_AS_PUBKEY") else DEFAULT_FOLDER)
    if location == GATEWAY or _URL.match(location):
        from pytest_cefeval.store.remote import open_remote

        return OpenedStore(open_remote(location, options), root)
    folder = (Path.cwd() if typed else root) / os.path.expanduser(location)
    if os.path.exists(folder) and not os.path.isdir(folder):
        raise InputError(f"the store {folder} is a file, not a folder")
    is_default = os.path.realpath(folder) == os.path.realpath(root / DEFAULT_FOLDER)
    return OpenedStore(FolderStore(folder, git_ignored=is_default), root)


def adopt_store(store: EvalStore, root: Path) -> OpenedStore:
    """A store handed in from Python."""
    return OpenedStore(store, root)
