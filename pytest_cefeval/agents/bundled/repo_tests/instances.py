"""Files of instances, with the keys that SWE-bench uses."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from pytest_cefeval.agents import repos
from pytest_cefeval.errors import InputError, Problems
from pytest_cefeval.names import name_problem

_BETWEEN_OBJECTS = re.compile(r"[\s,\[\]]*")


def _from_json_text(value: Any) -> Any:
    try:
        return json.loads(value or "[]") if isinstance(value, str) else value
    except ValueError:
        return value  # Refused as no list.


_Tests = Annotated[list[str], BeforeValidator(_from_json_text)]
_Text = Annotated[str, Field(min_length=1)]


class Instance(BaseModel):
    """A bug: where the repository stood, what was wrong, and the tests that tell."""

    model_config = ConfigDict(frozen=True, defer_build=True, validate_by_name=True)

    instance_id: str
    repo: _Text
    base_commit: _Text
    problem_statement: _Text
    # The real fix. Agents never see it.
    patch: str = ""
    test_patch: str = ""
    fail_to_pass: _Tests = Field(alias="FAIL_TO_PASS")
    pass_to_pass: _Tests = Field(default=[], alias="PASS_TO_PASS")
    setup: str | None = None
    test: str | None = None

    @property
    def tests(self) -> list[str]:
        """All that must pass."""
        return [*self.fail_to_pass, *self.pass_to_pass]

    def line(self) -> str:
        """As a line of an instances file."""
        return json.dumps(self.model_dump(by_alias=True, exclude_none=True)) + "\n"


def read_instances(path: Path) -> dict[str, tuple[str, Instance]]:
    """By id, each with its `file:line`, and with `repo` as an absolute path or a URL."""
    found: dict[str, tuple[str, Instance]] = {}
    problems = Problems()
    for place, value in _objects(path):
        if isinstance(value, dict):
            value = {key: each for key, each in value.items() if each is not None}
        try:
            instance = Instance.model_validate(value)
        except ValidationError as invalid:
            for error in invalid.errors():
                problems.append(": ".join(map(str, [place, *error["loc"], error["msg"]])))
            continue
        name = instance.instance_id
        if problem := name_problem("instance_id", name):
            problems.append(f"{place}: {problem}")
        if name in found:
            problems.append(f"{place}: instance_id {name!r} is also used at {found[name][0]}")
        if not instance.fail_to_pass:
            problems.append(f"{place}: FAIL_TO_PASS is empty, so doing nothing would resolve it")
        source = repos.locate(instance.repo, path.parent)
        found[name] = place, instance.model_copy(update={"repo": source})
    problems.raise_if_any()
    return found


def _objects(path: Path) -> Iterator[tuple[str, Any]]:
    """JSON Lines, or one array."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text (byte {error.start})") from None
    decoder, line, start, end = json.JSONDecoder(), 1, 0, 0
    while (gap := _BETWEEN_OBJECTS.match(text, end)) and gap.end() < len(text):
        line += text.count("\n", start, gap.end())
        start = gap.end()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InputError(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from None
        except RecursionError:
            raise InputError(f"{path}:{line}: nested too deeply") from None
        yield f"{path}:{line}", value
