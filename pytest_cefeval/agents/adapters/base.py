"""What an adapter does: list models, build a command line, and read how the run went."""

import json
import os
import re
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from pytest_cefeval.agents.git import without_git
from pytest_cefeval.agents.home import Home, is_own_file
from pytest_cefeval.agents.processes import Finished, run_contained
from pytest_cefeval.agents.sandbox import named_paths
from pytest_cefeval.config import AgentConfig, ModelConfig
from pytest_cefeval.errors import CefError, describe_exception
from pytest_cefeval.redaction import without_secrets
from pytest_cefeval.results.traces import ModelCall
from pytest_cefeval.text import MAX_OUTPUT_BYTES


class Tokens(NamedTuple):
    """`input` leaves out cached tokens, and `output` includes reasoning."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0

    def plus(self, other: "Tokens") -> "Tokens":
        return Tokens(*map(sum, zip(self, other, strict=True)))


class Prices(NamedTuple):
    """US dollars per million tokens."""

    input: float
    output: float
    cache_read: float
    cache_write: float

    def of(self, tokens: Tokens) -> float:
        return sum(price * count for price, count in zip(self, tokens, strict=True)) / 1e6


@dataclass
class Usage:
    """One try, subagents included. None means that the agent does not say."""

    tokens: Tokens | None = None
    cost: float | None = None
    turns: int | None = None
    subagents: int | None = None
    model_time_s: float | None = None
    ttft_s: float | None = None


@dataclass(frozen=True)
class Model:
    # As the agent's command line spells it.
    id: str
    # None accepts any thinking level.
    levels: tuple[str, ...] | None = None
    prices: Prices | None = None
    # The agent reports what this model costs, even if it lists no prices.
    billed: bool = False

    @property
    def priced(self) -> bool:
        return self.billed or self.prices is not None

    def cost(self, usage: Usage) -> float | None:
        """None if unknown, which is not the same as free."""
        if usage.cost is not None or usage.tokens is None:
            return usage.cost
        if self.prices is not None:
            return self.prices.of(usage.tokens)
        return 0.0 if self.billed and not any(usage.tokens) else None


_QUESTION_TIMEOUT_S = 120
# A bare number could be a line in a traceback, so a status needs a word beside it.
_TRANSIENT = re.compile(
    r"rate[ _-]?limit|too many requests|overloaded|high demand|at capacity|bad gateway"
    r"|service unavailable|temporarily unavailable|internal server error|gateway time-?out"
    r"|connection (?:error|reset|refused|failed)|unable to connect|error sending request"
    r"|stream disconnected|socket hang up|ECONNRESET|ECONNREFUSED|ETIMEDOUT"
    r"|^429\b|(?:http|status|error|code)\W{1,3}(?:408|429|50[0234]|529)\b",
    re.IGNORECASE | re.MULTILINE,
)
_REFUSED = re.compile(r"(?:^|http|status|error|code)\W{0,3}40[123]\b", re.IGNORECASE)


@dataclass(frozen=True)
class Job:
    """One try of one cell."""

    model: Model
    # Empty for the program's default.
    thinking: str
    prompt: str
    timeout_s: float
    repo: Path
    # Outside the repo, for the agent's own files. It holds `prompt_file`.
    state: Path
    environment: Mapping[str, str]

    @property
    def prompt_file(self) -> Path:
        return self.state / "prompt.txt"

    def folder(self, variable: str, default: str) -> Path:
        """Where the agent keeps its settings and sessions."""
        return settings_folder(self.environment, variable, default)


def settings_folder(environment: Mapping[str, str], variable: str, default: str) -> Path:
    """The folder that `variable` names, or else `default` in HOME."""
    home = Path(environment.get("HOME") or Path.home())
    return Path(environment.get(variable) or home / default).absolute()


@dataclass(frozen=True)
class Launch:
    argv: list[str]
    environment: Mapping[str, str] = field(default_factory=dict)
    prompt_on_stdin: bool = True


@dataclass
class Report:
    usage: Usage = field(default_factory=Usage)
    # Why the agent did not finish its work, whatever its exit code.
    error: str | None = None
    # The provider failed in a way that another try may not.
    transient: bool = False
    # What stopped it says nothing of the model: a refused key, or a denied command.
    is_fault: bool = False
    # The agent stopped at a time limit of its own.
    out_of_time: bool = False


class Agent(ABC):
    # The provider of a selector that names none, for an agent made for one provider.
    vendor: str | None = None

    def __init__(self, name: str, config: AgentConfig) -> None:
        self.name = name
        self.config = config

    @abstractmethod
    def catalog(self) -> dict[str, Model] | None:
        """The models that the program itself lists; None if it takes any."""

    @abstractmethod
    def versions(self) -> dict[str, str]: ...

    @abstractmethod
    def launch(self, job: Job) -> Launch: ...

    @abstractmethod
    def read(self, job: Job, finished: Finished) -> Report:
        """Called however the run ended."""

    def named_files(self) -> list[Path]:
        """The program, and the files that its arguments name. The sandbox lets it read them."""
        return list(filter(os.path.isfile, named_paths(self.config.args)))

    def has_own_home(self) -> bool:
        """Whether a cell gives it a HOME of its own."""
        return self.config.sandbox

    @contextmanager
    def moved_in(self, home: Home, environment: Mapping[str, str]) -> Iterator[dict[str, str]]:
        """Gives `home` the user's settings and login. Yields the environment to run it in."""
        yield home.environment(environment)

    def transcript(self, job: Job) -> list[ModelCall]:
        """The model calls that the program logged, however the run ended."""
        return []

    def models(self) -> dict[str, Model] | None:
        """The catalog, with what config adds to it."""
        try:
            models = self.catalog()
        except (ValueError, LookupError, TypeError) as error:
            reason = describe_exception(error)
            raise CefError(f"cannot read the models that {self.name} lists: {reason}") from None
        configured = self.config.models
        if configured is None:
            return models
        if isinstance(configured, list):
            configured = dict.fromkeys(configured, ModelConfig())
        models = models or {}
        for selector, table in configured.items():
            key = self.key(selector)
            listed = models.get(key, Model(key))
            levels = listed.levels if table.thinking is None else tuple(table.thinking)
            models[key] = Model(listed.id, levels, _prices(table) or listed.prices, listed.billed)
        return models

    def key(self, selector: str) -> str:
        """The selector as `models` spells it."""
        return selector.split("/", 1)[-1] if self.vendor else selector

    def provider(self, selector: str) -> str:
        return self.vendor if self.vendor and "/" not in selector else selector.partition("/")[0]


