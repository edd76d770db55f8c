"""Deciding, as runs finish, that a verdict is settled and the other cases need not be paid for.

Cases are weighed in their seeded order and never as they finish, since slow cases are no random
sample. `comparison` and `ranking` later reach the same verdicts from the stored records.
"""

import copy
import itertools
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pytest_cefeval.analysis.comparison import overall_verdict, tested_measures
from pytest_cefeval.analysis.difference import Pair
from pytest_cefeval.analysis.pairing import pair_measures, same_content
from pytest_cefeval.analysis.ranking import pairs_among, ranked_measures
from pytest_cefeval.analysis.runs import (
    UNIT_SCALE,
    ScoreId,
    Scoresheet,
    by_case,
    is_measured,
)
from pytest_cefeval.analysis.sequential import (
    EARLY_SHARE,
    Stopping,
    Verdict,
    Wager,
    evidence,
    seeded_order,
)
from pytest_cefeval.analysis.statistics import ALPHA
from pytest_cefeval.cases import Case
from pytest_cefeval.names import counted
from pytest_cefeval.results.records import Experiment, Results, RunRecord

__all__ = ["Stopper", "seeded_order", "why_not_stoppable"]

# Runs in flight at the stop are paid for too, so how far they may be ahead of the evidence starts
# small and grows with it.
_FEWEST_AHEAD = 32
_AHEAD_SHARE = 0.1

# One case's runs, by experiment id.
_Runs = Mapping[str, Sequence[RunRecord]]
# The experiments that a case has settled, each with its verdict and whom that is against.
_Settled = dict[str, tuple[Verdict, str | None]]


def why_not_stoppable(
    metas: Sequence[Experiment],
    cases: Mapping[str, Case],
    baselines: Mapping[str, Results],
    *,
    margin: float,
    sharded: bool = False,
) -> str | None:
    """Why a `Stopper` with these arguments could never settle anything; None if it could."""
    if not 0 < margin < 1:
        return f"the margin must be between 0 and 1, such as 0.03, not {margin:g}"
    if sharded:
        return "a shard sees only its own cases, so it cannot tell when the verdict is settled"
    if any(meta.kind == "suite" for meta in metas):
        return "it is for datasets; a suite has too few fixtures to leave any out"
    if not all(meta.id in baselines for meta in metas):
        if len(metas) > 1:
            return None
        return (
            f"{metas[0].dataset} has no baseline and only one variant, so there is no verdict to "
            "settle; name a baseline with --cef-baseline, or variants with --cef-param"
        )
    for baseline in (baselines[meta.id] for meta in metas):
        name = baseline.meta.id
        if baseline.meta.status != "completed":
            return f"the baseline {name} is {baseline.meta.status}; resume it to complete it"
        runs = evidence(baseline)
        shared = Scoresheet.of((r for r in runs if r.case_id in cases and is_measured(r)), cases)
        if not shared.ids:
            return f"the baseline {name} scored none of these cases"
        for (_, key), scale in Scoresheet.of(runs, cases).scales.items():
            if scale != UNIT_SCALE:
                return (
                    f"it needs scores from 0 to 1, and in the baseline {name} {key} reaches "
                    f"{scale.low or scale.high:g}"
                )
    return None


class _Duel:
    """The evidence on one measure between two sides."""

    def __init__(self, margin: float) -> None:
        self._better = Wager(0)
        self._worse = Wager(0)
        self._not_much_worse = Wager(-margin)
        self._not_much_better = Wager(-margin)

    def add(self, pair: Pair) -> None:
        # Each claim has the faults counted against it.
        self._better.add(pair.least)
        self._not_much_worse.add(pair.least)
        self._worse.add(-pair.most)
        self._not_much_better.add(-pair.most)

    def reversed(self) -> "_Duel":
        """The same evidence, with the sides swapped."""
        other = copy.copy(self)
        other._better, other._worse = self._worse, self._better
        other._not_much_better, other._not_much_worse = self._not_much_worse, self._not_much_better
        return other

    def holds_up(self, tests: int) -> bool:
        """Whether the candidate is shown to be worse by no more than the margin."""
        return _is_won(self._not_much_worse, tests)

    def verdict(self, tests: int) -> Verdict:
        if _is_won(self._worse, tests):
            return "worse"
        if _is_won(self._better, tests):
            return "better"
        if self.holds_up(tests) and _is_won(self._not_much_better, tests):
            return "equivalent"
        return "inconclusive"


def _is_won(wager: Wager, tests: int) -> bool:
    return wager.p_value() < ALPHA * EARLY_SHARE / tests


