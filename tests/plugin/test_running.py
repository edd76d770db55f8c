"""Concurrency, misbehaving targets, printing, and what ends up in the store."""

import json

import pytest

from tests.support.evals import case, cases, in_one_process_and_under_xdist
from tests.support.junit import valid_junit

sync_and_async = pytest.mark.parametrize("target", ["app:run", "app:run_async"])


def test_the_store_holds_the_documented_keys_and_record(evals):
    evals.dataset([case("a", cost=0.5, tokens=7), case("b", miss=True)])
    out = evals.run("--cef-experiment", "e", "--cef-json", "out/e.json").expect().out
    assert "1 passed, 1 missed" in out
    store = evals.root / ".cefeval"
    assert str(store) in out
    keys = {str(p.relative_to(store / "workflows/wf")) for p in store.glob("w*/**/*.*")}
    reports = ["meta.json", "junit.xml", "report.html", "report.md", "results.csv"]
    own = [*reports, "code.json", "attempts/a1.json", "runs/a.1.json", "runs/b.1.json"]
    shared = ["header.json", "cases/a/r1.json", "cases/b/r1.json", "versions/v1.json"]
    assert keys == {f"experiments/e/{k}" for k in own} | {f"datasets/d/{k}" for k in shared}
    record = evals.records()["a.1"]
    assert (record["context"], record["caseRev"], record["pass"]) == ("eval-e-a-1-a1", 1, True)
    assert (record["metrics"]["cost"], record["metrics"]["tokens"]) == (0.5, 7)
    assert json.loads((evals.root / "out/e.json").read_text())["experiments"] == [evals.meta()]


@sync_and_async
@pytest.mark.parametrize("workers", [(), ("-n", "4")], ids=["one-process", "xdist"])
def test_concurrency_is_exact_across_datasets_and_workers(evals, target, workers):
    # No run ends before six have started, so fewer slots would hang.
    evals.dataset(cases(9, wait_for_starts=6, sleep=0.02), "d")
    evals.dataset(cases(15, wait_for_starts=6, sleep=0.02), "e")
    evals.pytest("--cef-dataset", "--cef-target", target, "--cef-concurrency=6", *workers).expect()
    assert (evals.most_in_flight(), len(evals.calls())) == (6, 24)
    assert sorted((m["status"], m["attempt"], m["summary"]["runs"]) for m in evals.metas()) == [
        ("completed", 1, 9),
        ("completed", 1, 15),
    ]


def test_more_workers_than_slots_do_not_raise_the_concurrency(evals):
    evals.dataset(cases(8, sleep=0.05))
    evals.run("-n", "3", "--cef-concurrency", "1").expect()
    assert evals.most_in_flight() == 1


def test_a_slow_run_does_not_stall_the_others(evals):
    evals.dataset([case("slow", wait_for_starts=11), *cases(10)])
    evals.run("--cef-concurrency", "2", "--cef-timeout-ms", "30000").expect()
    assert evals.meta()["summary"]["passed"] == 11


@sync_and_async
@pytest.mark.parametrize("concurrency", [1, 3])
def test_a_misbehaving_target_becomes_a_failed_run(evals, target, concurrency):
    evals.configure("interrupt-grace-ms = 0")
    evals.dataset(
        [
            case("raises", do="raise_half_an_emoji"),
            case("exits", do="exit_with_7"),
            case("hangs", sleep=3600),
            case("own-timeout", do="raise_own_timeout"),
            case("paid", do="fail_after_paying"),
            case("fine"),
        ]
    )
    args = ("--cef-target", target, "--cef-concurrency", concurrency, "--cef-timeout-ms", 1500)
    assert "1 passed, 5 missed" in evals.run(*args).expect().out
    records = evals.records()
    assert {run: (each["status"], each["error"]) for run, each in records.items()} == {
        "raises.1": ("failed", "ValueError: no \\ud83d luck"),
        "exits.1": ("failed", "SystemExit: 7"),
        "hangs.1": ("timeout", "timed out after 1500 ms"),
        "own-timeout.1": ("failed", "TimeoutError: upstream"),
        "paid.1": ("failed", "not JSON"),
        "fine.1": ("completed", None),
    }
    assert records["paid.1"]["metrics"]["cost"] == 1


