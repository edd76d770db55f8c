"""Keeps what a run prints, logs or warns with that run, whichever item pytest is on meanwhile."""

import logging
import warnings
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any, TextIO

import pytest

from pytest_cefeval.runner.run import Job, current_job


def _ahead_of_pytest() -> Job | None:
    job = current_job.get()
    return None if job is None or job.runs_here else job


class _JobLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if job := _ahead_of_pytest():
            job.print(self.format(record) + "\n")


def route_printing(streams: Iterable[TextIO], cleanups: ExitStack) -> None:
    """`streams` are all those that pytest swaps between as it starts and stops capturing."""
    undo = cleanups.enter_context(pytest.MonkeyPatch.context())
    for stream in streams:
        # On the object: pytest resets `sys.stdout` for each test, and loggers hold their streams.
        if hasattr(stream, "__dict__"):
            undo.setitem(vars(stream), "write", _routed(stream.write))
    handler = _JobLog()
    handler.setFormatter(logging.Formatter("%(levelname)s %(name)s: %(message)s"))
    root = logging.getLogger()
    root.addHandler(handler)
    cleanups.callback(root.removeHandler, handler)
    show = warnings._showwarnmsg  # type: ignore[attr-defined]

    def show_warning(warning: Any) -> None:
        # Once it is over, this is a `cef_run` test's body, which may be using `pytest.warns`.
        if (job := _ahead_of_pytest()) and not job.is_over:
            job.print(f"{warning.category.__name__}: {warning.message}\n")
        else:
            show(warning)

    undo.setattr(warnings, "_showwarnmsg", show_warning)


def _routed(write: Callable[[str], int]) -> Callable[[str], int]:
    def routed(text: str) -> int:
        job = _ahead_of_pytest()
        if job is None or not isinstance(text, str):
            return write(text)
        job.print(text)
        return len(text)

    return routed