class _AgainstBaseline:
    """One variant against its baseline, on accuracy and every numeric score."""

    def __init__(self, candidate: Results, baseline: Results, margin: float) -> None:
        self._candidate = candidate
        self._baseline = baseline
        self._old = by_case(evidence(baseline))
        self._old_sheet = Scoresheet.of(evidence(baseline), candidate.cases)
        self._new_sheet = Scoresheet.of((), candidate.cases)
        self._duels: dict[ScoreId, _Duel] = defaultdict(lambda: _Duel(margin))

    def weigh(self, case_id: str, runs: _Runs) -> _Settled:
        own_id = self._candidate.meta.id
        old, new = self._old.get(case_id), runs.get(own_id)
        if not new:
            return {}
        self._new_sheet.learn(new)
        sheet = self._new_sheet.shared_with(self._old_sheet)
        if any(scale != UNIT_SCALE for scale in sheet.scales.values()):
            return {}
        if not old or not same_content(self._baseline, self._candidate, old[0], new[0]):
            return {}
        # The baseline's sheet, as an early error also counts in scores that only later runs show.
        for each, pair in pair_measures(old, new, self._old_sheet).items():
            self._duels[each].add(pair)
        duels = [self._duels[each] for each in tested_measures(self._duels, sheet)]
        verdicts = [duel.verdict(len(duels)) for duel in duels]
        verdict = overall_verdict(verdicts)
        # One score's gain settles nothing while another could still turn out to be a regression.
        if verdict == "better" and not all(duel.holds_up(len(duels)) for duel in duels):
            return {}
        return {} if verdict == "inconclusive" else {own_id: (verdict, self._baseline.meta.id)}


class _Race:
    """Variants against each other. One measure ranks them, and every numeric score is tested."""

    def __init__(self, ids: Sequence[str], cases: Mapping[str, Case], margin: float) -> None:
        self.measure: ScoreId | None = None
        self._pairs = pairs_among(len(ids))
        self._sheet = Scoresheet.of((), cases)
        self._totals: dict[str, dict[ScoreId, float]] = {each: defaultdict(float) for each in ids}
        self._duels: dict[tuple[str, str, ScoreId], _Duel] = defaultdict(lambda: _Duel(margin))
        # Cases wait here until some run has a score, and so shows what the measure is.
        self._unweighed: list[_Runs] = []

    def weigh(self, case_id: str, runs: _Runs) -> _Settled:
        sheet = self._sheet
        sheet.learn(run for own in runs.values() for run in own)
        self._unweighed.append(runs)
        if self.measure is None and sheet.ids:
            self.measure = sheet.headline(is_suite=False)
        if self.measure is None or not self._is_bounded(self.measure):
            return {}
        while self._unweighed:
            self._add(self._unweighed.pop())
        return self._settle(ranked_measures(sheet, self.measure))

    def _is_bounded(self, measure: ScoreId) -> bool:
        return self._sheet.scales.get(measure, UNIT_SCALE) == UNIT_SCALE

    def _add(self, runs: _Runs) -> None:
        readings = {name: self._sheet.measures(runs.get(name, ())) for name in self._totals}
        for name, own in readings.items():
            for measure, reading in own.items():
                self._totals[name][measure] += reading.value
        for first, second in itertools.combinations(readings, 2):
            for measure in filter(self._is_bounded, readings[first].keys() & readings[second]):
                pair = Pair.of(readings[first][measure], readings[second][measure])
                self._duels[first, second, measure].add(pair)

    def _settle(self, measures: Sequence[ScoreId]) -> _Settled:
        tests = self._pairs * len(measures)
        leader = max(self._totals, key=lambda name: [self._totals[name][m] for m in measures])

        def duel(first: str, second: str, measure: ScoreId) -> _Duel:
            if not self._is_bounded(measure):
                return _Duel(0)
            if (second, first, measure) in self._duels:
                return self._duels[second, first, measure].reversed()
            return self._duels[first, second, measure]

        def beats(winner: str, loser: str) -> bool:
            main, *others = (duel(winner, loser, each) for each in measures)
            # Another score drops only a variant that cannot turn out to rank well above the winner.
            telling = [main, *others] if main.reversed().holds_up(tests) else [main]
            return any(each.verdict(tests) == "worse" for each in telling)

        # As on the leaderboard, a lead by chance gives way to a real one in another score.
        rivals = [name for name in self._totals if name != leader]
        leader = next((r for r in rivals if beats(r, leader) and not beats(leader, r)), leader)
        beaten = [name for name in self._totals if name != leader and beats(leader, name)]
        settled: _Settled = dict.fromkeys(beaten, ("worse", leader))
        for name in beaten:
            del self._totals[name]
        left = list(self._totals)
        among = (duel(*pair, each) for pair in itertools.combinations(left, 2) for each in measures)
        if all(each.verdict(tests) == "equivalent" for each in among):
            settled |= dict.fromkeys(left, ("better" if len(left) == 1 else "equivalent", None))
        return settled


