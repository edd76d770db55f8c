"""The end of a run: close each experiment, compare it, apply the gates, and say what happened."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pytest_cefeval.analysis.gates import gate_failures
from pytest_cefeval.analysis.ranking import variant_name
from pytest_cefeval.analysis.sequential import FINISHED
from pytest_cefeval.cases import Case
from pytest_cefeval.commands.baselines import find_baseline, with_cases
from pytest_cefeval.commands.metrics import load_metrics
from pytest_cefeval.commands.publish import Published, Ranked, close_experiment, leaderboards
from pytest_cefeval.commands.session import Session, Tally, pin_is_spare, release_pin
from pytest_cefeval.commands.setting import Setting
from pytest_cefeval.errors import CefError
from pytest_cefeval.redaction import redact_cases
from pytest_cefeval.reports.terminal import (
    Line,
    closing_summary,
    comparison_lines,
    leaderboard_lines,
)
from pytest_cefeval.results.keys import experiment_prefix
from pytest_cefeval.results.records import Experiment, Results, RunRecord
from pytest_cefeval.runner.recorder import deliver_spool


@dataclass
class Conclusion:
    """What there is to say about all the experiments of a run."""

    published: list[Published] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)
    # Those of the lines that say why a result is not all that was asked for.
    notes: list[str] = field(default_factory=list)
    failed_gates: list[str] = field(default_factory=list)
    # Whether an error stopped the runs, or some records are nowhere but in `lines`.
    is_broken: bool = False
    # Whether a resume would have something to do.
    resumable: bool = False
    # One for each dataset that ran on several variants.
    leaderboards: list[Ranked] = field(default_factory=list)


class _Closed(NamedTuple):
    """An experiment whose summary is written, and what this run has to add to it."""

    published: Published
    tally: Tally
    notes: list[str]


def conclude_session(session: Session) -> Conclusion:
    """For runs that were made in this process, whose records and cases are at hand."""
    setting, interrupted = session.setting, session.executor.interrupted
    closed = [
        _close(setting, session.tally(eval), interrupted, recorder.records.copy(), eval.cases)
        for eval, recorder in session.recorders.items()
    ]
    session.close()
    return _with_store_lines(_conclude(setting, closed, interrupted), setting, {})


def conclude_workers(setting: Setting, tallies: Iterable[Tally], interrupted: bool) -> Conclusion:
    """For runs that were made elsewhere: everything is read from the store."""
    merged: dict[str, Tally] = {}
    for tally in tallies:
        prefix = experiment_prefix(Experiment.model_validate(tally.meta))
        if merged.setdefault(prefix, tally) is not tally:
            merged[prefix].add(tally)
    closed = []
    for _, tally in sorted(merged.items()):
        if not tally.meta["live"] and pin_is_spare(setting, tally):
            tally.notes += release_pin(lambda tally=tally: _unpin(setting, tally))  # type: ignore[misc]
        known = {key: RunRecord.decode(data) for key, data in tally.records.items()}
        closed.append(_close(setting, tally, interrupted, known, None))
    spools = {place: runs for tally in merged.values() for place, runs in tally.spools.items()}
    return _with_store_lines(_conclude(setting, closed, interrupted), setting, spools)


def _unpin(setting: Setting, tally: Tally) -> None:
    # The workers' release functions ended with them; pinning again gets one.
    if release := setting.workflow(tally.meta["workflowId"]).pin(tally.meta["id"]):
        release()


def _close(
    setting: Setting,
    tally: Tally,
    interrupted: bool,
    known: Mapping[str, RunRecord],
    cases: Mapping[str, Case] | None,
) -> _Closed:
    options = setting.options
    notes = list(tally.notes)
    meta = Experiment.model_validate(tally.meta)
    is_configured = meta.kind == "dataset" and meta.workflow_id in setting.project.config.workflows
    # Through the spool, which does not wait again for a store that has just failed.
    opened = copy.copy(setting.opened)
    opened.store = setting.store

    def complete(results: Results) -> Results | None:
        if cases is None:
            with_cases(opened, results)
        else:
            results.cases = redact_cases(cases)
        try:
            return find_baseline(opened, results.meta, options.baselines, results.cases.values())
        except CefError as error:
            notes.append(f"not compared with a baseline: {error}")
            return None

    published = close_experiment(
        setting.store,
        meta,
        known,
        complete,
        unfinished="interrupted" if interrupted else "partial",
        shard=f"{options.shard[0]}-a{tally.attempt}" if options.shard else None,
        fully_scored=not tally.unchecked,
        metrics=load_metrics(setting.project, meta.workflow_id) if is_configured else None,
    )
    if options.baselines and published.comparison is None:
        notes.append(f"{', '.join(options.baselines)} gives no baseline for {meta.dataset}")
    if published.error:
        notes.append(
            f"the summary is not in the store, and counts only the runs at hand: {published.error}"
        )
    notes += [f"{count:,} not run: {reason}" for reason, count in tally.not_run.items()]
    if tally.unchecked:
        notes.append(f"{tally.unchecked:,} tests were not reached, so their runs lack those scores")
    return _Closed(published, tally, list(dict.fromkeys(notes)))


def _conclude(setting: Setting, closed: Sequence[_Closed], interrupted: bool) -> Conclusion:
    """The variants of a dataset get one leaderboard, in place of a summary of each."""
    published = [each.published for each in closed]
    conclusion = Conclusion(published, leaderboards=leaderboards(published))
    ranked_with = {id(each): grid for grid in conclusion.leaderboards for each in grid.experiments}
    for each in closed:
        results, comparison = each.published.results, each.published.comparison
        grid = ranked_with.get(id(results))
        if grid is None:
            conclusion.lines += [*closing_summary(results, comparison), *_remarks(setting, each)]
            conclusion.lines += [*_report_line(setting, each.published), Line("")]
        elif results is grid.experiments[0]:
            variants = [one for one in closed if ranked_with.get(id(one.published.results)) is grid]
            conclusion.lines += _grid_lines(setting, grid, variants)
        tally = each.tally
        conclusion.notes += each.notes
        conclusion.is_broken |= bool(tally.unsaved or tally.error)
        is_cut_short = interrupted or tally.not_run or tally.unchecked or each.published.error
        is_unfinished = results.meta.status not in FINISHED
        has_faults = any(run.fault is not None for run in results.runs)
        conclusion.resumable |= bool(is_unfinished and is_cut_short) or has_faults
        if not setting.options.shard:
            gates = (setting.options.fail_under, setting.options.fail_on_regression)
            conclusion.failed_gates += gate_failures(results, comparison, *gates)
    for error in dict.fromkeys(each.tally.error for each in closed if each.tally.error):
        conclusion.lines += [Line(line, "bad") for line in f"ERROR: {error}".splitlines()]
    return conclusion


def _grid_lines(setting: Setting, grid: Ranked, variants: Sequence[_Closed]) -> list[Line]:
    lines = leaderboard_lines(*grid)
    remarks = (line for each in variants for line in _remarks(setting, each, named=True))
    lines += dict.fromkeys(remarks)
    by_id = {each.published.results.meta.id: each.published for each in variants}
    lines += _report_line(setting, by_id[grid.board.standings[0].experiment], "the leader's ")
    for each in variants:
        if each.published.comparison:
            lines += [Line(""), *comparison_lines(each.published.comparison)]
    return [*lines, Line("")]


def _remarks(setting: Setting, closed: _Closed, *, named: bool = False) -> list[Line]:
    """What became of this attempt."""
    published, tally, notes = closed
    meta = published.results.meta
    name = f"{variant_name(meta.params)}: " if named else ""
    lines = []
    if tally.replayed or (tally.resumed and not setting.options.shard):
        resumed = f"attempt {tally.attempt}: {tally.replayed:,} replayed, {tally.called:,} called"
        lines.append(Line(f"{name}resumed as {resumed}"))
    lines += [Line(name + note, "warn") for note in notes]
    if tally.unsaved:
        lines.append(Line("NOT SAVED ANYWHERE; store each record under its key:", "bad"))
        lines += [Line(f"{key} {record}") for key, record in tally.unsaved.items()]
    return lines


def _report_line(setting: Setting, published: Published, whose: str = "") -> list[Line]:
    key, location = (
        f"{experiment_prefix(published.results.meta)}report.html",
        setting.opened.location,
    )
    report = f"{location}/{key}" if setting.opened.is_local else f"{key} in {location}"
    return [] if published.error else [Line(f"{whose}report: {report}")]


def _with_store_lines(
    conclusion: Conclusion, setting: Setting, spools: Mapping[str, int]
) -> Conclusion:
    """`spools` are those of the workers, which may have folders or machines of their own."""
    options, store, lines = setting.options, setting.store, conclusion.lines
    gated = options.fail_under is not None or options.fail_on_regression
    deliver_spool(store, setting.opened)
    lines.append(Line(f"store: {setting.opened.location}", None))
    elsewhere = {place: runs for place, runs in spools.items() if place != setting.spool_place}
    if waiting := elsewhere | setting.spooled_runs():
        alerts = [
            "the store could not be written" + (f": {store.error}" if store.error else ""),
            *(
                f"{runs:,} run records wait in the local spool, {at}"
                for at, runs in waiting.items()
            ),
            "`cefeval upload` in that project, or a resume there, delivers them",
        ]
        lines += [Line(alert, "bad") for alert in alerts]
    if options.shard and setting.opened.is_default:
        advice = "shards on other machines cannot see it; give them all one --cef-store"
        lines.append(Line(f"this is the default store: {advice}", "warn"))
    if options.shard and gated:
        lines.append(Line("a shard applies no gate; use `cefeval compare` after the last", "warn"))
    elif gated and not conclusion.published:
        conclusion.failed_gates.append("no eval ran, so there is nothing to judge")
    lines += [Line(f"GATE FAILED: {reason}", "bad") for reason in conclusion.failed_gates]
    return conclusion
