"""Minted keys, kept in an owner-only file. A cache that cannot be used only costs a mint."""

import contextlib
import json
import os
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from pytest_cefeval.store.gateway import Minted
from pytest_cefeval.store.settings import setting

DEFAULT_PATH = "~/.cef/eval-credentials.json"
_LOCK_WAIT_S = 30


class CredentialCache:
    """One entry of the file. The others, ours or another tool's, are kept as they are."""

    def __init__(self, entry: str) -> None:
        self._entry = entry
        named = setting("CEF_EVAL_CREDENTIAL_CACHE") or DEFAULT_PATH
        path = os.path.realpath(os.path.expanduser(named))
        # Never replace a device such as /dev/null.
        is_off = named.lower() == "off" or (os.path.exists(path) and not os.path.isfile(path))
        self._path = None if is_off else Path(path)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Lets processes that start together share one mint."""
        with contextlib.ExitStack() as held:
            if self._path:
                from filelock import FileLock

                with contextlib.suppress(OSError):
                    self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                    held.enter_context(FileLock(f"{self._path}.lock", _LOCK_WAIT_S, mode=0o600))
            yield

    def read(self) -> Minted | None:
        try:
            return Minted.model_validate(self._entries().get(self._entry))
        except ValidationError:
            return None

    def write(self, minted: Minted) -> None:
        if not self._path:
            return
        entries = self._entries() | {self._entry: minted.model_dump(mode="json")}
        with contextlib.suppress(OSError):
            descriptor, draft = tempfile.mkstemp(dir=self._path.parent, prefix=self._path.name)
            try:
                with open(descriptor, "w", encoding="utf-8") as file:
                    json.dump(entries, file, indent=2)
                os.replace(draft, self._path)
            finally:
                Path(draft).unlink(missing_ok=True)

    def _entries(self) -> dict[str, Any]:
        with contextlib.suppress(OSError, ValueError, RecursionError):
            if self._path and _is_owner_only(self._path):
                entries = json.loads(self._path.read_bytes())
                if isinstance(entries, dict):
                    return entries
        return {}


def _is_owner_only(path: Path) -> bool:
    """Keys in a file that others could read or write are not used."""
    status = path.stat()
    return status.st_uid == os.getuid() and not status.st_mode & (stat.S_IRWXG | stat.S_IRWXO)
