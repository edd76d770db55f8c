"""`cefeval compare` on rivals, and its thresholds."""

import json

import pytest

from pytest_cefeval import run_experiment
from pytest_cefeval.results.repository import encode_export
from tests.support.results import cell, experiment, number, run, verdicts
from tests.viewer.support import LABELS, write_tickets


@pytest.fixture
def exported(sandbox):
    def write(*experiments):
        for each in experiments:
            sandbox.write(f"{each.meta.id}.json", encode_export(each))
        return [f"{each.meta.id}.json" for each in experiments]

    return write


def test_variants_get_a_leaderboard_that_leads_with_the_best(sandbox, exported):
    passes = {"small": 10, "large": 28, "medium": 25}
    files = exported(
        *(
            verdicts("p" * n + "f" * (30 - n), name, params={"m": name})
            for name, n in passes.items()
        )
    )
    ran = sandbox.cefeval("compare", *files, "--markdown", "out.md", "--html", "out.html").expect()
    for text in (ran.out, *(path.read_text() for path in sandbox.root.glob("out.*"))):
        assert "Best: m=large, with accuracy 93.3%. Not shown to be worse: m=medium." in text
        assert "Over 3 experiments" not in text
    data = sandbox.cefeval("compare", *files, "--json").json()
    assert [(row["experiment"], row["verdict"]) for row in data["leaderboard"]] == [
        ("large", None),
        ("medium", "inconclusive"),
        ("small", "worse"),
    ]
    history = sandbox.cefeval("compare", *files, "--trend", "--json").json()
    assert ("leaderboard" in history, len(history["trend"])) == (False, 3)


def test_suites_with_different_contestants_are_ranked(sandbox, exported):
    suites = [
        experiment([cell(f"f{at}", name, score) for at in range(6)], name)
        for name, score in [("codex", 1), ("claude", 0)]
    ]
    out = sandbox.cefeval("compare", *exported(*suites)).expect().out
    assert "Best: codex (low), with composite 1.000. Every other is shown to be worse." in out
    assert "nothing was compared" not in out


def test_thresholds_by_key(sandbox, exported):
    (file,) = exported(experiment([run("a", number("tone", 0.6), number("length", 120))]))
    gates = ["--fail-under", "1", "--fail-under", "length=100", "--fail-under", "tone=0.7"]
    failed = json.loads(sandbox.cefeval("compare", file, *gates, "--json").expect(1).out)[
        "failedGates"
    ]
    assert failed == ["fail-under: tickets: tone 0.600 is under 0.7"]


def test_the_id_of_a_run_with_variants_stands_for_them_all(sandbox, monkeypatch):
    monkeypatch.chdir(sandbox.root)
    write_tickets(sandbox.root)
    params = {"model": ["small", "large"]}

    def run_variants(name, broken):
        def target(input, context):
            return {"label": LABELS[input["number"] % 3] * (context.params["model"] != broken)}

        run_experiment("tickets.jsonl", target=target, params=params, experiment_id=name)

    run_variants("old", "large")
    run_variants("new", "small")
    ranked = sandbox.cefeval("compare", "new", "--fail-under", "0.5").expect(1).out
    assert "Best: model=large, with accuracy 100.0%" in ranked
    assert ranked.count("GATE FAILED") == 1
    data = sandbox.cefeval("compare", "old", "new", "--json").json()
    assert {(each["baselineId"], each["verdict"]) for each in data["comparisons"]} == {
        ("old.tickets.model=small", "worse"),
        ("old.tickets.model=large", "better"),
    }
    assert len(sandbox.cefeval("report", "new", "--json").json()["files"]) == 8
    assert "name one of new.tickets.model=" in sandbox.cefeval("show", "new").expect(4).err
