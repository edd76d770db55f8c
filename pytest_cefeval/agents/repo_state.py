"""A scratch repo after the agent: its settings put back, and its state written down."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pytest_cefeval.agents.processes import Keeper
from pytest_cefeval.agents.tasks import PreparedRun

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


def read_state(prepared: PreparedRun, keeper: Keeper) -> RepoState:
    base, environment = prepared.base_tip, dict(os.environ)
    layout = "--format=commit %h %s%nAuthor: %an <%ae>%n%w(0,4,4)%+b"
    commands = {
        "git-log.txt": ("log", "--reverse", "--name-status", layout, f"{base}..HEAD", "--"),
        "git-status.txt": ("status", "--short", "--branch", "--untracked-files=all"),
        "git-diff.patch": ("diff", "--no-ext-diff", "--no-textconv", base, "--"),
    }
    git = ("git", "--no-optional-locks", "-c", "core.quotePath=false")
    done = {
        name: keeper.run([*git, *args], prepared.repo, environment, _GIT_TIMEOUT_S)
        for name, args in commands.items()
    }
    lines = done["git-log.txt"].stdout.split("\n")
    commits = [line.removeprefix("commit ") for line in lines if line.startswith("commit ")]
    texts = {name: each.stdout + each.stderr for name, each in done.items()}
    return RepoState(commits, texts, all(each.ok for each in done.values()))
