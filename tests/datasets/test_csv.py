import csv

import pytest

from pytest_cefeval.cases import Case
from pytest_cefeval.datasets.local import load_dataset
from pytest_cefeval.errors import InputError
from pytest_cefeval.scoring.fields import score_fields
from pytest_cefeval.text import MAX_CASE_BYTES

CLEAN = 'id,input.text,expected.kind\na,"café, 007\nnow",billing\nb,5,\n'
SEMICOLONS = 'id;input.text;expected.kind\na;"café, 007\nnow";billing\nb;5;\n'


@pytest.fixture
def load(sandbox):
    def load(text, *expect):
        data = text if isinstance(text, bytes) else text.encode()
        return load_dataset(sandbox.write("d.csv", data), expect)

    return load


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        SEMICOLONS,
        SEMICOLONS.replace(";", "\t"),
        "\ufeffsep=;\r\n" + SEMICOLONS,
        "Tickets, March\n\n" + SEMICOLONS,
        "Tickets,,\n,,\n" + CLEAN,
        "\n\n" + CLEAN.replace("\nb", "\n,,\n\nb") + ",,\n",
        CLEAN.replace("id,input.text,expected.kind", "ID ,Input.text, EXPECTED.kind "),
        'id, input.text, expected.kind\na, "café, 007\nnow", billing\nb, 5, \n',
        ',id,input.text,expected.kind,\n,a,"café, 007\nnow",billing,\n,b,5,,\n',
        CLEAN.replace("\nb", "\nid,input.text,expected.kind\nb"),
        "\ufeff" + CLEAN.replace("\nb", "\n\ufeffid,input.text,expected.kind\nb"),
    ],
)
def test_as_spreadsheets_save_it(load, text):
    assert load(text).cases == [
        Case("a", {"text": "café, 007\nnow"}, {"kind": "billing"}),
        Case("b", {"text": "5"}),
    ]


def test_columns(load):
    local = load("text,input.user.name,Label,expected.a.b,limits.maxSteps\nhi,Jo,x,y,3\n", "label")
    (case,) = local.cases
    assert case.input == {"text": "hi", "user": {"name": "Jo"}}
    assert (case.expected, case.limits) == ({"label": "x", "a.b": "y"}, {"maxSteps": 3})


def test_a_row_is_placed_at_its_first_line(load):
    assert [line for _, line in load("Title\n\n" + CLEAN).places.values()] == [4, 6]


def test_rows_with_one_input_get_distinct_ids(load):
    cases = load("text,kind\nhi,a\nhi,b\nhi,a\n", "kind").cases
    assert len({case.id for case in cases}) == 3
    assert load("kind,text\nz,new\na,hi\nb,hi\na,hi\n", "kind").cases[1:] == cases


@pytest.mark.parametrize("expect", [(), ("label",)])
def test_a_table_inside_a_cell_is_data(load, expect):
    table = "Sum this:\n| id | n | m |\n| 1 | 2 | 3 |"
    cases = load(f'label,text\na,"{table}"\nb,hi\nc,ho\n', *expect).cases
    assert [case.input["text"] for case in cases] == [table, "hi", "ho"]


def test_data_that_reads_like_a_header_is_data(load):
    inputs = [case.input for case in load("text,language\nhalo,id\nhi,input.txt\n").cases]
    assert inputs == [{"text": "halo", "language": "id"}, {"text": "hi", "language": "input.txt"}]


@pytest.mark.parametrize(
    ("cell", "passing", "failing"),
    [
        ("5", [5, 5.0, "5"], [True, "5.0", 6]),
        ("1", [1], [True]),
        ("007", ["007"], [7, "7"]),
        ("-0.50", [-0.5, "-0.50"], [0.5]),
        ("0,8", [0.8, "0,8", "0.8"], [8]),
        ("1,234.5", [1234.5, "1,234.5"], [1.2345]),
        ("1.234.567", [1234567, "1.234.567"], [1.234]),
        ("1\u00a0234,5", [1234.5], [1]),
        ("2,125", ["2,125"], [2125, 2.125]),
        ("1.234", [1.234], [1234]),
        ("TRUE", [True, "TRUE", "true"], [1, False]),
        ("false", [False, "false"], [0, None]),
        (">= 0,8", [0.8, 1], [0.7]),
        ("< 3", [2], [3]),
        ('{"$contains": "a"}', ["bar"], ["b"]),
        ("[1, 2]", [[1, 2]], ["[1, 2]"]),
        ("[urgent] call", ["[urgent] call"], ["call"]),
        ("NaN", ["NaN"], [None]),
        ("1e999", ["1e999"], [1e308]),
        ("٣", ["٣"], [3]),
    ],
)
def test_expected_cells(load, cell, passing, failing):
    quoted = cell.replace('"', '""')
    (case,) = load(f'text;expected.x\nhi;"{quoted}"\n').cases
    verdicts = [score_fields(case.expected, {"x": x})[0].passed for x in passing + failing]
    assert verdicts == [True] * len(passing) + [False] * len(failing)


