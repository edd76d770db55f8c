"""What each run counts as, and an experiment's runs rolled up, in whatever order they finished."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pytest_cefeval.analysis import statistics
from pytest_cefeval.analysis.statistics import Interval, mean, percentile, reported, total
from pytest_cefeval.results.records import Experiment, Results, RunRecord
from pytest_cefeval.results.summary import FieldSummary, Summary
from pytest_cefeval.scoring.score import COMPOSITE, FIELD_SCORER, LIMIT_SCORER, verdict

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
    # Release 0.1.0 stored it in the cell's row alone.
    in_the_row = (run.cell or {}).get(COMPOSITE)
    value = next((s.value for s in run.scores if s.key == COMPOSITE and s.value), in_the_row)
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
