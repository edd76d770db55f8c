"""Whether a candidate beats its baseline by more than noise, case by case, and a series' trend."""

import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from pydantic import ConfigDict, TypeAdapter
from pydantic.alias_generators import to_camel

from pytest_cefeval.analysis.statistics import (
    ALPHA,
    NEGLIGIBLE,
    Interval,
    mean,
    paired_test,
    percentile,
    reported,
)
from pytest_cefeval.analysis.summary import (
    ScoreId,
    by_case,
    case_composites,
    headline_score,
    outcome,
    score_names,
    summary_of,
)
from pytest_cefeval.errors import InputError
from pytest_cefeval.results.records import Results, RunRecord
from pytest_cefeval.scoring.score import LIMIT_SCORER
from pytest_cefeval.scoring.values import equal


class Pair(NamedTuple):
    """One case's mean score on each side."""

    baseline: float
    candidate: float


@dataclass
class Pairing:
    added: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    edited: list[str] = field(default_factory=list)
    # In both datasets, but one side has no run of it.
    not_run: list[str] = field(default_factory=list)
    # Run on both sides, with no score that both judged.
    unjudged: list[str] = field(default_factory=list)
    cases: dict[str, Pair] = field(default_factory=dict)
    # For each score, one pair for every case in which both sides judged it.
    scores: dict[ScoreId, list[Pair]] = field(default_factory=dict)
    # Every run of the cases that are the same on both sides.
    baseline_runs: list[RunRecord] = field(default_factory=list)
    candidate_runs: list[RunRecord] = field(default_factory=list)


def pair_cases(baseline: Results, candidate: Results) -> Pairing:
    pairing = Pairing()
    before, after = by_case(baseline.runs), by_case(candidate.runs)
    is_suite = candidate.is_suite
    composites = [case_composites(side.runs if is_suite else ()) for side in (baseline, candidate)]
    for case_id in sorted(before.keys() | after.keys()):
        old, new = before.get(case_id), after.get(case_id)
        if old is None:
            (pairing.not_run if case_id in baseline.cases else pairing.added).append(case_id)
        elif new is None:
            (pairing.not_run if case_id in candidate.cases else pairing.removed).append(case_id)
        elif not _same_content(baseline, candidate, old[0], new[0]):
            pairing.edited.append(case_id)
        else:
            pairing.baseline_runs += old
            pairing.candidate_runs += new
            shared = _pair_scores(old, new, pairing.scores)
            if is_suite:
                was, now = (side.get(case_id) for side in composites)
            else:
                was, now = _pass_rate(old, shared), _pass_rate(new, shared)
            if was is None or now is None:
                pairing.unjudged.append(case_id)
            else:
                pairing.cases[case_id] = Pair(was, now)
    return pairing


def _same_content(baseline: Results, candidate: Results, old: RunRecord, new: RunRecord) -> bool:
    if old.case_sha256 is not None and old.case_sha256 == new.case_sha256:
        return True
    was, now = baseline.cases.get(old.case_id), candidate.cases.get(new.case_id)
    if was is not None and now is not None:
        return equal(was.to_json(), now.to_json())
    if old.case_sha256 is not None and new.case_sha256 is not None:
        return False
    # Other tools record no hash, and revisions are write-once.
    first, second = baseline.meta, candidate.meta
    if (first.workflow_id, first.dataset) != (second.workflow_id, second.dataset):
        return False
    if old.case_rev is not None and new.case_rev is not None:
        return old.case_rev == new.case_rev
    is_draft = old.case_id in first.drafts or old.case_id in second.drafts
    return first.dataset_version == second.dataset_version and not is_draft


def _judged(runs: Sequence[RunRecord]) -> dict[ScoreId, list[bool]]:
    judged: dict[ScoreId, list[bool]] = {}
    for run in runs:
        for score in run.scores:
            if score.passed is not None and score.scorer != LIMIT_SCORER:
                judged.setdefault((score.scorer, score.key), []).append(score.passed)
    return judged


def _pair_scores(
    old: Sequence[RunRecord], new: Sequence[RunRecord], into: dict[ScoreId, list[Pair]]
) -> set[ScoreId] | None:
    """Adds the case to `into`. Returns the scores that both sides judged, or None for all."""
    was, now = _judged(old), _judged(new)
    shared = was.keys() & now.keys()
    for each in shared:
        pair = Pair(sum(was[each]) / len(was[each]), sum(now[each]) / len(now[each]))
        into.setdefault(each, []).append(pair)
    if len(shared) == len(was) == len(now):
        return None
    # A side whose every run errored judged nothing, and still fails against the other's verdict.
    only_errors = any(all(run.status != "completed" for run in side) for side in (old, new))
    return None if only_errors else shared


def _pass_rate(runs: Sequence[RunRecord], counted: set[ScoreId] | None) -> float | None:
    verdicts = []
    for run in runs:
        if counted is None or run.status != "completed":
            passed = outcome(run)
        else:
            own = {s.passed for s in run.scores if (s.scorer, s.key) in counted} - {None}
            passed = all(own) if own else None
        if passed is not None:
            verdicts.append(passed)
    return sum(verdicts) / len(verdicts) if verdicts else None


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


def compare_series(series: Sequence[Results]) -> Comparison:
    """The last against the first. Of three or more, also each against the one before it."""
    overall = compare_results(series[0], series[-1])
    if len(series) < 3:
        return overall
    steps = [None, *itertools.starmap(compare_results, itertools.pairwise(series))]
    return dataclasses.replace(overall, trend=list(map(_point, series, steps)))


def _point(results: Results, step: Comparison | None) -> TrendPoint:
    meta = results.meta
    score, interval = headline_score(meta, summary_of(results))
    return TrendPoint(
        id=meta.id,
        workflow_version=meta.workflow_version,
        created_at=meta.created_at,
        score=score,
        interval=interval,
        delta=step.delta if step else None,
        p_value=step.p_value if step else None,
        verdict=step.verdict if step else None,
    )
