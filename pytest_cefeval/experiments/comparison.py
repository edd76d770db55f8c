"""Whether a candidate beats its baseline by more than noise."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import ConfigDict, TypeAdapter
from pydantic.alias_generators import to_camel

from pytest_cefeval.errors import InputError
from pytest_cefeval.experiments.outcomes import score_names
from pytest_cefeval.experiments.pairing import Pair, pair_cases
from pytest_cefeval.experiments.records import RunRecord
from pytest_cefeval.experiments.results import Results
from pytest_cefeval.experiments.statistics import (
    ALPHA,
    NEGLIGIBLE,
    Interval,
    mean,
    paired_test,
    percentile,
    reported,
)

Verdict = Literal["better", "worse", "inconclusive"]


@dataclass(frozen=True)
class Change:
    """None where a side reported nothing."""

    baseline: float | None
    candidate: float | None
    delta: float | None


@dataclass(frozen=True)
class DatasetDiff:
    added: list[str]
    removed: list[str]
    edited: list[str]


@dataclass(frozen=True)
class TrendPoint:
    """An experiment's own score, and its paired verdict against the one before it."""

    id: str
    workflow_version: str | None
    created_at: str
    score: float | None
    interval: Interval | None
    delta: float | None
    p_value: float | None
    verdict: Verdict | None


@dataclass(frozen=True, kw_only=True)
class Comparison:
    __pydantic_config__ = ConfigDict(alias_generator=to_camel)

    baseline_id: str
    candidate_id: str
    measure: Literal["accuracy", "composite"]
    compared_on: int
    dataset_diff: DatasetDiff
    # The same on both sides, but not compared: one side did not run it, or none judged it alike.
    not_run: list[str]
    unjudged: list[str]
    # Largest change first.
    regressed: list[str]
    fixed: list[str]
    # Over the compared cases only. These and the statistics are None if there are none.
    baseline_score: float | None
    candidate_score: float | None
    delta: float | None
    delta_interval: Interval | None
    p_value: float | None
    test: Literal["mcnemar", "sign-flip"]
    verdict: Verdict
    fields: dict[str, Change]
    metrics: dict[str, Change]
    # What should make a reader wary of the verdict.
    warnings: list[str]
    # Every experiment in order, when three or more were compared.
    trend: list[TrendPoint] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        adapter = TypeAdapter(Comparison)
        return dict(adapter.dump_python(self, mode="json", by_alias=True))


def compare_results(baseline: Results, candidate: Results) -> Comparison:
    if baseline.meta.kind != candidate.meta.kind:
        raise InputError(
            f"{baseline.meta.id} ran a {baseline.meta.kind} and {candidate.meta.id} a "
            f"{candidate.meta.kind}; they cannot be compared"
        )
    pairing = pair_cases(baseline, candidate)
    pairs = list(pairing.cases.values())
    moves = {case_id: now - was for case_id, (was, now) in pairing.cases.items()}
    largest_first = sorted(
        (case_id for case_id, move in moves.items() if abs(move) > NEGLIGIBLE),
        key=lambda case_id: -round(abs(moves[case_id]), 9),
    )
    paired = paired_test(list(moves.values())) if moves else None
    verdict: Verdict = "inconclusive"
    if paired and paired.p_value < ALPHA:
        verdict = "better" if paired.delta > 0 else "worse"
    overall = _mean_change(pairs)
    before, after = _usage(pairing.baseline_runs), _usage(pairing.candidate_runs)
    return Comparison(
        baseline_id=baseline.meta.id,
        candidate_id=candidate.meta.id,
        measure="composite" if candidate.is_suite else "accuracy",
        compared_on=len(pairs),
        dataset_diff=DatasetDiff(pairing.added, pairing.removed, pairing.edited),
        not_run=pairing.not_run,
        unjudged=pairing.unjudged,
        regressed=[case_id for case_id in largest_first if moves[case_id] < 0],
        fixed=[case_id for case_id in largest_first if moves[case_id] > 0],
        baseline_score=overall.baseline,
        candidate_score=overall.candidate,
        delta=paired.delta if paired else None,
        delta_interval=paired.interval if paired else None,
        p_value=paired.p_value if paired else None,
        test="mcnemar" if {s for pair in pairs for s in pair} <= {0, 1} else "sign-flip",
        verdict=verdict,
        fields={
            name: _mean_change(pairing.scores[each])
            for each, name in score_names(pairing.scores).items()
        },
        metrics={name: _change(before[name], after[name]) for name in after},
        warnings=_warnings(baseline, candidate),
    )


def _change(was: float | None, now: float | None) -> Change:
    return Change(was, now, None if was is None or now is None else now - was)


def _mean_change(pairs: Sequence[Pair]) -> Change:
    return _change(mean([was for was, _ in pairs]), mean([now for _, now in pairs]))


def _usage(runs: Sequence[RunRecord]) -> dict[str, float | None]:
    """Per run, so that sides with different repeats compare."""
    durations = sorted(reported([run.metrics.duration_ms for run in runs]))
    return {
        "latencyP50Ms": percentile(durations, 0.5),
        "latencyP95Ms": percentile(durations, 0.95),
        "tokensPerRun": mean(reported([run.metrics.tokens for run in runs])),
        "costPerRun": mean(reported([run.metrics.cost for run in runs])),
        "errorRate": mean([run.status != "completed" for run in runs]),
    }


def _warnings(baseline: Results, candidate: Results) -> list[str]:
    old, new = baseline.meta, candidate.meta
    warnings = []
    if (old.id, old.created_at) == (new.id, new.created_at):
        warnings.append("the baseline and the candidate are the same experiment")
    if old.dataset != new.dataset:
        warnings.append(f"the baseline ran {old.dataset}, not {new.dataset}")
    if old.status != "completed":
        warnings.append(f"the baseline is {old.status}, not completed")
    if baseline.unreadable:
        warnings.append(f"{len(baseline.unreadable)} of the baseline's records could not be read")
    if old.settings.get("weights") != new.settings.get("weights"):
        warnings.append("the two suites weigh their metrics differently")
    return warnings
