"""The xdist controller's part: it fixes the id, relays stops, and forgives crashed workers."""

import contextlib
import functools
import threading
import time
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pytest
from xdist.scheduler import LoadGroupScheduling

from pytest_cefeval.errors import CefError
from pytest_cefeval.evaluation.execution import Tally
from pytest_cefeval.evaluation.interrupts import Interrupts
from pytest_cefeval.evaluation.setting import Setting
from pytest_cefeval.plugin.host import host_of
from pytest_cefeval.plugin.link import INTERRUPT
from pytest_cefeval.plugin.work import usage_error

if TYPE_CHECKING:
    from pytest_cefeval.plugin.closing import Closing

# Beyond the grace for calls in flight: time for workers to end their agents.
_SETTLE_S = 30
# An item waits through the crashes of every run ahead of it in its lane.
_MOST_CRASHES_PER_ITEM = 50


class _IndexedIds(list[str]):
    """xdist looks each id of a group up in a list, which for large groups takes minutes."""

    @functools.cached_property
    def _positions(self) -> dict[str, int]:
        return {nodeid: position for position, nodeid in reversed(list(enumerate(self)))}

    def index(self, nodeid: str, *_: Any) -> int:
        return self._positions[nodeid]


class _Scheduling(LoadGroupScheduling):  # type: ignore[misc]
    def add_node_collection(self, node: Any, *args: Any, **kwargs: Any) -> None:
        super().add_node_collection(node, *args, **kwargs)
        if node in self.registered_collections:
            self.registered_collections[node] = _IndexedIds(self.registered_collections[node])


class Controller:
    def __init__(self, config: pytest.Config, setting: Setting, closing: "Closing") -> None:
        if config.option.dist not in ("load", "loadgroup"):
            raise pytest.UsageError(
                f"--dist {config.option.dist} cannot keep to the limits on concurrency and "
                "providers; use plain -n, or --dist loadgroup"
            )
        if host_of(config).tasks:
            raise pytest.UsageError("workers cannot see tasks given in code; name them in config")
        config.option.dist, config.option.loadscopereorder = "loadgroup", False
        self._config, self._setting, self._closing = config, setting, closing
        self._channels: list[Any] = []
        self._tallies: dict[Any, list[Tally]] = {}
        self._unsettled: set[Any] = set()
        self._stop: str | None = None
        self._misses, self._lock = 0, threading.Lock()
        self._announcement: list[str] | None = None
        self._ordinary: frozenset[str] = frozenset()
        self._crashes: Counter[str] = Counter()
        self.interrupts = Interrupts(lambda: None)
        cleanups = contextlib.ExitStack()
        cleanups.enter_context(self.interrupts.handled())
        config.add_cleanup(cleanups.close)

    def pytest_xdist_make_scheduler(self, config: pytest.Config, log: Any) -> _Scheduling:
        return _Scheduling(config, log)

    def pytest_configure_node(self, node: Any) -> None:
        try:
            store = self._setting.opened.worker_options()
        except CefError as error:
            raise usage_error(error) from None
        channel = node.gateway.newchannel()
        channel.setcallback(functools.partial(self._on_message, channel), endmarker=("closed",))
        self._channels.append(channel)
        handed = {"session": self._setting.session, "store": store, "channel": channel}
        node.workerinput["cefeval"] = handed

    def _on_message(self, channel: Any, message: Sequence[Any]) -> None:
        """On one of execnet's threads."""
        match message:
            case ("collected", said, ordinary, has_experiments):
                with self._lock:
                    if self._announcement is None:
                        self._announcement, self._ordinary = said, frozenset(ordinary)
                        self._closing.expect(ordinary, has_experiments)
                if self._stop:
                    channel.send(self._stop)
            case ("tallies", tallies, settled):
                self._tallies[channel] = [Tally(**tally) for tally in tallies]
                (self._unsettled.discard if settled else self._unsettled.add)(channel)
            case ("miss",):
                with self._lock:
                    self._misses += 1
                if self._misses >= self._config.option.maxfail:
                    self.stop_workers(f"stopped after {self._misses} missed")
            case ("closed",):
                self._unsettled.discard(channel)

    def stop_workers(self, reason: str) -> None:
        if self._stop is None or reason == INTERRUPT:
            self._stop = reason
            for channel in self._channels:
                with contextlib.suppress(OSError):
                    channel.send(reason)

    def pytest_xdist_node_collection_finished(self) -> None:
        terminal = self._config.pluginmanager.get_plugin("terminalreporter")
        while terminal and self._announcement:
            terminal.write_line(self._announcement.pop(0))

    def pytest_handlecrashitem(self, crashitem: str, report: Any) -> None:
        """The item runs again on another worker, which finds the run that was to blame."""
        self._crashes[crashitem] += 1
        if crashitem in self._ordinary or self._crashes[crashitem] > _MOST_CRASHES_PER_ITEM:
            return
        report.outcome, report.cef_crashed = "rerun", True
        self._closing.unfinished.add(crashitem)
        session: Any = self._config.pluginmanager.get_plugin("dsession")
        if self._config.option.maxworkerrestart is None and session._max_worker_restart:
            session._max_worker_restart += 1

    def settle(self) -> list[Tally]:
        """Wait for the workers to save what they have in flight."""
        if self._unsettled or self.interrupts.seen:
            self.stop_workers(INTERRUPT)
        grace_s = self._setting.project.config.interrupt_grace_ms / 1000
        deadline = time.monotonic() + grace_s + _SETTLE_S
        while self._unsettled and time.monotonic() < deadline:
            time.sleep(0.01)
        return [tally for tallies in list(self._tallies.values()) for tally in tallies]
