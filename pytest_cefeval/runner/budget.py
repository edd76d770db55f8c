"""What an experiment has spent, across attempts, workers and shards."""

import contextlib
import os
import threading
from collections import defaultdict
from collections.abc import Iterable

from pytest_cefeval.errors import StoreError
from pytest_cefeval.results.records import RunRecord
from pytest_cefeval.store.protocol import EvalStore, overlapped

# Sums of prices such as 0.1 fall a hair short of the round figure that they stand for.
_ROUNDING = 1e-9


class Budget:
    """Each process keeps its running total at `spend/<attempt>-<writer>`, and reads the others'."""

    def __init__(
        self, limit: float, store: EvalStore, prefix: str, recorded: Iterable[RunRecord]
    ) -> None:
        self._limit, self._store, self._prefix = limit, store, prefix + "spend/"
        self._writer = os.urandom(6).hex()
        self._lock = threading.Lock()
        self._totals: dict[str, float] = {}
        self._costless: str | None = None
        # Earlier attempts may have run with no budget, and so have left no totals.
        self._recorded: dict[int, float] = defaultdict(float)
        for record in recorded:
            self._recorded[record.attempt] += record.spent

    def add(self, record: RunRecord) -> None:
        if record.status == "completed" and record.metrics.cost is None and not record.fault:
            self._costless = self._costless or record.case_id
        if record.spent:
            key = f"{self._prefix}{record.attempt}-{self._writer}"
            with self._lock, contextlib.suppress(StoreError):
                self._totals[key] = self._totals.get(key, 0) + record.spent
                self._store.put(key, repr(self._totals[key]).encode())

    def reason_to_stop(self) -> str | None:
        if self._costless:
            return f"the budget cannot be kept: the run of {self._costless} reported no cost"
        if self._spent() >= self._limit - _ROUNDING:
            return f"the budget of ${self._limit:g} is used up"
        return None

    def _spent(self) -> float:
        with contextlib.suppress(StoreError):  # go by the totals last seen
            keys = [key for key in self._store.list(self._prefix) if not key.endswith(self._writer)]
            for key, data in zip(keys, overlapped(self._store, self._store.get, keys), strict=True):
                self._totals[key] = max(float(data or 0), self._totals.get(key, 0))
        by_attempt: dict[int, float] = defaultdict(float)
        for key, total in self._totals.copy().items():
            by_attempt[int(key.removeprefix(self._prefix).partition("-")[0])] += total
        attempts = {*by_attempt, *self._recorded}
        return sum(max(by_attempt[attempt], self._recorded.get(attempt, 0)) for attempt in attempts)
