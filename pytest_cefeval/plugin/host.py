"""What passes between the `cefeval` command and the pytest run that it starts."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from pytest_cefeval.agents.tasks import TaskRegistry

# The command has imported this package already, which pytest would warn of for each module.
QUIET = "-Wignore:Module already imported so cannot be rewritten; pytest_cefeval"


@dataclass(eq=False)
class Host:
    """Given to `pytest.main` as a plugin."""

    tasks: "TaskRegistry | None" = None
    results: dict[str, object] | None = None


def host_of(config: pytest.Config) -> Host:
    plugins = config.invocation_params.plugins or ()
    return next((plugin for plugin in plugins if isinstance(plugin, Host)), Host())
