"""A summary's figures, each with its label and a few words."""

from typing import NamedTuple

from pytest_cefeval.experiments.records import Experiment, Summary
from pytest_cefeval.names import counted
from pytest_cefeval.reports import figures
from pytest_cefeval.reports.wording import Tone, some_names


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
