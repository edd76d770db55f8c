"""`--cef-stop-early` through real runs. The statistics are simulated in tests/analysis."""

import pytest

from tests.support.evals import graded_cases, in_one_process_and_under_xdist

CASES = 300
# The id is the seed of the order.
EARLY = ("--cef-experiment", "new", "--cef-stop-early")
AGAINST_OLD = (*EARLY, "--cef-baseline", "old")


@pytest.fixture
def graded(evals):
    evals.configure(workflow='target = "app:by_skill"')
    evals.dataset(graded_cases(CASES))
    return evals


@pytest.fixture
def with_baseline(graded):
    graded.run("--cef-experiment", "old", env={"SKILL": "0.9"}).expect()
    graded.forget_calls()
    return graded


def newest(project):
    return project.metas()[-1]


@in_one_process_and_under_xdist
def test_a_clear_regression_is_settled_early_and_stays_one(with_baseline, workers):
    project, worse = with_baseline, {"SKILL": "0.4"}
    out = project.run(*AGAINST_OLD, "--cef-fail-on-regression", "-rs", *workers, env=worse)
    assert "stopped early: worse against old" in out.expect(1).out
    meta, paid = newest(project), len(project.calls())
    assert (meta["status"], meta["stopping"]["verdict"]) == ("settled", "worse")
    assert meta["summary"]["runs"] == paid <= meta["stopping"]["cases"] + 32 < CASES / 4
    assert f"saved {CASES - paid} calls" in out.out
    assert "resume with" not in out.out
    assert project.cefeval("compare", "old", "new", "--json").json()["verdict"] == "worse"

    project.run(*AGAINST_OLD, *workers, env=worse).expect()
    assert (len(project.calls()), newest(project)["status"]) == (paid, "settled")
    project.run("--cef-experiment", "new", *workers, env=worse).expect()
    assert (len(project.calls()), newest(project)["status"]) == (CASES, "completed")


def test_no_change_is_settled_as_equivalent_within_the_margin(with_baseline):
    with_baseline.run(*AGAINST_OLD, "--cef-margin", "0.1", env={"SKILL": "0.9"}).expect()
    assert newest(with_baseline)["stopping"]["verdict"] == "equivalent"
    assert len(with_baseline.calls()) < CASES / 2


def test_the_whole_dataset_runs_if_it_never_settles(with_baseline):
    with_baseline.run(*AGAINST_OLD, "--cef-margin", "0.005", env={"SKILL": "0.895"}).expect()
    assert (len(with_baseline.calls()), newest(with_baseline)["status"]) == (CASES, "completed")


@in_one_process_and_under_xdist
def test_a_variant_that_trails_is_dropped_while_close_ones_go_on(graded, workers):
    skills = [f"--cef-param=skill={skill}" for skill in (0.3, 0.895, 0.9)]
    out = graded.run(*EARLY, "--cef-margin=0.005", *skills, *workers).expect().out
    runs = {meta["params"]["skill"]: meta["summary"]["runs"] for meta in graded.metas()}
    assert runs[0.3] < CASES / 4
    assert (runs[0.895], runs[0.9], sum(runs.values())) == (CASES, CASES, len(graded.calls()))
    assert "worse, dropped" in out


def test_later_cases_do_not_wait_for_a_test_whose_fixture_failed(graded):
    graded.write(
        "test_it.py",
        """
        import pytest

        @pytest.fixture
        def client(cef_case):
            assert not cef_case.id.endswith("0")

        @pytest.mark.cef_dataset("d")
        def test_it(cef_case, client):
            cef_case.check({"n": int(cef_case.input["difficulty"] < cef_case.params["skill"])})
        """,
    )
    skills = ("--cef-param=skill=0.85", "--cef-param=skill=1")
    graded.pytest("test_it.py", *EARLY, *skills, "--tb=no").expect(1)
    endings = {(meta["status"], meta["stopping"]["verdict"]) for meta in graded.metas()}
    assert endings == {("partial", "worse"), ("partial", "better")}


@pytest.mark.parametrize(
    ("args", "why"),
    [
        ((), "no baseline and only one variant"),
        (("--cef-shard=1/2",), "a shard sees only its own cases"),
        (("--cef-margin=3",), "the margin must be between 0 and 1"),
    ],
)
def test_where_it_cannot_work_it_says_so_before_any_call(graded, args, why):
    assert why in graded.run(*EARLY, *args).expect(4).err
    graded.assert_untouched()


def test_a_selection_stops_early_but_passes_no_gate(with_baseline):
    chosen = (*AGAINST_OLD, "--cef-margin", "0.2", "-k", "not c29", "--cef-fail-on-regression")
    out = with_baseline.run(*chosen, env={"SKILL": "0.9"}).expect(1).out
    assert "the experiment is partial" in out
    assert newest(with_baseline)["stopping"]["verdict"] == "equivalent"
    assert len(with_baseline.calls()) < CASES / 2


def test_one_that_stopped_early_is_the_latest_but_too_short_for_a_baseline(with_baseline):
    project = with_baseline
    project.run(*AGAINST_OLD, env={"SKILL": "0.4"}).expect()
    assert (
        "worse than old"
        in project.cefeval("compare", "latest", "--fail-on-regression").expect(1).out
    )
    against_new = ("--cef-baseline", "new", "--cef-fail-on-regression")
    assert (
        "the baseline new is settled" in project.run(*against_new, "--cef-stop-early").expect(4).err
    )
    assert (
        "a regression could hide" in project.run(*against_new, env={"SKILL": "0.39"}).expect(1).out
    )
