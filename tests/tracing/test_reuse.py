"""No call is paid for twice: on request, after a kill, and when scoring again."""

import itertools
import threading

import pytest

from tests.support.provider import COST, answer, chat, refusal
from tests.support.sandbox import wait_until


@pytest.mark.parametrize("name", ["first", "latest"])
def test_editing_the_last_step_pays_for_that_step_alone(project, name):
    project.run("pipeline")
    project.take_prompts()
    reports = ("--cef-markdown=report.md", "--cef-html=report.html")
    ran = project.run(
        "pipeline", f"--cef-reuse={name}", *reports, experiment="second", LAST_STEP="Shorten"
    )
    assert project.take_prompts() == [f"Shorten: billing Ticket {n}" for n in range(3)]
    summary = project.summary("second")
    assert [summary["totalCost"], summary["paidCost"]] == pytest.approx([6 * COST, 3 * COST])
    for text in (ran.out, *((project.root / f"report.{k}").read_text() for k in ("md", "html"))):
        assert "Reused 3 model calls from first" in text
    assert "Reused 3" in next(project.root.glob(".cefeval/**/second/junit.xml")).read_text()


def test_each_repeat_gets_its_own_reply_and_only_on_request(project):
    numbers = itertools.count()
    project.script(lambda request: chat(request.json, text=f"reply {next(numbers)}"))
    project.write_cases(1)
    project.run("run", "--cef-repeats=2")
    project.run("run", "--cef-repeats=3", "--cef-reuse=first", experiment="second")
    project.run("run", experiment="third")
    first, second, third = (
        [record["output"]["output"] for record in project.records(each).values()]
        for each in ("first", "second", "third")
    )
    assert (second, third) == ([*first, "reply 2"], ["reply 3"])


def test_latency_is_the_recorded_one(project):
    project.script(lambda request: threading.Event().wait(1.5) or answer(request))
    project.run("run")
    project.run("run", "--cef-reuse=first", experiment="second")
    assert len(project.provider.requests) == 3
    assert project.records("second")["c0.1"]["metrics"]["durationMs"] >= 1500


@pytest.mark.parametrize("workers", [0, 2])
def test_a_fork_runs_from_an_exported_file_with_no_key(project, workers):
    project.run("pipeline")
    project.cefeval("export", "first", "--traces", "-o", "good.json").expect()
    project.take_prompts()
    offline = ("--cef-reuse=good.json", "--cef-offline", "--cef-store=fork", f"-n{workers}")
    offline += ("--cef-fail-under=1",)
    project.run("pipeline", *offline, experiment="same", OPENAI_API_KEY="none")
    edited = project.run("pipeline", *offline, experiment="edited", code=1, LAST_STEP="Shorten")
    assert project.take_prompts() == []
    same, _ = project.metas("fork")
    assert (same["summary"]["passed"], same["summary"]["paidCost"]) == (3, 0)
    fault = project.records("edited", "fork")["c0.1"]["fault"]
    assert fault.endswith('was "Polish: billing Ticket 0", and is now "Shorten: billing Ticket 0"')
    assert "3 faulted" in edited.out


def test_a_file_with_no_traces_is_refused_before_any_call(project):
    project.run("run")
    project.cefeval("export", "first", "-o", "bare.json").expect()
    project.take_prompts()
    refused = project.run("run", "--cef-reuse=bare.json", experiment="second", code=4)
    assert ("--traces" in refused.text, project.take_prompts()) == (True, [])


def test_a_kill_at_step_19_loses_only_the_request_on_the_wire(project):
    killed = threading.Event()
    project.script(*[answer] * 18, lambda request: killed.wait(120) and None)
    project.write_cases(1)
    process = project.start("pytest", *project.options("agent", "first"))
    wait_until(lambda: len(project.provider.requests) == 19)
    project.kill(process)
    killed.set()
    project.take_prompts()
    project.script(answer)
    project.run("agent")
    assert project.take_prompts() == ["Step 19", "Step 20"]
    assert len(project.trace("c0.1")["calls"]) == 20
    summary = project.summary()
    assert [summary["totalCost"], summary["paidCost"]] == pytest.approx([20 * COST] * 2)


def test_a_resume_after_a_refusal_pays_only_for_what_was_refused(project):
    project.write_cases(1)
    project.script(answer, refusal(403))
    project.run("pipeline")
    project.take_prompts()
    project.script(answer)
    project.run("pipeline")
    assert project.take_prompts() == ["Polish: billing Ticket 0"]
    assert project.summary()["paidCost"] == pytest.approx(2 * COST)


def test_rescore_reuses_the_scorers_calls(project):
    project.configure('[tool.cefeval.workflows.w]\nscorers = ["app:second_opinion"]')
    project.run("run")
    project.take_prompts()
    project.cefeval("rescore", "first", "--experiment=again").expect()
    summary = project.summary("again")
    assert (project.take_prompts(), summary["passed"], summary["paidCost"]) == ([], 3, 0)
    project.cefeval("rescore", "first", "--rejudge").expect()
    assert len(project.take_prompts()) == 3


def with_a_judge(project):
    project.configure(f'[tool.cefeval.judge]\nurl = "{project.provider.url}/v1"\nmodel = "judge"')
    project.write_cases(3, rubric="It is polite.")
    verdict = '{"reason": "It is.", "pass": true}'
    project.script(
        lambda sent: chat(sent.json, text=verdict if sent.json["model"] == "judge" else "billing")
    )


def test_the_judge_imports_its_client_before_any_run(project):
    with_a_judge(project)
    project.write("plain.py", "import sys\n\nrun = lambda text: 'httpx' in sys.modules")
    project.run("plain:run", "--cef-concurrency=1")
    assert [record["output"] for record in project.records().values()] == [{"output": True}] * 3


def test_latest_has_the_judges_calls_after_a_rescore_and_passes_over_mere_faults(project):
    with_a_judge(project)
    project.run("run")
    project.cefeval("rescore", "first").expect()
    offline = ("--cef-reuse=latest", "--cef-offline")
    project.run("pipeline", *offline, experiment="edited")
    project.run("run", *offline, experiment="again")
    assert (project.summary("edited")["faults"], project.summary("again")["passed"]) == (3, 3)
