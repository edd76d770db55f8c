from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_cefeval.scoring.expectations import OPERATORS
from pytest_cefeval.scoring.explain import explain_misses
from pytest_cefeval.scoring.fields import (
    MISSING,
    TOOLS_UNKNOWN,
    expectation_problems,
    lookup,
    score_fields,
)
from pytest_cefeval.scoring.score import FIELD_SCORER, LIMIT_SCORER, Score, score_limits, verdict

quick = settings(derandomize=True, database=None, deadline=None, max_examples=200)
scalars = st.sampled_from([None, True, False, 0, 1, 1.0, 2.5, "", "1", "a", "true"])


def values(keys="ab", leaves=scalars):
    return st.recursive(
        leaves,
        lambda inner: (
            st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(keys), inner, max_size=3)
        ),
        max_leaves=6,
    )


def judge(expected, actual):
    return score_fields({"f": expected}, {} if actual is MISSING else {"f": actual})[0]


# An expectation, values that meet it, and values that do not.
TABLE = [
    ("red", ["red"], ["Red", "red ", ["red"], None, MISSING]),
    (2, [2, 2.0], ["2", 3, [2]]),
    (1, [1], [True]),
    (False, [False], [0, None, ""]),
    (None, [None], [MISSING, 0, False, "null"]),
    ({"x": {"y": "< 3"}}, [{"x": {"y": 2, "z": 0}, "w": 0}], [{"x": {"y": 3}}, {"x": 2}, {}]),
    ({"x": {"$exists": False}}, [{}, {"y": 1}], [{"x": None}, [], MISSING]),
    ([0, {"k": 1}], [[0, {"k": 1, "j": 2}]], [[False, {"k": 1}], [{"k": 1}, 0], [0], "0"]),
    (">-.5", [0, -0.4], [-0.5, "0", False, float("nan")]),
    ("<= 2E2", [200], [200.01]),
    ("> 9007199254740993", [9007199254740994], [9007199254740993]),
    ("<b>", ["<b>"], [0]),
    ("> ٣", ["> ٣"], [4]),
    ({"$eq": {"k": [1, "> 2"]}}, [{"k": [1.0, "> 2"]}], [{"k": [1, 3]}, {"k": [True, "> 2"]}]),
    ({"$oneOf": [1, "> 2", {"k": 0}]}, [1.0, "> 2", {"k": 0}], [True, 3, {"k": 0, "j": 0}]),
    ({"$contains": "at"}, ["cats", ["at"]], ["AT", ["cats"], {"at": 1}, None]),
    ({"$contains": "> 2"}, [[1, 3], "3 > 2"], [[1, 2]]),
    ({"$contains": {"k": {"$gte": 2}}}, [[0, {"k": 2, "j": 0}]], [[{"k": 1}], {"k": 2}]),
    ({"$between": [-1, 1]}, [-1, 0, 1], [1.1, -2, True, "0"]),
    ({"$gte": 1, "$lte": 3}, [1, 3], [0, 4]),
    ({"$exists": True}, [None, False], [MISSING]),
    ({"$exists": False}, [MISSING], [None]),
    ({"$exists": False, "$gte": 0}, [], [MISSING, 1]),
    ({"$approx": 5}, [5.000001], [5.00001, float("nan"), 10**400]),
    ({"$approx": 1, "$tol": 0.1}, [1.1, 0.9], [1.11, True]),
    ({"$not": "red"}, ["blue", None, 1], ["red", MISSING]),
    ({"$not": None}, ["", 0], [None, MISSING]),
    ({"$not": {"$eq": None}}, ["", 0], [None]),
    ({"$not": {"$contains": "at"}}, ["dog", [], ["cats"]], ["cat", ["at"], {"a": "cat"}, None]),
    ({"$not": "> 5"}, [5], [6, "6"]),
    ({"$not": {"$exists": True}}, [MISSING], [None]),
    ({"$not": {"$regex": "(a+)+"}}, [], ["b"]),
    ({"$all": [{"$contains": "a"}, {"$contains": "b"}]}, ["ba", ["a", "b"]], ["a", "b", MISSING]),
    ({"$inOrder": [1, "> 1", 1]}, [[1, 2, 1], [0, 1, 1, 5, 0, 1, 0]], [[1, 2], [2, 1, 1], "121"]),
    ({"$length": 2}, ["é😀", [0, 0], {"a": 0, "b": 0}], ["a", [], 2, None]),
    ({"$length": "<= 1"}, ["", [0]], ["ab", 0]),
    ({"$length": {"$between": [1, 2]}}, ["a"], [""]),
    ({"$icontains": "Straße"}, ["die STRASSE", [1, "strasse"]], ["Strase", ["die straße"], 1]),
]


