"""Which cases, and which of their scores, two experiments can be compared on."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from pytest_cefeval.analysis.difference import Pair
from pytest_cefeval.analysis.runs import (
    ACCURACY,
    ScoreId,
    Scoresheet,
    by_case,
    is_measured,
    natural,
    outcome,
    pass_reading,
)
from pytest_cefeval.analysis.sequential import evidence
from pytest_cefeval.results.records import Results, RunRecord
from pytest_cefeval.scoring.values import equal


@dataclass
class Pairing:
    """Two experiments' cases, sorted by whether they can be compared."""

    added: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    edited: list[str] = field(default_factory=list)
    # In both datasets, but one side has no run of it.
    not_run: list[str] = field(default_factory=list)
    # Each side's runs of the cases that are the same on both.
    old: dict[str, list[RunRecord]] = field(default_factory=dict)
    new: dict[str, list[RunRecord]] = field(default_factory=dict)


def pair_cases(baseline: Results, candidate: Results) -> Pairing:
    """Every list is in the natural order of case ids."""
    pairing = Pairing()
    before, after = by_case(evidence(baseline)), by_case(evidence(candidate))
    for case_id in sorted(before.keys() | after.keys(), key=natural):
        old, new = before.get(case_id), after.get(case_id)
        if old is None:
            (pairing.not_run if case_id in baseline.cases else pairing.added).append(case_id)
        elif new is None:
            (pairing.not_run if case_id in candidate.cases else pairing.removed).append(case_id)
        elif same_content(baseline, candidate, old[0], new[0]):
            pairing.old[case_id] = old
            pairing.new[case_id] = new
        else:
            pairing.edited.append(case_id)
    return pairing


def same_content(baseline: Results, candidate: Results, old: RunRecord, new: RunRecord) -> bool:
    """Whether a run of each side was given the same case or fixture."""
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


def pair_measures(
    old: Sequence[RunRecord], new: Sequence[RunRecord], sheet: Scoresheet
) -> dict[ScoreId, Pair]:
    """One case's accuracy and numeric scores, where both sides have them."""
    before, after = sheet.readings(old), sheet.readings(new)
    pairs = {each: Pair.of(before[each], after[each]) for each in before if each in after}
    counted = _judged_alike(old, new, sheet)
    was, now = (
        pass_reading(runs, [_passed(run, counted, sheet) for run in runs]) for runs in (old, new)
    )
    if was and now:
        pairs[ACCURACY] = Pair.of(was, now)
    return pairs


def _judged_alike(
    old: Sequence[RunRecord], new: Sequence[RunRecord], sheet: Scoresheet
) -> set[ScoreId] | None:
    """The scores that both sides judged, or None if no score is to be left out."""
    was, now = (
        {
            (score.scorer, score.key)
            for run in filter(is_measured, runs)
            for score in sheet.scores(run)
            if score.passed is not None
        }
        for runs in (old, new)
    )
    # A side whose every run errored judged nothing, and still fails against the other's verdict.
    if was == now or not all(any(map(is_measured, runs)) for runs in (old, new)):
        return None
    return was & now


def _passed(run: RunRecord, counted: set[ScoreId] | None, sheet: Scoresheet) -> bool | None:
    if counted is None or not is_measured(run):
        return outcome(run)
    own = {s.passed for s in sheet.scores(run) if (s.scorer, s.key) in counted} - {None}
    return all(own) if own else None


def pair_verdicts(pairing: Pairing, sheet: Scoresheet) -> dict[ScoreId, list[tuple[float, float]]]:
    """For each score with a verdict, its pass rate on each side in every case that has both."""
    pairs = defaultdict(list)
    for case_id, old in pairing.old.items():
        was, now = _verdicts(old, sheet), _verdicts(pairing.new[case_id], sheet)
        for each in was.keys() & now.keys():
            pairs[each].append((sum(was[each]) / len(was[each]), sum(now[each]) / len(now[each])))
    return pairs


def _verdicts(runs: Sequence[RunRecord], sheet: Scoresheet) -> dict[ScoreId, list[bool]]:
    verdicts: dict[ScoreId, list[bool]] = {}
    for run in runs:
        for score in sheet.scores(run):
            if score.passed is not None:
                verdicts.setdefault((score.scorer, score.key), []).append(score.passed)
    return verdicts