def test_an_async_target_that_blocks_its_loop_does_not_take_the_rest_down(evals):
    evals.configure("interrupt-grace-ms = 0")
    evals.dataset([case("blocks", do="block"), case("after")])
    args = ("--cef-target=app:run_async", "--cef-concurrency=1", "--cef-timeout-ms=1000")
    evals.run(*args).expect()
    assert [each["status"] for each in evals.records().values()] == ["completed", "timeout"]


def test_a_blocked_loop_is_replaced_when_other_runs_were_on_it(evals):
    evals.configure("interrupt-grace-ms = 0")
    blocks = case("blocks", wait_for_starts=2, do="block")
    evals.dataset([blocks, case("beside", sleep=3600), *cases(4)])
    args = ("--cef-target=app:run_async", "--cef-concurrency=2", "--cef-timeout-ms=1000")
    assert "4 passed, 2 missed" in evals.run(*args).expect().out
    assert len(evals.calls()) == 6


def test_async_targets_share_one_loop(evals):
    evals.dataset(cases(6, do="give_the_loop"))
    evals.run("--cef-target", "app:run_async").expect()
    assert len({each["output"]["loop"] for each in evals.records().values()}) == 1


@pytest.mark.parametrize("option", ["--cef-concurrency=1", "--pdb"])
def test_debuggers_get_sync_targets_on_the_main_thread(evals, option):
    evals.dataset(cases(2, do="need_the_main_thread"))
    assert "2 passed" in evals.run(option).expect().out


def test_a_target_cannot_change_the_input_of_a_later_repeat(evals):
    evals.write("grab.py", "def run(input):\n    return {'n': input.pop('n')}\n")
    evals.dataset(cases(1))
    assert "3 passed" in evals.run("--cef-target=grab:run", "--cef-repeats=3").expect().out


@sync_and_async
@in_one_process_and_under_xdist
def test_what_a_run_prints_stays_with_its_case(evals, target, workers):
    evals.dataset([case(f"c{n}", do="be_noisy", sleep=n % 3 / 50, miss=True) for n in range(9)])
    args = ("--cef-target", target, "--junitxml=j.xml", "-o", "junit_logging=all", *workers)
    assert "warnings summary" not in evals.run(*args).expect().out
    for test in valid_junit((evals.root / "j.xml").read_bytes()).iter("testcase"):
        text, own = "".join(test.itertext()), test.get("name")
        for kind in ("out", "err", "log", "warn"):
            assert text.count(f"{kind}-c") == text.count(f"{kind}-{own}") > 0
        assert "raw-" not in text


def test_without_capture_output_is_shown_when_its_case_is_reported(evals):
    evals.dataset([case("a", wait_for_starts=2, sleep=0.1), case("b", do="say")])
    out = evals.run("-s", "-v").expect().out
    assert out.index("d.jsonl::b") < out.index("said")
    assert "\x1b" not in out


@in_one_process_and_under_xdist
def test_junitxml_is_valid_with_real_durations_and_scores(evals, workers):
    evals.dataset(
        [case("slow", sleep=0.2), case("wrong", miss=True, do="give_a_control_character")]
    )
    evals.run("--junitxml=j.xml", *workers).expect()
    xml = valid_junit((evals.root / "j.xml").read_bytes())
    tests = {test.get("name"): test for test in xml.iter("testcase")}
    recorded = evals.records()["slow.1"]["metrics"]["durationMs"] / 1000
    assert float(tests["slow"].get("time")) == pytest.approx(recorded, abs=0.002)
    assert "expected 2" in tests["wrong"].find("failure").get("message")
    properties = {each.get("name"): each.get("value") for each in xml.iter("property")}
    assert properties["datasets/d.jsonl::wrong:score.n"] == "fail"


SERVER = """
import pathlib, pytest

@pytest.fixture(scope="session", autouse=True)
def server():
    up = pathlib.Path(__file__).with_name("up")
    up.touch()
    yield
    up.unlink()
"""


