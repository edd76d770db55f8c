"""What every report says, in the same words: its sentences and its labelled figures."""

import itertools
from typing import Literal, NamedTuple

from pytest_cefeval.analysis.comparison import Comparison
from pytest_cefeval.analysis.summary import summary_of
from pytest_cefeval.names import counted, some_of
from pytest_cefeval.reports import figures
from pytest_cefeval.results.records import Experiment, Results, RunRecord
from pytest_cefeval.results.summary import Summary
from pytest_cefeval.scoring.explain import explain_misses
from pytest_cefeval.text import clip, one_line, printable

Tone = Literal["good", "bad", "warn", "bold"] | None
VERDICT_TONES: dict[str | None, Tone] = {"better": "good", "worse": "bad"}
_TITLES = {
    "better": "Better than the baseline",
    "worse": "Worse than the baseline",
    "inconclusive": "Inconclusive",
}
_TESTS = {"mcnemar": "exact McNemar test", "sign-flip": "sign-flip test"}
# Fewer changed cases than this cannot reach p < 0.05, even if all move the same way.
_FEWEST_DECISIVE = 6
_ERROR_WIDTH = 2000


class Line(NamedTuple):
    text: str
    tone: Tone = None


def run_name(run: RunRecord, meta: Experiment) -> str:
    """Unique in an experiment, because no case id holds a bracket."""
    return f"{run.case_id}[{run.repeat}]" if meta.repeats > 1 or run.repeat > 1 else run.case_id


def what_ran(meta: Experiment) -> str:
    dataset = meta.dataset + (f" v{meta.dataset_version}" if meta.dataset_version else "")
    subject = meta.subject or " ".join(filter(None, [meta.workflow_id, meta.workflow_version]))
    return one_line(f"{dataset} on {subject}", 400)


def _what_went_wrong(run: RunRecord) -> str | None:
    if run.fault is not None:
        return f"fault of the task or harness: {run.fault}"
    if run.status == "completed":
        return None
    label = "timed out" if run.status == "timeout" else "failed"
    error = run.error or label
    return error if error.startswith(label) else f"{label}: {error}"


def describe_miss(run: RunRecord) -> str:
    """Why the run missed: bounded, and safe for a terminal."""
    if problem := _what_went_wrong(run):
        # Further lines are quoted: GitHub takes one that starts with "::" for a command.
        return clip(printable(problem[: _ERROR_WIDTH + 1]).replace("\n", "\n| "), _ERROR_WIDTH)
    lines = explain_misses(run.scores)
    if run.misses_cut:
        # The indented details would describe the cuts, not the output.
        lines = [line for line in lines if not line.startswith("  ")] or lines
    return "\n".join(lines) or "did not pass"


def miss_in_one_line(run: RunRecord, most: int = 160) -> str:
    if problem := _what_went_wrong(run):
        return one_line(problem.partition("\n")[0], most)
    lines = explain_misses(run.scores, most=1) or ["did not pass"]
    others = f" ({lines[-1]})" if lines[-1].startswith("and ") and len(lines) > 1 else ""
    return clip(lines[0], most - len(others)) + others


def alerts(results: Results) -> list[Line]:
    """What a reader must know before trusting the figures."""
    meta, summary = results.meta, summary_of(results)
    lines = []
    if summary.runs and summary.errors == summary.runs:
        first = miss_in_one_line(results.runs[0], 300)
        text = f"EVERY RUN ERRORED ({summary.runs:,} of {summary.runs:,}). The first: {first}"
        lines.append(Line(text, "bad"))
    if meta.status != "completed":
        planned = f" of {meta.planned_runs:,}" if meta.planned_runs else ""
        text = f"This experiment is {meta.status}: it has {summary.runs:,}{planned} runs."
        lines.append(Line(one_line(text), "warn"))
    if results.unreadable:
        text = f"{counted(len(results.unreadable), 'record')} could not be read or counted: "
        shown = some_of((one_line(message, 300) for message in results.unreadable), 3)
        lines.append(Line(text + shown, "warn"))
    return lines


def verdict_title(comparison: Comparison) -> Line:
    return Line(_TITLES[comparison.verdict], VERDICT_TONES.get(comparison.verdict, "warn"))


def verdict_sentences(comparison: Comparison) -> list[str]:
    """What changed, then how sure that is."""
    if comparison.delta_interval is None or comparison.p_value is None:
        return ["No case was scored with the same content on both sides, so nothing was compared."]
    is_suite = comparison.measure == "composite"
    was, now = (
        figures.score(each, is_suite)
        for each in (comparison.baseline_score, comparison.candidate_score)
    )
    delta, low, high = (
        figures.difference(each, is_suite)
        for each in (comparison.delta, *comparison.delta_interval)
    )
    unit, changed = "" if is_suite else " points", len(comparison.regressed + comparison.fixed)
    if comparison.verdict != "inconclusive":
        meaning = "Chance alone would rarely give a difference this large"
    elif not changed:
        meaning = "No case changed its score"
    elif changed < _FEWEST_DECISIVE:
        meaning = f"Only {counted(changed, 'case')} changed, too few to rule out chance"
    else:
        meaning = "Chance alone could well give a difference this large"
    return [
        f"{comparison.measure.capitalize()} went from {was} to {now} on "
        f"{counted(comparison.compared_on, 'shared case')}: {delta}{unit} "
        f"(95% interval {low} to {high}).",
        f"{meaning} ({figures.p_value(comparison.p_value)}, {_TESTS[comparison.test]}).",
    ]


