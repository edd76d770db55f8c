"""Finding a suite's file, task, fixtures and agent, and checking them in one pass."""

import hashlib
import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, JsonValue, TypeAdapter, ValidationError

from pytest_cefeval.agents.adapters.base import Agent, BuiltInAgent, Model
from pytest_cefeval.agents.adapters.claude import ClaudeCode
from pytest_cefeval.agents.adapters.codex import Codex
from pytest_cefeval.agents.adapters.command import CommandAgent
from pytest_cefeval.agents.adapters.omp import Omp
from pytest_cefeval.agents.fixtures import CamelTable
from pytest_cefeval.agents.tasks import EvalTask, Fixture, TaskRegistry, register
from pytest_cefeval.config import AgentConfig, Project
from pytest_cefeval.errors import CefError, InputError, Problems, describe_exception
from pytest_cefeval.names import MAX_NAME_BYTES, name_problem, some_of, suggestion
from pytest_cefeval.runner.threads import resolve
from pytest_cefeval.scoring.fields import expectation_problems
from pytest_cefeval.tomlfile import TomlFile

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


WEIGHT_TOLERANCE = 0.001
MAX_CELLS = 1_000_000
_Names = Annotated[list[Annotated[str, Field(min_length=1)]], Field(min_length=1)]


class SuiteTable(CamelTable):
    task: str
    agent: str = "omp"
    models: _Names
    thinking: _Names
    fixtures: _Names
    reps: Annotated[int, Field(ge=1)] = 1
    per_provider_jobs: Annotated[int, Field(ge=1)] = 1
    retries: Annotated[int, Field(ge=0)] = 2
    backoff_s: Annotated[float, Field(ge=0)] = 2
    weights: dict[str, float]
    expected: dict[str, Any] = Field(default_factory=dict)


@dataclass(frozen=True)
class Cell:
    """A point of the matrix. It runs once for each rep."""

    fixture: Fixture
    prompt: str
    selector: str
    model: Model
    provider: str
    thinking: str

    def row_id(self, rep: int) -> str:
        return f"{self.fixture.id}__{self.selector.replace('/', '-')}__{self.thinking}__r{rep}"


@dataclass(frozen=True)
class Suite:
    name: str
    file: TomlFile
    table: SuiteTable
    task: EvalTask
    agent: Agent
    # By case id.
    cells: Mapping[str, Cell]


def load_suite(project: Project, path: Path, tasks: TaskRegistry) -> Suite:
    check = _Check(TomlFile(path))
    problems = check.problems
    with problems.gather():
        table = check.file.parse(SuiteTable)
    if problem := name_problem("suite name", path.stem):
        problems.append(f"{path}: {problem}")
    check.weights()
    check.expected()
    task = check.task(tasks)
    prompts = check.fixtures(task) if task else []
    agent = check.agent(project)
    models = check.models(agent)
    problems.raise_if_any()
    assert task
    assert agent
    if len(prompts) * len(models) * len(table.thinking) * table.reps > MAX_CELLS:
        raise InputError(f"{path}: a suite may have at most {MAX_CELLS:,} cells")
    cells: dict[str, Cell] = {}
    for fixture, prompt in prompts:
        for selector, model in models.items():
            for level in table.thinking:
                cell = Cell(fixture, prompt, selector, model, agent.provider(selector), level)
                cells[_case_id(cell, cells)] = cell
    return Suite(path.stem, check.file, table, task, agent, cells)


def _case_id(cell: Cell, taken: Collection[str]) -> str:
    """A hash tells apart cells that would otherwise share a key, or have too long a one."""
    plain = f"{cell.fixture.id}__{cell.selector}__{cell.thinking}"
    safe = re.sub(r"[^\w.+=-]|\.$", "-", plain)
    if safe not in taken and len(safe.encode()) <= MAX_NAME_BYTES:
        return safe
    start = safe.encode()[: MAX_NAME_BYTES - 9].decode(errors="ignore")
    return f"{start}-{hashlib.sha256(plain.encode()).hexdigest()[:8]}"


def metric_problems(file: TomlFile, task: EvalTask, names: Collection[str]) -> list[str]:
    """Weights and expectations that name none of the grader's metrics."""
    problems = []
    for table, kind, known in (
        ("weights", "weight", names),
        ("expected", "expected field", [*names, "composite"]),
    ):
        for key in _table(file, table):
            if key not in known:
                hint = suggestion(key, known) or f" (it has {some_of(known, 20) or 'none'})"
                problems.append(
                    f"{file.place([table, key])}: {kind} {key!r} names no metric "
                    f"of task {task.name!r}{hint}"
                )
    return problems


