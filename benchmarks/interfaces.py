"""Times the features around model calls through each interface, at two sizes, as whole processes.

python benchmarks/interfaces.py [--size 300] [FEATURE ...]
"""

import argparse
import json
from dataclasses import dataclass, field

import bench
import tickets

CONFIG = """
[tool.cefeval]
concurrency = 64
[tool.cefeval.judge]
url = "http://127.0.0.1:8765/v1"
model = "gpt-4o-mini"
[tool.cefeval.workflows.bench]
target = "app:{target}"
{more}
"""
APP = """
import functools, tickets
from pytest_cefeval import Unavailable

triage = tickets.triage

@functools.cache
def client():
    import httpx
    return httpx.Client(base_url="http://127.0.0.1:8765/v1", timeout=60)

def asks(ticket):
    body = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": ticket["text"]}]}
    client().post("/chat/completions", json=body).raise_for_status()
    return triage(ticket)

def down(ticket):
    raise Unavailable("the index is down")

def worse(ticket):
    return triage(ticket) if int(ticket["text"].split()[-1]) % 5 else {}

def ten(case, output):
    return {str(n): (len(case.input["text"]) + n) % 10 / 10 for n in range(10)}
"""
# A model that answers at once. Its own process, in the timed one's network namespace.
SERVER = """
import asyncio, json, sys

message = {"role": "assistant", "content": '{"reason": "It is.", "pass": true}'}
usage = {"prompt_tokens": 100, "completion_tokens": 10}
body = json.dumps({"model": "gpt-4o-mini", "choices": [{"message": message}], "usage": usage})
head = "HTTP/1.1 200 OK\\r\\nContent-Type: application/json\\r\\nContent-Length: %d\\r\\n\\r\\n"

async def serve(reader, writer):
    while await reader.readline():
        asked = await reader.readuntil(b"\\r\\n\\r\\n")
        await reader.readexactly(int(asked.lower().partition(b"content-length:")[2].split()[0]))
        writer.write((head % len(body) + body).encode())

async def main():
    await asyncio.start_server(serve, "127.0.0.1", 8765, backlog=512)
    sys.exit(await (await asyncio.create_subprocess_exec(*sys.argv[1:])).wait())

asyncio.run(main())
"""


@dataclass
class Feature:
    target: str = "triage"
    config: str = ""
    flags: str = ""
    arguments: str = ""
    # The target of an earlier experiment, whose id is `old`.
    before: str | None = None
    # What the summaries must add up to, for each case.
    expected: dict = field(default_factory=lambda: {"passed": 0.9})


FEATURES = {
    "plain runs": Feature(),
    "ten numeric scores, with a baseline": Feature(
        config='scorers = ["app:ten"]',
        flags="--baseline=old",
        arguments="baseline='old'",
        before="triage",
        expected={"runs": 1},
    ),
    "every run a fault": Feature("down", expected={"faults": 1}),
    "a traced model call": Feature("asks", expected={"totalTokens": 110}),
    "a judge": Feature(config='rubric = "It is polite."'),
    "reuse, offline": Feature(
        "asks",
        flags="--reuse=old --offline",
        arguments="reuse='old', offline=True",
        before="asks",
        expected={"reusedCalls": 1},
    ),
    "four variants": Feature(config="params = {n = [1, 2, 3, 4]}", expected={"runs": 4}),
    "stopping early": Feature(
        "worse",
        flags="--baseline=old --stop-early",
        arguments="baseline='old', stop_early=True",
        before="triage",
        expected={"runs savedRuns": 1},
    ),
}


def commands(feature):
    pytest = f"pytest -q --cef-dataset=tickets.jsonl {feature.flags.replace('--', '--cef-')}"
    call = f"c.run_experiment('tickets.jsonl', {feature.arguments})"
    return {
        "pytest": pytest,
        "`-n 2`": f"{pytest} -n 2",
        "`cefeval run`": f"cefeval run tickets.jsonl -q {feature.flags}",
        "`run_experiment`": f'python -c "import pytest_cefeval as c; {call}"',
    }


def seconds(feature, command, size):
    with bench.fresh() as place:
        place.write("pyproject.toml", CONFIG.format(target=feature.target, more=feature.config))
        place.write("app.py", APP)
        place.write("server.py", SERVER)
        place.write_cases(tickets.make_cases(size))
        if feature.before:
            earlier = f"cefeval run tickets.jsonl --target=app:{feature.before} --experiment=old"
            place.time(f"python server.py {earlier}")
        timing = place.time(f"python -S server.py {command}")
        metas = place.folder.glob(".cefeval/workflows/bench/experiments/exp-*/meta.json")
        summaries = [json.loads(meta.read_bytes())["summary"] for meta in metas]
    for keys, share in feature.expected.items():
        found = sum(summary.get(key) or 0 for summary in summaries for key in keys.split())
        assert found == round(share * size), f"{keys} is {found}:\n{timing.output[-3000:]}"
    return timing.seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", nargs="*", default=list(FEATURES))
    parser.add_argument("--size", type=int, default=300, help="a multiple of ten")
    options = parser.parse_args()
    sizes = options.size, 10 * options.size
    print("| seconds for {:,} / {:,} cases |".format(*sizes), " | ".join(commands(Feature())), "|")
    print("|---|--:|--:|--:|--:|")
    for name in options.features:
        feature = FEATURES[name]
        cells = (
            " / ".join(f"{seconds(feature, command, size):.1f}" for size in sizes)
            for command in commands(feature).values()
        )
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
