"""The runs that one process makes: beginning their experiments, and bringing them to rest."""

import contextlib
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from pytest_cefeval.commands.publish import count_runs
from pytest_cefeval.commands.setting import Setting
from pytest_cefeval.errors import StoreError, describe_exception
from pytest_cefeval.results.keys import RunId
from pytest_cefeval.results.records import Experiment
from pytest_cefeval.runner.eval import Eval
from pytest_cefeval.runner.executor import Runner
from pytest_cefeval.runner.leftovers import Leftovers
from pytest_cefeval.runner.recorder import (
    Recorder,
    Recording,
    deliver_spool,
    git_commit,
    last_attempt,
)
from pytest_cefeval.runner.run import Job, Lane, weigh_suspicion
from pytest_cefeval.runner.signals import Interrupts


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
    # Key -> record, for those that nothing would store.
    unsaved: dict[str, str] = field(default_factory=dict)
    # Key -> record in brief, from a worker that has seen the store fail.
    records: dict[str, bytes] = field(default_factory=dict)
    # The spool that a worker left files in, as `host:folder` -> how many are run records.
    spools: dict[str, int] = field(default_factory=dict)

    def add(self, other: "Tally") -> None:
        self.attempt = max(self.attempt, other.attempt)
        self.overlaps |= other.overlaps
        self.called += other.called
        self.replayed += other.replayed
        self.unchecked += other.unchecked
        self.not_run = Counter(self.not_run) + Counter(other.not_run)
        self.notes = list(dict.fromkeys(self.notes + other.notes))
        self.unsaved |= other.unsaved
        self.records |= other.records
        self.spools |= other.spools


