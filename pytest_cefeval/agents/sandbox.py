"""What a cell's programs may read and write. Whatever no rule names is out of their reach."""

import os
import re
import site
import sys
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_cefeval.agents import landlock
from pytest_cefeval.agents.landlock import Access, Rule

_SYSTEM = (
    *("/bin", "/sbin", "/lib", "/lib32", "/lib64", "/usr", "/opt", "/snap", "/nix", "/gnu"),
    *("/etc", "/etc/resolv.conf", "/var/lib/ca-certificates", "/proc", "/sys"),
)
# Not all of /dev: root could read the disk there.
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "shm")
_ROOTS_SECRETS = (
    *("/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-"),
    *("/etc/ssh", "/etc/ssl/private"),
)
# Kept inside toolchains, or inside folders that look like one.
_SECRETS_IN_HOME = (".cargo/credentials", ".cargo/credentials.toml", ".local", ".docker")
# They name certificates, libraries and toolchains.
_PATH_VARIABLES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT"),
    *("NODE_EXTRA_CA_CERTS", "LD_LIBRARY_PATH", "JAVA_HOME", "GOROOT", "RUSTUP_HOME"),
)
_PROGRAM_FOLDERS = ("bin", "sbin", "shims", "condabin")
_PATH_IN_TEXT = re.compile(r"""(?<![^\s"'=(])/[^\s"';&|<>(),]+""")


def sandbox_problem() -> str | None:
    """Why this machine has no sandbox; None if it has one."""
    if landlock.version() >= landlock.OLDEST_VERSION:
        return None
    return "the sandbox needs Linux 5.19 or later with Landlock switched on, which this is not"


@dataclass(frozen=True)
class Sandbox:
    """A hidden path stays hidden when a folder around it is allowed, but not if it is named."""

    hidden: frozenset[Path]
    # Every folder that holds a hidden path.
    around_hidden: frozenset[Path]
    rules: tuple[Rule, ...] = ()

    @classmethod
    def hiding(cls, paths: Iterable[Path]) -> "Sandbox":
        """Allows the system, Python and the toolchains on PATH, less `paths`, HOME and TMPDIR."""
        home = Path.home()
        always: list[str | Path] = [home, tempfile.gettempdir(), *_ROOTS_SECRETS]
        always += [home / name for name in _SECRETS_IN_HOME]
        private = frozenset(map(_real, paths))
        hidden = private.union(map(_real, always))
        bare = cls(hidden, frozenset(folder for path in hidden for folder in path.parents))
        named = [path for name in _PATH_VARIABLES for path in paths_in(os.environ.get(name, ""))]
        tools = [*_SYSTEM, *named, *_python(private), *bare._toolchains()]
        # A PATH that names HOME or the project does not open it.
        readable = [path for path in map(_real, tools) if path not in hidden]
        # TMPDIR may be /dev/shm, and then holds the other cells.
        devices = [path for name in _DEVICES if _real(path := Path("/dev", name)) not in hidden]
        return bare.allowing("read", readable).allowing("write", devices)

    def allowing(self, access: Access, paths: Iterable[str | Path]) -> "Sandbox":
        """A sandbox that allows this as well."""
        real = dict.fromkeys(map(_real, paths))
        added = [rule for path in real for rule in self._rules(path, access)]
        for packages in (path for path in real if path.name == "node_modules"):
            # Without these, Bun finds no package in it.
            added += [
                (str(packages.parent), "list"),
                (str(packages.with_name("package.json")), "read"),
            ]
        return replace(self, rules=(*self.rules, *added))

    def _rules(self, path: Path, access: Access) -> Iterator[Rule]:
        """Landlock cannot deny, so a folder around a hidden path is allowed entry by entry."""
        if access == "list" or path not in self.around_hidden:
            yield str(path), access
        elif os.path.isdir(path) and os.access(path, os.R_OK):
            yield str(path), "list"
            for entry in path.iterdir():
                if entry not in self.hidden and not entry.is_symlink():
                    yield from self._rules(entry, access)

    def installation(self, program: Path) -> Iterator[Path]:
        """A program's own file, and the package or environment that it was installed with."""
        real = _real(program)
        yield real
        if packages := [folder for folder in real.parents if folder.name == "node_modules"]:
            yield packages[-1]
        elif real.parent.name in _PROGRAM_FOLDERS:
            yield self._toolchain(real.parent)
            # The interpreter of a tool that has a virtual environment to itself.
            if (python := real.with_name("python")).is_symlink():
                yield self._toolchain(_real(python).parent)

    def _toolchain(self, programs: Path) -> Path:
        """A folder of programs with the libraries beside it, unless that would be a lot more."""
        prefix = programs.parent
        is_shared = prefix in self.hidden or prefix in self.around_hidden
        if programs.name in (*_PROGRAM_FOLDERS, ".bin") and not is_shared:
            return prefix
        return programs

    def _toolchains(self) -> Iterator[Path]:
        for folder in dict.fromkeys(map(_real, paths_in(os.environ.get("PATH", "")))):
            if folder in self.hidden or not os.access(folder, os.R_OK) or not folder.is_dir():
                continue
            yield self._toolchain(folder)
            if not folder.is_relative_to("/usr"):
                for link in filter(Path.is_symlink, folder.iterdir()):
                    yield from self.installation(link)


def _python(private: frozenset[Path]) -> Iterator[str | Path]:
    """This interpreter's environment, and what it imports from places that are not private."""
    for prefix in (sys.prefix, sys.base_prefix):
        yield prefix
        # For an environment that was made in the project's own folder, or in HOME.
        yield from (Path(prefix, name) for name in ("bin", "lib", "pyvenv.cfg"))
    elsewhere = paths_in(os.environ.get("PYTHONPATH", ""))
    for folder in site.getsitepackages():
        for file in Path(folder).glob("*.pth"):
            lines = os.fsdecode(file.read_bytes()).splitlines()
            elsewhere += map(Path, filter(os.path.isabs, lines))
    yield from (path for path in map(_real, elsewhere) if private.isdisjoint(path.parents))


def paths_in(variable: str) -> list[Path]:
    """The absolute paths in the value of a variable such as PATH."""
    return [Path(part) for part in variable.split(os.pathsep) if os.path.isabs(part)]


def named_paths(words: Iterable[str]) -> list[Path]:
    """The absolute paths in a command: as words, after `--option=`, or in a line for a shell."""
    texts = (text for word in words for text in (word, *_PATH_IN_TEXT.findall(word)))
    return [Path(text) for text in dict.fromkeys(texts) if os.path.isabs(text)]


def _real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))
