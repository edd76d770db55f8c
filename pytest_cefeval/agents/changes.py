"""What an agent changed in its workdir, stored so that the cell can be graded again."""

import base64
import contextlib
import os
import stat
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pytest_cefeval.agents.scratch import remove
from pytest_cefeval.redaction import redact_json
from pytest_cefeval.text import MAX_OUTPUT_BYTES

# By relative path. No program can set a ctime, so no change goes unnoticed.
Stamps = dict[str, tuple[int, ...]]


def stamps(folder: Path) -> Stamps:
    """Enough about everything in `folder` to tell later whether it has changed."""
    found: Stamps = {}
    waiting = [""]
    while waiting:
        parent = waiting.pop()
        with contextlib.suppress(OSError), os.scandir(folder / parent) as entries:
            for entry in entries:
                name, about = parent + entry.name, entry.stat(follow_symlinks=False)
                if stat.S_ISDIR(about.st_mode):
                    found[name] = (about.st_mode,)
                    waiting.append(name + "/")
                else:
                    found[name] = (about.st_mode, about.st_size, about.st_ctime_ns, about.st_ino)
    return found


def changed(before: Stamps, after: Stamps) -> list[str]:
    """The paths that are new or different, each after its folder."""
    return sorted(name for name, stamp in after.items() if before.get(name) != stamp)


def capture(folder: Path, before: Stamps) -> dict[str, Any] | None:
    """The changes as JSON values. None if they are too large, unreadable, or hold a secret."""
    after = stamps(folder)
    entries, room = {}, MAX_OUTPUT_BYTES
    for name in changed(before, after):
        mode, path = after[name][0], folder / name
        content = os.fsencode(os.readlink(path)) if stat.S_ISLNK(mode) else b""
        if stat.S_ISREG(mode):
            room -= after[name][1]
            if room < 0 or not os.access(path, os.R_OK):
                return None
            content = path.read_bytes()
        if any(redact_json(text) != text for text in _texts(content)):
            return None
        entries[name] = [mode, base64.b64encode(content).decode()]
    return {"removed": sorted(before.keys() - after.keys()), "entries": entries}


def _texts(content: bytes) -> Iterator[str]:
    yield content.decode(errors="replace")
    # Git compresses each new object by itself.
    with contextlib.suppress(zlib.error):
        yield zlib.decompressobj().decompress(content, MAX_OUTPUT_BYTES).decode(errors="replace")


def restore(folder: Path, changes: dict[str, Any]) -> None:
    """Makes the captured changes in a `folder` that was prepared in the same way."""
    for name in reversed(changes["removed"]):
        remove(_inside(folder, name))
    for name, (mode, encoded) in changes["entries"].items():
        path, content = _inside(folder, name), base64.b64decode(encoded)
        if stat.S_ISDIR(mode) and path.is_dir() and not path.is_symlink():
            continue
        remove(path)
        if stat.S_ISDIR(mode):
            path.mkdir()
        elif stat.S_ISLNK(mode):
            path.symlink_to(os.fsdecode(content))
        elif stat.S_ISREG(mode):
            path.write_bytes(content)
            path.chmod(mode & 0o777)


def _inside(folder: Path, name: str) -> Path:
    """A store may be shared, so what it holds is not trusted to stay in the folder."""
    path = folder / name
    if path.name == ".." or not path.parent.resolve().is_relative_to(folder):
        raise ValueError(f"{name!r} is outside the workdir")
    return path
