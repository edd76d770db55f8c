"""Every format goes through one mapping."""

import contextlib
import datetime
import gzip
import json
import shlex
import sys

import numpy
import openpyxl
import pandas
import pyarrow.parquet
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pytest_cefeval.cases import Case
from pytest_cefeval.datasets import rows as limits
from pytest_cefeval.datasets.content import decode_case
from pytest_cefeval.datasets.local import load_dataset
from pytest_cefeval.errors import InputError
from pytest_cefeval.scoring.fields import score_fields
from pytest_cefeval.text import MAX_CASE_BYTES
from tests.support.datasets import FORMATS, save_rows

ROWS = [
    {"id": "a", "question": 'Où est "it",\nthen?', "answer": "here", "topic": "x", "tags": "smoke"},
    {"id": "b", "question": "007", "answer": "no", "topic": "y", "tags": None},
]
CASES = [
    Case(
        "a",
        {"question": ROWS[0]["question"]},
        {"output": "here"},
        None,
        ["smoke"],
        None,
        {"topic": "x"},
    ),
    Case("b", {"question": "007"}, {"output": "no"}, metadata={"topic": "y"}),
]


FOUR = {"$oneOf": ["4", 4]}


def mapped(source):
    return load_dataset(source, ["output=answer"], input_columns=["question"])


def problems(source, *expect, **options):
    with pytest.raises(InputError) as raised:
        load_dataset(source, expect, **options)
    return raised.value.problems


@pytest.mark.parametrize("suffix", FORMATS)
def test_each_format_gives_the_same_cases(tmp_path, suffix):
    local = mapped(save_rows(tmp_path / f"d{suffix}", ROWS))
    assert (local.name, local.cases, local.notes) == ("d", CASES, [])


@pytest.mark.parametrize(
    "rows",
    [
        ROWS,
        iter(ROWS),
        pandas.DataFrame(ROWS),
        pandas.DataFrame(ROWS).set_index("id"),
        pandas.DataFrame(ROWS).set_index("id", drop=False),
    ],
)
def test_rows_from_python(rows):
    assert mapped(rows).cases == CASES


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("answer", [4, "4"])
def test_a_number_is_expected_as_text_or_number_however_it_was_saved(tmp_path, suffix, answer):
    path = save_rows(tmp_path / f"d{suffix}", [{"question": "2+2", "answer": answer}])
    assert mapped(path).cases[0].expected == {"output": FOUR}


def test_cases_from_python_need_no_mapping():
    assert load_dataset([CASES[0], CASES[1].to_json()]).cases == CASES
    assert "not a dict" in problems(ROWS[0])[0]
    assert problems([{"input": object()}])[0].startswith("inline: row 1: cannot be stored as JSON")
    assert "bytes that are no text" in problems([{"input": b"\xff"}])[0]


def test_a_frames_own_types_become_json():
    frame = pandas.DataFrame(
        {
            "input.day": pandas.to_datetime(["2024-01-02", None]),
            "input.vector": [numpy.array([1, 2]), numpy.array([3])],
            "expected.n": [4, None],
        }
    )
    first, second = load_dataset(frame).cases
    assert (first.input, first.expected) == (
        {"day": "2024-01-02T00:00:00", "vector": [1, 2]},
        {"n": {"$oneOf": ["4.0", "4", 4]}},
    )
    assert (second.input, second.expected) == ({"day": None, "vector": [3]}, None)


def test_cases_in_parquet_do_not_expect_its_padding(tmp_path):
    cases = [Case("a", "hi", {"x": 1}, {"maxSteps": 2}), Case("b", "ho", {"y": "z"})]
    path = save_rows(tmp_path / "d.parquet", [case.to_json() for case in cases])
    assert load_dataset(path).cases == cases
    answers = [[{"x": "a"}], [{"y": "b"}]]
    save_rows(path, [{"question": "hi", "answer": answer} for answer in answers])
    assert [case.expected["output"] for case in mapped(path).cases] == answers


def test_two_columns_of_one_name_are_refused(tmp_path):
    table = pyarrow.table([["hi"], ["ho"]], names=["q", "q"])
    pyarrow.parquet.write_table(table, tmp_path / "d.parquet")
    for source in (tmp_path / "d.parquet", pandas.DataFrame([["hi", "ho"]], columns=["q", "q"])):
        assert "two columns are named 'q'" in problems(source)[0]


def test_a_frames_ids_with_a_gap_stay_whole_numbers():
    assert (
        mapped(pandas.DataFrame([{**ROWS[0], "id": 7}, {**ROWS[1], "id": None}])).cases[0].id == "7"
    )


