"""The opt-in checks that fail a build."""

import math
from collections.abc import Iterable, Mapping

from pytest_cefeval.analysis.comparison import Comparison
from pytest_cefeval.analysis.ranking import variant_name
from pytest_cefeval.analysis.sequential import FINISHED, SETTLED
from pytest_cefeval.analysis.statistics import NEGLIGIBLE
from pytest_cefeval.analysis.summary import Estimate, has_verdicts, headline, summary_of
from pytest_cefeval.errors import InputError
from pytest_cefeval.names import counted, some_of, suggestion
from pytest_cefeval.results.records import Results
from pytest_cefeval.results.summary import Summary
from pytest_cefeval.text import one_line

FailUnder = float | str | Mapping[str, float] | Iterable[float | str] | None


def thresholds(given: FailUnder) -> dict[str, float]:
    """The least value of each figure, from `0.9` or `KEY=VALUE`, or several of them.

    The key of a bare number, which is for the headline score, is empty.
    """
    if isinstance(given, Mapping):
        given = [f"{key}={value}" if key else value for key, value in given.items()]
    least: dict[str, float] = {}
    for each in [given] if isinstance(given, str | float | int) else given or ():
        key, _, number = (part.strip() for part in str(each).rpartition("="))
        try:
            value = float(number)
        except ValueError:
            value = math.nan
        if not (math.isfinite(value) if key else 0 <= value <= 1):
            raise InputError(
                "--fail-under takes a rate from 0 to 1, such as 0.9, or KEY=VALUE, such as "
                f"similarity=0.8, not {each}"
            )
        least[key] = max(value, least.get(key, value))
    return least


def gate_failures(
    results: Results, comparison: Comparison | None, fail_under: FailUnder, fail_on_regression: bool
) -> list[str]:
    """One reason for each gate that fails. A gate that cannot judge fails too."""
    unfit = _unfit(results)
    reasons = [
        ("fail-under", unfit or _under(results, key, least))
        for key, least in thresholds(fail_under).items()
    ]
    if fail_on_regression:
        reasons.append(("fail-on-regression", unfit or _regression(comparison)))
    meta = results.meta
    name = f"{meta.dataset} ({variant_name(meta.params)})" if meta.params else meta.dataset
    return [one_line(f"{gate}: {name}: {why}", 1000) for gate, why in dict.fromkeys(reasons) if why]


def _unfit(results: Results) -> str | None:
    meta, summary = results.meta, summary_of(results)
    if meta.status not in FINISHED:
        planned = f" ({len(results.runs)} of {meta.planned_runs} runs)" if meta.planned_runs else ""
        return f"the experiment is {meta.status}{planned}, so it cannot be judged"
    if results.unreadable:
        return f"{len(results.unreadable)} of its records could not be read, so it cannot be judged"
    if summary.faults:
        reason = next(iter(summary.fault_reasons), "no reason given")
        return (
            f"{counted(summary.faults, 'run')} ended in a fault ({reason}), so it cannot be judged"
        )
    if summary.runs and summary.errors == summary.runs:
        return "every run errored"
    return None


def _figures(summary: Summary) -> dict[str, Estimate]:
    """All that a threshold can name. Of two with one name, the later stands."""
    figures = {}
    if has_verdicts(summary):
        figures["accuracy"] = Estimate(summary.pass_rate, summary.pass_rate_interval)
    for name, field in summary.fields.items():
        figures[name] = Estimate(field.rate if field.mean is None else field.mean, field.interval)
        if field.macro_f1 is not None:
            figures[f"{name}.macroF1"] = Estimate(field.macro_f1, None)
    return figures | {name: Estimate(value, None) for name, value in summary.metrics.items()}


def _under(results: Results, key: str, least: float) -> str | None:
    summary = summary_of(results)
    if key:
        figures = _figures(summary)
        if key not in figures:
            hint = suggestion(key, figures) or f"; it has {some_of(figures, 12) or 'none'}"
            return f"it has no score or metric {key!r}{hint}"
        name = key
        score, interval = figures[key]
    else:
        name, numeric, score, interval = headline(results.meta, summary)
        name = f"mean {name}" if numeric else name
    if score is None:
        why = summary.metric_errors.get(key, "no run was scored")
        return f"{name}: {why}, so there is nothing to judge"
    if score < least - NEGLIGIBLE:
        digits = 3
        while round(score, digits) >= least:
            digits += 1
        return f"{name} {score:.{digits}f} is under {least}"
    if results.meta.status == SETTLED and (interval is None or interval[0] < least):
        return (
            f"it stopped early, on too few cases to show that {name} is at least {least}; "
            "resume it without --cef-stop-early"
        )
    return None


def _regression(comparison: Comparison | None) -> str | None:
    if comparison is None:
        return (
            "there is no baseline to judge against; "
            "name one with --cef-baseline, or store one with `cefeval baseline`"
        )
    baseline = comparison.baseline_id
    if not (comparison.compared_on or comparison.scores or comparison.accuracy):
        return (
            f"no case was scored with the same content here and in {baseline}, "
            "so there is nothing to judge"
        )
    if comparison.verdict == "worse":
        falls = [
            f"{name} {each.baseline:.3f} to {each.candidate:.3f}, p = {each.p_value:.2g}"
            for name, each in comparison.tested
            if each.verdict == "worse"
        ]
        return f"worse than {baseline}: {'; '.join(falls)}"
    if comparison.baseline_faults:
        return (
            f"the baseline {baseline} has {counted(comparison.baseline_faults, 'fault')}, which "
            "could hide a regression; resume it to redo them"
        )
    # The cases of a baseline that stopped early are a fair sample, if only a small one.
    is_shown = comparison.baseline_status == SETTLED and comparison.verdict != "inconclusive"
    if comparison.baseline_status != "completed" and comparison.not_run and not is_shown:
        return (
            f"the baseline {baseline} is {comparison.baseline_status}, so a regression could hide "
            f"in the {counted(len(comparison.not_run), 'case')} not compared; "
            "resume it without --cef-stop-early or a selection"
        )
    return None
