"""Git, cut off from the user's config, hooks and GIT_* variables."""

import os
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from pytest_cefeval.agents.scratch import private_folder
from pytest_cefeval.errors import CefError, InputError

# The ignore and attributes files under ~/.config/git apply unless others are named.
NEUTRAL_CONFIG = f"""\
[user]
	name = Eval Agent
	email = agent@cefeval.invalid
[core]
	autocrlf = false
	excludesFile = {os.devnull}
	attributesFile = {os.devnull}
[commit]
	gpgSign = false
[tag]
	gpgSign = false
[init]
	defaultBranch = main
[gc]
	auto = 0
[maintenance]
	auto = false
[safe]
	directory = *
"""
# Comes before the config of any repo, such as one that an agent has nested in its own.
_NO_PROGRAMS = {"GIT_CONFIG_PARAMETERS": "'core.fsmonitor=false'"}

_lock = threading.RLock()
_holders = 0
_users_variables: dict[str, str] = {}


class GitError(CefError):
    """A git command failed. The message holds what it printed."""


def without_git(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if not name.startswith("GIT_")}


def isolated(environment: Mapping[str, str], user_config: Path) -> dict[str, str]:
    """`environment` with git reading `user_config` in place of the user's and the system's."""
    return without_git(environment) | {
        "GIT_CONFIG_GLOBAL": str(user_config),
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_ATTR_NOSYSTEM": "1",
        "GIT_NO_REPLACE_OBJECTS": "1",
        "GIT_TERMINAL_PROMPT": "0",
        "GIT_EDITOR": "true",
        # A scratch repo that has lost its .git must not fall through to one around it.
        "GIT_CEILING_DIRECTORIES": tempfile.gettempdir(),
    }


def neutral_config() -> Path:
    """A real file: `git config --global` would replace /dev/null if it could."""
    path = private_folder() / "gitconfig"
    with _lock:
        if not path.exists():
            path.write_text(NEUTRAL_CONFIG)
    return path


def isolated_environ() -> dict[str, str]:
    """Our environment, with a neutral git setup in place of the user's."""
    with _lock:
        return isolated(os.environ, neutral_config()) | _NO_PROGRAMS


def users_environ() -> dict[str, str]:
    """The environment with the user's own git setup, which knows how to log in to remotes."""
    with _lock:
        return without_git(os.environ) | _users_variables if _holders else dict(os.environ)


def run_git(
    repo: str | Path, *args: str | Path, input: bytes = b"", env: Mapping[str, str] | None = None
) -> str:
    """What the command prints. Bytes that are not UTF-8 are kept, as in file names.

    `env` replaces the environment, and with it the isolation from the user's git setup.
    """
    done = subprocess.run(
        ["git", "-C", repo, *args],
        input=input,
        capture_output=True,
        env=env or (None if _holders else isolated_environ()),
        start_new_session=True,  # Ctrl-C must not spoil the grading of a run that is paid for.
    )
    if done.returncode:
        said = " ".join((done.stderr or done.stdout).decode(errors="replace").split())
        raise GitError(f"git {args[0]} failed: {said}")
    return os.fsdecode(done.stdout)


def git_version() -> str:
    """Refuses a git that cannot be isolated, or cannot replay an empty commit."""
    try:
        version = run_git(tempfile.gettempdir(), "version").split()[2]
    except FileNotFoundError:
        raise InputError("suites need git, which is not on PATH") from None
    if tuple(map(int, version.split(".")[:2])) < (2, 35):
        raise InputError(f"suites need git 2.35 or later, not {version}")
    return version


@contextmanager
def process_isolation() -> Iterator[None]:
    """Isolates git in `os.environ`, the only way to reach commands that a task starts itself."""
    global _holders, _users_variables
    with _lock:
        if not _holders:
            _users_variables = _swap_git_variables(isolated_environ())
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                _swap_git_variables(_users_variables)


def _swap_git_variables(source: Mapping[str, str]) -> dict[str, str]:
    before = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("GIT_")}
    os.environ.update({name: value for name, value in source.items() if name.startswith("GIT_")})
    return before
