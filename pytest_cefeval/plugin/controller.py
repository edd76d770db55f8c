"""The xdist controller's part: it fixes the id, relays stops, and forgives crashed workers."""

import contextlib
import functools
import threading
import time
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pytest

from pytest_cefeval.commands.session import Tally
from pytest_cefeval.commands.setting import Setting
from pytest_cefeval.errors import CefError
from pytest_cefeval.plugin.groups import EVAL_GROUP, LargeGroupScheduling
from pytest_cefeval.plugin.host import host_of
from pytest_cefeval.plugin.link import BEGIN, INTERRUPT
from pytest_cefeval.plugin.work import most_misses, usage_error
from pytest_cefeval.runner.signals import Interrupts

if TYPE_CHECKING:
    from pytest_cefeval.plugin.closing import Closing

# Beyond the grace for calls in flight: time for workers to end their agents.
_SETTLE_S = 30
# An item waits through the crashes of every run ahead of it in its lane.
_MOST_CRASHES_PER_ITEM = 50


class Controller:
    def __init__(self, config: pytest.Config, setting: Setting, closing: "Closing") -> None:
        if host_of(config).tasks:
            raise pytest.UsageError("workers cannot see tasks given in code; name them in config")
        # Workers refuse any other mode, if it turns out that an eval is to run.
        if config.option.dist in ("load", "loadgroup"):
            config.option.dist, config.option.loadscopereorder = "loadgroup", False
        self._config, self._setting, self._closing = config, setting, closing
        self._scheduler: LargeGroupScheduling | None = None
        self._channels: list[Any] = []
        self._tallies: dict[Any, list[Tally]] = {}
        self._unsettled: set[Any] = set()
        self._stop: str | None = None
        self._misses, self._lock = 0, threading.Lock()
        self._has_collected = self._may_begin = False
        # Of the ordinary tests that have yet to end.
        self._ordinary_positions: set[int] = set()
        self._unsaid: list[str] = []
        self._crashes: Counter[str] = Counter()
        self.interrupts = Interrupts(lambda: None)
        cleanups = contextlib.ExitStack()
        cleanups.enter_context(self.interrupts.handled())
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
        handed = {"session": self._setting.session, "store": store, "channel": channel}
        node.workerinput["cefeval"] = {**handed, "dist": self._config.option.dist}

    def _on_message(self, channel: Any, message: Sequence[Any]) -> None:
        """On one of execnet's threads."""
        match message:
            case ("collected", said, ordinary, has_experiments):
                with self._lock:
                    if not self._has_collected:
                        self._has_collected = True
                        self._unsaid += said
                        self._ordinary_positions.update(range(len(ordinary)))
                        self._closing.expect(ordinary, has_experiments)
                if self._stop or self._may_begin:
                    channel.send(self._stop or BEGIN)
            case ("tallies", tallies, settled):
                self._tallies[channel] = [Tally(**tally) for tally in tallies]
                (self._unsettled.discard if settled else self._unsettled.add)(channel)
            case ("say", line):
                self._unsaid.append(line)
            case ("miss",):
                with self._lock:
                    self._misses += 1
                if self._misses >= most_misses(self._config):
                    self.stop_workers(f"stopped after {self._misses} missed")
            case ("closed",):
                self._unsettled.discard(channel)

    def stop_workers(self, reason: str) -> None:
        if self._stop is None or reason == INTERRUPT:
            self._stop = reason
            self._tell_workers(reason)

    def _tell_workers(self, message: str) -> None:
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
        report.outcome, report.cef_crashed = "rerun", True
        if self._scheduler and self._scheduler.last_judged.get(report.node) != nodeid:
            self._closing.unfinished.add(nodeid)
        session: Any = self._config.pluginmanager.get_plugin("dsession")
        if self._config.option.maxworkerrestart is None and session._max_worker_restart:
            session._max_worker_restart += 1

    def settle(self) -> list[Tally]:
        """Wait for the workers to save what they have in flight."""
        self.stop_workers(INTERRUPT)
        grace_s = self._setting.project.config.interrupt_grace_ms / 1000
        deadline = time.monotonic() + grace_s + _SETTLE_S
        while self._unsettled and time.monotonic() < deadline:
            self._speak_for_workers()
            time.sleep(0.01)
        self.interrupts.hold_off()
        return [tally for tallies in list(self._tallies.values()) for tally in tallies]