def test_a_number_is_stored_in_both_forms(load):
    assert load("a,expected.x\nhi,5\n").cases[0].expected == {"x": {"$oneOf": ["5", 5]}}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no cases"),
        ("id,text\n,\n", "no cases"),
        ("a;expected.x\nhi;> 1,234\n", ":2: expected.x: the comma in '> 1,234' could mark"),
        ("a,expected.x\nhi,#DIV/0!\n", ":2: expected.x: #DIV/0! is a spreadsheet's error"),
        ('sep=;\n"\n\n"', "no cases"),
        ("word,__expected\ncat,contains:chat\n", "--cef-expect 'output=__expected'"),
        ("Which is even?,1,2,B\nWhich is odd?,2,7,C\n", ":1: this looks like a row of data"),
        ("great,pos\nawful,neg\nfine,pos\n", "--cef-columns column1,column2"),
        ("hi,greeting\nhi,greeting\nbye,farewell\n", '"hi" recurs in its own column'),
        ("How do I log in?,login\nIs it late?,shipping\n", "is a sentence"),
        ("question\ninput.value undefined\nhi\n", ':2: "input.value undefined" could be the'),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 9\n", "git lfs pull"),
        ("a,Expected Result\nhi,1\n", "it looks like the answer"),
        (",a\nfirst,1\nsecond,2\n", "cell 1 has no column name above it; name that column"),
        ('a,expected.x\nhi,"{""$gte"": }"\n', ":2: expected.x: not valid JSON"),
        ('a,expected.x\nhi,"{""$gt"": 1}"\n', "unknown matcher"),
        pytest.param("a,expected.x\nhi," + "[" * 150 + "]" * 150, "nested deeper", id="deep"),
        ("a,expect.x\nhi,1\n", "did you mean expected.x"),
        ("a,expected\nhi,1\n", "name the field too"),
        ("a,Expected.Kind\nhi,1\n", "letter case matters"),
        ("a,input.a\n1,2\n", "fill the same field"),
        ("a,a.b\n1,2\n", "fill the same field"),
        ("id,expected.x\na,1\n", "no column is input"),
        ("a,b\n1,2,3\n", ":2: cell 3 has no column name above it; quote a cell"),
        ("My tickets,\na,b\n", "if line 1 is a title"),
        ("a,b\n1,2\nTotal: 1\n", ":3: the row has 1 of the header's 2 cells"),
        ('a,b\n1,2\n3,"open\n5,6\n', ":3: a quote in this row is not closed"),
        ("id,a,expected.n\nx,hi,2\nTotal,,2\n", ":3: this looks like a row of totals"),
        ("id,a,expected.n\n,,$\nx,hi,2\n", ":2: this looks like a row of units"),
        ("a,weight,expected.n\n,(kg),ms\nhi,3,< 2\n", ":2: this looks like a row of units"),
        ("id,a\nx,1\nx,2\n", ":3: duplicate id"),
        (CLEAN.encode("cp1252"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("a,b\n1,2\n".encode("utf-16-le"), "not UTF-8"),
    ],
)
def test_what_is_ambiguous_or_broken_is_refused_with_its_cause(load, text, cause):
    with pytest.raises(InputError) as raised:
        load(text)
    assert cause in str(raised.value)


@pytest.mark.parametrize(
    "text",
    [
        "id,a,expected.n\nblank,,none\nx,hi,2\n",
        "a,expected.n\nabc,error\n5,25\n",
        "a,expected.n\n,0\nhi,2\n",
        "a,expected.kind\n,other\nhi,greeting\n",
        "a,expected.n\nhi,2\n,none\n",
    ],
)
def test_a_sparse_row_is_a_case_and_not_units(load, text):
    assert len(load(text).cases) == 2


