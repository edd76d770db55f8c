"""Process-wide settings that make a pytest run with evals quicker."""

import gc
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from importlib.machinery import ModuleSpec, PathFinder

import pytest

from pytest_cefeval.garbage import seldom_collected


class _Unrewritten:
    """pytest would recompile each module of a plugin for its asserts, in every new environment."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        return PathFinder.find_spec(name, path) if name.startswith("pytest_cefeval.") else None


def speed_up(config: pytest.Config) -> None:
    cleanups = ExitStack()
    config.add_cleanup(cleanups.close)
    cleanups.enter_context(seldom_collected())
    sys.meta_path.insert(0, _Unrewritten)
    cleanups.callback(sys.meta_path.remove, _Unrewritten)


def spare_surviving_objects() -> None:
    """Cases, items and reports live to the end; each full collection would walk them in vain."""
    gc.collect(1)
    gc.freeze()
