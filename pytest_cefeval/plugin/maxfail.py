"""`-x`, `--maxfail` and `--stepwise`. Runs are ahead of pytest, so its own count saves no money."""

import threading
from collections.abc import Callable

import pytest

from pytest_cefeval.plugin.reporting import as_seen_by
from pytest_cefeval.results.records import RunRecord


class MaxFail:
    """Counts misses as the runs end, and calls `stop` at the limit."""

    def __init__(self, config: pytest.Config, stop: Callable[[str], None]) -> None:
        self._limit = int(config.option.maxfail or 0)
        if config.getoption("stepwise", False):
            self._limit = 1 + bool(config.option.stepwise_skip)
        self._stop = stop
        self._misses = 0
        self._lock = threading.Lock()

    def count_failed_tests(self, count: int) -> None:
        """Those that pytest has seen so far count too."""
        self._misses = max(self._misses, count)

    def on_record(self, record: RunRecord) -> None:
        """May be called from any thread."""
        if self._limit and as_seen_by(record).passed is False:
            with self._lock:
                self._misses += 1
                if self._misses >= self._limit:
                    self._stop(f"stopped after {self._misses} missed")
