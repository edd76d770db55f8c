"""What a user sees of scoring, from real pytest runs."""

import json

import pytest

from tests.support.http_server import reply, serving

APP = """
from pathlib import Path

def run(input):
    with Path("calls").open("a") as calls:
        calls.write("x")
    return {"ok": True}
"""


def write_project(sandbox, app=APP, cases=({"input": 1},), config=""):
    sandbox.write("app.py", app)
    sandbox.write("pyproject.toml", f'[tool.cefeval.workflows.w]\ntarget = "app:run"\n{config}')
    for number, case in enumerate(cases):
        sandbox.write(f"datasets/d/cases/c{number}.json", {"id": f"c{number}", **case})


def judge_table(server):
    prices = "input-price = 1000\noutput-price = 0\n"
    return f'[tool.cefeval.judge]\nurl = "{server.url}"\nmodel = "m"\n{prices}'


def says(content):
    usage = {"prompt_tokens": 1000, "completion_tokens": 1}
    return reply({"choices": [{"message": {"content": content}}], "usage": usage})


def test_a_judge_that_is_down_fails_the_gate_and_a_resume_only_asks_it_again(sandbox):
    arguments = ("--cef-dataset=d", "--cef-experiment=e", "--cef-fail-under=0.9")
    case = {"input": 1, "expected": {"ok": True}, "rubric": "Polite."}
    script = (reply("bad key", 401), says("Hm."), says('{"reason": "Kind.", "pass": true}'))
    with serving(*script) as server:
        write_project(sandbox, cases=[case], config=judge_table(server))
        assert "answered HTTP 401" in sandbox.pytest(*arguments).expect(3).out
        summary = sandbox.metas()[0]["summary"]
        assert (summary["passed"], summary["faults"]) == (0, 1)
        assert "holds no verdict" in sandbox.pytest(*arguments).expect(1).out
        sandbox.pytest(*arguments).expect(0)
    record = sandbox.records()["c0.1"]
    assert (record["pass"], record.get("fault"), record["metrics"]["judgeCost"]) == (True, None, 2)
    assert (sandbox.root / "calls").read_text() == "x"


def test_a_headers_rubric_with_no_judge_is_refused_before_any_call(sandbox):
    write_project(sandbox, cases=[{"input": 1, "expected": {"ok": True}}])
    sandbox.write("datasets/d/header.json", {"dataset": "d", "rubric": {"tone": "Warm."}})
    refused = sandbox.pytest("--cef-dataset=d")
    assert refused.code != 0
    assert "no judge is configured for the rubric of c0" in refused.text
    assert not (sandbox.root / "calls").exists()
    sandbox.pytest("--cef-dataset=d", "--cef-no-judge").expect()
    assert sandbox.metas()[0]["noJudge"] is True
    scores = sandbox.records()["c0.1"]["scores"]
    assert {score["key"]: score["pass"] for score in scores} == {"ok": True, "rubric.tone": None}


LEAKING = """
import os

def run(input):
    os.environ["LATE_TOKEN"] = "loaded-later-" + "DUMMY123"
    key = os.environ["GEMINI_API_KEY"]
    print("using", key)
    if input == "url":
        raise RuntimeError(f"400 Client Error for url: https://llm.invalid/v1?key={key}")
    if input == "long":
        raise RuntimeError("x" * 3970 + key)
    return {"ok": False, "debug": {"Authorization": key, "late": os.environ["LATE_TOKEN"]}}

def tells(case, output):
    print("scoring", output)
    raise ValueError(output)
"""


def test_no_secret_is_stored_or_published_and_the_verdicts_are_those_of_the_real_output(sandbox):
    expected = {"debug.Authorization": {"$contains": "made-up"}, "debug": {"$length": 0}}
    cases = [{"input": input, "expected": expected} for input in ("url", "long", "output")]
    write_project(sandbox, LEAKING, cases, 'scorers = ["app:tells"]')
    env = {"GEMINI_API_KEY": "made-up-DUMMYdummy1234567890", "GITHUB_STEP_SUMMARY": "step.md"}
    arguments = ("--cef-dataset=d", "--cef-experiment=e", "--junitxml=junit.xml", "-rA", "-vv")
    ran = sandbox.pytest(*arguments, "-o", "junit_logging=all", env=env).expect()
    sandbox.cefeval("export", "e", "-o", "export.json").expect()
    assert "DUMMY" not in ran.text
    files = [path for path in sandbox.root.rglob("*") if path.is_file()]
    leaking = [path.name for path in files if b"DUMMY" in path.read_bytes()]
    assert [name for name in leaking if not name.startswith("app.")] == []
    for name in ("step.md", "junit.xml", "export.json"):
        assert "redacted" in (sandbox.root / name).read_text()
    assert [score["pass"] for score in sandbox.records()["c2.1"]["scores"]] == [True, False, False]


