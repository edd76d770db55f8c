"""What is in flight on this machine, for whoever else runs, or later resumes, the experiment.

A lock per run keeps two live processes from both paying for it; the system drops the locks of a
process that dies. A line per start and end shows which runs a death cut off, so that a target
which kills its own process can be found.
"""

import contextlib
import enum
import fcntl
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from pytest_cefeval.errors import StoreError


class Suspicion(enum.IntEnum):
    NONE = 0
    # In flight when an earlier run was killed, most likely from outside: run it late.
    SLIGHT = 1
    # In flight when a worker of this very run died, or at two deaths: run it alone.
    STRONG = 2
    # The process died while this ran alone.
    PROVEN = 3


# The system's locks belong to a process, so they do not keep two of its own runners apart.
_held_here: dict[int, "Journal"] = {}


class Journal:
    def __init__(self, folder: Path, experiment_prefix: str, session: str) -> None:
        self._path = folder / hashlib.sha256(experiment_prefix.encode()).hexdigest()[:24]
        self._session = session
        try:
            # The one descriptor: closing any other would drop this process's locks.
            self._file = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o666)
        except OSError as error:
            raise StoreError(f"cannot write {self._path}: {error.strerror}") from None

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[None]:
        fcntl.lockf(self._file, fcntl.LOCK_EX, 1, 0)
        try:
            yield
        finally:
            fcntl.lockf(self._file, fcntl.LOCK_UN, 1, 0)

    def try_lock(self, key: str) -> int | None:
        """What to pass to `unlock`, or None if another runner has the run."""
        byte = 1 + int.from_bytes(hashlib.blake2s(key.encode(), digest_size=7).digest())
        if _held_here.setdefault(byte, self) is not self:
            return None
        try:
            fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
        except (BlockingIOError, PermissionError):
            del _held_here[byte]
            return None
        return byte

    def unlock(self, byte: int) -> None:
        if self._file < 0:
            return
        fcntl.lockf(self._file, fcntl.LOCK_UN, 1, byte)
        _held_here.pop(byte, None)

    def started(self, key: str, *, alone: bool) -> None:
        self._append(f"{'!' if alone else '+'}{self._session}", key)

    def ended(self, key: str) -> None:
        self._append("-", key)

    def _append(self, event: str, key: str) -> None:
        try:  # noqa: SIM105 (on the hot path)
            os.write(self._file, f"{event} {key.rpartition('/')[2]}\n".encode())
        except OSError:  # a full disk must not fail a run that the store can still take
            pass

    def suspects(self) -> dict[str, Suspicion]:
        """The runs that started and never ended, by the last part of their keys."""
        text = os.pread(self._file, os.fstat(self._file).st_size, 0).decode(errors="replace")
        found: dict[str, Suspicion] = {}
        for line in text.splitlines():
            event, _, name = line.partition(" ")
            if event == "-":
                found.pop(name, None)
            elif event.startswith("!"):
                found[name] = Suspicion.PROVEN
            elif name in found or event[1:] == self._session:
                found[name] = Suspicion.STRONG
            else:
                found[name] = Suspicion.SLIGHT
        return found

    def close(self, *, completed: bool) -> None:
        # A call that was given up on may still come back, and must not write to a reused number.
        file, self._file = self._file, -1
        os.close(file)
        for byte, holder in _held_here.copy().items():
            if holder is self:
                _held_here.pop(byte, None)
        if completed:
            with contextlib.suppress(OSError):
                self._path.unlink()
