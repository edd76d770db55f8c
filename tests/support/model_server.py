"""A scripted model on loopback that speaks the protocols of omp, Codex and Claude Code.

Run as `model_server.py SCRIPT.json COMMAND...`: it serves on PORT while the command runs. The
script maps a model id to its steps, one for each reply of a conversation, the last one repeating:
`{"shell": text}`, `{"tool": name, "input": {...}}`, `{"status": 429}`, `{"hang": true}` or `{}`,
which finishes. With `"times": n`, a step gives way to its `"then"` after n uses. A conversation
whose first user message holds SUBAGENT follows the steps of `"subagent"`.
"""

import itertools
import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PORT = 18431
SUBAGENT = "errand-for-a-subagent"
# What every reply reports.
FRESH, CACHED, OUTPUT = 400, 600, 50
_ids = itertools.count(1)


def chat_events(step, model):
    if "shell" in step:
        step = {"tool": "bash", "input": {"command": step["shell"]}}
    if "tool" in step:
        function = {"name": step["tool"], "arguments": json.dumps(step["input"])}
        call = {"index": 0, "id": f"c{next(_ids)}", "type": "function", "function": function}
        delta, reason = {"tool_calls": [call]}, "tool_calls"
    else:
        delta, reason = {"content": "done"}, "stop"
    usage = {
        "prompt_tokens": FRESH + CACHED,
        "completion_tokens": OUTPUT,
        "prompt_tokens_details": {"cached_tokens": CACHED},
    }
    yield {"choices": [{"index": 0, "delta": delta}]}
    yield {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}], "usage": usage}


def responses_events(step, model):
    if "shell" in step:
        step = {"tool": "exec_command", "input": {"cmd": step["shell"], "yield_time_ms": 30000}}
    if "tool" in step:
        item = {"type": "function_call", "call_id": f"c{next(_ids)}", "name": step["tool"]}
        item["arguments"] = json.dumps(step["input"])
        if "namespace" in step:
            item["namespace"] = step["namespace"]
    else:
        content = [{"type": "output_text", "text": "done"}]
        item = {"type": "message", "role": "assistant", "content": content}
    usage = {
        "input_tokens": FRESH + CACHED,
        "input_tokens_details": {"cached_tokens": CACHED},
        "output_tokens": OUTPUT,
        "output_tokens_details": {"reasoning_tokens": 20},
        "total_tokens": FRESH + CACHED + OUTPUT,
    }
    yield {"type": "response.output_item.done", "item": item}
    yield {"type": "response.completed", "response": {"id": f"r{next(_ids)}", "usage": usage}}


def messages_events(step, model):
    if "shell" in step:
        step = {"tool": "Bash", "input": {"command": step["shell"]}}
    if "tool" in step:
        block = {"type": "tool_use", "id": f"t{next(_ids)}", "name": step["tool"], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(step["input"])}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "done"}
    usage = {"input_tokens": FRESH, "cache_read_input_tokens": CACHED, "output_tokens": 1}
    message = {"id": f"m{next(_ids)}", "type": "message", "role": "assistant", "model": model}
    stop = {"stop_reason": "tool_use" if "tool" in step else "end_turn"}
    yield {"type": "message_start", "message": {**message, "content": [], "usage": usage}}
    yield {"type": "content_block_start", "index": 0, "content_block": block}
    yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": OUTPUT}}
    yield {"type": "message_stop"}


PROTOCOLS = {
    "/v1/chat/completions": chat_events,
    "/v1/responses": responses_events,
    "/v1/messages": messages_events,
}


def is_from_model(turn):
    return turn.get("role") == "assistant" or turn.get("type") == "function_call"


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        events = PROTOCOLS.get(self.path.partition("?")[0])
        step = self.next_step(body) if events else {"status": 404}
        # In one write, since requests come side by side.
        with self.server.log.open("ab", buffering=0) as log:
            log.write(json.dumps({"step": step, "request": body}).encode() + b"\n")
        if step.get("hang"):
            threading.Event().wait()
        self.send_response(step.get("status", 200))
        if "status" in step:
            self.send_header("Content-Type", "application/json")
            self.send_header("retry-after-ms", "1")
            self.end_headers()
            self.wfile.write(json.dumps({"error": {"message": "scripted refusal"}}).encode())
            return
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in events(step, body["model"]):
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())
        if events is chat_events:
            self.wfile.write(b"data: [DONE]\n\n")

    def next_step(self, body):
        turns = body.get("messages") or body["input"]
        opening = json.dumps(list(itertools.takewhile(lambda t: not is_from_model(t), turns)))
        steps = self.server.script["subagent" if SUBAGENT in opening else body["model"]]
        step = steps[min(sum(map(is_from_model, turns)), len(steps) - 1)]
        if step.get("times") == 0:
            return step["then"]
        if "times" in step:
            step["times"] -= 1
        return step

    def log_message(self, *args):
        pass


if __name__ == "__main__":
    script = Path(sys.argv[1])
    server = ThreadingHTTPServer(("127.0.0.1", PORT), Model)
    server.script, server.log = json.loads(script.read_text()), script.with_suffix(".log")
    threading.Thread(target=server.serve_forever, daemon=True).start()
    sys.exit(subprocess.call(sys.argv[2:]))
