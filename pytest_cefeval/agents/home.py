"""A HOME for one cell, so that programs find a place to write and nothing of other cells."""

import contextlib
import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

# Where version managers keep the toolchains that their programs on PATH stand for.
_TOOLCHAINS = (
    *(".rustup", ".asdf", ".tool-versions", ".volta", ".local/lib"),
    *(".local/share/mise/installs", ".config/mise"),
)
_XDG_VARIABLES = tuple(f"XDG_{kind}_HOME" for kind in ("CONFIG", "CACHE", "DATA", "STATE"))


class Home:
    """`home` and `tmp` in a folder of the cell, with links to what the user's HOME lends."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "home"
        self.temporary = folder / "tmp"
        self.path.mkdir(parents=True)
        self.temporary.mkdir()
        # What the links lead to, for the sandbox to allow.
        self.readable: list[Path] = []
        self.writable: list[Path] = []
        self._logins: dict[Path, Path] = {}
        for name in _TOOLCHAINS:
            self.lend(Path.home() / name)

    def environment(self, environment: Mapping[str, str], *without: str) -> dict[str, str]:
        """`environment`, pointed at this HOME and `without` variables that point elsewhere."""
        dropped = (*_XDG_VARIABLES, *without)
        kept = {name: value for name, value in environment.items() if name not in dropped}
        return kept | {"HOME": str(self.path), "TMPDIR": str(self.temporary)}

    def place(self, name: str) -> Path:
        """A path in this HOME, with its folder made."""
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        return self.path / name

    def lend(
        self,
        source: Path,
        name: str | None = None,
        *,
        writable: bool = False,
        with_links: bool = False,
    ) -> None:
        """Links to `source` as `name`, or else at the place that it has in the user's HOME.

        `with_links` also lends what the links in that folder lead to.
        """
        if not os.path.exists(source):
            return
        if with_links:
            self.readable += filter(Path.is_symlink, source.rglob("*"))
        (self.writable if writable else self.readable).append(source)
        if name is None and Path.home() in source.parents:
            name = str(source.relative_to(Path.home()))
        if name is not None and not os.path.lexists(self.path / name):
            self.place(name).symlink_to(source)

    def copy(self, source: Path, name: str) -> None:
        """For a file of settings, which the program may then rewrite."""
        if source.is_file():
            shutil.copy(source, self.place(name))

    def share_login(self, source: Path, name: str) -> None:
        """A renewed token makes the old one worthless, so it has to reach the user's JSON file."""
        if source.is_file():
            self.lend(source, name, writable=True)
            self._logins[self.path / name] = source.resolve()

    def keep_logins(self) -> None:
        """For a program that renews its login by putting a new file in place of the link."""
        for place, source in self._logins.items():
            with contextlib.suppress(OSError, ValueError):
                if is_own_file(place) and place.stat().st_mtime_ns >= source.stat().st_mtime_ns:
                    renewed = place.read_bytes()
                    if json.loads(renewed):
                        source.write_bytes(renewed)


def is_own_file(path: Path) -> bool:
    """Whether this is a plain file that no link leads away from, which an agent could have set."""
    return os.path.isfile(path) and path.resolve() == path
