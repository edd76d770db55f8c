"""Whole-dataset metrics, and the local copies of several variants."""

import json

import pytest

from pytest_cefeval.analysis.summary import summarize
from pytest_cefeval.cases import Case
from pytest_cefeval.commands.metrics import load_metrics
from pytest_cefeval.commands.publish import close_experiment, render, write_copies
from pytest_cefeval.config import Config, Project, WorkflowConfig
from pytest_cefeval.errors import InputError
from pytest_cefeval.results.keys import RunId, experiment_prefix, run_key
from pytest_cefeval.store.folder import FolderStore
from tests.support.results import experiment, run, verdicts


def characters_per_weight(runs):
    return sum(len(each.output) / each.case.metadata["weight"] for each in runs)


def test_metrics_see_whole_outputs_and_cases_and_may_fail(tmp_path):
    store = FolderStore(tmp_path)
    record = run("a", True, output="x" * 50_000)
    meta = experiment([record]).meta
    store.put(run_key(experiment_prefix(meta), RunId("a", 1)), record.encode())

    def with_cases(results):
        results.cases = {"a": Case("a", 1, metadata={"weight": 2})}

    metrics = {
        "size": characters_per_weight,
        "broken": lambda runs: 1 / 0,
        "text": lambda runs: "a",
    }
    published = close_experiment(store, meta, {}, with_cases, metrics=metrics)
    stored = json.loads(store.get(experiment_prefix(meta) + "meta.json"))["summary"]
    assert stored["metrics"] == {"size": 25_000, "broken": None, "text": None}
    report = published.files["report.md"].decode()
    assert "size: **25,000**" in report
    assert "The metric broken raised ZeroDivisionError" in report
    assert 'The metric text returned "a", not a number' in report
    assert summarize(published.results).metrics == stored["metrics"]


def test_metrics_are_loaded_by_name(tmp_path):
    def load(*metrics):
        config = Config(workflows={"w": WorkflowConfig(metrics=list(metrics))})
        return load_metrics(Project(tmp_path, config), None)

    assert load("builtins:len") == {"len": len}
    with pytest.raises(InputError, match=r"(?s)cannot import.*must be a function.*two metrics"):
        load("math:absent", "math:pi", "math:sqrt", "cmath:sqrt")


def test_local_copies_lead_with_the_leaderboard(tmp_path):
    variants = [verdicts(letter * 9, letter, params={"model": letter}) for letter in "fp"]
    paths = {f"{kind}_path": tmp_path / f"out.{kind}" for kind in ("json", "markdown", "html")}
    write_copies([render(each, None) for each in variants], **paths)
    data = json.loads(paths["json_path"].read_text())
    assert [(row["params"], row["verdict"]) for row in data["leaderboard"]] == [
        ({"model": "p"}, None),
        ({"model": "f"}, "worse"),
    ]
    assert (
        paths["markdown_path"].read_text().startswith("## tickets: 2 variants\n\n### Leaderboard")
    )
    assert [page.name for page in tmp_path.glob("*.html")] == ["out.html"]
    assert '"title":"model=p leads"' in paths["html_path"].read_text()
