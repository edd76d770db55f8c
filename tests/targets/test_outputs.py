import datetime
import decimal
import enum
import itertools
import json
import uuid
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import numpy as np
import pytest
from pydantic import BaseModel, Field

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


class Opaque:
    def __str__(self):
        return "opaque"


class Broken:
    def __str__(self):
        raise RuntimeError


class Holder(BaseModel):
    held: Any
    hidden: str = Field("private", exclude=True)


def circular():
    value = Plain(None, ())
    value.pair = (1, value)
    return value


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        (datetime.date(2026, 1, 2), "2026-01-02"),
        (datetime.timedelta(seconds=90), "PT1M30S"),
        (decimal.Decimal("1.10"), "1.10"),
        (uuid.UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        ([float("nan"), -float("inf")], ["NaN", "-Infinity"]),
        (np.array([1.5, np.nan]), [1.5, "NaN"]),
        ({"half \ud83d": "é \ud83d"}, {r"half \ud83d": r"é \ud83d"}),
        ([b"text", b"\xff"], ["text", r"b'\xff'"]),
        ([{10, 9}, {"b", 1}], [[9, 10], ["b", 1]]),
        ({(1, 2): 0, None: 1}, {"[1, 2]": 0, "null": 1}),
        ([Opaque(), Broken()], ["opaque", "<Broken>"]),
        (Holder(held=[Opaque(), 1]), {"held": ["opaque", 1]}),
        (itertools.count(), "count(0)"),
        (circular(), {"model": None, "pair": [1, "<circular reference>"]}),
        ([16**4000], ["0x1" + "0" * 4000]),
    ],
    ids=itertools.count(),
)
def test_nothing_beside_an_answer_loses_it(value, stored):
    output = json_output({"answer": "paid for", "beside": value})
    assert output == {"answer": "paid for", "beside": stored}
    assert json.loads(json.dumps(output, allow_nan=False, ensure_ascii=False).encode()) == output


def deep():
    value = []
    for _ in range(5000):
        value = [value]
    return {"a": value}


def doubling():
    value = ["x" * 1000]
    for _ in range(60):
        value = [value, value]
    return value


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: "é" * 9 * 2**20, "larger than 16 MiB"),
        (deep, "nested more than 100 deep at a.0.0"),
        (doubling, "larger than 16 MiB"),
    ],
)
def test_what_is_past_a_limit_is_refused_with_its_place(make, message):
    with pytest.raises(TargetError, match=message):
        json_output(make())
