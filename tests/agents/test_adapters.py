"""Endings and files that the real programs cannot be made to produce on demand."""

import json

import pytest

from pytest_cefeval.agents.adapters.base import Job, Model, Tokens, is_transient
from pytest_cefeval.agents.adapters.codex import Codex
from pytest_cefeval.agents.adapters.omp import Omp
from pytest_cefeval.agents.processes import Finished
from pytest_cefeval.config import AgentConfig

USED = {"input": 4, "output": 3, "cacheRead": 2, "cacheWrite": 1, "cost": {"total": 0.5}}


@pytest.fixture
def job(tmp_path):
    made = Job(Model("p/m", billed=True), "low", "", 9, tmp_path, tmp_path, {})
    made.prompt_file.touch()
    (tmp_path / "sessions").mkdir()
    return made


def lines(*entries):
    return "".join(json.dumps(entry) + "\n" for entry in entries)


def reply(reason, **more):
    message = {"role": "assistant", "stopReason": reason, "usage": USED, **more}
    return {"type": "message", "message": message}


def read_omp(job, session, code=0):
    (job.state / "sessions/main.jsonl").write_text(session)
    return Omp("omp", AgentConfig()).read(job, Finished("exited", code, 1, "", ""))


@pytest.mark.parametrize(
    ("session", "code", "out_of_time"),
    [
        (lines(reply("toolUse")), 0, True),
        (lines(reply("toolUse"), reply("aborted", errorMessage="Deadline exceeded")), 1, True),
        (lines(reply("length")), 0, False),
        ("", 0, False),
    ],
    ids=["limit in a tool", "limit in a request", "reply cut off", "no request"],
)
def test_omp_has_not_finished_unless_its_last_reply_says_so(job, session, code, out_of_time):
    report = read_omp(job, session, code)
    assert report.error
    assert (report.out_of_time, report.transient) == (out_of_time, False)


def test_omp_side_calls_count_and_a_torn_line_does_not_matter(job):
    session = lines({"type": "model_usage", "usage": USED}, reply("stop")) + '{"type": "mess'
    report = read_omp(job, session)
    assert (report.error, report.usage.tokens, report.usage.cost) == (None, Tokens(8, 6, 4, 2), 1)


def test_codex_without_a_rollout_is_read_from_stdout(job):
    used = {"input_tokens": 10, "cached_input_tokens": 6, "output_tokens": 3}
    printed = lines(
        {"type": "thread.started", "thread_id": "t"},
        {"type": "error", "message": "Reconnecting after 429"},
        {"type": "turn.completed", "usage": used},
    )
    report = Codex("codex", AgentConfig()).read(job, Finished("exited", 0, 1, printed, ""))
    assert (report.error, report.usage.tokens, report.usage.subagents) == (None, (4, 3, 6, 0), None)


def test_bare_model_ids_share_their_vendors_lane():
    codex = Codex("codex", AgentConfig())
    assert [codex.provider(name) for name in ("a", "b", "azure/a")] == ["openai", "openai", "azure"]


@pytest.mark.parametrize(
    ("message", "transient"),
    [
        ("429 slow down", True),
        ("Error code: 529", True),
        ("openai.RateLimitError", True),
        ("read ECONNRESET", True),
        ("unexpected status 401 Unauthorized", False),
        ("wrote 500 lines", False),
        ("500 tests failed", False),
    ],
)
def test_only_a_providers_trouble_is_transient(message, transient):
    assert is_transient(message) is transient
