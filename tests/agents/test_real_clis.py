"""The real omp, Codex and Claude Code against a scripted model, with no other network."""

import json
from dataclasses import dataclass

import pytest

from tests.support.clis import Offline
from tests.support.model_server import CACHED, FRESH, OUTPUT, SUBAGENT
from tests.support.sandbox import Sandbox
from tests.support.suites import COMMIT, living, suite_toml, write_fixture, write_project

COST_OF_REPLY = (FRESH * 2 + OUTPUT * 10 + CACHED * 0.1) / 1e6


@dataclass(frozen=True)
class Cli:
    agent: str
    version: str
    # Model ids that it lists itself, for the roles that need them. The others come from config.
    listed: dict
    delegation: dict
    # Room to start on a busy machine.
    timeout_s: int


CLIS = [
    Cli(
        "omp",
        "18.2.3",
        {},
        {"tool": "task", "input": {"i": "x", "context": "x", "tasks": [{"task": SUBAGENT}]}},
        20,
    ),
    Cli(
        "codex",
        "0.177.4",
        {"works": "gpt-5.5", "delegates": "gpt-6-sol"},
        {
            "tool": "spawn_agent",
            "namespace": "collaboration",
            "input": {"task_name": "helper", "message": SUBAGENT, "fork_turns": "none"},
        },
        8,
    ),
    Cli(
        "claude-code",
        "2.1.358",
        {"works": "claude-sonnet-5-6", "flaky": "claude-opus-5-6", "hangs": "claude-haiku-5-5"},
        {"tool": "Agent", "input": {"description": "x", "prompt": SUBAGENT}},
        8,
    ),
]


def scripts(cli, root):
    commit, pids = {"shell": COMMIT}, root / "pids"
    stray = f"/usr/bin/setsid sh -c 'echo $$ > {pids}; exec /bin/sleep 300' & /bin/sleep 300"
    # omp asks again by itself, 12 times in all.
    refusals = 12 if cli.agent == "omp" else 1
    return {
        "works": [commit, {}],
        "unpriced": [commit, {}],
        "delegates": [cli.delegation, {"shell": "/bin/sleep 2"}, commit, {}],
        "flaky": [commit, {"status": 429, "times": refusals, "then": {}}],
        "limited": [commit, {"status": 429}],
        "broken": [{"status": 500}],
        "refused": [{"status": 401}],
        "unknown": [{"status": 404}],
        "hangs": [commit, {"hang": True}],
        "stalls": [commit, {"shell": stray}],
    }


class Run:
    """A project for one CLI, in which each model plays one role."""

    def __init__(self, cli, folder):
        self.cli = cli
        self.sandbox = Sandbox(folder / "project")
        steps = scripts(cli, self.sandbox.root / "out")
        self.ids = {role: cli.listed.get(role, role) for role in steps}
        script = {self.ids[role]: each for role, each in steps.items()} | {"subagent": [{}]}
        # The slow ones get a provider each, so that they wait side by side.
        slow = ("hangs", "stalls")
        self.selectors = {r: f"{r if r in slow else 'mock'}/{self.ids[r]}" for r in steps}
        quick = [selector for role, selector in self.selectors.items() if role not in slow]
        write_project(self.sandbox, config=self.config(), agent=cli.agent, models=quick, retries=1)
        write_fixture(self.sandbox.root / "fixtures/brief", f"timeoutS = {cli.timeout_s}")
        waiting = [self.selectors[role] for role in slow]
        suite = suite_toml(agent=cli.agent, models=waiting, fixtures=["brief"])
        self.sandbox.write("suites/slow.toml", suite)
        self.offline = Offline(self.sandbox, script, ["mock", *slow])

    def config(self):
        if self.cli.agent == "omp":
            return "[tool.cefeval.agents.omp]\nwritable = ['out']"
        prices = "input-price = 2.0, output-price = 10.0, cache-read-price = 0.1"
        entries = [
            f'"{model}" = {{{prices * (role != "unpriced")}}}'
            for role, model in self.ids.items()
            if self.cli.agent == "codex" or role not in self.cli.listed
        ]
        table = f"tool.cefeval.agents.{self.cli.agent}"
        return "\n".join([f"[{table}]", "writable = ['out']", f"[{table}.models]", *entries])

    def row(self, role):
        rows = (record["cell"] for record in self.sandbox.records().values())
        return next(row for row in rows if row["model"] == self.selectors[role])


