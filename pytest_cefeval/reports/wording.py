"""What every report says, in the same words: its sentences and its labelled figures."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from pytest_cefeval.analysis.comparison import Comparison
from pytest_cefeval.analysis.difference import Difference
from pytest_cefeval.analysis.ranking import variant_name
from pytest_cefeval.analysis.sequential import SETTLED
from pytest_cefeval.analysis.summary import has_verdicts, headline, summary_of
from pytest_cefeval.names import counted, some_of
from pytest_cefeval.reports import figures
from pytest_cefeval.results.records import Experiment, Results, RunRecord
from pytest_cefeval.results.summary import Summary
from pytest_cefeval.scoring.explain import explain_misses
from pytest_cefeval.text import clip, one_line, printable

Tone = Literal["good", "bad", "warn", "bold"] | None
# Which runs a figure counts, so that a page can lead to them. Empty is all; text ignores it.
Selection = Mapping[str, str | Sequence[str]] | None
ERRORED = ("error", "timeout")
VERDICT_TONES: dict[str | None, Tone] = {"better": "good", "worse": "bad", "equivalent": "bold"}
_TITLES = {
    "better": "Better than the baseline",
    "worse": "Worse than the baseline",
    "equivalent": "Equivalent to the baseline",
    "inconclusive": "Inconclusive",
}
_TESTS = {
    "mcnemar": "exact McNemar test",
    "sign-flip": "sign-flip test",
    "sequential": "sequential test",
}
# Fewer changed cases than this cannot reach p < 0.05, even if all move the same way.
_FEWEST_DECISIVE = 6
_MOST_SENTENCES = 3
_ERROR_WIDTH = 2000


class Line(NamedTuple):
    """A line of text, and how it is to be coloured."""

    text: str
    tone: Tone = None


def run_name(run: RunRecord, meta: Experiment) -> str:
    """Unique in an experiment, because no case id holds a bracket."""
    return f"{run.case_id}[{run.repeat}]" if meta.repeats > 1 or run.repeat > 1 else run.case_id


def what_ran(meta: Experiment) -> str:
    """`triage v3 on support 1.4.0 (model=small)`."""
    dataset = meta.dataset + (f" v{meta.dataset_version}" if meta.dataset_version else "")
    subject = meta.subject or " ".join(filter(None, [meta.workflow_id, meta.workflow_version]))
    variant = f" ({variant_name(meta.params)})" if meta.params else ""
    return one_line(f"{dataset} on {subject}{variant}", 400)


def _what_went_wrong(run: RunRecord) -> str | None:
    if run.fault is not None:
        return f"fault, not measured: {run.fault}"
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
    """The first reason why the run missed."""
    if problem := _what_went_wrong(run):
        return one_line(problem.partition("\n")[0], most)
    lines = explain_misses(run.scores, most=1) or ["did not pass"]
    others = f" ({lines[-1]})" if lines[-1].startswith("and ") and len(lines) > 1 else ""
    return clip(lines[0], most - len(others)) + others


def alerts(results: Results, with_saving: bool = True) -> list[Line]:
    """What a reader must know before trusting the figures."""
    meta, summary = results.meta, summary_of(results)
    lines = []

    def say(text: str, tone: Tone = "warn") -> None:
        lines.append(Line(one_line(text, 1200), tone))

    count = f"{summary.errors:,} of {summary.runs:,}"
    if summary.runs and summary.errors == summary.runs and summary.faults < summary.runs:
        first = "".join(f" The first: {miss_in_one_line(run, 300)}" for run in results.runs[:1])
        say(f"EVERY RUN ERRORED ({count}).{first}", "bad")
    if summary.faults:
        reason = next(iter(summary.fault_reasons), "")
        say(
            f"{summary.faults:,} of {counted(summary.runs, 'run')} could not be measured, so the "
            "scores may be too low; a resume redoes these faults."
            + (reason and f" The commonest reason: {reason}"),
            "bad",
        )
    if meta.status == SETTLED:
        lines += [saving(summary.runs, summary.saved_runs, summary.saved_cost)] * with_saving
    elif meta.status != "completed":
        planned = f" of {meta.planned_runs:,}" if meta.planned_runs else ""
        say(f"This experiment is {meta.status}: it has {summary.runs:,}{planned} runs.")
    if results.unreadable:
        shown = some_of((one_line(message, 300) for message in results.unreadable), 3)
        say(f"{counted(len(results.unreadable), 'record')} could not be read or counted: {shown}")
    if meta.mixed:
        say("The code changed before a resume, so these runs mix more than one version of it.")
    if meta.no_judge:
        say("This ran with no judge: rubrics were not judged, and count in no score.")
    if meta.settings.get("sandbox") is False:
        say("Agents ran with no sandbox, so they could have read the answers or each other's work.")
    if meta.reused_from or summary.reused_calls:
        source = meta.reused_from or "an earlier experiment"
        say(f"Reused {counted(summary.reused_calls, 'model call')} from {source}.", "bold")
    if summary.stray_calls:
        say(
            f"{counted(summary.stray_calls, 'model call')} ({figures.money(summary.stray_cost)}) "
            "came from threads that belong to no run, and count only in what was paid."
        )
    for name, why in summary.metric_errors.items():
        say(f"The metric {name} {why}")
    if meta.note:
        say(f"Note: {meta.note}", "bold")
    return lines


def alerts_of_several(experiments: Sequence[Results], with_saving: bool = True) -> list[Line]:
    """Each alert once, after the ids of those that have it unless all do."""
    owners: dict[Line, list[str]] = {}
    for each in experiments:
        for line in alerts(each, with_saving):
            owners.setdefault(line, []).append(each.meta.id)
    return [
        line
        if len(ids) == len(experiments)
        else line._replace(text=f"{some_of(ids, 3)}: {line.text}")
        for line, ids in owners.items()
    ]


def history_alerts(series: Sequence[Results]) -> list[Line]:
    """Of a trend, everyone's. Of a pair the candidate's, since the verdict warns of the other."""
    return alerts_of_several(series if len(series) > 2 else series[-1:])


def caveats(meta: Experiment) -> list[str]:
    """The alerts in a word or two each, for a list of experiments."""
    summary = meta.summary or Summary()
    applying = {
        counted(summary.faults, "fault"): summary.faults,
        "mixed": meta.mixed,
        "no judge": meta.no_judge,
        "no sandbox": meta.settings.get("sandbox") is False,
        "reused calls": summary.reused_calls,
    }
    return [words for words, applies in applying.items() if applies]


def saving(runs: int, saved_runs: int, saved_cost: float | None) -> Line:
    """What stopping early saved."""
    cost = f" and about {figures.money(saved_cost)}" if saved_cost else ""
    return Line(
        f"Stopped early, after {runs:,} of {runs + saved_runs:,} runs, which saved "
        f"{counted(saved_runs, 'call')}{cost}. The intervals allow for that.",
        "bold",
    )


def verdict_title(comparison: Comparison) -> Line:
    """A few words. A trend that went up and down is not called inconclusive."""
    steps = {point.verdict for point in comparison.trend}
    if comparison.verdict == "inconclusive" and {"better", "worse"} <= steps:
        return Line("Up and down", "warn")
    return Line(_TITLES[comparison.verdict], VERDICT_TONES.get(comparison.verdict, "warn"))


def deciding_first(comparison: Comparison) -> list[tuple[str, Difference]]:
    """The tested scores: first what decided the verdict, and of several the headline."""
    return sorted(
        comparison.tested,
        key=lambda each: (
            each[1].verdict != comparison.verdict,
            not each[1].hangs_on_faults,
            not each[1].changed,
            each[0] != comparison.measure,
        ),
    )


def verdict_sentences(comparison: Comparison) -> list[str]:
    """What changed, then how sure that is."""
    tested = deciding_first(comparison)
    if not tested:
        return ["No case was scored with the same content on both sides, so nothing was compared."]
    unit = "case" if comparison.fixtures is None else "fixture"
    worth_saying = [
        (name, each)
        for name, each in tested[1:]
        if name == comparison.measure or each.verdict in ("better", "worse")
    ]
    first, *others = (
        _went(name, each, each is not comparison.accuracy, unit)
        for name, each in [tested[0], *worth_saying][:_MOST_SENTENCES]
    )
    deciding = tested[0][1]
    corrected = f", corrected for {len(tested)} scores" if len(tested) > 1 else ""
    sentences = [
        *_trend_sentences(comparison),
        first,
        f"{_meaning(comparison, deciding, unit)} "
        f"({figures.p_value(deciding.p_value)}, {_TESTS[deciding.test]}{corrected}).",
    ]
    if deciding.more_cases:
        more = counted(deciding.more_cases, f"more {unit}")
        sentences.append(f"About {more} would settle a difference of this size.")
    return sentences + others


def _went(name: str, change: Difference, numeric: bool, unit: str) -> str:
    was, now = (figures.score(each, numeric) for each in (change.baseline, change.candidate))
    # A scorer's name keeps its spelling.
    subject = name.capitalize() if not numeric or name == "composite" else f"The mean {name}"
    return (
        f"{subject} went from {was} to {now} on {counted(change.cases, f'shared {unit}')}: "
        f"{figures.difference(change.delta, numeric)}{'' if numeric else ' points'} "
        f"(95% interval {figures.difference_range(change.interval, numeric)})."
    )


def _meaning(comparison: Comparison, change: Difference, unit: str) -> str:
    if change.verdict == "equivalent":
        margin = figures.gap(comparison.margin or 0, change is not comparison.accuracy)
        return f"Any difference is shown to be within {margin} either way"
    if change.verdict != "inconclusive":
        return "Chance alone would rarely give a difference this large"
    if change.hangs_on_faults:
        faults = counted(comparison.baseline_faults + comparison.candidate_faults, "fault")
        return f"That does not hold with the {faults} counted against it"
    if not change.changed:
        if comparison.trend:
            return f"Every {unit} ended where it began"
        if comparison.regressed:
            return "Gains and losses cancel out on every fixture"
        return f"No {unit} changed its score"
    if change.changed < _FEWEST_DECISIVE:
        return f"Only {counted(change.changed, unit)} changed, too few to rule out chance"
    return "Chance alone could well give a difference this large"


def _trend_sentences(comparison: Comparison) -> list[str]:
    if not comparison.trend:
        return []
    scores = [figures.score(point.score, comparison.numeric) for point in comparison.trend]
    shown = scores if len(scores) <= 8 else [scores[0], "…", *scores[-6:]]
    steps = Counter(point.verdict for point in comparison.trend[1:])
    verdicts = ", ".join(f"{counted(count, 'step')} {verdict}" for verdict, count in steps.items())
    course = f"{comparison.measure} was {', '.join(shown)}"
    return [
        f"Over {len(scores):,} experiments {course}: {verdicts}.",
        "The rest sets the last against the first.",
    ]


def case_lists(comparison: Comparison) -> list[tuple[str, list[str], Tone]]:
    """The cases that moved, then those that were not compared."""
    diff = comparison.dataset_diff
    lists: list[tuple[str, list[str], Tone]] = [
        ("regressed", comparison.regressed, "bad"),
        ("fixed", comparison.fixed, "good"),
        ("with a fault", comparison.faulted, "warn"),
        ("added, not compared", diff.added, None),
        ("removed, not compared", diff.removed, None),
        ("edited, not compared", diff.edited, None),
        # After an early stop that is most of the dataset, and no news.
        ("run on one side only", comparison.not_run if comparison.margin is None else [], None),
        ("not scored on both sides", comparison.unjudged, None),
    ]
    return [each for each in lists if each[1]]


def some_names(names: list[str], width: int = 140) -> str:
    """As many as fit in about `width` characters, and how many more there are."""
    ends = itertools.accumulate(len(name) + 2 for name in names[:width])
    return some_of(names, max(1, sum(end <= width for end in ends)))


def comparison_warnings(comparison: Comparison) -> list[Line]:
    """Reasons to doubt the verdict."""
    return [Line(one_line(f"Note: {warning}.", 400), "warn") for warning in comparison.warnings]


class Fact(NamedTuple):
    """A labelled figure at the top of a report."""

    label: str
    value: str
    detail: str = ""
    tone: Tone = None
    runs: Selection = None


def facts(meta: Experiment, summary: Summary) -> list[Fact]:
    """The headline score first. A figure that would say nothing is left out."""
    is_suite = meta.kind == "suite"
    listed = _scores(meta, summary) + _repeats(summary) + _problems(summary, is_suite)
    listed += [
        Fact(
            one_line(name, 60),
            "none" if value is None else figures.score(value, True),
            "your metric",
            runs={},
        )
        for name, value in summary.metrics.items()
    ]
    return listed + _usage(summary, is_suite) + _costs(summary, is_suite)


def _scores(meta: Experiment, summary: Summary) -> list[Fact]:
    name, numeric, score, interval = headline(meta, summary)
    listed = []
    if numeric:
        label = one_line(name, 60)
        detail = f"mean; 95% interval {figures.score_range(interval, True)}" if interval else "mean"
        if score is None:
            listed.append(Fact(label, "none", "no cell was graded"))
        else:
            listed.append(Fact(label, figures.score(score, True), detail, runs={"scored": name}))
    judged_something = any(field.rate is not None for field in summary.fields.values())
    if has_verdicts(summary) and (judged_something or not numeric):
        detail = (
            f"{summary.passed:,} of {counted(summary.passed + summary.failed, 'run')} passed; "
            f"95% interval {figures.score_range(summary.pass_rate_interval, False)}"
        )
        rate = figures.percent(summary.pass_rate)
        listed.append(Fact("accuracy", rate, detail, runs={"outcome": "passed"}))
    elif not numeric:
        listed.append(Fact("accuracy", "none", "no run was scored"))
    if summary.unscored:
        why = "neither passed nor failed, as nothing gave a verdict"
        listed.append(Fact("unscored", f"{summary.unscored:,}", why, runs={"outcome": "unscored"}))
    return listed


def _repeats(summary: Summary) -> list[Fact]:
    k, flaky = summary.k, summary.flaky
    if not k:
        return []
    return [
        Fact(f"pass@{k}", figures.percent(summary.pass_at_k), f"at least one of {k} runs passes"),
        Fact(f"pass^{k}", figures.percent(summary.pass_all_k), f"all {k} runs pass"),
        _count("flaky cases", len(flaky), some_names(flaky, 60), "warn", {"flag": "flaky"}),
    ]


def _count(label: str, count: int, detail: str, tone: Tone, runs: Selection) -> Fact:
    return Fact(label, f"{count:,}", detail, tone, runs) if count else Fact(label, "0")


def _problems(summary: Summary, is_suite: bool) -> list[Fact]:
    errors = max(0, summary.errors - summary.faults)
    detail = f"{summary.timeouts:,} timed out; " * bool(summary.timeouts) + "each scores 0"
    label = "agent errors" if is_suite else "errors"
    listed = [_count(label, errors, detail, "bad", {"outcome": ERRORED})]
    if summary.faults:
        why = (
            f"not measured, and not the {'agent' if is_suite else 'target'}'s doing; each scores 0"
        )
        listed.append(_count("faults", summary.faults, why, "warn", {"outcome": "fault"}))
    if summary.breaches:
        why = "of limits, which fail no case"
        listed.append(_count("breaches", summary.breaches, why, "warn", {"flag": "breach"}))
    return listed


def _usage(summary: Summary, is_suite: bool) -> list[Fact]:
    listed = []
    if summary.latency_p50_ms is not None:
        median, p95, most = map(
            figures.duration,
            (summary.latency_p50_ms, summary.latency_p95_ms, summary.latency_max_ms),
        )
        label = "wall time" if is_suite else "latency"
        listed.append(Fact(label, median, f"median; p95 {p95}, max {most}"))
    if summary.total_tokens is not None:
        listed.append(Fact("tokens", figures.amount(summary.total_tokens), "in all"))
    return listed


def _costs(summary: Summary, is_suite: bool) -> list[Fact]:
    no_cost = "unpriced" if is_suite else "not reported"
    if summary.total_cost is None:
        listed = [Fact("cost", no_cost)]
    elif summary.runs_without_cost:
        detail = f"at least; {no_cost} for {counted(summary.runs_without_cost, 'run')}"
        listed = [Fact("cost", figures.money(summary.total_cost), detail)]
    else:
        detail = f"{figures.money(summary.total_cost / summary.runs)} per run"
        listed = [Fact("cost", figures.money(summary.total_cost), detail)]
    if summary.judge_cost is not None:
        listed.append(Fact("judge cost", figures.money(summary.judge_cost), "on top of the cost"))
    if summary.superseded_runs:
        cost = summary.superseded_cost
        detail = f"on top, for {counted(summary.superseded_runs, 'run')} redone or cut short"
        listed.append(Fact("superseded", no_cost if cost is None else figures.money(cost), detail))
    paid = figures.money(summary.paid_cost)
    if summary.paid_cost is not None and paid != figures.money(summary.total_cost):
        known = "is known to have" if summary.runs_without_cost else "really"
        listed.append(Fact("paid", paid, f"all that this experiment {known} spent"))
    return listed
