"""Times us and Inspect, at default settings, against a provider with a rate limit.

    python benchmarks/metered.py [--only ENTRANT...] [WORK ...]

A work is a name from WORK, or CASES,LATENCY,RATE[,STATES[,SPREAD]] such as `300,1.5,10`.
A run counts only if every case has a result, and nine in ten pass. Needs `unshare` and `ip`.
"""

import argparse
import json
import os
import shlex
from typing import NamedTuple

import bench

# Both tools need the SDK, which the other benchmarks' environments must not have.
bench.TOOLS /= "metered"
for _tool in ("cefeval", "inspect-ai"):
    bench.PACKAGES[_tool].append("openai")


class Work(NamedTuple):
    cases: int
    latency_s: float
    rate: float
    states: str = ""
    spread: float = 0

    @property
    def floor_s(self):
        """The first second's worth of calls can go at once."""
        return max(self.cases / self.rate - 1, 0) + self.latency_s


WORK = {
    "600": Work(600, 2, 40, "requests"),
    "2000": Work(2000, 4, 80, "requests"),
    "tokens": Work(600, 2, 40, "tokens"),
    "unstated-slow": Work(200, 1.2, 7),
    "unstated-fast": Work(1400, 0.6, 47),
    "unstated-long": Work(600, 3.3, 22, spread=0.25),
}
APP = """
from openai import AsyncOpenAI, OpenAI

def request(text):
    return {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": text}]}
"""
ASYNC_APP = f"""{APP}
client = AsyncOpenAI()

async def run(text):
    return (await client.chat.completions.create(**request(text))).choices[0].message.content
"""
SYNC_APP = ASYNC_APP.replace("= Async", "= ").replace("async ", "").replace("await ", "")
INSPECT_TASK = """
import json
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import Score, accuracy, scorer

@scorer(metrics={"output": [accuracy()]})
def checks():
    async def score(state, target):
        return Score(value={"output": state.output.completion == target.text})
    return score

@task
def tickets():
    cases = map(json.loads, open("tickets.jsonl"))
    samples = [Sample(id=case["id"], input=case["input"], target="billing") for case in cases]
    return Task(dataset=samples, scorer=checks())
"""
_PYTEST = "pytest -q --cef-dataset=tickets.jsonl --cef-target=app:run"
_SHARD = f"{_PYTEST} --cef-experiment=shared --cef-shard"
_PYTHON = "import pytest_cefeval as cef; cef.run_experiment('tickets.jsonl', target='app:run')"
# Name -> (environment, app.py, command).
ENTRANTS = {
    "pytest": ("cefeval", ASYNC_APP, _PYTEST),
    "inspect-ai": (
        "inspect-ai",
        INSPECT_TASK,
        "inspect eval app.py --model openai/gpt-4o-mini -M responses_api=false --display none",
    ),
    "sync": ("cefeval", SYNC_APP, _PYTEST),
    "xdist": ("cefeval", ASYNC_APP, f"{_PYTEST} -n 2"),
    "shards": ("cefeval", ASYNC_APP, f"sh -c '{_SHARD}=1/2 & {_SHARD}=2/2 && wait $!'"),
    "cefeval-run": ("cefeval", ASYNC_APP, "cefeval run tickets.jsonl --target=app:run -q"),
    "run_experiment": ("cefeval", ASYNC_APP, f'python -c "{_PYTHON}"'),
}


def cases(count):
    expected = {"output": "billing"}
    return [
        {"id": f"t{n}", "input": f"Refund order {n}", "expected": expected} for n in range(count)
    ]


def against(limits, command):
    """The command line that runs `command` beside a provider."""
    provider = ["python", str(bench.HERE / "metered_provider.py"), json.dumps(limits)]
    return f"{shlex.join(provider)} {command}"


def run_once(name, work):
    """Seconds, CPU seconds, and the calls that were paid for and refused."""
    tool, app, command = ENTRANTS[name]
    limits = {key: value for key, value in work._asdict().items() if key != "cases"}
    with bench.fresh(tool) as place:
        place.write("app.py", app)
        place.write_cases(cases(work.cases))
        figures = place.time(against(limits, command)).output.split()[-4:]
        place.check_saved(tool, work.cases, work.cases - work.cases // 10)
    return map(float, figures)


def parse_work(text):
    kinds = Work.__annotations__.values()
    return WORK.get(text) or Work(*(k(v) for k, v in zip(kinds, text.split(","), strict=False)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*", type=parse_work, default=[*WORK.values()])
    parser.add_argument("--only", nargs="+", choices=ENTRANTS, default=["pytest", "inspect-ai"])
    options = parser.parse_args()
    for name in options.only:  # fills the bytecode caches
        run_once(name, Work(2, 0, 100))
    for work in options.work:
        print(f"\n{work}: the floor is {work.floor_s:.1f} s\n")
        print("| | seconds | times the floor | CPU seconds | paid | refused | load |")
        print("|---" + "|--:" * 6 + "|")
        for name in options.only:
            seconds, cpu_s, paid, refused = run_once(name, work)
            figures = f"{seconds:.1f} | {seconds / work.floor_s:.2f} | {cpu_s:.1f}"
            figures += f" | {paid:g} | {refused:g}"
            print(f"| {name} | {figures} | {os.getloadavg()[0]:.1f} |", flush=True)


if __name__ == "__main__":
    main()
