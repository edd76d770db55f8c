"""The opt-in checks that fail a build."""

from pytest_cefeval.analysis.comparison import Comparison
from pytest_cefeval.analysis.statistics import NEGLIGIBLE
from pytest_cefeval.analysis.summary import headline_score, summary_of
from pytest_cefeval.results.records import Results


def gate_failures(
    results: Results,
    comparison: Comparison | None,
    fail_under: float | None,
    fail_on_regression: bool,
) -> list[str]:
    """One reason for each gate that fails. A gate that cannot judge fails too."""
    reasons: dict[str, str | None] = {}
    if fail_under is not None:
        reasons["fail-under"] = _incomplete(results) or _under(results, fail_under)
    if fail_on_regression:
        reasons["fail-on-regression"] = _incomplete(results) or _regression(comparison)
    name = results.meta.dataset
    return [f"{gate}: {name}: {reason}" for gate, reason in reasons.items() if reason]


def _incomplete(results: Results) -> str | None:
    meta = results.meta
    if meta.status != "completed":
        planned = f" ({len(results.runs)} of {meta.planned_runs} runs)" if meta.planned_runs else ""
        return f"the experiment is {meta.status}{planned}, so it cannot be judged"
    if results.unreadable:
        return f"{len(results.unreadable)} of its records could not be read, so it cannot be judged"
    if results.is_suite and (faults := summary_of(results).faults):
        return f"{faults} of its cells ended in a fault and have no grade, so it cannot be judged"
    return None


def _under(results: Results, least: float) -> str | None:
    score, _ = headline_score(results.meta, summary_of(results))
    if score is None:
        return "no run was scored, so there is nothing to judge"
    if score >= least - NEGLIGIBLE:
        return None
    digits = 3
    while round(score, digits) >= least:
        digits += 1
    measure = "mean composite" if results.is_suite else "accuracy"
    return f"{measure} {score:.{digits}f} is under {least}"


def _regression(comparison: Comparison | None) -> str | None:
    if comparison is None:
        return (
            "there is no baseline to judge against; "
            "name one with --cef-baseline, or store one with `cefeval baseline`"
        )
    if not comparison.compared_on:
        return (
            f"no case was scored with the same content here and in {comparison.baseline_id}, "
            "so there is nothing to judge"
        )
    if comparison.verdict != "worse":
        return None
    return (
        f"worse than {comparison.baseline_id}: {comparison.measure} "
        f"{comparison.baseline_score:.3f} to {comparison.candidate_score:.3f}, "
        f"{len(comparison.regressed)} regressed, {len(comparison.fixed)} fixed, "
        f"p = {comparison.p_value:.2g}"
    )
