"""How fast to send to one provider. Pure: the caller tells the time, so it can be simulated.

A provider that refuses what is too much is given a `Rate`. One that only queues is given a
`Window` on the calls in flight. Nothing says beforehand which kind it is, so both always apply.
"""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass

FIRST_WIDTH = 4
MOST_WIDTH = 500
# Calls a second, once any was refused.
_LEAST_RATE = 0.1
_MOST_RATE = 200
_CATCH_UP_S = 0.05
_REFUSALS_BEFORE_A_PAUSE = 3
_FIRST_PAUSE_S = 0.25


@dataclass(slots=True)
class Ticket:
    """One try at a request, with how things stood when it was sent."""

    number: int
    sent_at: float
    # With this one.
    in_flight: int
    answered_before: int


class Window:
    """How many calls may be in flight: a multiple of what the server is seen to work on at once.

    By Little's law that is its throughput times the latency of a call that does not queue.
    """

    def __init__(self, first_width: int, timeout_s: float) -> None:
        self._first_width = first_width
        self._timeout_s = timeout_s
        self.answered = 0
        # Of calls sent at so light a load that they can have queued but little.
        self._light_latencies: deque[float] = deque(maxlen=32)
        self.latency_s = 0.0
        self._throughput = RecentBest()
        self._slow_in_a_row = 0
        self.queues = False

    def size(self, *, limit_is_stated: bool) -> float:
        """A server that states a limit is trusted to take it, until it is seen to queue."""
        if not self.answered:
            return self._first_width
        if limit_is_stated and not self.queues:
            return MOST_WIDTH
        # Slow calls leave few rounds in which to grow, so each must grow by more.
        gain = 1.5 if self.queues else min(max(2 * min(self._light_latencies), 3), 8)
        # Even if the server can do no more than it has shown, no call comes near its timeout.
        size = self._throughput.value * min(gain * self.latency_s, self._timeout_s / 3)
        return max(size, FIRST_WIDTH if self.queues else self._first_width)

    def note_answer(self, ticket: Ticket, now: float, in_flight: int) -> None:
        """Learn from a call that the server worked on."""
        took = max(now - ticket.sent_at, 1e-3)
        self.answered += 1
        at_once = self._throughput.value * self.latency_s
        if not self._light_latencies or ticket.in_flight <= max(FIRST_WIDTH, at_once / 4):
            self._light_latencies.append(took)
            self.latency_s = sum(self._light_latencies) / len(self._light_latencies)
        meanwhile = self.answered - ticket.answered_before
        span = max(took, self.latency_s)
        self._throughput.add(meanwhile / span, now, keep_s=0 if self.queues else 3 * span)
        # Long replies make some calls slow, but only a queue makes all of them slow.
        self._slow_in_a_row = self._slow_in_a_row + 1 if took > 1.6 * self.latency_s else 0
        if self._slow_in_a_row >= max(6, in_flight / 2):
            self.queues = True


class RecentBest:
    """The highest of the values that were added lately."""

    def __init__(self) -> None:
        self.value = self._runner_up = 0.0
        self._since = -math.inf

    def add(self, value: float, now: float, keep_s: float) -> None:
        """A value counts for between one and two times `keep_s`."""
        if now - self._since > keep_s:
            self.value = self._runner_up
            self._runner_up = 0
            self._since = now
        self._runner_up = max(self._runner_up, value)
        self.value = max(self.value, value)


class Rate:
    """Calls a second, raised a little by each call that had to wait and cut by each refusal.

    It settles where a few calls in a hundred are refused. Processes that share a provider each
    do so, and between them use its whole limit, with no need to know of one another.
    """

    def __init__(self, sharers: int) -> None:
        self._sharers = sharers
        self.value = math.inf
        # What the provider's headers allow. It may let a minute's worth through at once, so this
        # is a ceiling only from the first refusal on.
        self.stated = math.inf
        self._was_refused = False
        self._sent_since_cut = 0
        # The refusal with which the stretch that is being measured began, and those since.
        self._stretch: Ticket | None = None
        self._refused_in_stretch = 0
        self._best_measured = 0.0

    def state(self, limit: float) -> None:
        """Take note of the limit in a reply's headers."""
        if self._was_refused:
            self.value = min(self.value, limit)
        elif self.stated == math.inf:
            self.value = 1.5 * limit / self._sharers
        self.stated = limit

    def rise(self) -> None:
        """The longer nothing is refused, the faster; and faster where only trying can tell."""
        self._sent_since_cut += 1
        if not self._was_refused and self._sent_since_cut < 4 * self.stated < math.inf:
            return  # until a limit that is enforced by the second has had time to show
        step = 0.007 if self.stated == math.inf else 0.001
        self.value *= 1 + min(step * (1 + self._sent_since_cut / 20), 0.02)
        # Any faster, and a crowd of calls would be on the wire when a minute's allowance ends.
        self.value = min(self.value, self.stated * (1 if self._was_refused else 10))

    def cut(self, pace: float, accepted: int) -> None:
        """A call sent at `pace` was refused, after `accepted` others were not."""
        value = pace * (1 - max(1 / (accepted + 4), 0.05))
        if not self._was_refused:
            value = min(value, self.stated / self._sharers)
        # Refusals that go on well below what was once accepted have some other cause than our pace.
        least = self._best_measured * (0.8 if self.stated == math.inf else 0.5)
        self.value = min(max(value, least, _LEAST_RATE), self.stated)
        self._was_refused = True
        self._sent_since_cut = 0

    def measure(self, refused: Ticket) -> None:
        """From one refusal to another the allowance was empty, so what got through is the limit."""
        start = self._stretch = self._stretch or refused
        self._refused_in_stretch += refused is not start
        elapsed = refused.sent_at - start.sent_at
        accepted = refused.number - start.number - self._refused_in_stretch
        if elapsed >= 1 and accepted >= 3:
            self._best_measured = max(self._best_measured, (accepted - 0.5) / elapsed)
            self._stretch = refused
            self._refused_in_stretch = 0


