"""A project's datasets by name: those in a datasets folder, and those that its config declares."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pytest_cefeval.config import DatasetConfig, Project
from pytest_cefeval.datasets.local import (
    LocalDataset,
    dataset_name,
    find_datasets,
    load_dataset,
    typed_header,
)


class Catalog:
    """Applies `[tool.cefeval.datasets.<name>]` to finding and loading datasets."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._declared = {
            name: Path(os.path.abspath(project.root / os.path.expanduser(config.path)))
            for name, config in project.config.datasets.items()
            if config.path
        }

    def find(self, folder: Path) -> dict[str, Path]:
        """A declared dataset comes before one of its name in the folder."""
        declared = set(self._declared.values())
        found = find_datasets(folder).items()
        in_folder = {n: path for n, path in found if Path(os.path.abspath(path)) not in declared}
        return in_folder | self._declared

    def name_of(self, path: Path) -> str:
        """The name under which the config declares the path, or else its own."""
        declared = (n for n, each in self._declared.items() if each == Path(os.path.abspath(path)))
        return next(declared, None) or dataset_name(path)

    def has_table(self, name: str) -> bool:
        """Whether the config says anything about that dataset."""
        return name in self._project.config.datasets

    def workflow_of(self, path: Path) -> str | None:
        """The workflow that a folder's header names. It counts only if the config has none."""
        named = (typed_header(path) or {}).get("workflowId") if path.is_dir() else None
        return named if isinstance(named, str) and not self._project.config.workflows else None

    def load(
        self,
        path: Path | Iterable[Any],
        name: str,
        mapping: Mapping[str, Sequence[str]],
        *,
        workflow_id: str | None = None,
        allow_empty: bool = False,
    ) -> LocalDataset:
        """`mapping` holds arguments of `load_dataset`. Each replaces that key of the config."""
        config = self._project.config.datasets.get(name) or DatasetConfig()
        arguments: dict[str, Any] = {
            "expect_columns": config.expect,
            "input_columns": config.input,
            "column_names": config.columns,
            **{key: words for key, words in mapping.items() if words},
        }
        return load_dataset(
            path, **arguments, workflow_id=workflow_id, name=name, allow_empty=allow_empty
        )
