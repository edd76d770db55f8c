"""The runs that one process makes: beginning their experiments, and bringing them to rest."""

import contextlib
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from pytest_cefeval.commands.early_stop import EarlyStop
from pytest_cefeval.commands.fingerprint import Fingerprint
from pytest_cefeval.commands.publish import count_runs
from pytest_cefeval.commands.reuse import find_reused
from pytest_cefeval.commands.setting import Setting
from pytest_cefeval.errors import StoreError, describe_exception
from pytest_cefeval.names import counted
from pytest_cefeval.redaction import redact_json
from pytest_cefeval.results.keys import RunId, prefix_in
from pytest_cefeval.results.records import Experiment
from pytest_cefeval.runner.attempts import last_attempt
from pytest_cefeval.runner.budget import Budget
from pytest_cefeval.runner.eval import Eval
from pytest_cefeval.runner.executor import Executor
from pytest_cefeval.runner.recorder import Recorder, Recording, deliver_spool
from pytest_cefeval.runner.run import Parent, Run
from pytest_cefeval.runner.signals import Signals, raise_interrupt
from pytest_cefeval.runner.threads import can_run_inline
from pytest_cefeval.runner.timeouts import abandon_at_exit
from pytest_cefeval.tracing.clients import watching
from pytest_cefeval.tracing.tracer import Tracer

# Time for agents to be ended and their cost read, once runs are cancelled.
_CANCEL_S = 20
# The least that timed-out calls get to return, once they leave no room for other runs.
_LEAST_PATIENCE_S = 10


@dataclass
class Tally:
    """What a process did for one experiment, in plain values that can cross to the controller."""

    meta: dict[str, Any]
    attempt: int
    resumed: bool
    # Whether an earlier attempt may be running still.
    overlaps: bool
    called: int = 0
    replayed: int = 0
    # `cef_run` tests that were not reached, although their runs have records.
    unchecked: int = 0
    # Reason -> runs.
    not_run: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    # What went wrong in our own code or on this machine, and stopped the runs.
    error: str | None = None
    # Key -> record, for those that nothing would store.
    unsaved: dict[str, str] = field(default_factory=dict)
    # Key -> record in brief, from a worker that has seen the store fail.
    records: dict[str, bytes] = field(default_factory=dict)
    # The spool that a worker left files in, as `host:folder` -> how many are run records.
    spools: dict[str, int] = field(default_factory=dict)

    def add(self, other: "Tally") -> None:
        """Take in another worker's part."""
        # Every worker weighs the same cases in the same order, but one may have heard of more.
        states = filter(None, [self.meta["stopping"], other.meta["stopping"]])
        self.meta["stopping"] = max(states, key=lambda state: state["cases"], default=None)
        self.attempt = max(self.attempt, other.attempt)
        self.overlaps |= other.overlaps
        self.called += other.called
        self.replayed += other.replayed
        self.unchecked += other.unchecked
        self.not_run = Counter(self.not_run) + Counter(other.not_run)
        self.notes = list(dict.fromkeys(self.notes + other.notes))
        self.error = self.error or other.error
        self.unsaved |= other.unsaved
        self.records |= other.records
        self.spools |= other.spools


