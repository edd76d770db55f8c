"""The benchmark that `cefeval init --suite` writes."""

import json
import tempfile
from pathlib import Path

from pytest_cefeval.commands.init import main_table, tool_tables, write_project

SUITE = "example"

_AGENT_TABLE = """\
[tool.cefeval.agents.scripted]
command = ["{python}", "{root}/scripted_agent.py", "{model}"]
"""
_NO_SANDBOX = """\
# This machine has no sandbox. That is safe for this script, but not for a real agent.
sandbox = false
"""
_SUITE = """\
task = "repo-tests"
# For bugs of your own: cefeval instances REPO COMMIT... -o suites/bugs.jsonl
instances = "example.jsonl"
# setup = "pip install -e . pytest"

[expected]
resolved = true

[[contestant]]
name = "careful-script"
agent = "scripted"
model = "script/careful"

[[contestant]]
name = "hasty-script"
agent = "scripted"
model = "script/hasty"

# [[contestant]]
# name = "codex"
# agent = "codex"
# model = "gpt-5.5"
# thinking = "low"

# [[contestant]]
# name = "claude-with-guide"
# agent = "claude-code"
# model = "sonnet"
# files = { "CLAUDE.md" = "guide.md" }
"""
_AGENT = '''\
"""A scripted stand-in for a coding agent, so that the example runs with no model."""

import sys
from pathlib import Path

fix = "-(-total // size)" if sys.argv[1] == "script/careful" else "total // size + 1"
code = Path("pages.py")
code.write_text(code.read_text().replace("total // size", fix))
'''
_CODE = "def page_count(total, size):\n    return total // size\n"
_FIX = """\
--- a/pages.py
+++ b/pages.py
@@ -1,2 +1,2 @@
 def page_count(total, size):
-    return total // size
+    return -(-total // size)
"""
_TESTS = """\
--- /dev/null
+++ b/test_pages.py
@@ -0,0 +1,9 @@
+from pages import page_count
+
+
+def test_full_pages():
+    assert page_count(20, 10) == 2
+
+
+def test_a_short_last_page():
+    assert page_count(21, 10) == 3
"""


def scaffold_suite(folder: Path, store: str | None = None) -> tuple[list[Path], list[Path]]:
    """The files that were written, and those that were there already and are kept."""
    from pytest_cefeval.agents.sandbox import sandbox_problem

    pyproject = folder / "pyproject.toml"
    config = tool_tables(pyproject).get("cefeval")
    suites = folder / (config or {}).get("suites", "suites")
    if (suite := suites / f"{SUITE}.toml").exists():
        return [], [suite]
    tables = main_table(store) + "\n" if config is None else ""
    if "scripted" not in (config or {}).get("agents", {}):
        tables += _AGENT_TABLE + (_NO_SANDBOX if sandbox_problem() else "")
    commit, repository = _example_repository()
    instance = {
        "instance_id": "last-page",
        "repo": f"{SUITE}.git",
        "base_commit": commit,
        "problem_statement": "With 21 items and 10 to a page, the last item is never shown.",
        "patch": _FIX,
        "test_patch": _TESTS,
        "FAIL_TO_PASS": ["test_pages.py::test_a_short_last_page"],
        "PASS_TO_PASS": ["test_pages.py::test_full_pages"],
    }
    files = {
        suite: _SUITE.encode(),
        suites / f"{SUITE}.jsonl": json.dumps(instance).encode() + b"\n",
        folder / "scripted_agent.py": _AGENT.encode(),
    }
    files |= {suites / f"{SUITE}.git" / name: content for name, content in repository.items()}
    return write_project(pyproject, tables, files)


def _example_repository() -> tuple[str, dict[Path, bytes]]:
    """Its one commit, and its files. It is bare, so that a project can commit it like any file."""
    from pytest_cefeval.agents import repos
    from pytest_cefeval.agents.git import run_git

    with tempfile.TemporaryDirectory() as temporary:
        repo, git = Path(temporary), Path(temporary, ".git")
        repos.init(repo)
        (repo / "pages.py").write_text(_CODE)
        run_git(repo, "add", "pages.py")
        repos.commit(repo, "Count pages")
        paths = [git / "HEAD", git / "refs/heads/main", *sorted(git.glob("objects/??/*"))]
        files = {path.relative_to(git): path.read_bytes() for path in paths}
        return run_git(repo, "rev-parse", "HEAD").strip(), files
