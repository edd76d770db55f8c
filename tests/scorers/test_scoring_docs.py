"""Every code block of the pages on scoring, scorers and HTTP targets."""

import json

from pytest_cefeval.scoring.explain import explain_misses
from pytest_cefeval.scoring.fields import score_fields
from tests.support.docs import run_page
from tests.support.http_server import reply, serving
from tests.support.tools import REPO


def test_scoring(sandbox):
    assert len(run_page(sandbox, "docs/scoring.md")) == 2
    output = {"category": "billing", "confidence": 0.41, "tags": ["refund"]}
    sandbox.write("app.py", f"run = lambda input: {output | {'reply': {'language': 'en'}}}")
    finished = sandbox.pytest("--cef-dataset=triage", "--cef-target=app:run").expect()
    assert 'confidence: expected ">= 0.8", got 0.41 (not >= 0.8)' in finished.out
    case = json.loads((sandbox.root / "datasets/agent/cases/small-refund.json").read_text())
    calls = [
        {"name": "find_order", "arguments": {"id": 17}},
        {"name": "refund", "arguments": {"amount": 80}},
    ]
    lines = explain_misses(score_fields(case["expected"], {}, tool_calls=calls))
    assert "\n".join(["```text", *lines, "```"]) in (REPO / "docs/scoring.md").read_text()


def test_scorers(sandbox):
    message = {"content": '{"pass": true, "reason": "It does both."}'}
    usage = {"prompt_tokens": 500, "completion_tokens": 0}
    with serving(reply({"choices": [{"message": message}], "usage": usage})) as judge:
        replace, env = {"https://llm.example.com": judge.url}, {"JUDGE_API_KEY": "judge-key"}
        run_page(sandbox, "docs/scorers.md", replace=replace, env=env)
    first, second, third = sandbox.metas()
    assert (second["rescoredFrom"], third["rescoredFrom"]) == (first["id"], second["id"])
    record = sandbox.records(first["id"])["late.1"]
    assert [(score["key"], score["pass"]) for score in record["scores"]] == [
        ("uses_name", True),
        ("brief", True),
        ("effort.quick", True),
        ("effort.speed", None),
        ("rubric", True),
    ]
    assert (record["metrics"]["judgeCost"], len(judge.requests)) == (0.001, 1)


def test_http(sandbox):
    def answer(request):
        return reply(
            {"category": "billing", "echo": request.headers["Authorization"]}, X_Cef_Cost=2
        )

    with serving(reply("", 429, Retry_After=0), answer) as server:
        replace, env = {"https://triage.example.com": server.url}, {"TRIAGE_TOKEN": "triage-token"}
        run_page(sandbox, "docs/http.md", replace=replace, env=env)
    record = sandbox.records()["refund.1"]
    assert (record["pass"], record["metrics"]["cost"]) == (True, 2)
    assert server.requests[1].headers["Authorization"] == "Bearer triage-token"
    assert server.requests[1].headers["X-Cef-Context"] == record["context"]
    stored = [path for path in (sandbox.root / ".cefeval").rglob("*") if path.is_file()]
    assert [path for path in stored if b"triage-token" in path.read_bytes()] == []
