"""Evals as test functions, and beside other plugins."""

import pytest

from tests.support.evals import case, cases, in_one_process_and_under_xdist

HEAD = """
import asyncio, os, time
import pytest
from pytest_cefeval import Outcome, matches

pytestmark = pytest.mark.cef_dataset("d")
"""
TWO_ASSERTING = """
def test_small(cef_run):
    assert cef_run.output == matches({"n": "< 5"})

def test_not_b(cef_run):
    assert cef_run.case.id != "b"
"""
BODY = """
def test_body(cef_case, tmp_path):
    open("bodies.log", "a").write(cef_case.id + " ")
    if cef_case.id == "skips":
        pytest.skip("no key")
    if cef_case.id != "silent":
        cef_case.check(Outcome({"n": cef_case.input["n"]}, cost=0.5))
    assert cef_case.id != "raises"
"""


def write_tests(evals, *parts):
    evals.write("tests/test_it.py", "\n".join([HEAD, *parts]))


def verdicts(record):
    return {score["key"]: score["pass"] for score in record["scores"]}


def test_plain_pytest_skips_evals_and_says_how_to_run_them(evals):
    evals.dataset(cases(2))
    write_tests(evals, TWO_ASSERTING, BODY)
    for args in ((), ("tests",), ("-n", "2")):
        out = evals.pytest("-rs", *args).expect().out
        assert "6 skipped" in out
        assert "--cef-dataset d" in out
    evals.assert_untouched()


def test_a_broken_dataset_matters_only_to_those_who_ask_for_it(evals):
    evals.write("datasets/d.jsonl", "{")
    write_tests(evals, TWO_ASSERTING)
    assert "2 skipped" in evals.pytest().expect().out
    assert "d.jsonl:1" in evals.pytest("tests/test_it.py").expect(4).err


@in_one_process_and_under_xdist
@pytest.mark.parametrize("args", [("--cef-dataset", "d"), ("tests/test_it.py",)])
def test_functions_share_runs_and_each_adds_a_score(evals, workers, args):
    evals.dataset([case("a"), case("b"), case("c", n=9), case("broken", do="divide_by_zero")])
    write_tests(evals, TWO_ASSERTING)
    evals.pytest(*args, *workers).expect()
    assert sorted(evals.calls()) == ["a.1", "b.1", "broken.1", "c.1"]
    records = evals.records()
    assert verdicts(records["a.1"]) == {"n": True, "test_small": True, "test_not_b": True}
    assert verdicts(records["b.1"]) == {"n": True, "test_small": True, "test_not_b": False}
    assert verdicts(records["broken.1"]) == {}
    (reason,) = [s["reason"] for s in records["c.1"]["scores"] if s["key"] == "test_small"]
    assert 'n: expected "< 5", got 9' in reason
    assert (evals.meta()["summary"]["passed"], evals.meta()["summary"]["failed"]) == (1, 3)


def test_runs_for_functions_are_concurrent_and_their_session_fixtures_are_up(evals):
    evals.dataset(cases(4, wait_for_starts=4, do="need_the_server"))
    write_tests(evals, "def test_first(cef_run):\n    assert cef_run.passed")
    evals.write(
        "tests/test_later.py",
        HEAD
        + '@pytest.fixture(scope="session")\n'
        + "def server():\n    open('up', 'w')\n    yield\n    os.remove('up')\n"
        + "def test_later(cef_run, server):\n    assert cef_run.passed\n",
    )
    assert "12 passed" in evals.run().expect().out


@in_one_process_and_under_xdist
def test_a_body_is_the_workflow_and_needs_no_target(evals, workers):
    evals.configure(workflow="")
    names = ["passes", "raises", "silent", "skips"]
    evals.dataset([*map(case, names), case("wrong", miss=True)])
    write_tests(evals, BODY)
    out = evals.run(*workers).expect().out
    assert "1 passed, 1 skipped" in out
    assert "3 missed" in out
    records = evals.records()
    assert {run: (each["status"], each["pass"]) for run, each in records.items()} == {
        "passes.1": ("completed", True),
        "wrong.1": ("completed", False),
        "raises.1": ("failed", False),
        "silent.1": ("failed", False),
    }
    assert "never called" in records["silent.1"]["error"]
    assert "test_it.py:" in records["raises.1"]["error"]
    assert (records["raises.1"]["output"], records["raises.1"]["metrics"]["cost"]) == (
        {"n": 1},
        0.5,
    )


