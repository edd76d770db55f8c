"""A user's project in a temporary folder, driven through real subprocesses."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass

import pytest

from tests.support.tools import REPO


@dataclass
class Finished:
    code: int
    out: str
    err: str

    @property
    def text(self):
        return self.out + self.err

    def expect(self, code=0):
        assert self.code == code, self.text
        return self

    def json(self):
        return json.loads(self.expect().out)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)


class Sandbox:
    def __init__(self, root):
        self.root = root
        root.mkdir(parents=True, exist_ok=True)
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_")}
        # Only the plugins that a user gets by installing ours; tests add others with -p.
        self.env.update(
            PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
            PYTEST_PLUGINS="pytest_cefeval.plugin,xdist.plugin",
            COLUMNS="160",
        )
        self._started = []

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            content = textwrap.dedent(content).lstrip("\n").encode()
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return path

    def copy_example(self, *left_out):
        skipped = shutil.ignore_patterns(".*", "__pycache__", *left_out)
        shutil.copytree(REPO / "example_project", self.root, ignore=skipped, dirs_exist_ok=True)
        return self

    def start(self, module, *args, cwd=".", env=None):
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", module, *map(str, args)],
            cwd=self.root / cwd,
            env={**self.env, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        self._started.append(process)
        return process

    @staticmethod
    def finish(process):
        out, err = process.communicate(timeout=240)
        return Finished(process.returncode, out, err)

    @staticmethod
    def kill(process):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()

    def pytest(self, *args, **options):
        return self.finish(self.start("pytest", *args, **options))

    def cefeval(self, *args, **options):
        return self.finish(self.start("pytest_cefeval", *args, **options))

    def metas(self, store=".cefeval"):
        paths = (self.root / store).glob("*/*/experiments/*/meta.json")
        metas = [json.loads(path.read_bytes()) for path in paths]
        return sorted(metas, key=lambda meta: (meta["createdAt"], meta["id"]))

    def records(self, experiment_id="*", store=".cefeval"):
        """Run records by `<caseId>.<repeat>`."""
        paths = (self.root / store).glob(f"*/*/experiments/{experiment_id}/runs/[!.]*.json")
        return {path.stem: json.loads(path.read_bytes()) for path in sorted(paths)}

    def close(self):
        for process in self._started:
            if process.returncode is None:
                self.kill(process)


@pytest.fixture
def sandbox(tmp_path):
    with contextlib.closing(Sandbox(tmp_path / "project")) as made:
        yield made
