"""What a run counts as, for every summary, comparison and report."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable

from pytest_cefeval.experiments.records import RunRecord
from pytest_cefeval.experiments.statistics import reported
from pytest_cefeval.scoring.score import FIELD_SCORER, LIMIT_SCORER
from pytest_cefeval.scoring.verdict import verdict

# A score's scorer and key.
ScoreId = tuple[str, str]


def outcome(run: RunRecord) -> bool | None:
    """None is unscored. Other tools may leave `pass` out of a record."""
    if run.status != "completed":
        return False
    return verdict(run.scores) if run.passed is None else run.passed


def breaches(run: RunRecord) -> list[str]:
    return [s.key for s in run.scores if s.passed is False and s.scorer == LIMIT_SCORER]


def composite(run: RunRecord) -> float | None:
    """A cell's score. An agent that did not finish has 0; a fault says nothing about the agent."""
    if run.fault is not None:
        return None
    if run.status != "completed":
        return 0.0
    value = (run.cell or {}).get("composite")
    return float(value) if isinstance(value, int | float) and reported([value]) else None


def by_case(runs: Iterable[RunRecord]) -> dict[str, list[RunRecord]]:
    grouped = defaultdict(list)
    for run in runs:
        grouped[run.case_id].append(run)
    return dict(grouped)


def case_composites(runs: Iterable[RunRecord]) -> dict[str, float]:
    """Each fixture, model and thinking level, with its reps averaged."""
    graded = defaultdict(list)
    for run in runs:
        if (value := composite(run)) is not None:
            graded[run.case_id].append(value)
    return {case_id: math.fsum(values) / len(values) for case_id, values in graded.items()}


def score_names(ids: Iterable[ScoreId]) -> dict[ScoreId, str]:
    """Fields first, by name. A scorer that shares its key with another gets its kind added."""
    ordered = sorted(set(ids), key=lambda each: (each[0] != FIELD_SCORER, each[1], each[0]))
    uses = Counter(key for _, key in ordered)
    return {
        (scorer, key): key if uses[key] == 1 or scorer == FIELD_SCORER else f"{key} ({scorer})"
        for scorer, key in ordered
    }