def test_each_body_has_its_own_experiment_and_a_resume_does_not_run_it_again(evals):
    evals.dataset(cases(2))
    other = """
@pytest.mark.parametrize("model", ["big", "small"])
async def test_other(model, cef_case):
    await asyncio.sleep(0)
    cef_case.check({"n": 1 if model == "big" else 0})
"""
    write_tests(evals, BODY, other)
    for _ in range(2):
        assert "6 passed, 2 missed" in evals.run("--cef-experiment", "e").expect().out
    assert {meta["id"]: meta["summary"]["passRate"] for meta in evals.metas()} == {
        "e.d": 1,
        "e.test_body": 1,
        "e.test_other_big": 1,
        "e.test_other_small": 0,
    }
    assert (evals.root / "bodies.log").read_text() == "c00 c01 "


def test_a_body_that_hangs_times_out(evals):
    evals.dataset(cases(1))
    write_tests(evals, "def test_it(cef_case):\n    time.sleep(3600)")
    evals.pytest("tests/test_it.py", "--cef-timeout-ms", "200").expect()
    assert evals.records()["c00.1"]["status"] == "timeout"


def test_misuse_is_explained(evals):
    evals.dataset(cases(1))
    write_tests(evals, "def test_it():\n    assert False")
    assert "takes either cef_run or cef_case" in evals.pytest("tests/test_it.py").expect(4).err
    evals.write("tests/test_it.py", "def test_it(cef_case):\n    assert False\n")
    assert "cef_case needs a mark" in evals.pytest().expect(1).out


def test_matches_explains_itself_in_an_ordinary_test(evals):
    evals.write(
        "test_it.py",
        """
        from pytest_cefeval import matches

        def test_it():
            assert {"a": 1, "b": {"c": "x"}} == matches({"a": ">= 2", "b.c": "x"})
        """,
    )
    assert 'a: expected ">= 2", got 1' in evals.pytest().expect(1).out


@pytest.mark.parametrize(
    ("plugin", "mark", "fixture"),
    [
        ("pytest_asyncio.plugin", "asyncio", "__import__('pytest_asyncio').fixture"),
        ("anyio.pytest_plugin", "anyio", "pytest.fixture"),
    ],
)
def test_async_bodies_run_on_their_plugins_loop(evals, plugin, mark, fixture):
    evals.dataset([case("a"), case("b", miss=True)])
    tests = f"""
@pytest.fixture
def anyio_backend():
    return "asyncio"

@{fixture}
async def loop():
    return asyncio.get_running_loop()

@pytest.mark.{mark}
async def test_body(cef_case, loop):
    assert loop is asyncio.get_running_loop()
    cef_case.check({{"n": 1}})

@pytest.mark.{mark}
async def test_run(cef_run, loop):
    assert loop is asyncio.get_running_loop()
"""
    write_tests(evals, tests)
    out = evals.run("-p", plugin, "--cef-target", "app:run_async").expect().out
    assert "3 passed, 3 missed" in out
    assert [meta["summary"]["errors"] for meta in evals.metas()] == [0, 0]


def test_pytest_timeout_times_bodies_but_not_the_wait_for_a_run(evals):
    evals.dataset([case("slow", sleep=1.5), case("b")])
    write_tests(evals, "def test_it(cef_run):\n    time.sleep(3600 * (cef_run.id == 'b'))")
    assert "3 passed, 1 missed" in evals.run("-p", "pytest_timeout", "--timeout=1").expect().out
    assert "Timeout" in evals.records()["b.1"]["scores"][-1]["reason"]


def test_a_rerun_never_turns_a_miss_into_a_pass(evals):
    evals.dataset([case("a"), case("b", miss=True)])
    tests = """
seen = set()

def is_second_try(request):
    return request.node.name in seen or seen.add(request.node.name)

def test_run(cef_run, request):
    assert is_second_try(request)

def test_body(cef_case, request):
    cef_case.check(cef_case.expected if is_second_try(request) else {})
"""
    write_tests(evals, tests)
    out = evals.run("-p", "pytest_rerunfailures", "--reruns", "2").expect().out
    assert "1 passed" in out
    assert "5 missed" in out
    assert sorted(evals.calls()) == ["a.1", "b.1"]
    assert [meta["summary"]["passed"] for meta in evals.metas()] == [0, 0]


@in_one_process_and_under_xdist
def test_shuffling_keeps_runs_repeat_major(evals, workers):
    evals.dataset(cases(5))
    write_tests(evals, TWO_ASSERTING)
    # By entry point, since pytest-randomly looks for xdist under that name.
    plugins = {"PYTEST_PLUGINS": "", "PYTEST_ADDOPTS": "-p cefeval -p xdist -p randomly"}
    args = ("--cef-repeats=3", "--cef-concurrency=1", "--randomly-seed=7", *workers)
    evals.run(*args, env=plugins).expect()
    assert [run[-1] for run in evals.calls()] == sorted("123" * 5)


def test_coverage_sees_the_targets_threads(evals):
    evals.write("small.py", "def run(input):\n    return input\n")
    evals.dataset(cases(2))
    out = evals.run("--cef-target=small:run", "-p", "pytest_cov.plugin", "--cov=small").expect().out
    assert "100%" in next(line for line in out.splitlines() if line.startswith("small.py"))


