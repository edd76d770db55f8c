"""The terminal summary, Markdown and the flat rows."""

import csv
import io
import json
import re

import pytest
from markdown_it import MarkdownIt

from pytest_cefeval.analysis.comparison import compare_results, compare_series
from pytest_cefeval.analysis.ranking import rank
from pytest_cefeval.cases import Case
from pytest_cefeval.reports import figures
from pytest_cefeval.reports.markdown import add_to_step_summary, leaderboard_markdown
from pytest_cefeval.reports.terminal import (
    closing_summary,
    comparison_lines,
    describe_miss,
    leaderboard_lines,
)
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
    number,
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
        "errors 1 1 timed out; each scores 0",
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
    assert_inert(reports(make(), make("old"))["report.md"].decode())


def assert_inert(text):
    tokens = MarkdownIt("commonmark").enable("table").parse(text)
    spans = [child for token in tokens for child in token.children or ()]
    assert {each.type for each in spans} <= {"text", "code_inline", "strong_open", "strong_close"}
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


def every_text_report(results, baseline=None):
    files = reports(results, baseline)
    texts = [files[name].decode() for name in ("report.md", "junit.xml")]
    return ["\n".join(summary_lines(results, baseline)), *texts]


@pytest.mark.parametrize(
    ("meta", "said"),
    [
        ({"mixed": True}, "mix more than one version"),
        ({"no_judge": True}, "ran with no judge"),
        ({"reused_from": "exp-0"}, "model calls from exp-0"),
        ({"note": "shorter prompt"}, "Note: shorter prompt"),
        ({"settings": {"sandbox": False}}, "no sandbox"),
    ],
)
def test_every_report_says_how_the_experiment_ran(meta, said):
    assert all(said in text for text in every_text_report(verdicts("pf", **meta)))
    assert not any(said in text for text in every_text_report(verdicts("pf")))


def test_faults_stand_apart_in_every_report():
    results = verdicts("x" * 8 + "f")
    assert all("8 of 9 runs could not be measured" in text for text in every_text_report(results))
    lines = summary_lines(results, verdicts("p" * 9, "old"))
    assert {"errors 0", "the judge said 401 8", "misses (1) why", "faults (8) why"} <= set(lines)
    assert any(line.startswith("That does not hold with the 8 faults") for line in lines)
    first = csv_rows(results)[0]
    assert (first["pass"], first["fault"]) == ("false", "the judge said 401")


def test_a_number_that_fell_leads_the_verdict_and_is_in_the_csv():
    def side(name, value):
        cases = [Case(f"c{at}", at, tags=["a", "b"]) for at in range(40)]
        scores = [number("similarity", value), number("length", 12)]
        return experiment([run(case.id, *scores) for case in cases], name, cases)

    new = side("new", 0.55)
    lines = summary_lines(new, side("old", 0.95))
    after_title = lines[lines.index("Worse than the baseline: new against old") + 1]
    assert after_title.startswith("The mean similarity went from 0.950 to 0.550 on 40 shared cases")
    assert not any("No case changed" in line or "same pass rate" in line for line in lines)
    rows = csv_rows(new)
    assert [row["caseId"] for row in rows[:3]] == ["c0", "c1", "c2"]
    assert list(rows[0].items())[-6:] == [
        ("tags", "a, b"),
        ("paidCost", ""),
        ("reusedCalls", ""),
        ("score.similarity", "true"),
        ("value.length", "12"),
        ("value.similarity", "0.55"),
    ]


def test_a_composite_that_moved_is_not_called_unchanged():
    def suite(name, score):
        solved = field("composite", True, value=score)
        return experiment([cell(f"f{at}", "a/m", score, solved) for at in range(3)], name)

    text = "\n".join(summary_lines(suite("new", 0.45), suite("old", 0.6)))
    assert "Composite went from 0.600 to 0.450 on 3 shared fixtures" in text
    assert "same pass rate" not in text


def test_nothing_is_called_passed_that_nothing_judged():
    suite = experiment([cell("f", "a/m", 0), cell("g", "a/m", 0, status="failed")])
    for results in (suite, verdicts("uue")):
        text = "\n".join(summary_lines(results)).replace("neither passed nor failed", "")
        assert "unscored" in text
        assert "passed" not in text


def test_each_cell_is_in_one_column_of_the_leaderboard():
    runs = [cell(name, "a/m", 0, field("solved", False)) for name in "fgh"]
    lines = summary_lines(experiment([*runs, cell("i", "a/m", 0, status="timeout")]))
    at = lines.index(next(line for line in lines if line.startswith("rank ")))
    assert " runs missed errors " in lines[at]
    assert " 4 3 1 " in lines[at + 1]


def test_a_trend_that_came_back_is_not_headlined_as_no_change():
    series = [
        verdicts("p" * n + "f" * (42 - n), name) for name, n in [("a", 28), ("b", 37), ("c", 28)]
    ]
    title, first, *rest = (line.text.strip() for line in comparison_lines(compare_series(series)))
    assert title == "Up and down: c against a"
    assert (
        first == "Over 3 experiments accuracy was 66.7%, 88.1%, 66.7%: 1 step better, 1 step worse."
    )
    assert not any("No case changed" in line for line in rest)


def test_misses_are_in_natural_order_and_show_the_input_behind_a_hash():
    ids = ["case-19", "case-2", "case-abcdef012345"]
    cases = [Case(each, {"text": "lost card"}) for each in ids]
    runs = [run(each, False, repeat=n) for each in ids for n in (1, 2)]
    lines = summary_lines(experiment(runs, cases=cases))
    at = lines.index("misses (6 runs of 3 cases) input why")
    assert [line.split(" label")[0] for line in lines[at + 1 : at + 4]] == [
        "case-2 (2 runs)",
        "case-19 (2 runs)",
        'case-abcdef012345 (2 runs) "lost card"',
    ]


def test_rows_that_say_nothing_are_left_out():
    old, new = (experiment([run("a", True, ms=ms)], str(ms)) for ms in (0.003, 0.005))
    text = "\n".join(summary_lines(new, old))
    assert [word for word in ("breaches", "faults", "tokens", "+67%", "paid") if word in text] == []


def test_what_was_paid_is_shown_where_it_is_not_the_cost():
    runs = [run("a", True, cost=1, judge_cost=0.5)]
    results = experiment(runs, superseded=[run("a", cost=2)])
    assert results.meta.summary.model_dump(mode="json")["paidCost"] == 3.5
    assert "paid $3.50 all that this experiment really spent" in summary_lines(results)


def test_a_leaderboard_holds_no_markup_of_the_users():
    rivals = [hostile_dataset(name) for name in ("old", "new")]
    for at, each in enumerate(rivals):
        each.meta.params = {HOSTILE[:50]: f"{at}{HOSTILE}"}
        each.meta.note = HOSTILE
    board = rank(rivals)
    assert_inert(leaderboard_markdown(rivals, board).decode())
    assert not any(CONTROLS.search(line.text) for line in leaderboard_lines(rivals, board))
