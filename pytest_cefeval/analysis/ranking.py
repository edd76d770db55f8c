"""The leaderboard: a dataset's variants, or a suite's contestants, each against the leader."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pytest_cefeval.analysis.comparison import overall_verdict, require_one_kind
from pytest_cefeval.analysis.difference import Difference, Method, Pair, difference
from pytest_cefeval.analysis.pairing import same_content
from pytest_cefeval.analysis.runs import (
    ACCURACY,
    UNIT_SCALE,
    Reading,
    ScoreId,
    Scoresheet,
    contestant_of,
    is_measured,
    natural,
    score_names,
    state,
    unit_of,
)
from pytest_cefeval.analysis.sequential import SETTLED, Stopping, Verdict, evidence, stopping_of
from pytest_cefeval.analysis.statistics import Interval, mean, percentile, reported, total
from pytest_cefeval.analysis.summary import estimate
from pytest_cefeval.cases import Case
from pytest_cefeval.results.records import Experiment, Results, RunRecord
from pytest_cefeval.text import preview


@dataclass(kw_only=True)
class Standing:
    """One variant's or contestant's row."""

    name: str
    experiment: str
    params: dict[str, Any]
    # A suite's name for it; None for a variant.
    contestant: str | None
    score: float | None
    interval: Interval | None
    # The score on each case or fixture.
    scores: dict[str, float]
    records: list[RunRecord]
    # How many of its runs ended in each `State`.
    states: Counter[str]
    # A median, and means for one run. None if not reported, as for an unpriced model.
    latency_ms: float | None
    tokens: float | None
    cost: float | None
    total_cost: float | None
    contended: bool
    # Whether --cef-stop-early gave it up as worse.
    dropped: bool
    # Its score minus that of `against`: the leader, or whichever led when it was dropped.
    difference: Difference | None = None
    # The same for each numeric score other than the one that ranks them.
    other_scores: dict[str, Difference] = field(default_factory=dict)
    against: str | None = None

    @property
    def verdict(self) -> Verdict | None:
        """Over all the scores, as in a comparison. None for the leader."""
        if self.against is None:
            return None
        tested = [self.difference, *self.other_scores.values()]
        return overall_verdict([each.verdict if each else "inconclusive" for each in tested])

    def to_json(self) -> dict[str, Any]:
        """One item of `leaderboard` in `--cef-json`."""
        versus = self.difference
        return {
            "name": self.name,
            "experiment": self.experiment,
            "params": self.params,
            "score": self.score,
            "interval": self.interval,
            "cost": self.cost,
            "verdict": self.verdict,
            "delta": versus and versus.delta,
            "deltaInterval": versus and versus.interval,
            "pValue": versus and versus.p_value,
            "moreCases": versus and versus.more_cases,
            "otherScores": {
                name: {"delta": each.delta, "pValue": each.p_value, "verdict": each.verdict}
                for name, each in self.other_scores.items()
            },
            "dropped": self.dropped,
            "totalCost": self.total_cost,
            "latencyP50Ms": self.latency_ms,
            "tokens": self.tokens,
            "runs": len(self.records),
            "passed": self.states["passed"],
            "failures": self.states["error"] + self.states["timeout"],
            "faults": self.states["fault"],
            **({} if self.contestant is None else {**self.params, "fixtures": self.scores}),
        }


class GridRow(NamedTuple):
    """One case or fixture, with each standing's score on it."""

    unit: str
    scores: list[float | None]

    @property
    def spread(self) -> float:
        """How far the rivals disagree."""
        known = reported(self.scores)
        return round(max(known) - min(known), 9)


@dataclass
class Leaderboard:
    """Rivals ranked on one measure, the best first."""

    measure: str
    numeric: bool
    # What counts once as evidence: "case" or "fixture".
    unit: str
    standings: list[Standing]
    margin: float | None
    cases: Mapping[str, Case]

    @property
    def thrifty(self) -> Standing | None:
        """The cheapest of those with a price that are not shown to be worse than the leader."""
        holding = [
            each
            for each in self.standings
            if each.against is None or (each.difference and each.verdict != "worse")
        ]
        priced = [each for each in holding if each.cost is not None]
        return min(priced, key=lambda each: each.cost or 0, default=None)

    def grid(self) -> list[GridRow]:
        """Every case or fixture; those on which the rivals disagree most come first."""
        units = sorted({unit for each in self.standings for unit in each.scores}, key=natural)
        rows = [GridRow(unit, [each.scores.get(unit) for each in self.standings]) for unit in units]
        return sorted(rows, key=lambda row: -row.spread)

    def to_json(self) -> list[dict[str, Any]]:
        """`leaderboard` in `--cef-json`."""
        return [each.to_json() for each in self.standings]


