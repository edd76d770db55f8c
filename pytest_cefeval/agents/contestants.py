"""Who takes part in a suite: an agent with a model, a thinking level and what it is given."""

import copy
import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

from pydantic import Field, ValidationError

from pytest_cefeval.agents.adapters.base import Agent, BuiltInAgent, Model
from pytest_cefeval.agents.adapters.claude import ClaudeCode
from pytest_cefeval.agents.adapters.codex import Codex
from pytest_cefeval.agents.adapters.command import CommandAgent
from pytest_cefeval.agents.adapters.omp import Omp
from pytest_cefeval.agents.fixtures import CamelTable, folder_files
from pytest_cefeval.agents.sandbox import sandbox_problem
from pytest_cefeval.config import AgentConfig, Project
from pytest_cefeval.errors import CefError, InputError, Problems
from pytest_cefeval.names import some_of, suggestion
from pytest_cefeval.redaction import redact
from pytest_cefeval.tomlfile import KeyPath, TomlFile

BUILT_IN: dict[str, type[BuiltInAgent]] = {"omp": Omp, "codex": Codex, "claude-code": ClaudeCode}
DEFAULT_AGENT = "omp"
Name = Annotated[str, Field(min_length=1)]


class ContestantTable(CamelTable):
    """A `[[contestant]]` of a suite file."""

    name: Name
    agent: Name
    model: Name
    thinking: str = ""
    files: dict[str, str] = {}
    args: list[str] = []
    env: dict[str, str] = {}


@dataclass(frozen=True)
class Contestant:
    """One row of the leaderboard."""

    name: str
    # Its part of a case id.
    key: str
    agent: Agent
    # The model, as the suite spells it.
    selector: str
    model: Model
    thinking: str
    # The source of each file to put in the repo, by its path there.
    files: Mapping[str, Path] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)

    @property
    def provider(self) -> str:
        """Contestants that share one take turns."""
        return self.agent.provider(self.selector)

    def settings(self) -> dict[str, Any]:
        """All that makes it what it is. Values that may be secret are only hashed."""
        files = [(name, path.read_bytes()) for name, path in sorted(self.files.items())]
        given = hashlib.sha256(ascii((files, sorted(self.env.items()))).encode()).hexdigest()
        config = self.agent.config
        return {
            "agent": self.agent.name,
            "command": [redact(word) for word in (*(config.command or ()), *config.args)],
            "model": self.selector,
            "thinking": self.thinking,
            "filesAndEnv": given,
        }

    def own_code(self, project: Project) -> dict[str, str]:
        """A digest of each file in the project that its command names, and that it cannot write."""
        root, config = project.root.resolve(), self.agent.config
        writable = [path.resolve() for path in granted_paths(project, config.writable)]
        files = [
            path
            for path in map(Path.resolve, self.agent.named_files())
            if path.is_relative_to(root) and not any(map(path.is_relative_to, writable))
        ]
        # With no sandbox, any but the program may be a log.
        return {
            str(path.relative_to(root)): hashlib.sha256(path.read_bytes()).hexdigest()
            for path in (files if config.sandbox else files[:1])
        }


def names_in(file: TomlFile, key: str, problems: Problems) -> list[str]:
    """The texts in a list, whatever else is wrong with it."""
    value = file.data.get(key)
    listed = value if isinstance(value, list) else [value]
    names = [name for name in listed if name and isinstance(name, str)]
    for name, count in Counter(name.casefold() for name in names).items():
        if count > 1:
            problems.append(f"{file.place([key])}: {key} lists {name!r} more than once")
    return names


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """Says that `name` is not among the known ones, and what might be meant."""
    hint = suggestion(name, known) or f" (known: {some_of(sorted(known), 8) or 'none'})"
    return f"unknown {kind} {name!r}{hint}"


