"""A suite's cells, rolled up by model and thinking level."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from pytest_cefeval.analysis.runs import COMPOSITE, UNIT_SCALE, Scoresheet, by_case, outcome
from pytest_cefeval.analysis.statistics import (
    Interval,
    mean,
    percentile,
    reported,
    wilson_interval,
)
from pytest_cefeval.results.records import RunRecord

_UNKNOWN = "(unknown)"


@dataclass(frozen=True)
class Standing:
    model: str
    thinking: str
    runs: int
    passed: int
    # The agent's own; faults of ours or of the task are counted apart and are in no mean.
    failures: int
    faults: int
    composite: float | None
    interval: Interval | None
    # The mean composite on each fixture.
    fixtures: dict[str, float]
    # A median, and means per cell. The cost is None if the model is unpriced.
    wall_ms: float | None
    tokens: float | None
    cost: float | None
    contended: bool

    @property
    def name(self) -> str:
        return f"{self.model} ({self.thinking})" if self.thinking else self.model


def leaderboard(runs: Sequence[RunRecord]) -> list[Standing]:
    """Best first. Of equal scores the cheaper leads, and an unpriced model comes last."""
    grouped = defaultdict(list)
    for run in runs:
        row = run.cell or {}
        grouped[str(row.get("model", _UNKNOWN)), str(row.get("thinking") or "")].append(run)
    standings = [_standing(*who, own) for who, own in grouped.items()]
    return sorted(
        standings,
        key=lambda s: (s.composite is None, -(s.composite or 0), s.cost is None, s.cost, s.name),
    )


def _standing(model: str, thinking: str, runs: Sequence[RunRecord]) -> Standing:
    sound = [run for run in runs if run.fault is None]
    sheet = Scoresheet(set(), {COMPOSITE: UNIT_SCALE}, {})
    scores = {key: sheet.readings(own)[COMPOSITE].value for key, own in by_case(sound).items()}
    fixtures = {run.case_id: str((run.cell or {}).get("fixture", run.case_id)) for run in sound}
    return Standing(
        model=model,
        thinking=thinking,
        runs=len(runs),
        passed=sum(outcome(run) is True for run in runs),
        failures=sum(run.status != "completed" for run in sound),
        faults=len(runs) - len(sound),
        composite=mean(list(scores.values())),
        interval=wilson_interval(list(scores.values())),
        fixtures={fixtures[case_id]: score for case_id, score in scores.items()},
        wall_ms=percentile(sorted(reported(run.metrics.duration_ms for run in sound)), 0.5),
        tokens=mean(reported(run.metrics.tokens for run in sound)),
        cost=mean(reported(run.metrics.cost for run in sound)),
        contended=any(run.cell and run.cell.get("contended") for run in runs),
    )
