"""What a dataset command did, as lines or as JSON."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from pytest_cefeval.names import some_of


def as_json(result: Any) -> dict[str, Any]:
    return camel_keys(dataclasses.asdict(result))


def camel_keys(values: Mapping[str, Any]) -> dict[str, Any]:
    from pydantic.alias_generators import to_camel

    return {to_camel(key): value for key, value in values.items()}


def tally(title: str, named: Mapping[str, list[str]], unchanged: list[str]) -> list[str]:
    return [title, *named_lines(named), *[f"  {len(unchanged):,} unchanged"] * bool(unchanged)]


def named_lines(named: Mapping[str, list[str]]) -> Iterable[str]:
    return [f"  {len(ids):,} {what}: {some_of(ids, 10)}" for what, ids in named.items() if ids]