class Lineup:
    """Reads a suite's contestants, and adds what is wrong with them to `problems`.

    It works on whatever has the right type, so that a wrong type hides no other problem.
    """

    def __init__(self, project: Project, file: TomlFile, problems: Problems) -> None:
        self._project = project
        self._file = file
        self._problems = problems
        # Each with the models that it lists; asking for those takes up to a second.
        self._agents: dict[str, tuple[Agent, dict[str, Model] | None] | None] = {}

    def read(self) -> list[Contestant]:
        """Those of the `[[contestant]]` tables, or else every model at every level."""
        data = self._file.data
        if "contestant" not in data:
            if "models" not in data:
                self._report([], "a suite needs `models`, or a [[contestant]] table for each")
            return list(self._matrix())
        for key in sorted({"agent", "models", "thinking"} & data.keys()):
            self._report([key], f"{key} cannot stand beside [[contestant]]; set it in each of them")
        return list(self._named())

    def _report(self, keys: KeyPath, message: str) -> None:
        self._problems.append(f"{self._file.place(keys)}: {message}")

    def _matrix(self) -> Iterator[Contestant]:
        agent = self._file.data.get("agent", DEFAULT_AGENT)
        selectors = names_in(self._file, "models", self._problems)
        levels = names_in(self._file, "thinking", self._problems) or [""]
        for selector in selectors if isinstance(agent, str) else ():
            for level in levels:
                if found := self._contestant([], agent, selector, level):
                    yield found

    def _named(self) -> Iterator[Contestant]:
        tables, taken = self._file.data["contestant"], set()
        for index, data in enumerate(tables if isinstance(tables, list) else ()):
            try:
                table = ContestantTable.model_validate(data)
            except ValidationError:
                continue  # Reported with the suite's other keys.
            keys: KeyPath = ["contestant", index]
            if table.name.casefold() in taken:
                self._report([*keys, "name"], f"two contestants are named {table.name!r}")
            taken.add(table.name.casefold())
            files = dict(self._files([*keys, "files"], table.files))
            if found := self._contestant(keys, table.agent, table.model, table.thinking):
                agent = copy.copy(found.agent)
                args = [*agent.config.args, *table.args]
                agent.config = agent.config.model_copy(update={"args": args})
                name = table.name
                yield replace(found, name=name, key=name, agent=agent, files=files, env=table.env)

    def _files(self, keys: KeyPath, files: Mapping[str, str]) -> Iterator[tuple[str, Path]]:
        for name, source in files.items():
            target = PurePosixPath(name)
            places = [folder / source for folder in (self._file.path.parent, self._project.root)]
            found = next(filter(Path.exists, places), None)
            if target.is_absolute() or not target.parts or {"..", ".git"} & set(target.parts):
                self._report(keys, f"{name!r} is not a path inside the repo")
            elif found is None:
                self._report(keys, f"{places[0]}: no such file")
            else:
                for path in folder_files(found) if found.is_dir() else [found]:
                    yield str(target / path.relative_to(found)), path.absolute()

    def _contestant(self, keys: KeyPath, name: str, selector: str, level: str) -> Contestant | None:
        if name not in self._agents:
            self._agents[name] = None
            try:
                agent = self._find_agent(name)
                self._agents[name] = agent, agent.models()
            except CefError as error:
                self._report([*keys, "agent"], str(error))
        if (found := self._agents[name]) is None:
            return None
        agent, known = found
        model = Model(selector) if known is None else known.get(agent.key(selector))
        if model is None:
            prefix = selector.removesuffix(agent.key(selector))
            problem = unknown("model", selector, [prefix + key for key in known or ()])
            more = f"others can be listed in [tool.cefeval.agents.{name}] models"
            self._report([*keys, "model" if keys else "models"], f"{problem}; {more}")
            return None
        if level and model.levels is not None and level not in model.levels:
            self._report(
                [*keys, "thinking"],
                f"model {selector!r} does not support thinking level {level!r} "
                f"(it supports {', '.join(model.levels) or 'none'})",
            )
        shown, key = (f"{selector} ({level})", f"{selector}__{level}") if level else [selector] * 2
        return Contestant(shown, key, agent, selector, model, level)

    def _find_agent(self, name: str) -> Agent:
        """A table with a `command` defines an agent; one without adds to a built-in one."""
        configured = self._project.config.agents
        if name not in BUILT_IN and name not in configured:
            raise InputError(unknown("agent", name, [*BUILT_IN, *configured]))
        with self._problems.gather():
            check_sandbox(self._project, name)
        config = agent_config(self._project, name)
        if name in BUILT_IN and not config.command:
            return BUILT_IN[name](name, config)
        return CommandAgent(name, config, self._project.root)


def agent_config(project: Project, name: str) -> AgentConfig:
    """The agent's table, or the defaults."""
    return project.config.agents.get(name) or AgentConfig()


def check_sandbox(project: Project, name: str) -> None:
    """Refuses an agent whose sandbox is on, if it cannot be had as it is configured."""
    config = agent_config(project, name)
    if not config.sandbox:
        return
    if problem := sandbox_problem():
        raise InputError(
            f"{project.place('agents', name)}: {problem}. To run {name!r} without one, where it "
            f"can read the answers and change your files, set `sandbox = false` under "
            f"[tool.cefeval.agents.{name}]"
        )
    for key, paths in (("readable", config.readable), ("writable", config.writable)):
        if missing := [path for path in granted_paths(project, paths) if not path.exists()]:
            place = project.place("agents", name, key)
            raise InputError(f"{place}: {path}: no such file or folder" for path in missing)


def granted_paths(project: Project, paths: Iterable[str]) -> list[Path]:
    """`readable` or `writable`, as absolute paths."""
    return [project.root / Path(path).expanduser() for path in paths]