class Session:
    """`on_over` hears of each run as it ends. `on_third_interrupt` raises."""

    def __init__(
        self,
        setting: Setting,
        experiment_ids: Mapping[Eval, str],
        on_over: Callable[[Run], None],
        *,
        early_stop: EarlyStop | None = None,
        in_worker: bool = False,
        on_third_interrupt: Callable[[], None] = raise_interrupt,
    ) -> None:
        options = setting.options
        self.setting = setting
        self.executor = Executor(
            self._on_over,
            # Among xdist workers, --cef-jobs is kept by the number of groups.
            providers_at_once=1 if in_worker else options.jobs,
            patience_s=max(setting.timeout_ms / 1000, _LEAST_PATIENCE_S),
            gate=early_stop,
        )
        self.signals = Signals(self.executor.interrupt, on_third_interrupt)
        self.recorders: dict[Eval, Recorder] = {}
        self.runs: dict[Eval, dict[RunId, Run]] = defaultdict(dict)
        self.unchecked: Counter[Eval | None] = Counter()
        self.early_stop = early_stop
        self._tell = on_over
        self.fingerprint = Fingerprint(setting, experiment_ids)
        self._ids = experiment_ids
        self._in_worker = in_worker
        self._budget = None
        if options.max_cost is not None:
            prefixes = [prefix_in(eval.scope, each) for eval, each in experiment_ids.items()]
            self._budget = Budget(
                options.max_cost, setting.store, prefixes, is_shard=bool(options.shard)
            )
        self._releases: dict[Eval, Callable[[], None]] = {}
        self._notes: dict[Eval, list[str]] = defaultdict(list)
        self._started_at = time.time()
        self._settled = False
        self._reused = find_reused(setting, experiment_ids)
        self._watching: contextlib.ExitStack | None = None
        config = setting.project.config
        self.tracer = Tracer(
            config.prices,
            keeps_messages=config.traces,
            offline=options.offline,
            check_budget=self._budget.why_overspent if self._budget else None,
            first_width=math.ceil(setting.concurrency / setting.processes),
            timeout_s=setting.timeout_ms / 1000,
            sharers=setting.processes * (options.shard[1] if options.shard else 1),
        )
        self._recording = Recording(
            setting.opened,
            setting.store,
            setting.session_id,
            named=options.experiment_id is not None,
            retry_errors=options.retry_errors,
        )

    def _on_over(self, run: Run) -> None:
        # Runs that a stop has left out are no random part of the cases, so they are no evidence.
        if self.early_stop and (run.record or not self.executor.stop_reason):
            self.early_stop.add(run.experiment.prefix, run.id, run.record)
        self._tell(run)

    def begin(self, eval: Eval) -> Recorder:
        """Begins the eval's experiment the first time."""
        if eval not in self.recorders:
            deliver_spool(self.setting.store, self.setting.opened)
            # Before anything is written, since the target may refuse the version.
            if release := eval.pin(self._ids[eval]):
                self._releases[eval] = release
            reused = self._reused.get(eval)
            if self._reused and not reused:
                self._notes[eval].append(
                    f"no model call was reused: {self.setting.options.reuse} did not run the same"
                )
            meta = {
                "reused_from": reused and reused.id,
                "git_commit": self.fingerprint.commit,
                "mixed": self.fingerprint.keep(eval, self._ids[eval]),
                "note": redact_json(self.setting.options.note),
            }
            recording = replace(
                self._recording, meta=meta, reused=reused.trace_of if reused else None
            )
            recorder = Recorder(eval, self._ids[eval], recording, self._budget)
            self.recorders[eval] = recorder
            began_at, now = recorder.meta.git_commit, self.fingerprint.commit
            if began_at and now and began_at != now:
                self._notes[eval].append(
                    f"the git commit changed since it began, from {began_at[:10]} to {now[:10]}"
                )
        return self.recorders[eval]

    def start(self, wanted: Iterable[tuple[Eval, RunId]], width: int | None) -> list[Run]:
        """Cases share one lane of that width, and cells get a lane for each provider.

        With no width, or at concurrency 1, cases execute on the main thread as they are waited for.
        """
        by_provider: dict[str | None, list[Run]] = defaultdict(list)
        widths: dict[str | None, int] = {None: width or 1}
        runs = self._make_runs(wanted)
        if self._watching is None:
            self._watching = contextlib.ExitStack()
            self._watching.enter_context(watching(self.tracer))
        for run, eval in runs.items():
            provider = eval.provider(run.id)
            by_provider[provider.name if provider else None].append(run)
            if provider:  # suites that share a provider keep to the stricter limit
                name = provider.name
                widths[name] = min(provider.width, widths.get(name, provider.width))
        if width is None or (self.setting.concurrency == 1 and can_run_inline()):
            for run in by_provider.pop(None, []):
                run.inline = True
        for provider_name, lane in by_provider.items():
            grows = self.setting.is_concurrency_auto and not provider_name
            self.executor.start(
                lane, widths[provider_name], for_provider=bool(provider_name), grows=grows
            )
        return list(runs)

    def _make_runs(self, wanted: Iterable[tuple[Eval, RunId]]) -> dict[Run, Eval]:
        parents: dict[Eval, Parent] = {}
        runs: dict[Run, Eval] = {}
        for eval, run_id in wanted:
            if eval not in parents:
                recorder, cancelled = self.begin(eval), self.executor.cancelled
                parents[eval] = Parent(
                    recorder.id,
                    recorder.prefix,
                    eval.params,
                    recorder.store,
                    cancelled,
                    self.tracer,
                )
            if run_id not in self.runs[eval]:
                self.runs[eval][run_id] = run = Run(run_id, parents[eval])
                runs[run] = eval
        for eval in parents:
            self.executor.add(self.recorders[eval], [run for run in runs if runs[run] is eval])
        return runs

    def rate_limited_calls(self) -> int:
        """How many runs have a call that is waiting for its provider just now."""
        return self.tracer.waiting

    def settle(self, say: Callable[[str], None] = lambda _: None) -> None:
        """Start nothing more, and let what is in flight be saved."""
        if self._settled:
            return
        self._wait_for_runs(say)
        self._settled = True
        executor = self.executor
        if executor.in_flight or executor.has_timed_out or executor.interrupted:
            abandon_at_exit(self._started_at, self.setting.grace_s)
        executor.close()
        # Code that is still running must not get its model calls through unseen.
        if self._watching and not (executor.in_flight or executor.leftovers):
            self._watching.close()
        for eval in self._ids:
            eval.close()
        for eval, recorder in self.recorders.items():
            if run := next(iter(self.runs[eval].values()), None):
                recorder.save_last_strays(run)
            recorder.save_unsaved()
            leftovers = (each for run in self.runs[eval].values() for each in run.leftovers)
            if hung := sum(each in executor.leftovers for each in leftovers):
                note = f"{counted(hung, 'call')} timed out and never returned, at a cost unknown"
                self._notes[eval].append(note)
        deliver_spool(self.setting.store, self.setting.opened)
        if self._in_worker:
            return  # other workers may need the pins yet
        for eval, release in self._releases.items():
            if eval not in self.recorders or pin_is_spare(self.setting, self.tally(eval)):
                self._notes[eval] += release_pin(release)

    def _wait_for_runs(self, say: Callable[[str], None]) -> None:
        executor, grace_s = self.executor, self.setting.grace_s

        def has_cells() -> bool:
            runs = executor.in_flight.copy()
            return any(executor.recorder_of(run).eval.provider(run.id) for run in runs)

        def has_calls() -> bool:
            return bool(executor.in_flight or executor.leftovers) and not self.signals.hurry

        executor.stop("the run was stopped")
        _wait_while(lambda: bool(executor.in_flight) and not executor.interrupted, math.inf)
        executor.cancelled.set()
        _wait_while(has_cells, _CANCEL_S)
        if waited_for := len(executor.in_flight) + len(executor.leftovers):
            with contextlib.suppress(OSError):  # after SIGHUP there is no terminal
                say(f"waiting up to {grace_s:g} s for {waited_for} runs; Ctrl-C again to stop now")
        _wait_while(has_calls, grace_s)

    def tally(self, eval: Eval) -> Tally:
        """What this process has done for the eval so far."""
        recorder, runs = self.recorders[eval], self.runs[eval].values()
        records = recorder.records.copy()
        # What a worker finds from this run's own attempts was paid for by one that has died since.
        own = recorder.opening.number if self._in_worker else math.inf
        replayed = sum(run.record.attempt < own for run in runs if run.replayed and run.record)
        stopped = self.executor.stop_reason or ""
        not_run = Counter(run.not_run or stopped for run in runs if run.key not in records)
        has_store = not (self._in_worker and self.setting.store.error)
        called = len(runs) - replayed - not_run.total()
        recorder.meta.stopping = None
        if self.early_stop:
            recorder.meta.stopping = self.early_stop.state(recorder.prefix)
            del not_run[self.early_stop.reason(recorder.prefix) or ""]  # the summary tells of those
        return Tally(
            recorder.meta.model_dump(mode="json"),
            recorder.attempt,
            recorder.opening.number > 1,
            recorder.opening.overlaps,
            called=called,
            replayed=replayed,
            unchecked=self.unchecked[eval],
            not_run=dict(not_run),
            notes=self._notes[eval],
            error=self.executor.error,
            unsaved={key: data.decode() for key, data in recorder.unsaved.copy().items()},
            records={} if has_store else {key: each.encode() for key, each in records.items()},
            spools=self.setting.spooled_runs() if self._in_worker else {},
        )

    def close(self) -> None:
        """Let go of the locks."""
        for recorder in self.recorders.values():
            is_whole = len(recorder.records) == recorder.meta.planned_runs and not recorder.unsaved
            recorder.journal.close(completed=is_whole)
            if is_whole and not any(each.fault for each in recorder.records.values()):
                recorder.traces.remove_logs()


def _wait_while(condition: Callable[[], bool], seconds: float) -> None:
    give_up_at = time.monotonic() + seconds
    while condition() and time.monotonic() < give_up_at:
        time.sleep(0.002)


def pin_is_spare(setting: Setting, tally: Tally) -> bool:
    """Whether no other shard or resume can still be sending runs to the pinned version."""
    meta = Experiment.model_validate(tally.meta)
    alone = not (setting.options.shard or tally.overlaps)
    with contextlib.suppress(StoreError):
        alone = alone and last_attempt(setting.store, meta) <= tally.attempt
        return alone or count_runs(setting.store, meta) >= (meta.planned_runs or 0)
    return alone


def release_pin(release: Callable[[], None]) -> list[str]:
    """Returns a note if that failed."""
    try:
        release()
    except Exception as error:
        return [f"the version pin could not be released: {describe_exception(error)}"]
    return []
