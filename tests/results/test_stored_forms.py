"""Records from other tools, briefs and exports."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from pytest_cefeval.analysis.summary import outcome
from pytest_cefeval.cases import Case
from pytest_cefeval.errors import InputError
from pytest_cefeval.results.brief import brief, shrink
from pytest_cefeval.results.records import Experiment, RunRecord
from pytest_cefeval.results.repository import encode_export, read_export
from tests.support.results import cell, experiment, field, run, scored


def decode(**record):
    return RunRecord.decode(json.dumps({"caseId": "a", "status": "completed", **record}).encode())


def test_nulls_unknown_keys_and_structured_errors_are_read():
    record = decode(scores=None, metrics=None, attempt=None, error={"code": 5}, startedAt=17, x=1)
    assert (record.scores, record.attempt, record.metrics.cost) == ([], 1, None)
    assert (record.error, record.started_at) == ('{"code":5}', "17")


def test_a_record_without_pass_is_judged_by_its_scores():
    assert outcome(decode(scores=[{"scorer": "x", "key": None, "pass": False}])) is False


@pytest.mark.parametrize(
    "record", [{"status": None}, {"pass": "perhaps"}, {"scores": 3}, {"metrics": {"tokens": {}}}]
)
def test_nothing_that_changes_a_result_is_guessed(record):
    with pytest.raises(ValidationError):
        decode(**record)


def test_a_meta_keeps_what_it_does_not_know():
    stored = {"id": "e", "workflowId": "w", "dataset": "d", "workflowVersion": 2, "drafts": None}
    meta = Experiment.decode(json.dumps(stored | {"summary": {"cost": {"usd": 1}}}).encode())
    assert (meta.workflow_version, meta.drafts) == ("2", [])
    assert meta.model_dump()["summary"]["cost"] == {"usd": 1}


def test_a_small_record_is_its_own_brief():
    record = run("a", True)
    assert brief(record, len(record.encode())) is record


@pytest.mark.parametrize(
    "large",
    [
        "x" * 10**6,
        list(range(10**5)),
        {f"k{n}": "v" * 99 for n in range(10**4)},
        [[[]] * 999] * 999,
    ],
    ids=["text", "array", "object", "nested"],
)
def test_a_brief_is_bounded_and_keeps_what_is_short(large):
    miss = field("long", False, expected=large, actual=large)
    record = run("a", miss, output={"long": large, "label": "billing"}, error="e" * 10**5, cost=1.5)
    short = brief(record, len(record.encode()))
    assert len(short.encode()) < 5000
    assert (short.output["label"], short.passed, short.metrics.cost) == ("billing", False, 1.5)
    assert record.output["long"] is large


def test_a_brief_keeps_a_cells_row_and_commits():
    metrics = {"log": "x" * 10**5, **{f"m{n}": n for n in range(300)}}
    output = {"metrics": metrics, "composite": 0.5, "commits": ["abc subject"] * 30}
    record = cell("f", "a/m", 0.5, metrics=metrics, output=output)
    short = brief(record, len(record.encode()))
    assert (short.cell["m299"], short.output["commits"]) == (299, output["commits"])
    assert len(short.cell["log"]) < 5000


@settings(derandomize=True, database=None, deadline=None)
@given(
    st.recursive(
        st.none() | st.integers(-9, 9) | st.text("ab", max_size=300),
        lambda inner: st.lists(inner) | st.dictionaries(st.text("k", max_size=30), inner),
    )
)
def test_shrinking_is_bounded_and_spares_small_values(value):
    assert len(json.dumps(shrink(value, 200), separators=(",", ":"), ensure_ascii=False)) < 400
    if len(json.dumps(value)) < 40:
        assert shrink(value, 2000) == value


def test_an_export_reads_back_the_same(tmp_path):
    cases = [Case("a", {"text": "é"}, {"label": "x"}, tags=["t"]), Case("b", None)]
    results = scored(cases, lambda case: {"label": "y"}, status="partial", fromElsewhere=1)
    results.superseded.append(run("a", cost=1.0))
    results.unreadable.append("c.1.json cannot be read")
    (path := tmp_path / "baseline.json").write_bytes(encode_export(results))
    assert read_export(path) == results
    path.write_bytes(json.dumps(json.loads(path.read_bytes()), indent=4).encode("utf-16"))
    assert read_export(path) == results


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "line 1"), (b"[]", '"format"'), (b"\xff", "not a file"), (b"[" * 10**6, "not a file")],
    ids=["empty", "array", "binary", "deep"],
)
def test_what_is_not_an_export_is_refused(tmp_path, content, message):
    (path := tmp_path / "baseline.json").write_bytes(content)
    with pytest.raises(InputError, match=f"baseline.json: .*{message}"):
        read_export(path)


def test_every_fault_of_an_export_is_named(tmp_path):
    document = json.loads(encode_export(experiment([run("a", True), run("b", True)])))
    del document["experiment"]["dataset"], document["cases"]
    document["runs"][1]["status"] = "fine"
    document["runs"].append(document["runs"][0])
    (path := tmp_path / "baseline.json").write_text(json.dumps(document))
    with pytest.raises(InputError) as refused:
        read_export(path)
    places = [problem.split(": ")[1] for problem in refused.value.problems]
    assert places == ["experiment.dataset", "cases", "runs.1.status", "runs"]
