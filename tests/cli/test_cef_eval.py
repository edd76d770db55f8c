"""Folders, scripts and habits that come from the platform's `cef eval`."""

import json

import pytest

from tests.support.gateway import AGENT_SERVICE, FACTS, Gateway, keystore_env

GRAPH = {"nodes": [{"kind": "output", "params": {"result": {"kind": "", "extra": ""}}}]}


@pytest.fixture
def pulled(sandbox):
    header = {"dataset": "triage", "workflowId": "tickets", "description": "Support"}
    sandbox.write("datasets/triage/header.json", header)
    case = {"id": "a", "input": "hi", "expected": {"kind": "HI", "gone": 1}}
    sandbox.write("datasets/triage/cases/a.json", case)
    sandbox.write("app.py", "def run(input): return {'kind': input.upper()}\n")
    return sandbox


def test_a_pulled_folder_is_pushed_and_listed_with_no_config(pulled):
    pulled.write("datasets/new.csv", "text\nhi\n")
    assert pulled.cefeval("push", "triage", "--cut", "--json").json()["version"] == 1
    stored = pulled.root / ".cefeval/workflows/tickets/datasets/triage/header.json"
    assert json.loads(stored.read_bytes()).keys() >= {"dataset", "workflowId"}
    assert pulled.cefeval("datasets").expect().out.splitlines() == [
        "new (default)  datasets/new.csv  not in the store yet",
        "triage (tickets)  datasets/triage  1 case in the store  v1  Support",
    ]


def test_runs_flags_and_json_keys(pulled):
    pulled.write("graph.json", GRAPH)
    config = '[tool.cefeval.workflows.tickets]\ntarget = "app:run"\ngraph = "graph.json"\n'
    pulled.write("pyproject.toml", config)
    first = pulled.cefeval("run", "triage", "--timeout", "60000", "--json").json()
    assert first["result"] == {
        "missing": {"gone": ["a"]},
        "typeChanged": {},
        "unexpectedNew": ["extra"],
    }
    assert "comparison" not in first
    first_id = first["experiment"]["id"]
    assert "to resume" in pulled.cefeval("run", "triage", "--resume", "typo").expect(4).err
    assert "1 replayed" in pulled.cefeval("run", "triage", "--resume", first_id).expect().out
    second = pulled.cefeval("run", "triage", "--baseline", first_id, "--json").json()
    assert second["comparison"]["baselineId"] == first_id


def test_timeout_is_in_milliseconds(pulled):
    pulled.write("app.py", "import asyncio\nasync def run(input): await asyncio.sleep(60)\n")
    pulled.cefeval("run", "triage", "--workflow=tickets", "--target=app:run", "--timeout=50")
    assert pulled.records()["a.1"]["status"] == "timeout"


def test_the_orchestrators_flags_point_to_workflow_target(pulled):
    text = pulled.cefeval("run", "triage", "--access-token", "hunter2").expect(4).text
    assert "WorkflowTarget" in text
    assert "hunter2" not in text


def test_credentials_as_flags(pulled, bucket):
    keystore, password = keystore_env().values()
    with Gateway(bucket) as gateway:
        wallet = ("--endpoint", gateway.endpoint, "--keystore", keystore, "--password", password)
        pulled.cefeval("push", "triage", "--as-pubkey", f"0x{AGENT_SERVICE}", *wallet).expect()
        by_phrase = (*wallet[:2], "--secret-phrase", FACTS["phrase"], "--json")
        listed = pulled.cefeval(
            "datasets", "--bucket", f"as-{AGENT_SERVICE}", *by_phrase, env={"CEF_KEYSTORE": "gone"}
        )
    assert [each["storedCases"] for each in listed.json()["datasets"]] == [1]
    assert bucket.keys("workflows/tickets/datasets/triage/cases/a/r1.json")
