"""The `[tool.cefeval]` table."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

Count = Annotated[int, Field(ge=1)]
Price = Annotated[float, Field(ge=0)]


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


class JudgeConfig(Table):
    url: str
    model: str
    api_key_env: str | None = None
    # US dollars per million tokens.
    input_price: Price | None = None
    output_price: Price | None = None


class ModelConfig(Table):
    thinking: list[str] | None = None
    # US dollars per million tokens.
    input_price: Price | None = None
    output_price: Price | None = None
    cache_read_price: Price | None = None
    cache_write_price: Price | None = None


class AgentConfig(Table):
    command: list[str] | None = None
    models: list[str] | dict[str, ModelConfig] | None = None
    # Further arguments for a built-in agent.
    args: list[str] = []
    # Variables that this agent may see although they are withheld by default.
    pass_env: list[str] = []


class Config(Table):
    store: str | None = None
    concurrency: Count = 4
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
