"""The summary in an experiment's meta."""

from pydantic import BaseModel, ConfigDict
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
