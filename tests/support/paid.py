"""A project whose target logs every call, so that a lost or repeated one shows."""

import json
import os
from collections import Counter
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from tests.support.sandbox import Sandbox

CONCURRENCY = 4
EXPERIMENT = "trial"
PREFIX = f"workflows/paid/experiments/{EXPERIMENT}/"
RUN = ("--cef-dataset", "numbers", "--cef-experiment", EXPERIMENT, "-p", "no:cacheprovider")

CONFIG = f"""
[tool.cefeval]
concurrency = {CONCURRENCY}

[tool.cefeval.workflows.paid]
target = "paid:run"
"""
TARGET = """
import os
import time

from pytest_cefeval import Outcome


def run(input, context):
    number = input["number"]
    with open(os.environ["CALL_LOG"], "a") as log:
        log.write(f"{context.case_id}.{context.repeat} {context.id} {os.getcwd()}\\n")
    is_held = number >= int(os.environ.get("HOLD_FROM", 10**9))
    while is_held and not os.path.exists(log.name + ".go"):
        time.sleep(0.01)
    time.sleep(0.002)
    if number % 11 == 10:
        raise ValueError("the target's own error")
    return Outcome({"double": 2 * number + (number % 5 == 4)}, tokens=number, cost=0.25)


def slow(case, output):
    with open(os.environ["CALL_LOG"] + ".scoring", "a") as log:
        log.write(f"{case.id}.1\\n")
    time.sleep(0.01)
    return True
"""


class PaidProject(Sandbox):
    """Projects in sibling folders share one call log. With no `bucket`, the store is a folder."""

    def __init__(self, root, cases=24, bucket=None, store=None):
        super().__init__(root)
        self.cases, self.bucket, self.store = cases, bucket, root / (store or ".cefeval")
        self._log = root.parent / "calls.log"
        self._log.touch()
        self.env |= {"CALL_LOG": str(self._log)}
        self.env |= bucket.env if bucket else {"CEF_EVAL_STORE": str(self.store)} if store else {}
        self.write("pyproject.toml", CONFIG)
        self.write("paid.py", TARGET)
        for number in range(cases):
            self.write_case(number)

    def write_case(self, number, **more):
        case = {"id": f"c{number:03}", "input": {"number": number, **more}}
        case["expected"] = {"double": 2 * number}
        self.write(f"datasets/numbers/cases/{case['id']}.json", case)

    def add_slow_scorer(self):
        self.write("pyproject.toml", CONFIG + 'scorers = ["paid:slow"]\n')

    def scored(self):
        """The runs on which the slow scorer has begun."""
        log = Path(f"{self._log}.scoring")
        return set(log.read_text().split()) if log.exists() else set()

    def start_held(self, first_held, *args):
        """Start a run in which the cases from `first_held` on wait for `release`."""
        return self.start("pytest", *RUN, *args, env={"HOLD_FROM": str(first_held)})

    def release(self):
        Path(f"{self._log}.go").touch()

    def call_log(self):
        """(run, context, working folder) of each call."""
        return [line.split(" ", 2) for line in self._log.read_text().splitlines()]

    def calls(self):
        return Counter(run for run, _, _ in self.call_log())

    def stored(self, pattern="*"):
        """The store's keys and values, read without the product."""
        if self.bucket:
            return {key: self.bucket.read(key) for key in self.bucket.keys(pattern)}
        paths = (Path(folder, name) for folder, _, names in os.walk(self.store) for name in names)
        keys = {path.relative_to(self.store).as_posix(): path for path in paths}
        return {
            key: path.read_bytes()
            for key, path in keys.items()
            if not key.startswith(".") and fnmatchcase(key, pattern)
        }

    def runs(self):
        stored = self.stored(f"{PREFIX}runs/*")
        return {PurePosixPath(key).stem: data for key, data in stored.items()}

    def meta(self):
        (data,) = self.stored("*/meta.json").values()
        return json.loads(data)

    def assert_whole(self):
        """One completed experiment, whose summary is what the target's rule gives."""
        numbers, meta = range(self.cases), self.meta()
        errors = sum(number % 11 == 10 for number in numbers)
        passed = sum(number % 11 != 10 and number % 5 != 4 for number in numbers)
        counted = [meta["summary"][key] for key in ("runs", "passed", "errors")]
        assert (meta["status"], counted) == ("completed", [self.cases, passed, errors]), meta
        assert sorted(self.runs()) == [f"c{number:03}.1" for number in numbers]
        (junit,) = self.stored(f"{PREFIX}junit.xml").values()
        assert junit.count(b"<testcase ") == self.cases

    def assert_each_called_once(self):
        assert self.calls() == {f"c{number:03}.1": 1 for number in range(self.cases)}, self.calls()
