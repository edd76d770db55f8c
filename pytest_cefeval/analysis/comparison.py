"""Whether a candidate beats its baseline by more than noise, case by case, and a series' trend."""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import ConfigDict, TypeAdapter
from pydantic.alias_generators import to_camel

from pytest_cefeval.analysis.difference import (
    Difference,
    Method,
    Pair,
    TestName,
    by_unit,
    difference,
)
from pytest_cefeval.analysis.pairing import Pairing, pair_cases, pair_measures, pair_verdicts
from pytest_cefeval.analysis.runs import (
    ACCURACY,
    UNIT_SCALE,
    ScoreId,
    Scoresheet,
    contestant_of,
    natural,
    score_names,
    state,
    unit_of,
)
from pytest_cefeval.analysis.sequential import SETTLED, Verdict, evidence
from pytest_cefeval.analysis.statistics import NEGLIGIBLE, Interval, mean, percentile, reported
from pytest_cefeval.analysis.summary import headline, summary_of
from pytest_cefeval.errors import InputError
from pytest_cefeval.names import some_of
from pytest_cefeval.results.records import Results, RunRecord


@dataclass(frozen=True)
class Change:
    """A figure on each side, untested. None where a side reported nothing."""

    baseline: float | None
    candidate: float | None
    delta: float | None


@dataclass(frozen=True)
class DatasetDiff:
    """The ids of the cases that differ between the two datasets."""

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
    """A candidate against its baseline. `to_json` gives the same with camelCase keys."""

    __pydantic_config__ = ConfigDict(alias_generator=to_camel)

    baseline_id: str
    baseline_status: str
    candidate_id: str
    # Over accuracy and every numeric score.
    verdict: Verdict
    accuracy: Difference | None
    scores: dict[str, Difference]
    # With --cef-stop-early, the difference within which two sides are equivalent.
    margin: float | None

    # The headline: accuracy, or the name of a numeric score. From here to `test`, all is of it.
    measure: str
    numeric: bool
    compared_on: int
    # Largest change first.
    regressed: list[str]
    fixed: list[str]
    # Over the compared cases only. These and the statistics are None if there are none.
    baseline_score: float | None
    candidate_score: float | None
    delta: float | None
    delta_interval: Interval | None
    p_value: float | None
    more_cases: int | None
    test: TestName

    dataset_diff: DatasetDiff
    # The same on both sides, but not compared: one side did not run it, or none judged it alike.
    not_run: list[str]
    unjudged: list[str]
    # The shared cases with a fault on either side, and how many runs of them each side lost so.
    faulted: list[str]
    baseline_faults: int
    candidate_faults: int
    # Suites only: the fixtures behind the compared cells, and each contestant's own change.
    fixtures: int | None
    contestants: dict[str, Difference]
    # Pass rates by field, the headline by tag, and usage per run.
    fields: dict[str, Change]
    tags: dict[str, Change]
    metrics: dict[str, Change]
    # What should make a reader wary of the verdict.
    warnings: list[str]
    # Every experiment in order, when three or more were compared.
    trend: list[TrendPoint] = field(default_factory=list)

    @property
    def tested(self) -> list[tuple[str, Difference]]:
        """Accuracy and the numeric scores, by name."""
        return [*([("accuracy", self.accuracy)] if self.accuracy else []), *self.scores.items()]

    def to_json(self) -> dict[str, Any]:
        """What `cefeval compare --json` prints."""
        adapter = TypeAdapter(Comparison)
        return dict(adapter.dump_python(self, mode="json", by_alias=True))


