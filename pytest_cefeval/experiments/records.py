"""What an experiment stores: one record per run, and its meta."""

import functools
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, with_config
from pydantic.alias_generators import to_camel

from pytest_cefeval.experiments.tolerance import read_tolerantly
from pytest_cefeval.scoring.score import Score

RunStatus = Literal["completed", "failed", "timeout"]
CellRow = dict[str, float | int | bool | str | None]


def _stored_name(name: str) -> str:
    return "pass" if name == "passed" else to_camel(name)


def _is_none(value: object) -> bool:
    return value is None


@dataclass(slots=True)
class RunMetrics:
    """None means not reported, which is not the same as zero."""

    duration_ms: float | None = None
    tokens: int | float | None = None
    steps: int | float | None = None
    cost: float | None = None
    judge_cost: Annotated[float | None, Field(exclude_if=_is_none)] = None


# A dataclass, not a model: a run keeps 100,000 of these in memory.
@with_config(alias_generator=_stored_name)
@dataclass(slots=True, kw_only=True)
class RunRecord:
    """One case or agent cell, run once."""

    case_id: str
    case_rev: int | None = None
    case_sha256: str | None = None
    repeat: int = 1
    attempt: int = 1
    context: str = ""
    status: RunStatus
    output: Any = None
    error: str | None = None
    passed: bool | None = None
    scores: list[Score] = field(default_factory=list)
    metrics: RunMetrics = field(default_factory=RunMetrics)
    started_at: str | None = None
    finished_at: str | None = None
    # Suites only: the cell's row in results.jsonl.
    cell: Annotated[CellRow | None, Field(exclude_if=_is_none)] = None
    # Set when the run failed through a fault of ours or of the task, not of the agent.
    fault: Annotated[str | None, Field(exclude_if=_is_none)] = None
    # Never stored. Set in a brief whose missed scores no longer hold their whole values.
    misses_cut: Annotated[bool, Field(exclude=True)] = False

    @property
    def spent(self) -> float:
        return (self.metrics.cost or 0) + (self.metrics.judge_cost or 0)

    def encode(self) -> bytes:
        return _record_adapter().dump_json(self, by_alias=True)

    @staticmethod
    def decode(data: bytes) -> "RunRecord":
        return read_tolerantly(_record_adapter().validate_json, data)


@functools.cache
def _record_adapter() -> TypeAdapter[RunRecord]:
    return TypeAdapter(RunRecord)


class Stored(BaseModel):
    """Keys are camelCase, and those written by other tools survive a rewrite."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        extra="allow",
        defer_build=True,
    )


class FieldSummary(Stored):
    passed: int = 0
    failed: int = 0
    not_applicable: int = 0
    rate: float | None = None


class Summary(Stored):
    runs: int = 0
    passed: int = 0
    failed: int = 0
    unscored: int = 0
    errors: int = 0
    breaches: int = 0
    pass_rate: float | None = None
    pass_rate_interval: tuple[float, float] | None = None
    fields: dict[str, FieldSummary] = {}
    cases: int = 0
    # Both are among the errors.
    timeouts: int = 0
    faults: int = 0
    latency_p50_ms: float | None = None
    latency_p95_ms: float | None = None
    latency_max_ms: float | None = None
    # Totals are None where no run reported the figure.
    total_tokens: int | float | None = None
    total_steps: int | float | None = None
    total_cost: float | None = None
    runs_without_cost: int = 0
    judge_cost: float | None = None
    superseded_runs: int = 0
    superseded_cost: float | None = None
    # With repeats, for k = the fewest judged runs that any repeated case has.
    k: int | None = None
    pass_at_k: float | None = None
    pass_all_k: float | None = None
    flaky: list[str] = []
    # Suites only.
    composite: float | None = None
    composite_interval: tuple[float, float] | None = None


class Experiment(Stored):
    """`meta.json`. For a suite, `workflow_id` is the task and `dataset` the suite."""

    id: str
    kind: Literal["dataset", "suite"] = "dataset"
    # Other tools may leave it to the key.
    workflow_id: str = ""
    dataset: str
    dataset_version: int | None = None
    workflow_version: str | None = None
    live: bool = True
    result_fields: Any = None
    repeats: int = 1
    attempt: int = 1
    created_at: str = ""
    finished_at: str | None = None
    # "running", "completed", "interrupted" or "partial"; other tools may write others.
    status: str = "running"
    summary: Summary | None = None
    planned_runs: int | None = None
    # The `cef_case` test function that was the workflow, if one was.
    subject: str | None = None
    # Local cases that ran in place of the version's, and the version's cases that did not run.
    drafts: list[str] = []
    omitted: list[str] = []
    # What must be the same for a resume.
    settings: dict[str, Any] = {}
    git_commit: str | None = None
    tool_versions: dict[str, str] = {}
    rescored_from: str | None = None
    # The baseline that its reports were written against.
    compared_with: str | None = None

    @staticmethod
    def decode(data: bytes) -> "Experiment":
        return read_tolerantly(Experiment.model_validate_json, data)
