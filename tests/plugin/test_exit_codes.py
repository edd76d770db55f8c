"""A bad score never fails the build; a gate, an ordinary test or bad input does."""

import pytest

from tests.support.evals import case, cases, in_one_process_and_under_xdist


@in_one_process_and_under_xdist
@pytest.mark.parametrize(("body", "code"), [("assert True", 0), ("assert False", 1)])
def test_only_an_ordinary_failure_fails_the_build(evals, workers, body, code):
    evals.dataset(cases(3, miss=True))
    evals.write("tests/test_it.py", f"def test_it():\n    {body}\n")
    assert "3 missed" in evals.run("tests", *workers).expect(code).out


def write_slow_test(evals, then):
    evals.write("z_test.py", f"import os, time\ndef test_it():\n    time.sleep(0.5)\n    {then}\n")


@in_one_process_and_under_xdist
def test_ordinary_tests_run_first(evals, workers):
    evals.dataset(cases(2))
    write_slow_test(evals, "assert not open('calls.log').read()")
    assert "3 passed" in evals.pytest("datasets/d.jsonl", "z_test.py", *workers).expect().out


@in_one_process_and_under_xdist
@pytest.mark.parametrize(("stop", "code"), [("-x", 1), ("--sw", 2)])
def test_an_ordinary_failure_that_stops_the_run_spends_nothing(evals, workers, stop, code):
    evals.dataset(cases(2))
    write_slow_test(evals, "assert False")
    evals.run(stop, "z_test.py", *workers).expect(code)
    assert (evals.calls(), evals.metas()) == ([], [])


@pytest.mark.parametrize(
    ("then", "code", "calls"), [("os._exit(1)", 1, 2), ("raise KeyboardInterrupt", 2, 0)]
)
def test_workers_do_not_wait_for_an_ordinary_test_that_never_ends(evals, then, code, calls):
    evals.dataset(cases(2))
    write_slow_test(evals, then)
    evals.run("z_test.py", "-n", "2").expect(code)
    assert len(evals.calls()) == calls


def test_any_dist_mode_will_do_if_no_eval_runs(evals):
    write_slow_test(evals, "pass")
    args = ("--cef-concurrency=2", "-n2", "--dist=loadfile")
    assert "1 passed" in evals.pytest(*args).expect().out


@in_one_process_and_under_xdist
@pytest.mark.parametrize("stop", ["-x", "--sw"])
def test_x_stops_new_runs_even_while_pytest_waits_for_an_earlier_one(evals, workers, stop):
    slow = case("slow", wait_for_starts=2, sleep=1.5)
    evals.dataset([slow, case("wrong", miss=True, wait_for_starts=2), *cases(20)])
    out = evals.run(stop, "--cef-concurrency", "2", *workers).expect().out
    assert sorted(evals.calls()) == sorted(evals.records()) == ["slow.1", "wrong.1"]
    assert evals.meta()["status"] == "partial"
    assert "resume with: pytest" in out


def test_x_under_xdist_leaves_no_ordinary_test_unrun(evals):
    evals.dataset(cases(1, miss=True))
    evals.write(
        "test_it.py",
        """
        import time, pytest

        @pytest.mark.xdist_group("one")
        @pytest.mark.parametrize("n", range(3))
        def test_it(n):
            time.sleep(0.2)
        """,
    )
    assert "3 passed, 1 missed" in evals.run("-x", "-n", "2", "test_it.py").expect().out


def test_a_loud_line_says_when_every_run_errored(evals):
    evals.dataset(cases(2, do="divide_by_zero"))
    assert "EVERY RUN" in evals.run().expect().out.upper()


