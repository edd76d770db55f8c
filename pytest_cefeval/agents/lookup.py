"""From names to a project's suites, tasks, fixtures and agents."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pytest_cefeval.agents.adapters.base import Agent, BuiltInAgent
from pytest_cefeval.agents.adapters.claude import ClaudeCode
from pytest_cefeval.agents.adapters.codex import Codex
from pytest_cefeval.agents.adapters.command import CommandAgent
from pytest_cefeval.agents.adapters.omp import Omp
from pytest_cefeval.agents.tasks import EvalTask, Fixture, TaskRegistry, register
from pytest_cefeval.aio import resolve
from pytest_cefeval.config import AgentConfig
from pytest_cefeval.errors import InputError, Problems, describe_exception
from pytest_cefeval.names import name_problem, some_of, suggestion
from pytest_cefeval.project import Project

BUILT_IN: dict[str, type[BuiltInAgent]] = {"omp": Omp, "codex": Codex, "claude-code": ClaudeCode}


def find_suites(project: Project) -> dict[str, Path]:
    return {
        path.stem: path
        for path in sorted((project.root / project.config.suites).glob("[!.]*.toml"))
    }


def find_suite(project: Project, name_or_path: str) -> Path:
    known = find_suites(project)
    if name_or_path in known:
        return known[name_or_path]
    folder = project.root / project.config.suites
    for base in (Path.cwd(), project.root, folder):
        if (base / name_or_path).is_file():
            return base / name_or_path
    hint = suggestion(name_or_path, known) or (f" (known: {some_of(known)})" if known else "")
    raise InputError(f"{folder}: no suite {name_or_path!r}{hint}")


def load_tasks(project: Project, given: TaskRegistry | None, problems: Problems) -> TaskRegistry:
    """Those given in code, and those in config that load. The others go to `problems`."""
    registry = dict(given or {})
    place = project.place("tasks")
    for name in project.config.tasks:
        with problems.gather():
            task = project.load(name, place)
            # A project's own command may pass in a task that its config names too.
            if any(task is each or task is type(each) for each in (given or {}).values()):
                continue
            try:
                register(registry, task)
            except InputError as error:
                raise InputError(f"{place}: {name}: {error}") from None
    return registry


def ask_task(task: EvalTask, method: str, place: str, *args: Any) -> Any:
    """Calls a method whose failure is a problem of the suite."""
    try:
        return resolve(getattr(task, method)(*args))
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        reason = describe_exception(error)
        raise InputError(f"{place}: {method}() of task {task.name!r} raised {reason}") from None


def task_fixtures(task: EvalTask, place: str) -> dict[str, Fixture]:
    listed = ask_task(task, "fixtures", place)
    fixtures = list(listed) if isinstance(listed, Iterable) else [listed]
    where = f"{place}: task {task.name!r}"
    if not all(isinstance(each, Fixture) and isinstance(each.id, str) for each in fixtures):
        raise InputError(f"{where}: fixtures() must return Fixture objects, each with a text id")
    known: dict[str, Fixture] = {}
    problems = Problems()
    for fixture in fixtures:
        if problem := name_problem("fixture id", fixture.id):
            problems.append(f"{where}: {problem}")
        if fixture.id in known:
            problems.append(f"{where}: two fixtures have the id {fixture.id!r}")
        if not (isinstance(fixture.timeout_s, int | float) and 0 < fixture.timeout_s < 1e9):
            problems.append(f"{where}: fixture {fixture.id!r} needs a timeout_s above 0")
        known[fixture.id] = fixture
    problems.raise_if_any()
    return known


def find_agent(project: Project, name: str, place: str) -> Agent:
    """A table with a `command` defines an agent; one without adds to a built-in one."""
    config = project.config.agents.get(name)
    if name in BUILT_IN and not (config and config.command):
        return BUILT_IN[name](name, config or AgentConfig())
    if config is None:
        known = [*BUILT_IN, *project.config.agents]
        hint = suggestion(name, known) or f" (known: {', '.join(known)})"
        raise InputError(f"{place}: unknown agent {name!r}{hint}")
    return CommandAgent(name, config, project.root)