@in_one_process_and_under_xdist
def test_runs_whose_assertions_were_not_reached_do_not_make_a_completed_experiment(evals, workers):
    evals.dataset(cases(6, wait_for_starts=6))
    write_tests(evals, "def test_it(cef_run):\n    assert False")
    args = ("tests/test_it.py", "--cef-experiment=e", "--cef-concurrency=6", *workers)
    out = evals.pytest(*args, "-x", "--cef-fail-under=0.5").expect(1).out
    assert "tests were not reached" in out
    assert "resume with: " in out
    assert evals.meta()["status"] == "partial"
    evals.pytest(*args).expect()
    assert (evals.meta()["status"], evals.meta()["summary"]["failed"]) == ("completed", 6)
    assert len(evals.calls()) == 6


@pytest.mark.parametrize("fixture", ["cef_run", "cef_case"])
def test_a_failed_subtest_is_a_miss(evals, fixture):
    evals.dataset(cases(1))
    check = "cef_case.check({'n': 1})" if fixture == "cef_case" else "pass"
    body = f"    {check}\n    with subtests.test():\n        assert 1 > 2"
    write_tests(evals, f"def test_it({fixture}, subtests):\n{body}")
    assert "assert 1 > 2" in evals.pytest("tests/test_it.py").expect().out
    assert evals.records()["c00.1"]["pass"] is False


def test_any_parameter_can_be_part_of_an_experiments_id(evals):
    evals.dataset(cases(1))
    mark = "@pytest.mark.parametrize('prompt', ['1.5', '1-5', 'Say it. ' * 40, 'Say it. ' * 41])"
    write_tests(evals, f"{mark}\ndef test_it(cef_case, prompt):\n    cef_case.check({{'n': 1}})")
    evals.pytest("tests/test_it.py", "--cef-experiment=e").expect()
    ids = {meta["id"] for meta in evals.metas()}
    assert len(ids) == 4
    assert {"e.test_it_1.5", "e.test_it_1-5"} < ids


def test_a_second_dataset_mark_is_refused_and_not_ignored(evals):
    evals.dataset(cases(1))
    write_tests(evals, "@pytest.mark.cef_dataset('d')\n" * 2 + "def test_it(cef_run):\n    pass")
    assert "takes one cef_dataset mark" in evals.pytest("tests/test_it.py").expect(4).err


def test_a_body_that_asserts_on_a_run_can_catch_warnings(evals):
    evals.dataset(cases(1))
    body = "    with pytest.warns(UserWarning):\n        __import__('warnings').warn('old')"
    write_tests(evals, f"def test_it(cef_run):\n{body}")
    assert "1 passed" in evals.pytest("tests/test_it.py").expect().out


NEEDS_A_SERVICE = """
from pytest_cefeval import Unavailable

def test_checked(cef_run):
    if not os.path.exists("released"):
        raise Unavailable("the checker is down")
"""


def test_an_assertion_that_cannot_be_made_is_a_fault_that_a_resume_redoes(evals):
    evals.dataset([case("a")])
    write_tests(evals, NEEDS_A_SERVICE)
    evals.run("--cef-experiment", "e", "--cef-fail-under", "0").expect(1)
    assert evals.records()["a.1"]["fault"] == "test_checked: the checker is down"
    evals.release()
    evals.run("--cef-experiment", "e", "--cef-fail-under", "1").expect()
    assert verdicts(evals.records()["a.1"]) == {"n": True, "test_checked": True}
    assert len(evals.calls()) == 1


TALKATIVE = """
import logging, warnings

def test_body(cef_case):
    for say in (print, logging.warning, warnings.warn):
        say(f"sent {os.environ['MY_API_KEY']}")
    cef_case.check({"n": 2})
"""


@in_one_process_and_under_xdist
def test_what_a_body_prints_logs_and_warns_loses_its_secrets(evals, workers):
    evals.dataset([case("a")])
    write_tests(evals, TALKATIVE)
    key = "made-up-DUMMYdummy1234567890"
    out = evals.pytest("tests/test_it.py", *workers, env={"MY_API_KEY": key}).expect().text
    assert (out.count("sent [redacted]"), key in out) == (3, False)


def test_a_folder_with_no_evals_is_not_imported(evals):
    evals.dataset([case("a")])
    evals.write("checks/browser/conftest.py", "import not_installed")
    evals.write("checks/browser/test_page.py", "def test_page(): pass")
    evals.write("checks/deep/er/test_it.py", HEAD + TWO_ASSERTING)
    evals.run().expect()
    assert verdicts(evals.records()["a.1"]) == {"n": True, "test_small": True, "test_not_b": True}
