"""An experiment as summaries, comparisons and reports read it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pytest_cefeval.cases import Case
from pytest_cefeval.experiments.records import Experiment, RunRecord


def run_order(run: RunRecord) -> tuple[int, str]:
    return run.repeat, run.case_id


@dataclass
class Results:
    meta: Experiment
    # Sorted by `run_order`. Long values are clipped; see `brief`.
    runs: list[RunRecord]
    # Empty for a suite.
    cases: Mapping[str, Case] = field(default_factory=dict)
    # Paid for but not counted in the scores: runs that were retried, doubled or cut short.
    superseded: list[RunRecord] = field(default_factory=list)
    # One message for each stored record that could not be read.
    unreadable: list[str] = field(default_factory=list)

    @property
    def is_suite(self) -> bool:
        return self.meta.kind == "suite"
