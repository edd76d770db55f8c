"""A fixture prepared in a folder of its own, from the agent's start to its grading."""

import contextlib
import dataclasses
import hashlib
import json
import os
import re
import shutil
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pytest_cefeval.agents import changes, grading, repos
from pytest_cefeval.agents.contestants import granted_paths
from pytest_cefeval.agents.git import GitError, neutral_config, run_git
from pytest_cefeval.agents.grader_commands import GraderCommands
from pytest_cefeval.agents.home import Home
from pytest_cefeval.agents.processes import Supervisor
from pytest_cefeval.agents.repo_state import MAX_DIFF_BYTES, RepoSettings, RepoState, read_state
from pytest_cefeval.agents.scratch import remove
from pytest_cefeval.agents.suite import Suite
from pytest_cefeval.agents.tasks import Fixture, Metrics
from pytest_cefeval.config import AgentConfig
from pytest_cefeval.errors import CefError
from pytest_cefeval.redaction import redact_json


class Wrecked(CefError):
    """The agent left its repo in a state that cannot be graded."""


class CellFolder:
    """Making one calls the task's `prepare`. `config` is the agent's, and holds for grading too."""

    def __init__(self, suite: Suite, fixture: Fixture, folder: Path, config: AgentConfig) -> None:
        self._config = config
        self.suite = suite
        self.fixture = fixture
        self.folder = folder
        self.workdir = folder / "work"
        self.commands = GraderCommands(folder, suite.project.root, self.new_home)
        self.prepared = grading.prepare(suite.task, fixture, self.workdir)
        self.sandbox = None
        if config.sandbox:
            self.sandbox = suite.sandbox.allowing("read", self.prepared.readable)
        self.state: RepoState | None = None
        self._settings = RepoSettings(self.prepared.repo)
        self._by_diff: bool = getattr(suite.task, "graded_by_diff", False)
        self._before = {} if self._by_diff else changes.stamps(self.workdir)

    def new_home(self, folder: Path) -> Home:
        """With the paths that config lets the agent reach."""
        home = Home(folder)
        for path in granted_paths(self.suite.project, self._config.readable):
            home.lend(path)
        for path in granted_paths(self.suite.project, self._config.writable):
            home.lend(path, writable=True)
        return home

    @contextlib.contextmanager
    def holding(self, files: Mapping[str, Path]) -> Iterator[None]:
        """Puts a contestant's files in the repo for a while, where git takes no notice of them."""
        repo, replaced = self.prepared.repo, self.folder / "replaced"
        tracked = []
        if files and self._settings.was_repo:
            repos.ignore(repo, files)
            listed = run_git(repo, "--literal-pathspecs", "ls-files", "-z", "--", *files)
            tracked = listed.split("\0")[:-1]
            run_git(repo, "update-index", "--skip-worktree", "--", *tracked)
        for name, source in files.items():
            if os.path.lexists(repo / name):
                (replaced / name).parent.mkdir(parents=True, exist_ok=True)
                (repo / name).rename(replaced / name)
            (repo / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, repo / name)
        yield
        if not self._settings.restore():
            raise Wrecked("the agent removed or replaced the repository's .git")
        for path, original in ((repo / name, replaced / name) for name in files):
            if path.parent.is_dir() and path.parent.resolve().is_relative_to(repo):
                remove(path)
                if os.path.lexists(original):
                    original.rename(path)
        if tracked:
            with contextlib.suppress(GitError):  # The agent has taken them out of the index.
                run_git(repo, "update-index", "--no-skip-worktree", "--", *tracked)

    def read_state(self, supervisor: Supervisor) -> RepoState:
        """In the sandbox: a repo nested in this one can still make git run a program."""
        sandbox = self.sandbox and self.sandbox.allowing("read", [neutral_config()])
        (files := self.folder / "state").mkdir()
        sandbox = sandbox and sandbox.allowing("write", [self.workdir, files])
        self.state = read_state(self.prepared, files, supervisor, sandbox)
        self.prepared = dataclasses.replace(self.prepared, diff=self.state.diff or b"")
        return self.state

    def check_state(self) -> None:
        """Raises `Wrecked` if what the grader needs is missing through the agent's doing."""
        if self.state is None or (self._by_diff and self.state.diff is not None):
            return
        if self._settings.was_repo and not self.state.readable:
            raise Wrecked("the agent left a repository that git cannot read")
        if self._by_diff:
            raise Wrecked(f"the agent's diff is larger than {MAX_DIFF_BYTES // 2**20} MB")

    def grade(self) -> Metrics:
        """Calls the task's `grade`. What its commands print is added to `commands.output`."""
        if self._by_diff:
            self.check_state()
        try:
            with self.commands.active(self.sandbox):
                return grading.grade(self.suite.task, self.fixture, self.prepared)
        except grading.TaskFault:
            self.check_state()
            raise

    def storable_diff(self) -> bytes:
        """Without secrets. To still apply, it keeps what only looks like one in the old lines."""
        text = os.fsdecode(self.prepared.diff)
        old_lines = re.findall(r"(?m)^[-@ ].*", text) if self._by_diff else None
        return os.fsencode(redact_json(text, old_lines))

    def work(self) -> bytes | None:
        """With the diff, all that `restore` needs. None if that cannot be stored as it is."""
        made: dict[str, Any] | None
        if self._by_diff:
            is_whole = self.state and self.state.diff is not None
            made = {} if is_whole and self.storable_diff() == self.prepared.diff else None
        else:
            made = changes.capture(self.workdir, self._before)
        return None if made is None else json.dumps({"start": self._start(), **made}).encode()

    def restore(self, work: bytes, diff: bytes, supervisor: Supervisor) -> bool:
        """Brings a fresh folder to where the agent left another. False if they began unlike."""
        stored = json.loads(work)
        if stored["start"] != self._start():
            return False
        if self._by_diff:
            self.prepared = dataclasses.replace(self.prepared, diff=diff)
        else:
            changes.restore(self.workdir, stored)
            self.read_state(supervisor)
        return True

    def _start(self) -> str:
        """The base commit, and the size of each file as it was prepared."""
        sizes = sorted(
            (name, stamp[1])
            for name, stamp in self._before.items()
            if stat.S_ISREG(stamp[0]) and ".git" not in name.split("/")
        )
        return hashlib.sha256(ascii((self.prepared.base_tip, sizes)).encode()).hexdigest()
