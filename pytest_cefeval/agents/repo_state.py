"""A repo after the agent has left it: its git settings put back, and what git says has changed."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pytest_cefeval.agents.git import isolated_environ
from pytest_cefeval.agents.home import is_own_file
from pytest_cefeval.agents.processes import Supervisor
from pytest_cefeval.agents.sandbox import Sandbox
from pytest_cefeval.agents.scratch import remove
from pytest_cefeval.agents.tasks import PreparedRun
from pytest_cefeval.redaction import without_secrets

MAX_DIFF_BYTES = 64 * 2**20
# What changes git's answers, or makes it run programs, without being part of the work.
_SETTINGS = ("config", "config.worktree", "commondir", "shallow", "hooks", "info")
_GIT_TIMEOUT_S = 180
# One script, as entering the sandbox takes longer than these commands do. The log goes to stdout
# and the status to stderr. It exits with 1 if either failed, and with 2 if the diff did.
_READ_STATE = r"""
git() { command git --no-optional-locks -c core.quotePath=false "$@"; }
base=$1 index=$2 patch=$3 code=0
git log --reverse --name-status '--format=commit %h %s%nAuthor: %an <%ae>%n%w(0,4,4)%+b' \
    "$base..HEAD" -- 2>&1 || code=1
status=$(git status --short --branch --untracked-files=all) || code=1
printf '%s\n' "$status" >&2
case $status in *'?? '*)
    # A diff shows only the files that the index knows, so a copy of it learns the new ones.
    export GIT_INDEX_FILE="$index"
    { cp -p .git/index "$index"; git add --intent-to-add --all --ignore-errors; } >/dev/null 2>&1
esac
git diff --binary --no-renames --submodule=diff --no-ext-diff --no-textconv --output="$patch" \
    "$base" -- || code=2
exit $code
"""
_Snapshot = dict[str, tuple[int, bytes]]


class RepoSettings:
    """The settings in `.git` as the task prepared them."""

    def __init__(self, repo: Path) -> None:
        self._git = repo / ".git"
        self.was_repo = self._is_folder()
        self._before = {name: self._snapshot(name) for name in _SETTINGS if self.was_repo}

    def _is_folder(self) -> bool:
        return self._git.is_dir() and self._git.resolve() == self._git

    def _snapshot(self, name: str) -> _Snapshot:
        return dict(self._files(f"{self._git}/{name}"))

    def _files(self, path: str) -> Iterator[tuple[str, tuple[int, bytes]]]:
        if not os.path.lexists(path):
            return
        if is_own_file(Path(path)):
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
                remove(self._git / f"{name}.agent")
                (self._git / name).rename(self._git / f"{name}.agent")
            for path, (mode, content) in before.items():
                Path(path).parent.mkdir(parents=True, exist_ok=True)
                Path(path).write_bytes(content)
                os.chmod(path, mode)
        return True


@dataclass(frozen=True)
class RepoState:
    """What git says of the repo."""

    # `<short sha> <subject>` of each new commit, oldest first.
    commits: list[str]
    # By artifact name.
    texts: dict[str, str]
    # Everything since the base, new files included. None if git fails, or past MAX_DIFF_BYTES.
    diff: bytes | None
    # Whether git could still read the repo.
    readable: bool


def read_state(
    prepared: PreparedRun, folder: Path, supervisor: Supervisor, sandbox: Sandbox | None
) -> RepoState:
    """Changes nothing in the repo. `folder` takes the files that this needs."""
    environment, patch = without_secrets(isolated_environ()), folder / "diff.patch"
    argv = ["sh", "-c", _READ_STATE, "sh", prepared.base_tip, str(folder / "index"), str(patch)]
    done = supervisor.run(argv, prepared.repo, environment, _GIT_TIMEOUT_S, sandbox=sandbox)
    lines = done.stdout.split("\n")
    has_diff = done.ending == "exited" and done.code in (0, 1) and is_own_file(patch)
    return RepoState(
        commits=[line.removeprefix("commit ") for line in lines if line.startswith("commit ")],
        texts={"git-log.txt": done.stdout, "git-status.txt": done.stderr},
        diff=patch.read_bytes() if has_diff and patch.stat().st_size <= MAX_DIFF_BYTES else None,
        readable=done.ok,
    )
