"""One cell: its outcome, retries, cost and record."""

import json
import sys
import threading
import time

import pytest

from pytest_cefeval.agents import cell
from pytest_cefeval.agents.tasks import PreparedRun
from pytest_cefeval.results.keys import RunId
from pytest_cefeval.results.records import RunRecord
from pytest_cefeval.runner.run import CutShort, Parent, Run
from tests.support.sandbox import wait_until
from tests.support.suites import COMMIT, TidyTask, suite_toml

COLUMNS = (
    "runId cellId fixture model provider thinking rep status attempts contended wallS modelTimeS "
    "ttftS assistantTurns subagents tokensInput tokensOutput tokensCacheRead tokensCacheWrite "
    "costUsd priced composite errorMessage contestant agent sandbox commits clean"
)
PRICED = {"models": {"p/m": {"input-price": 2.0, "output-price": 10.0, "cache-read-price": 0.5}}}
USE = """echo '{"tokensInput": 1000, "tokensOutput": 100, "tokensCacheRead": 2000}' \
> "$CEFEVAL_USAGE_FILE"; """
COST_OF_USE = 0.004


def test_a_clean_run_is_graded_and_kept(bench):
    record = bench.run(f"echo out; echo err >&2; {COMMIT}; touch left")
    assert (record.status, record.passed, record.fault) == ("completed", None, None)
    assert " ".join(record.cell) == COLUMNS
    assert record.cell["cellId"] == "one__p-m__low__r1"
    assert (record.cell["ttftS"], record.cell["subagents"]) == (-1, -1)
    assert record.output["metrics"] == {"commits": 1, "clean": False}
    assert [line.split(" ", 1)[1] for line in record.output["commits"]] == ["feat: the work"]
    kept = bench.artifacts
    assert (kept["stdout.txt"], kept["stderr.txt"]) == ("out\n", "err\n")
    assert "feat: the work" in kept["git-log.txt"]
    assert "?? left" in kept["git-status.txt"]
    assert "+two" in kept["git-diff.patch"]
    assert RunRecord.decode(record.encode()).cell == record.cell


@pytest.mark.parametrize(
    ("ending", "status", "said"),
    [
        ("echo boom >&2; exit 3", "error", "exited with code 3: boom"),
        ("echo 'File x.py, line 429' >&2; exit 1", "error", "line 429"),
        ("kill -9 $$", "error", "killed by signal 9"),
        ("trap 'exit 0' TERM; sleep 60 & wait", "timeout", "timed out after 1 s"),
    ],
)
def test_perfect_work_scores_zero_without_a_clean_end(bench, ending, status, said):
    record = bench.run(f"{COMMIT}; {ending}", timeout_ms=1000)
    assert (record.cell["status"], record.cell["attempts"]) == (status, 1)
    assert (record.cell["clean"], record.cell["composite"]) == (True, 0)
    assert (record.passed, record.fault) == (False, None)
    assert said in record.error


def test_a_faults_reason_is_the_same_in_every_cell(bench):
    bench.task.grade = lambda _, prepared: (prepared.repo / "answer").read_text()
    assert bench.run().fault.endswith("No such file or directory: '<cell>/work/repo/answer'")


def test_expected_decides_the_verdict(bench):
    suite = suite_toml(tables='[expected]\ncomposite = ">= 0.5"\ncommits = {"$oneOf" = [2, 3]}')
    record = bench.run(suite=suite)
    assert {score.key: score.passed for score in record.scores} == {
        "composite": True,
        "commits": False,
    }
    assert (record.status, record.passed, record.cell["composite"]) == ("completed", False, 1)


def test_rounding_in_a_tasks_own_sum_is_no_miss(bench):
    bench.task.composite = lambda *_: 0.7 + 0.1
    record = bench.run(suite=suite_toml(tables='[expected]\ncomposite = ">= 0.8"'))
    assert (record.passed, record.cell["composite"]) == (True, 0.8)


def test_an_unpriced_model_is_not_free(bench):
    record = bench.run(USE + COMMIT)
    assert (record.metrics.tokens, record.metrics.cost, record.cell["priced"]) == (
        3100,
        None,
        False,
    )


@pytest.mark.parametrize("script", ["true", """echo '{"subagents": 1}' > $CEFEVAL_USAGE_FILE"""])
def test_a_priced_model_that_reports_no_tokens_is_not_free(bench, script):
    assert bench.run(script, agent=PRICED).metrics.cost is None


def test_a_cell_lost_with_its_process_has_a_row_and_is_a_fault(bench):
    record = bench.load().failure(Run(RunId("one__p-m__low", 1)), "died")
    assert (record.fault, record.cell["model"], record.metrics.cost) == ("died", "p/m", None)


def test_a_malformed_usage_file_is_reported(bench):
    record = bench.run("""echo '{"tokens": 5}' > "$CEFEVAL_USAGE_FILE" """)
    assert "$CEFEVAL_USAGE_FILE: tokens" in record.fault


