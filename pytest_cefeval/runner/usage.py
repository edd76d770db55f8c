"""What a run used and cost, from the model calls that it was seen to make."""

import math
from collections.abc import Iterable, Sequence
from datetime import datetime

from pytest_cefeval.results.records import RunMetrics, RunRecord
from pytest_cefeval.results.traces import ModelCall
from pytest_cefeval.tracing.tracer import RunTracer, Stray


def count_call(tracer: RunTracer, record: RunRecord) -> None:
    """Fill in the figures that the target has not reported itself."""
    metrics, paid = record.metrics, tracer.take_paid()
    if not (tracer.seen or paid):
        return
    answered = [call for call in tracer.seen if call.answered]
    # The provider may well charge for the call that was on the wire.
    is_whole = record.status != "timeout" or all(call.answered for call in tracer.seen[-1:])
    reported = metrics.cost
    if metrics.steps is None:
        metrics.steps = len(answered)
    if metrics.tokens is None and is_whole:
        metrics.tokens = _total(map(_tokens, answered))
    if reported is None and is_whole:
        metrics.cost = _total(call.cost for call in answered)
    if reported is None:
        spent = known_cost(paid)
    elif not tracer.replayed and len(paid) == len(answered):
        spent = reported
    elif (spent := _total(call.cost for call in paid)) is None:
        spent = reported * len(paid) / max(len(answered), 1)
    _set_paid(metrics, 0 if tracer.replayed and not paid else spent)
    _count_reused(tracer, metrics)


def count_scoring(tracer: RunTracer, metrics: RunMetrics) -> None:
    """Add the calls of the scorers and the judge."""
    paid = tracer.take_paid()
    if not (tracer.seen or paid):
        return
    before = metrics.paid_by_run
    scoring = (call for call in tracer.trace.calls if call.step == "score" and call.answered)
    metrics.judge_cost = _total(call.cost for call in scoring)
    spent = 0 if tracer.replayed and not paid else known_cost(paid)
    _set_paid(metrics, _known([before, spent]))
    _count_reused(tracer, metrics)


def count_strays(strays: Sequence[Stray], metrics: RunMetrics) -> None:
    """With none, the cost is 0: this run's calls may be counted with another run."""
    metrics.stray_calls = (metrics.stray_calls or 0) + len(strays)
    if strays or not metrics.stray_calls:
        costs = [stray.cost for stray in strays] or [0.0]
        metrics.stray_cost = _known([metrics.stray_cost or None, *costs])


def known_cost(calls: Iterable[ModelCall]) -> float | None:
    """Of those that have a price; None if none has."""
    return _known(call.cost for call in calls)


def _set_paid(metrics: RunMetrics, paid: float | None) -> None:
    """It is stored only where it is not the plain sum of the costs."""
    metrics.paid_cost = None
    plain = metrics.paid_by_run
    if plain is None:
        metrics.paid_cost = paid
    elif not math.isclose(plain, paid or 0):
        metrics.paid_cost = paid or 0


def _count_reused(tracer: RunTracer, metrics: RunMetrics) -> None:
    metrics.reused_calls = sum(call.reused for call in tracer.trace.calls) or None


def _tokens(call: ModelCall) -> int | None:
    return (call.usage.input or 0) + (call.usage.output or 0) if call.usage else None


def _known(amounts: Iterable[float | None]) -> float | None:
    known = [amount for amount in amounts if amount is not None]
    return sum(known) if known else None


def _total(amounts: Iterable[float | None]) -> float | None:
    """The sum; None if there are no amounts, or one of them is unknown."""
    amounts = list(amounts)
    return None if None in amounts else _known(amounts)


def latency_ms(tracer: RunTracer, elapsed_ms: float) -> float:
    """With a recorded reply taking as long as it once did.

    The clock stands still while any call waits, so it can miss others that are in flight then.
    """
    if not tracer.seen:
        return elapsed_ms
    return round(max(elapsed_ms + _in_flight_ms(tracer.replayed), _in_flight_ms(tracer.seen)), 3)


def _in_flight_ms(calls: Iterable[ModelCall]) -> float:
    """How long at least one of the calls was in flight."""
    spans = sorted(
        (datetime.fromisoformat(call.started_at).timestamp() * 1000, call.duration_ms)
        for call in calls
        if call.started_at and call.duration_ms
    )
    taken = until = 0.0
    for start, duration in spans:
        taken += max(start + duration - max(start, until), 0)
        until = max(until, start + duration)
    return taken
