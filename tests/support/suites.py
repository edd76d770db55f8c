"""A one-fixture task, and ways to run it in this process or in a sandbox."""

import contextlib
import json
import os
from pathlib import Path

import psutil

from pytest_cefeval.agents.fixtures import load_fixtures, materialize
from pytest_cefeval.agents.git import run_git
from pytest_cefeval.agents.suite_eval import load_suite_eval
from pytest_cefeval.agents.tasks import task_registry, weighted_sum
from pytest_cefeval.config import Config, Project
from pytest_cefeval.runner.run import Parent, Run

REPO = Path(__file__).parents[2]
COMMIT = "git add -A && git commit -qm 'feat: the work'"
FIRST_PATCH = """\
From 0000000000000000000000000000000000000000 Mon Sep 17 00:00:00 2001
From: A <a@example.invalid>
Date: Sat, 1 Jan 2000 00:00:00 +0000
Subject: [PATCH] start

---
diff --git a/a.txt b/a.txt
new file mode 100644
--- /dev/null
+++ b/a.txt
@@ -0,0 +1 @@
+one
"""
DIRTY_PATCH = "diff --git a/a.txt b/a.txt\n--- a/a.txt\n+++ b/a.txt\n@@ -1 +1,2 @@\n one\n+two\n"


def write_fixture(folder, toml="expectedCommits = 1"):
    (folder / "history").mkdir(parents=True)
    (folder / "fixture.toml").write_text(toml)
    (folder / "history/0001.patch").write_text(FIRST_PATCH)
    (folder / "dirty.patch").write_text(DIRTY_PATCH)


def suite_toml(weights="clean = 1", tables="", **keys):
    keys = {
        "task": "tidy",
        "agent": "shell",
        "models": ["p/m"],
        "thinking": ["low"],
        "fixtures": ["one"],
        "backoffS": 0,
        **keys,
    }
    lines = [f"{key} = {json.dumps(value)}" for key, value in keys.items() if value is not None]
    return "\n".join([*lines, "[weights]", weights, tables])


class TidyTask:
    """Commit the one changed file."""

    name = "tidy"
    text = "Commit it."

    def __init__(self, folder="fixtures"):
        self.folder = Path(folder).absolute()

    def fixtures(self):
        return load_fixtures(self.folder)

    def prepare(self, fixture, workdir):
        return materialize(fixture, workdir)

    def prompt(self, fixture):
        return self.text

    def grade(self, fixture, prepared):
        commits = run_git(prepared.repo, "rev-list", "--count", f"{prepared.base_tip}..HEAD")
        clean = not run_git(prepared.repo, "status", "--porcelain")
        return {"commits": int(commits), "clean": clean}

    def composite(self, metrics, weights):
        return weighted_sum(metrics, weights)


def write_project(sandbox, script="", config="", **suite):
    """A project whose `shell` agent runs `script` with the model as $1 and a folder as $2.

    It may write to that folder, which is `out` in the project.
    """
    (sandbox.root / "out").mkdir(exist_ok=True)
    sandbox.env["PYTHONPATH"] = str(REPO)
    command = json.dumps(["sh", "-c", script, "sh", "{model}", "{root}/out"])
    sandbox.write(
        "pyproject.toml",
        '[tool.cefeval]\ntasks = ["tests.support.suites:TidyTask"]\n'
        f"[tool.cefeval.agents.shell]\ncommand = {command}\nwritable = ['out']\n{config}",
    )
    write_fixture(sandbox.root / "fixtures/one")
    sandbox.write("suites/s.toml", suite_toml(**suite))


class Artifacts(dict):
    """Stands in for the store, and keeps a cell's files by name."""

    def put(self, key, data):
        self[key.split("/", 3)[3]] = os.fsdecode(data)

    def get(self, key):
        text = super().get(key.split("/", 3)[3])
        return None if text is None else os.fsencode(text)


class Bench:
    """Loads a suite and runs its first cell in this process. Its agent may write to `$OUT`."""

    def __init__(self, root):
        self.root = root
        write_fixture(root / "fixtures/one")
        self.out = root / "out"
        self.out.mkdir()
        self.task = TidyTask(root / "fixtures")
        self.artifacts = Artifacts()
        self.experiment = Parent("exp", store=self.artifacts)

    def load(self, script=COMMIT, *, suite=None, agent=None, config=None, **options):
        (self.root / "s.toml").write_text(suite or suite_toml())
        command = ["sh", "-c", f"OUT={self.out}; {script}"]
        table = {"command": command, "writable": ["out"], **(agent or {})}
        settings = Config.model_validate({"agents": {"shell": table}, **(config or {})})
        tasks = task_registry([self.task])
        return load_suite_eval(Project(self.root, settings), "s.toml", tasks=tasks, **options)

    def run(self, script=COMMIT, **options):
        with contextlib.closing(self.load(script, **options)) as suite:
            run = Run(suite.run_ids[0], self.experiment)
            record = suite.call(run)
            suite.score(run, record)
            return record


def living(pid_file):
    """Those of the file's process ids that still run."""
    alive = []
    for pid in map(int, pid_file.read_text().split()):
        with contextlib.suppress(psutil.NoSuchProcess):
            alive += [pid] * (psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    return alive
