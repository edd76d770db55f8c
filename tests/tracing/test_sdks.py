"""Each way of calling a model through the real SDKs, with loopback as the only network."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.support.clis import as_user
from tests.support.provider import COST, KEY
from tests.support.tools import REPO, program

CLAUDE = (80 * 1 + 20 * 0.1 + 10 * 5) / 1e6
GEMINI = (80 * 0.3 + 20 * 0.03 + 10 * 2.5) / 1e6
# A target of `sdk_app` -> how many calls it makes, and what each costs.
WAYS = {
    "openai_chat": (1, COST),
    "openai_chat_stream_async": (1, COST),
    "openai_chat_stream_tools": (2, COST),
    "openai_responses_tools_async": (2, COST),
    "openai_responses_stream": (1, COST),
    "openai_embeddings": (1, 100 * 0.02 / 1e6),
    "anthropic_stream_tools": (2, CLAUDE),
    "anthropic_stream_async": (1, CLAUDE),
    "gemini_tools": (2, GEMINI),
    "gemini_stream": (1, GEMINI),
    "gemini_async": (1, GEMINI),
    "gemini_stream_async": (1, GEMINI),
    "litellm_openai": (1, COST),
    "litellm_anthropic_async": (1, CLAUDE),
    "litellm_stream_async": (1, COST),
    "langchain_batch": (2, COST),
    "pydantic_ai_tools_async": (2, COST),
}


def requests_sent(sandbox, *options):
    """The provider refuses each request once, and the SDKs' own retries are off."""
    log = sandbox.root.parent / "requests"
    offline = [*as_user("root"), "--net", "sh", "-c", f'{program("ip")} link set lo up && "$@"']
    provider = [sys.executable, "-m", "tests.support.provider", log]
    run = [sys.executable, "-m", "pytest", "--cef-dataset=ways.jsonl", "--cef-target=app:run"]
    env = {name: value for name, value in sandbox.env.items() if name.startswith("PYTEST_")}
    env |= {"HOME": sandbox.root.parent, "PYTHONPATH": REPO, "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    command = [*offline, "sh", *provider, *run, *options]
    done = subprocess.run(command, cwd=sandbox.root, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return int(log.read_text())


def test_every_way_is_traced_priced_paced_and_reused(sandbox):
    shutil.copy(REPO / "tests/tracing/sdk_app.py", sandbox.root / "app.py")
    cases = ({"id": way, "input": way, "expected": {"output": "billing"}} for way in WAYS)
    sandbox.write("ways.jsonl", "\n".join(map(json.dumps, cases)))
    sent = requests_sent(sandbox, "--cef-experiment=live")
    records = sandbox.records("live")
    for way, (count, cost) in WAYS.items():
        record = records[f"{way}.1"]
        assert (record["pass"], record["metrics"]["steps"]) == (True, count), record
        assert record["metrics"]["cost"] == pytest.approx(count * cost), way
        (path,) = sandbox.root.glob(f".cefeval/**/live/traces/{way}.1.json")
        assert KEY not in path.read_text()
        calls = json.loads(path.read_text())["calls"]
        assert [call["retries"] for call in calls] == [1] * count, way
        messages = [message for call in calls for message in call["input"] + call["output"]]
        parts = [part for message in messages for part in message["parts"]]
        assert way in str(parts)
        assert "embeddings" in way or parts[-1] == {"type": "text", "content": "billing"}
        if "tools" in way:
            asked, result = (part for part in parts if part["type"].startswith("tool_call"))
            assert (asked["name"], asked["arguments"]) == ("lookup", {"order": 7}), way
            assert "shipped" in str(result["response"])
    assert sent == 2 * sum(count for count, _ in WAYS.values())

    assert requests_sent(sandbox, "--cef-reuse=live", "--cef-offline") == 0
    live, offline = (meta["summary"] for meta in sandbox.metas())
    assert (offline["passed"], offline["paidCost"]) == (len(WAYS), 0)
    assert offline["totalCost"] == pytest.approx(live["totalCost"])