@pytest.mark.parametrize("stop_early", [(), ("-x",)])
def test_session_fixtures_are_up_for_every_run(evals, stop_early):
    evals.write("conftest.py", SERVER)
    check = "need_the_server"
    first = case("first", miss=True, do=check, wait_for_starts=4)
    evals.dataset([first, *cases(3, sleep=0.3, do=check)])
    evals.run(*stop_early).expect()
    assert [each["status"] for each in evals.records().values()] == ["completed"] * 4


def test_nothing_is_called_if_a_session_fixture_fails(evals):
    evals.write("conftest.py", SERVER.replace("up.touch()", "raise OSError('port in use')"))
    evals.dataset(cases(2))
    assert "port in use" in evals.run().expect(1).out
    assert evals.calls() == []


def test_setup_only_calls_nothing(evals):
    evals.dataset(cases(2))
    evals.run("--setup-only").expect()
    assert evals.calls() == []


@pytest.mark.parametrize("workers", [1, 2])
def test_a_target_that_kills_its_worker_is_called_twice_and_the_rest_complete(evals, workers):
    evals.dataset([*cases(6, sleep=0.05), case("killer", do="exit_the_process"), case("z")])
    evals.run("-n", workers, "--junitxml=j.xml").expect()
    assert evals.calls().count("killer.1") == 2
    contexts = [context for event, _, context in evals.events() if event == "start"]
    assert len(contexts) == len(set(contexts))
    summary = evals.meta()["summary"]
    assert (evals.meta()["status"], summary["passed"], summary["errors"]) == ("completed", 7, 1)
    assert "process died" in evals.records()["killer.1"]["error"]
    assert len(list(valid_junit((evals.root / "j.xml").read_bytes()).iter("testcase"))) == 8


def test_resuming_gets_past_a_target_that_kills_the_whole_process(evals):
    evals.dataset([case("killer", do="kill_the_process"), *cases(6)])
    codes = []
    while 0 not in codes and len(codes) < 6:
        codes.append(evals.run("--cef-experiment", "e").code)
    assert codes == [-9, -9, -9, 0]
    assert (evals.meta()["summary"]["passed"], evals.meta()["summary"]["faults"]) == (6, 1)


@in_one_process_and_under_xdist
def test_a_dataset_elsewhere_runs_with_the_projects_own_config_and_fixtures(evals, workers):
    evals.dataset([case("a", do="need_the_variable")], "../../elsewhere/d")
    evals.write("pytest.ini", "[pytest]\naddopts = --cef-repeats=2\n")
    evals.write(
        "conftest.py",
        """
        import os, pytest

        @pytest.fixture(scope="session", autouse=True)
        def up():
            os.environ["UP"] = "yes"
        """,
    )
    args = ("--cef-dataset", "../elsewhere/d.jsonl", *workers)
    assert "2 passed" in evals.pytest(*args).expect().out
    assert not (evals.root.parent / ".pytest_cache").exists()


def test_it_needs_none_of_pytests_optional_plugins(evals):
    evals.dataset([case("a", do="say", miss=True)])
    names = ("debugging", "capture", "junitxml", "cacheprovider", "logging", "warnings")
    assert "1 missed" in evals.run(*(f"-pno:{name}" for name in names)).expect().out


@pytest.mark.parametrize("when", ["setup", "call", "teardown"])
def test_an_item_is_counted_once_whenever_its_worker_dies(evals, when):
    evals.dataset([case("a", miss=True), case("b")])
    evals.write(
        "conftest.py",
        f"""
        import os, pytest

        @pytest.hookimpl(wrapper=True)
        def pytest_runtest_logreport(report):
            yield
            if report.when == "{when}" and "PYTEST_XDIST_WORKER" in os.environ:
                if not os.path.exists("died"):
                    open("died", "w")
                    os._exit(9)
        """,
    )
    assert "1 passed, 1 missed" in evals.run("-n", "1", "--junitxml=j.xml").expect().out
    assert len(list(valid_junit((evals.root / "j.xml").read_bytes()).iter("testcase"))) == 2


def test_junitxml_says_what_a_reader_must_know(evals):
    evals.dataset(cases(2))
    evals.run("--junitxml=j.xml", "-k", "c00").expect()
    assert "This experiment is partial" in (evals.root / "j.xml").read_text()
