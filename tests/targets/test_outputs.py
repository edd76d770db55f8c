import enum
from dataclasses import dataclass
from types import MappingProxyType

import pytest
from pydantic import BaseModel

from pytest_cefeval.targets.outputs import json_output
from pytest_cefeval.targets.protocol import TargetError


class Colour(enum.Enum):
    RED = "red"


class Model(BaseModel):
    colour: Colour


@dataclass
class Plain:
    model: Model
    pair: tuple


@pytest.mark.parametrize(
    ("returned", "output"),
    [
        (MappingProxyType({1: "é"}), {"1": "é"}),
        (Plain(Model(colour="red"), (1, None)), {"model": {"colour": "red"}, "pair": [1, None]}),
        ("text", {"output": "text"}),
        (None, {"output": None}),
        ([Colour.RED, True], {"output": ["red", True]}),
    ],
)
def test_what_targets_return_becomes_an_object(returned, output):
    assert json_output(returned) == output


def endless():
    value = []
    value.append(value)
    return value


def doubling():
    value = ["x" * 1000]
    for _ in range(60):
        value = [value, value]
    return value


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: {"a": [b"x"]}, "type bytes at a.0"),
        (lambda: {(1, 2): 0}, "key of type tuple"),
        (lambda: {"a": float("inf")}, "inf at a"),
        (lambda: "\ud83d", "surrogate"),
        (lambda: "é" * 9 * 2**20, "larger than 16 MiB"),
        (endless, "nested more than 100"),
        (doubling, "larger than 16 MiB"),
    ],
)
def test_what_cannot_be_stored_is_refused_with_its_place(make, message):
    with pytest.raises(TargetError, match=message):
        json_output(make())
