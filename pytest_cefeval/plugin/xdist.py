"""Under xdist: the controller's part, a worker's part, and the side channel between them.

Reports alone will not do: a stop must reach workers that are ahead of their items, and the
controller must learn of an experiment even if Ctrl-C comes before its first report.
"""

import contextlib
import dataclasses
import functools
import threading
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

import pytest

from pytest_cefeval.commands.session import Session, Tally
from pytest_cefeval.commands.setting import Setting
from pytest_cefeval.errors import CefError
from pytest_cefeval.plugin.arguments import host_of
from pytest_cefeval.plugin.internals import (
    EVAL_GROUP,
    LargeGroupScheduling,
    forgive_a_worker_crash,
)
from pytest_cefeval.plugin.maxfail import MaxFail
from pytest_cefeval.plugin.nodes import SPEC, usage_error
from pytest_cefeval.plugin.progress import LiveProgress
from pytest_cefeval.results.keys import RunId
from pytest_cefeval.results.records import RunRecord
from pytest_cefeval.runner.run import Run
from pytest_cefeval.runner.signals import Signals

# What the controller may send, besides another worker's run. Any other text is a reason to stop.
INTERRUPT = "interrupt"
BEGIN = "begin"
# Beyond the grace for calls in flight: time for workers to end their agents.
_SETTLE_S = 30
_WAITS_APART_S = 0.5
# An item waits through the crashes of every run ahead of it in its lane.
_MOST_CRASHES_PER_ITEM = 50


@dataclasses.dataclass
class Expected:
    """What collection, here or in the workers, has found to do."""

    has_experiments: bool = False
    # Tests that must get to their end for the exit code to be 0.
    unfinished: set[str] = dataclasses.field(default_factory=set)


def exit_at_once() -> None:
    """For a third Ctrl-C: pytest prints this as one line, where it would print a traceback."""
    pytest.exit("stopped at once; the finished runs are saved", pytest.ExitCode.INTERRUPTED)


class Worker:
    """A worker's end of the side channel."""

    def __init__(
        self,
        tests: pytest.Session,
        session: Session,
        said: list[str],
        has_experiments: bool,
        runs: int,
    ) -> None:
        self._session = session
        self._channel = tests.config.workerinput["cefeval"]["channel"]  # type: ignore[attr-defined]
        ordinary = [item.nodeid for item in tests.items if SPEC not in item.stash]
        self._has_heard = threading.Event()
        if not ordinary:
            self._has_heard.set()
        self.send("collected", said, ordinary, has_experiments, runs)
        # If the controller is killed, its workers must not go on spending.
        self._channel.setcallback(self._on_message, endmarker=INTERRUPT)
        threading.Thread(target=self._report_waits, name="cefeval-waits", daemon=True).start()

    def _report_waits(self) -> None:
        told = 0
        while not self._channel.isclosed():
            time.sleep(_WAITS_APART_S)
            if (waiting := self._session.rate_limited_calls()) != told:
                self.send("waiting", told := waiting)

    def _on_message(self, message: Any) -> None:
        if isinstance(message, tuple) and (early_stop := self._session.early_stop):
            _, prefix, run_id, data, _ = message
            early_stop.add(prefix, RunId(*run_id), data and RunRecord.decode(data))
            return
        if message == INTERRUPT:
            self._session.executor.interrupt()
        elif message != BEGIN:
            self._session.executor.stop(message)
        self._has_heard.set()

    def wait_for_ordinary_tests(self) -> None:
        """Other workers may be running them still."""
        self._has_heard.wait()

    def send(self, *message: Any) -> None:
        """To `Controller._on_message`, unless the controller has gone."""
        with contextlib.suppress(OSError):
            self._channel.send(message)

    def send_run(self, run: Run) -> None:
        """A run is over, with or without a record."""
        data = run.record and run.record.encode()
        self.send("run", run.experiment.prefix, tuple(run.id), data, run.replayed)

    def send_tallies(self, *, settled: bool = False) -> None:
        """The controller waits, at the end, for every worker's to be `settled`."""
        tallies = [self._session.tally(eval) for eval in self._session.recorders]
        self.send("tallies", [dataclasses.asdict(tally) for tally in tallies], settled)