class Pacer:
    """Says when the next call may be sent, from how the earlier ones were answered."""

    def __init__(
        self, first_width: int = FIRST_WIDTH, timeout_s: float = math.inf, sharers: int = 1
    ) -> None:
        """`sharers` is how many processes are known to use the provider: a first guess only."""
        self._window = Window(first_width, timeout_s)
        self._rate = Rate(sharers)
        self.in_flight = 0
        self._sent = 0
        self._next_at = self._slowed_at = -math.inf
        self._last_refused = 0
        self._refused_in_a_row = 0
        self._used_per_call: dict[str, float] = {"requests": 1}

    @property
    def has_room(self) -> bool:
        """Whether the window takes another call."""
        return self.in_flight < round(self._window_size())

    def _window_size(self) -> float:
        return self._window.size(limit_is_stated=self._rate.stated < math.inf)

    def _pace(self) -> float:
        if self._rate.value == math.inf and self._window.answered:
            # Spread out, so that a limit is met by one call and not by a whole window of them.
            return 3 * self._window_size() / self._window.latency_s
        return self._rate.value

    def delay(self, now: float) -> float:
        """Seconds until the rate allows another call."""
        return max(self._next_at - now, 0)

    def send(self, now: float) -> Ticket:
        """Count a call as sent. Its ticket goes to one of `answered`, `refused` and `dropped`."""
        if now - self._next_at < _CATCH_UP_S:
            self._rate.rise()
        # A sender that wakes late may catch up, but not by so much that it makes a burst.
        self._next_at = max(self._next_at, now - _CATCH_UP_S) + 1 / self._pace()
        if self._refused_in_a_row >= _REFUSALS_BEFORE_A_PAUSE and self._sent == self._last_refused:
            # The first call after a pause goes alone, to see whether the provider takes any.
            self._next_at = max(self._next_at, now + _FIRST_PAUSE_S)
        self._sent += 1
        self.in_flight += 1
        return Ticket(self._sent, now, self.in_flight, self._window.answered)

    def answered(self, ticket: Ticket, now: float, used: Mapping[str, float]) -> None:
        """The server did the work. `used` holds the call's tokens, by the kind of limit."""
        self._window.note_answer(ticket, now, self.in_flight)
        self.in_flight -= 1
        for kind, amount in used.items():
            mean = self._used_per_call.get(kind, amount)
            self._used_per_call[kind] = mean + (amount - mean) / min(self._window.answered, 20)

    def note_limits(self, per_minute: Mapping[str, float]) -> None:
        """Take note of the limits that a reply stated, such as `requests` and `tokens`."""
        used = self._used_per_call
        rates = [limit / 60 / used[kind] for kind, limit in per_minute.items() if used.get(kind)]
        if rates:
            self._rate.state(min(rates))

    def refused(self, ticket: Ticket, now: float, retry_after_s: float | None) -> None:
        """The provider said that this call was too much."""
        self.in_flight -= 1
        accepted = max(ticket.number - self._last_refused - 1, 0)
        self._last_refused = max(ticket.number, self._last_refused)
        self._rate.measure(ticket)
        if ticket.sent_at < self._slowed_at:  # it was on its way before we last slowed down
            return
        self._slowed_at = now
        self._refused_in_a_row = 1 if accepted else self._refused_in_a_row + 1
        pauses = self._refused_in_a_row - _REFUSALS_BEFORE_A_PAUSE
        is_long_wait = (retry_after_s or 0) > 2
        if pauses <= 0:
            self._rate.cut(min(self._pace(), _MOST_RATE), accepted)
        if pauses >= 0 or is_long_wait:
            # Nothing is getting through, as when a minute's allowance is spent.
            guess = _FIRST_PAUSE_S * 2 ** min(pauses, 4)
            self._next_at = now + (guess if retry_after_s is None else retry_after_s)

    def dropped(self) -> None:
        """A call ended in a way that says nothing of the provider's limits."""
        self.in_flight -= 1
