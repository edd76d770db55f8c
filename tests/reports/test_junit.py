import pytest
import xmlschema

from pytest_cefeval.reports.junit import render_junit, score_properties
from pytest_cefeval.scoring.score import LIMIT_SCORER, Score
from tests.support.junit import valid_junit
from tests.support.results import cell, experiment, field, hostile_dataset, hostile_suite, run


def properties(root):
    return {each.get("name"): each.get("value") for each in root.iter("property")}


def test_the_schema_can_refuse():
    data = render_junit(experiment([run("a", True)]))
    with pytest.raises(xmlschema.XMLSchemaValidationError):
        valid_junit(data.replace(b'time="0.010"/>', b"><properties/></testcase>"))


def test_each_run_is_a_test_case_with_its_own_time():
    runs = [
        run("a", True, Score(True, key="tone", value=0.75), ms=1234.5678),
        run("a", field("label", False, expected="x", actual="y"), repeat=2),
        run("b", status="failed", error="ValueError: no\nmore"),
        run("c", status="timeout", ms=None),
        run("d", Score(False, scorer=LIMIT_SCORER, key="maxCost")),
    ]
    root = valid_junit(render_junit(experiment(runs)))
    assert [root[0].get(key) for key in ("tests", "failures", "errors", "skipped")] == [*"5121"]
    cases = {each.get("name"): each for each in root.iter("testcase")}
    assert list(cases) == ["a[1]", "b[1]", "c[1]", "d[1]", "a[2]"]
    assert (
        cases["a[1]"].get("time"),
        len(cases["a[1]"]),
    ) == ("1.235", 0)
    assert cases["d[1]"].find("skipped").get("message").startswith("unscored")
    assert cases["a[2]"].find("failure").get("message") == 'label: expected "x", got "y"'
    assert cases["b[1]"].find("error").text == "failed: ValueError: no\n| more"
    assert cases["c[1]"].find("error").get("type") == "timeout"
    assert {
        "a[1]:score.tone": "pass 0.75",
        "a[2]:score.label": "fail",
        "d[1]:limit.maxCost": "fail",
        "passRate": "0.25",
    }.items() <= properties(root).items()


def test_a_suite_has_composites_and_marks_its_faults():
    runs = [cell("f", "a/m", 0.5), cell("g", "a/m", 0, status="failed", fault="grade raised")]
    root = valid_junit(render_junit(experiment(runs)))
    assert properties(root)["f__a-m__low:composite"] == "0.5"
    assert [each.get("type") for each in root.iter("error")] == ["fault"]


@pytest.mark.parametrize("make", [hostile_dataset, hostile_suite, lambda: experiment([])])
def test_any_text_gives_a_valid_file(make):
    results = make()
    root = valid_junit(render_junit(results))
    assert len({each.get("name") for each in root.iter("testcase")}) == len(results.runs)


def test_properties_are_bounded_and_keep_the_misses():
    record = run("a", *(field(f"k{n}", True) for n in range(500)), field("\x00" + "k" * 999, False))
    listed = score_properties(record)
    assert (len(listed), listed[0][1]) == (30, "fail")
    assert listed[0][0].isprintable()
    assert len(listed[0][0]) < 120


@pytest.mark.parametrize("bytes_per_run", [130, 290, 1500])
def test_a_large_file_gives_up_text_but_no_run(bytes_per_run):
    miss = field("label", False, expected="<é>" * 30, actual='"' * 30)
    results = experiment([run(f"case-{at:06}", miss) for at in range(200)])
    data = render_junit(results, 200 * bytes_per_run)
    assert len(data) <= 200 * bytes_per_run
    assert len(list(valid_junit(data).iter("failure"))) == 200
    assert (b"label: expected" in data) == (bytes_per_run > 130)
    assert (b":score.label" in data) == (bytes_per_run == 1500)
