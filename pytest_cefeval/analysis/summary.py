"""An experiment's runs rolled up, in whatever order they finished."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from pytest_cefeval.analysis import statistics
from pytest_cefeval.analysis.confusion import confusions
from pytest_cefeval.analysis.runs import (
    ACCURACY,
    ScoreId,
    Scoresheet,
    breaches,
    by_case,
    is_measured,
    natural,
    outcome,
    score_names,
    state,
    unit_of,
)
from pytest_cefeval.analysis.sequential import SETTLED, sequential_interval
from pytest_cefeval.analysis.statistics import Interval, mean, percentile, reported, total
from pytest_cefeval.results.records import Experiment, Results, RunRecord
from pytest_cefeval.results.summary import FieldSummary, Summary, TagSummary
from pytest_cefeval.scoring.score import FIELD_SCORER
from pytest_cefeval.text import one_line, printable

_MOST_REASONS = 5


def summarize(results: Results) -> Summary:
    """The user's own metrics are kept from the meta's summary, if that is of as many runs."""
    runs = results.runs
    cases = by_case(runs)
    sheet = Scoresheet.of(runs, results.cases)
    verdicts = {
        case_id: judged
        for case_id, own in cases.items()
        if (judged := [passed for run in own if (passed := outcome(run)) is not None])
    }
    # For accuracy and each numeric score, its mean in each case.
    values: dict[ScoreId, dict[str, float]] = defaultdict(dict)
    values[ACCURACY] = {case_id: sum(own) / len(own) for case_id, own in verdicts.items()}
    for case_id, own in cases.items():
        for each, reading in sheet.readings(own).items():
            values[each][case_id] = reading.value
    estimates = {
        each: estimate(
            results.meta, unit_means((unit_of(cases[one][0]), value) for one, value in own.items())
        )
        for each, own in values.items()
    }
    names, fields = _fields(runs, sheet, estimates)
    composite = fields.get("composite") if results.is_suite else None
    states = Counter(map(state, runs))
    judged_runs = len(runs) - states["unscored"]
    earlier = results.meta.summary
    if earlier is None or earlier.runs != len(runs):
        earlier = Summary()
    return Summary(
        runs=len(runs),
        cases=len(cases),
        passed=states["passed"],
        failed=judged_runs - states["passed"],
        unscored=states["unscored"],
        errors=states["error"] + states["timeout"] + states["fault"],
        timeouts=states["timeout"],
        faults=states["fault"],
        fault_reasons=_fault_reasons(runs),
        breaches=sum(len(breaches(run)) for run in runs),
        pass_rate=states["passed"] / judged_runs if judged_runs else None,
        pass_rate_interval=estimates[ACCURACY].interval,
        composite=composite.mean if composite else None,
        composite_interval=composite.interval if composite else None,
        fields=fields,
        tags=_tags(results, verdicts, {names[each]: values[each] for each in sheet.scales}),
        metrics=earlier.metrics,
        metric_errors=earlier.metric_errors,
        **_usage(runs, results.superseded),
        **_saved(results),
        **_repeats(verdicts if sheet.judged or not states["unscored"] else {}),
    )


def summary_of(results: Results) -> Summary:
    """The summary on the meta, which publishing has just set; made here if there is none."""
    return results.meta.summary or summarize(results)


class Estimate(NamedTuple):
    """A mean and its 95% interval."""

    score: float | None
    interval: Interval | None


def unit_means(values: Iterable[tuple[str, float]]) -> dict[str, float]:
    """The mean for each unit of evidence, so that six models on one fixture count once."""
    grouped = defaultdict(list)
    for unit, value in values:
        grouped[unit].append(value)
    return {unit: math.fsum(own) / len(own) for unit, own in grouped.items()}


def estimate(meta: Experiment, by_unit: Mapping[str, float]) -> Estimate:
    """The interval is one that stays valid if the experiment stopped early."""
    scores = list(by_unit.values())
    interval = sequential_interval if meta.status == SETTLED else statistics.mean_interval
    return Estimate(mean(scores), interval(scores))


class Headline(NamedTuple):
    """The one figure that stands for an experiment. Unless it is `numeric`, it is a pass rate."""

    name: str
    numeric: bool
    score: float | None
    interval: Interval | None


def headline(meta: Experiment, summary: Summary) -> Headline:
    """A suite's composite; accuracy; or the first numeric score if nothing has a verdict."""
    if meta.kind == "suite":
        return Headline("composite", True, summary.composite, summary.composite_interval)
    if all(field.rate is None for field in summary.fields.values()):
        for name, field in summary.fields.items():
            if field.mean is not None:
                return Headline(name, True, field.mean, field.interval)
    if not has_verdicts(summary):
        return Headline("accuracy", False, None, None)
    return Headline("accuracy", False, summary.pass_rate, summary.pass_rate_interval)


def has_verdicts(summary: Summary) -> bool:
    """Not if outputs went unjudged and only errors failed: their 0% would measure nothing."""
    return summary.passed + summary.failed > (summary.errors if summary.unscored else 0)


