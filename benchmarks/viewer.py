"""Times `cefeval view` and the report in Chromium, from asking for an address to seeing it drawn.

python benchmarks/viewer.py [--experiments 1000] [--runs 100000]

Needs the `dev` extra and `chromium`. Each figure is the median of three, each with a new server.
"""

import argparse
import contextlib
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tickets
from playwright.sync_api import sync_playwright

from pytest_cefeval import run_experiment

TRIES = 3


def run(count, experiment_id):
    """Returns the folder of a new experiment, in a store of its own."""
    cases = "".join(json.dumps(case) + "\n" for case in tickets.make_cases(count))
    Path("tickets.jsonl").write_text(cases)
    options = {"store": experiment_id, "experiment_id": experiment_id, "concurrency": 64}
    meta = run_experiment("tickets.jsonl", target=tickets.triage, **options)
    return Path(experiment_id, "workflows", meta.workflow_id, "experiments", experiment_id)


def copy_meta(folder, count):
    """The list reads only the metas, so the copies need no runs."""
    for at in range(count - 1):
        copy = folder.with_name(f"copy-{at}")
        copy.mkdir()
        shutil.copy(folder / "meta.json", copy)


@contextlib.contextmanager
def served(folder):
    command = [sys.executable, "-m", "pytest_cefeval", "view", "--store", folder.parts[0]]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().split()[0]
        finally:
            server.terminate()


def measure(browser, title, start, address, **marks):
    """`start()` gives the first part of the address. Each mark is a selector to wait for."""
    seconds = {name: [] for name in marks}
    for _ in range(TRIES):
        with start() as url, browser.new_page() as page:
            started = time.perf_counter()
            page.goto(url + address, wait_until="commit")
            for name, selector in marks.items():
                page.wait_for_function(
                    "selector => document.querySelector(selector)", arg=selector, timeout=600_000
                )
                seconds[name].append(time.perf_counter() - started)
    figures = (f"{name} {statistics.median(each):.2f} s" for name, each in seconds.items())
    print(f"{title}: {', '.join(figures)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--experiments", type=int, default=1000)
    parser.add_argument("--runs", type=int, default=100_000)
    sizes = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="bench-") as root, contextlib.chdir(root):
        many, large = run(50, "many"), run(sizes.runs, "large")
        copy_meta(many, sizes.experiments)
        report = (large / "report.html").resolve()
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            title = f"cefeval view, {sizes.experiments:,} experiments"
            measure(browser, title, lambda: served(many), "", list=".experiment")
            marks = {"verdict": ".verdict", "cases": ".row"}
            title = f"cefeval view, {sizes.runs:,} runs"
            address = f"#/?of=workflows/{large.parts[2]}/large"
            measure(browser, title, lambda: served(large), address, **marks)
            title = f"report.html, {sizes.runs:,} runs, {report.stat().st_size / 1e6:.1f} MB"
            measure(browser, title, lambda: contextlib.nullcontext(report.as_uri()), "", **marks)


if __name__ == "__main__":
    main()