def variant_name(params: Mapping[str, Any]) -> str:
    """`model=small, prompt=terse`."""
    return ", ".join(
        f"{key}={value if isinstance(value, str) else preview(value)}"
        for key, value in params.items()
    )


def are_rivals(experiments: Sequence[Results]) -> bool:
    """Whether they are different things to choose among, and not one thing's history."""
    identities: list[object] = []
    for each in experiments:
        meta = each.meta
        if each.is_suite:
            identities += {contestant_of(run) for run in each.runs}
        else:
            identities.append((meta.workflow_id, meta.subject, meta.identity.params))
    return len(experiments) > 1 and len(set(identities)) == len(identities) > 1


def pairs_among(rivals: int) -> int:
    """How many tests a leaderboard is corrected for.

    Not one for each trailing rival, but one for every pair: the leader was picked from the same
    data, so any pair might have been the one that is reported.
    """
    return max(1, math.comb(rivals, 2))


def ranked_measures(sheet: Scoresheet, leading: ScoreId) -> list[ScoreId]:
    """The measure that ranks variants, then the numeric scores that break its ties."""
    return [leading, *(each for each in score_names(sheet.scales) if each != leading)]


@dataclass
class _Rival:
    name: str
    results: Results
    records: list[RunRecord]


def rank(experiments: Sequence[Results]) -> Leaderboard:
    """Case by case, so that none leads for having been spared a hard one.

    Numeric scores break ties. Of equals the cheaper leads, and an unpriced one comes last.
    """
    require_one_kind(experiments)
    is_suite = experiments[0].is_suite
    rivals = list(_contestants(experiments) if is_suite else _variants(experiments))
    stoppings = [each for one in experiments if (each := stopping_of(one.meta))]
    race = stoppings[0] if stoppings else Stopping()
    sheet = Scoresheet.of((run for each in experiments for run in each.runs), experiments[0].cases)
    measure = race.measure or sheet.headline(is_suite)
    measures = [measure] if is_suite else ranked_measures(sheet, measure)
    present = {each.meta.id for each in experiments}
    entries = [_Entry(each, sheet, measure, present) for each in rivals]
    yardstick = max(entries, key=_Entry.weight, default=None)
    entries.sort(key=lambda each: each.order(yardstick or each, measures))
    tests = pairs_among(max(len(entries), race.variants)) * len(measures)
    _judge(entries, sheet, measures, tests)
    # A lead by chance in one score gives way to a real one in another.
    have_led = entries[:1]
    while gainers := [e for e in entries if e.standing.verdict == "better" and e not in have_led]:
        have_led.append(gainers[0])
        entries.sort(key=lambda each: each is not have_led[-1])
        _judge(entries, sheet, measures, tests)
    return Leaderboard(
        measure=measure[1],
        numeric=measure != ACCURACY,
        unit="fixture" if is_suite else "case",
        standings=[each.standing for each in entries],
        margin=race.margin if stoppings else None,
        cases=sheet.cases,
    )


def _judge(
    entries: Sequence["_Entry"], sheet: Scoresheet, measures: Sequence[ScoreId], tests: int
) -> None:
    """Set each against the first, or against the one that it was dropped for."""
    by_id = {each.results.meta.id: each for each in entries}
    names = score_names(sheet.ids)
    for entry in entries:
        opponent = by_id.get(entry.dropped_by or "", entries[0])
        is_leader = entry is entries[0]
        method = Method.between(opponent.results.meta, entry.results.meta, tests)
        tested = {
            each: difference(pairs, method, sheet.scales.get(each, UNIT_SCALE))
            for each in measures
            if not is_leader and (pairs := entry.pairs_with(opponent, each))
        }
        entry.standing.against = None if is_leader else opponent.standing.name
        entry.standing.difference = tested.pop(measures[0], None)
        entry.standing.other_scores = {names[each]: found for each, found in tested.items()}


def _variants(experiments: Sequence[Results]) -> Iterator[_Rival]:
    """Each is named by the first of these that tells them all apart."""
    namings: list[Callable[[Experiment], str | None]] = [
        lambda meta: variant_name(meta.params),
        lambda meta: meta.subject,
        lambda meta: meta.workflow_id,
        lambda meta: meta.workflow_version,
    ]
    names = [each.meta.id for each in experiments]
    for naming in reversed(namings):
        tried = [name for each in experiments if (name := naming(each.meta))]
        if len(set(tried)) == len(experiments):
            names = tried
    return (_Rival(name, each, each.runs) for name, each in zip(names, experiments, strict=True))


