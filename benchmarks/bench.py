"""Timing whole processes, each in a fresh folder, with loopback as its only network. Linux only."""

import contextlib
import functools
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
TOOLS = Path(os.environ.get("BENCH_TOOLS", HERE.parent / ".tools/bench"))
_PYTEST = "pytest==9.2.0"
PACKAGES = {
    "cefeval": [_PYTEST, str(HERE.parent)],
    "xdist": [_PYTEST, "pytest-xdist==3.9.0"],
    "braintrust": ["braintrust==0.58.0"],
    "pydantic-evals": ["pydantic-evals==2.85.0"],
    "inspect-ai": ["inspect-ai==0.3.299"],
    "promptfoo": [],
}
_LOOPBACK_ONLY = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
_QUIET = ["DO_NOT_TRACK", "PROMPTFOO_DISABLE_TELEMETRY", "PROMPTFOO_DISABLE_UPDATE"]


@functools.cache
def environment(tool):
    """Each tool is installed by itself. Ours is installed afresh from this checkout."""
    folder = TOOLS / tool
    if not folder.exists() or tool == "cefeval":
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        install = [folder / "bin/pip", "install", "--quiet", *PACKAGES[tool]]
        if tool == "promptfoo":
            install = [
                "npm",
                "install",
                "--prefix",
                folder,
                "--ignore-scripts",
                "promptfoo@0.126.0",
            ]
        subprocess.run(install, check=True, stdout=sys.stderr)
    return folder


@dataclass
class Timing:
    seconds: float
    # Of the largest process.
    megabytes: float
    output: str


class Bench:
    def __init__(self, root, tool, variables):
        self.folder, self._log, venv = root / "work", root / "output", environment(tool)
        shutil.copytree(HERE / "peers", self.folder, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(HERE / "tickets.py", self.folder)
        (self.folder / "pytest.ini").write_text("[pytest]\npythonpath = .\n")
        (root / "home").mkdir()
        node = Path(shutil.which("node") or "/usr/bin/node").parent
        path = [venv / "bin", venv / "node_modules/.bin", node, "/usr/sbin:/usr/bin:/bin"]
        self._env = {
            "PATH": ":".join(map(str, path)),
            "HOME": str(root / "home"),
            "LANG": "C.UTF-8",
            **dict.fromkeys(_QUIET, "1"),
            **{name: str(value) for name, value in variables.items()},
        }

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def write_cases(self, cases, name="tickets.jsonl"):
        self.write(name, "".join(json.dumps(case) + "\n" for case in cases))

    def time(self, command, codes=(0,)):
        words = [*_LOOPBACK_ONLY, "python", "-S", HERE / "stopwatch.py", *shlex.split(command)]
        with self._log.open("w") as log:
            finished = subprocess.run(
                words,
                cwd=self.folder,
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        output, _, figures = self._log.read_text(errors="replace").rpartition("\n")
        if finished.returncode not in codes:
            sys.exit(f"`{command[:200]}` exited {finished.returncode}:\n{output[-3000:]}")
        return Timing(*map(float, figures.split()), output)

    def check_saved(self, tool, results, passed):
        found = self.time(f"python verdicts.py {tool}").output.split()[-2:]
        if found != [str(results), str(passed)]:
            sys.exit(f"{tool} saved {found}, not {results} results of which {passed} passed")


@contextlib.contextmanager
def fresh(tool="cefeval", **variables):
    with tempfile.TemporaryDirectory(prefix="bench-") as root:
        yield Bench(Path(root), tool, variables)


def median(timings):
    return sorted(timings, key=lambda timing: timing.seconds)[len(timings) // 2]
