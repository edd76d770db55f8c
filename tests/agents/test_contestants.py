"""Contestants on the leaderboard, and what counts for and against them."""

import json

import pytest

from pytest_cefeval.errors import InputError
from tests.support.suites import COMMIT, suite_toml, write_fixture, write_project

ANSWER_TASK = """
from tests.support.suites import TidyTask

class Task(TidyTask):
    metric_names = ["clean"]

    def grade(self, fixture, prepared):
        return {"clean": (prepared.repo / "answer").read_text().strip() == fixture.id}
"""


def contestant(name, model="p/m", more=""):
    return f'[[contestant]]\nname = "{name}"\nagent = "shell"\nmodel = "{model}"\n{more}\n'


def named(*contestants, **keys):
    return {"agent": None, "models": None, "thinking": None, "tables": "".join(contestants), **keys}


def leaderboard(sandbox, *args):
    sandbox.pytest("--cef-suite", "s", "--cef-json", "out.json", *args).expect()
    return json.loads((sandbox.root / "out.json").read_text())["leaderboard"]


def test_each_gets_its_own_files_arguments_and_environment(bench):
    (bench.root / "guide.md").write_text("guide\n")
    more = 'files = {"a.txt" = "guide.md", "docs/G.md" = "guide.md"}\nenv = {X = "x"}\n'
    suite = suite_toml(**named(contestant("mine", more=more + 'args = ["0", "{model}"]')))
    script = "cat a.txt docs/G.md; echo $X $1; git status --short; touch b; git add -A"
    record = bench.run(script, suite=suite)
    assert bench.artifacts["stdout.txt"] == "guide\nguide\nx p/m\n"
    assert (record.case_id, record.cell["contestant"]) == ("one__mine", "mine")
    assert bench.artifacts["git-status.txt"] == "## main\n M a.txt\nA  b\n"
    assert "guide" not in bench.artifacts["git-diff.patch"]


def test_a_changed_file_makes_it_another_contestant(bench):
    suite = suite_toml(**named(contestant("mine", more='files = {"G.md" = "guide.md"}')))
    settings = []
    for text in ("one", "two"):
        (bench.root / "guide.md").write_text(text)
        settings.append(bench.load(suite=suite).settings())
    assert settings[0] != settings[1]


def test_all_problems_are_named_with_their_lines(bench):
    first = contestant("a", more='files = {"../x" = "s.toml", y = "absent.md"}')
    with pytest.raises(InputError) as raised:
        bench.load(suite=suite_toml(**named(first, contestant("A", more=""), models=["p/m"])))
    assert [problem.partition("s.toml:")[2] for problem in raised.value.problems] == [
        "2: models cannot stand beside [[contestant]]; set it in each of them",
        "11: '../x' is not a path inside the repo",
        f"11: {bench.root}/absent.md: no such file",
        "13: two contestants are named 'A'",
    ]


@pytest.mark.parametrize(("fixtures", "reps", "verdict"), [(1, 8, "inconclusive"), (8, 1, "worse")])
def test_the_fixture_is_the_unit_of_evidence(sandbox, fixtures, reps, verdict):
    entries = contestant("idle"), contestant("works", "q/m", 'env = {WORK = "1"}')
    suite = named(*entries, fixtures=None, reps=reps)
    write_project(sandbox, f'[ -z "$WORK" ] || {{ {COMMIT}; }}', **suite)
    for number in range(1, fixtures):
        write_fixture(sandbox.root / f"fixtures/f{number}")
    ranked = leaderboard(sandbox, *(("-n", "2") if reps > 1 else ()))
    assert [(each["params"]["contestant"], each["score"], each["verdict"]) for each in ranked] == [
        ("works", 1, None),
        ("idle", 0, verdict),
    ]


def test_one_fixture_under_six_models_is_one_piece_of_evidence(sandbox):
    models = [f"p/{number}" for number in range(6)]
    write_project(sandbox, f'[ -z "$WORK" ] || {{ {COMMIT}; }}', models=models)
    sandbox.pytest("--cef-suite", "s", "--cef-experiment", "before").expect()
    sandbox.pytest("--cef-suite", "s", "--cef-experiment", "after", env={"WORK": "1"}).expect()
    compared = sandbox.cefeval("compare", "before", "after", "--json").json()
    assert compared["verdict"] == "inconclusive"


def test_doing_nothing_does_not_win_by_making_the_grader_raise(sandbox):
    write_project(
        sandbox, "[ $1 = p/idle ] || echo one > answer", models=["p/idle", "p/tries"], fixtures=None
    )
    write_fixture(sandbox.root / "fixtures/two")
    sandbox.write("answers.py", ANSWER_TASK)
    config = sandbox.root / "pyproject.toml"
    config.write_text(config.read_text().replace("tests.support.suites:TidyTask", "answers:Task"))
    assert [each["score"] for each in leaderboard(sandbox)] == [0.5, 0]
    assert sandbox.metas()[0]["summary"]["faults"] == 2
    sandbox.pytest("--cef-suite", "s", "--cef-fail-under", "0").expect(1)


def test_cells_with_nothing_expected_have_not_passed(sandbox):
    write_project(sandbox, "true")
    printed = sandbox.pytest("--cef-suite", "s").expect().out
    assert "1 unscored" in printed.splitlines()[-1]
    assert "1 of 1" not in printed
    assert [record["pass"] for record in sandbox.records().values()] == [None]
