"""Workflow versions: a result is never filed under a version that did not produce it."""

import pytest

from tests.support.evals import cases, in_one_process_and_under_xdist

PLATFORM = """
def log(*words):
    with open("platform.log", "a") as file:
        file.write(" ".join(words) + "\\n")

class Platform:
    def __init__(self):
        self.pins, self.inputs = {}, {}

    async def start(self, input, context):
        pinned = [v for prefix, v in self.pins.items() if context.id.startswith(prefix)]
        self.inputs[context.id] = {**input, "ran": pinned[0] if pinned else "1.0"}

    def wait_for_end(self, context):
        log("run")
        return self.inputs[context.id]

    def metrics(self, context):
        return {"tokens": 5, "steps": 2, "cost": 0.25, "durationMs": 40}

class Pinning(Platform):
    def pin_version(self, version, context_prefix):
        if version == "9":
            raise LookupError("no such version")
        self.pins[context_prefix] = version
        log("pin", version, context_prefix)
        return lambda: log("release")
"""
NEXT = ("--cef-workflow-version", "2.0", "--cef-experiment", "e")


def graph(**types):
    params = {"result": dict.fromkeys(types, "x"), "resultTypes": types}
    return {"nodes": [{"id": "out", "kind": "output", "params": params}]}


@pytest.fixture
def platform(evals):
    evals.write("hosted.py", PLATFORM)
    evals.write("live.json", graph(n="number"))
    evals.configure(workflow='target = "hosted:Pinning"\nversion = "1.0"\ngraph = "live.json"')
    evals.dataset(cases(4))
    return evals


def logged(project):
    return (project.root / "platform.log").read_text().splitlines()


def test_the_live_version_is_not_pinned_and_reports_its_metrics(platform):
    platform.run().expect()
    assert logged(platform) == ["run"] * 4
    metrics = platform.records()["c00.1"]["metrics"]
    assert metrics == {"durationMs": 40, "tokens": 5, "steps": 2, "cost": 0.25}
    assert (platform.meta()["live"], platform.meta()["resultFields"]) == (True, {"n": "number"})


@in_one_process_and_under_xdist
def test_another_version_is_pinned_first_and_released_last(platform, workers):
    platform.run(*NEXT, *workers).expect()
    lines = logged(platform)
    assert (lines[0], lines[-1], lines.count("release")) == ("pin 2.0 eval-e-", "release", 1)
    assert {each["output"]["ran"] for each in platform.records().values()} == {"2.0"}
    meta = platform.meta()
    assert (meta["workflowVersion"], meta["live"], meta["resultFields"]) == ("2.0", False, None)


def test_only_the_last_shard_releases_the_pin(platform):
    platform.run(*NEXT, "--cef-shard", "1/2").expect()
    assert "release" not in logged(platform)
    platform.run(*NEXT, "--cef-shard", "2/2").expect()
    assert logged(platform)[-1] == "release"


@in_one_process_and_under_xdist
def test_a_version_that_the_target_turns_down_is_refused(platform, workers):
    assert "no such version" in platform.run("--cef-workflow-version=9", *workers).expect(4).err
    assert platform.metas() == []


@pytest.mark.parametrize("target", ["hosted:Platform", "app:run", "http://127.0.0.1:9/"])
def test_a_target_that_cannot_pin_is_refused(platform, target):
    platform.configure(workflow=f'target = "{target}"\nversion = "1.0"')
    assert "cannot run version '2.0'" in platform.run(*NEXT).expect(4).err
    platform.assert_untouched()


def test_a_version_with_its_own_target_and_graph_warns_of_fields_it_dropped(platform):
    platform.write("next.json", graph(other="string"))
    platform.configure(
        workflow="""
        target = "hosted:Platform"
        version = "1.0"
        [tool.cefeval.workflows.wf.versions."2.0"]
        target = "app:run"
        graph = "next.json"
        """
    )
    out = platform.run(*NEXT).expect().out
    assert out.index("'n' is not in this version's Result") < out.index("d.jsonl uuuu")
    assert len(platform.calls()) == platform.meta()["summary"]["unscored"] == 4
