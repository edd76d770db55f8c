"""What has been spent, over all experiments, attempts, workers and shards, and what is left."""

import contextlib
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from pytest_cefeval.errors import StoreError
from pytest_cefeval.results.records import RunRecord
from pytest_cefeval.runner.threads import POLL_S
from pytest_cefeval.store.protocol import overlapped
from pytest_cefeval.store.spool import SpooledStore

# Sums of prices such as 0.1 fall a hair short of the round figure that they stand for.
_ROUNDING = 1e-9
# Runs in flight may finish, until they have taken the total to this share of the budget.
_MOST_OVERRUN = 1.1
# With no cost to go by, this many runs may fail before the budget is given up as unkeepable.
_MOST_BLIND_FAILURES = 3

# An experiment's prefix, and an attempt.
Account = tuple[str, int]


@dataclass
class _Spending:
    """This process's part of an account."""

    paid: float = 0
    in_flight: int = 0
    # Runs that failed or timed out without saying what they had cost.
    unreported: int = 0


class Budget:
    """Runs in flight, and failed ones that reported no cost, count at their experiment's mean.

    Each process keeps its total at `spend/<attempt>-<writer>`, and reads those of the others.
    """

    def __init__(
        self, limit: float, store: SpooledStore, prefixes: Sequence[str], *, is_shard: bool = False
    ) -> None:
        self._limit = limit
        self._store = store
        self._is_shard = is_shard
        self._writer = os.urandom(6).hex()
        self._changed = threading.Condition()
        self._prefixes = prefixes
        self._ours: dict[Account, _Spending] = defaultdict(_Spending)
        self._theirs: dict[str, float] = {}
        # Earlier attempts may have run with no budget, and so have left no totals.
        self._recorded: dict[Account, float] = defaultdict(float)
        # By experiment: how many runs had a cost, and its sum.
        self._priced: dict[str, tuple[int, float]] = {}
        self._unkeepable: str | None = None

    def cover(self, prefix: str, recorded: Iterable[RunRecord]) -> None:
        """Count an experiment, which has these records so far."""
        with self._changed:
            for record in recorded:
                self._recorded[prefix, record.attempt] += record.spent
                self._learn_price(prefix, record)

    def reserve(self, account: Account, stop_reason: Callable[[], str | None]) -> str | None:
        """Wait until another run can be afforded, or return why none will be."""
        while True:
            is_blind = not self._read_others()
            with self._changed:
                in_flight = sum(each.in_flight for each in self._ours.values())
                if reason := stop_reason() or self._unkeepable:
                    return reason
                if is_blind and self._is_shard:
                    return "the budget cannot be kept: the store, with other shards' costs, is away"
                has_room = self._committed() < self._limit - _ROUNDING
                # An experiment's first run goes alone, to learn what a run costs.
                is_alone = not (self._ours[account].in_flight if self._priced else in_flight)
                if has_room and (account[0] in self._priced or is_alone):
                    self._ours[account].in_flight += 1
                    self._publish(account)
                    return None
                if not in_flight:
                    return f"the budget of ${self._limit:g} is used up"
                self._changed.wait(10 * POLL_S)

    def settle(self, account: Account, record: RunRecord | None, paid_before: float = 0) -> None:
        """End a reservation. `paid_before` is the part of the record's cost that is not new."""
        with self._changed:
            self._ours[account].in_flight -= 1
            if record:
                self._ours[account].paid += record.spent - paid_before
                self._learn_from(account, record)
            self._publish(account)
            self._changed.notify_all()

    def why_overspent(self, by_runs_in_flight: float) -> str | None:
        """A reason to cut runs short, if they cost far more than the earlier ones did."""
        with self._changed:
            expected = sum(own.in_flight * self._mean(each) for each, own in self._ours.items())
            spent = self._committed() - expected + by_runs_in_flight
        if spent < self._limit * _MOST_OVERRUN:
            return None
        return f"the budget of ${self._limit:g} was used up during this run"

    def add_late(self, account: Account, cost: float) -> None:
        """A run that timed out has said after all what it cost."""
        with self._changed:
            spending = self._ours[account]
            spending.paid += cost
            spending.unreported = max(0, spending.unreported - 1)
            self._add_price(account[0], cost)
            self._publish(account)

    def _add_price(self, prefix: str, cost: float) -> None:
        runs, total = self._priced.get(prefix, (0, 0.0))
        self._priced[prefix] = runs + 1, total + cost

    def _learn_price(self, prefix: str, record: RunRecord) -> bool:
        metrics = record.metrics
        has_unpriced_calls = metrics.cost is None and metrics.steps
        if has_unpriced_calls or (metrics.cost is None and metrics.stray_cost is None):
            return False
        # That this run's calls were reused says nothing of the next run's.
        self._add_price(prefix, max(record.spent, (metrics.cost or 0) + (metrics.judge_cost or 0)))
        return True

    def _learn_from(self, account: Account, record: RunRecord) -> None:
        if self._learn_price(account[0], record):
            return
        if record.status == "completed":
            advice = "; price its model under [tool.cefeval.prices], and ask streams for usage"
            self._unkeepable = (
                f"the budget cannot be kept: the run of {record.case_id} reported no cost"
                + advice * bool(record.metrics.steps)
            )
        elif record.fault is None:
            self._ours[account].unreported += 1
            unreported = sum(each.unreported for each in self._ours.values())
            if not self._priced and unreported >= _MOST_BLIND_FAILURES:
                self._unkeepable = (
                    f"the budget cannot be kept: {unreported} runs failed and reported no cost; "
                    "raise TargetError with an Outcome to report one"
                )

    def _mean(self, account: Account) -> float:
        """An experiment with no cost yet is taken to be as dear as the dearest."""
        known = [self._priced[account[0]]] if account[0] in self._priced else self._priced.values()
        return max((total / runs for runs, total in known), default=0)

    def _total(self, account: Account) -> float:
        spending = self._ours[account]
        return spending.paid + (spending.in_flight + spending.unreported) * self._mean(account)

    def _committed(self) -> float:
        totals = defaultdict(float, {account: self._total(account) for account in self._ours})
        for key, total in self._theirs.copy().items():
            prefix, _, name = key.rpartition("spend/")
            totals[prefix, int(name.partition("-")[0])] += total
        accounts = {*totals, *self._recorded}
        return sum(max(totals[each], self._recorded.get(each, 0)) for each in accounts)

    def _publish(self, account: Account) -> None:
        prefix, attempt = account
        with contextlib.suppress(StoreError):
            total = repr(self._total(account)).encode()
            self._store.put(f"{prefix}spend/{attempt}-{self._writer}", total)

    def _read_others(self) -> bool:
        """False if the store is away. This machine's other workers are then seen in the spool."""
        try:
            self._read(self._store.list)
        except StoreError:
            with contextlib.suppress(StoreError):
                self._read(self._store.spooled)
            return False
        return True

    def _read(self, list_keys: Callable[[str], Iterable[str]]) -> None:
        listed = (key for prefix in self._prefixes for key in list_keys(prefix + "spend/"))
        keys = [key for key in listed if not key.endswith(self._writer)]
        for key, data in zip(keys, overlapped(self._store, self._store.get, keys), strict=True):
            self._theirs[key] = float(data or 0)