def _table(file: TomlFile, key: str) -> dict[str, Any]:
    value = file.data.get(key)
    return value if isinstance(value, dict) else {}


class _Check:
    """Works on whatever has the right type, so that a wrong type hides no other problem."""

    def __init__(self, file: TomlFile) -> None:
        self.file = file
        self.problems = Problems()

    def _report(self, message: str, *keys: str) -> None:
        self.problems.append(f"{self.file.place(keys)}: {message}")

    def _names(self, key: str) -> list[str]:
        value = self.file.data.get(key)
        listed = value if isinstance(value, list) else [value]
        names = [name for name in listed if name and isinstance(name, str)]
        for name, count in Counter(name.casefold() for name in names).items():
            if count > 1:
                self._report(f"{key} lists {name!r} more than once", key)
        return names

    def _unknown(
        self, kind: str, name: str, known: Iterable[str], key: str, more: str = ""
    ) -> None:
        hint = suggestion(name, known) or f" (known: {some_of(sorted(known), 8) or 'none'})"
        self._report(f"unknown {kind} {name!r}{hint}{more}", key)

    def weights(self) -> None:
        weights = self.file.data.get("weights")
        if isinstance(weights, dict) and all(type(w) in (int, float) for w in weights.values()):
            total = sum(weights.values())
            if math.isfinite(total) and round(abs(total - 1), 9) > WEIGHT_TOLERANCE:
                self._report(f"weights sum to {total:g}, not 1 ± {WEIGHT_TOLERANCE}", "weights")

    def expected(self) -> None:
        for key, wanted in _table(self.file, "expected").items():
            try:
                TypeAdapter(JsonValue).validate_python(wanted)
            except ValidationError:
                self._report(f"expected field {key!r}: put dates in quotes", "expected", key)
                continue
            for problem in expectation_problems({key: wanted}):
                self._report(problem, "expected", key)

    def task(self, tasks: TaskRegistry) -> EvalTask | None:
        name = self.file.data.get("task")
        if not isinstance(name, str):
            return None
        if name not in tasks:
            self._unknown("task", name, tasks, "task")
            return None
        if (declared := getattr(tasks[name], "metric_names", None)) is not None:
            self.problems += metric_problems(self.file, tasks[name], list(declared))
        return tasks[name]

    def fixtures(self, task: EvalTask) -> list[tuple[Fixture, str]]:
        """Each with its prompt."""
        chosen = []
        names, place = self._names("fixtures"), self.file.place(["task"])
        with self.problems.gather():
            known = task_fixtures(task, place)
            for name in names:
                if name not in known:
                    self._unknown("fixture", name, known, "fixtures")
                    continue
                with self.problems.gather():
                    prompt = ask_task(task, "prompt", place, known[name])
                    if not isinstance(prompt, str):
                        raise InputError(f"{place}: the prompt for {name!r} is not text")
                    chosen.append((known[name], prompt))
        return chosen

    def agent(self, project: Project) -> Agent | None:
        name = self.file.data.get("agent", SuiteTable.model_fields["agent"].default)
        if isinstance(name, str):
            with self.problems.gather():
                return find_agent(project, name, self.file.place(["agent"]))
        return None

    def models(self, agent: Agent | None) -> dict[str, Model]:
        selectors, levels = self._names("models"), self._names("thinking")
        if agent is None:
            return {}
        try:
            known = agent.models()
        except CefError as error:
            self._report(str(error), "agent")
            return {}
        if known is None:
            return {selector: Model(selector) for selector in selectors}
        models = {}
        for selector in selectors:
            if (model := known.get(agent.key(selector))) is None:
                prefix = selector.removesuffix(agent.key(selector))
                spelled = [prefix + key for key in known]
                more = f"; others can be listed in [tool.cefeval.agents.{agent.name}] models"
                self._unknown("model", selector, spelled, "models", more)
                continue
            models[selector] = model
            for level in levels:
                if model.levels is not None and level not in model.levels:
                    self._report(
                        f"model {selector!r} does not support thinking level {level!r} "
                        f"(it supports {', '.join(model.levels) or 'none'})",
                        "thinking",
                    )
        return models
