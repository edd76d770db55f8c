"""An experiment's runs, rolled up. The order in which they finished changes nothing."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from pytest_cefeval.experiments import statistics
from pytest_cefeval.experiments.outcomes import case_composites, outcome, score_names
from pytest_cefeval.experiments.records import Experiment, FieldSummary, RunRecord, Summary
from pytest_cefeval.experiments.results import Results
from pytest_cefeval.experiments.statistics import Interval, mean, percentile, reported, total
from pytest_cefeval.scoring.score import LIMIT_SCORER


def summarize(results: Results) -> Summary:
    runs = results.runs
    judged: dict[str, list[bool]] = {}
    for run in runs:
        verdicts = judged.setdefault(run.case_id, [])
        if (passed := outcome(run)) is not None:
            verdicts.append(passed)
    scored = {case_id: verdicts for case_id, verdicts in judged.items() if verdicts}
    passes = sum(map(sum, scored.values()))
    verdict_count = sum(map(len, scored.values()))
    statuses = Counter(run.status for run in runs)
    composites = list(case_composites(runs).values()) if results.is_suite else []
    return Summary(
        runs=len(runs),
        cases=len(judged),
        passed=passes,
        failed=verdict_count - passes,
        unscored=len(runs) - verdict_count,
        errors=len(runs) - statuses["completed"],
        timeouts=sum(run.status == "timeout" and run.fault is None for run in runs),
        faults=sum(run.fault is not None for run in runs),
        pass_rate=passes / verdict_count if verdict_count else None,
        pass_rate_interval=statistics.wilson_interval([sum(v) / len(v) for v in scored.values()]),
        composite=mean(composites),
        composite_interval=statistics.wilson_interval(composites),
        **_scores(runs),
        **_usage(runs, results.superseded),
        **_repeats(scored),
    )


def summary_of(results: Results) -> Summary:
    """The summary on the meta, which publishing has just set; made here if there is none."""
    return results.meta.summary or summarize(results)


def headline_score(meta: Experiment, summary: Summary) -> tuple[float | None, Interval | None]:
    """A dataset's pass rate or a suite's mean composite, with its interval."""
    if meta.kind == "suite":
        return summary.composite, summary.composite_interval
    return summary.pass_rate, summary.pass_rate_interval


def _scores(runs: Sequence[RunRecord]) -> dict[str, Any]:
    tally = Counter([(s.scorer, s.key, s.passed) for run in runs for s in run.scores])
    names = score_names((scorer, key) for scorer, key, _ in tally if scorer != LIMIT_SCORER)
    fields = {}
    for (scorer, key), name in names.items():
        passed, failed = tally[scorer, key, True], tally[scorer, key, False]
        fields[name] = FieldSummary(
            passed=passed,
            failed=failed,
            not_applicable=tally[scorer, key, None],
            rate=passed / (passed + failed) if passed + failed else None,
        )
    breaches = sum(
        count
        for (scorer, _, passed), count in tally.items()
        if scorer == LIMIT_SCORER and passed is False
    )
    return {"fields": fields, "breaches": breaches}


def _usage(runs: Sequence[RunRecord], superseded: Sequence[RunRecord]) -> dict[str, Any]:
    metrics = [run.metrics for run in runs]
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
    }


def _whole(number: float | None) -> float | None:
    return int(number) if number is not None and number.is_integer() else number


def _repeats(scored: Mapping[str, list[bool]]) -> dict[str, Any]:
    repeated = {name: (len(each), sum(each)) for name, each in scored.items() if len(each) > 1}
    if not repeated:
        return {}
    counts = repeated.values()
    k = min(runs for runs, _ in counts)
    return {
        "k": k,
        "pass_at_k": mean([statistics.pass_at_k(runs, passes, k) for runs, passes in counts]),
        "pass_all_k": mean([statistics.pass_all_k(runs, passes, k) for runs, passes in counts]),
        "flaky": sorted(name for name, (runs, passes) in repeated.items() if 0 < passes < runs),
    }
