"""A scripted provider that speaks OpenAI's, Anthropic's and Gemini's APIs, streamed or not.

Offered a tool, it calls `lookup` once; otherwise it says "billing". Every reply used 100 tokens of
input, 20 of them cached, and 10 of output.

    python -m tests.support.provider LOG COMMAND...    runs COMMAND with $PROVIDER set to its URL
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.support.http_server import reply, serving

KEY = "key-from-a-vault"
# Of one call to gpt-4o-mini: 80 fresh tokens at $0.15 a million, 20 at $0.075 and 10 at $0.60.
COST = 19.5e-6
ARGUMENTS = '{"order": 7}'
_TOOL_RESULTS = ('"role": "tool"', "function_call_output", "tool_result", "functionResponse")


def events(items, done=False):
    named = (
        (f"event: {item['type']}\n" if "type" in item else "") + f"data: {json.dumps(item)}\n\n"
        for item in items
    )
    return reply("".join(named) + "data: [DONE]\n\n" * done, Content_Type="text/event-stream")


def chat(body, uses_tool=False, text="billing"):
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
    usage["prompt_tokens_details"] = {"cached_tokens": 20}
    head = {"id": "c", "object": "chat.completion", "created": 1, "model": body.get("model")}
    call = {"id": "t1", "type": "function", "function": {"name": "lookup", "arguments": ARGUMENTS}}
    finish = {"index": 0, "finish_reason": "tool_calls" if uses_tool else "stop"}
    if not body.get("stream"):
        said = {"content": None, "tool_calls": [call]} if uses_tool else {"content": text}
        choice = {**finish, "message": {"role": "assistant", **said}}
        return reply({**head, "choices": [choice], "usage": usage})
    deltas = [{"role": "assistant", "content": text[:4]}, {"content": text[4:]}]
    if uses_tool:
        first = {**call, "index": 0, "function": {"name": "lookup", "arguments": ARGUMENTS[:4]}}
        rest = {"index": 0, "function": {"arguments": ARGUMENTS[4:]}}
        deltas = [{"role": "assistant", "tool_calls": [first]}, {"tool_calls": [rest]}]
    choices = [*({"index": 0, "delta": delta} for delta in deltas), {**finish, "delta": {}}]
    chunks = [{**head, "choices": [choice]} for choice in choices]
    if body.get("stream_options", {}).get("include_usage"):
        chunks.append({**head, "choices": [], "usage": usage})
    return events(chunks, done=True)


def _responses(body, uses_tool):
    text = {"type": "output_text", "text": "billing", "annotations": []}
    item = {"type": "message", "role": "assistant", "content": [text]}
    if uses_tool:
        item = {"type": "function_call", "call_id": "t1", "name": "lookup", "arguments": ARGUMENTS}
    usage = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
    usage["input_tokens_details"] = {"cached_tokens": 20}
    usage["output_tokens_details"] = {"reasoning_tokens": 4}
    whole = {"id": "r", "object": "response", "created_at": 1, "model": body["model"]}
    whole |= {"status": "completed", "output": [{**item, "id": "i", "status": "completed"}]}
    whole["usage"] = usage
    if not body.get("stream"):
        return reply(whole)
    delta = {"type": "response.output_text.delta", "delta": "billing"}
    return events([delta, {"type": "response.completed", "response": whole}])


def _embeddings(body, uses_tool):
    data = [{"object": "embedding", "index": 0, "embedding": [0.5, 0.25]}]
    usage = {"prompt_tokens": 100, "total_tokens": 100}
    return reply({"object": "list", "model": body["model"], "data": data, "usage": usage})


def _anthropic(body, uses_tool):
    block = {"type": "text", "text": "billing"}
    start = {**block, "text": ""}
    deltas = [{"type": "text_delta", "text": text} for text in ("bill", "ing")]
    if uses_tool:
        block = {"type": "tool_use", "id": "t1", "name": "lookup", "input": json.loads(ARGUMENTS)}
        start = {**block, "input": {}}
        halves = (ARGUMENTS[:4], ARGUMENTS[4:])
        deltas = [{"type": "input_json_delta", "partial_json": half} for half in halves]
    usage = {"input_tokens": 80, "cache_read_input_tokens": 20, "output_tokens": 10}
    stop = {"stop_reason": "tool_use" if uses_tool else "end_turn"}
    whole = {"id": "m", "type": "message", "role": "assistant", "model": body["model"]}
    if not body.get("stream"):
        return reply({**whole, **stop, "content": [block], "usage": usage})
    opening = {**whole, "content": [], "usage": {**usage, "output_tokens": 1}}
    return events(
        [
            {"type": "message_start", "message": opening},
            {"type": "content_block_start", "index": 0, "content_block": start},
            *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 10}},
            {"type": "message_stop"},
        ]
    )


def _gemini(is_stream, uses_tool):
    def chunk(part, **more):
        return {"candidates": [{"content": {"role": "model", "parts": [part]}, **more}]}

    last = {"text": "ing" if is_stream else "billing"}
    if uses_tool:
        last = {"functionCall": {"name": "lookup", "args": json.loads(ARGUMENTS)}}
    usage = {"promptTokenCount": 100, "cachedContentTokenCount": 20}
    usage |= {"candidatesTokenCount": 6, "thoughtsTokenCount": 4}
    whole = {**chunk(last, finishReason="STOP"), "usageMetadata": usage}
    if not is_stream:
        return reply(whole)
    return events([whole] if uses_tool else [chunk({"text": "bill"}), whole])


def answer(request):
    """A step for `serving`."""
    body, path = request.json, request.path.partition("?")[0]
    text = json.dumps(body)
    uses_tool = bool(body.get("tools")) and not any(sign in text for sign in _TOOL_RESULTS)
    if path.endswith("enerateContent"):
        return _gemini(":stream" in path, uses_tool)
    apis = {"responses": _responses, "embeddings": _embeddings, "messages": _anthropic}
    return apis.get(path.rpartition("/")[2], chat)(body, uses_tool)


def refusal(status=429, code="rate_limit_exceeded", **headers):
    error = {"message": f"Refused: {code}", "type": code, "code": code}
    return reply({"error": error}, status, **{"Retry_After": 0, **headers})


if __name__ == "__main__":
    log, *command = sys.argv[1:]
    seen = set()

    def refuse_each_once(request):
        is_new = (key := json.dumps([request.path, request.json])) not in seen
        seen.add(key)
        return refusal(503) if is_new else answer(request)

    with serving(refuse_each_once) as server:
        code = subprocess.run(command, env={**os.environ, "PROVIDER": server.url}).returncode
    Path(log).write_text(str(len(server.requests)))
    sys.exit(code)
