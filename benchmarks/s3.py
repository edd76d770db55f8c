"""A shared store with 20 ms added to every request: python benchmarks/s3.py [--cases 3080]

Whole processes, against MinIO behind a delaying proxy. Both share this machine's cores.
"""

import argparse
import resource
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import conftest  # noqa: F401 (keeps every process away from real accounts)
from tests.support.proxy import Proxy
from tests.support.s3 import new_bucket, running_minio
from tests.support.sandbox import Sandbox

DELAY_S = 0.02
CONFIG = '[tool.cefeval.workflows.bench]\ntarget = "bench:run"\n'
TARGET = """
import os
import time


def run(input):
    time.sleep(float(os.environ.get("CALL_S", 0)))
    return {"category": "billing"}
"""
# The same command, with the store's requests not overlapped.
ONE_AT_A_TIME = """
from pytest_cefeval.cli import main
from pytest_cefeval.store import protocol

protocol.DEFAULT_OVERLAP = 1
main()
"""


def project(folder, cases, bucket=None):
    made = Sandbox(folder)
    made.env |= {"PYTHONPATH": str(folder), **(bucket.env if bucket else {})}
    made.write("pyproject.toml", CONFIG)
    made.write("bench.py", TARGET)
    made.write("one_at_a_time.py", ONE_AT_A_TIME)
    for number in range(cases):
        case = {"id": f"c{number}", "input": {"text": f"Why was card {number} charged twice?"}}
        case["expected"] = {"category": "billing"}
        made.write(f"datasets/tickets/cases/c{number}.json", case)
    return made


def timed(label, proxy, sandbox, module, *args, **env):
    proxy.requests.clear()
    cpu_before, started = _children_cpu(), time.perf_counter()
    sandbox.finish(sandbox.start(module, *args, env=env)).expect()
    wall, cpu = time.perf_counter() - started, _children_cpu() - cpu_before
    print(
        f"  {label:<34}{wall:7.2f} s {cpu:6.2f} s CPU {len(proxy.requests):6,} requests", flush=True
    )
    return wall


def _children_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def verdict(what, holds):
    print(f"  {what}: {'met' if holds else 'MISSED'}\n", flush=True)
    return holds


def push_and_pull(folder, endpoint, proxy, cases):
    print(f"push and pull of {cases:,} cases")
    seconds = {}
    for way, module in (("overlapped", "pytest_cefeval"), ("one at a time", "one_at_a_time")):
        bucket = new_bucket(endpoint).through(proxy)
        for command, local in (("push", cases), ("pull", 0)):
            sandbox = project(folder / f"{command}-{module}", local, bucket)
            label = f"{command}, {way}"
            seconds[command, way] = timed(label, proxy, sandbox, module, command, "tickets")
        assert len(list(sandbox.root.glob("datasets/tickets/cases/*.json"))) == cases
    push, pull = (seconds[c, "one at a time"] / seconds[c, "overlapped"] for c in ("push", "pull"))
    return verdict(
        f"push {push:.1f}x, pull {pull:.1f}x faster; at least 10x", min(push, pull) >= 10
    )


def second_run(folder, endpoint, proxy, cases):
    print(f"two runs of {cases:,} unchanged cases")
    bucket, downloads = new_bucket(endpoint).through(proxy), 0
    for copy, local in (("a local copy", cases), ("no local copy", 0)):
        sandbox = project(folder / f"again-{local}", local, bucket)
        for turn in ("first", "second"):
            run = ("pytest", "--cef-dataset=tickets", "--cef-concurrency=64")
            timed(f"{turn}, {copy}", proxy, sandbox, *run)
        downloads += sum(verb == "GET" and "/cases/" in target for verb, target in proxy.requests)
    return verdict(f"second runs downloaded {downloads} cases; none", downloads == 0)


def slow_target(folder, endpoint, proxy):
    print("1,000 cases x 200 ms at concurrency 64")
    bucket, seconds = new_bucket(endpoint), {}
    run = ("pytest", "--cef-dataset=tickets", "--cef-concurrency=64")
    for store, used in (("folder", None), ("S3", bucket.through(proxy))):
        sandbox = project(folder / f"slow-{store}", 1000, used)
        for state in ("empty", "has the dataset"):
            seconds[store, state] = timed(f"{store}, {state}", proxy, sandbox, *run, CALL_S="0.2")
    assert [meta["summary"]["passed"] for meta in bucket.metas()] == [1000, 1000]
    assert len(bucket.keys("*/runs/*")) == 2000
    empty, full = (seconds["S3", s] / seconds["folder", s] for s in ("empty", "has the dataset"))
    met = verdict(f"with the dataset stored, {full:.2f}x the folder; at most 1.5x", full <= 1.5)
    return verdict(f"uploading it too, {empty:.2f}x the folder; at most 1.5x", empty <= 1.5) and met


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=3080)
    parser.add_argument("--only", choices=["transfer", "second-run", "slow-target"])
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as temporary,
        running_minio(folder := Path(temporary)) as endpoint,
        Proxy(endpoint, DELAY_S) as proxy,
    ):
        parts = {
            "transfer": lambda: push_and_pull(folder, endpoint, proxy, options.cases),
            "second-run": lambda: second_run(folder, endpoint, proxy, options.cases),
            "slow-target": lambda: slow_target(folder, endpoint, proxy),
        }
        met = [part() for name, part in parts.items() if options.only in (None, name)]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
