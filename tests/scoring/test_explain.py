import subprocess
import sys

from pytest_cefeval.scoring.explain import explain_misses
from pytest_cefeval.scoring.fields import score_fields
from pytest_cefeval.scoring.score import LIMIT_SCORER, Score

ROWS = [{"id": number, "name": f"row {number}"} for number in range(12)]


def explain(expected, output):
    return explain_misses(score_fields(expected, output))


def test_a_line_for_each_miss():
    assert explain({"a": "x", "b": "> 1", "c": 1, "d": 0}, {"a": "y", "b": 1, "d": 0}) == [
        'a: expected "x", got "y"',
        'b: expected "> 1", got 1 (not > 1)',
        "c: expected 1, but it is missing from the output",
    ]


def test_many_misses_give_a_count_and_breaches_are_not_misses():
    scores = [Score(False, scorer=LIMIT_SCORER), *(Score(False, key=f"s{n}") for n in range(9))]
    assert explain_misses(scores, 2) == ["s0: did not pass", "s1: did not pass", "and 7 more"]


def test_lines_are_inert_and_bounded():
    hostile = "\x1b[2J\n\u202e" * 100_000
    scores = [*score_fields({hostile: "x"}, {hostile: hostile}), Score(False, hostile, key="k")]
    lines = explain_misses(scores)
    assert len(lines) == 2
    assert all(line.isprintable() and len(line) < 1000 for line in lines)


def test_a_large_object_lists_only_what_missed():
    expected = {"rows": ROWS, "score": "> 1", "kind": "a", "gone": 1}
    actual = {"rows": [*ROWS[:11], {"id": 11, "name": "z"}], "score": 2, "kind": "b", "extra": 0}
    assert explain({"f": expected}, {"f": actual})[1:] == [
        '  at rows.11.name: expected "row 11", got "z"',
        '  at kind: expected "a", got "b"',
        "  at gone: expected 1, got nothing",
    ]


def test_eq_lists_extra_keys_too():
    lines = explain({"f": {"$eq": {"rows": ROWS}}}, {"f": {"rows": ROWS, "extra": 0}})
    assert lines[1:] == ["  at extra: expected nothing, got 0"]


def test_insertions_and_removals_are_aligned():
    assert explain({"f": ROWS}, {"f": [*ROWS[:3], "new", *ROWS[3:]]})[1:] == [
        '  at 3: expected nothing, got "new"'
    ]
    assert explain({"f": ROWS}, {"f": [*ROWS[:2], *ROWS[3:8], *ROWS[9:]]})[1:] == [
        '  at 2: expected {"id": 2, "name": "row 2"}, got nothing',
        '  at 8: expected {"id": 8, "name": "row 8"}, got nothing',
    ]


def test_details_are_bounded():
    lines = explain({"f": list(range(50_000))}, {"f": list(range(1, 50_001))})
    assert lines[5:] == ["  at 4: expected 4, got 5", "  and more"]


def test_long_texts_are_shown_where_they_part():
    [_, detail] = explain({"f": "x" * 500 + "left"}, {"f": "x" * 500 + "right"})
    assert detail == f'  from character 481: expected "{"x" * 20}left", got "{"x" * 20}right"'


def test_ordinary_misses_import_nothing_heavy():
    script = """
import sys
from pytest_cefeval.scoring.explain import explain_misses
from pytest_cefeval.scoring.fields import score_fields
assert explain_misses(score_fields({"f": {"a": [1]}}, {"f": {"a": [2, 3]}}))
assert not {"deepdiff", "regress", "pydantic"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_tool_calls_are_listed_as_the_reason_numbers_them():
    calls = [{"name": "find", "arguments": {}}, {"name": "refund", "arguments": {"amount": 80}}]
    refund = {"arguments": {"amount": "<= 50"}, "name": "refund"}
    assert explain_misses(score_fields({"@tools": {"$contains": refund}}, {}, None, calls)) == [
        "@tools: no element matches; nearest at 1.arguments.amount: not <= 50",
        "  0: find({})",
        '  1: refund({"amount": 80})',
    ]
    assert explain_misses(score_fields({"@tools": {"$length": 1}}, {}, None, [])) == [
        "@tools: length 0, not 1 (no tool was called)"
    ]
