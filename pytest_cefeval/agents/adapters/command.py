"""Any program, from the `command` of a `[tool.cefeval.agents.<name>]` table."""

import os
import re
import shutil
import sys
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from pytest_cefeval.agents.adapters.base import (
    Agent,
    Job,
    Launch,
    Report,
    Tokens,
    Usage,
    is_transient,
    last_words,
)
from pytest_cefeval.agents.home import is_own_file
from pytest_cefeval.agents.processes import Finished
from pytest_cefeval.config import AgentConfig
from pytest_cefeval.errors import CefError

USAGE_VARIABLE = "CEFEVAL_USAGE_FILE"
_PLACEHOLDER = re.compile(r"\{(python|root|model|thinking|prompt|repo)\}")
_ROOTED_PATH = re.compile(r"""\{root\}/[^\s"';&|<>(),]+""")
_Count = Annotated[int, Field(ge=0)]
_Amount = Annotated[float, Field(ge=0)]


class _UsageFile(BaseModel):
    model_config = ConfigDict(
        extra="forbid", defer_build=True, allow_inf_nan=False, alias_generator=to_camel
    )

    tokens_input: _Count = 0
    tokens_output: _Count = 0
    tokens_cache_read: _Count = 0
    tokens_cache_write: _Count = 0
    cost_usd: _Amount | None = None
    assistant_turns: _Count | None = None
    subagents: _Count | None = None
    model_time_s: _Amount | None = None
    ttft_s: _Amount | None = None


class CommandAgent(Agent):
    def __init__(self, name: str, config: AgentConfig, root: Path) -> None:
        super().__init__(name, config)
        self._fixed = {"python": sys.executable, "root": str(root)}

    @property
    def _words(self) -> list[str]:
        return [*(self.config.command or ()), *self.config.args]

    def catalog(self) -> None:
        if not self.config.command:
            raise CefError(f"agent {self.name!r} has no command")
        program = _fill(self._words[0], self._fixed)
        # A relative path is looked for in the scratch repo, which does not exist yet.
        findable = os.path.isabs(program) or os.sep not in program
        if findable and not _PLACEHOLDER.search(program) and not shutil.which(program):
            raise CefError(f"agent {self.name!r} needs {program!r}, which is not a program here")

    def versions(self) -> dict[str, str]:
        return {}

    def named_files(self) -> list[Path]:
        # Inside a line for a shell, only a path that starts with {root} names a file of the agent.
        rooted = (path for word in self._words for path in _ROOTED_PATH.findall(word))
        values = (value for word in self._words for value in (word, word.partition("=")[2]))
        named = [self._program(), *(_fill(text, self._fixed) for text in (*values, *rooted))]
        return [Path(path) for path in named if os.path.isabs(path) and os.path.isfile(path)]

    def _program(self) -> str:
        """Found on our PATH, and not on one that the task sets."""
        program = _fill(self._words[0], self._fixed)
        found = None if os.sep in program else shutil.which(program)
        return os.path.abspath(found) if found else self._words[0]

    def launch(self, job: Job) -> Launch:
        values = self._fixed | {
            "model": job.model.id,
            "thinking": job.thinking,
            "prompt": job.prompt,
            "repo": str(job.repo),
        }
        return Launch(
            [_fill(word, values) for word in (self._program(), *self._words[1:])],
            {USAGE_VARIABLE: str(job.state / "usage.json")},
            prompt_on_stdin=not any("{prompt}" in word for word in self._words),
        )

    def read(self, job: Job, finished: Finished) -> Report:
        report = Report()
        if finished.ending == "exited" and finished.code > 0:
            report.transient = finished.code == os.EX_TEMPFAIL or is_transient(last_words(finished))
        if not is_own_file(usage_file := job.state / "usage.json"):
            return report
        try:
            told = _UsageFile.model_validate_json(usage_file.read_bytes())
        except ValidationError as invalid:
            if not finished.ok:
                return report  # It may have been ended halfway through writing the file.
            first = invalid.errors()[0]
            raise CefError(
                ": ".join(map(str, (f"${USAGE_VARIABLE}", *first["loc"], first["msg"])))
            ) from None
        tokens = Tokens(
            told.tokens_input, told.tokens_output, told.tokens_cache_read, told.tokens_cache_write
        )
        counted = any(name.startswith("tokens") for name in told.model_fields_set)
        report.usage = Usage(
            tokens if counted else None,
            told.cost_usd,
            told.assistant_turns,
            told.subagents,
            told.model_time_s,
            told.ttft_s,
        )
        return report


def _fill(word: str, values: dict[str, str]) -> str:
    """In one pass, so that braces in the prompt stay as they are."""
    return _PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), word)
