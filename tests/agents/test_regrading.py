"""Grading stored work again, by `cefeval rescore` or by a resume, with no agent run."""

import pytest

from tests.support.sandbox import wait_until
from tests.support.suites import COMMIT, suite_toml, write_project

TASK = """
import os, time
from tests.support.suites import TidyTask

class Task(TidyTask):
    metric_names = ["commits", "clean", "note"]

    def grade(self, fixture, prepared):
        if os.path.exists("out/down"):
            raise ConnectionError("the grader is down")
        if os.path.exists("out/slow"):
            os.remove("out/slow")
            time.sleep(60)
        note = (prepared.repo / "notes/link").read_text()
        return super().grade(fixture, prepared) | {"note": note}
"""
PAY = """echo >> $2/calls; echo '{"costUsd": 0.25}' > $CEFEVAL_USAGE_FILE"""
WORK = f"{PAY}; {COMMIT}; mkdir notes; printf left > notes/a; ln -s a notes/link"
RUN = ("--cef-suite", "s", "--cef-experiment", "first")


def write(sandbox, script=WORK):
    write_project(sandbox, script)
    sandbox.write("notes.py", TASK)
    config = sandbox.root / "pyproject.toml"
    config.write_text(config.read_text().replace("tests.support.suites:TidyTask", "notes:Task"))


def calls(sandbox):
    return (sandbox.root / "out/calls").read_text().count("\n")


def test_rescore_grades_commits_and_loose_files_by_todays_task_and_weights(sandbox):
    write(sandbox)
    sandbox.pytest(*RUN).expect()
    sandbox.write("notes.py", TASK.replace('"note": note', '"note": note.upper()'))
    sandbox.write("suites/s.toml", suite_toml("commits = 1", '[expected]\nnote = "LEFT"'))
    sandbox.cefeval("rescore", "first", "--experiment", "second").expect()
    [before], [after] = (sandbox.records(name).values() for name in ("first", "second"))
    assert (before["cell"]["composite"], before["cell"]["note"]) == (0, "left")
    assert (after["cell"]["composite"], after["cell"]["note"], after["pass"]) == (1, "LEFT", True)
    assert [meta["summary"].get("paidCost") or 0 for meta in sandbox.metas()] == [0.25, 0]
    assert calls(sandbox) == 1
    assert "+left" in next(sandbox.root.glob(".cefeval/**/second/**/git-diff.patch")).read_text()


def test_work_on_a_fixture_that_has_changed_is_a_fault_and_not_a_miss(sandbox):
    write(sandbox)
    sandbox.pytest(*RUN).expect()
    sandbox.write("fixtures/one/dirty.patch", "")
    sandbox.cefeval("rescore", "first", "--experiment", "second")
    [record] = sandbox.records("second").values()
    assert record["fault"] == "prepare no longer gives the repo that the agent started from"


def test_a_resume_redoes_a_graders_fault_without_the_agent(sandbox):
    write(sandbox)
    down = sandbox.write("out/down", "")
    assert "the grader is down" in sandbox.pytest(*RUN).out
    down.unlink()
    sandbox.pytest(*RUN).expect()
    [record] = sandbox.records().values()
    assert (record.get("fault"), record["cell"]["status"], record["cell"]["note"]) == (
        None,
        "ok",
        "left",
    )
    assert (calls(sandbox), sandbox.metas()[0]["summary"]["paidCost"]) == (1, 0.25)


@pytest.mark.parametrize("code", [0, 3])
def test_a_kill_during_grading_does_not_cost_the_agents_run(sandbox, code):
    write(sandbox, f"{WORK}; touch $2/slow; exit {code}")
    process = sandbox.start("pytest", *RUN)
    wait_until(lambda: list(sandbox.root.glob(".cefeval/**/stdout.txt")))
    wait_until(lambda: not (sandbox.root / "out/slow").exists())
    sandbox.kill(process)
    sandbox.write("notes.py", TASK)
    sandbox.pytest(*RUN).expect()
    assert (calls(sandbox), sandbox.metas()[0]["summary"]["paidCost"]) == (1, 0.25)


def test_a_resume_is_refused_once_the_tasks_code_has_changed(sandbox):
    write(sandbox)
    sandbox.pytest(*RUN).expect()
    sandbox.write("notes.py", TASK.replace('"note": note', '"note": note.upper()'))
    assert "cannot resume first: notes.py changed" in sandbox.pytest(*RUN).expect(4).text
    sandbox.pytest(*RUN, "--cef-allow-changes").expect()
    assert (sandbox.metas()[0]["mixed"], calls(sandbox)) == (True, 1)


@pytest.mark.parametrize("setting", ["", "sandbox = false"])
def test_a_resume_is_refused_once_the_agents_script_has_changed_but_not_its_log(sandbox, setting):
    write_project(sandbox, "SCRIPT", setting)
    config = sandbox.root / "pyproject.toml"
    words = '"{root}/agent.sh", "{root}/out/log"'
    config.write_text(config.read_text().replace('"-c", "SCRIPT"', words))
    log = sandbox.write("out/log", "")
    sandbox.write("agent.sh", f"echo ran >> $1; {COMMIT}")
    for _ in range(2):
        sandbox.pytest(*RUN).expect()
    assert log.read_text() == "ran\n"
    sandbox.write("agent.sh", "true")
    assert "cannot resume first: agent.sh changed" in sandbox.pytest(*RUN).expect(4).text


def test_a_resume_is_refused_once_the_agent_has_been_updated(sandbox, tmp_path):
    write_project(sandbox, agent="codex", thinking=None)
    answer = '{"models": [{"slug": "m", "supported_reasoning_levels": []}]}'
    program = sandbox.write("../bin/codex", f"#!/bin/sh\necho '{answer}'\n")
    program.chmod(0o755)
    sandbox.env["PATH"] = f"{program.parent}:{sandbox.env['PATH']}"
    sandbox.pytest(*RUN).expect()
    program.write_text(program.read_text().replace('{"models"', '{"version": 2, "models"'))
    assert "the version of codex changed" in sandbox.pytest(*RUN).expect(4).text
