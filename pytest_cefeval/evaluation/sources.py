"""From what the user typed to the dataset that it means. Reads no case."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pytest_cefeval.datasets.local import FILE_SUFFIXES, dataset_name, find_datasets
from pytest_cefeval.datasets.repository import stored_datasets
from pytest_cefeval.errors import InputError
from pytest_cefeval.evaluation.setting import Setting
from pytest_cefeval.names import name_problem, suggestion


@dataclass(frozen=True)
class Source:
    workflow_id: str
    name: str
    # None if the dataset is only in the store.
    path: Path | None


class Sources:
    def __init__(self, setting: Setting) -> None:
        self._setting, self._project = setting, setting.project

    @cached_property
    def folders(self) -> dict[str, Path]:
        """The datasets folder of each workflow that is in question."""
        options, configured = self._setting.options, self._project.config.workflows
        ids = [options.workflow_id] if options.workflow_id or not configured else list(configured)
        workflows = [self._project.workflow(each) for each in ids]
        return {
            workflow_id: _absolute(options.datasets_folder or self._project.root / config.datasets)
            for workflow_id, config in workflows
        }

    @cached_property
    def local(self) -> list[Source]:
        return [
            Source(workflow_id, name, path)
            for workflow_id, folder in self.folders.items()
            for name, path in find_datasets(folder).items()
        ]

    @cached_property
    def _stored(self) -> list[Source]:
        return [
            Source(workflow_id, name, None)
            for workflow_id in self.folders
            for name in stored_datasets(self._setting.opened, workflow_id)
        ]

    def all(self) -> list[Source]:
        if found := self.local or self._stored:
            return found
        raise InputError(f"there are no datasets in {self._places()}{self._migration_hint()}")

    def find(
        self, typed: str | Path, workflow_id: str | None = None, *, ask_store: bool = True
    ) -> Source:
        """By name, or else by path from the current folder or the project's."""
        if workflow_id is not None:
            self._project.workflow(workflow_id)
        if named := [source for source in self.local if source.name == typed]:
            return self._only(named, workflow_id)
        for path in (_absolute(Path(typed)), _absolute(self._project.root / typed)):
            # A bare name may also be a Python package's, as in `triage/`.
            if path.is_file() or (path / "cases").is_dir() or (path.is_dir() and "/" in str(typed)):
                return self._at(path, workflow_id)
        if isinstance(typed, Path) or "/" in typed or typed.lower().endswith(FILE_SUFFIXES):
            raise InputError(f"{typed}: no such dataset file or folder")
        stored = self._stored if ask_store else []
        if named := [source for source in stored if source.name == typed]:
            return self._only(named, workflow_id)
        hint = suggestion(typed, [source.name for source in (*self.local, *stored)])
        hint = hint or (self._migration_hint() if ask_store else "")
        raise InputError(f"no dataset {typed!r} in {self._places()}{hint}")

    def _at(self, path: Path, workflow_id: str | None) -> Source:
        if path.name == "cases" and not (path / "cases").is_dir():
            path = path.parent
        if listed := [source for source in self.local if source.path == path]:
            return self._only(listed, workflow_id)
        name = dataset_name(path)
        if problem := name_problem("dataset name", name):
            raise InputError(f"{path}: {problem}")
        return self._only([Source(each, name, path) for each in self.folders], workflow_id)

    @staticmethod
    def _only(sources: list[Source], workflow_id: str | None) -> Source:
        chosen = [source for source in sources if workflow_id in (None, source.workflow_id)]
        if len(chosen) != 1:
            workflows = ", ".join(source.workflow_id for source in sources)
            raise InputError(
                f"which workflow is to run {sources[0].name!r}? "
                f"Name one of {workflows} with --cef-workflow"
            )
        return chosen[0]

    def _migration_hint(self) -> str:
        from pytest_cefeval.datasets.migration import migration_hint

        return migration_hint(self._setting.opened.store)

    def _places(self) -> str:
        folders = dict.fromkeys(map(str, self.folders.values()))
        return f"{', '.join(folders)} or the store {self._setting.opened.location}"


def _absolute(path: Path) -> Path:
    """As pytest spells paths: `..` folded, links kept."""
    return Path(os.path.abspath(path))
