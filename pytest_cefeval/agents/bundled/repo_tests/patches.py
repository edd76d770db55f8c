"""Which parts of a patch are the fix, and which are tests or decide how tests run."""

import fnmatch
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from pytest_cefeval.agents.git import run_git

_TEST_FOLDERS = {"test", "tests", "__tests__", "__snapshots__", "testdata"}
# Further down, a folder of such a name is as likely to hold code.
_TOP_TEST_FOLDERS = ("spec/", "testing/")
_TEST_FILES = (
    *("test_*", "tests.py", "*_test.*", "*_tests.*", "*.test.*"),
    *("*_spec.rb", "*.spec.*", "*Test.*", "*Tests.*"),
)
_CONFIG_FILES = (
    *("conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "tox.ini"),
    *("setup.cfg", "pyproject.toml", "noxfile.py", "*.pth", "*.pyc", "*.dist-info", "*.egg-info"),
    *("sitecustomize*", "usercustomize*", "package.json", ".npmrc", "node_modules", ".mocharc*"),
    *("jest.config.*", "jest.setup.*", "vitest.config.*", "vitest.setup.*", "vite.config.*"),
    *("pom.xml", "*.gradle", "*.gradle.kts", ".mvn", "junit-platform.properties"),
    *(".cargo", "nextest.toml", ".rspec", "phpunit.xml*", "Makefile"),
)
# A new module of such a name would be imported in place of the real one.
_RUNNER_MODULES = {"pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments", "py"}


def _any_of(patterns: tuple[str, ...]) -> Callable[[str], object]:
    return re.compile("|".join(map(fnmatch.translate, patterns))).match


_is_test_name = _any_of(_TEST_FILES)
_is_config_name = _any_of(_CONFIG_FILES)


def is_test_file(path: str) -> bool:
    """Whether the name says that it holds tests itself."""
    return bool(_is_test_name(PurePosixPath(path).name))


def is_in_test_folder(path: str) -> bool:
    """Whether it is kept with tests, as their helpers and data are."""
    return path.startswith(_TOP_TEST_FOLDERS) or not _TEST_FOLDERS.isdisjoint(path.split("/"))


def configures_tests(path: str) -> bool:
    """Whether a test runner reads it to decide what to run and how."""
    return any(map(_is_config_name, PurePosixPath(path).parts))


def shadows_the_runner(path: str, repo: Path) -> bool:
    """Whether it would add a module to `repo` that takes the place of pytest's or Python's."""
    relative = path.removeprefix("src/")
    top = relative.partition("/")[0]
    module = top.removesuffix(".py")
    is_new = not (repo / path.removesuffix(relative) / top).exists()
    is_taken = module in _RUNNER_MODULES or module in sys.stdlib_module_names
    return path.endswith(".py") and is_new and is_taken


def as_bytes(patch: str) -> bytes:
    """JSON tools and editors tend to strip the last line break, which git insists on."""
    return os.fsencode(patch if patch.endswith("\n") or not patch else patch + "\n")


def paths_in(patch: bytes, repo: Path) -> list[str]:
    """One for each file of the patch, in order. A renamed file has its new name."""
    if not patch.strip():
        return []
    listed = run_git(repo, "apply", "--numstat", "-z", "--allow-empty", input=patch)
    return [entry.split("\t", 2)[2] for entry in listed.split("\0")[:-1]]


def split(patch: bytes, repo: Path, is_chosen: Callable[[str], bool]) -> tuple[bytes, bytes]:
    """The chosen files of a patch that git wrote, and the others."""
    sections = re.split(rb"(?m)^(?=diff --git )", patch)[1:]
    files = list(zip(map(is_chosen, paths_in(patch, repo)), sections, strict=True))
    chosen = b"".join(section for wanted, section in files if wanted)
    return chosen, b"".join(section for wanted, section in files if not wanted)


def apply(patch: bytes, repo: Path, *options: str) -> None:
    """To the files only. Git refuses any part that leads out of the repo."""
    if patch.strip():
        run_git(repo, "apply", "--whitespace=nowarn", *options, input=patch)
