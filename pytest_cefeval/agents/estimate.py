"""What a suite would take: runs, dollars and wall time for each provider."""

import heapq
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

from pytest_cefeval.agents.adapters.base import Tokens
from pytest_cefeval.agents.suite import Cell, Suite
from pytest_cefeval.results.records import RunRecord

# A guess at a short task of about ten turns, for when nothing has been measured.
ASSUMED_TOKENS = Tokens(input=10_000, output=3_000, cache_read=150_000, cache_write=20_000)
ASSUMED_WALL_S = 60.0
_TOKEN_COLUMNS = ("tokensInput", "tokensOutput", "tokensCacheRead", "tokensCacheWrite")
# From the closest likeness between a planned cell and an earlier run to none at all.
_LIKENESS = (
    ("model", "thinking", "fixture"),
    ("model", "thinking"),
    ("model",),
    ("thinking", "fixture"),
    ("fixture",),
    (),
)


@dataclass
class ProviderEstimate:
    provider: str
    runs: int = 0
    # Of the priced runs; None if there are none.
    cost: float | None = None
    wall_s: float = 0
    unpriced_models: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Estimate:
    providers: list[ProviderEstimate]
    total: ProviderEstimate


class _Profile:
    """Earlier runs, grouped in every way that a planned cell can resemble them."""

    def __init__(self, runs: Sequence[RunRecord]) -> None:
        self._groups: dict[tuple[object, ...], list[RunRecord]] = defaultdict(list)
        for run in runs:
            for columns in _LIKENESS:
                row = run.cell or {}
                self._groups[columns, *(row.get(column) for column in columns)].append(run)

    def one_run(self, cell: Cell) -> tuple[float | None, float]:
        """Its dollars and seconds."""
        who = cell.contestant
        own = {"model": who.selector, "thinking": who.thinking, "fixture": cell.fixture.id}
        keys = ((columns, *map(own.get, columns)) for columns in _LIKENESS)
        runs = next((self._groups[key] for key in keys if key in self._groups), [])
        rows = [run.cell for run in runs if run.cell and run.metrics.tokens is not None]
        tokens, wall_s = ASSUMED_TOKENS, min(ASSUMED_WALL_S, cell.fixture.timeout_s)
        if rows:
            means = (fmean(float(row.get(key) or 0) for row in rows) for key in _TOKEN_COLUMNS)
            tokens = Tokens(*map(round, means))
        if runs:
            wall_s = fmean(run.metrics.duration_ms or 0 for run in runs) / 1000
        billed = [
            run.metrics.cost
            for run in runs
            if run.metrics.cost is not None and run.cell and run.cell.get("model") == who.selector
        ]
        if billed:
            return fmean(billed), wall_s
        return who.model.prices.of(tokens) if who.model.prices else None, wall_s


def usable_runs(runs: Sequence[RunRecord]) -> list[RunRecord]:
    """Those that show what the work takes. A crash or a refusal is cheap, and says nothing."""
    return [run for run in runs if run.cell and run.status != "failed"]


def estimate_suite(
    suite: Suite, repeats: int, jobs: int | None = None, earlier: Sequence[RunRecord] = ()
) -> Estimate:
    profile = _Profile(earlier)
    providers: dict[str, ProviderEstimate] = {}
    for cell in suite.cells.values():
        cost, wall_s = profile.one_run(cell)
        provider = cell.contestant.provider
        sums = providers.setdefault(provider, ProviderEstimate(provider))
        sums.runs += repeats
        sums.wall_s += wall_s * repeats
        if cost is not None:
            sums.cost = (sums.cost or 0) + cost * repeats
        elif cell.contestant.selector not in sums.unpriced_models:
            sums.unpriced_models.append(cell.contestant.selector)
    listed = list(providers.values())
    # Each provider starts when one of `jobs` places comes free.
    free_at = [0.0] * (jobs or len(listed))
    for each in listed:
        each.wall_s *= math.ceil(each.runs / suite.table.per_provider_jobs) / each.runs
        heapq.heapreplace(free_at, free_at[0] + each.wall_s)
    costs = [each.cost for each in listed if each.cost is not None]
    total = ProviderEstimate(
        "total",
        sum(each.runs for each in listed),
        sum(costs) if costs else None,
        max(free_at),
        [model for each in listed for model in each.unpriced_models],
    )
    return Estimate(listed, total)
