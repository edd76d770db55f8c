"""Whether the command line could be about evals, judged without importing anything."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from pytest_cefeval.flags import FLAGS

if TYPE_CHECKING:
    from pytest_cefeval.agents.tasks import TaskRegistry

# `cefeval` has imported this package already, which pytest would warn of for each module.
QUIET = "-Wignore:Module already imported so cannot be rewritten; pytest_cefeval"
# What a bare --cef-dataset stands for.
ALL = "*"
# A file of these is a dataset in any project of ours. Other plugins collect JSON and YAML too.
TABLE_SUFFIXES = (".jsonl", ".ndjson", ".csv", ".tsv", ".xlsx", ".parquet")
SHARED_SUFFIXES = (".json", ".yaml", ".yml")
_SAY_HOW_TO_RUN = ("cef_target", "cef_expect", "cef_input", "cef_columns")
_TAKE_A_VALUE = {"--cef-dataset", *(f"--cef-{flag.name}" for flag in FLAGS if flag.metavar)}
_COLLECT_IS_ON = re.compile(rb"\bcollect\s*=\s*true")
_MARKED = re.compile(rb"\bcef_(?:dataset|suite|run|case)\b")


class Host:
    """What passes between the `cefeval` command and its pytest run, which gets it as a plugin."""

    def __init__(self, tasks: "TaskRegistry | None" = None) -> None:
        self.tasks = tasks
        self.results: dict[str, object] | None = None


def host_of(config: pytest.Config) -> Host:
    """An empty one, if pytest was not started by `cefeval`."""
    plugins = config.invocation_params.plugins or ()
    return next((plugin for plugin in plugins if isinstance(plugin, Host)), Host())


def has_marked_tests(path: Path) -> bool:
    """Whether it is a Python file that mentions one of our marks or fixtures."""
    return path.suffix == ".py" and path.is_file() and bool(_MARKED.search(path.read_bytes()))


def _suffix(path: Path) -> str:
    return os.path.splitext(path.name.lower().removesuffix(".gz"))[1]


def _is_item_file(path: Path) -> bool:
    return path.suffix == ".py" or (path.suffix == ".json" and path.parent.name == "cases")


def _is_elsewhere(path: Path, here: Path) -> bool:
    return os.path.exists(path) and not Path(os.path.normpath(path)).is_relative_to(here)


def respelled(config: pytest.Config) -> list[str] | None:
    """The arguments as `--cef-x=PATH`, if a path elsewhere has led pytest away from the project.

    pytest picks its root and its own config before it knows our options, and so takes a value in
    a separate word for a test path.
    """
    here, words = config.invocation_params.dir, list[str]()
    for word in map(str, config.invocation_params.args):
        if words and words[-1] in _TAKE_A_VALUE and _is_elsewhere(here / word, here):
            words[-1] += f"={word}"
        else:
            words.append(word)
    if len(words) == len(config.invocation_params.args):
        return None
    if config.inipath is None:
        return words
    in_a_project = any((folder / "pyproject.toml").is_file() for folder in (here, *here.parents))
    return words if in_a_project and not here.is_relative_to(config.inipath.parent) else None


class Arguments:
    """The paths, datasets and suites on the command line."""

    def __init__(self, config: pytest.Config) -> None:
        self._folder = config.invocation_params.dir
        typed = config.option.cef_dataset or []
        # An IDE puts node ids after the user's own arguments, where a bare option swallows one.
        swallowed = [each for each in typed if "::" in each or _is_item_file(Path(each))]
        given = config.args if config.args_source is pytest.Config.ArgsSource.ARGS else []
        self.paths: list[str] = [*swallowed, *given]
        self.datasets: list[str] = [each for each in typed if each not in swallowed]
        self.suites: list[str] = config.option.cef_suite or []
        self.has_options = any(
            value is not None for key, value in vars(config.option).items() if key[:4] == "cef_"
        )
        self._says_how_to_run = any(vars(config.option).get(key) for key in _SAY_HOW_TO_RUN)
        self.names_items = any("::" in each for each in self.paths)
        self.files = {self.path_of(each) for each in self.paths}
        self.test_files = {path for path in self.files if has_marked_tests(path)}
        self.starts = [*sorted(self.files)[:1], self._folder]
        self.may_hold_evals = bool(
            self.has_options
            or self.test_files
            or any(self._may_be_data(path) for path in self.files)
            or self._lists_evals()
        )

    def path_of(self, argument: str) -> Path:
        """The file or folder of a path argument or a node id."""
        return Path(os.path.normpath(self._folder / argument.partition("::")[0]))

    def means_dataset(self, file: Path) -> bool:
        """Whether a path argument is a dataset, even if the project does not list it as one."""
        if _suffix(file) not in SHARED_SUFFIXES:
            return _suffix(file) in TABLE_SUFFIXES
        if self.datasets:
            return file in map(self.path_of, self.datasets)
        return self._says_how_to_run

    @staticmethod
    def _may_be_data(path: Path) -> bool:
        return (
            _suffix(path) in (*TABLE_SUFFIXES, *SHARED_SUFFIXES, ".toml")
            or path.name == "cases"
            or (path / "cases").is_dir()
        )

    def _lists_evals(self) -> bool:
        for folder in {each for start in self.starts for each in (start, *start.parents)}:
            if os.path.isfile(path := folder / "pyproject.toml"):
                text = path.read_bytes()
                if b"cefeval" in text and _COLLECT_IS_ON.search(text):
                    return True
        return False
