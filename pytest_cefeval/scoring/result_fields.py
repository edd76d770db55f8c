"""The Result that a workflow version declares, and the expectations that do not apply to it."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pytest_cefeval.cases import Case
from pytest_cefeval.errors import InputError
from pytest_cefeval.names import some_of
from pytest_cefeval.scoring.expectations import band, is_about_tools, is_matcher, problem
from pytest_cefeval.scoring.values import is_index, json_type
from pytest_cefeval.text import one_line

# Field name -> its declared type: "any", a JSON type, or several joined by "|".
ResultFields = Mapping[str, str]

NOT_IN_RESULT = "not in this version's Result"
_ANY = "any"
_TYPES = frozenset({"string", "number", "boolean", "object", "array"})
_NUMERIC_OPERATORS = frozenset({"$between", "$gte", "$lte", "$approx"})


def result_fields_from_graph(graph: Mapping[str, Any] | str | bytes) -> dict[str, str] | None:
    """What the output nodes of a graph, its JSON text or a manifest declare, if anything."""
    declared: dict[str, set[str]] | None = None
    for node in _nodes(graph):
        if not isinstance(node, Mapping) or node.get("kind") != "output":
            continue
        params = _object(node.get("params") or {}, "an output node's params")
        if not params.get("result"):
            continue
        types = _object(params.get("resultTypes") or {}, "resultTypes")
        declared = declared or {}
        for name in _object(params["result"], "an output node's result"):
            kind = str(types.get(name)).strip().lower().replace("integer", "number")
            declared.setdefault(name, set()).add(kind if kind in _TYPES else _ANY)
    if declared is None:
        return None
    return {
        name: _ANY if _ANY in kinds else "|".join(sorted(kinds)) for name, kinds in declared.items()
    }


def _nodes(graph: Any) -> Iterable[Any]:
    graph = _object(graph, "the graph")
    if "nodes" not in graph and "params" in graph:
        params = _object(graph["params"], "the manifest's params")
        graph = _object(params.get("graph"), "the manifest's params.graph")
    nodes = graph.get("nodes")
    if not isinstance(nodes, (list, Mapping)):
        raise InputError('the graph has no "nodes"')
    return nodes.values() if isinstance(nodes, Mapping) else nodes


def _object(value: Any, what: str) -> Mapping[str, Any]:
    if isinstance(value, (str, bytes)):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{what} is not valid JSON: {error}") from None
    if not isinstance(value, Mapping):
        raise InputError(f"{what} must be a JSON object, not {json_type(value)}")
    return value


def not_applicable(result_fields: ResultFields, key: str, expected: Any) -> str | None:
    """Why the expectation of field `key` cannot be judged against this Result; None if it can."""
    name = _declared_name(result_fields, key)
    if name is None:
        return None if is_about_tools(key) else NOT_IN_RESULT
    declared = result_fields[name]
    if declared == _ANY:
        return None
    if name == key:
        wanted = None if problem(expected) else _types_met(expected)
    else:
        step = key[len(name) + 1 :].partition(".")[0]
        wanted = {"object", "array"} if is_index(step) else {"object"}
    if not wanted or not wanted.isdisjoint(declared.split("|")):
        return None
    return f"type changed: expected {' or '.join(sorted(wanted))}, Result declares {declared}"


def _declared_name(result_fields: ResultFields, key: str) -> str | None:
    name = key if key in result_fields else key.partition(".")[0]
    return name if name in result_fields else None


def _types_met(expected: Any) -> set[str] | None:
    """The types that could meet `expected`. None for all: a field of any type may be null."""
    if isinstance(expected, str) and band(expected):
        return {"number"}
    if not (isinstance(expected, dict) and is_matcher(expected)):
        return _types_of([expected])
    if not _NUMERIC_OPERATORS.isdisjoint(expected):
        return {"number"}
    if "$regex" in expected:
        return {"string"}
    if "$eq" in expected:
        return _types_of([expected["$eq"]])
    if "$oneOf" in expected:
        return _types_of(expected["$oneOf"])
    if "$contains" in expected:
        return {"string", "array"} if isinstance(expected["$contains"], str) else {"array"}
    if "$icontains" in expected:
        return {"string", "array"}
    if "$inOrder" in expected:
        return {"array"}
    if "$length" in expected:
        return {"string", "array", "object"}
    return None


def _types_of(values: list[Any]) -> set[str] | None:
    return None if None in values else set(map(json_type, values))


@dataclass(frozen=True)
class ResultCompatibility:
    """How a dataset's expected fields differ from those that a version declares."""

    # Expected field -> the ids of the cases that expect it.
    missing: dict[str, list[str]]
    type_changed: dict[str, list[str]]
    # Declared, and never expected.
    unexpected_new: list[str]

    def warnings(self) -> list[str]:
        """What to tell the user before a run."""
        troubles = (
            (self.missing, f"is {NOT_IN_RESULT}"),
            (self.type_changed, "has another type in this version's Result"),
        )
        return [
            f"expected field {one_line(repr(key))} {trouble}, so it scores n/a in {some_of(ids)}"
            for fields, trouble in troubles
            for key, ids in fields.items()
        ]


def check_result_compatibility(
    result_fields: ResultFields | None, cases: Iterable[Case | Mapping[str, Any]]
) -> ResultCompatibility:
    """Which expectations will score n/a, and which declared fields no case expects."""
    if result_fields is None:
        return ResultCompatibility({}, {}, [])
    missing: dict[str, list[str]] = {}
    type_changed: dict[str, list[str]] = {}
    keys = set()
    for each in cases:
        case = each.to_json() if isinstance(each, Case) else each
        for key, expected in (case.get("expected") or {}).items():
            keys.add(key)
            if reason := not_applicable(result_fields, key, expected):
                found = missing if reason == NOT_IN_RESULT else type_changed
                found.setdefault(key, []).append(case["id"])
    used = {_declared_name(result_fields, key) for key in keys}
    unused = [name for name in result_fields if name not in used]
    return ResultCompatibility(missing, type_changed, unused)
