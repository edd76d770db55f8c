"""Tasks that ship with the package, each found by the name of its folder and imported on demand.

Such a folder has a `Table`, the model of the keys that it adds to a suite file, and a
`load(file)` that makes the task for one suite.
"""

import importlib
import pkgutil
from types import ModuleType


def bundled_names() -> list[str]:
    """As a suite's `task` spells them."""
    return [module.name.replace("_", "-") for module in pkgutil.iter_modules(__path__)]


def bundled_task(name: str) -> ModuleType:
    """The package of one of `bundled_names`."""
    return importlib.import_module(f"{__name__}.{name.replace('-', '_')}")
