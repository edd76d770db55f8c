from dataclasses import dataclass

import pytest
from pydantic import BaseModel

from pytest_cefeval.scoring.matches import matches


def test_either_side_of_the_operator():
    wanted = matches({"confidence": ">= 0.5", "reply.language": "en"})
    good = {"confidence": 0.5, "reply": {"language": "en"}, "more": 1}
    assert good == wanted
    assert wanted == good
    assert {**good, "confidence": 0.4} != wanted
    assert wanted != "text"
    assert [good] == [wanted]


def test_single_values():
    assert matches("> 1") == 2
    assert matches({"$contains": "a"}) == ("a", "b")
    assert matches([1, "< 0"]) != [True, -1]
    assert matches({}) == {"a": 1}
    assert matches({}) != []
    assert matches({"a": {"$exists": False}}) != None  # noqa: E711


def test_models_dataclasses_and_nested_matches():
    class Reply(BaseModel):
        language: str

    @dataclass
    class Ticket:
        reply: Reply

    assert Ticket(Reply(language="en")) == matches({"reply": matches({"language": "en"})})
    assert Ticket(Reply(language="de")) != matches({"reply.language": "en"})


def test_it_explains_field_by_field():
    wanted = matches({"a": 1, "b": "> 2"})
    assert repr(wanted) == 'matches({"a": 1, "b": "> 2"})'
    assert wanted.explain({"a": 2, "b": 2}) == [
        "a: expected 1, got 2",
        'b: expected "> 2", got 2 (not > 2)',
    ]


@pytest.mark.parametrize("expected", [{"a": {"$gtee": 1}}, {"$gtee": 1}])
def test_a_typo_is_an_error(expected):
    with pytest.raises(ValueError, match="unknown matcher"):
        matches(expected)
