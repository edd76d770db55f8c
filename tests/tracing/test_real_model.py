"""A small real model behind llama.cpp. It is too weak to be right, so only plumbing is checked."""

import contextlib
import re
import socket
import subprocess

import httpx
import pytest

from tests.support.sandbox import wait_until
from tests.support.tools import TOOLS, program

APP = """
import openai

client = openai.OpenAI()
ORDER = {"type": "object", "properties": {"order": {"enum": [7]}}, "required": ["order"]}
TOOLS = [{"type": "function", "function": {"name": "find_order", "parameters": ORDER}}]
CALL = {"type": "function", "function": {"name": "find_order", "arguments": '{"order": 3}'}}
# So small a model calls a tool only once it has been shown how.
EXAMPLE = [
    {"role": "user", "content": "Where is order 3?"},
    {"role": "assistant", "tool_calls": [CALL]},
]


def run(text):
    asked = {"model": "smol", "temperature": 0, "messages": [{"role": "user", "content": text}]}
    shown = {**asked, "messages": [*EXAMPLE, *EXAMPLE, *asked["messages"]]}
    client.chat.completions.create(**shown, tools=TOOLS, tool_choice="required")
    stream = client.chat.completions.create(
        **asked, max_tokens=12, stream=True, stream_options={"include_usage": True}
    )
    return "".join(chunk.choices[0].delta.content or "" for chunk in stream if chunk.choices)
"""
CONFIG = """
[tool.cefeval.judge]
url = "{url}/v1"
model = "smol"
params = {{ temperature = 0 }}

[tool.cefeval.prices.smol]
input-price = 1.0
output-price = 1000.0
"""


@pytest.fixture
def server(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [program("llama-server", "model/bin"), "--model", TOOLS / "model/model.gguf"]
    command += f"--host 127.0.0.1 --port {port} -t 1 -np 1 -c 2048 -n 96".split()
    # With no cache, the server counts every token of every prompt.
    command += ["--jinja", "--metrics", "--no-cache-prompt", "--log-disable"]

    def is_up():
        assert process.poll() is None
        with contextlib.suppress(httpx.TransportError):
            return client.get("/health").is_success

    with (
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client,
        subprocess.Popen(command, env={"HOME": str(tmp_path)}) as process,
    ):
        try:
            wait_until(is_up)
            yield client
        finally:
            process.kill()


def counted_by(server):
    """The tokens that it has read and written."""
    metrics = dict(re.findall(r"(?m)^llamacpp:(\w+) (\S+)", server.get("/metrics").text))
    return int(metrics["prompt_tokens_total"]), int(metrics["tokens_predicted_total"])


def test_usage_a_tool_call_a_verdict_and_an_offline_rerun(project, server):
    url = str(server.base_url)
    project.env["OPENAI_BASE_URL"] = f"{url}/v1"
    project.configure(CONFIG.format(url=url))
    project.write("app.py", APP)
    tools = {"@tools": {"$contains": {"name": "find_order", "arguments": {"order": 7}}}}
    project.write_cases(1, input="Where is order 7?", expected=tools, rubric="It is in English.")

    project.run("run")
    read, written = counted_by(server)
    usages = [call["usage"] for call in project.trace("c0.1")["calls"]]
    assert [sum(usage[kind] for usage in usages) for kind in ("input", "output")] == [read, written]
    assert project.summary()["paidCost"] == pytest.approx(read / 1e6 + written / 1e3)
    live = project.records("first")["c0.1"]
    tool_call, verdict = live["scores"]
    assert (len(usages), tool_call["pass"], verdict["pass"] in (True, False)) == (3, True, True)

    project.run("run", "--cef-reuse=first", "--cef-offline", experiment="second")
    offline = project.records("second")["c0.1"]
    assert (offline["output"], offline["scores"]) == (live["output"], live["scores"])
    assert counted_by(server) == (read, written)
