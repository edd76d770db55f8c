"""Timestamps and durations as records spell them."""

import functools
import time


def timestamp() -> str:
    seconds, milliseconds = divmod(time.time_ns() // 1_000_000, 1000)
    return f"{_to_the_second(seconds)}.{milliseconds:03}Z"


@functools.lru_cache(1)
def _to_the_second(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))


def elapsed_ms(started: float) -> float:
    """Since `started`, a reading of `time.perf_counter`."""
    return round((time.perf_counter() - started) * 1000, 3)