@pytest.mark.parametrize(("expected", "good", "bad"), TABLE, ids=str)
def test_verdicts(expected, good, bad):
    assert expectation_problems({"f": expected}) == []
    assert [judge(expected, actual).passed for actual in good] == [True] * len(good)
    assert [judge(expected, actual).passed for actual in bad] == [False] * len(bad)


def test_a_score_holds_both_sides_and_why():
    assert score_fields({"a.b": 1, "c": "x"}, {"a": {"b": 1}}) == [
        Score(True, None, scorer=FIELD_SCORER, key="a.b", expected=1, actual=1),
        Score(False, "missing from the output", scorer=FIELD_SCORER, key="c", expected="x"),
    ]


@pytest.mark.parametrize(
    ("expected", "actual", "reason"),
    [
        ("a", "A ", "differs only in letter case or surrounding space"),
        (5, "5", "wrong type: string, not number"),
        ({"a": [0, {"b": "> 1"}]}, {"a": [0, {"b": 1}]}, "at a.1.b: not > 1"),
        (">= 0,8", 0.9, 'compared as text, because a band is spelled like ">= 0.8"'),
        ({"$length": 2}, "abc", "length 3, not 2"),
        ({"$length": "< 2"}, "abc", "length 3, not < 2"),
        ({"$all": ["> 0", "< 2"]}, 3, 'not < 2, for "< 2"'),
        ({"$not": {"$regex": "b"}}, "abc", 'matches {"$regex": "b"}, which $not rules out'),
        ({"$not": {"$contains": 2}}, [1, 2], "element 1 matches 2, which $not rules out"),
        ({"$inOrder": ["a", "b"]}, ["b", "a"], '"b" is at 0, but not after element 1'),
        ({"$inOrder": ["a", "b"]}, ["a"], 'no element matches "b"'),
        (
            {"$contains": {"id": 2, "n": "> 0"}},
            [{"id": 1, "n": 1}, {"id": 2, "n": 0}],
            "no element matches; nearest at 1.n: not > 0",
        ),
    ],
)
def test_reasons(expected, actual, reason):
    assert judge(expected, actual).reason == reason


def test_lookup():
    output = {"a.b": 1, "a": {"b": 2, "c.d": 3, "0": 4}, "list": [[5]], "text": "xy"}
    found = {"a.b": 1, "a.c.d": 3, "a.0": 4, "list.0.0": 5, "list.-1.-1": 5}
    assert {path: lookup(output, path) for path in found} == found
    absent = ["list.1", "list.-2", "list.--1", "list.\u0660", "list.", "text.0", ""]
    for path in [*absent, "list." + "9" * 5000]:
        assert lookup(output, path) is MISSING


@pytest.mark.parametrize(
    ("expected", "message"),
    [
        ({"$oneof": [1]}, "did you mean '$oneOf'"),
        ({"$lt": 1}, 'write a band, such as "< 1"'),
        ({"$oneOf": []}, "a non-empty array"),
        ({"$between": [True, 2]}, "min <= max"),
        ({"$lte": None}, "$lte takes a number, not null"),
        ({"$all": []}, "a non-empty array"),
        ({"$inOrder": [1, {"$lt": 1}]}, "at 1: unknown matcher"),
        ({"$not": {"$contain": 1}}, "did you mean '$contains'"),
        ({"$length": "3"}, "a whole number"),
        ({"$length": -1}, "a whole number"),
        ({"$icontains": 1}, "a string"),
        ({"$tol": 1}, "needs $approx"),
        ({"$regex": "(?P<x>a)"}, "not a JavaScript pattern"),
        ({"$eq": 1, "note": ""}, 'plain key "note"'),
        ({"a": [{"$contains": {"$exists": 1}}]}, "at a.0: $exists takes true or false"),
    ],
    ids=str,
)
def test_malformed_is_refused_up_front_and_fails_if_met_later(expected, message):
    [problem] = expectation_problems({"good": 1, "f": expected})
    assert problem.startswith('expected field "f": ')
    assert message in problem
    assert judge(expected, MISSING).passed is False
    assert message in judge(expected, 1).reason


def test_a_matcher_in_place_of_a_field_is_refused():
    assert "under a field's name" in expectation_problems({"$contains": "x"})[0]


@pytest.mark.parametrize("path", ["items.*.ssn", "items[*].ssn", "*"])
def test_a_wildcard_is_refused_and_never_passes(path):
    expected = {path: {"$exists": False}}
    assert "a path cannot have * in it" in expectation_problems(expected)[0]
    assert score_fields(expected, {"items": [{"ssn": 1}]})[0].passed is False