@pytest.mark.parametrize("refusal", ["echo 'HTTP 429' >&2; exit 1", "exit 75"])
def test_a_transient_error_is_retried_in_a_fresh_repo_and_paid_for(bench, refusal):
    first = f"touch $OUT/tried litter; {COMMIT}; {refusal}"
    script = f"{USE} if [ -e $OUT/tried ]; then ls; {COMMIT}; else {first}; fi"
    record = bench.run(script, agent=PRICED)
    assert (record.cell["status"], record.cell["attempts"], record.cell["commits"]) == ("ok", 2, 1)
    assert bench.artifacts["stdout.txt"] == "a.txt\n"
    assert "litter" in bench.artifacts["try1/git-log.txt"]
    assert record.metrics.cost == record.cell["costUsd"] == pytest.approx(2 * COST_OF_USE)
    assert record.cell["tokensInput"] == 2000


def test_back_off_grows_and_is_not_timed(bench):
    waits = []

    class Patient(threading.Event):
        def wait(self, seconds):
            waits.append(seconds)
            return super().wait(seconds)

    bench.experiment = Parent(store=bench.artifacts, cancelled=Patient())
    started = time.monotonic()
    record = bench.run("echo overloaded; exit 1", suite=suite_toml(backoffS=0.1, retries=2))
    assert (record.cell["status"], record.cell["attempts"]) == ("error", 3)
    assert 0.1 <= waits[0] < 0.3 <= waits[1]
    assert record.cell["wallS"] <= time.monotonic() - started - sum(waits)


@pytest.mark.parametrize("rest", ["sleep 60", "exit 75"], ids=["working", "backing off"])
def test_a_stopped_cell_is_cut_short_with_its_cost(bench, rest):
    def stop():
        wait_until((bench.out / "started").exists)
        bench.experiment.cancelled.set()

    threading.Thread(target=stop).start()
    with pytest.raises(CutShort) as cut:
        bench.run(f"{USE} touch $OUT/started; {rest}", agent=PRICED, suite=suite_toml(backoffS=60))
    assert cut.value.record.metrics.cost == pytest.approx(COST_OF_USE)
    assert cut.value.record.cell["composite"] == 0


@pytest.mark.parametrize(
    ("method", "replacement", "said", "cost"),
    [
        ("prepare", lambda *_: 1 / 0, "prepare raised ZeroDivisionError", 0),
        ("prepare", lambda *_: PreparedRun("/", "x"), "inside the workdir", 0),
        ("grade", lambda *_: sys.exit(2), "grade raised SystemExit", COST_OF_USE),
        ("grade", lambda *_: {"clean": float("nan")}, "metric 'clean' is nan", COST_OF_USE),
        ("grade", lambda *_: {"claen": True}, "weight 'clean' names no metric", COST_OF_USE),
        ("composite", lambda *_: None, "the composite is None", COST_OF_USE),
    ],
)
def test_a_fault_of_the_task_is_not_the_agents(bench, method, replacement, said, cost):
    setattr(bench.task, method, replacement)
    record = bench.run(USE + COMMIT, agent=PRICED)
    assert said in record.fault
    assert (record.cell["status"], record.passed, record.cell["composite"]) == ("error", False, 0)
    assert record.awaits_scoring == (method != "prepare")
    assert record.metrics.cost == pytest.approx(cost)
    assert "Traceback" in bench.artifacts["fault.txt"]


def test_a_grader_that_overruns_is_a_fault_that_keeps_the_cost(bench, monkeypatch):
    monkeypatch.setattr(cell, "TASK_TIMEOUT_S", 0)
    released = threading.Event()
    bench.task.metric_names = ["commits", "clean"]
    bench.task.grade = lambda *_: released.wait()
    record = bench.run(USE + COMMIT, agent=PRICED, timeout_ms=3000)
    released.set()
    assert record.fault == "grade did not end within 3 s"
    assert record.metrics.cost == pytest.approx(COST_OF_USE)


@pytest.mark.parametrize("damage", ["rm -rf .git", "rm -rf .git/objects/pack", 'rm -rf "$PWD"'])
def test_a_wrecked_repo_is_the_agents_failure(bench, damage):
    record = bench.run(damage)
    assert (record.status, record.fault, record.cell["composite"]) == ("failed", None, 0)
    assert record.error.startswith("the agent ")


def test_async_tasks_work(bench):
    def made_async(name):
        async def method(self, *args):
            return getattr(TidyTask, name)(self, *args)

        return method

    names = ("fixtures", "prepare", "prompt", "grade", "composite")
    bench.task = type("Async", (TidyTask,), {n: made_async(n) for n in names})(bench.task.folder)
    assert bench.run().cell["composite"] == 1


def test_a_metric_cannot_overwrite_a_fixed_column(bench):
    bench.task.grade = lambda *_: {"clean": True, "status": "fine"}
    row = bench.run().cell
    assert (row["status"], row["task.status"]) == ("ok", "fine")


def test_the_prompt_is_substituted_once_and_stays_text(bench):
    bench.task.text = "-x {model} {root} $(touch pwned) `id` \\1 'é\"\n{prompt}"
    show = "import json, sys; print(json.dumps([sys.argv[1:], sys.stdin.read()]))"
    bench.run(agent={"command": ["{python}", "-c", show, "{model}:{thinking}", "{prompt}", "{x}"]})
    printed = json.loads(bench.artifacts["stdout.txt"])
    assert printed == [["p/m:low", bench.task.text, "{x}"], ""]


def test_without_a_placeholder_the_prompt_goes_to_stdin(bench):
    bench.task.text = "long " * 100_000
    bench.run("wc -c")
    assert int(bench.artifacts["stdout.txt"]) == 500_000
