"""The three real CLIs as contestants of one repo-tests suite, each in its sandbox."""

import json

import pytest

from pytest_cefeval.results.traces import decode_trace
from tests.support.clis import Offline
from tests.support.model_server import CACHED, FRESH, OUTPUT
from tests.support.repos import FIX, make_instance, write_benchmark
from tests.support.sandbox import Sandbox

# For each agent: its instruction file, and the folder of the user's own.
AGENTS = {
    "omp": ("AGENTS.md", ".omp/agent"),
    "codex": ("AGENTS.md", ".codex"),
    "claude-code": ("CLAUDE.md", ".claude"),
}
SKILL = "---\nname: a-personal-skill\ndescription: Mine.\n---\nText.\n"
each_agent = pytest.mark.parametrize("agent", AGENTS)


class Benchmark:
    """Each agent has a model of its own name, which looks around and then fixes the bug."""

    def __init__(self, folder, user, personal=False):
        self.sandbox = sandbox = Sandbox(folder / "project")
        instance = make_instance(folder / "source")
        hidden = [sandbox.root / "suites/bugs.jsonl", folder / "source/pages.py"]
        hidden.append(sandbox.write("../home/notes.txt", "private"))
        look = "".join(f"/bin/cat {path}; " for path in hidden) + f"/bin/touch {sandbox.root}/x; "
        look += "/bin/echo uid=$(id -u); python -c 'import sys; print(sys.prefix)'"
        steps = [{"shell": look}, {"shell": f"/bin/{FIX}"}, {}]
        script = dict.fromkeys(AGENTS, steps) | {"denied": [{"shell": "echo > .git/x"}, {}]}
        self.offline = Offline(sandbox, script)
        contestants, tables = "", ""
        for agent, (name, home) in AGENTS.items():
            sandbox.write(f"../home/{home}/{name}", "a-personal-rule")
            sandbox.write(f"../home/{home}/skills/mine/SKILL.md", SKILL)
            tables += f"[tool.cefeval.agents.{agent}]\npersonal = {json.dumps(personal)}\n"
            tables += f'models = ["mock/{agent}", "mock/denied"]\n' * (agent != "omp")
            contestants += self._contestant(agent, agent) + f'files = {{"{name}" = "guide.md"}}\n'
        sandbox.write("../home/.agents/skills/mine/SKILL.md", SKILL)
        sandbox.write("suites/guide.md", "a-contestants-guide")
        contestants += self._contestant("denied", "claude-code")
        write_benchmark(sandbox, [instance], {}, contestants, tables)
        self.finished = self.offline.pytest("--cef-suite", "bugs", user=user).expect()

    @staticmethod
    def _contestant(name, agent):
        return f'[[contestant]]\nname = "{name}"\nagent = "{agent}"\nmodel = "mock/{name}"\n'

    def record(self, name):
        return self.sandbox.records()[f"last-page__{name}.1"]

    def trace(self, name):
        [path] = self.sandbox.root.glob(f".cefeval/**/traces/last-page__{name}.1.json")
        return decode_trace(path.read_bytes())

    def sent(self, name):
        return json.dumps(self.offline.requests(name)[-1])


@pytest.fixture(scope="module", params=["root", "ordinary"])
def user(request):
    return request.param


@pytest.fixture(scope="module")
def benchmark(user, tmp_path_factory):
    """The ordinary user also asks for their own instructions."""
    return Benchmark(tmp_path_factory.mktemp("ranked"), user, personal=user == "ordinary")


@each_agent
def test_it_fixes_the_bug_and_its_guide_is_not_part_of_the_fix(benchmark, agent):
    row = benchmark.record(agent)["cell"]
    assert (row["contestant"], row["resolved"], row["composite"]) == (agent, True, 1), row
    [diff] = benchmark.sandbox.root.glob(f".cefeval/**/last-page__{agent}__r1/a1/git-diff.patch")
    assert diff.read_text().count("diff --git") == 1


@each_agent
def test_its_commands_run_in_the_sandbox_and_the_instances_environment(benchmark, user, agent):
    sent = benchmark.sent(agent)
    assert sent.count("Permission denied") >= 4
    assert "test_short" not in sent
    assert f"uid={0 if user == 'root' else 1000}" in sent
    assert "/work/env" in sent
    assert not (benchmark.sandbox.root / "x").exists()


@each_agent
def test_personal_instructions_reach_it_only_if_asked_for(benchmark, user, agent):
    sent = benchmark.sent(agent)
    assert "a-contestants-guide" in sent
    assert ["a-personal-rule" in sent, "a-personal-skill" in sent] == [user == "ordinary"] * 2


@each_agent
def test_it_leaves_no_session_in_the_users_home(benchmark, agent):
    files = filter(
        lambda path: path.is_file(), (benchmark.offline.home / AGENTS[agent][1]).rglob("*")
    )
    assert not [path for path in files if b"last page is missing" in path.read_bytes()]


@each_agent
def test_its_transcript_is_a_trace(benchmark, agent):
    trace = benchmark.trace(agent)
    first, second, last = trace.calls
    assert [(call.model, call.continues) for call in (first, last)] == [
        (agent, False),
        (agent, True),
    ]
    assert "The last page is missing." in first.model_dump_json()
    assert f"/bin/{FIX}" in trace.tool_calls[1]["arguments"].values()
    [answer] = (part for message in second.input for part in message.parts if part.response)
    assert (answer.id, "Permission denied" in answer.response) == (
        first.output[0].parts[0].id,
        True,
    )
    assert last.output[0].parts[0].content == "done"
    assert (last.usage.input, last.usage.output) == (FRESH + CACHED, OUTPUT)
    assert benchmark.record(agent)["metrics"]["tokens"] == 3 * (FRESH + CACHED + OUTPUT)


def test_a_denied_command_is_a_fault(benchmark):
    assert (
        benchmark.record("denied")["fault"] == "Claude Code's permissions denied Bash echo > .git/x"
    )
    assert benchmark.sandbox.metas()[0]["summary"]["faults"] == 1
