"""Files that a case's input names, as in `{"image": {"$file": "images/a.png"}}`.

When a case is read, each such object gains the file's `sha256`. That makes the file part of the
case's content, and names its copy in the store.
"""

import hashlib
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from pydantic_core import to_json

from pytest_cefeval.cases import Case
from pytest_cefeval.errors import InputError, Problems
from pytest_cefeval.store.protocol import is_key

MARK = "$file"
MAX_FILE_BYTES = 256 * 2**20
_SHA256 = re.compile(r"[0-9a-f]{64}")
_DATASETS_OWN = re.compile(r"header\.json|cases|cases/[^/]+\.json", re.IGNORECASE)


class NamedFile(NamedTuple):
    # Relative to the dataset's folder.
    path: str
    sha256: str


def may_name_files(encoded: bytes) -> bool:
    """A quick look at JSON, which spares most cases the walk."""
    return b'"$file"' in encoded


def _replaced(value: Any, replace: Callable[[dict[str, Any]], Any]) -> Any:
    if isinstance(value, list):
        return [_replaced(each, replace) for each in value]
    if not isinstance(value, dict):
        return value
    if MARK in value:
        return replace(value)
    return {key: _replaced(each, replace) for key, each in value.items()}


def with_files_as(input: Any, replace: Callable[[NamedFile], Any]) -> Any:
    """A copy of a case's input, with something else in the place of each file that it names."""

    def checked(found: dict[str, Any]) -> Any:
        path, digest = found[MARK], found.get("sha256")
        # A stored case may come from anyone, and its path is written to.
        is_sound = isinstance(path, str) and _is_inside(path) and _SHA256.fullmatch(str(digest))
        return replace(NamedFile(path, str(digest))) if is_sound else found

    return _replaced(input, checked)


def as_typed(input: Any) -> Any:
    """The input as its author writes it, with no hashes."""
    return with_files_as(input, lambda named: {MARK: named.path})


def named_files(cases: Iterable[Case]) -> list[NamedFile]:
    """Each once."""
    found: list[NamedFile] = []
    for case in cases:
        if may_name_files(to_json(case.input)):
            with_files_as(case.input, found.append)
    return list(dict.fromkeys(found))


def _is_inside(path: str) -> bool:
    return bool(is_key(path)) and not _DATASETS_OWN.fullmatch(path)


def hash_of(path: Path) -> str | None:
    """None if there is no such file."""
    if not path.is_file():
        return None
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class LocalFiles:
    """The files below one folder that cases have named."""

    def __init__(self, folder: Path) -> None:
        self.folder = Path(os.path.abspath(folder))
        self._hashes: dict[str, str] = {}

    def hashed(self, input: Any) -> Any:
        """The input with each file's hash. Raises ValueError for a file that cannot be used."""
        return _replaced(input, self._hashed)

    def _hashed(self, found: dict[str, Any]) -> dict[str, str] | None:
        if found.keys() - {MARK, "sha256"} or not isinstance(found[MARK], str | None):
            raise ValueError(f'{MARK!r} stands alone, with a path: {{"{MARK}": "images/a.png"}}')
        if not (typed := (found[MARK] or "").strip()):
            return None  # An empty cell.
        name = str(PurePosixPath(typed.replace("\\", "/")))
        if name not in self._hashes:
            self._hashes[name] = self._hash(name)
        return {MARK: name, "sha256": self._hashes[name]}

    def _hash(self, name: str) -> str:
        path = self.folder / name
        if not _is_inside(name):
            raise ValueError(
                f"the file {name[:200]!r} must be named by a relative path below {self.folder}, "
                "and be neither hidden nor a case or header"
            )
        try:
            if path.stat().st_size > MAX_FILE_BYTES:
                raise ValueError(
                    f"the file {name!r} is over the limit of {MAX_FILE_BYTES >> 20} MiB"
                )
            if (digest := hash_of(path)) is None:
                raise ValueError(f"{name!r} is not a file")
        except OSError as error:
            raise ValueError(
                f"the file {name[:200]!r} cannot be read in {self.folder}: {error.strerror}"
            ) from None
        return digest

    def path_of(self, named: NamedFile) -> Path | None:
        """None unless the file here had that content when it was read."""
        return self.folder / named.path if self._hashes.get(named.path) == named.sha256 else None

    def read(self, named: NamedFile) -> bytes:
        path = self.folder / named.path
        data = path.read_bytes() if path.is_file() else None
        if data is None or hashlib.sha256(data).hexdigest() != named.sha256:
            raise InputError(f"{path} has changed since its case was read; try again")
        return data


def files_to_write(
    folder: Path, cases: Iterable[Case], may_replace: Callable[[str], bool]
) -> list[NamedFile]:
    """Those that the folder lacks. `may_replace` takes the hash of a file that is in the way."""
    problems = Problems()
    wanted: dict[str, NamedFile] = {}
    lacking = []
    for named in named_files(cases):
        path = folder / named.path
        if wanted.setdefault(named.path, named) != named:
            problems.append(f"{path}: the cases name two different files by this path; rename one")
        elif (held := hash_of(path)) != named.sha256:
            lacking.append(named)
            if held and not may_replace(held):
                problems.append(f"{path} holds something else; --force writes over it")
    problems.raise_if_any()
    return lacking


def write_file(path: Path, data: bytes) -> None:
    """In one step, so that a kill leaves no half a file, and a link is replaced, not followed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        unfinished.write_bytes(data)
        unfinished.replace(path)
    except BaseException:
        unfinished.unlink(missing_ok=True)
        raise
