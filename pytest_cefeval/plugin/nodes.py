"""Datasets and suites in pytest's tree. Each item's id is a real file and a name."""

import enum
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

import pluggy
import pytest

from pytest_cefeval.commands.plan import Plan
from pytest_cefeval.commands.variants import Variant
from pytest_cefeval.errors import CefError
from pytest_cefeval.results.keys import RunId
from pytest_cefeval.runner.eval import Eval
from pytest_cefeval.text import printable


class Form(enum.IntEnum):
    """In the order in which they run, after the ordinary tests."""

    # A `cef_case` function: the body is the workflow.
    BODY = 1
    # A `cef_run` function: the body adds assertions.
    ASSERTIONS = 2
    # A case or cell by itself.
    PLAIN = 3


@dataclass(slots=True, eq=False)
class RunSpec:
    """Which run an item reports, and in which form."""

    plan: Plan
    run_id: RunId
    variant: Variant
    form: Form
    # The function's name with its other parameters: the name of its score, or of its experiment.
    function: str = ""
    # These are filled in once the selection is final.
    eval: Eval | None = None
    group: str = ""

    def __repr__(self) -> str:
        return f"<case {self.run_id.case_id}, repeat {self.run_id.repeat}>"


SPEC = pytest.StashKey[RunSpec]()


def usage_error(error: CefError) -> pytest.UsageError:
    """As pytest takes it, to print it and exit with 4."""
    return pytest.UsageError(printable(str(error)))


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
    """A dataset in one file, or a suite."""


class EvalFolder(Evals, pytest.Directory):
    """A dataset that is a folder of cases."""


class StoredCases(Evals):
    """Cases that have no file of their own, and so are filed under the project's config."""


class CaseFile(pytest.File):
    """Only there to be its items' parent: collecting each of 10,000 files would take seconds."""

    def collect(self) -> NoReturn:
        raise NotImplementedError("its dataset collects its items")


class EvalItem(pytest.Item):
    """Waits for its run's record, and reports it."""

    def __init__(self, *, spec: RunSpec, evals: Evals, line: int, **kw: Any) -> None:
        super().__init__(**kw)
        self.stash[SPEC] = spec
        self.evals = evals
        self._line = line - 1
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