def test_values_that_are_not_json_lose_no_answer(sandbox):
    app = """
        import datetime

        def run(input):
            return {"answer": "paid for", "beside": [datetime.date.min, float("nan"), "\\ud83d"]}
    """
    write_project(sandbox, app, [{"input": 1, "expected": {"answer": "paid for"}}])
    sandbox.pytest("--cef-dataset=d", "--cef-fail-under=1").expect()
    assert sandbox.records()["c0.1"]["output"]["beside"] == ["0001-01-01", "NaN", r"\ud83d"]


AGENT = """
import httpx

def run(input):
    httpx.post(input, json={"model": "m", "messages": [{"role": "user", "content": "hi"}]})
    return {}
"""


def test_tool_calls_come_from_the_trace_also_in_a_rescore(sandbox):
    function = {"name": "refund", "arguments": json.dumps({"amount": 80})}
    message = {"role": "assistant", "tool_calls": [{"type": "function", "function": function}]}
    with serving(reply({"model": "m", "choices": [{"message": message}]})) as server:
        case = {"input": f"{server.url}/v1/chat/completions", "expected": {"@tools": []}}
        write_project(sandbox, AGENT, [case])
        ran = sandbox.pytest("--cef-dataset=d").expect()
    assert "@tools: length 1, not 0" in ran.out
    write_project(sandbox, AGENT, [case | {"expected": {"@tools.0.arguments.amount": 80}}])
    for source, new in [("latest", "again"), ("again", "once-more")]:
        sandbox.cefeval("rescore", source, "--experiment", new).expect()
        assert sandbox.records(new)["c0.1"]["pass"] is True


def test_a_secret_in_a_tool_call_is_not_stored_and_its_loss_changes_no_verdict(sandbox):
    env = {"SHOP_TOKEN": "made-up-DUMMYdummy1234567890"}
    function = {"name": "post", "arguments": json.dumps({"text": env["SHOP_TOKEN"]})}
    message = {"role": "assistant", "tool_calls": [{"type": "function", "function": function}]}
    expected = {"@tools.0.arguments.text": {"$not": {"$contains": "made-up"}}}
    with serving(reply({"model": "m", "choices": [{"message": message}]})) as server:
        case = {"input": f"{server.url}/v1/chat/completions", "expected": expected}
        write_project(sandbox, AGENT, [case])
        sandbox.pytest("--cef-dataset=d", "--cef-experiment=e", env=env).expect()
    sandbox.cefeval("rescore", "e", "--experiment=again", env=env).expect()
    assert [sandbox.records(each)["c0.1"]["pass"] for each in ("e", "again")] == [False, False]
    stored = (path for path in (sandbox.root / ".cefeval").rglob("*") if path.is_file())
    assert [path.name for path in stored if b"DUMMY" in path.read_bytes()] == []


@pytest.mark.parametrize("workers", ["0", "2"])
def test_a_key_in_a_case_reaches_no_report(sandbox, workers):
    key = "made-up-DUMMYdummy1234567890"
    cases = [{"input": f"my key is {key}", "expected": {"output": "no"}}]
    write_project(sandbox, "def run(input):\n    return 'yes'", cases)
    env = {"GEMINI_API_KEY": key, "GITHUB_STEP_SUMMARY": "step.md"}
    arguments = ("--cef-dataset=d", "--cef-experiment=e", "--junitxml=junit.xml", "-vv")
    ran = sandbox.pytest(*arguments, "-n", workers, env=env).expect()
    sandbox.cefeval("export", "e", "-o", "export.json", env=env).expect()
    published = [
        *sandbox.root.glob(".cefeval/**/experiments/**/*.*"),
        *sandbox.root.glob("[!.]*.*"),
    ]
    assert [path.name for path in published if b"DUMMY" in path.read_bytes()] == []
    assert "DUMMY" not in ran.text
    assert "my key is [redacted" in (sandbox.root / "export.json").read_text()
