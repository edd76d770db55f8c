"""Commands with a time limit, bounded output and no process left behind."""

import contextlib
import os
import selectors
import shlex
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pytest_cefeval.agents import supervisor
from pytest_cefeval.agents.grader_commands import GraderCommands
from pytest_cefeval.agents.sandbox import Sandbox
from pytest_cefeval.errors import CefError
from pytest_cefeval.redaction import without_secrets

# Of each stream: half from its start, half from its end.
MAX_CAPTURED_BYTES = 2 * 2**20
_CANCEL_POLL_S = 0.05


class ProcessError(CefError):
    """A command could not be started, watched or ended."""


@dataclass(frozen=True)
class Finished:
    ending: Literal["exited", "timeout", "stopped"]
    # Negative for a signal.
    code: int
    wall_s: float
    stdout: str
    stderr: str
    # Processes that could not be killed, such as those of another user.
    survivors: Sequence[int] = ()

    @property
    def ok(self) -> bool:
        return self.ending == "exited" and self.code == 0

    @property
    def outcome(self) -> str:
        """`exit code 1`, `timeout` or `stopped`."""
        return f"exit code {self.code}" if self.ending == "exited" else self.ending


class Supervisor:
    """Runs commands, one at a time, under a supervisor process that is started once.

    If this process dies, the supervisor ends the command and removes `scratch_folders`.
    """

    def __init__(self, scratch_folders: Sequence[Path] = ()) -> None:
        self._marker = os.urandom(8).hex()
        self._channel, theirs = socket.socketpair()
        with theirs:
            # By its bare name and in a session of its own, so that what kills pytest spares it.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "supervisor.py"],
                cwd=Path(supervisor.__file__).parent,
                env=without_secrets(os.environ),
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        self._busy = False
        supervisor.send(self._channel, (self._marker, [str(folder) for folder in scratch_folders]))

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def run(
        self,
        argv: Sequence[str],
        cwd: Path,
        env: Mapping[str, str],
        timeout_s: float,
        *,
        stdin: Path | None = None,
        cancelled: threading.Event | None = None,
        most_bytes: int = MAX_CAPTURED_BYTES,
        sandbox: Sandbox | None = None,
    ) -> Finished:
        """Runs a command to its end, its time limit or `cancelled`, in `sandbox` if given."""
        request = supervisor.Request(
            argv=list(argv),
            cwd=str(cwd),
            env=dict(env),
            stdin=str(stdin or os.devnull),
            timeout_s=timeout_s,
            most_bytes=most_bytes,
            rules=sandbox.rules if sandbox else None,
        )
        self._busy = True
        try:
            supervisor.send(self._channel, tuple(request))
            if cancelled is not None:
                self._await_reply_or_stop(cancelled)
            reply = supervisor.receive(self._channel)
        except OSError:
            self._process.kill()
            self._process.wait()
            supervisor.end_strays(self._marker)
            raise ProcessError(f"the process that watched {argv[0]} was killed") from None
        self._busy = False
        if isinstance(reply, str):
            raise ProcessError(f"cannot start {argv[0]}: {reply}")
        return Finished(**reply)

    def _await_reply_or_stop(self, cancelled: threading.Event) -> None:
        with selectors.PollSelector() as selector:
            selector.register(self._channel, selectors.EVENT_READ)
            while not selector.select(_CANCEL_POLL_S):
                if cancelled.is_set():
                    supervisor.send(self._channel, None)
                    return

    def close(self) -> None:
        if self._busy:
            # As if we had died: it ends the command first.
            with contextlib.suppress(OSError):
                self._channel.shutdown(socket.SHUT_RDWR)
        else:
            self._process.kill()
        self._process.wait()
        self._channel.close()


def run_contained(
    argv: Sequence[str | Path],
    cwd: str | Path,
    timeout_s: float,
    *,
    env: Mapping[str, str] | None = None,
    stdin: Path | None = None,
    most_bytes: int = MAX_CAPTURED_BYTES,
    readable: Sequence[str | Path] = (),
    writable: Sequence[str | Path] = (),
) -> Finished:
    """Runs one command as agents are run. For graders that execute what an agent wrote.

    In `grade`, the command runs in the cell's sandbox, and what it prints is kept. It can also
    reach the paths among its arguments, and those in `readable` and `writable`.
    """
    environment = without_secrets(os.environ) if env is None else dict(env)
    words, folder = [str(word) for word in argv], Path(cwd).absolute()
    grader, sandbox = GraderCommands.current(folder), None
    if grader and (sandbox := grader.sandbox_for(words, folder, environment)):
        sandbox = sandbox.allowing("read", readable).allowing("write", writable)
        environment = grader.environment(environment)
    with contextlib.closing(Supervisor()) as own:
        finished = own.run(
            words,
            folder,
            environment,
            timeout_s,
            stdin=stdin,
            most_bytes=most_bytes,
            sandbox=sandbox,
        )
    if grader:
        printed = finished.stdout + finished.stderr
        grader.output.append(f"$ {shlex.join(words)}\n{printed}[{finished.outcome}]\n")
    return finished
