"""Times each feature, whole process, at its usual size and at ten times that.

python benchmarks/scaling.py [--size 1000] [FEATURE ...]
"""

import argparse
import csv
import io
import json
import shutil

import bench
import tickets

RUN = "pytest -q --cef-concurrency=64 --cef-dataset=tickets"
CONFIG = '[tool.cefeval.workflows.bench]\ntarget = "tickets:triage"\ndatasets = "data"\n'
FUNCTION = """
import pytest, tickets

@pytest.mark.cef_dataset("tickets")
def test_it(%s):
    %s
"""
# Its own process, in the timed one's network namespace, on the same cores.
SERVER = """
import asyncio, json, subprocess, sys, tickets

async def serve(reader, writer):
    while await reader.readline():
        head = await reader.readuntil(b"\\r\\n\\r\\n")
        size = int(head.lower().partition(b"content-length:")[2].split()[0])
        body = json.dumps(tickets.triage(json.loads(await reader.readexactly(size)))).encode()
        writer.write(b"HTTP/1.1 200 OK\\r\\nContent-Length: %d\\r\\n\\r\\n%s" % (len(body), body))

async def main():
    await asyncio.start_server(serve, "127.0.0.1", 8765)
    sys.exit(await (await asyncio.create_subprocess_exec(*sys.argv[1:])).wait())

asyncio.run(main())
"""
FEATURES = {}


def feature(name, **variables):
    def register(function):
        FEATURES[name] = function, variables
        return function

    return register


def write_lines(place, size, expected=tickets.EXPECTED):
    place.write_cases(tickets.make_cases(size, expected), "data/tickets.jsonl")


def write_folder(place, size):
    for case in tickets.make_cases(size):
        place.write(f"data/tickets/cases/{case['id']}.json", json.dumps(case))


def run_checked(place, size, command=RUN, passed=None):
    timing = place.time(command)
    place.check_saved("cefeval", size, tickets.passes_among(size) if passed is None else passed)
    return timing


@feature("outputs of 100 kB", OUTPUT_PADDING=100_000)
@feature("outputs of 10 kB", OUTPUT_PADDING=10_000)
@feature("JSON Lines")
def lines(place, size):
    write_lines(place, size)
    return run_checked(place, size)


@feature("folder")
def folder(place, size):
    write_folder(place, size)
    return run_checked(place, size)


@feature("CSV")
def table(place, size):
    expected = [v if isinstance(v, str) else json.dumps(v) for v in tickets.EXPECTED.values()]
    rows = csv.writer(text := io.StringIO())
    rows.writerow(["id", "text", *(f"expected.{key}" for key in tickets.EXPECTED)])
    rows.writerows([c["id"], c["input"]["text"], *expected] for c in tickets.make_cases(size))
    place.write("data/tickets.csv", text.getvalue())
    return run_checked(place, size)


@feature("every case misses")
def misses(place, size):
    write_lines(place, size, {"category": "other", "reply": {"language": "fr", "to": ["a"]}})
    return run_checked(place, size, passed=0)


@feature("regex-heavy")
def regex(place, size):
    patterns = {
        "category": r"^(billing|shipping)$",
        "reply.language": r"^[a-z]{2}(-[A-Z]{2})?$",
        "tags.0": r"^(?!.*sorry)\w+$",
    }
    write_lines(place, size, {key: {"$regex": pattern} for key, pattern in patterns.items()})
    return run_checked(place, size, passed=size)


@feature("one node id, from a file")
def one_line(place, size):
    write_lines(place, size)
    return run_checked(place, 1, "pytest -q data/tickets.jsonl::case-00500")


@feature("one node id, from a folder")
def one_file(place, size):
    write_folder(place, size)
    return run_checked(place, 1, "pytest -q data/tickets/cases/case-00500.json::case-00500")


@feature("--collect-only")
def collect(place, size):
    write_lines(place, size)
    return place.time(f"{RUN} --collect-only")


@feature("a `cef_run` function")
def asserting(place, size):
    write_lines(place, size)
    place.write("test_it.py", FUNCTION % ("cef_run", "assert cef_run.output['confidence']"))
    return run_checked(place, size, "pytest -q --cef-concurrency=64 test_it.py")


@feature("a `cef_case` function")
def body(place, size):
    write_lines(place, size)
    place.write(
        "test_it.py", FUNCTION % ("cef_case", "cef_case.check(tickets.triage(cef_case.input))")
    )
    return run_checked(place, size, "pytest -q test_it.py")


@feature("-n 2")
def workers(place, size):
    write_lines(place, size)
    return run_checked(place, size, f"{RUN} -n 2")


@feature("--junitxml, every case misses")
def junit(place, size):
    write_lines(place, size, {"category": "other"})
    return run_checked(place, size, f"{RUN} --junitxml=junit.xml", passed=0)


@feature("HTTP target")
def http(place, size):
    write_lines(place, size)
    place.write("server.py", SERVER)
    return run_checked(place, size, f"python server.py {RUN} --cef-target=http://127.0.0.1:8765/")


@feature("run_experiment")
def python(place, size):
    write_lines(place, size)
    code = "import pytest_cefeval as c; c.run_experiment('tickets', concurrency=64)"
    return run_checked(place, size, f'python -c "{code}"')


def after_runs(command, *ids):
    def timed(place, size):
        write_lines(place, size)
        for experiment_id in ids:
            place.time(f"{RUN} --cef-experiment={experiment_id}")
        return place.time(command)

    return timed


feature("resume, all replayed")(after_runs(f"{RUN} --cef-experiment=a", "a"))
feature("with a baseline")(after_runs(f"{RUN} --cef-baseline=a", "a"))
feature("rescore")(after_runs("cefeval rescore a", "a"))
feature("compare")(after_runs("cefeval compare a b", "a", "b"))
feature("report")(after_runs("cefeval report a", "a"))


@feature("experiments, that many stored")
def experiments(place, size):
    write_lines(place, 10)
    place.time(f"{RUN} --cef-experiment=0")
    stored = place.folder / ".cefeval/workflows/bench/experiments"
    for number in range(1, size):
        shutil.copytree(stored / "0", stored / str(number), ignore=shutil.ignore_patterns("re*"))
    return place.time("cefeval experiments")


@feature("push, to a folder")
def push(place, size):
    write_folder(place, size)
    return place.time("cefeval push tickets --store team")


@feature("pull, from a folder")
def pull(place, size):
    push(place, size)
    return place.time("cefeval pull tickets --store team --dir elsewhere")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", nargs="*", default=list(FEATURES))
    parser.add_argument("--size", type=int, default=1000)
    options = parser.parse_args()
    sizes = options.size, 10 * options.size
    print("| feature | {:,} | {:,} | ratio |\n|---|--:|--:|--:|".format(*sizes))
    for name in options.features:
        function, variables = FEATURES[name]
        timings = []
        for size in sizes:
            with bench.fresh(**variables) as place:
                place.write("pyproject.toml", CONFIG)
                timings.append(function(place, size))
        cells = " | ".join(f"{each.seconds:.2f} s, {each.megabytes:.0f} MB" for each in timings)
        print(f"| {name} | {cells} | {timings[1].seconds / timings[0].seconds:.1f} |", flush=True)


if __name__ == "__main__":
    main()
