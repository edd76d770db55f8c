"""Several prompts, models or targets in one run."""

import json

from tests.support.evals import graded_cases, in_one_process_and_under_xdist

GRID = ("--cef-param", "skill=0.25", "--cef-param", "skill=1.0")
NAMED = ("--cef-experiment", "e")


def prepare(evals, count=20, top=""):
    evals.configure(top, 'target = "app:by_skill"')
    evals.dataset(graded_cases(count))


def passed_by_skill(evals):
    return {meta["params"]["skill"]: meta["summary"]["passed"] for meta in evals.metas()}


def contexts(evals):
    return [context for event, _, context in evals.events() if event == "start"]


@in_one_process_and_under_xdist
def test_each_variant_is_an_experiment_and_one_leaderboard_ranks_them(evals, workers):
    prepare(evals)
    out = (
        evals.run(*GRID, "--cef-param", "skill=0.95", "--cef-json=out.json", *workers).expect().out
    )
    assert passed_by_skill(evals) == {0.25: 5, 0.95: 19, 1.0: 20}
    assert len(set(contexts(evals))) == len(contexts(evals)) == 60
    board = json.loads((evals.root / "out.json").read_text())["leaderboard"]
    assert [(row["params"]["skill"], row["score"], row["verdict"]) for row in board] == [
        (1.0, 1.0, None),
        (0.95, 0.95, "inconclusive"),
        (0.25, 0.25, "worse"),
    ]
    assert "Best: skill=1.0" in out
    assert out.count("report: ") == 1


def test_an_item_is_one_case_variant_and_repeat_and_its_id_selects_it(evals):
    prepare(evals, 2)
    ids = evals.collected("--cef-dataset", "d", *GRID, "--cef-repeats", "2")
    assert [each.partition("::")[2] for each in ids[:5]] == [
        *("c00[0.25][r1]", "c00[1.0][r1]", "c01[0.25][r1]", "c01[1.0][r1]", "c00[0.25][r2]"),
    ]
    evals.pytest(ids[4], *GRID).expect()
    assert (evals.calls(), evals.meta()["params"]) == (["c00.2"], {"skill": 0.25})


def test_a_variant_that_was_selected_alone_is_resumed_with_the_rest(evals):
    prepare(evals, 4)
    evals.run(*GRID, *NAMED, "-k", "0.25").expect()
    evals.run(*GRID, *NAMED).expect()
    assert (len(evals.calls()), passed_by_skill(evals)) == (8, {0.25: 1, 1.0: 4})


def test_a_flag_replaces_the_configured_values_of_its_key(evals):
    params = '[tool.cefeval.workflows.wf.params]\nskill = [0.1, 0.2]\nprompt = ["a", "b"]'
    evals.configure(workflow=f'target = "app:by_skill"\n{params}')
    evals.dataset(graded_cases(1))
    evals.run("--cef-param", "skill=0.5").expect()
    params = sorted((meta["params"]["prompt"], meta["params"]["skill"]) for meta in evals.metas())
    assert params == [("a", 0.5), ("b", 0.5)]


def test_a_second_target_is_a_variant(evals):
    prepare(evals, 4)
    targets = ("--target", "app:by_skill", "--target", "app:run")
    evals.cefeval("run", "d", *targets, env={"SKILL": "0.5"}).expect()
    passed = {meta["params"]["target"]: meta["summary"]["passed"] for meta in evals.metas()}
    assert passed == {"app:by_skill": 2, "app:run": 4}


def test_a_variant_that_waits_holds_up_no_other(evals):
    prepare(evals)
    held = ("--cef-param", "hold=true", "--cef-param", "hold=false", "--cef-param", "skill=1")
    process = evals.start_run(*held, "--cef-concurrency", "4")
    evals.wait_for(records=20)
    evals.release()
    assert "40 passed" in evals.finish(process).expect().out


def test_shards_add_up_to_every_variant(evals):
    prepare(evals, 4)
    for shard in ("1/2", "2/2"):
        evals.run(*GRID, *NAMED, "--cef-shard", shard).expect()
    assert (len(evals.calls()), passed_by_skill(evals)) == (8, {0.25: 1, 1.0: 4})


def test_the_id_of_the_run_stands_for_its_variants(evals):
    prepare(evals, 4)
    evals.run(*GRID, *NAMED).expect()
    assert "Best: skill=1.0" in evals.cefeval("compare", "e").expect().out


def test_one_budget_covers_the_grid(evals):
    prepare(evals)
    evals.run(*GRID, "--cef-max-cost", "5", "--cef-concurrency", "1").expect()
    assert sum(meta["summary"]["paidCost"] for meta in evals.metas()) == 5


def test_a_variant_is_compared_with_the_baseline_of_its_parameters(evals):
    prepare(evals, 4)
    evals.run(*GRID, "--cef-experiment", "old").expect()
    evals.run(*GRID, "--cef-param", "skill=0.5", *NAMED, "--cef-baseline", "old").expect()
    compared = {m["id"]: m.get("comparedWith") for m in evals.metas() if m["id"].startswith("e.")}
    assert compared == {
        "e.d.skill=0.25": "old.d.skill=0.25",
        "e.d.skill=0.5": None,
        "e.d.skill=1.0": "old.d.skill=1.0",
    }


def test_test_functions_run_for_each_variant(evals):
    prepare(evals, 2)
    evals.write(
        "test_it.py",
        """
        import pytest

        @pytest.mark.cef_dataset("d")
        def test_cheap(cef_run):
            assert cef_run.params["skill"] < 1

        @pytest.mark.cef_dataset("d")
        def test_own(cef_case):
            cef_case.check({"n": int(cef_case.params["skill"])})
        """,
    )
    evals.pytest("test_it.py", *GRID).expect()
    passed = {
        (meta.get("subject"), meta["params"]["skill"]): meta["summary"]["passed"]
        for meta in evals.metas()
    }
    assert passed == {(None, 0.25): 1, (None, 1.0): 0, ("test_own", 0.25): 0, ("test_own", 1.0): 2}


def test_from_python_the_leader_is_returned_with_the_leaderboard(evals):
    prepare(evals)
    evals.write(
        "script.py",
        """
        from pytest_cefeval import run_experiment

        best = run_experiment("d", params={"skill": [0.25, 1.0]})
        print(best.params, [row["verdict"] for row in best.leaderboard])
        """,
    )
    ran = evals.finish(evals.start("script", env={"PYTHONPATH": "."})).expect()
    assert ran.out == "{'skill': 1.0} [None, 'worse']\n"


def test_a_parameter_with_no_value_is_refused(evals):
    prepare(evals)
    assert "param is KEY=VALUE" in evals.run("--cef-param", "skill").expect(4).err
    evals.assert_untouched()


def test_latest_stands_for_all_the_variants_in_a_gate(evals):
    prepare(evals)
    evals.run(*GRID).expect()
    judged = evals.cefeval("compare", "latest", "--fail-under", "0.9").expect(1).out
    assert "d (skill=0.25): accuracy 0.250 is under 0.9" in judged
