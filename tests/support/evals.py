"""A project whose target does what each case's input tells it to, and logs every call."""

import json
import textwrap
from pathlib import Path

import pytest

from tests.support.sandbox import Sandbox, wait_until

TARGET = Path(__file__).with_name("app.py").read_text()


def case(case_id, *, miss=False, tags=None, **input):
    made = {"id": case_id, "input": {"n": 1, **input}, "expected": {"n": 2 if miss else 1}}
    return {**made, "tags": tags} if tags else made


def cases(count, **input):
    return [case(f"c{number:02}", **input) for number in range(count)]


def graded_cases(count):
    """For `app:by_skill`, the easiest first."""
    return [case(f"c{number:02}", difficulty=number / count) for number in range(count)]


class EvalProject(Sandbox):
    def __init__(self, root):
        super().__init__(root)
        self.write("app.py", TARGET)
        self.write("calls.log", "")
        self.configure()

    def configure(self, top="", workflow='target = "app:run"'):
        tables = ["[tool.cefeval]", top, "[tool.cefeval.workflows.wf]", workflow]
        self.write("pyproject.toml", "\n".join(map(textwrap.dedent, tables)) + "\n")

    def dataset(self, cases, name="d", *, folder=False):
        if folder:
            for each in cases:
                self.write(f"datasets/{name}/cases/{each['id']}.json", each)
        else:
            self.write(f"datasets/{name}.jsonl", "".join(json.dumps(c) + "\n" for c in cases))

    def run(self, *args, **options):
        return self.pytest("--cef-dataset", "d", *args, **options)

    def start_run(self, *args):
        return self.start("pytest", "--cef-dataset", "d", *args)

    def events(self):
        return [line.split() for line in (self.root / "calls.log").read_text().splitlines()]

    def calls(self):
        return [run for event, run, _ in self.events() if event == "start"]

    def forget_calls(self):
        self.write("calls.log", "")

    def wait_for(self, *, calls=0, records=0):
        wait_until(lambda: len(self.calls()) >= calls and len(self.records()) >= records)

    def release(self):
        self.write("released", "")

    def most_in_flight(self):
        now = most = 0
        for event, *_ in self.events():
            now += 1 if event == "start" else -1
            most = max(most, now)
        return most

    def meta(self):
        (only,) = self.metas()
        return only

    def collected(self, *args):
        listed = self.pytest("--collect-only", "-q", *args).expect().out
        return [line for line in listed.splitlines() if "::" in line]

    def assert_untouched(self):
        assert self.calls() == []
        assert not (self.root / ".cefeval").exists()


@pytest.fixture
def evals(tmp_path):
    project = EvalProject(tmp_path / "project")
    yield project
    project.close()


in_one_process_and_under_xdist = pytest.mark.parametrize(
    "workers", [(), ("-n", "2")], ids=["one-process", "xdist"]
)