@pytest.mark.parametrize("line", ["input.focus() does nothing", "input.focus"])
def test_a_question_that_starts_like_a_column_is_a_case(load, line):
    questions = ["How do I log in?", "Where is my parcel?", line, "Can I get a refund?"]
    local = load("\n".join(["question", *questions]))
    assert [case.input for case in local.cases] == [{"question": each} for each in questions]


def test_what_is_passed_over_is_named(load):
    title, repeat = load("Tickets\n\n" + CLEAN + CLEAN.splitlines()[0]).notes
    assert title.endswith(':3 is the header; passed over as its title: 1 line, starting "Tickets"')
    assert ":7 repeats the header" in repeat
    assert load(CLEAN).notes == []


@pytest.mark.parametrize("index", ["", "Unnamed: 0", "Unnamed: 0.1"])
def test_the_row_numbers_of_pandas_are_no_input(load, index):
    cases = load(f"{index},question,answer\n0,2+2,four\n7,3+3,six\n", "answer").cases
    assert cases == load("question,answer\n2+2,four\n3+3,six\n", "answer").cases


def test_row_numbers_in_a_table_that_starts_further_right(load):
    assert load(",,q\n,0,hi\n,1,ho\n").cases == load("q\nhi\nho\n").cases


def test_a_cases_own_columns(load):
    text = 'id,q,Tags,rubric.tone,metadata.a.b\nSet/1,hi,"smoke, slow",Polite.,x\nb,ho,,,\n'
    assert load(text).cases == [
        Case(
            "Set-1",
            {"q": "hi"},
            None,
            None,
            ["smoke", "slow"],
            {"tone": "Polite."},
            {"a": {"b": "x"}},
        ),
        Case("b", {"q": "ho"}, metadata={"a": {"b": ""}}),
    ]


@pytest.mark.parametrize("header", ["", "Q;2024\n"])
def test_naming_the_columns_keeps_the_first_row(sandbox, header):
    path = sandbox.write("d.csv", header + "a, b, c;1\nd, e, f;2\n")
    cases = load_dataset(path, ["n=2024"], column_names="q,2024").cases
    assert [case.input for case in cases] == [{"q": "a, b, c"}, {"q": "d, e, f"}]
    with pytest.raises(InputError, match="names 4 columns, but the row has"):
        load_dataset(path, column_names="a,b,c,d")
    with pytest.raises(InputError, match="both ',' and ';' could separate"):
        load_dataset(sandbox.write("d.csv", "a, b;1\nc, d;2\n"), column_names="q,n")


@pytest.mark.parametrize(
    ("text", "inputs"),
    [
        ('q\ta\n"Hi" she said\t1\n"open\t2\nshut"\t3\n', ['"Hi" she said', '"open', 'shut"']),
        ('q\ta\n"say ""hi"""\t1\n', ['say "hi"']),
        ("q,a\nhi,1\n", ["hi"]),
        ("q\nhi, you\n", ["hi, you"]),
        ('q\ta\n"two\nlines"\t1\n', ["two\nlines"]),
    ],
)
def test_tsv_with_quotes_as_text_or_as_quoting(sandbox, text, inputs):
    assert [case.input["q"] for case in load_dataset(sandbox.write("d.tsv", text)).cases] == inputs


def test_a_header_that_is_named_again_is_no_case_where_it_repeats(sandbox):
    local = load_dataset(sandbox.write("d.csv", "q,a\nhi,1\nq,a\nho,2\n"), column_names="q,a")
    assert [case.input["q"] for case in local.cases] == ["hi", "ho"]


def test_a_title_above_one_column(load):
    assert load("Tickets\n\ninput.text\nhi\n").cases[0].input == {"text": "hi"}


@pytest.mark.parametrize("cell", ["a b, c", "['a b', 'c']", "['a b' 'c']", '[""a b"", ""c""]'])
def test_tags_as_programs_write_lists(load, cell):
    assert load(f'q,tags\nhi,"{cell}"\n').cases[0].tags == ["a b", "c"]


def test_a_misspelt_expect_option(load):
    with pytest.raises(InputError, match="did you mean 'category'"):
        load("text,category\nhi,a\n", "categroy")


def test_cells_may_be_long_up_to_the_limit(load):
    usual = csv.field_size_limit()
    assert len(load("a,b\n1," + "x" * 500_000).cases[0].input["b"]) == 500_000
    with pytest.raises(InputError, match="16 MiB"):
        load("a,b\n1," + "x" * MAX_CASE_BYTES)
    assert csv.field_size_limit() == usual
