import random

import pytest

from pytest_cefeval.analysis.ranking import are_rivals, rank
from pytest_cefeval.reports.leaderboard import grid_table, leaderboard_sentences
from pytest_cefeval.results.records import RunMetrics
from pytest_cefeval.scoring.score import Score
from tests.support.results import cell, experiment, number, run, verdicts


def variant(name, letters, cost=None):
    results = verdicts(letters, f"exp.{name}", params={"model": name})
    for each in results.runs:
        each.metrics.cost = cost
    return results


def test_the_json_and_the_sentence():
    board = rank(
        [
            variant("tiny", "p" * 20 + "f" * 20, 0.001),
            variant("small", "p" * 35 + "f" * 5, 0.002),
            variant("large", "p" * 38 + "f" * 2, 0.01),
        ]
    )
    keys = ("experiment", "params", "score", "verdict")
    assert [[row[key] for key in keys] for row in board.to_json()] == [
        ["exp.large", {"model": "large"}, 0.95, None],
        ["exp.small", {"model": "small"}, 0.875, "inconclusive"],
        ["exp.tiny", {"model": "tiny"}, 0.5, "worse"],
    ]
    assert board.standings[2].difference.p_value == pytest.approx(3 * 2 / 2**18)
    best, _, cheapest = leaderboard_sentences(board)
    assert best == "Best: model=large, with accuracy 95.0%. Not shown to be worse: model=small."
    loss = -100 * board.standings[1].difference.interval[0]
    assert cheapest == (
        "Cheapest that is not shown to be worse: model=small, at $0.002 a run against $0.01. "
        f"It could be up to {loss:.1f} points worse."
    )


def test_the_leader_of_equal_variants_is_rarely_said_to_beat_any():
    chance = random.Random(0)
    wrong = 0
    for _ in range(100):
        equal = [variant(name, chance.choices("pf", k=40)) for name in "abcdef"]
        wrong += any(each.verdict == "worse" for each in rank(equal).standings)
    assert wrong <= 5


def test_doing_nothing_does_not_win():
    idle = [cell("f", "a/idle", 1.0), *(cell(f, "a/idle", 0, fault="no answer") for f in "gh")]
    board = rank([experiment([*idle, *(cell(f, "b/tried", 0.5) for f in "fgh")])])
    assert [(each.name, each.score) for each in board.standings] == [
        ("b/tried (low)", 0.5),
        ("a/idle (low)", 1 / 3),
    ]


def test_a_lead_that_rests_on_a_rivals_faults_is_no_verdict():
    board = rank([variant("a", "p" * 20), variant("b", "x" * 20)])
    assert board.standings[1].verdict == "inconclusive"
    assert "does not hold with faults" in " ".join(leaderboard_sentences(board))


def test_an_unpriced_model_never_wins_a_tie_on_cost():
    costs = {"a/unpriced": None, "b/dear": 2.0, "c/cheap": 0.1}
    runs = [cell("f", model, 0.5, cost=cost) for model, cost in costs.items()]
    board = rank([experiment([*runs, cell("f", "d/best", 0.9)])])
    models = [each.params["model"] for each in board.standings]
    assert models == ["d/best", "c/cheap", "b/dear", "a/unpriced"]
    assert board.thrifty.name == "c/cheap (low)"


def test_contestants_of_two_experiments_are_paired_by_fixture():
    def suite(name, score, **more):
        row = {"contestant": name}
        return experiment(
            [cell(f"f{at}", "m", score, metrics=row, **more) for at in range(7)], name
        )

    suites = [suite("codex", 0.2), suite("claude", 0.9)]
    assert are_rivals(suites)
    leader, other = rank(suites).standings
    assert (leader.name, other.verdict, other.difference.cases) == ("claude", "worse", 7)
    edited = rank([suite("codex", 0.2, case_sha256="other"), suites[1]])
    assert "codex shares no scored fixture with the leader." in leaderboard_sentences(edited)


def test_rivals_or_a_history():
    assert are_rivals([variant(name, "p") for name in "abc"])
    assert are_rivals([verdicts("p", subject=f"test_it[{name}]") for name in "abc"])
    assert not are_rivals([variant(name, "p") for name in "aba"])
    assert not are_rivals([verdicts("p", workflow_version=name) for name in "123"])
    assert not are_rivals([experiment([cell("f", "a/m", 1)], name) for name in "ab"])


def test_the_grid_has_disagreements_first_and_then_natural_order():
    def side(name, failing):
        runs = [run(f"case-{at}", at not in failing) for at in (19, 2, 100, 7)]
        return experiment(runs, name, params={"model": name})

    table = grid_table(rank([side("a", [2]), side("b", [2, 100])]), 10)
    assert [[each.text for each in row] for row in table.rows] == [
        ["case-100", "pass", "fail"],
        ["case-2", "fail", "fail"],
        ["case-7", "pass", "pass"],
        ["case-19", "pass", "pass"],
    ]


def test_none_leads_for_having_run_only_easy_cases():
    board = rank(
        [
            variant("cut-short", "pp", 0.001),
            variant("fair", "p" * 6 + "f" * 4, 0.002),
            variant("good", "p" * 9 + "f", 0.01),
        ]
    )
    assert [each.params["model"] for each in board.standings] == ["good", "cut-short", "fair"]


def similar(name, value, cost):
    runs = [run(f"c{at}", number("similarity", value), cost=cost) for at in range(40)]
    return experiment(runs, name, params={"model": name})


def test_a_numeric_score_decides_where_every_case_passes():
    board = rank([similar("small", 0.55, 0.001), similar("large", 0.95, 0.01)])
    assert [(each.name, each.verdict) for each in board.standings] == [
        ("model=large", None),
        ("model=small", "worse"),
    ]
    assert leaderboard_sentences(board)[1:] == [
        "model=small is worse than model=large in similarity: 0.550 against 0.950.",
        "It is also the cheapest that is not shown to be worse, at $0.01 a run.",
    ]


def test_a_real_lead_in_a_number_beats_one_case_of_accuracy():
    large = similar("large", 0.95, 0.01)
    large.runs[0] = run("c0", number("similarity", 0.4), cost=0.01)
    board = rank([similar("small", 0.55, 0.001), large])
    assert [(each.name, each.verdict) for each in board.standings] == [
        ("model=large", None),
        ("model=small", "worse"),
    ]


def test_a_scorer_that_raises_once_does_not_change_what_is_ranked():
    good, bad = similar("good", 9, 1), similar("bad", 2, 1)
    bad.runs[0] = run("c0", Score(False, "scorer raised KeyError", key="similarity"))
    board = rank([bad, good])
    assert (board.measure, [each.score for each in board.standings]) == ("similarity", [9, 1.95])


def test_unpriced_calls_and_timeouts_make_no_variant_look_cheap():
    steady, router, looping = (variant(name, "p" * 10, 0.01) for name in ("a", "b", "c"))
    router.runs[0].metrics = RunMetrics(steps=2)
    looping.runs[0] = run("c00", status="timeout")
    looping.runs[0].metrics.paid_cost = 9.91
    costs = [each.cost for each in rank([steady, router, looping]).standings]
    assert costs == [pytest.approx(0.01), None, pytest.approx(1)]
