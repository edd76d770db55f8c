"""Every code block of the recipes, with the real libraries and a scripted model."""

import json

import pytest

from tests.support.docs import run_page
from tests.support.http_server import reply, serving


def model(request):
    body = request.json
    if request.path.endswith("/embeddings"):
        data = [{"index": 0, "embedding": [3, 4]}, {"index": 1, "embedding": [0, 2]}]
        usage = {"prompt_tokens": 9, "total_tokens": 9}
        return reply({"object": "list", "model": body["model"], "data": data, "usage": usage})
    # Echoing the first turn shows that the conversation was carried along.
    message = {"role": "assistant", "content": body["messages"][0]["content"]}
    if "tools" in body:
        function = {"name": "select_choice", "arguments": json.dumps({"choice": "B"})}
        message["tool_calls"] = [{"id": "c", "type": "function", "function": function}]
    choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
    usage = {"prompt_tokens": 1000, "completion_tokens": 10}
    return reply(
        {"object": "chat.completion", "model": body["model"], "choices": choices, "usage": usage}
    )


def test_recipes(sandbox):
    with serving(model) as server:
        env = {"OPENAI_BASE_URL": f"{server.url}/v1", "OPENAI_API_KEY": "dummy"}
        run_page(sandbox, "docs/recipes.md", env=env)
    records = sandbox.records()
    searched = records["refund-time.1"]
    assert {score["key"]: (score["pass"], score["value"]) for score in searched["scores"]} == {
        "factuality": (True, 0.6),
        "similarity": (True, pytest.approx(0.8)),
        "retrieval.recall": (None, 0.5),
        "retrieval.reciprocal_rank": (None, 1),
    }
    assert searched["metrics"]["judgeCost"] > 0
    assert [score["pass"] for score in records["remembers.1"]["scores"]] == [True, True]
    assert records["remembers.1"]["metrics"]["steps"] == 2