def _fields(
    runs: Sequence[RunRecord], sheet: Scoresheet, estimates: Mapping[ScoreId, Estimate]
) -> tuple[dict[ScoreId, str], dict[str, FieldSummary]]:
    """Each score's name, and its figures by that name."""
    tally = Counter(
        (score.scorer, score.key, score.passed, score.value is None, is_measured(run))
        for run in runs
        for score in sheet.scores(run)
    )
    names = score_names([*sheet.scales, *((scorer, key) for scorer, key, *_ in tally)])
    fields = {name: FieldSummary() for name in names.values()}
    for (scorer, key, passed, has_no_value, measured), count in tally.items():
        field = fields[names[scorer, key]]
        field.passed += count * (passed is True)
        field.failed += count * (passed is False)
        field.not_applicable += count * (passed is None and has_no_value)
        field.errors += count * (not measured)
    for each, name in names.items():
        field = fields[name]
        if judged := field.passed + field.failed:
            field.rate = field.passed / judged
        if each in estimates:
            field.mean, field.interval = estimates[each]
    for key, confusion in confusions(runs, sheet).items():
        field = fields[names[FIELD_SCORER, key]]
        precisions, recalls, f1s, _ = zip(*confusion.by_label().values(), strict=True)
        field.macro_precision = mean(precisions)
        field.macro_recall = mean(recalls)
        field.macro_f1 = mean(f1s)
    return names, fields


def _tags(
    results: Results, verdicts: Mapping[str, list[bool]], values: Mapping[str, Mapping[str, float]]
) -> dict[str, TagSummary]:
    tagged = defaultdict(list)
    for case_id in {run.case_id for run in results.runs} & results.cases.keys():
        for tag in set(results.cases[case_id].tags or ()):
            tagged[tag].append(case_id)
    tags = {}
    for tag in sorted(tagged, key=natural):
        case_ids = tagged[tag]
        judged = [passed for case_id in case_ids for passed in verdicts.get(case_id, ())]
        means = {
            name: mean([own[case_id] for case_id in case_ids if case_id in own])
            for name, own in sorted(values.items())
        }
        # Half of a surrogate pair cannot be stored.
        tags[printable(tag)] = TagSummary(
            cases=len(case_ids),
            passed=sum(judged),
            failed=len(judged) - sum(judged),
            rate=mean(judged),
            means={name: value for name, value in means.items() if value is not None},
        )
    return tags


def fault_reason(run: RunRecord) -> str:
    """The first line of a fault's reason, by which faults are grouped."""
    return one_line((run.fault or "").partition("\n")[0], 200)


def _fault_reasons(runs: Sequence[RunRecord]) -> dict[str, int]:
    reasons = Counter(sorted(fault_reason(run) for run in runs if run.fault is not None))
    return dict(reasons.most_common(_MOST_REASONS))


def _usage(runs: Sequence[RunRecord], superseded: Sequence[RunRecord]) -> dict[str, Any]:
    metrics = [run.metrics for run in runs]
    every = metrics + [run.metrics for run in superseded]
    durations = sorted(reported([each.duration_ms for each in metrics]))
    costs = reported([each.cost for each in metrics])
    return {
        "latency_p50_ms": percentile(durations, 0.5),
        "latency_p95_ms": percentile(durations, 0.95),
        "latency_max_ms": percentile(durations, 1),
        "total_tokens": _whole(total([each.tokens for each in metrics])),
        "total_steps": _whole(total([each.steps for each in metrics])),
        "total_cost": total(costs),
        "runs_without_cost": len(runs) - len(costs),
        "judge_cost": total([each.judge_cost for each in metrics]),
        "superseded_runs": len(superseded),
        "superseded_cost": total(
            cost for run in superseded for cost in (run.metrics.cost, run.metrics.judge_cost)
        ),
        "paid_cost": total(each.paid for each in every),
        "reused_calls": sum(each.reused_calls or 0 for each in metrics),
        "stray_calls": sum(each.stray_calls or 0 for each in every),
        "stray_cost": total(each.stray_cost for each in every),
    }


def _saved(results: Results) -> dict[str, Any]:
    runs = results.runs
    if results.meta.status != SETTLED or not runs:
        return {}
    saved = max(0, (results.meta.planned_runs or 0) - len(runs))
    paid = total(run.metrics.paid for run in runs)
    return {"saved_runs": saved, "saved_cost": None if paid is None else paid / len(runs) * saved}


def _whole(number: float | None) -> float | None:
    return int(number) if number is not None and number.is_integer() else number


def _repeats(scored: Mapping[str, list[bool]]) -> dict[str, Any]:
    repeated = {name: (len(each), sum(each)) for name, each in scored.items() if len(each) > 1}
    if not repeated:
        return {}
    counts = repeated.values()
    k = min(runs for runs, _ in counts)
    flaky = [name for name, (runs, passes) in repeated.items() if 0 < passes < runs]
    return {
        "k": k,
        "pass_at_k": mean([statistics.pass_at_k(runs, passes, k) for runs, passes in counts]),
        "pass_all_k": mean([statistics.pass_all_k(runs, passes, k) for runs, passes in counts]),
        "flaky": sorted(flaky, key=natural),
    }
