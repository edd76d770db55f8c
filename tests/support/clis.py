"""The real omp, Codex and Claude Code, with a HOME of their own and only a scripted model."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.support import model_server
from tests.support.model_server import PORT
from tests.support.sandbox import Finished
from tests.support.tools import missing, program

URL = f"http://127.0.0.1:{PORT}"
PRICES = {"input": 2, "output": 10, "cacheRead": 0.1, "cacheWrite": 2.5}
CODEX_CONFIG = f"""
model_provider = "mock"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features.plugins = false
[model_providers.mock]
name = "mock"
base_url = "{URL}/v1"
wire_api = "responses"
env_key = "MOCK_KEY"
request_max_retries = 0
stream_max_retries = 0
"""
ENVIRONMENT = {
    "MOCK_KEY": "dummy",
    "ANTHROPIC_BASE_URL": URL,
    "ANTHROPIC_API_KEY": "dummy",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_MAX_RETRIES": "0",
    "DISABLE_AUTOUPDATER": "1",
    # As when Claude Code itself runs pytest.
    "CLAUDECODE": "1",
}


def as_user(name):
    """The start of a command that runs as `root`, or as an `ordinary` user with no capabilities."""
    number = {"root": 0, "ordinary": 1000}[name]
    words = [program("unshare"), f"--map-user={number}", f"--map-group={number}"]
    if subprocess.run([*words, "true"], capture_output=True).returncode:
        missing("a user namespace")
    return words


class Offline:
    """Runs a project beside a model server that follows `script`. omp knows it as `providers`."""

    def __init__(self, sandbox, script, providers=("mock",)):
        self._sandbox = sandbox
        self._folder = sandbox.root.parent
        self.home = self._folder / "home"
        models = [
            {"id": name, "reasoning": True} | ({} if name == "unpriced" else {"cost": PRICES})
            for name in script
        ]
        served = {"baseUrl": f"{URL}/v1", "api": "openai-completions", "apiKey": "MOCK_KEY"}
        listed = {name: {**served, "models": models} for name in providers}
        sandbox.write("../home/.omp/agent/models.yml", {"providers": listed})
        sandbox.write("../home/.codex/config.toml", CODEX_CONFIG)
        sandbox.write("../script.json", script)
        (self._folder / "tmp").mkdir(exist_ok=True)

    def pytest(self, *args, user="root"):
        clis = [program(name, "agents/node_modules/.bin") for name in ("omp", "codex", "claude")]
        path = [Path(clis[0]).parent, Path(program("node")).parent, "/usr/bin", "/bin"]
        ours = {
            k: v for k, v in self._sandbox.env.items() if k.startswith(("PYTEST_", "PYTHONPATH"))
        }
        environment = ENVIRONMENT | ours
        environment |= {
            "HOME": str(self.home),
            "TMPDIR": str(self._folder / "tmp"),
            "PATH": os.pathsep.join(map(str, path)),
        }
        offline = [*as_user("root"), "--net", "sh", "-c", f'{program("ip")} link set lo up && "$@"']
        server = [sys.executable, "-P", model_server.__file__, self._folder / "script.json"]
        done = subprocess.run(
            [*offline, "sh", *server, *as_user(user), sys.executable, "-m", "pytest", *args],
            cwd=self._sandbox.root,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        return Finished(done.returncode, done.stdout, done.stderr)

    def requests(self, *models):
        entries = map(json.loads, (self._folder / "script.log").read_text().splitlines())
        return [entry for entry in entries if entry["request"].get("model") in models]
