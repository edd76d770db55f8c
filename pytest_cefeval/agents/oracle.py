"""Shows that a fixture can tell a solution from doing nothing, with no agent."""

import contextlib

from pytest_cefeval.agents import grading
from pytest_cefeval.agents.cell_folder import CellFolder
from pytest_cefeval.agents.contestants import agent_config
from pytest_cefeval.agents.sandbox import sandbox_problem
from pytest_cefeval.agents.suite import Suite
from pytest_cefeval.agents.tasks import Fixture, Metrics
from pytest_cefeval.agents.workspace import Workspace
from pytest_cefeval.errors import CefError
from pytest_cefeval.text import preview

_SHOWN_CHARACTERS = 1000


def oracle_problem(suite: Suite, fixture: Fixture) -> str | None:
    """None if its composite is below 1 untouched, and 1 after the task's `solve`."""
    try:
        if grading.composite(suite, trial(suite, fixture)) >= 1:
            return "it passes untouched"
        solved = trial(suite, fixture, solved=True)
        if grading.composite(suite, solved) < 1:
            return f"it fails with its own solution: {preview(solved, _SHOWN_CHARACTERS)}"
    except CefError as error:
        # A task may find this out for itself, and say so in its own words.
        return str(error.__cause__ if isinstance(error.__cause__, CefError) else error)
    return None


def trial(suite: Suite, fixture: Fixture, *, solved: bool = False) -> Metrics:
    """Grades a fixture as it would be for the suite's first agent, in a sandbox if there is one."""
    table, project = suite.table, suite.project
    config = agent_config(project, table.contestant[0].agent if table.contestant else table.agent)
    if sandbox_problem():
        config = config.model_copy(update={"sandbox": False})
    workspace = Workspace(project.config.scratch_namespace, "trial", keep_repos=False)
    with contextlib.closing(workspace):
        folder = CellFolder(suite, fixture, workspace.new_folder(), config)
        if solved:
            grading.solve(suite.task, fixture, folder.prepared)
            with workspace.supervisor() as supervisor:
                folder.read_state(supervisor)
        return folder.grade()