@pytest.mark.parametrize("key", ["Answer", "answr"])
def test_a_row_that_misspells_a_mapped_key_is_not_left_unscored(key):
    rows = [{"question": "a", "answer": 1}, {"question": "b"}, {"question": "c", key: 2}]
    (problem,) = problems(rows, "answer")
    assert problem == f"inline: row 3: other rows have 'answer' where this has {key!r}"
    assert len(mapped([*rows[:2], {**rows[0], key: 2}]).cases) == 3


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("d.json", json.dumps({"name": "x", "authors": ["Jo"], "data": {"test": ROWS}})),
        ("d.json", "\n".join(map(json.dumps, ROWS))),
        ("d.yaml", f"description: x\ntests: {json.dumps(ROWS)}"),
        ("d.yml", "".join(f"---\n{json.dumps(row)}\n" for row in ROWS)),
    ],
)
def test_documents_that_hold_the_rows(sandbox, name, text):
    assert mapped(sandbox.write(name, text)).cases == CASES


def test_lists_as_rows(sandbox):
    path = sandbox.write("d.json", [["2+2", 4]])
    assert "--cef-columns" in problems(path)[0]
    (case,) = load_dataset(path, ["sum"], column_names="q,sum").cases
    assert (case.input, case.expected) == ({"q": "2+2"}, {"sum": FOUR})


def test_yaml_values_are_what_was_typed(sandbox):
    text = """
        - &first {id: a, input: [no, 007, 12:30, 2024-01-02, 1.5, true, ~, "5", !!str 5]}
        - <<: *first
          id: b
    """
    local = load_dataset(sandbox.write("d.yaml", text))
    typed = ["no", "007", "12:30", "2024-01-02", 1.5, True, None, "5", "5"]
    assert local.cases == [Case("a", typed), Case("b", typed)]
    assert [line for _, line in local.places.values()] == [1, 2]


def test_a_workbook_reads_like_its_csv(tmp_path):
    book = openpyxl.Workbook()
    for row in (
        ["Orders"],
        [],
        ["id", "day", "expected.n"],
        [7, datetime.date(2024, 1, 2), 0.1 + 0.2],
    ):
        book.active.append([None, *row])
    book.create_sheet("Notes", 0).append(["by Jo", "#N/A"])
    book.save(tmp_path / "d.xlsx")
    local = load_dataset(tmp_path / "d.xlsx")
    (case,) = local.cases
    assert (case.id, case.input) == ("7", {"day": "2024-01-02"})
    assert score_fields(case.expected, {"n": 0.3})[0].passed
    sheets, title = local.notes
    assert sheets.endswith("and not 'Notes'")
    assert "row 3 is the header" in title


@pytest.mark.parametrize(
    ("address", "value", "cause"),
    [
        ("B2", "#N/A", "row 2: expected.n: #N/A is a spreadsheet's error"),
        ("B2", "=1+1", "formulas were saved with no result (B2)"),
        ("XFD1048576", "x", "unpacks to more than"),
    ],
)
def test_a_cell_that_a_workbook_would_lose_or_choke_on(tmp_path, address, value, cause):
    book = openpyxl.Workbook()
    for row in (["q", "expected.n"], ["1+1"]):
        book.active.append(row)
    book.active[address] = value
    book.save(tmp_path / "d.xlsx")
    (problem,) = problems(tmp_path / "d.xlsx")
    assert cause in problem


def test_a_merged_cell_holds_for_each_of_its_rows(tmp_path):
    book = openpyxl.Workbook()
    for row in (["q", "expected.kind"], ["hi", "greeting"], ["ho"], ["bye"]):
        book.active.append(row)
    book.active.merge_cells("B2:B3")
    book.save(tmp_path / "d.xlsx")
    expected = [case.expected for case in load_dataset(tmp_path / "d.xlsx").cases]
    assert expected == [{"kind": "greeting"}, {"kind": "greeting"}, None]


def test_one_column_in_two_places_and_fields_of_other_names():
    (case,) = load_dataset(
        [{"Q": "hi", "a=b": "x"}], ["echo=q", "a=b"], input_columns="user.text=q"
    ).cases
    assert (case.input, case.expected) == ({"user": {"text": "hi"}}, {"echo": "hi", "a=b": "x"})


def test_a_mapping_leaves_a_file_of_cases_alone():
    local = mapped([case.to_json() for case in CASES])
    assert local.cases == CASES
    assert "cases already" in local.notes[0]


@pytest.mark.parametrize(
    "row",
    [
        {"question": "2+2", "answer": "4"},
        {"input": "2+2", "target": "4"},
        {"source": "x", "expected_output": "4", "input": "2+2"},
    ],
)
def test_a_file_that_needs_a_mapping_gets_one_message_whose_command_works(sandbox, row):
    path = sandbox.write("my file.jsonl", "\n".join([json.dumps(row)] * 100))
    (problem,) = problems(path)
    assert ", ".join(row) in problem
    _, dataset, _, question, _, answer = shlex.split(problem.partition("as in: ")[2])
    case = load_dataset(dataset.partition("=")[2], [answer], input_columns=[question]).cases[0]
    assert (list(case.input.values()), case.expected) == (["2+2"], {"output": FOUR})


