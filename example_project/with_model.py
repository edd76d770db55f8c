"""Ticket triage by a model that can look orders up. Nothing here reports tokens or cost.

pytest --cef-dataset triage --cef-target with_model:run
cefeval show latest --case two-orders
"""

import json

import httpx
import scripted_model

# With no `transport`, and a real `base_url` and key, this would call any OpenAI-style provider.
client = httpx.Client(base_url="http://localhost/v1", transport=scripted_model.TRANSPORT)
PROMPT = "Triage this support ticket. Look up the orders that it names, then answer in JSON."
PARAMETERS = {"type": "object", "properties": {"order": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "find_order", "parameters": PARAMETERS}}]


def find_order(order):
    return f"{order} has left the warehouse"


def run(input):
    messages = [{"role": "system", "content": PROMPT}, {"role": "user", "content": input["text"]}]
    while True:
        request = {"model": "scripted", "messages": messages, "tools": TOOLS}
        reply = client.post("/chat/completions", json=request).raise_for_status().json()
        messages.append(said := reply["choices"][0]["message"])
        if not said.get("tool_calls"):
            return json.loads(said["content"])
        for call in said["tool_calls"]:
            found = find_order(**json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": found})
