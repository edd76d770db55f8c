"""What a run used and what it cost, in the same terms for every agent."""

from dataclasses import dataclass
from typing import NamedTuple


class Tokens(NamedTuple):
    """`input` leaves out cached tokens, and `output` includes reasoning."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0

    def plus(self, other: "Tokens") -> "Tokens":
        return Tokens(*map(sum, zip(self, other, strict=True)))


class Prices(NamedTuple):
    """US dollars per million tokens."""

    input: float
    output: float
    cache_read: float
    cache_write: float

    def of(self, tokens: Tokens) -> float:
        return sum(price * count for price, count in zip(self, tokens, strict=True)) / 1e6


@dataclass
class Usage:
    """One try, subagents included. None means that the agent does not say."""

    tokens: Tokens | None = None
    cost: float | None = None
    turns: int | None = None
    subagents: int | None = None
    model_time_s: float | None = None
    ttft_s: float | None = None


@dataclass(frozen=True)
class Model:
    # As the agent's command line spells it.
    id: str
    # None accepts any thinking level.
    levels: tuple[str, ...] | None = None
    prices: Prices | None = None
    # The agent reports what this model costs, even if it lists no prices.
    billed: bool = False

    @property
    def priced(self) -> bool:
        return self.billed or self.prices is not None

    def cost(self, usage: Usage) -> float | None:
        """None if unknown, which is not the same as free."""
        if usage.cost is not None or usage.tokens is None:
            return usage.cost
        if self.prices is not None:
            return self.prices.of(usage.tokens)
        return 0.0 if self.billed and not any(usage.tokens) else None
