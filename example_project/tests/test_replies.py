"""Evals as test functions. Run them with `pytest --cef-dataset replies`, or name this file."""

import json
import threading
import urllib.request

import pytest
import server
import triage

from pytest_cefeval import matches


def test_an_empty_ticket_has_no_category():
    """An ordinary test: it always runs, and it can fail the build."""
    assert triage.run({"text": ""}) == matches({"category": "other", "confidence": "<= 0.5"})


@pytest.mark.cef_dataset("replies")
def test_the_reply_names_the_team(cef_run):
    """The configured target has run; the assertion is one more score of that run."""
    assert cef_run.output["category"] in cef_run.output["reply"]["text"]


@pytest.fixture(scope="session")
def url():
    with server.listen(0) as listening:
        threading.Thread(target=listening.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{listening.server_port}/"
        listening.shutdown()


@pytest.mark.cef_dataset("replies")
def test_over_http(cef_case, url):
    """The body is the workflow, so it can use any fixture. It has an experiment of its own."""
    with urllib.request.urlopen(url, json.dumps(cef_case.input).encode()) as reply:
        cef_case.check(json.load(reply))
