"""Finding a suite's file, task, fixtures and contestants, and checking them in one pass."""

import functools
import hashlib
import math
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

from pydantic import Field, JsonValue, TypeAdapter, ValidationError

from pytest_cefeval.agents import repos
from pytest_cefeval.agents.bundled import bundled_names, bundled_task
from pytest_cefeval.agents.contestants import (
    DEFAULT_AGENT,
    Contestant,
    ContestantTable,
    Lineup,
    Name,
    names_in,
    unknown,
)
from pytest_cefeval.agents.fixtures import CamelTable, fixture_digest
from pytest_cefeval.agents.sandbox import Sandbox
from pytest_cefeval.agents.scratch import cache_root
from pytest_cefeval.agents.tasks import EvalTask, Fixture, TaskRegistry, register
from pytest_cefeval.config import Project
from pytest_cefeval.errors import InputError, Problems, describe_exception
from pytest_cefeval.names import MAX_NAME_BYTES, name_problem, some_of, suggestion
from pytest_cefeval.runner.threads import resolve
from pytest_cefeval.scoring.fields import expectation_problems
from pytest_cefeval.tomlfile import TomlFile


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


WEIGHT_TOLERANCE = 0.001
MAX_CELLS = 1_000_000
_Names = Annotated[list[Name], Field(min_length=1)]


class SuiteTable(CamelTable):
    """The keys of a suite file. A task that ships with the package may add its own."""

    task: str
    agent: str = DEFAULT_AGENT
    models: _Names = []
    thinking: _Names = []
    contestant: Annotated[list[ContestantTable], Field(min_length=1)] = []
    fixtures: _Names = []
    reps: Annotated[int, Field(ge=1)] = 1
    per_provider_jobs: Annotated[int, Field(ge=1)] = 1
    retries: Annotated[int, Field(ge=0)] = 2
    backoff_s: Annotated[float, Field(ge=0)] = 2
    weights: dict[str, float] = {}
    expected: dict[str, Any] = {}


@dataclass(frozen=True)
class Cell:
    """A contestant on a fixture. It runs once for each rep."""

    fixture: Fixture
    prompt: str
    contestant: Contestant

    def row_id(self, rep: int) -> str:
        """The `cellId` of its row."""
        return f"{self.fixture.id}__{self.contestant.key.replace('/', '-')}__r{rep}"


@dataclass(frozen=True)
class Suite:
    """A suite file, with all that it names loaded and checked."""

    name: str
    project: Project
    file: TomlFile
    table: SuiteTable
    task: EvalTask
    # All that the task has, and those that the suite runs. Both by id.
    known_fixtures: Mapping[str, Fixture]
    fixtures: Mapping[str, Fixture]
    contestants: Sequence[Contestant]
    # By case id.
    cells: Mapping[str, Cell]
    # Where results are kept, if that is on this machine.
    store_folder: Path | None = None

    @functools.cached_property
    def digests(self) -> dict[str, str]:
        """By fixture id: a text that changes with the fixture's content."""
        found, problems = {}, Problems()
        for name, fixture in self.fixtures.items():
            with problems.gather():
                if hasattr(self.task, "digest"):
                    found[name] = ask_task(self.task, "digest", self.file.place(["task"]), fixture)
                else:
                    found[name] = fixture_digest(fixture, self.project.root)
        problems.raise_if_any()
        return found

    @functools.cached_property
    def sandbox(self) -> Sandbox:
        """What every cell may reach, before its own folder and its agent are added."""
        return Sandbox.hiding(self._private_paths())

    def _private_paths(self) -> Iterator[Path]:
        root = self.project.root.resolve()
        yield from filter(None, (root, self.file.path, self.store_folder, cache_root()))
        yield from (folder for folder in root.parents if os.path.exists(folder / ".git"))
        for fixture in self.known_fixtures.values():
            yield Path(fixture.dir)
            if isinstance(named := fixture.source.get("repo"), str) and not repos.is_url(named):
                yield Path(repos.locate(named, Path(fixture.dir)))
            if hasattr(self.task, "private_paths"):
                yield from self.task.private_paths(fixture)


def load_suite(
    project: Project, path: Path, tasks: TaskRegistry, *, for_grading: bool = False
) -> Suite:
    """Reports all of its problems at once. `for_grading` needs no agent, and gives no cells."""
    check = _Check(TomlFile(path))
    problems = check.problems
    with problems.gather():
        table = check.file.parse(check.table_model(tasks))
    if problem := name_problem("suite name", path.stem):
        problems.append(f"{path}: {problem}")
    check.weights()
    check.expected()
    task = check.task(tasks)
    known, prompts = check.fixtures(task) if task else ({}, {})
    contestants = [] if for_grading else Lineup(project, check.file, problems).read()
    problems.raise_if_any()
    assert task
    if len(prompts) * len(contestants) * table.reps > MAX_CELLS:
        raise InputError(f"{path}: a suite may have at most {MAX_CELLS:,} cells")
    cells: dict[str, Cell] = {}
    for name, prompt in prompts.items():
        for contestant in contestants:
            cell = Cell(known[name], prompt, contestant)
            cells[_case_id(cell, cells)] = cell
    chosen = {name: known[name] for name in prompts}
    return Suite(path.stem, project, check.file, table, task, known, chosen, contestants, cells)


def _case_id(cell: Cell, taken: Collection[str]) -> str:
    """A hash tells apart cells that would otherwise share a key, or have too long a one."""
    plain = f"{cell.fixture.id}__{cell.contestant.key}"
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

    def _bundled(self, tasks: TaskRegistry) -> ModuleType | None:
        """A project's own task of the same name comes first."""
        name = self.file.data.get("task")
        return bundled_task(name) if name in bundled_names() and name not in tasks else None

    def table_model(self, tasks: TaskRegistry) -> type[SuiteTable]:
        bundled = self._bundled(tasks)
        return type("Table", (SuiteTable, bundled.Table), {}) if bundled else SuiteTable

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
        task = tasks.get(name)
        if bundled := self._bundled(tasks):
            with self.problems.gather():
                task = bundled.load(self.file)
        elif task is None:
            self._report(unknown("task", name, [*tasks, *bundled_names()]), "task")
        if task and (declared := getattr(task, "metric_names", None)) is not None:
            self.problems += metric_problems(self.file, task, list(declared))
        return task

    def fixtures(self, task: EvalTask) -> tuple[dict[str, Fixture], dict[str, str]]:
        """All of the task's, and the prompt for each one that the suite runs."""
        known, prompts = {}, {}
        names, place = names_in(self.file, "fixtures", self.problems), self.file.place(["task"])
        with self.problems.gather():
            known = task_fixtures(task, place)
            if not (names or known):
                raise InputError(f"{place}: task {task.name!r} has no fixtures")
            for name in names or known:
                if name not in known:
                    self._report(unknown("fixture", name, known), "fixtures")
                    continue
                with self.problems.gather():
                    prompt = ask_task(task, "prompt", place, known[name])
                    if not isinstance(prompt, str):
                        raise InputError(f"{place}: the prompt for {name!r} is not text")
                    prompts[name] = prompt
        return known, prompts
