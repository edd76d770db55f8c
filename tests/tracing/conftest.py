import contextlib
import json
import shutil

import pytest

from tests.support.http_server import serving
from tests.support.provider import KEY, answer
from tests.support.sandbox import Sandbox
from tests.support.tools import REPO


class ModelProject(Sandbox):
    """The targets of `model_app`, pointed at a scripted provider."""

    def __init__(self, root, provider):
        super().__init__(root)
        self.provider = provider
        self.env = {k: v for k, v in self.env.items() if not k.lower().endswith("_proxy")}
        self.env |= {"OPENAI_BASE_URL": f"{provider.url}/v1", "OPENAI_API_KEY": KEY}
        shutil.copy(REPO / "tests/support/model_app.py", root / "app.py")
        self.configure()
        self.write_cases(3)

    def configure(self, text=""):
        self.write("pyproject.toml", f"[tool.cefeval]\n{text}")

    def write_cases(self, count, **more):
        cases = (
            {"id": f"c{n}", "input": f"Ticket {n}", "expected": {"output": "billing"}, **more}
            for n in range(count)
        )
        self.write("datasets/tickets.jsonl", "\n".join(map(json.dumps, cases)))

    def script(self, *steps):
        self.provider.script = steps

    @staticmethod
    def options(target, experiment):
        target = target if ":" in target else f"app:{target}"
        return "--cef-dataset=tickets", f"--cef-target={target}", f"--cef-experiment={experiment}"

    def run(self, target, *more, experiment="first", code=0, **env):
        return self.pytest(*self.options(target, experiment), *more, env=env).expect(code)

    def summary(self, experiment="first"):
        return next(meta["summary"] for meta in self.metas() if meta["id"] == experiment)

    def trace(self, run, experiment="first"):
        (path,) = self.root.glob(f".cefeval/*/*/experiments/{experiment}/traces/{run}.json")
        return json.loads(path.read_bytes())

    def stored_text(self):
        files = (path for path in (self.root / ".cefeval").rglob("*") if path.is_file())
        return "".join(path.read_text(errors="replace") for path in files)

    def take_prompts(self):
        """Those that reached the provider since this was last asked."""
        prompts = [request.json["messages"][-1]["content"] for request in self.provider.requests]
        self.provider.requests.clear()
        return sorted(prompts)


@pytest.fixture
def project(tmp_path):
    with (
        serving(answer) as provider,
        contextlib.closing(ModelProject(tmp_path / "project", provider)) as made,
    ):
        yield made
