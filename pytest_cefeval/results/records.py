"""What an experiment stores: one record for each run, and its meta."""

import functools
import json
import operator
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError, with_config
from pydantic.alias_generators import to_camel
from pydantic_core import from_json, to_json

from pytest_cefeval.cases import Case
from pytest_cefeval.results.summary import Stored, Summary
from pytest_cefeval.scoring.score import Score

T = TypeVar("T")


def read_tolerantly(validate: Callable[[bytes], T], data: bytes) -> T:
    """Takes null for an absent key, and any JSON where text belongs. Nothing else is guessed."""
    try:
        return validate(data)
    except ValidationError as error:
        problems = error.errors()
        if not all(problem["loc"] for problem in problems):
            raise
    document = from_json(data)
    for problem in problems:
        *path, key = problem["loc"]
        holder = _descend(document, path)
        if isinstance(holder, dict) and key in holder:
            if holder[key] is None:
                del holder[key]
            elif problem["type"] == "string_type" and not isinstance(holder[key], str):
                holder[key] = to_json(holder[key]).decode()
    return validate(to_json(document))


def _descend(value: Any, path: list[int | str]) -> Any:
    try:
        for step in path:
            value = value[step]
    except (LookupError, TypeError):  # The path names a branch of a union, not a key.
        return None
    return value


RunStatus = Literal["completed", "failed", "timeout"]
CellRow = dict[str, float | int | bool | str | None]
# The fault that a record has between its call and its scoring.
NOT_SCORED = "it was stopped before it was scored"


def _stored_name(name: str) -> str:
    return "pass" if name == "passed" else to_camel(name)


def _our_status(status: object) -> object:
    return "failed" if status == "error" else status  # as `cef eval` spells it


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
    _: KW_ONLY
    # What this experiment paid for the run, where that is not `cost` plus `judge_cost`: those
    # include reused calls, and are None if a single call has no price.
    paid_cost: Annotated[float | None, Field(exclude_if=_is_none)] = None
    # Model calls, the judge's included, that were answered from another experiment's trace.
    reused_calls: Annotated[int | None, Field(exclude_if=_is_none)] = None
    # Model calls made meanwhile on threads that belong to no run. They are not this run's.
    stray_calls: Annotated[int | None, Field(exclude_if=_is_none)] = None
    stray_cost: Annotated[float | None, Field(exclude_if=_is_none)] = None

    @property
    def paid(self) -> float | None:
        """The US dollars known to have been really spent; None if no cost is known."""
        return _sum_known(self.paid_by_run, self.stray_cost)

    @property
    def paid_by_run(self) -> float | None:
        """The same, without stray calls."""
        return _sum_known(self.cost, self.judge_cost) if self.paid_cost is None else self.paid_cost

    def forget_spending(self) -> None:
        """For a copy in another experiment, which has paid for none of it."""
        self.cost = self.judge_cost = self.paid_cost = self.stray_cost = None
        self.reused_calls = self.stray_calls = None


def _sum_known(first: float | None, second: float | None) -> float | None:
    return second if first is None else first + (second or 0)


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
    status: Annotated[RunStatus, BeforeValidator(_our_status)]
    output: Any = None
    error: str | None = None
    passed: bool | None = None
    scores: list[Score] = field(default_factory=list)
    metrics: RunMetrics = field(default_factory=RunMetrics)
    started_at: str | None = None
    finished_at: str | None = None
    # Suites only: the cell's row in results.jsonl.
    cell: Annotated[CellRow | None, Field(exclude_if=_is_none)] = None
    # Why the run could not be measured, for a reason that says nothing about the target.
    fault: Annotated[str | None, Field(exclude_if=_is_none)] = None
    # Whether a secret was taken out of the stored output.
    redacted: Annotated[bool, Field(exclude_if=operator.not_)] = False
    # Never stored. Set in a brief whose missed scores no longer hold their whole values.
    misses_cut: Annotated[bool, Field(exclude=True)] = False

    @property
    def awaits_scoring(self) -> bool:
        """Whether it has an output that a resume is to score, with no new call."""
        return self.status == "completed" and self.fault is not None

    @property
    def spent(self) -> float:
        """What the call and its scoring are known to have cost."""
        return self.metrics.paid or 0

    def encode(self) -> bytes:
        """As it is stored."""
        return _record_adapter().dump_json(self, by_alias=True)

    @staticmethod
    def decode(data: bytes) -> "RunRecord":
        """From what is stored, by us or by another tool."""
        return read_tolerantly(_record_adapter().validate_json, data)


@functools.cache
def _record_adapter() -> TypeAdapter[RunRecord]:
    return TypeAdapter(RunRecord)


class Identity(NamedTuple):
    """What an experiment ran. Those of one identity can stand in for one another as baselines."""

    name: str
    function: str | None
    # The variant, as JSON text.
    params: str

    @classmethod
    def of(cls, name: str, function: str | None, params: Mapping[str, Any]) -> "Identity":
        """The order of the parameters does not matter."""
        return cls(name, function, json.dumps(dict(params), sort_keys=True))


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
    # The variant.
    params: dict[str, Any] = {}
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
    # The experiment or file whose recorded replies answered model calls.
    reused_from: str | None = None
    # Whether a resume went on although the code had changed.
    mixed: bool = False
    # Whether rubrics were left unjudged, on request.
    no_judge: bool = False
    note: str | None = None
    # With --cef-stop-early: the seed of the order, the margin, and what was settled.
    stopping: dict[str, Any] | None = None
    # Never stored. On the leader that `run_experiment` returns: a row for each variant, best first.
    leaderboard: Annotated[list[dict[str, Any]], Field(exclude=True)] = []

    @property
    def identity(self) -> Identity:
        """The dataset or suite, the test function and the variant."""
        return Identity.of(self.dataset, self.subject, self.params)

    @staticmethod
    def decode(data: bytes) -> "Experiment":
        """From what is stored, by us or by another tool."""
        return read_tolerantly(Experiment.model_validate_json, data)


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