class Execution:
    def __init__(
        self,
        setting: Setting,
        experiment_ids: Mapping[Eval, str],
        on_over: Callable[[Job], None],
        *,
        in_worker: bool = False,
    ) -> None:
        self.setting, self._ids, self._in_worker = setting, experiment_ids, in_worker
        # Among xdist workers, --cef-jobs is kept by the number of groups.
        self.runner = Runner(on_over, providers_at_once=1 if in_worker else setting.options.jobs)
        self.recorders: dict[Eval, Recorder] = {}
        self.jobs: dict[tuple[Eval, RunId], Job] = {}
        self.interrupts = Interrupts(self.runner.interrupt)
        self.unchecked: Counter[Eval | None] = Counter()
        self._leftovers = Leftovers()
        self._releases: dict[Eval, Callable[[], None]] = {}
        self._notes: dict[Eval, list[str]] = {subject: [] for subject in experiment_ids}
        self._settled = False
        options = setting.options
        self._recording = Recording(
            setting.opened,
            setting.store,
            setting.session,
            git_commit(setting.project.root),
            named=options.experiment_id is not None,
            retry_errors=options.retry_errors,
            max_cost=options.max_cost,
        )

    def recorder(self, subject: Eval) -> Recorder:
        """Begins the subject's experiment the first time."""
        if subject not in self.recorders:
            deliver_spool(self.setting.store, self.setting.opened)
            # Before anything is written, since the target may refuse the version.
            if release := subject.route(self._ids[subject]):
                self._releases[subject] = release
            recorder = Recorder(subject, self._ids[subject], self._recording)
            self.recorders[subject] = recorder
            began_at, now = recorder.meta.git_commit, self._recording.git_commit
            if began_at and now and began_at != now:
                self._notes[subject].append(
                    f"the git commit changed since it began, from {began_at[:10]} to {now[:10]}"
                )
        return self.recorders[subject]

    def job(self, subject: Eval, run_id: RunId) -> Job:
        if (subject, run_id) not in self.jobs:
            self.jobs[subject, run_id] = Job(self.recorder(subject), run_id)
        return self.jobs[subject, run_id]

    def start(self, work: Iterable[tuple[Eval, RunId]], width: int) -> list[Job]:
        """Cases share one lane of that width; cells get a lane for each provider.

        At concurrency 1 the cases get no lane, and run on the main thread as they are waited for.
        """
        by_provider: dict[str | None, list[Job]] = {}
        widths: dict[str | None, int] = {None: width}
        for subject, run_id in dict.fromkeys(work):
            provider = subject.provider(run_id)
            by_provider.setdefault(provider.name if provider else None, []).append(
                self.job(subject, run_id)
            )
            if provider:  # suites that share a provider keep to the stricter limit
                widths[provider.name] = min(provider.width, widths.get(provider.name, 1 << 30))
        jobs = [job for each in by_provider.values() for job in each]
        if self.setting.concurrency == 1 and threading.current_thread() is threading.main_thread():
            self.keep_here(by_provider.pop(None, []))
        self.runner.start(
            Lane(each, widths[name], for_provider=name is not None)
            for name, each in by_provider.items()
        )
        return jobs

    @staticmethod
    def keep_here(jobs: list[Job]) -> None:
        weigh_suspicion(jobs)
        for job in jobs:
            job.runs_here = True

    def settle(self, say: Callable[[str], None] = lambda _: None) -> None:
        """Start nothing more, and let what is in flight be saved."""
        if self._settled:
            return
        runner = self.runner
        runner.stop("the run was stopped")
        if not runner.interrupted:
            runner.drain()
        runner.cancel_agents()
        grace_s = self.setting.project.config.interrupt_grace_ms / 1000
        deadline = time.monotonic() + grace_s
        if runner.in_flight:
            say(
                f"waiting up to {grace_s:g} s for {runner.in_flight} runs; Ctrl-C again to stop now"
            )
        while runner.in_flight and not self.interrupts.hurry and time.monotonic() < deadline:
            runner.drain(0.05)
        self._settled = True
        runner.close()
        records = (job.record for job in self.jobs.values() if job.record and not job.replayed)
        if runner.interrupted or any(record.status == "timeout" for record in records):
            self._leftovers.abandon_at_exit()
        for subject in self._ids:
            subject.close()
        for recorder in self.recorders.values():
            recorder.save_unsaved()
        deliver_spool(self.setting.store, self.setting.opened)
        if self._in_worker:
            return  # other workers may need the pins yet
        for subject, release in self._releases.items():
            begun = subject in self.recorders
            if not begun or pin_is_spare(self.setting, self.tally(subject)):
                self._notes[subject] += release_pin(release)

    def tally(self, subject: Eval) -> Tally:
        recorder = self.recorders[subject]
        jobs = [job for job in self.jobs.values() if job.recorder is recorder]
        records = recorder.records.copy() if self._in_worker and self.setting.store.error else {}
        # What a worker finds from this run's own attempts was paid for by one that has died since.
        own = recorder.opening.number if self._in_worker else math.inf
        replayed = sum(job.record.attempt < own for job in jobs if job.replayed and job.record)
        stopped = self.runner.stop_reason or ""
        not_run = Counter(job.not_run or stopped for job in jobs if job.record is None)
        return Tally(
            recorder.meta.model_dump(mode="json"),
            recorder.attempt,
            recorder.opening.number > 1,
            recorder.opening.overlaps,
            called=len(jobs) - replayed - not_run.total(),
            replayed=replayed,
            unchecked=self.unchecked[subject],
            not_run=dict(not_run),
            notes=self._notes[subject],
            unsaved={key: data.decode() for key, data in recorder.unsaved.items()},
            records={key: record.encode() for key, record in records.items()},
            spools=self.setting.spooled_runs() if self._in_worker else {},
        )

    def close(self) -> None:
        for recorder in self.recorders.values():
            is_whole = len(recorder.records) == recorder.meta.planned_runs and not recorder.unsaved
            recorder.journal.close(completed=is_whole)


def pin_is_spare(setting: Setting, tally: Tally) -> bool:
    """Whether no other shard or resume can still be sending runs to the pinned version."""
    meta = Experiment.model_validate(tally.meta)
    alone = not (setting.options.shard or tally.overlaps)
    with contextlib.suppress(StoreError):
        alone = alone and last_attempt(setting.store, meta) <= tally.attempt
        return alone or count_runs(setting.store, meta) >= (meta.planned_runs or 0)
    return alone


def release_pin(release: Callable[[], None]) -> list[str]:
    try:
        release()
    except Exception as error:
        return [f"the version pin could not be released: {describe_exception(error)}"]
    return []
