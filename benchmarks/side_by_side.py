"""Times us and other eval tools on the same work, taking turns, and checks what each saved.

    python benchmarks/side_by_side.py [--rounds N] [--only TOOL...] [WORK ...]

Needs `unshare` and `ip`; promptfoo needs Node.js 22.22 or newer.
"""

import argparse
from collections import defaultdict

import bench
import tickets

_OURS = "pytest -q --cef-dataset=tickets.jsonl --cef-concurrency={c} --cef-target=tickets:"
_PYTHON = (
    'python -c "from pytest_cefeval import run_experiment; '
    "run_experiment('tickets.jsonl', concurrency={c}, target='tickets:%s')\""
)
_PYTEST = "pytest -q --tb=line --junitxml=junit.xml with_pytest.py"
# Name -> (environment, command).
ENTRANTS = {
    "pytest, sync target": ("cefeval", _OURS + "triage"),
    "pytest, async target": ("cefeval", _OURS + "triage_async"),
    "pytest -n 2": ("cefeval", _OURS + "triage -n 2"),
    "cefeval run": (
        "cefeval",
        "cefeval run tickets.jsonl --concurrency={c} --target=tickets:triage -q",
    ),
    "run_experiment, sync target": ("cefeval", _PYTHON % "triage"),
    "run_experiment, async target": ("cefeval", _PYTHON % "triage_async"),
    "braintrust": ("braintrust", "python with_braintrust.py"),
    "pydantic-evals": ("pydantic-evals", "python with_pydantic_evals.py"),
    "inspect-ai": (
        "inspect-ai",
        "inspect eval with_inspect.py --model none --display none --max-samples {c}",
    ),
    "promptfoo": ("promptfoo", "promptfoo eval --no-cache --no-table --no-progress-bar -j {c}"),
    "pytest-xdist -n 16": ("xdist", _PYTEST + " -n 16"),
    "bare pytest": ("xdist", _PYTEST),
}
_SLOW = {"inspect-ai", "promptfoo", "pytest-xdist -n 16"}
# Name -> (cases, latency in ms, concurrency, who sits out).
WORK = {
    "latency": (1000, 200, 64, {"bare pytest"}),
    "overhead": (1000, 0, 64, {"pytest-xdist -n 16"}),
    "instant": (10_000, 0, 64, _SLOW),
    "one": (1, 0, 4, _SLOW | {"pytest -n 2"}),
}
IDLE = {
    "pytest, one test, with us": ("cefeval", "pytest -q test_one.py"),
    "pytest, one test, without us": ("xdist", "pytest -q test_one.py"),
    "cefeval --help": ("cefeval", "cefeval --help"),
}


def run_once(name, cases, latency_ms, concurrency):
    tool, command = ENTRANTS[name]
    with bench.fresh(tool, LATENCY_MS=latency_ms, CONCURRENCY=concurrency) as place:
        place.write_cases(tickets.make_cases(cases))
        if tool == "promptfoo":
            place.time("python with_promptfoo.py")
        # The others exit with 1 or 100 when a case fails.
        timing = place.time(
            command.format(c=concurrency), (0,) if tool == "cefeval" else (0, 1, 100)
        )
        place.check_saved(tool, cases, tickets.passes_among(cases))
        return timing


def run_idle(name):
    tool, command = IDLE[name]
    with bench.fresh(tool) as place:
        place.write("test_one.py", "def test_one():\n    assert 1 + 1 == 2\n")
        return place.time(command)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*", default=[*WORK, "idle"])
    parser.add_argument("--rounds", type=int, default=3, help="short runs get seven times as many")
    parser.add_argument("--only", nargs="+", default=[*bench.PACKAGES])
    options = parser.parse_args()
    for work in options.work:
        *size, sitting_out = WORK.get(work, [set()])
        entrants = ENTRANTS if size else IDLE
        names = [
            n for n, (tool, _) in entrants.items() if n not in sitting_out and tool in options.only
        ]
        timings = defaultdict(list)
        for name in names:  # fills the bytecode caches
            run_once(name, 1, 0, 2) if size else run_idle(name)
        for _ in range(options.rounds * (7 if work in ("one", "idle") else 1)):
            for name in names:
                timings[name].append(run_once(name, *size) if size else run_idle(name))
        print(f"\n| {work} | seconds | range | MB |\n|---|--:|--:|--:|")
        for name, each in timings.items():
            middle, seconds = bench.median(each), [timing.seconds for timing in each]
            spread = f"{min(seconds):.3f} to {max(seconds):.3f}"
            print(
                f"| {name} | {middle.seconds:.3f} | {spread} | {middle.megabytes:.0f} |", flush=True
            )


if __name__ == "__main__":
    main()
