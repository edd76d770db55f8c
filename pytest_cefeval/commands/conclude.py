"""The end of a run: close each experiment, compare it, apply the gates, and say what happened."""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from pytest_cefeval.analysis.gates import gate_failures
from pytest_cefeval.cases import Case
from pytest_cefeval.commands.baselines import find_baseline, with_cases
from pytest_cefeval.commands.publish import Published, close_experiment
from pytest_cefeval.commands.session import Session, Tally, pin_is_spare, release_pin
from pytest_cefeval.commands.setting import Setting
from pytest_cefeval.errors import CefError
from pytest_cefeval.reports.terminal import Line, closing_summary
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


def conclude_session(session: Session) -> Conclusion:
    """For runs that were made in this process, whose records and cases are at hand."""
    conclusion, interrupted = Conclusion(), session.executor.interrupted
    for eval, recorder in session.recorders.items():
        tally, known = session.tally(eval), recorder.records.copy()
        _conclude(conclusion, session.setting, tally, interrupted, known, eval.cases)
    session.close()
    return _with_store_lines(conclusion, session.setting, {})


def conclude_workers(setting: Setting, tallies: Iterable[Tally], interrupted: bool) -> Conclusion:
    """For runs that were made elsewhere: everything is read from the store."""
    merged: dict[str, Tally] = {}
    for tally in tallies:
        prefix = experiment_prefix(Experiment.model_validate(tally.meta))
        if merged.setdefault(prefix, tally) is not tally:
            merged[prefix].add(tally)
    conclusion = Conclusion()
    for _, tally in sorted(merged.items()):
        if not tally.meta["live"] and pin_is_spare(setting, tally):
            tally.notes += release_pin(lambda tally=tally: _unpin(setting, tally))  # type: ignore[misc]
        known = {key: RunRecord.decode(data) for key, data in tally.records.items()}
        _conclude(conclusion, setting, tally, interrupted, known, None)
    spools = {place: runs for tally in merged.values() for place, runs in tally.spools.items()}
    return _with_store_lines(conclusion, setting, spools)


def _unpin(setting: Setting, tally: Tally) -> None:
    # The workers' release functions ended with them; pinning again gets one.
    if release := setting.workflow(tally.meta["workflowId"]).pin(tally.meta["id"]):
        release()


def _conclude(
    conclusion: Conclusion,
    setting: Setting,
    tally: Tally,
    interrupted: bool,
    known: Mapping[str, RunRecord],
    cases: Mapping[str, Case] | None,
) -> None:
    options, notes = setting.options, list(tally.notes)
    # Through the spool, which does not wait again for a store that has just failed.
    opened = copy.copy(setting.opened)
    opened.store = setting.store

    def complete(results: Results) -> Results | None:
        if cases is None:
            with_cases(opened, results)
        else:
            results.cases = cases
        try:
            return find_baseline(opened, results.meta, options.baselines, results.cases.values())
        except CefError as error:
            notes.append(f"not compared with a baseline: {error}")
            return None

    published = close_experiment(
        setting.store,
        Experiment.model_validate(tally.meta),
        known,
        complete,
        unfinished="interrupted" if interrupted else "partial",
        shard=f"{options.shard[0]}-a{tally.attempt}" if options.shard else None,
        fully_scored=not tally.unchecked,
    )
    results, comparison = published.results, published.comparison
    if options.baselines and comparison is None:
        notes.append(f"{', '.join(options.baselines)} gives no baseline for {results.meta.dataset}")
    if published.error:
        notes.append(
            f"the summary is not in the store, and counts only the runs at hand: {published.error}"
        )
    notes += [f"{count:,} not run: {reason}" for reason, count in tally.not_run.items()]
    if tally.unchecked:
        notes.append(f"{tally.unchecked:,} tests were not reached, so their runs lack those scores")
    lines = closing_summary(results, comparison)
    if tally.replayed or (tally.resumed and not options.shard):
        resumed = f"attempt {tally.attempt}: {tally.replayed:,} replayed, {tally.called:,} called"
        lines.append(Line(f"resumed as {resumed}", None))
    lines += [Line(note, "warn") for note in dict.fromkeys(notes)]
    if not published.error:
        key, location = f"{experiment_prefix(results.meta)}report.html", setting.opened.location
        report = f"{location}/{key}" if setting.opened.is_local else f"{key} in {location}"
        lines.append(Line(f"report: {report}", None))
    if tally.error:
        lines += [Line(line, "bad") for line in f"ERROR: {tally.error}".splitlines()]
    if tally.unsaved:
        lines.append(Line("NOT SAVED ANYWHERE; store each record under its key:", "bad"))
        lines += [Line(f"{key} {record}", None) for key, record in tally.unsaved.items()]
    conclusion.published.append(published)
    conclusion.notes += notes
    conclusion.lines += [*lines, Line("", None)]
    conclusion.is_broken |= bool(tally.unsaved or tally.error)
    conclusion.resumable |= results.meta.status != "completed" and (
        interrupted or bool(tally.not_run or tally.unchecked or published.error)
    )
    if not options.shard:
        conclusion.failed_gates += gate_failures(
            results, comparison, options.fail_under, options.fail_on_regression
        )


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
