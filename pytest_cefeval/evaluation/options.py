"""What the user asked for, whichever way they asked."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pytest_cefeval.errors import Problems
from pytest_cefeval.workflows.workflow import WorkflowChoice


@dataclass(frozen=True, kw_only=True)
class Options:
    """None means that the config decides."""

    workflow_id: str | None = None
    workflow: WorkflowChoice = field(default_factory=WorkflowChoice)
    # In place of the workflow's `datasets`.
    datasets_folder: Path | None = None
    dataset_version: int | None = None
    expect_columns: Sequence[str] = ()
    repeats: int | None = None
    concurrency: int | None = None
    timeout_ms: int | None = None
    jobs: int | None = None
    keep_repos: bool = False
    experiment_id: str | None = None
    retry_errors: bool = False
    # (I, N), from 1.
    shard: tuple[int, int] | None = None
    baselines: Sequence[str] = ()
    fail_under: float | None = None
    fail_on_regression: bool = False
    max_cost: float | None = None

    def __post_init__(self) -> None:
        counts = ("dataset_version", "repeats", "concurrency", "timeout_ms", "jobs")
        problems = Problems(
            f"{name.replace('_', '-')} must be a whole number of at least 1, not {value!r}"
            for name in counts
            if (value := getattr(self, name)) is not None and (type(value) is not int or value < 1)
        )
        if self.fail_under is not None and not 0 <= self.fail_under <= 1:
            problems.append(
                f"fail-under is a rate from 0 to 1, such as 0.9, not {self.fail_under:g}"
            )
        if self.max_cost is not None and not self.max_cost >= 0:
            problems.append(f"max-cost must be 0 or more, not {self.max_cost:g}")
        if self.shard and not 1 <= self.shard[0] <= self.shard[1]:
            problems.append("shard is I/N, with I from 1 to N")
        for name, given in (("shard", self.shard), ("retry-errors", self.retry_errors)):
            if given and self.experiment_id is None:
                problems.append(f"{name} needs the id of an experiment (--cef-experiment)")
        problems.raise_if_any()