def test_repeated_problems_are_grouped(sandbox):
    misspelt = [{"input": n, "expect": {}} for n in range(1000)]
    (problem,) = problems(sandbox.write("d.jsonl", "\n".join(map(json.dumps, misspelt))))
    assert (
        ":1: unknown key 'expect' (did you mean 'expected'?) (and the same in 999 more" in problem
    )
    twice = problems([{"id": f"c{n // 2}", "input": 1} for n in range(1000)])
    assert len(twice) == 5
    assert "(and the like in 495 more rows: 12, 14," in twice[-1]


ALIASES = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        (
            "d.json",
            b'{"train": [{"a": 1}], "test": [{"a": 2}]}',
            "several lists of rows (train, test)",
        ),
        ("d.json", b'{"a": 1}', "must be a list of rows"),
        ("d.json", b'{"input": ["1+1", "2+2"], "target": [2, 4]}', "must be a list of rows"),
        ("d.json", b'[\n{"input": 1},\n]', "d.json:3: not valid JSON: trailing comma"),
        ("d.json", b'[{"input": 1}, {"input": 2, "tags": 3}]', "d.json: row 2: 'tags' must be"),
        ("d.yaml", b"- input: 1\n  input: 2\n", "d.yaml:2: the key 'input' appears twice"),
        ("d.yaml", b"- input: a: b\n", "d.yaml:1: not valid YAML"),
        ("d.yaml", b"- input: !include a.txt\n", "the tag '!include' is not supported"),
        ("d.yaml", b"- input: caf\xe9 x\n", "not UTF-8"),
        ("d.yaml", b"- " * 100_000, "nested deeper"),
        ("d.yaml", f"a0: &a0 x\n{ALIASES}".encode(), "unpacks to more than"),
        ("d.xlsx", b"a,b\n", "cannot be read as an Excel workbook"),
        ("d.parquet", b"a,b\n", "cannot be read as Parquet"),
        ("d.csv.gz", b"a,b\n", "cannot be unpacked"),
        ("d.csv.gz", gzip.compress(b"a,b\n1,2\n")[:-5], "cannot be unpacked"),
        ("d.jsonl.gz", gzip.compress(b" " * 2 * MAX_CASE_BYTES, 1), "16 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_file_gets_one_message(sandbox, name, data, cause):
    (problem,) = problems(sandbox.write(name, data))
    assert cause in problem


@pytest.mark.parametrize("suffix", [".jsonl.gz", ".csv.gz", ".json.gz", ".xlsx", ".parquet"])
def test_the_limit_holds_after_unpacking(tmp_path, monkeypatch, suffix):
    path = save_rows(tmp_path / f"d{suffix}", [{"q": "x" * 30_000}] * 100)
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 2**20)
    assert path.stat().st_size < limits.MAX_UNPACKED_BYTES
    assert "unpacks to more than" in problems(path)[0]


@pytest.mark.parametrize(
    ("suffix", "module"), [("xlsx", "python_calamine"), ("parquet", "pyarrow.parquet")]
)
def test_a_missing_extra_gives_its_install_command(sandbox, monkeypatch, suffix, module):
    monkeypatch.setitem(sys.modules, module, None)
    assert (
        f"pip install 'pytest-cefeval[{suffix}]'" in problems(sandbox.write(f"d.{suffix}", b""))[0]
    )


PIECES = [*',;\t"\n\n{}[]:-&*#', " ", "sep=", "id", "input", "input.a", "expected", "expected.a"]
PIECES += ["tags", "rubric", "metadata", "limits", "a", "a.b", "1", "$file", "- ", ": ", "\0", "é"]
VALUES = st.recursive(
    st.none() | st.integers(0, 2) | st.sampled_from(PIECES),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(PIECES), inner, max_size=3)
    ),
    max_leaves=6,
)
OPTIONS = st.lists(st.sampled_from(["a", "input", "x=a", "=", "a.b=id"]), max_size=1)


@settings(
    max_examples=1500, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
@given(
    text=st.lists(st.sampled_from(PIECES), max_size=16).map("".join),
    rows=st.lists(st.dictionaries(st.sampled_from(PIECES[-19:]), VALUES, max_size=4), max_size=3),
    options=st.tuples(OPTIONS, OPTIONS, OPTIONS),
)
def test_no_input_crashes_a_reader(tmp_path, text, rows, options):
    paths = [tmp_path / f"d.{suffix}" for suffix in ("csv", "tsv", "yaml", "json")]
    for path in paths:
        path.write_text(text)
    expect, inputs, columns = options
    for source in (*paths, rows):
        with contextlib.suppress(InputError):
            local = load_dataset(source, expect, input_columns=inputs, column_names=columns)
            assert local.cases == [decode_case(*each) for each in local.encoded.items()]


def test_a_short_float_is_expected_as_it_was_typed(tmp_path):
    answers = pandas.Series([0.1, 2.0], dtype="float32")
    pandas.DataFrame({"q": ["a", "b"], "answer": answers}).to_parquet(tmp_path / "d.parquet")
    cases = load_dataset(tmp_path / "d.parquet", ["answer"]).cases
    assert [case.expected["answer"]["$oneOf"] for case in cases] == [["0.1", 0.1], ["2.0", "2", 2]]
