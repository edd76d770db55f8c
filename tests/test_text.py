import json

from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_cefeval.text import clip, one_line, preview, printable

quick = settings(derandomize=True, database=None, deadline=None)
any_text = st.text(st.characters(exclude_categories=()))
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner | st.text('a"\\\né')) | st.dictionaries(st.text("ab"), inner),
    max_leaves=10,
)


def test_printable_spells_out_what_steers_a_terminal():
    assert printable("a\x1b[2J\r\u202e\ud800\x9b") == r"a\x1b[2J\r\u202e\ud800\x9b"
    assert printable("two\nlines\tcafé 👩‍💻") == "two\nlines\tcafé 👩‍💻"


def test_clip():
    assert [clip("abcd", most) for most in (4, 3, 1)] == ["abcd", "ab…", "…"]


@quick
@given(any_text, st.integers(1, 30))
def test_lines_are_short_single_and_encodable(text, most):
    for line in (one_line(text, most), preview({text: [text]}, most)):
        assert len(line) <= most
        assert line.encode().decode().splitlines() in ([line], [])


@quick
@given(json_values)
def test_preview_is_the_start_of_the_json(value):
    assert preview(value, 60) == clip(json.dumps(value, ensure_ascii=False), 60)


def test_preview_stops_early():
    endless = []
    endless.append(endless)
    assert preview(endless, 5) == "[[[[…"
