"""The terminal summary, Markdown and the flat rows."""

import csv
import io
import json
import re

import pytest
from markdown_it import MarkdownIt

from pytest_cefeval.analysis.comparison import compare_results
from pytest_cefeval.cases import Case
from pytest_cefeval.reports import figures
from pytest_cefeval.reports.markdown import add_to_step_summary
from pytest_cefeval.reports.terminal import closing_summary, describe_miss
from pytest_cefeval.results.brief import brief
from pytest_cefeval.scoring.fields import score_fields
from pytest_cefeval.scoring.score import LIMIT_SCORER, Score
from tests.support.results import (
    HOSTILE,
    cell,
    experiment,
    field,
    hostile_dataset,
    hostile_suite,
    reports,
    run,
    scored,
    verdicts,
)

CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]")
hostile = pytest.mark.parametrize("make", [hostile_dataset, hostile_suite])


def summary_lines(results, baseline=None):
    lines = closing_summary(results, baseline and compare_results(baseline, results))
    return [" ".join(line.text.split()) for line in lines]


def csv_rows(results):
    return list(csv.DictReader(io.StringIO(reports(results)["results.csv"].decode(), newline="")))


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        (figures.percent(0.99999), ">99.9%"),
        (figures.percent(0.00001), "<0.1%"),
        (figures.money(0.0000123), "$0.0000123"),
        (figures.money(1234.5), "$1,234.50"),
        (figures.difference(0.00004), "+0.004"),
        (figures.difference(-0.25, True), "-0.250"),
        (figures.p_value(0.04999), "p = 0.049"),
        (figures.duration(999.9), "1 s"),
    ],
)
def test_rounding_never_changes_the_meaning(shown, expected):
    assert shown == expected


def test_the_closing_summary():
    breach = Score(False, scorer=LIMIT_SCORER, key="maxTokens")
    runs = [
        run("good", True, breach, ms=10, tokens=1500, cost=0.25, judge_cost=0.01),
        run("wrong", field("label", False, expected="a", actual="b"), ms=30, cost=0.25),
        run("slow", status="timeout", error="timed out after 2 s", ms=2000),
    ]
    lines = summary_lines(experiment(runs, "exp-1", superseded=[run("good", cost=3)]))
    assert {
        "accuracy 33.3% 1 of 3 runs passed; 95% interval 6.1% to 79.2%",
        "errors 1 1 timed out",
        "breaches 1 of limits, which fail no case",
        "latency 30 ms median; p95 1.8 s, max 2 s",
        "tokens 1,500 in all",
        "cost $0.50 at least; not reported for 1 run",
        "judge cost $0.01 on top of the cost",
        "superseded $3.00 on top, for 1 run redone or cut short",
        "label 33.3% 1 2",
        'wrong label: expected "a", got "b"',
        "slow timed out after 2 s",
        "experiment exp-1",
    } <= set(lines)


def test_many_misses_give_a_short_list_with_regressions_first():
    lines = summary_lines(verdicts("f" * 5000), verdicts("f" * 4999 + "p", "old"))
    assert len(lines) < 40
    assert lines[lines.index("misses (5,000) why") + 1].startswith("c4999 ")
    assert "and 4,990 more cases" in lines


def test_a_cut_value_is_not_explained_as_if_it_were_whole():
    padding = {f"k{n}": "v" * 50 for n in range(99)}
    output = {"reply": {**padding, "to": "ann", "lang": "de"}}
    whole = run("a", *score_fields({"reply": {"to": "ann", "lang": "en"}}, output), output=output)
    assert 'at lang: expected "en", got "de"' in describe_miss(whole)
    assert describe_miss(brief(whole, len(whole.encode()))) == describe_miss(whole).split("\n")[0]
    assert b"missesCut" not in brief(whole, len(whole.encode())).encode()


def test_a_loud_line_only_if_every_run_errored():
    loud = [line for line in closing_summary(verdicts("eee"), None) if "EVERY RUN" in line.text]
    assert loud == [("EVERY RUN ERRORED (3 of 3). The first: failed: boom", "bad")]
    assert not any("EVERY RUN" in line for line in summary_lines(verdicts("eef")))


def test_the_verdict_in_plain_words():
    lines = summary_lines(verdicts("pppf"), verdicts("ffff", "old"))
    assert "Inconclusive: exp against old" in lines
    assert any(line.startswith("Only 3 cases changed, too few to rule out") for line in lines)
    assert "fixed (3): c00, c01, c02" in lines


