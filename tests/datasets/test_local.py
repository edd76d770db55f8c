import json

import pytest

from pytest_cefeval.cases import Case
from pytest_cefeval.datasets.local import find_datasets, load_dataset
from pytest_cefeval.errors import InputError
from pytest_cefeval.text import MAX_CASE_BYTES, MAX_NESTING

GOOD = '{"id": "a", "input": {"z": "é", "b": 1}, "expected": {"x": ">= 1"}}'
OTHER = '{"tags": ["smoke"], "input": 2, "id": "b", "limits": {"maxCost": 0.5}, "rubric": "kind"}'


def problems(path, **options):
    with pytest.raises(InputError) as raised:
        load_dataset(path, **options)
    return raised.value.problems


@pytest.mark.parametrize(
    "text",
    [
        f"{GOOD}\n{OTHER}\n",
        f"{GOOD}\n{OTHER}",
        f"\ufeff{GOOD}\r\n{OTHER}\r\n",
        f"\n  {GOOD}  \n \t\n\n{OTHER}\n\n",
        f"{json.dumps(json.loads(GOOD))}\n\ufeff{OTHER}\n",
    ],
)
def test_json_lines_as_people_save_them(sandbox, text):
    local = load_dataset(sandbox.write("d.jsonl", text.encode()))
    assert local.cases == [
        Case("a", {"z": "é", "b": 1}, {"x": ">= 1"}),
        Case("b", 2, None, {"maxCost": 0.5}, ["smoke"], "kind"),
    ]
    assert local.encoded["a"].decode() == (
        '{"id":"a","input":{"z":"é","b":1},"expected":{"x":">= 1"}}'
    )


def test_places_count_blank_lines(sandbox):
    path = sandbox.write("d.jsonl", f"{GOOD}\n\n{OTHER}\n")
    assert load_dataset(path).places == {"a": (path, 1), "b": (path, 3)}


