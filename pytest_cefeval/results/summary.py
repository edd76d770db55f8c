"""The summary in an experiment's meta."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel


class Stored(BaseModel):
    """Keys are camelCase, and those written by other tools survive a rewrite."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        extra="allow",
        defer_build=True,
    )


# A figure that only some scores have is stored only for those.
_IF_ANY = Field(exclude_if=lambda value: value is None)


class FieldSummary(Stored):
    """One score over all the runs: an expected field's, a scorer's or a rubric's."""

    passed: int = 0
    failed: int = 0
    not_applicable: int = 0
    rate: float | None = None
    # The errors and faults that count against it, in `failed` and in `mean`.
    errors: Annotated[int, Field(exclude_if=lambda count: not count)] = 0
    # Of a numeric score.
    mean: Annotated[float | None, _IF_ANY] = None
    interval: Annotated[tuple[float, float] | None, _IF_ANY] = None
    # Of a field with a confusion table: the unweighted means over its labels.
    macro_precision: Annotated[float | None, _IF_ANY] = None
    macro_recall: Annotated[float | None, _IF_ANY] = None
    macro_f1: Annotated[float | None, _IF_ANY] = None


class TagSummary(Stored):
    """The cases that have one tag. `passed` and `failed` count their runs."""

    cases: int = 0
    passed: int = 0
    failed: int = 0
    rate: float | None = None
    # By numeric score.
    means: Annotated[dict[str, float], Field(exclude_if=lambda means: not means)] = {}


class Summary(Stored):
    """An experiment's figures. All count runs, but for `cases` and `flaky`."""

    runs: int = 0
    passed: int = 0
    failed: int = 0
    unscored: int = 0
    errors: int = 0
    breaches: int = 0
    pass_rate: float | None = None
    pass_rate_interval: tuple[float, float] | None = None
    fields: dict[str, FieldSummary] = {}
    tags: dict[str, TagSummary] = {}
    # The user's own figures over all the runs, and why any of them is None.
    metrics: dict[str, float | None] = {}
    metric_errors: dict[str, str] = {}
    cases: int = 0
    # Both are among the errors.
    timeouts: int = 0
    faults: int = 0
    # The commonest reasons, each with its number of runs.
    fault_reasons: dict[str, int] = {}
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
    # All that was really spent: with the judge and superseded runs, without reused calls.
    paid_cost: float | None = None
    reused_calls: int = 0
    # Model calls from threads that belong to no run. They are in the paid cost only.
    stray_calls: int = 0
    stray_cost: float | None = None
    # After an early stop: the runs not made, and what they would have cost at the mean.
    saved_runs: int = 0
    saved_cost: float | None = None
    # With repeats, for k = the fewest judged runs that any repeated case has.
    k: int | None = None
    pass_at_k: float | None = None
    pass_all_k: float | None = None
    flaky: list[str] = []
    # Suites only.
    composite: float | None = None
    composite_interval: tuple[float, float] | None = None
