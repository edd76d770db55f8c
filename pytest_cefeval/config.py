"""The `[tool.cefeval]` table, and the project folder that holds it."""

import pkgutil
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Final, Literal

from pydantic import BaseModel, ConfigDict, Field, PlainValidator

from pytest_cefeval.errors import InputError, describe_exception
from pytest_cefeval.names import name_problem, suggestion
from pytest_cefeval.tomlfile import TomlFile

Count = Annotated[int, Field(ge=1)]
Price = Annotated[float, Field(ge=0, allow_inf_nan=False)]
AUTO: Final = "auto"


def _concurrency(value: object) -> object:
    if value != AUTO and (type(value) is not int or value < 1):
        raise ValueError(f'must be "{AUTO}", or a whole number of at least 1')
    return value


class Table(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        strict=True,
        defer_build=True,
        alias_generator=lambda name: name.replace("_", "-"),
    )


class VersionConfig(Table):
    target: str | None = None
    graph: str | None = None


class WorkflowConfig(VersionConfig):
    version: str | None = None
    datasets: str = "datasets"
    scorers: list[str] = []
    versions: dict[str, VersionConfig] = {}
    # For an HTTP target: header name -> text in which ${NAME} stands for an environment variable.
    headers: dict[str, str] = {}
    # For every case that has none of its own: one text, or several by name.
    rubric: str | dict[str, str] | None = None
    # Figures over all the runs, each as `module:function`.
    metrics: list[str] = []
    # Each combination of these values is a variant.
    params: dict[str, Annotated[list[str | bool | int | float], Field(min_length=1)]] = {}


class DatasetConfig(Table):
    path: str | None = None
    expect: list[str] = []
    input: list[str] = []
    columns: list[str] = []


class JudgeConfig(Table):
    url: str
    model: str
    api_key_env: str | None = None
    # US dollars per million tokens.
    input_price: Price | None = None
    output_price: Price | None = None
    headers: dict[str, str] = {}
    # Joins the body of each request.
    params: dict[str, Any] = {}


class PriceConfig(Table):
    # US dollars per million tokens.
    input_price: Price | None = None
    output_price: Price | None = None
    cache_read_price: Price | None = None
    cache_write_price: Price | None = None


class ModelConfig(PriceConfig):
    thinking: list[str] | None = None


class AgentConfig(Table):
    command: list[str] | None = None
    models: list[str] | dict[str, ModelConfig] | None = None
    # Further arguments for a built-in agent.
    args: list[str] = []
    # Variables that this agent may see although they are withheld by default.
    pass_env: list[str] = []
    sandbox: bool = True
    # Further paths that the sandbox lets it reach, relative to the project.
    readable: list[str] = []
    writable: list[str] = []
    # Whether the user's own instructions and skills reach the agent.
    personal: bool = False


class Config(Table):
    store: str | None = None
    concurrency: Annotated[int | Literal["auto"], PlainValidator(_concurrency)] = AUTO
    collect: bool = False
    timeout_ms: Count = 120_000
    interrupt_grace_ms: Annotated[int, Field(ge=0)] = 5_000
    suites: str = "suites"
    tasks: list[str] = []
    commands: list[str] = []
    scratch_namespace: str = "cefeval"
    workflows: dict[str, WorkflowConfig] = {}
    agents: dict[str, AgentConfig] = {}
    judge: JudgeConfig | None = None
    datasets: dict[str, DatasetConfig] = {}
    # False keeps usage only: no prompt or reply is stored.
    traces: bool = True
    # By model name. These come before the bundled table.
    prices: dict[str, PriceConfig] = {}


DEFAULT_WORKFLOW = "default"
_TABLE = ("tool", "cefeval")


@dataclass(frozen=True)
class Project:
    root: Path
    config: Config
    file: TomlFile | None = None

    @classmethod
    def find(cls, *starts: Path, tolerated: list[str] | None = None) -> "Project":
        """The nearest project above any of `starts`; with none, defaults in the current folder."""
        for start in (*starts, Path.cwd()):
            for folder in (start.absolute(), *start.absolute().parents):
                path = folder / "pyproject.toml"
                if path.is_file() and b"cefeval" in path.read_bytes():
                    file = TomlFile(path)
                    if "cefeval" in file.data.get("tool", {}):
                        return cls(folder, file.parse(Config, _TABLE, tolerated), file)
        return cls(Path.cwd(), Config())

    def with_workflow(self, workflow_id: str) -> "Project":
        """For a workflow that is defined in code, and may not be in the config."""
        workflows = {workflow_id: WorkflowConfig(), **self.config.workflows}
        return replace(self, config=self.config.model_copy(update={"workflows": workflows}))

    def place(self, *keys: str) -> str:
        """`file:line` of a key below `[tool.cefeval]`."""
        return self.file.place([*_TABLE, *keys]) if self.file else "[tool.cefeval]"

    def workflow(self, workflow_id: str | None = None) -> tuple[str, WorkflowConfig]:
        """The workflow of that id, or else the only one."""
        known = self.config.workflows
        if workflow_id is None:
            if len(known) > 1:
                raise InputError(
                    f"several workflows are configured; name one of {', '.join(known)}"
                )
            workflow_id = next(iter(known), DEFAULT_WORKFLOW)
        if known and workflow_id not in known:
            hint = suggestion(workflow_id, known)
            raise InputError(f"{self.place('workflows')}: no workflow {workflow_id!r}{hint}")
        if problem := name_problem("workflow id", workflow_id):
            raise InputError(f"{self.place('workflows', workflow_id)}: {problem}")
        return workflow_id, known.get(workflow_id) or WorkflowConfig()

    def load(self, name: str, place: str) -> Any:
        """Import `module:attribute` from the project's folder. `place` is where it was named."""
        if ":" not in name:
            raise InputError(f"{place}: {name!r} is not of the form module:attribute")
        if str(self.root) not in sys.path:
            sys.path.insert(0, str(self.root))
        try:
            return pkgutil.resolve_name(name)
        except (Exception, SystemExit) as error:
            reason = " ".join(describe_exception(error).split())
            raise InputError(f"{place}: cannot import {name!r}: {reason}") from None