@in_one_process_and_under_xdist
def test_every_problem_is_reported_at_once_and_nothing_is_written(evals, workers):
    evals.configure("concurency = 2", 'target = "app:missing"')
    evals.write(
        "datasets/d.jsonl",
        """
        {"id": "a", "input": {}, "expect": {}}
        {"id": "b", "input": {}, "expected": {"n": {"$gt": 1}}}
        {"id": "B", "input": {}}
        {"id": "../c", "input": {}}
        {"id":
        """,
    )
    finished = evals.run("--cef-dataset", "dd", "--cef-repeats", "0", *workers).expect(4)
    places = [f"d.jsonl:{line}" for line in range(1, 6)] + ["pyproject.toml:2", "pyproject.toml:4"]
    for wanted in [*places, "did you mean 'concurrency'", "no dataset 'dd'", "repeats must be"]:
        assert wanted in finished.err
    assert "Traceback" not in finished.text
    evals.assert_untouched()


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--cef-experiment", "a/b"], "not safe as a key"),
        (["--cef-shard", "1/2"], "needs the id"),
        (["--cef-shard", "3/2", "--cef-experiment", "e"], "I from 1 to N"),
        (["--cef-fail-under", "90"], "from 0 to 1"),
        (["--cef-baseline", "nope"], "neither a file nor an experiment"),
        (["--cef-workflow", "fw"], "no workflow 'fw'"),
        (["--cef-target", "app:HERE"], "must be a function"),
        (["--cef-target", "os:getcwd"], "must be a function"),
        (["--cef-store", "app.py"], "is a file"),
        (["--cef-store", "app.py/below"], "app.py/below"),
        (["--cef-dataset-version", "3"], "no dataset"),
        (["-n", "2", "--dist", "worksteal"], "cannot keep"),
        (["datasets/d.jsonl::nope"], "not found"),
    ],
)
def test_a_bad_option_exits_4(evals, args, message):
    evals.dataset(cases(1))
    finished = evals.run(*args).expect(4)
    assert message in finished.err
    assert "Traceback" not in finished.text
    evals.assert_untouched()


def test_broken_toml_names_its_line(evals):
    evals.configure("store = ")
    assert "pyproject.toml:2" in evals.cefeval("validate").expect(4).text
    assert "line 2" in evals.run().expect(4).err


@in_one_process_and_under_xdist
@pytest.mark.parametrize(("rate", "code"), [("0.5", 0), ("0.51", 1)])
def test_fail_under(evals, workers, rate, code):
    evals.dataset([case("a"), case("b", miss=True)])
    out = evals.run("--cef-fail-under", rate, *workers).expect(code).out
    assert ("GATE FAILED" in out) == bool(code)


def test_a_gate_with_nothing_to_judge_fails_and_says_why(evals):
    evals.dataset(cases(2))
    assert "no baseline" in evals.run("--cef-fail-on-regression").expect(1).out
    assert "partial" in evals.run("--cef-fail-under=0", "-k", "c00").expect(1).out


def test_a_regression_against_each_kind_of_baseline(evals, tmp_path):
    evals.write("worse.py", "def run(input):\n    return {'n': 0}\n")
    evals.dataset(cases(8))
    evals.run("--cef-experiment", "good").expect()
    evals.run("-k", "c00").expect()
    worse = ("--cef-target", "worse:run", "--cef-fail-on-regression")
    assert "worse than good" in evals.run(*worse, "--cef-baseline", "latest").expect(1).out
    evals.write("good.json", evals.cefeval("export", "good").expect().out)
    elsewhere = (f"--cef-store={tmp_path / 'empty'}", "--cef-baseline=good.json")
    assert "worse than good" in evals.run(*worse, *elsewhere).expect(1).out
    evals.cefeval("baseline", "d", "good").expect()
    assert "worse than good" in evals.run(*worse).expect(1).out
    evals.run("--cef-fail-on-regression").expect()


def test_reports_are_copied_and_added_to_the_step_summary(evals):
    evals.dataset(cases(1))
    args = ("--cef-html=out/r.html", "--cef-markdown=out/r.md", "--cef-experiment=e")
    evals.run(*args, env={"GITHUB_STEP_SUMMARY": "step.md"}).expect()
    stored = evals.root / ".cefeval/workflows/wf/experiments/e"
    assert (evals.root / "out/r.html").read_bytes() == (stored / "report.html").read_bytes()
    assert (evals.root / "out/r.md").read_bytes() == (stored / "report.md").read_bytes()
    assert (stored / "report.md").read_text() in (evals.root / "step.md").read_text()


def test_a_baseline_is_not_taken_for_one_with_a_longer_id(evals):
    evals.dataset(cases(1))
    evals.run("--cef-experiment", "v1.2").expect()
    assert "baseline 'v1' is neither" in evals.run("--cef-baseline", "v1").expect(4).err
