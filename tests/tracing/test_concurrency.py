"""How many calls reach a provider at once, and what its refusals do to a run."""

import collections
import threading
import time

import pytest

from tests.support.http_server import reply, serving
from tests.support.provider import answer, chat, refusal


class Crowd:
    """A step for `serving` that takes its time, and counts the requests that it holds at once."""

    def __init__(self, step, seconds, slots=1000):
        self._step = step
        self._seconds = seconds
        self._slots = threading.Semaphore(slots)
        self._held = []
        self.most = 0

    def __call__(self, request):
        self._held.append(None)
        self.most = max(self.most, len(self._held))
        with self._slots:
            time.sleep(self._seconds)
        self._held.pop()
        return self._step(request)


def passes(request):
    return chat(request.json, text='{"pass": true}')


_PYTHON = "import pytest_cefeval; pytest_cefeval.run_experiment('tickets', target='app:run')"
WAYS_IN = {
    "pytest": lambda project: project.run("run"),
    "xdist": lambda project: project.run("run", "-n2"),
    "cefeval-run": lambda project: project.cefeval("run", "tickets", "--target=app:run").expect(),
    "python": lambda project: project.finish(project.start("main", env={"PYTHONPATH": "."})),
}


@pytest.mark.parametrize("way", WAYS_IN)
def test_concurrency_grows_while_runs_wait_for_a_model(project, way):
    project.script(crowd := Crowd(answer, 1))
    project.write_cases(80)
    project.write("main.py", _PYTHON)
    WAYS_IN[way](project)
    assert [meta["summary"]["passed"] for meta in project.metas()] == [80]
    assert crowd.most > 8


@pytest.mark.parametrize("workers", [0, 2])
def test_a_number_is_a_ceiling(project, workers):
    project.script(crowd := Crowd(answer, 0.3))
    project.write_cases(40)
    project.run("run", "--cef-concurrency=6", f"-n{workers}")
    assert crowd.most <= 6


def test_a_target_that_is_not_seen_to_call_a_model_stays_at_four_while_its_judge_grows(project):
    project.configure(f'[tool.cefeval.judge]\nurl = "{project.provider.url}"\nmodel = "referee"')
    project.script(judge := Crowd(passes, 1.5))
    project.write_cases(80, rubric="It is right.")
    with serving(target := Crowd(lambda request: reply("billing"), 0.2)) as server:
        project.run(server.url)
    assert project.summary()["passed"] == 80
    assert target.most <= 4
    assert judge.most > 8


def test_a_server_that_only_queues_is_not_swamped(project):
    project.script(crowd := Crowd(answer, 0.15, slots=1))
    project.write_cases(60)
    project.run("run")
    assert project.summary()["passed"] == 60
    assert crowd.most <= 12


def test_one_providers_limit_holds_up_no_other_variant(project):
    answered = collections.Counter()

    def step(request):
        model = request.json["model"]
        if model == "gpt-4o" and answered["gpt-4o-mini"] < 30:
            return refusal(Retry_After=3)
        answered[model] += 1
        return answer(request)

    project.script(step)
    project.write_cases(30)
    project.run("run", "--cef-param=model=gpt-4o", "--cef-param=model=gpt-4o-mini")
    assert [meta["summary"]["passed"] for meta in project.metas()] == [30, 30]


def test_refusals_change_neither_the_result_nor_the_latency(project):
    seen = set()

    def step(request):
        is_new = (text := str(request.json)) not in seen
        seen.add(text)
        return refusal(Retry_After=9) if is_new else answer(request)

    project.script(step)
    project.configure("timeout-ms = 8000")
    project.run("run")
    assert project.summary()["passed"] == 3
    (call,) = project.trace("c0.1")["calls"]
    assert (call["retries"], call["waitedMs"] >= 9000) == (1, True)


@pytest.mark.parametrize(
    ("step", "workers"),
    [(refusal(401, "invalid_api_key"), 0), (refusal(429, "insufficient_quota"), 2)],
    ids=["key", "quota-under-xdist"],
)
def test_a_rejected_key_or_a_spent_quota_stops_the_run_with_one_message(project, step, workers):
    project.script(step)
    project.write_cases(200)
    ran = project.run("forgiving", f"-n{workers}", code=3)
    assert len(project.provider.requests) == len(project.records()) < 20
    assert ran.text.count("no model call can succeed") == 1
    project.script(answer)
    project.run("forgiving")
    assert project.summary()["passed"] == 200


def test_a_refusal_that_the_target_swallows_is_a_fault_and_its_own_mistake_is_not(project):
    steps = {"Ticket 0": refusal(503), "Ticket 1": refusal(400, "context_length_exceeded")}
    project.script(lambda r: steps.get(r.json["messages"][0]["content"]) or answer(r))
    project.run("forgiving")
    refused, mistaken, right = project.records().values()
    assert "answered HTTP 503 to each of 8 tries" in refused["fault"]
    assert (mistaken.get("fault"), mistaken["pass"], right["pass"]) == (None, False, True)