@pytest.mark.parametrize("path", ["items.ssn", "items[1].ssn", "items[].ssn", "$.items.1.ssn"])
def test_a_path_in_another_notation_does_not_pass_for_absent(path):
    expected = {path: {"$exists": False}}
    [score] = score_fields(expected, {"items": [{}, {"ssn": None}]})
    assert (score.passed, score.reason) == (False, "present at items.1.ssn, but should not be")
    assert score_fields(expected, {"items": [{}, {"name": "ssn"}]})[0].passed is True


def test_tool_calls_are_a_field_that_no_result_need_declare():
    calls = [{"name": "find", "arguments": {}}, {"name": "refund", "arguments": {"amount": 9}}]
    expected = {"@tools": {"$length": 2}, "@tools.-1.arguments.amount": "< 9"}
    scores = score_fields(expected, {}, {"reply": "string"}, calls)
    assert [(score.passed, score.actual) for score in scores] == [(True, calls), (False, 9)]
    assert score_fields(expected, {"@tools": calls}) == scores


@pytest.mark.parametrize(
    "expected",
    [{"@tools": []}, {"@tools": {"$not": {"$contains": {}}}}, {"@tools.0": {"$exists": False}}],
)
def test_unknown_tool_calls_are_not_the_same_as_none(expected):
    assert score_fields(expected, {}, tool_calls=[])[0].passed is True
    [unknown] = score_fields(expected, {})
    assert (unknown.passed, unknown.reason) == (False, TOOLS_UNKNOWN)


def test_nesting_is_limited():
    deep = 1
    for _ in range(5000):
        deep = [{"$contains": deep}]
    assert judge(deep, []).reason == "malformed expectation: nested more than 100 levels deep"


def typed(value):
    if isinstance(value, dict):
        return {key: typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [typed(item) for item in value]
    return (isinstance(value, bool), value)


@quick
@given(values(), values())
def test_eq_and_one_of_are_typed_equality_and_imply_a_plain_match(one, other):
    same = typed(one) == typed(other)
    assert judge({"$eq": one}, other).passed is same
    assert judge({"$oneOf": ["never", one]}, other).passed is same
    assert judge(one, other).passed or not same


@quick
@given(values())
def test_extra_keys_at_any_depth_keep_a_plain_match(value):
    def widened(item):
        if isinstance(item, dict):
            return {"extra": 0, **{key: widened(each) for key, each in item.items()}}
        return [widened(each) for each in item] if isinstance(item, list) else item

    assert judge(value, widened(value)).passed
    assert judge({"$contains": value}, ["never", widened(value)]).passed
    assert judge({"$eq": value}, widened(value)).passed is (widened(value) == value)


@quick
@given(st.lists(st.sampled_from("abc"), min_size=1, max_size=3), st.text("abc", max_size=6))
def test_in_order_finds_exactly_the_subsequences(wanted, letters):
    is_subsequence = tuple(wanted) in combinations(letters, len(wanted))
    assert judge({"$inOrder": wanted}, list(letters)).passed is is_subsequence
    assert judge({"$not": {"$inOrder": wanted}}, list(letters)).passed is not is_subsequence


@quick
@given(st.floats(allow_nan=False, allow_infinity=False), st.floats(allow_nan=False))
def test_bands_agree_with_matchers_and_with_arithmetic(bound, actual):
    assert judge(f">= {bound}", actual).passed is (actual >= bound)
    assert judge({"$gte": bound}, actual).passed is (actual >= bound)
    assert judge(f"<{bound}", actual).passed is (actual < bound)


@quick
@given(values([*OPERATORS, "a"], scalars | st.sampled_from(["> 0", "(", "x" * 120])), values())
def test_any_expectation_gets_a_verdict_and_a_miss_gets_a_reason(expected, actual):
    score = judge(expected, actual)
    assert score.passed is (score.reason is None)
    assert bool(explain_misses([score])) is not score.passed
    assert not (score.passed and expectation_problems({"f": expected}))


def test_limits_are_scored_and_never_decide():
    limits = {"maxDurationMs": 10, "maxTokens": 5, "maxCost": 0}
    scores = score_limits(limits, duration_ms=10, tokens=6, steps=99, cost=None)
    assert [(s.scorer, s.key, s.passed) for s in scores] == [
        (LIMIT_SCORER, "maxDurationMs", True),
        (LIMIT_SCORER, "maxTokens", False),
        (LIMIT_SCORER, "maxCost", None),
    ]
    assert verdict(scores) is None
    assert verdict([*scores, Score(None), Score(True)]) is True
    assert verdict([Score(True), Score(False)]) is False
