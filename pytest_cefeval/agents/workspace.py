"""Where cells run: their scratch folders and supervisors, and a repo's state after the agent."""

import contextlib
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pytest_cefeval.agents.git import process_isolation
from pytest_cefeval.agents.processes import Supervisor
from pytest_cefeval.agents.scratch import new_run_folder, private_folder, remove_tree
from pytest_cefeval.agents.tasks import PreparedRun


class Workspace:
    def __init__(self, namespace: str, label: str, keep_repos: bool) -> None:
        self.folder = new_run_folder(namespace, label)
        self.keep_repos = keep_repos
        self._lock = threading.Lock()
        self._idle: list[Supervisor] = []
        self._removal: threading.Thread | None = None
        self._closing = contextlib.ExitStack()
        self._closing.enter_context(process_isolation())
        self._closing.callback(self._remove_folder)

    @contextlib.contextmanager
    def supervisor(self) -> Iterator[Supervisor]:
        with self._lock:
            supervisor = self._idle.pop() if self._idle else None
            if supervisor is None or not supervisor.alive:
                supervisor = Supervisor(
                    [private_folder(), *([] if self.keep_repos else [self.folder])]
                )
                self._closing.callback(supervisor.close)
        try:
            yield supervisor
        finally:
            self._idle.append(supervisor)

    def new_folder(self) -> Path:
        """Its name is random: agents see it, and a fixture's id can give the answer away."""
        return Path(tempfile.mkdtemp(prefix="", dir=self.folder))

    def discard(self, folder: Path) -> None:
        """Removing a repo takes longer than copying one, so the next cell does not wait for it."""
        if self.keep_repos:
            return
        with self._lock:
            self._await_removal()
            self._removal = threading.Thread(target=remove_tree, args=[folder], daemon=True)
            self._removal.start()

    def _await_removal(self) -> None:
        if self._removal is not None:
            self._removal.join()

    def close(self) -> None:
        with self._lock:
            self._closing.close()

    def _remove_folder(self) -> None:
        self._await_removal()
        if not (self.keep_repos and any(self.folder.iterdir())):
            remove_tree(self.folder)


# What changes git's answers, or makes it run programs, without being part of the work.
_SETTINGS = ("config", "config.worktree", "commondir", "shallow", "hooks", "info")
_GIT_TIMEOUT_S = 60
_Snapshot = dict[str, tuple[int, bytes]]


class RepoSettings:
    """The settings in `.git` as the task prepared them."""

    def __init__(self, repo: Path) -> None:
        self._git = repo / ".git"
        self.was_repo = self._is_folder()
        self._before = {name: self._snapshot(name) for name in _SETTINGS if self.was_repo}

    def _is_folder(self) -> bool:
        return self._git.is_dir() and not self._git.is_symlink()

    def _snapshot(self, name: str) -> _Snapshot:
        return dict(self._files(f"{self._git}/{name}"))

    def _files(self, path: str) -> Iterator[tuple[str, tuple[int, bytes]]]:
        if not os.path.lexists(path):
            return
        if os.path.isfile(path):
            yield path, (os.stat(path).st_mode, Path(path).read_bytes())
        elif os.path.isdir(path) and not os.path.islink(path):
            for name in os.listdir(path):
                yield from self._files(f"{path}/{name}")
        else:
            yield path, (0, b"")

    def restore(self) -> bool:
        """False if the repo is gone. The agent's versions stay, as `.git/<name>.agent`."""
        if self.was_repo and not self._is_folder():
            return False
        for name, before in self._before.items():
            if self._snapshot(name) == before:
                continue
            if os.path.lexists(self._git / name):
                shutil.move(self._git / name, self._git / f"{name}.agent")
            for path, (mode, content) in before.items():
                Path(path).parent.mkdir(parents=True, exist_ok=True)
                Path(path).write_bytes(content)
                os.chmod(path, mode)
        return True


@dataclass(frozen=True)
class RepoState:
    # `<short sha> <subject>` of each new commit, oldest first.
    commits: list[str]
    # By artifact name.
    texts: dict[str, str]
    # Whether git could still read the repo.
    readable: bool


def read_state(prepared: PreparedRun, supervisor: Supervisor) -> RepoState:
    base, environment = prepared.base_tip, dict(os.environ)
    layout = "--format=commit %h %s%nAuthor: %an <%ae>%n%w(0,4,4)%+b"
    commands = {
        "git-log.txt": ("log", "--reverse", "--name-status", layout, f"{base}..HEAD", "--"),
        "git-status.txt": ("status", "--short", "--branch", "--untracked-files=all"),
        "git-diff.patch": ("diff", "--no-ext-diff", "--no-textconv", base, "--"),
    }
    git = ("git", "--no-optional-locks", "-c", "core.quotePath=false")
    done = {
        name: supervisor.run([*git, *args], prepared.repo, environment, _GIT_TIMEOUT_S)
        for name, args in commands.items()
    }
    lines = done["git-log.txt"].stdout.split("\n")
    commits = [line.removeprefix("commit ") for line in lines if line.startswith("commit ")]
    texts = {name: each.stdout + each.stderr for name, each in done.items()}
    return RepoState(commits, texts, all(each.ok for each in done.values()))
