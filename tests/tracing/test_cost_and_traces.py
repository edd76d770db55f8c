"""What a run of an unchanged application costs and leaves behind."""

import json
import re

import pytest

from tests.support.provider import COST, KEY, answer, chat

SCORER = '[tool.cefeval.workflows.w]\nscorers = ["app:second_opinion"]\n'


def test_cost_and_a_conversation_need_no_glue(project):
    ran = project.run("with_a_tool", OPENAI_ORG_ID="org-in-a-header")
    metrics = project.records()["c1.1"]["metrics"]
    assert (metrics["tokens"], metrics["steps"]) == (220, 2)
    assert project.summary()["totalCost"] == pytest.approx(6 * COST)
    assert "not reported" not in ran.out
    shown = project.cefeval("show", "first", "--case", "c1").expect().out
    assert re.findall(r"(?m)^  ((?:user|assistant|tool)\b.*)", shown) == [
        "user: Ticket 1",
        'assistant calls: lookup({"order": 7})',
        "tool: shipped",
        "assistant: billing",
    ]
    assert "call 2: gpt-4o-mini, 100 tokens in (20 cached), 10 out, $0.0000" in shown
    sent = project.provider.requests[0].headers
    stored = project.stored_text()
    for header in (KEY, sent["OpenAI-Organization"], sent["User-Agent"]):
        assert header not in stored


def test_scorers_and_the_judge_are_counted_apart(project):
    judge = f'[tool.cefeval.judge]\nurl = "{project.provider.url}"\nmodel = "referee"\n'
    prices = "[tool.cefeval.prices.referee]\ninput-price = 2.0\noutput-price = 8.0\n"
    project.configure(SCORER + judge + prices)
    project.write_cases(1, rubric="It is right.")
    project.script(answer, answer, lambda request: chat(request.json, text='{"pass": true}'))
    project.run("run")
    record = project.records()["c0.1"]
    assert (record["pass"], record["metrics"]["steps"]) == (True, 1)
    assert record["metrics"]["cost"] == pytest.approx(COST)
    assert record["metrics"]["judgeCost"] == pytest.approx(COST + 280e-6)
    assert project.summary()["paidCost"] == pytest.approx(2 * COST + 280e-6)
    assert [call["step"] for call in project.trace("c0.1")["calls"]] == ["call", "score", "score"]


@pytest.mark.parametrize("target", ["run", "on_a_thread"])
def test_a_budget_is_kept_from_traced_cost(project, target):
    project.write_cases(40)
    ran = project.run(target, f"--cef-max-cost={10 * COST}")
    assert "is used up" in ran.text
    assert 10 <= len(project.provider.requests) <= 11
    assert project.summary()["paidCost"] == pytest.approx(len(project.provider.requests) * COST)


def test_a_run_that_outgrows_the_budget_is_cut_short_and_resumed_where_it_was(project):
    ran = project.run("in_twenty_steps", f"--cef-max-cost={5 * COST}")
    assert "was used up during this run" in ran.text
    assert (len(project.provider.requests), project.summary()["faults"]) == (6, 1)
    project.run("in_twenty_steps")
    assert (len(project.provider.requests), project.summary()["passed"]) == (60, 3)
    assert project.summary()["paidCost"] == pytest.approx(60 * COST)


def test_a_model_with_no_price_costs_an_unknown_amount(project):
    ran = project.run("run", "--cef-param=model=homemade", "--cef-max-cost=1")
    (record,) = project.records().values()
    assert (record["metrics"]["tokens"], record["metrics"].get("cost")) == (110, None)
    assert "[tool.cefeval.prices]" in ran.text


def test_with_traces_off_only_usage_is_kept(project):
    project.configure("traces = false")
    project.run("pipeline")
    assert project.summary()["totalCost"] == pytest.approx(6 * COST)
    assert [call["usage"]["input"] for call in project.trace("c0.1")["calls"]] == [100, 100]
    assert "Draft" not in project.stored_text()
    refused = project.run("pipeline", "--cef-reuse=first", experiment="second", code=4)
    assert "traces = false" in refused.text


@pytest.mark.parametrize(
    ("target", "status", "line"),
    [("crashing", "failed", "return int(complete"), ("hanging", "timeout", "time.sleep(3600)")],
)
def test_a_run_that_breaks_keeps_its_calls_and_its_traceback(project, target, status, line):
    project.configure("timeout-ms = 8000\ninterrupt-grace-ms = 0")
    project.write_cases(1)
    project.run(target)
    record, trace = project.records()["c0.1"], project.trace("c0.1")
    assert (record["status"], record["metrics"]["cost"]) == (status, pytest.approx(COST))
    assert trace["calls"][0]["output"][0]["parts"][0]["content"] == "billing"
    assert line in trace["traceback"]
    assert line in project.cefeval("show", "first", "--case", "c0").expect().out


def test_an_ordinary_test_is_not_traced(project):
    project.write("test_plain.py", "import app\ndef test_it(): app.complete('Plain')")
    project.run("run", "test_plain.py", "-o", "pythonpath=.")
    assert "Plain" in project.take_prompts()
    assert project.summary()["paidCost"] == pytest.approx(3 * COST)


def test_a_test_body_is_traced(project):
    body = """
        import app, pytest

        @pytest.mark.cef_dataset("tickets")
        def test_body(cef_case):
            cef_case.check(app.complete(cef_case.input).content)
    """
    project.write("test_body.py", body)
    project.pytest("test_body.py", "-o", "pythonpath=.", "--cef-experiment=first").expect()
    assert project.summary()["totalCost"] == pytest.approx(3 * COST)
    assert "Ticket 2" in json.dumps(project.trace("c2.1"))


TOOLS_TEST = """
    import pytest

    @pytest.mark.cef_dataset("tickets")
    def test_tools(cef_run):
        assert cef_run.tool_calls == [{"name": "lookup", "arguments": {"order": 7}}]
        assert cef_run.trace.calls[0].input[0].parts[0].content == cef_run.input
        assert (cef_run.metrics.steps, cef_run.params, cef_run.id) == (2, {"tone": "dry"}, "c0")
"""


@pytest.mark.parametrize("workers", [0, 2])
def test_cef_run_has_the_trace(project, workers):
    project.write("test_tools.py", TOOLS_TEST)
    project.run("with_a_tool", "--cef-param=tone=dry", f"-n{workers}")
    assert [record["pass"] for record in project.records().values()] == [True, False, False]


def test_tool_calls_that_were_not_kept_are_a_fault(project):
    project.configure("traces = false")
    project.write("test_tools.py", TOOLS_TEST)
    project.run("with_a_tool")
    assert project.summary()["faults"] == 3
