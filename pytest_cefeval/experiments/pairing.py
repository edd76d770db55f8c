"""Which cases two experiments share, and how each scored on what both sides judged."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pytest_cefeval.experiments.outcomes import ScoreId, by_case, case_composites, outcome
from pytest_cefeval.experiments.records import RunRecord
from pytest_cefeval.experiments.results import Results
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
