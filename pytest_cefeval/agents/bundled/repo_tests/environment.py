"""An instance's repository and environment: set up once, then copied for each use.

Setting up writes its own path into scripts and editable installs. A copy gets its own path in
their place, so that it runs its own code.
"""

import contextlib
import hashlib
import json
import os
import shutil
import site
import sys
import venv
from dataclasses import asdict, dataclass
from pathlib import Path

from filelock import FileLock

from pytest_cefeval.agents import repos
from pytest_cefeval.agents.bundled.repo_tests.instances import Instance
from pytest_cefeval.agents.changes import stamps
from pytest_cefeval.agents.git import run_git, users_environ
from pytest_cefeval.agents.processes import Supervisor
from pytest_cefeval.agents.scratch import cache_folder, remove_tree
from pytest_cefeval.errors import CefError
from pytest_cefeval.redaction import without_secrets

SETUP_TIMEOUT_S = 1500
# The environments that a setup may fill, from the one that counts most.
_VIRTUAL_ENVIRONMENTS = ("repo/.venv", "repo/venv", "env")
_LARGEST_SCRIPT = 2**20
_LITTER = ("__pycache__/", ".pytest_cache/")
_SHOWN_LINES = 20


@dataclass(frozen=True)
class Environment:
    """A folder with `repo` and `env` in it. The other paths are relative to it."""

    folder: str
    base_tip: str
    virtual_environment: str
    # Whether Python falls back on our own packages.
    borrows: bool
    # Files and links with the folder's path in them.
    mentions: list[str]
    # Installed packages. Copies link to them, since they can be huge.
    shared: list[str]

    def copy_to(self, folder: Path) -> Path:
        """Returns the copy's repo."""
        shared = {f"{self.folder}/{name}" for name in self.shared}
        shutil.copytree(
            self.folder,
            folder,
            symlinks=True,
            dirs_exist_ok=True,
            ignore=lambda parent, names: {n for n in names if f"{parent}/{n}" in shared},
        )
        for name in self.shared:
            (folder / name).symlink_to(Path(self.folder, name))
        for path in (folder / name for name in self.mentions):
            if path.is_symlink():
                target = os.readlink(path).replace(self.folder, str(folder))
                path.unlink()
                path.symlink_to(target)
            else:
                content = path.read_bytes()
                path.chmod(path.stat().st_mode | 0o200)
                path.write_bytes(content.replace(os.fsencode(self.folder), os.fsencode(folder)))
        return folder / "repo"

    def variables(self, copy: Path) -> dict[str, str]:
        """What activates the environment of a copy."""
        # Our plugin has no business in the repo's tests, and may not be importable there.
        options = "-p no:cefeval" if self.borrows else ""
        return _activated(copy / self.virtual_environment) | {"PYTEST_ADDOPTS": options}


def _activated(virtual_environment: Path) -> dict[str, str]:
    path = f"{virtual_environment / 'bin'}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
    return {"VIRTUAL_ENV": str(virtual_environment), "PATH": path}


def set_up(instance: Instance) -> Environment:
    """From the cache, if any process has set up this commit with this command before."""
    commit = repos.resolve_commit(instance.repo, instance.base_commit)
    key = ascii((instance.repo, commit, instance.setup, sys.executable, sys.version))
    folder = cache_folder("instances") / hashlib.sha256(key.encode()).hexdigest()[:16]
    finished = folder.with_suffix(".json")
    with FileLock(folder.with_suffix(".lock")):
        with contextlib.suppress(OSError, ValueError, TypeError):
            if folder.is_dir():
                return Environment(**json.loads(finished.read_bytes()))
        finished.unlink(missing_ok=True)
        remove_tree(folder)
        environment = _build(instance, commit, folder)
        finished.write_text(json.dumps(asdict(environment)))
        return environment


def _build(instance: Instance, commit: str, folder: Path) -> Environment:
    repos.check_out(instance.repo, commit, folder / "repo")
    venv.create(folder / "env", symlinks=True, with_pip=bool(instance.setup))
    if instance.setup:
        _run_setup(instance.setup, folder)
    base_tip = _leave_clean(folder / "repo")
    chosen = next(name for name in _VIRTUAL_ENVIRONMENTS if (folder / name / "pyvenv.cfg").exists())
    borrows = _complete(folder / chosen, folder / "repo")
    written = (name for name in stamps(folder) if instance.setup or not name.startswith("repo/"))
    mentions = [name for name in written if _mentions(folder / name, folder)]
    rewritten = {parent for name in mentions for parent in Path(name).parents}
    packages = (path for path in _site_packages(folder / chosen).iterdir() if path.is_dir())
    shared = [
        str(name)
        for path in packages
        if (name := path.relative_to(folder)) not in rewritten and str(name) not in mentions
    ]
    return Environment(str(folder), base_tip, chosen, borrows, mentions, shared)


def _run_setup(command: str, folder: Path) -> None:
    """Outside the sandbox: it is the user's own command, and may need their logins."""
    variables = without_secrets(users_environ()) | _activated(folder / "env")
    for name in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "PYTHONPATH"):
        variables.pop(name, None)
    with contextlib.closing(Supervisor()) as supervisor:
        done = supervisor.run(["sh", "-ec", command], folder / "repo", variables, SETUP_TIMEOUT_S)
    if not done.ok:
        said = "\n".join((done.stdout + done.stderr).splitlines()[-_SHOWN_LINES:])
        raise CefError(f"setup `{command}` failed ({done.outcome}):\n{said}")


def _leave_clean(repo: Path) -> str:
    """Keeps what the setup did out of the agent's diff. Returns the commit to compare with."""
    made = run_git(repo, "ls-files", "-z", "--others", "--directory", "--exclude-standard")
    repos.ignore(repo, made.split("\0")[:-1], _LITTER)
    if run_git(repo, "status", "--porcelain", "--ignore-submodules=dirty"):
        repos.commit(repo, "Set up")
    return run_git(repo, "rev-parse", "HEAD").strip()


def _site_packages(virtual_environment: Path) -> Path:
    return next(virtual_environment.glob("lib/*/site-packages"))


def _complete(virtual_environment: Path, repo: Path) -> bool:
    """Makes the repo's own code come first. True if it also had to borrow our pytest."""
    packages = _site_packages(virtual_environment)
    lines = []
    if (repo / "src").is_dir() and not (repo / "src/__init__.py").exists():
        lines.append(f"import sys; sys.path.insert(0, {str(repo / 'src')!a})")
    if borrows := not (packages / "pytest").exists():
        # Ours may hold a later version of the repo's package.
        lines += [str(repo), *site.getsitepackages()]
        for module in ("pytest", "pip"):
            if not (script := virtual_environment / "bin" / module).exists():
                script.write_text(f'#!/bin/sh\nexec "$(dirname "$0")/python" -m {module} "$@"\n')
                script.chmod(0o755)
    (packages / "repo-tests.pth").write_text("".join(f"{line}\n" for line in lines))
    return borrows


def _mentions(path: Path, folder: Path) -> bool:
    if path.is_symlink():
        return str(folder) in os.readlink(path)
    if not path.is_file() or path.stat().st_size > _LARGEST_SCRIPT:
        return False
    # A longer path would break a binary file.
    content = path.read_bytes()
    return os.fsencode(folder) in content and b"\0" not in content
