"""`list_experiments` and `load_runs`."""

import pandas
import pytest

from pytest_cefeval import FolderStore, InputError, list_experiments, load_runs, set_baseline
from tests.support.docs import run_page
from tests.viewer.support import run_tickets, save, suite, write_tickets


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_tickets(tmp_path, 4)


def test_experiments_are_flat_rows(tmp_path):
    first = run_tickets("first", wrong={0})
    run_tickets("second")
    set_baseline(None, first.workflow_id, "tickets", "first")
    running = suite("third", status="running", params={"model": "small"}, created_at="2999")
    running.meta.summary = None
    save(FolderStore(tmp_path / ".cefeval"), running)
    rows = list_experiments()
    columns = ("id", "is_baseline", "score", "runs", "total_cost", "params.model")
    assert [tuple(row[column] for column in columns) for row in rows] == [
        ("first", True, 0.75, 4, pytest.approx(0.01), None),
        ("second", False, 1.0, 4, pytest.approx(0.01), None),
        ("third", False, None, None, None, "small"),
    ]
    assert pandas.DataFrame(rows)["score"].mean() == 0.875
    assert [row["id"] for row in list_experiments("fixes")] == ["third"]


def test_runs_are_flat_rows_with_whole_outputs_that_add_up_to_the_summary():
    meta = run_tickets("e", wrong={1}, raising={2}, padding="x" * 5000, repeats=2)
    frame = pandas.DataFrame(load_runs("latest"))
    first = frame[frame["repeat"] == 1].set_index("case_id")
    assert list(first["outcome"]) == ["passed", "missed", "error", "passed"]
    assert first.loc["case-1", ["input.number", "expected.label", "output.label"]].tolist() == [
        1,
        "billing",
        "shipping",
    ]
    assert first.loc["case-0", "output.reply.text"] == "x" * 5000 + " reply0."
    assert frame["passed"].mean() == meta.summary.pass_rate == frame["passed.label"].mean()
    assert frame["value.brevity"].mean() == pytest.approx(meta.summary.fields["brevity"].mean)
    assert frame["cost"].sum() == pytest.approx(meta.summary.total_cost)
    with pytest.raises(InputError, match="no experiment 'f'"):
        load_runs("f")


def test_a_suites_runs_name_their_fixture_and_contestant(tmp_path):
    store = FolderStore(tmp_path / "elsewhere")
    frame = pandas.DataFrame(load_runs(save(store, suite()).meta, store=store))
    means = frame.groupby("contestant")["value.composite"].mean()
    assert means["a/dear (low)"] == pytest.approx(0.85)
    assert set(frame["fixture"]) == {"f", "g"}


def test_the_docs(sandbox):
    (ran,) = run_page(sandbox, "docs/viewer.md")
    rows = [line.split() for line in ran.out.splitlines()[1::2]]
    assert rows == [["0", "first", "0.0", "None"], ["0", "lost-parcel", "shipping", "billing"]]