def _contestants(experiments: Sequence[Results]) -> Iterator[_Rival]:
    grouped = defaultdict(list)
    for at, each in enumerate(experiments):
        for run in each.runs:
            grouped[contestant_of(run), at].append(run)
    uses = Counter(name for name, _ in grouped)
    for (name, at), runs in grouped.items():
        results = experiments[at]
        yield _Rival(name if uses[name] == 1 else f"{name} in {results.meta.id}", results, runs)


class _Entry:
    """A rival's standing, and what it is tested on."""

    def __init__(
        self, rival: _Rival, sheet: Scoresheet, measure: ScoreId, present: Container[str | None]
    ) -> None:
        self.results = rival.results
        meta, runs = rival.results.meta, rival.records
        units = defaultdict(list)
        for run in runs:
            units[unit_of(run)].append(run)
        readings = {unit: sheet.measures(own) for unit, own in units.items()}
        counted = {run.case_id for run in evidence(rival.results)}
        self._evidence: dict[str, tuple[RunRecord, dict[ScoreId, Reading]]] = {
            unit: (own[0], readings[unit])
            for unit, own in units.items()
            if own[0].case_id in counted
        }
        stopping = stopping_of(meta) or Stopping()
        has_lost = meta.status == SETTLED and stopping.variants > 1 and stopping.verdict == "worse"
        # Losing to one variant says nothing of how it stands among others.
        dropped = has_lost and stopping.against in present
        self.dropped_by = stopping.against if dropped else None

        scores = {unit: own[measure].value for unit, own in readings.items() if measure in own}
        score, interval = estimate(meta, scores)
        row = runs[0].cell or {} if runs else {}
        setup: dict[str, Any] = {
            key: row[key] for key in ("contestant", "agent", "model", "thinking") if key in row
        }
        # A fault's time and cost say nothing about the rival.
        sound = [run.metrics for run in runs if run.fault is None]
        # The mean of the others would make a mostly unpriced rival look cheap.
        is_unpriced = any(
            run.metrics.cost is None and (run.metrics.steps or run.metrics.tokens)
            for run in filter(is_measured, runs)
        )
        # A run that timed out has no whole cost, but the calls that it finished were paid for.
        costs = (each.paid_cost if each.cost is None else each.cost for each in sound)
        self.standing = Standing(
            name=rival.name,
            experiment=meta.id,
            params=setup or meta.params,
            contestant=contestant_of(runs[0]) if rival.results.is_suite else None,
            score=score,
            interval=interval,
            scores=scores,
            records=runs,
            states=Counter(map(state, runs)),
            latency_ms=percentile(sorted(reported(each.duration_ms for each in sound)), 0.5),
            tokens=mean(reported(each.tokens for each in sound)),
            cost=None if is_unpriced else mean(reported(costs)),
            total_cost=total(run.metrics.cost for run in runs),
            contended=any(run.cell and run.cell.get("contended") for run in runs),
            dropped=dropped,
        )

    def weight(self) -> tuple[bool, bool, int, float]:
        """Highest for the best of those that ran the most."""
        own = self.standing
        return not own.dropped, own.score is not None, len(self._evidence), own.score or 0

    def order(self, yardstick: "_Entry", measures: Sequence[ScoreId]) -> tuple[Any, ...]:
        own = self.standing
        leads = [
            mean([pair.candidate - pair.baseline for pair in self.pairs_with(yardstick, each)])
            for each in measures
        ]
        if leads[0] is None:
            leads[0] = (own.score or 0) - (yardstick.standing.score or 0)
        merit = own.dropped, own.score is None, [-round(lead or 0, 9) for lead in leads]
        return *merit, -len(self._evidence), own.cost is None, own.cost, natural(own.name)

    def pairs_with(self, opponent: "_Entry", measure: ScoreId) -> list[Pair]:
        pairs = []
        for unit, (run, own) in self._evidence.items():
            other_run, other = opponent._evidence.get(unit, (run, {}))
            is_shared = measure in own and measure in other
            if is_shared and same_content(opponent.results, self.results, other_run, run):
                pairs.append(Pair.of(other[measure], own[measure]))
        return pairs
