"""Pacers against simulated providers, in virtual time."""

import heapq
import itertools
import math
import random
from dataclasses import dataclass, field

from pytest_cefeval.tracing.pacing import MOST_WIDTH, Pacer

TOKENS_A_CALL = 500


@dataclass
class Provider:
    latency_s: float
    # Calls a second, and how many seconds' worth it takes at once.
    rate: float = math.inf
    burst_s: float = 1
    # Whether the allowance comes back all at once, every `burst_s`.
    in_steps: bool = False
    # The kind of limit that its headers state, if any.
    states: str | None = None
    slots: int | None = None
    # The sigma of a log-normal latency.
    spread: float = 0
    refuses_at_random: float = 0
    round_trip_s: float = 0.04
    seed: int = 0
    refused: int = 0
    most_in_flight: int = 0
    latencies: list = field(default_factory=list)

    def __post_init__(self):
        self._random = random.Random(self.seed)
        self._allowance = self._most = max(self.rate * self.burst_s, 1)
        self._filled_at = 0
        self._free_at = [0] * (self.slots or 0)

    def admits(self, now):
        if self.rate < math.inf:
            at = now // self.burst_s * self.burst_s if self.in_steps else now
            self._allowance = min(self._most, self._allowance + (at - self._filled_at) * self.rate)
            self._filled_at = at
        admitted = self._allowance >= 1 and self._random.random() >= self.refuses_at_random
        self._allowance -= admitted
        self.refused += not admitted
        return admitted

    def answers_at(self, now):
        work = self.latency_s * self._random.lognormvariate(-(self.spread**2) / 2, self.spread)
        ends = now + work
        if self.slots:
            ends = max(now, heapq.heappop(self._free_at)) + work
            heapq.heappush(self._free_at, ends)
        self.latencies.append(ends - now)
        return ends

    def limits(self):
        each = TOKENS_A_CALL if self.states == "tokens" else 1
        return {self.states: self.rate * 60 * each} if self.states else {}

    def retry_after(self, now):
        if not self.states:
            return None
        return math.ceil(self.burst_s - now % self.burst_s) if self.in_steps else 1

    def floor_s(self, calls):
        if self.slots:
            return calls * self.latency_s / self.slots
        return max(calls / self.rate - self.burst_s, 0) + self.latency_s


def simulate(provider, calls, processes=1, sharers=1, timeout_s=120):
    """The seconds that it takes to have every call answered. Processes share the calls."""
    pacers = [Pacer(timeout_s=timeout_s, sharers=sharers) for _ in range(processes)]
    events, order = [], itertools.count()
    wakes = {}
    unsent, answered, now = calls, 0, 0.0

    def at(time, *event):
        heapq.heappush(events, (time, next(order), *event))

    while answered < calls:
        for pacer in pacers:
            while unsent and pacer.has_room and pacer.in_flight < MOST_WIDTH:
                if (delay := pacer.delay(now)) > 1e-9:
                    if wakes.get(pacer, -1) <= now:
                        wakes[pacer] = now + delay
                        at(now + delay, "wake", pacer, None)
                    break
                unsent -= 1
                ticket = pacer.send(now)
                if provider.admits(now):
                    at(provider.answers_at(now), "answer", pacer, ticket)
                else:
                    at(now + provider.round_trip_s, "refusal", pacer, ticket)
        in_flight = sum(pacer.in_flight for pacer in pacers)
        provider.most_in_flight = max(provider.most_in_flight, in_flight)
        now, _, kind, pacer, ticket = heapq.heappop(events)
        if kind == "answer":
            answered += 1
            pacer.answered(ticket, now, {"tokens": TOKENS_A_CALL})
            pacer.note_limits(provider.limits())
        elif kind == "refusal":
            pacer.note_limits(provider.limits())
            pacer.refused(ticket, now, provider.retry_after(now))
            at(now + (provider.retry_after(now) or 0.5), "retry", pacer, None)
        elif kind == "retry":
            unsent += 1
    return now
