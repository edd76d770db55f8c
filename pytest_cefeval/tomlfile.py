"""TOML files as pydantic models, with every problem tied to a line."""

import re
import typing
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import tomli
from pydantic import BaseModel, ValidationError

from pytest_cefeval.errors import InputError
from pytest_cefeval.names import suggestion

Model = TypeVar("Model", bound=BaseModel)
KeyPath = Sequence[str | int]


class TomlFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.text = path.read_text(encoding="utf-8-sig")
            self.data: dict[str, Any] = tomli.loads(self.text)
        except tomli.TOMLDecodeError as error:
            raise InputError(f"{path}:{error.lineno}: not valid TOML: {error.msg}") from None
        except UnicodeDecodeError as error:
            raise InputError(f"{path}: not UTF-8 text (byte {error.start})") from None
        except (OSError, RecursionError) as error:
            raise InputError(f"{path}: cannot be read: {error}") from None

    def place(self, keys: KeyPath) -> str:
        """`file:line` of a key, found by looking for each part of its path in turn."""
        position, end = 0, len(self.text)
        for depth, key in enumerate(keys):
            if isinstance(key, int):  # the n-th [[table]], if the array is written that way
                header = rf"^\s*\[\[[^\]\n]*({re.escape(str(keys[depth - 1]))})\s*\]\]"
                tables = [found.start(1) for found in re.finditer(header, self.text, re.MULTILINE)]
                if key < len(tables):
                    position, end, *_ = *tables[key:], end
                continue
            spelled = rf"^[^#\n]*?(?<![\w-])({re.escape(key)})[\"']?\s*[=.\]]"
            line_start = self.text.rfind("\n", 0, position) + 1
            if found := re.compile(spelled, re.MULTILINE).search(self.text, line_start, end):
                position = found.start(1)
        line = self.text.count("\n", 0, position) + 1
        return f"{self.path}:{line}"

    def parse(
        self, model: type[Model], table: KeyPath = (), tolerated: list[str] | None = None
    ) -> Model:
        """With `tolerated`, problems are added to it and their keys are left out."""
        data: Any = self.data
        for key in table:
            data = data[key]
        try:
            return model.model_validate(data)
        except ValidationError as invalid:
            problems = []
            for error in invalid.errors():
                keys = error["loc"]
                if error["type"] == "extra_forbidden":
                    hint = suggestion(str(keys[-1]), _keys_at(model, keys[:-1]))
                    message = f"unknown key {keys[-1]!r}{hint}"
                else:
                    reason = error["msg"].removeprefix("Value error, ")
                    message = f"{'.'.join(map(str, keys or table))}: {reason}"
                problems.append(f"{self.place([*table, *keys])}: {message}")
            if tolerated is None or not all(_drop(data, e["loc"]) for e in invalid.errors()):
                raise InputError(problems) from None
            tolerated += problems
            return self.parse(model, table, tolerated)


def _drop(table: Any, keys: KeyPath) -> bool:
    """Remove the innermost key on the path. False if the path does not start in a table."""
    if not (keys and isinstance(table, dict)):
        return False
    inner = table.get(keys[0])
    if isinstance(inner, dict) and len(keys) > 1 and keys[1] in inner:
        return _drop(inner, keys[1:])
    table.pop(keys[0], None)
    return True


def _keys_at(annotation: Any, keys: KeyPath) -> list[str]:
    """The keys allowed in the table that `keys` leads to."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        fields = {field.alias or name: field for name, field in annotation.model_fields.items()}
        return _keys_at(fields[str(keys[0])].annotation, keys[1:]) if keys else list(fields)
    inner = [each for each in typing.get_args(annotation) if each is not type(None)]
    is_container = typing.get_origin(annotation) in (dict, list)
    return _keys_at(inner[-1], keys[1:] if is_container else keys) if inner else []