class BuiltInAgent(Agent):
    program: str

    def command(self, *args: str) -> list[str]:
        if (path := shutil.which(self.program)) is None:
            raise CefError(f"agent {self.name!r} needs {self.program!r}, which is not on PATH")
        return [os.path.abspath(path), *args]

    def named_files(self) -> list[Path]:
        return [Path(self.command()[0]), *super().named_files()]

    def has_own_home(self) -> bool:
        # With no sandbox too, to keep the user's instructions and other cells' sessions away.
        return True

    def lend_personal(self, home: Home, source: Path, folder: str, names: Iterable[str]) -> None:
        """Links the user's instructions and skills from `source` into `folder`, if asked to."""
        if self.config.personal:
            home.lend(Path.home() / ".agents", with_links=True)
            for name in names:
                # One by one, since a program may put things of its own beside them.
                for path in sorted(source.glob(f"{name}/[!.]*")) or [source / name]:
                    home.lend(path, f"{folder}/{path.relative_to(source)}", with_links=True)

    def ask(self, *args: str, stdin: Path | None = None) -> str:
        """What the program prints for a question that calls no model, asked outside any project."""
        finished = run_contained(
            self.command(*args),
            tempfile.gettempdir(),
            _QUESTION_TIMEOUT_S,
            env=without_secrets(without_git(os.environ), self.config.pass_env),
            stdin=stdin,
            most_bytes=MAX_OUTPUT_BYTES,
        )
        if not finished.ok:
            said = last_words(finished) or finished.ending
            raise CefError(f"`{self.program} {' '.join(args)}` failed: {said}")
        return finished.stdout

    def versions(self) -> dict[str, str]:
        return {self.name: self.ask("--version").strip()}


def _prices(table: ModelConfig) -> Prices | None:
    if table.input_price is None and table.output_price is None:
        return None
    fresh = table.input_price or 0
    read, write = (
        fresh if price is None else price
        for price in (table.cache_read_price, table.cache_write_price)
    )
    return Prices(fresh, table.output_price or 0, read, write)


def is_transient(message: str, status: int | None = None) -> bool:
    if status:
        return status in (408, 429) or status >= 500
    return bool(_TRANSIENT.search(message))


def provider_failed(usage: Usage, message: str, status: int | None = None) -> Report:
    """The report of a run that ended in an error from the model's provider."""
    is_refused = status in (401, 402, 403) if status else bool(_REFUSED.search(message))
    return Report(usage, message, is_transient(message, status), is_fault=is_refused)


def last_words(finished: Finished) -> str:
    """The last few lines of stderr, or else of stdout."""
    tail = (finished.stderr.strip() or finished.stdout.strip())[-20_000:]
    return "\n".join(tail.splitlines()[-3:])


def json_objects(lines: Iterable[str | bytes]) -> Iterator[dict[str, Any]]:
    """Skips other lines: a killed agent leaves its last one torn."""
    for line in lines:
        try:
            value = json.loads(line)
        except ValueError:
            continue
        if isinstance(value, dict):
            yield value


def read_log(path: Path) -> Iterator[dict[str, Any]]:
    """The entries of a JSON Lines file that an agent wrote."""
    if is_own_file(path):
        with path.open("rb") as file:
            yield from json_objects(file)