def compare_results(baseline: Results, candidate: Results) -> Comparison:
    """Pair the two experiments' cases, and test accuracy and every numeric score."""
    require_one_kind([baseline, candidate])
    pairing = pair_cases(baseline, candidate)
    old_sheet, new_sheet = (
        Scoresheet.of(evidence(side), side.cases) for side in (baseline, candidate)
    )
    sheet = new_sheet.shared_with(old_sheet)
    paired: dict[ScoreId, dict[str, Pair]] = defaultdict(dict)
    for case_id, old in pairing.old.items():
        for each, pair in pair_measures(old, pairing.new[case_id], sheet).items():
            paired[each][case_id] = pair
    measures = tested_measures(paired, sheet)
    method = Method.between(baseline.meta, candidate.meta, len(measures))

    def tested(each: ScoreId, case_ids: Iterable[str], method: Method) -> Difference:
        pairs = by_unit((unit_of(pairing.new[one][0]), paired[each][one]) for one in case_ids)
        return difference(pairs, method, sheet.scales.get(each, UNIT_SCALE))

    differences = {each: tested(each, paired[each], method) for each in measures}
    names = score_names(sheet.ids)
    leading = sheet.headline(candidate.is_suite)
    cases = paired[leading]
    main = differences.get(leading)
    contestants = defaultdict(list)
    for case_id in cases if candidate.is_suite else ():
        contestants[contestant_of(pairing.new[case_id][0])].append(case_id)
    among_contestants = Method.between(baseline.meta, candidate.meta, len(contestants))
    old_faults, new_faults = _faults(pairing.old), _faults(pairing.new)
    return Comparison(
        baseline_id=baseline.meta.id,
        baseline_status=baseline.meta.status,
        candidate_id=candidate.meta.id,
        verdict=overall_verdict([each.verdict for each in differences.values()]),
        accuracy=differences.get(ACCURACY),
        scores={name: differences[each] for each, name in names.items() if each in differences},
        margin=method.margin,
        measure=names.get(leading, leading[1]),
        numeric=leading != ACCURACY,
        compared_on=len(cases),
        regressed=_moved({case_id: -pair.most for case_id, pair in cases.items()}),
        fixed=_moved({case_id: pair.least for case_id, pair in cases.items()}),
        baseline_score=main.baseline if main else None,
        candidate_score=main.candidate if main else None,
        delta=main.delta if main else None,
        delta_interval=main.interval if main else None,
        p_value=main.p_value if main else None,
        more_cases=main.more_cases if main else None,
        test=main.test if main else "mcnemar",
        dataset_diff=DatasetDiff(pairing.added, pairing.removed, pairing.edited),
        not_run=pairing.not_run,
        unjudged=[case_id for case_id in pairing.old if case_id not in cases],
        faulted=sorted({*old_faults, *new_faults}, key=natural),
        baseline_faults=len(old_faults),
        candidate_faults=len(new_faults),
        fixtures=main.cases if main and candidate.is_suite else None,
        contestants={
            name: tested(leading, contestants[name], among_contestants)
            for name in sorted(contestants, key=natural)
        },
        fields=_field_changes(pairing, sheet, names),
        tags=_tag_changes(cases, sheet),
        metrics=_usage_changes(pairing),
        warnings=[*_warnings(baseline, candidate), *_one_sided(old_sheet, new_sheet, sheet)],
    )


def require_one_kind(experiments: Sequence[Results]) -> None:
    """Refuse to set a dataset beside a suite."""
    first = experiments[0].meta
    for other in (each.meta for each in experiments if each.meta.kind != first.kind):
        raise InputError(
            f"{first.id} ran a {first.kind} and {other.id} a {other.kind}; they cannot be compared"
        )


def tested_measures(paired: Collection[ScoreId], sheet: Scoresheet) -> list[ScoreId]:
    """Those of `paired` that the verdict rests on. With only errors to judge, accuracy is none."""
    has_accuracy = bool(sheet.judged) or not sheet.scales
    return [each for each in paired if each in sheet.scales or (each == ACCURACY and has_accuracy)]


def overall_verdict(verdicts: Collection[Verdict]) -> Verdict:
    """Worse if any score is; else better if any is; equivalent only if all are."""
    if "worse" in verdicts:
        return "worse"
    if "better" in verdicts:
        return "better"
    return "equivalent" if set(verdicts) == {"equivalent"} else "inconclusive"


def _moved(moves: Mapping[str, float]) -> list[str]:
    moved = [case_id for case_id, move in moves.items() if move > NEGLIGIBLE]
    return sorted(moved, key=lambda case_id: -round(moves[case_id], 9))


def _faults(cases: Mapping[str, list[RunRecord]]) -> list[str]:
    """The case id of each run that is a fault."""
    return [run.case_id for runs in cases.values() for run in runs if run.fault is not None]