class Controller:
    """Fixes the id, relays stops, and forgives crashed workers."""

    def __init__(
        self, config: pytest.Config, setting: Setting, expected: Expected, progress: LiveProgress
    ) -> None:
        if host_of(config).tasks:
            raise pytest.UsageError("workers cannot see tasks given in code; name them in config")
        # Workers refuse any other mode, if it turns out that an eval is to run.
        if config.option.dist in ("load", "loadgroup"):
            config.option.dist, config.option.loadscopereorder = "loadgroup", False
        self._config = config
        self._setting = setting
        self._expected = expected
        self._progress = progress
        self._rate_limited: dict[Any, int] = {}
        progress.rate_limited_calls = lambda: sum(self._rate_limited.copy().values())
        self._scheduler: LargeGroupScheduling | None = None
        self._channels: list[Any] = []
        self._tallies: dict[Any, list[Tally]] = {}
        self._unsettled: set[Any] = set()
        self._stop: str | None = None
        self._lock = threading.Lock()
        self._max_fail = MaxFail(config, self.stop_workers)
        self._has_collected = self._may_begin = False
        # Of the ordinary tests that have yet to end.
        self._ordinary_positions: set[int] = set()
        self._unsaid: list[str] = []
        # For stopping early, every worker hears of every run.
        self._runs: list[Sequence[Any]] = []
        self._crashes: Counter[str] = Counter()
        self._signals = Signals(lambda: None, exit_at_once)
        cleanups = contextlib.ExitStack()
        cleanups.enter_context(self._signals.handled())
        config.add_cleanup(cleanups.close)

    def pytest_xdist_make_scheduler(self, config: pytest.Config, log: Any) -> object:
        if config.option.dist == "loadgroup":
            self._scheduler = LargeGroupScheduling(config, log, self._on_complete)
        return self._scheduler

    def pytest_runtest_logreport(self, report: Any) -> None:
        if self._scheduler and (report.when == "call" or report.skipped):
            self._scheduler.last_judged[report.node] = report.nodeid

    def _on_complete(self, position: int) -> None:
        self._ordinary_positions.discard(position)
        if not self._ordinary_positions:
            self._let_evals_begin()

    def pytest_testnodedown(self, node: Any, error: object) -> None:
        """Ordinary tests that are left now will never run, or be queued behind evals."""
        output = getattr(node, "workeroutput", {})
        if reason := output.get("shouldfail") or output.get("shouldstop"):
            self.stop_workers(str(reason))
        elif output.get("exitstatus") == pytest.ExitCode.INTERRUPTED:
            self.stop_workers("the run was interrupted")
        elif error:
            self._let_evals_begin()

    def _let_evals_begin(self) -> None:
        if not self._may_begin:
            self._may_begin = True
            self._tell_workers(BEGIN)

    def pytest_configure_node(self, node: Any) -> None:
        try:
            store = self._setting.opened.worker_options()
        except CefError as error:
            raise usage_error(error) from None
        channel = node.gateway.newchannel()
        channel.setcallback(functools.partial(self._on_message, channel), endmarker=("closed",))
        self._channels.append(channel)
        handed = {"session_id": self._setting.session_id, "store": store, "channel": channel}
        node.workerinput["cefeval"] = {**handed, "dist": self._config.option.dist}

    def _on_message(self, channel: Any, message: Sequence[Any]) -> None:
        """On one of execnet's threads."""
        match message:
            case ("collected", said, ordinary, has_experiments, runs):
                with self._lock:
                    if not self._has_collected:
                        self._has_collected = True
                        self._unsaid += said
                        self._ordinary_positions.update(range(len(ordinary)))
                        self._expected.unfinished.update(ordinary)
                        self._expected.has_experiments = has_experiments
                        self._progress.expect(runs)
                    for run in self._runs:  # to a worker that takes a dead one's place
                        channel.send(run)
                if self._stop or self._may_begin:
                    channel.send(self._stop or BEGIN)
            case ("tallies", tallies, settled):
                self._tallies[channel] = [Tally(**tally) for tally in tallies]
                (self._unsettled.discard if settled else self._unsettled.add)(channel)
            case ("say", line):
                self._unsaid.append(line)
            case ("run", prefix, run_id, data, replayed):
                if record := RunRecord.decode(data) if data else None:
                    self._max_fail.on_record(record)
                self._progress.add((prefix, run_id), record, replayed=replayed)
                if self._setting.options.stop_early:
                    with self._lock:
                        self._runs.append(message)
                        self._tell_workers(message)
            case ("waiting", calls):
                self._rate_limited[channel] = calls
            case ("closed",):
                self._rate_limited.pop(channel, None)
                self._unsettled.discard(channel)

    def stop_workers(self, reason: str) -> None:
        """Have them start no more runs."""
        if self._stop is None or reason == INTERRUPT:
            self._stop = reason
            self._tell_workers(reason)

    def _tell_workers(self, message: object) -> None:
        for channel in self._channels:
            with contextlib.suppress(OSError):
                channel.send(message)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logstart(self) -> None:
        """Any sooner, and it would break into xdist's status line."""
        self._speak_for_workers()

    def _speak_for_workers(self) -> None:
        terminal = self._config.pluginmanager.get_plugin("terminalreporter")
        while self._unsaid and terminal:
            terminal.write_line(self._unsaid.pop(0))

    def pytest_handlecrashitem(self, crashitem: str, report: Any) -> None:
        """The item runs again on another worker, which finds the run that was to blame."""
        nodeid, is_eval, _ = crashitem.rpartition(EVAL_GROUP)
        self._crashes[nodeid] += 1
        if not is_eval or self._crashes[nodeid] > _MOST_CRASHES_PER_ITEM:
            return
        report.outcome = "rerun"
        report.cef_crashed = True
        if self._scheduler and self._scheduler.last_judged.get(report.node) != nodeid:
            self._expected.unfinished.add(nodeid)
        else:  # It has its verdict, although an earlier crash may have left it waiting for one.
            self._expected.unfinished.discard(nodeid)
        forgive_a_worker_crash(self._config)

    def settle(self) -> list[Tally]:
        """Wait for the workers to save what they have in flight."""
        self.stop_workers(INTERRUPT)
        deadline = time.monotonic() + self._setting.grace_s + _SETTLE_S
        while self._unsettled and time.monotonic() < deadline:
            self._speak_for_workers()
            time.sleep(0.01)
        self._signals.hold_off()
        return [tally for tallies in list(self._tallies.values()) for tally in tallies]
