"""What an eval item stands for."""

import enum
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pytest

from pytest_cefeval.commands.plan import DatasetPlan
from pytest_cefeval.errors import CefError
from pytest_cefeval.results.keys import RunId
from pytest_cefeval.runner.eval import Eval
from pytest_cefeval.text import printable

if TYPE_CHECKING:
    from pytest_cefeval.agents.suite_eval import SuiteEval


class Form(enum.IntEnum):
    """In the order in which they run, after the ordinary tests."""

    # A `cef_case` function: the body is the workflow.
    BODY = 1
    # A `cef_run` function: the body adds assertions.
    ASSERTIONS = 2
    # A case or cell by itself.
    PLAIN = 3


@dataclass(slots=True, eq=False)
class Work:
    plan: "DatasetPlan | SuiteEval"
    run_id: RunId
    form: Form
    # The rest is filled in once the selection is final.
    subject: Eval | None = None
    # The function's name with its other parameters: the name of its score, or of its experiment.
    function: str = ""
    group: str = ""

    @property
    def tags(self) -> list[str]:
        tags = self.plan.tags if isinstance(self.plan, DatasetPlan) else {}
        return tags.get(self.run_id.case_id, [])

    def __repr__(self) -> str:
        return f"<case {self.run_id.case_id}, repeat {self.run_id.repeat}>"


WORK = pytest.StashKey[Work]()


def most_misses(config: pytest.Config) -> int:
    """How many misses stop the run, by `-x`, `--maxfail` or `--stepwise`; 0 if none do."""
    if config.getoption("stepwise", False):
        return 1 + bool(config.option.stepwise_skip)
    return int(config.option.maxfail or 0)


def usage_error(error: CefError) -> pytest.UsageError:
    return pytest.UsageError(printable(str(error)))
