"""Which datasets, suites, cases and cells the command line asks for."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from pytest_cefeval.commands.plan import Origin, Planner
from pytest_cefeval.errors import Problems
from pytest_cefeval.plugin.arguments import ALL, Arguments

_SUITE_KEY = re.compile(rb"models|contestant")


@dataclass
class Choice:
    """The part of a dataset or suite that is asked for. With none, it is only listed."""

    whole: bool = False
    # (file, name or "") -> the argument that named it.
    parts: dict[tuple[Path, str], str] = field(default_factory=dict)


class Wanted:
    """Sorts the arguments into datasets, suites and what is not ours."""

    def __init__(self, arguments: Arguments, planner: Planner, problems: Problems) -> None:
        self.arguments = arguments
        self.problems = problems
        self._sources = planner.sources
        self._project = planner.setting.project
        self.choices: dict[Origin, Choice] = {}
        # What an option names also brings in the test functions that cover it.
        self.by_option: set[Origin] = set()
        # The path arguments that are not ours.
        self.other_paths: list[str] = []
        self._origins: dict[Path, Origin | None] = {}
        for argument in arguments.paths:
            with problems.gather():
                self._add_argument(argument)
        if not arguments.names_items:
            self._add_options()
        self.asked = bool(
            self.choices
            or arguments.datasets
            or arguments.suites
            or arguments.test_files
            or len(self.other_paths) < len(arguments.paths)
            or (arguments.has_options and not arguments.names_items)
        )
        self.evals_only = bool(arguments.datasets or arguments.suites) and not arguments.paths
        if self._project.config.collect and not (self.evals_only or arguments.names_items):
            self._add_listed()

    def suite_path(self, typed: str) -> Path:
        """The file of a suite, given its name or path."""
        from pytest_cefeval.agents.suite import find_suite

        return self.arguments.path_of(str(find_suite(self._project, typed)))

    def _add_options(self) -> None:
        origins: list[Origin] = []
        for typed in self.arguments.datasets:
            with self.problems.gather():
                origins += self._sources.all() if typed == ALL else [self._sources.find(typed)]
        for typed in self.arguments.suites:
            with self.problems.gather():
                origins.append(self.suite_path(typed))
        self.by_option.update(origins)
        for origin in origins:
            self.choices.setdefault(origin, Choice()).whole = True

    def _add_listed(self) -> None:
        from pytest_cefeval.agents.suite import find_suites

        with self.problems.gather():
            listed: list[Origin] = [*self._sources.local, *find_suites(self._project).values()]
            for origin in listed:
                self.choices.setdefault(origin, Choice())

    def _add_argument(self, argument: str) -> None:
        path, name = self.arguments.path_of(argument), argument.partition("::")[2]
        is_case_file = path.suffix.lower() == ".json" and path.parent.name == "cases"
        origin: Origin | None
        if name and self._project.file and path == self._project.file.path:
            dataset, _, name = name.partition("::")
            origin = self._sources.find(dataset)
        else:
            home = path.parent if is_case_file else path
            if home not in self._origins:
                self._origins[home] = self._origin_at(home)
            origin = self._origins[home]
        if origin is None:
            self.other_paths.append(argument)
        elif name or is_case_file:
            self.choices.setdefault(origin, Choice()).parts[path, name] = argument
        else:
            self.choices.setdefault(origin, Choice()).whole = True

    def _origin_at(self, path: Path) -> Origin | None:
        """None for what may be another plugin's file, or a folder of ordinary tests."""
        if not (self._project.file or self.arguments.has_options) or not path.exists():
            return None
        if path.is_dir():
            folder = path.parent if path.name == "cases" else path
            is_listed = any(source.path == folder for source in self._sources.local)
            has_cases = path.name == "cases" and self.arguments.has_options
            return self._sources.find(folder) if is_listed or has_cases else None
        if self.arguments.means_dataset(path) or any(s.path == path for s in self._sources.local):
            return self._sources.find(path)
        is_suite = path.suffix == ".toml" and path.name != "pyproject.toml"
        return path if is_suite and _SUITE_KEY.search(path.read_bytes()) else None