def case_lists(comparison: Comparison) -> list[tuple[str, list[str], Tone]]:
    """The cases that moved, then those that were not compared."""
    diff = comparison.dataset_diff
    lists: list[tuple[str, list[str], Tone]] = [
        ("regressed", comparison.regressed, "bad"),
        ("fixed", comparison.fixed, "good"),
        ("added, not compared", diff.added, None),
        ("removed, not compared", diff.removed, None),
        ("edited, not compared", diff.edited, None),
        ("run on one side only", comparison.not_run, None),
        ("not scored on both sides", comparison.unjudged, None),
    ]
    return [each for each in lists if each[1]]


def some_names(names: list[str], width: int = 140) -> str:
    """As many as fit in about `width` characters, and how many more there are."""
    ends = itertools.accumulate(len(name) + 2 for name in names[:width])
    return some_of(names, max(1, sum(end <= width for end in ends)))


def comparison_warnings(comparison: Comparison) -> list[Line]:
    return [Line(one_line(f"Note: {warning}.", 400), "warn") for warning in comparison.warnings]


class Fact(NamedTuple):
    label: str
    value: str
    detail: str = ""
    tone: Tone = None


def facts(meta: Experiment, summary: Summary) -> list[Fact]:
    """The headline score first."""
    is_suite = meta.kind == "suite"
    listed = [_composite(summary)] if is_suite else []
    listed.append(_accuracy(summary, "passed" if is_suite else "accuracy"))
    if summary.k:
        listed += _repeats(summary)
    listed += _agent_failures(summary) if is_suite else _errors(summary)
    return listed + _usage(summary, is_suite)


def _composite(summary: Summary) -> Fact:
    if summary.composite is None:
        return Fact("composite", "none", "no cell was graded")
    interval = summary.composite_interval
    shown = interval and f"95% interval {figures.score_range(interval, True)}"
    return Fact("composite", figures.score(summary.composite, True), shown or "")


def _accuracy(summary: Summary, label: str) -> Fact:
    if summary.pass_rate is None:
        return Fact(label, "none", "no run was scored")
    detail = (
        f"{summary.passed:,} of {counted(summary.passed + summary.failed, 'run')} passed; "
        f"95% interval {figures.score_range(summary.pass_rate_interval, False)}"
    )
    if summary.unscored:
        detail += f"; {summary.unscored:,} unscored"
    return Fact(label, figures.percent(summary.pass_rate), detail)


def _repeats(summary: Summary) -> list[Fact]:
    k, flaky = summary.k, summary.flaky
    return [
        Fact(f"pass@{k}", figures.percent(summary.pass_at_k), f"at least one of {k} runs passes"),
        Fact(f"pass^{k}", figures.percent(summary.pass_all_k), f"all {k} runs pass"),
        _count("flaky", len(flaky), some_names(flaky, 60), "warn"),
    ]


def _count(label: str, count: int, detail: str, tone: Tone) -> Fact:
    return Fact(label, f"{count:,}", detail, tone) if count else Fact(label, "0")


def _kinds_of_error(count: int, timeouts: int) -> str:
    kinds = {"failed": count - timeouts, "timed out": timeouts}
    return ", ".join(f"{number:,} {kind}" for kind, number in kinds.items() if number > 0)


def _errors(summary: Summary) -> list[Fact]:
    return [
        _count("errors", summary.errors, _kinds_of_error(summary.errors, summary.timeouts), "bad"),
        _count("breaches", summary.breaches, "of limits, which fail no case", "warn"),
    ]


def _agent_failures(summary: Summary) -> list[Fact]:
    failures = max(0, summary.errors - summary.faults)
    detail = "of the task or harness, not the agent; left out of every composite"
    return [
        _count("agent failures", failures, _kinds_of_error(failures, summary.timeouts), "bad"),
        _count("faults", summary.faults, detail, "warn"),
    ]


def _usage(summary: Summary, is_suite: bool) -> list[Fact]:
    silent, no_cost = "not reported", "unpriced" if is_suite else "not reported"
    slow = [figures.duration(each) for each in (summary.latency_p95_ms, summary.latency_max_ms)]
    label = "wall time" if is_suite else "latency"
    listed = [
        Fact(label, silent)
        if summary.latency_p50_ms is None
        else Fact(
            label, figures.duration(summary.latency_p50_ms), "median; p95 {}, max {}".format(*slow)
        ),
        Fact("tokens", silent)
        if summary.total_tokens is None
        else Fact("tokens", figures.amount(summary.total_tokens), "in all"),
    ]
    if summary.total_cost is None:
        listed.append(Fact("cost", no_cost))
    elif summary.runs_without_cost:
        detail = f"at least; {no_cost} for {counted(summary.runs_without_cost, 'run')}"
        listed.append(Fact("cost", figures.money(summary.total_cost), detail))
    else:
        detail = f"{figures.money(summary.total_cost / summary.runs)} per run"
        listed.append(Fact("cost", figures.money(summary.total_cost), detail))
    if summary.judge_cost is not None:
        listed.append(Fact("judge cost", figures.money(summary.judge_cost), "on top of the cost"))
    if summary.superseded_runs:
        cost = summary.superseded_cost
        detail = f"on top, for {counted(summary.superseded_runs, 'run')} redone or cut short"
        listed.append(Fact("superseded", no_cost if cost is None else figures.money(cost), detail))
    return listed