def test_the_leaderboard_keeps_faults_and_unpriced_apart():
    runs = [
        cell("f", "a/paid", 0.5, cost=0.25, contended=True),
        cell("g", "a/paid", 0, cost=0.25, status="failed", error="exit 3"),
        cell("f", "b/local", 1.0),
        cell("g", "b/local", 0, status="failed", fault="grade raised"),
    ]
    text = "\n".join(summary_lines(experiment(runs)))
    assert re.search(r"1 b/local .low. 0.500 .* leader 2 0 1 1 s 100 unpriced\n2 a/paid", text)
    assert " inconclusive 2 1 0 1 s* 100 $0.25\n" in text
    assert "agent errors (1) why\ng__a-paid__low failed: exit 3" in text
    assert "faults (1) why\ng__b-local__low fault, not measured: grade raised" in text


@hostile
def test_nothing_steers_a_terminal(make):
    results = make()
    lines = closing_summary(results, compare_results(make("old"), results))
    assert not any(CONTROLS.search(line.text) or "\n" in line.text for line in lines)
    assert not any(CONTROLS.search(describe_miss(each)) for each in results.runs)


@hostile
def test_markdown_holds_no_markup_of_the_users(make):
    text = reports(make(), make("old"))["report.md"].decode()
    tokens = MarkdownIt("commonmark").enable("table").parse(text)
    spans = [child for token in tokens for child in token.children or ()]
    assert {each.type for each in spans} == {"text", "code_inline", "strong_open", "strong_close"}
    assert not any(token.type in ("html_block", "fence") for token in tokens)
    prose = "".join(each.content for each in spans if each.type == "text")
    assert "@someone" not in prose
    assert "http://" not in prose
    assert any("<img src=x" in each.content for each in spans if each.type == "code_inline")
    assert not CONTROLS.search(text)


def test_markdown_fits_a_pull_request_comment():
    def side(name, passed):
        runs = [
            run(
                f"{at}" + "c" * 120, *(field(f"{n}" + "`" * 999, passed) for n in range(at, at + 9))
            )
            for at in range(300)
        ]
        return experiment(runs, name)

    text = reports(side("new", False), side("old", True))["report.md"].decode()
    assert text.startswith("## tickets on flow: worse than the baseline")
    assert len(text) < 60_000


def test_the_step_summary_is_appended_to_while_there_is_room(tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(path := tmp_path / "summary.md"))
    for markdown in (b"one", b"x" * 2**20, b"two"):
        add_to_step_summary(markdown)
    assert path.read_bytes() == b"one\ntwo\n"


def test_a_datasets_csv():
    cases = [Case("a", {"text": 'é, "q"'}, {"label": "x"}), Case("b", "x" * 10**6)]
    first, second = csv_rows(scored(cases, lambda case: {"label": "y"}))
    assert json.loads(first["input"]) == cases[0].input
    assert (first["pass"], first["score.label"], first["cost"]) == ("false", "false", "")
    assert (second["pass"], second["score.label"], len(second["input"])) == ("", "", 2000)


@hostile
def test_no_csv_cell_is_a_formula(make):
    rows = csv_rows(make())
    cells = [text for row in rows for pair in row.items() for text in pair]
    assert any(text.startswith("'=cmd") for text in cells)
    assert not any(
        text.lstrip().startswith(tuple("=+@")) or CONTROLS.search(text) for text in cells
    )
    assert len(rows) == len(make().runs)


def test_a_suites_rows_share_their_columns():
    graded = cell("g", "a/m", 0.5, metrics={"ttftS": -1, "note": "-rf", "clean": True})
    results = experiment([cell("f", "a/m", 0, status="failed"), graded, run("h", status="failed")])
    rows = [json.loads(line) for line in reports(results)["results.jsonl"].splitlines()]
    assert graded.cell.items() <= rows[1].items()
    assert list(rows[0]) == list(rows[2]) == list(csv_rows(results)[0])
    assert (rows[0]["clean"], rows[0]["priced"], rows[2]["status"]) == (None, False, "error")
    assert [csv_rows(results)[1][key] for key in ("ttftS", "note", "clean")] == [
        "-1",
        "'-rf",
        "true",
    ]


def test_jsonl_keeps_the_text_as_it_was():
    rows = reports(hostile_suite())["results.jsonl"].splitlines()
    assert json.loads(rows[0])["model"] == HOSTILE
    assert not CONTROLS.search(rows[0].decode())


@pytest.mark.parametrize("kind", ["dataset", "suite"])
def test_an_experiment_with_no_runs_has_every_report(kind):
    empty = experiment([], kind=kind, status="interrupted")
    assert b"nothing was compared" in reports(empty, empty)["report.html"]
    assert "This experiment is interrupted: it has 0 runs." in summary_lines(empty)
