"""Datasets and suites in pytest's tree. Each item's id is a real file and a name."""

import os
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

import pluggy
import pytest

from pytest_cefeval.plugin.work import WORK, Work


def node_path(config: pytest.Config, path: Path) -> str:
    """Unlike pytest's own ids, this leads to the file even if it is outside the root directory."""
    return os.path.relpath(path, config.rootpath)


class Evals(pytest.Collector):
    """A dataset or suite. `fill` makes its items."""

    # The setup and the call of each of its items; set once some are known to run.
    prepare: Callable[[pytest.Item], None]
    perform: Callable[[pytest.Item], None]

    def __init__(self, *, fill: Callable[["Evals"], Iterable[pytest.Item]], **kw: Any) -> None:
        super().__init__(**kw)
        self._fill = fill

    def collect(self) -> Iterable[pytest.Item]:
        return self._fill(self)

    @cached_property
    def hooks(self) -> pluggy.HookRelay:
        """Looked up once, not for each call on each item, which costs a `stat` per case file."""
        return self.ihook


class EvalFile(Evals, pytest.File):
    pass


class EvalFolder(Evals, pytest.Directory):
    pass


class StoredCases(Evals):
    """Cases that have no file of their own, and so are filed under the project's config."""


class CaseFile(pytest.File):
    """Only there to be its items' parent: collecting each of 10,000 files would take seconds."""

    def collect(self) -> NoReturn:
        raise NotImplementedError("its dataset collects its items")


class EvalItem(pytest.Item):
    """Waits for its run's record, and reports it."""

    def __init__(self, *, work: Work, evals: Evals, line: int, **kw: Any) -> None:
        super().__init__(**kw)
        self.stash[WORK], self.evals, self._line = work, evals, line - 1
        self.location = (self.nodeid.partition("::")[0], self._line, self.name)

    @property
    def ihook(self) -> pluggy.HookRelay:
        return self.evals.hooks

    def setup(self) -> None:
        self.evals.prepare(self)

    def runtest(self) -> None:
        self.evals.perform(self)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, self._line, self.name
