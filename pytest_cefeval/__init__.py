"""Run evals from pytest as concurrent, crash-safe experiments.

The public names are listed in `__init__.pyi`, and imported on first use, since pytest imports
this package in every run.
"""

import functools
from typing import Any


@functools.cache
def _public() -> Any:
    import lazy_loader

    return lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    get, _, names = _public()
    return names if name == "__all__" else get(name)