@pytest.fixture(scope="module", params=CLIS, ids=lambda cli: cli.agent)
def run(request, tmp_path_factory):
    made = Run(request.param, tmp_path_factory.mktemp("cli"))
    made.offline.pytest("--cef-suite", "s", "--cef-suite", "slow").expect()
    return made


def assert_used(row, replies):
    tokens = [row[f"tokens{kind}"] for kind in ("Input", "Output", "CacheRead", "CacheWrite")]
    assert tokens == [replies * FRESH, replies * OUTPUT, replies * CACHED, 0]


def test_its_commit_is_graded_with_the_right_usage(run):
    row = run.row("works")
    assert (row["status"], row["commits"], row["composite"]) == ("ok", 1, 1), row
    assert_used(row, 2)
    assert (row["assistantTurns"], row["subagents"], row["attempts"]) == (2, 0, 1)
    assert (row["priced"], row["costUsd"]) == (True, pytest.approx(2 * COST_OF_REPLY))
    assert row["ttftS"] >= 0
    assert run.cli.version in run.sandbox.metas()[0]["toolVersions"][run.cli.agent]


def test_the_prompt_and_level_reach_the_model(run):
    sent = json.dumps(run.offline.requests(run.ids["works"])[0])
    assert "Commit it." in sent
    assert 'effort": "low"' in sent


def test_an_unpriced_model_is_unpriced(run):
    row = run.row("unpriced")
    assert (row["status"], row["priced"]) == ("ok", False)
    assert_used(row, 2)


def test_subagents_are_counted(run):
    row, requests = run.row("delegates"), run.offline.requests(run.ids["delegates"])
    assert (row["status"], row["subagents"]) == ("ok", 1), row
    assert len(requests) > 4
    assert_used(row, len(requests))


def test_a_passing_rate_limit_is_retried_and_both_tries_are_paid(run):
    row = run.row("flaky")
    assert (row["status"], row["attempts"], row["commits"]) == ("ok", 2, 1), row
    assert_used(row, 3)


def test_a_lasting_rate_limit_is_an_error_that_keeps_its_cost(run):
    row = run.row("limited")
    assert (row["status"], row["attempts"], row["composite"]) == ("error", 2, 0)
    assert "429" in row["errorMessage"]
    assert_used(row, 2)
    assert row["costUsd"] > 0


def test_a_server_error_is_retried_but_a_bad_key_is_not(run):
    outcomes = [
        (run.row(role)["status"], run.row(role)["attempts"]) for role in ("broken", "refused")
    ]
    assert outcomes == [("error", 2), ("error", 1)]
    assert_used(run.row("refused"), 0)


def test_only_what_says_nothing_of_the_model_is_a_fault(run):
    roles = {selector: role for role, selector in run.selectors.items()}
    records = run.sandbox.records().values()
    faults = {roles[record["cell"]["model"]] for record in records if record.get("fault")}
    assert faults == {"limited", "broken", "refused", "unknown"}


@pytest.mark.parametrize(("role", "replies"), [("hangs", 1), ("stalls", 2)])
def test_a_timeout_in_a_request_or_a_tool_keeps_its_cost(run, role, replies):
    row = run.row(role)
    assert (row["status"], row["attempts"], row["commits"], row["composite"]) == (
        "timeout",
        1,
        1,
        0,
    )
    assert_used(row, replies)
    assert row["costUsd"] > 0
    assert living(run.sandbox.root / "out/pids") == []


def test_models_and_levels_are_checked_against_its_own_list(run):
    right = run.selectors["works"]
    suite = suite_toml(agent=run.cli.agent, models=[right[:-1], right], thinking=["huge"])
    run.sandbox.write("suites/bad.toml", suite)
    finished = run.offline.pytest("--cef-suite", "bad").expect(4)
    assert f"(did you mean {right!r}?)" in finished.text
    assert "does not support thinking level 'huge'" in finished.text
