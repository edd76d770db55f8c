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


def score(value: float | None, numeric: bool) -> str:
    """A numeric score's mean, or else a pass rate."""
    if not numeric or value is None:
        return percent(value)
    if abs(value) >= 1000:
        return amount(value)
    return f"{value:.3g}" if 1e-9 < abs(value) < 0.001 else f"{value:.3f}"


def score_range(interval: Interval | None, numeric: bool) -> str:
    """The two ends of an interval."""
    return " to ".join(score(end, numeric) for end in interval) if interval else UNKNOWN


def difference(delta: float | None, numeric: bool = False) -> str:
    """Signed, in percentage points for a pass rate, with digits enough to tell it from zero."""
    if delta is None:
        return UNKNOWN
    value, digits = (round(delta, 9), 3) if numeric else (round(delta * 100, 7), 1)
    if not value:
        return "0"
    if abs(value) >= 1000:
        return f"{value:+,.0f}"
    return f"{value:+.{max(digits, -math.floor(math.log10(abs(value))))}f}"


def difference_range(interval: Interval, numeric: bool) -> str:
    """The two ends of a difference's interval."""
    return " to ".join(difference(end, numeric) for end in interval)


def gap(size: float, numeric: bool) -> str:
    """The size of a difference, with its unit."""
    return difference(abs(size), numeric).lstrip("+") + ("" if numeric else " points")


def p_value(value: float) -> str:
    """`p = 0.031`."""
    if value < 0.001:
        return "p < 0.001"
    # Cut, not rounded, so that 0.0498 does not read as 0.050.
    return f"p = {math.floor(value * 1000 + 1e-9) / 1000:g}"


def amount(value: float | None) -> str:
    """A count or a mean of counts."""
    if value is None:
        return UNKNOWN
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def money(dollars: float | None) -> str:
    """With three digits even of a fraction of a cent."""
    if dollars is None:
        return UNKNOWN
    digits = max(2, 2 - math.floor(math.log10(dollars))) if 0 < dollars < 1 else 2
    whole, _, cents = f"{dollars:,.{min(digits, 12)}f}".partition(".")
    return f"${whole}.{cents.rstrip('0'):0<2}"


def duration(milliseconds: float | None) -> str:
    """In the unit that suits it."""
    if milliseconds is None:
        return UNKNOWN
    if milliseconds < 999.5:
        return f"{round(milliseconds, 3):.3g} ms"
    if milliseconds < 120_000:
        return f"{milliseconds / 1000:.3g} s"
    return f"{milliseconds / 60_000:,.1f} min"