class _Track:
    """Variants whose runs are weighed together, case by case."""

    def __init__(self, ids: Sequence[str], judge: _AgainstBaseline | _Race) -> None:
        self.running = list(ids)
        self.judge = judge
        self.weighed = 0


class Stopper:
    """Is told of each finished run of a dataset's variants, and says which others are needed.

    If every variant has a baseline, each is judged against its own. Otherwise they race, and
    each is dropped once it is shown to be worse than the leader. It takes no locks.
    """

    def __init__(
        self,
        metas: Sequence[Experiment],
        cases: Mapping[str, Case],
        baselines: Mapping[str, Results],
        *,
        seed: str,
        margin: float = 0.03,
    ) -> None:
        self.order = seeded_order(cases, seed)
        self._places = {case_id: at for at, case_id in enumerate(self.order)}
        self._repeats = {meta.id: meta.repeats for meta in metas}
        ids = list(self._repeats)
        self._tracks: dict[str, _Track] = {}
        if all(each in baselines for each in ids):
            for meta in metas:
                judge = _AgainstBaseline(Results(meta, [], cases), baselines[meta.id], margin)
                self._tracks[meta.id] = _Track([meta.id], judge)
        else:
            self._tracks = dict.fromkeys(ids, _Track(ids, _Race(ids, cases, margin)))
        self._stored = {
            each: Stopping(seed=seed, margin=margin, variants=len(self._tracks[each].running))
            for each in ids
        }
        # By experiment and case: the runs that wait to be weighed, and how many will not come.
        self._waiting: dict[tuple[str, str], list[RunRecord]] = defaultdict(list)
        self._left_out = Counter[tuple[str, str]]()

    def add(self, experiment_id: str, record: RunRecord) -> None:
        """Take one finished and scored run. Each comes once, in any order."""
        self._waiting[experiment_id, record.case_id].append(record)
        self._advance(self._tracks[experiment_id])

    def deselect(self, experiment_id: str, case_id: str) -> None:
        """Leave out a run from the start."""
        self._stored[experiment_id].left_some_out = True
        self.leave_out(experiment_id, case_id)

    def leave_out(self, experiment_id: str, case_id: str) -> None:
        """Stop waiting for one run, which will never come."""
        self._left_out[experiment_id, case_id] += 1
        self._advance(self._tracks[experiment_id])

    def decide(self, experiment_id: str, case_id: str) -> Literal["run", "wait", "skip"]:
        """Whether to start a run now, to ask again when another has finished, or never to."""
        if self.verdict(experiment_id):
            return "skip"
        return "run" if self._places[case_id] < self.reach(experiment_id) else "wait"

    def reach(self, experiment_id: str) -> int:
        """How many cases of `order` the variant may have started."""
        weighed = self._tracks[experiment_id].weighed
        return weighed + max(_FEWEST_AHEAD, int(weighed * _AHEAD_SHARE))

    def verdict(self, experiment_id: str) -> Verdict | None:
        """None until it is settled."""
        return self._stored[experiment_id].verdict

    def reason(self, experiment_id: str) -> str | None:
        """Why the variant's other runs are skipped; None until it is settled."""
        stored = self._stored[experiment_id]
        if stored.verdict is None:
            return None
        against = f" against {stored.against}" if stored.against else ""
        return (
            f"stopped early: {stored.verdict}{against}, settled by {counted(stored.cases, 'case')}"
        )

    @property
    def settled(self) -> bool:
        """Whether no variant needs another run."""
        return all(each.verdict for each in self._stored.values())

    def to_json(self, experiment_id: str) -> dict[str, Any]:
        """The variant's `meta.stopping`."""
        return self._stored[experiment_id].model_dump(mode="json")

    def _advance(self, track: _Track) -> None:
        while track.running and track.weighed < len(self.order):
            case_id = self.order[track.weighed]
            if not all(self._is_whole(each, case_id) for each in track.running):
                return
            runs = {each: self._waiting.pop((each, case_id), []) for each in track.running}
            settled = track.judge.weigh(case_id, runs)
            track.weighed += 1
            for each in runs:
                stored = self._stored[each]
                stored.cases = track.weighed
                stored.last_case = case_id
                stored.left_some_out |= bool(self._left_out[each, case_id])
                if isinstance(track.judge, _Race):
                    stored.measure = track.judge.measure
                if each in settled:
                    stored.verdict, stored.against = settled[each]
                    track.running.remove(each)

    def _is_whole(self, experiment_id: str, case_id: str) -> bool:
        key = (experiment_id, case_id)
        return len(self._waiting[key]) + self._left_out[key] >= self._repeats[experiment_id]