def _change(was: float | None, now: float | None) -> Change:
    return Change(was, now, None if was is None or now is None else now - was)


def _mean_change(pairs: Sequence[tuple[float, float]]) -> Change:
    return _change(mean([was for was, _ in pairs]), mean([now for _, now in pairs]))


def _field_changes(
    pairing: Pairing, sheet: Scoresheet, names: Mapping[ScoreId, str]
) -> dict[str, Change]:
    pairs = pair_verdicts(pairing, sheet)
    return {name: _mean_change(pairs[each]) for each, name in names.items() if each in pairs}


def _tag_changes(cases: Mapping[str, Pair], sheet: Scoresheet) -> dict[str, Change]:
    tagged = defaultdict(list)
    for case_id, pair in cases.items():
        case = sheet.cases.get(case_id)
        for tag in set(case.tags or ()) if case else ():
            tagged[tag].append((pair.baseline, pair.candidate))
    return {tag: _mean_change(tagged[tag]) for tag in sorted(tagged, key=natural)}


def _usage_changes(pairing: Pairing) -> dict[str, Change]:
    before, after = (
        _usage([run for runs in side.values() for run in runs])
        for side in (pairing.old, pairing.new)
    )
    return {name: _change(before[name], after[name]) for name in after}


def _usage(runs: Sequence[RunRecord]) -> dict[str, float | None]:
    """Per run, so that sides with different repeats compare."""
    durations = sorted(reported([run.metrics.duration_ms for run in runs]))
    return {
        "latencyP50Ms": percentile(durations, 0.5),
        "latencyP95Ms": percentile(durations, 0.95),
        "tokensPerRun": mean(reported([run.metrics.tokens for run in runs])),
        "costPerRun": mean(reported([run.metrics.cost for run in runs])),
        "errorRate": mean([state(run) in ("error", "timeout") for run in runs]),
    }


def _warnings(baseline: Results, candidate: Results) -> list[str]:
    old, new = baseline.meta, candidate.meta
    warnings = []
    if (old.id, old.created_at) == (new.id, new.created_at):
        warnings.append("the baseline and the candidate are the same experiment")
    if old.dataset != new.dataset:
        warnings.append(f"the baseline ran {old.dataset}, not {new.dataset}")
    if old.status == SETTLED:
        warnings.append("the baseline stopped early, so only the cases that it ran are compared")
    elif old.status != "completed":
        warnings.append(f"the baseline is {old.status}, not completed")
    if baseline.unreadable:
        warnings.append(f"{len(baseline.unreadable)} of the baseline's records could not be read")
    if old.mixed:
        warnings.append("the baseline mixes runs of more than one version of the code")
    for side, meta in (("baseline", old), ("candidate", new)):
        if meta.settings.get("sandbox") is False:
            warnings.append(f"the {side}'s agents ran with no sandbox")
    if old.settings.get("weights") != new.settings.get("weights"):
        warnings.append("the two suites weigh their metrics differently")
    return warnings


def _one_sided(old: Scoresheet, new: Scoresheet, shared: Scoresheet) -> list[str]:
    return [
        f"not compared, since only the {side} has it: {some_of(score_names(own).values())}"
        for side, sheet in (("baseline", old), ("candidate", new))
        if (own := sheet.ids - shared.ids)
    ]


def compare_series(series: Sequence[Results]) -> Comparison:
    """The last against the first. Of three or more, also each against the one before it."""
    overall = compare_results(series[0], series[-1])
    if len(series) < 3:
        return overall
    steps = [None, *itertools.starmap(compare_results, itertools.pairwise(series))]
    return dataclasses.replace(overall, trend=list(map(_point, series, steps)))


def _point(results: Results, step: Comparison | None) -> TrendPoint:
    meta = results.meta
    own = headline(meta, summary_of(results))
    return TrendPoint(
        id=meta.id,
        workflow_version=meta.workflow_version,
        created_at=meta.created_at,
        score=own.score,
        interval=own.interval,
        delta=step.delta if step else None,
        p_value=step.p_value if step else None,
        verdict=step.verdict if step else None,
    )
