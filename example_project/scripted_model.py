"""Stands in for a provider, so that the demo needs no key. It counts a word as a token."""

import json

import httpx
import triage_next


def complete(request):
    messages = json.loads(request.content)["messages"]
    result = triage_next.run({"text": messages[1]["content"]})
    said = {"role": "assistant", "content": json.dumps(result, ensure_ascii=False)}
    if result["orders"] and messages[-1]["role"] != "tool":
        said = {"role": "assistant", "tool_calls": [lookup(each) for each in result["orders"]]}
    usage = {"prompt_tokens": words_in(messages), "completion_tokens": words_in(said)}
    return httpx.Response(200, json={"choices": [{"message": said}], "usage": usage})


def lookup(order):
    function = {"name": "find_order", "arguments": json.dumps({"order": order})}
    return {"id": order, "type": "function", "function": function}


def words_in(value):
    return len(json.dumps(value).split())


TRANSPORT = httpx.MockTransport(complete)
