"""Numbers as people read them. A figure that nobody reported is never shown as zero."""

import math

from pytest_cefeval.analysis.statistics import Interval

UNKNOWN = "-"


def percent(rate: float | None) -> str:
    """Only all is 100%, and only none is 0%."""
    if rate is None:
        return UNKNOWN
    shown = f"{rate:.1%}"
    if shown == "100.0%" and rate < 1:
        return ">99.9%"
    return "<0.1%" if shown == "0.0%" and rate > 0 else shown


def score(value: float | None, is_suite: bool) -> str:
    return f"{value:.3f}" if is_suite and value is not None else percent(value)


def score_range(interval: Interval | None, is_suite: bool) -> str:
    return " to ".join(score(end, is_suite) for end in interval) if interval else UNKNOWN


def difference(delta: float | None, is_suite: bool = False) -> str:
    """Signed, in percentage points for a dataset, with digits enough to tell it from zero."""
    if delta is None:
        return UNKNOWN
    value, digits = (round(delta, 9), 3) if is_suite else (round(delta * 100, 7), 1)
    if not value:
        return "0"
    return f"{value:+.{max(digits, -math.floor(math.log10(abs(value))))}f}"


def p_value(value: float) -> str:
    if value < 0.001:
        return "p < 0.001"
    # Cut, not rounded, so that 0.0498 does not read as 0.050.
    return f"p = {math.floor(value * 1000 + 1e-9) / 1000:g}"


def amount(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def money(dollars: float | None) -> str:
    if dollars is None:
        return UNKNOWN
    digits = max(2, 2 - math.floor(math.log10(dollars))) if 0 < dollars < 1 else 2
    whole, _, cents = f"{dollars:,.{min(digits, 12)}f}".partition(".")
    return f"${whole}.{cents.rstrip('0'):0<2}"


def duration(milliseconds: float | None) -> str:
    if milliseconds is None:
        return UNKNOWN
    if milliseconds < 999.5:
        return f"{round(milliseconds, 3):.3g} ms"
    if milliseconds < 120_000:
        return f"{milliseconds / 1000:.3g} s"
    return f"{milliseconds / 60_000:,.1f} min"
