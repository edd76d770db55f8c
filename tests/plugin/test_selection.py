"""Which items exist, and which of them are paid for."""

import pytest

from tests.support.evals import case, cases, in_one_process_and_under_xdist

ORDINARY = "def test_ordinary():\n    assert 1 + 1 == 2\n"


def test_items_are_repeat_major_and_collecting_has_no_effect(evals):
    evals.dataset([case("b"), case("a")])
    assert evals.collected("--cef-dataset", "d", "--cef-repeats", "2") == [
        f"datasets/d.jsonl::{name}" for name in ("b[r1]", "a[r1]", "b[r2]", "a[r2]")
    ]
    evals.assert_untouched()


@pytest.mark.parametrize("typed", ["d", "datasets/d", "datasets/d/", "datasets/d/cases", None])
def test_a_folder_is_found_by_name_by_path_or_as_one_of_all(evals, typed):
    evals.dataset(cases(2), folder=True)
    out = evals.pytest("--cef-dataset", *([typed] if typed else [])).expect().out
    assert "datasets/d .." in out
    assert (evals.meta()["dataset"], evals.meta()["status"]) == ("d", "completed")


def test_a_csv_file_elsewhere_runs_with_no_config(sandbox, tmp_path):
    (tmp_path / "my tickets").mkdir()
    data = tmp_path / "my tickets/tickets.csv"
    data.write_text("text,label\nab,AB\ncd,xx\n")
    sandbox.write("app.py", "def run(input):\n    return {'label': input['text'].upper()}\n")
    args = ("--cef-dataset", data, "--cef-target", "app:run", "--cef-expect", "label")
    assert "1 passed, 1 missed" in sandbox.pytest(*args).expect().out
    (meta,) = sandbox.metas()
    assert (meta["workflowId"], meta["summary"]["passRate"]) == ("default", 0.5)


def test_the_config_is_found_from_a_subfolder_and_with_the_store_elsewhere(evals, tmp_path):
    evals.dataset(cases(2))
    (tmp_path / "store").mkdir()
    evals.run("--cef-store", tmp_path / "store", cwd="datasets").expect()
    assert len(evals.records(store=tmp_path / "store")) == 2
    assert not (evals.root / ".cefeval").exists()


@in_one_process_and_under_xdist
def test_only_what_k_and_m_select_is_called(evals, workers):
    evals.dataset([case("one", tags=["x"]), case("two", tags=["x"]), case("twenty"), case("six")])
    evals.run("-m", "x", "-k", "tw", "--strict-markers", *workers).expect()
    assert evals.calls() == ["two.1"]
    assert evals.meta()["status"] == "partial"


def test_selecting_nothing_exits_5_and_writes_nothing(evals):
    evals.dataset(cases(2))
    evals.run("-k", "nothing").expect(5)
    evals.assert_untouched()


def test_a_tag_never_acts_as_the_mark_of_that_name(evals):
    evals.dataset([case("a", tags=["skip", "timeout", "xfail", "parametrize"])])
    assert "1 passed" in evals.run("-p", "pytest_timeout", "-m", "timeout").expect().out


def test_items_that_a_conftest_skips_are_never_called(evals):
    evals.dataset([case("a"), case("b", tags=["slow"]), case("c")])
    evals.write(
        "conftest.py",
        """
        import pytest

        def pytest_collection_modifyitems(items):
            for item in items:
                if "slow" in item.keywords:
                    item.add_marker(pytest.mark.skipif(True, reason="slow"))
        """,
    )
    assert "2 passed, 1 skipped" in evals.run().expect().out
    assert sorted(evals.calls()) == ["a.1", "c.1"]


@pytest.mark.parametrize("folder", [False, True])
def test_last_failed_reruns_the_misses(evals, folder):
    evals.dataset([case("a"), case("b", miss=True), case("c")], folder=folder)
    evals.run().expect()
    evals.forget_calls()
    evals.run("--lf").expect()
    assert evals.calls() == ["b.1"]


def test_with_no_paths_only_evals_are_collected(evals):
    evals.dataset(cases(1))
    evals.write("tests/test_broken.py", "import not_installed\n")
    assert "collected 1 item" in evals.run().expect().out


def test_plain_pytest_imports_nothing_heavy_prints_nothing_and_writes_nothing(evals):
    evals.dataset(cases(2), folder=True)
    evals.write(
        "test_imports.py",
        """
        import sys

        def test_imports():
            assert not {"pydantic", "boto3", "deepdiff", "asyncio", "click"} & set(sys.modules)
            assert len([name for name in sys.modules if name.startswith("pytest_cefeval")]) == 4
        """,
    )
    out = evals.pytest("-q").expect().out
    assert len(out.splitlines()) == 2
    evals.assert_untouched()


def test_a_folder_of_ordinary_tests_with_a_cases_folder_is_left_alone(evals):
    evals.write("tests/test_it.py", ORDINARY)
    evals.write("tests/cases/data.json", "[]")
    assert "1 passed" in evals.pytest("tests").expect().out
    evals.assert_untouched()


def test_several_datasets_make_one_experiment_each(evals):
    evals.dataset(cases(2), "d")
    evals.dataset(cases(3), "d-hard", folder=True)
    evals.pytest("--cef-dataset", "--cef-experiment", "ci").expect()
    runs = {meta["id"]: meta["summary"]["runs"] for meta in evals.metas()}
    assert runs == {"ci.d": 2, "ci.d-hard": 3}
    evals.forget_calls()
    assert "2 replayed, 0 called" in evals.run("--cef-experiment", "ci").expect().out


def test_a_dataset_finds_its_own_workflow(evals):
    evals.configure(
        workflow="""
        target = "app:run"
        [tool.cefeval.workflows.other]
        target = "app:run_async"
        datasets = "more"
        """
    )
    evals.dataset(cases(1))
    evals.write("more/e.jsonl", case("a"))
    evals.pytest("--cef-dataset").expect()
    assert {(m["workflowId"], m["dataset"]) for m in evals.metas()} == {("wf", "d"), ("other", "e")}


def test_an_older_version_and_a_dataset_with_no_local_copy_run_from_the_store(evals):
    evals.dataset([case("a"), case("gone")], folder=True)
    evals.run().expect()
    (evals.root / "datasets/d/cases/gone.json").unlink()
    evals.run().expect()
    older = evals.collected("--cef-dataset", "d", "--cef-dataset-version", "1")
    assert sorted(older) == ["datasets/d/cases/a.json::a", "pyproject.toml::d::gone"]
    evals.forget_calls()
    evals.pytest("pyproject.toml::d::gone", "--cef-dataset-version", "1").expect()
    (evals.root / "datasets").rename(evals.root / "moved")
    evals.run().expect()
    assert evals.calls() == ["gone.1", "a.1"]
    assert [meta["datasetVersion"] for meta in evals.metas()] == [1, 2, 1, 2]


@pytest.mark.parametrize("named", [(), ("d",)])
def test_a_store_in_the_first_layout_asks_to_be_migrated(evals, named):
    evals.write(".cefeval/evals/datasets/d/header.json", {"name": "d"})
    assert "cefeval migrate" in evals.pytest("--cef-dataset", *named).expect(4).err
