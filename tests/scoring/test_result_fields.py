import json

import pytest

from pytest_cefeval.cases import Case
from pytest_cefeval.errors import InputError
from pytest_cefeval.scoring.fields import score_fields
from pytest_cefeval.scoring.result_fields import (
    check_result_compatibility,
    result_fields_from_graph,
)


def output_node(**types):
    declared = {name: kind for name, kind in types.items() if kind}
    params = {"result": dict.fromkeys(types, "={{ $json.x }}"), "resultTypes": declared}
    return {"kind": "output", "params": params}


GRAPH = {
    "nodes": [
        {"kind": "code", "params": {"result": {"internal": ""}}},
        output_node(label="string", score="number", either="string", free=None),
        output_node(label="string", reply="object", tags="array", either="boolean", free="string"),
    ]
}
FIELDS = {
    "label": "string",
    "score": "number",
    "either": "boolean|string",
    "free": "any",
    "reply": "object",
    "tags": "array",
}


@pytest.mark.parametrize("spell", [lambda graph: graph, json.dumps], ids=["object", "text"])
def test_output_nodes_are_unioned_in_a_graph_or_a_manifest(spell):
    assert result_fields_from_graph(spell(GRAPH)) == FIELDS
    assert result_fields_from_graph(spell({"params": {"graph": spell(GRAPH)}})) == FIELDS
    assert result_fields_from_graph(b"\xef\xbb\xbf" + json.dumps(GRAPH).encode()) == FIELDS


def test_no_declared_result_is_not_an_empty_one():
    assert result_fields_from_graph({"nodes": [{"kind": "output", "params": {}}]}) is None


@pytest.mark.parametrize(
    ("graph", "message"),
    [("{", "not valid JSON"), ("[]", "not array"), ({"node": []}, 'no "nodes"')],
)
def test_a_bad_graph(graph, message):
    with pytest.raises(InputError, match=message):
        result_fields_from_graph(graph)


@pytest.mark.parametrize(
    ("key", "expected", "reason"),
    [
        ("gone", 1, "not in this version's Result"),
        ("gone.deep", 1, "not in this version's Result"),
        ("label", ">= 1", "type changed: expected number, Result declares string"),
        ("label", {"$approx": 1}, "type changed: expected number, Result declares string"),
        ("label.x", 1, "type changed: expected object, Result declares string"),
        ("score", {"$regex": "1"}, "type changed: expected string, Result declares number"),
        ("score", {"$eq": "> 1"}, "type changed: expected string, Result declares number"),
        ("label", {"$contains": 1}, "type changed: expected array, Result declares string"),
        ("either", 1, "type changed: expected number, Result declares boolean|string"),
    ],
)
def test_not_applicable(key, expected, reason):
    [score] = score_fields({key: expected}, {}, FIELDS)
    assert (score.passed, score.reason) == (None, reason)


def test_whatever_could_match_is_judged():
    expected = {
        "label": None,
        "score": {"$oneOf": ["5", 5]},
        "either": True,
        "free": [1],
        "reply.language": "en",
        "tags.0": "a",
        "tags": {"$gte": "malformed"},
    }
    assert {score.passed for score in score_fields(expected, {}, FIELDS)} == {False}


def test_compatibility():
    cases = [
        Case("a", {}, {"gone": 1, "reply.language": "en", "tags": []}),
        {"id": "b", "expected": {"gone": 2, "label": 5}},
        Case("c", {}),
    ]
    found = check_result_compatibility(FIELDS, cases)
    assert found.missing == {"gone": ["a", "b"]}
    assert found.type_changed == {"label": ["b"]}
    assert found.unexpected_new == ["score", "either", "free"]
    assert found.warnings()[0] == (
        "expected field 'gone' is not in this version's Result, so it scores n/a in a, b"
    )
    assert check_result_compatibility(None, cases).warnings() == []