def test_every_problem_is_reported_with_its_line(sandbox):
    lines = {
        GOOD: None,
        '{"id": "b", "input": ': "not valid JSON",
        '{"id": "a", "input": 1}': "duplicate id 'a', first used at",
        '{"id": "A", "input": 1}': "differs only by letter case from 'a'",
        '{"id": "../up", "input": 1}': "not safe as a key",
        '{"id": true, "input": 1}': "'id' must be text",
        '{"id": "c", "input": 1, "expect": {}}': "unknown key 'expect' (did you mean 'expected'?)",
        '{"id": "d", "input": 1, "expected": {"x": {"$oneof": [1]}}}': "$oneOf",
        '{"id": "e", "input": 1, "expected": "billing"}': "must be an object of fields",
        '{"id": "f", "input": 1, "limits": {"maxToken": 1}}': "did you mean 'maxTokens'",
        '{"id": "g", "input": 1, "limits": {"maxCost": true}}': "must be a number",
        '{"id": "h", "input": 1, "limits": {"maxCost": -1}}': "0 or more",
        '{"id": "i", "input": NaN}': "NaN and Infinity",
        '{"id": "j", "input": -Infinity}': "NaN and Infinity",
        '{"id": "k", "input": 1e999}': "too large",
        '{"id": "l", "input": {"x": 1, "x": 2}}': "'x' appears twice",
        '{"id": "m"}': "no 'input'",
        '{"id": "n", "input": 1, "tags": "smoke"}': "list of words",
        '{"id": "o", "input": 1, "rubric": 3}': "must be text",
        '{"id": "p", "input": 1, "rubric": {"tone": " "}}': "needs both a name and a text",
        '{"id": "q", "input": 1, "metadata": []}': "'metadata' must be an object",
        '{"id": "r", "input": 1, "expected.x": 1}': "unknown key 'expected.x'",
        "[1]": "must be a JSON object",
        "// note": "no comments",
    }
    path = sandbox.write("d.jsonl", "\n".join(lines))
    wanted = [(number, text) for number, text in enumerate(lines.values(), 1) if text]
    for problem, (number, text) in zip(problems(path), wanted, strict=True):
        assert problem.startswith(f"{path}:{number}: ")
        assert text in problem


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "no cases"),
        (b"\n\n", "no cases"),
        (json.dumps([{"input": 1}], indent=2).encode(), "one whole case on each line"),
        (json.dumps({"input": 1}, indent=2).encode(), "one whole case on each line"),
        (f"{GOOD}\r{OTHER}\r".encode(), "LF or CRLF"),
        (f"{GOOD}\n{OTHER}\n".encode("utf-16"), "not UTF-8"),
        (GOOD.encode("cp1252"), "not UTF-8"),
        (b'{"input": ' + b"[" * 1_000_000, "nested deeper"),
        (b'{"input": "' + b"x" * MAX_CASE_BYTES + b'"}\n', "16 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_wrong_throughout_gets_one_message(sandbox, data, cause):
    (problem,) = problems(sandbox.write("d.jsonl", data))
    assert cause in problem


def test_the_nesting_limit_is_exact(sandbox):
    def nested(depth):
        return sandbox.write("d.jsonl", '{"input":' + "[" * (depth - 1) + "]" * (depth - 1) + "}")

    assert len(load_dataset(nested(MAX_NESTING)).cases) == 1
    assert "nested deeper" in problems(nested(MAX_NESTING + 1))[0]


def test_lookalikes_of_bad_json_are_fine(sandbox):
    path = sandbox.write(
        "d.jsonl", '{"id": 7, "input": ["Infinity", "\\u003a", "' + "[" * 300 + '"]}'
    )
    assert load_dataset(path).cases == [Case("7", ["Infinity", ":", "[" * 300])]


def test_made_ids_survive_inserted_rows_and_reformatting(sandbox):
    before = ['{"input": {"a": 1, "b": 2}}', '{"input": true}', '{"input": 1}', '{"input": 1}']
    after = ['{"input": "new"}', '{ "input": {"b": 2, "a": 1.0} }', *before[1:]]
    old, new = (
        [case.id for case in load_dataset(sandbox.write("d.jsonl", "\n".join(lines))).cases]
        for lines in (before, after)
    )
    assert len(set(old)) == 4
    assert new[1:] == old


def test_a_folder(sandbox):
    sandbox.write("d/header.json", {"limits": {"maxSteps": 3}, "baselineId": "e", "name": "old"})
    sandbox.write("d/cases/a.json", f"\ufeff{GOOD}\r\n".encode())
    sandbox.write("d/cases/a-b.json", {"input": 1})
    for other in (".DS_Store", "._a.json", "README.md", "a.json~"):
        sandbox.write(f"d/cases/{other}", b"\xff")
    local = load_dataset(sandbox.root / "d")
    assert (local.name, local.header) == ("d", {"name": "old", "limits": {"maxSteps": 3}})
    assert [case.id for case in local.cases] == ["a", "a-b"]


def test_every_problem_of_a_folder(sandbox):
    sandbox.write("d/header.json", {"workflowId": "other", "limit": {}})
    sandbox.write("d/cases/a.json", GOOD)
    sandbox.write("d/cases/b.json", '{\n"id": "b",\n"input": 1,\n}')
    sandbox.write("d/cases/c.json", {"id": "z", "input": 1})
    sandbox.write("d/cases/d.json", '{\n  "id": "d",\n  "input": 1,\n  "expect": {}\n}')
    sandbox.write("d/cases/e.yaml", "input: 1")
    found = "\n".join(problems(sandbox.root / "d", workflow_id="wf"))
    assert "header.json:1: unknown key 'limit' (did you mean 'limits'?)" in found
    assert "belongs to the workflow 'other'" in found
    assert "b.json:4: not valid JSON: trailing comma" in found
    assert "c.json:1: the id 'z' does not match" in found
    assert "d.json:4: unknown key 'expect'" in found
    assert "e.yaml: would not run" in found


def test_what_is_no_dataset(sandbox):
    assert "No such file" in problems(sandbox.root / "absent.csv")[0]
    assert "a file that ends in .jsonl" in problems(sandbox.write("d.txt", b"hi"))[0]
    assert "cases/<id>.json" in problems(sandbox.write("d/a.json", GOOD).parent)[0]


def test_finding_datasets(sandbox):
    names = ["a/cases/x.json", "b.jsonl", "My tickets (1).CSV", "~$b.csv", ".c.csv", "e/notes.md"]
    for name in names:
        sandbox.write(name, b"")
    assert set(find_datasets(sandbox.root)) == {"a", "b", "My-tickets-1"}
    assert find_datasets(sandbox.root / "absent") == {}
    for name in ("b.xlsx", "f.v2.tsv.gz"):
        sandbox.write(name, b"")
    assert find_datasets(sandbox.root)["b"].name == "b.jsonl"
    assert "f.v2" in find_datasets(sandbox.root)
    sandbox.write("a.csv", b"")
    with pytest.raises(InputError, match="both the dataset 'a'"):
        find_datasets(sandbox.root)
