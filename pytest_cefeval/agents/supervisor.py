"""A small process that runs one command at a time and leaves none of its processes behind.

On Linux it adopts orphans, so whatever a command starts stays its descendant, however it detaches.
It outlives a killed parent just long enough to end the command and remove the scratch folders.
"""

import contextlib
import ctypes
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import time
from typing import Any, NamedTuple

from pytest_cefeval.agents import landlock

# In the environment of every command: finds strays where orphans cannot be adopted.
MARKER = "CEFEVAL_SUPERVISOR"
# Time for an agent to write its usage after SIGTERM.
_GRACE_S = 2.0
_GIVE_UP_S = 10.0
_PR_SET_CHILD_SUBREAPER = 36


class Request(NamedTuple):
    argv: list[str]
    cwd: str
    env: dict[str, str]
    stdin: str
    timeout_s: float
    most_bytes: int
    # What the command may reach; None for everything.
    rules: tuple[landlock.Rule, ...] | None


def send(channel: socket.socket, message: object) -> None:
    data = pickle.dumps(message)
    channel.sendall(len(data).to_bytes(8) + data)


def receive(channel: socket.socket) -> Any:
    return pickle.loads(_read_exactly(channel, int.from_bytes(_read_exactly(channel, 8))))


def _read_exactly(channel: socket.socket, size: int) -> bytearray:
    data = bytearray()
    while len(data) < size:
        if not (chunk := channel.recv(size - len(data))):
            raise ConnectionError("the other end has gone")
        data += chunk
    return data


class _Capture:
    """The start and the end of a stream, however long it is."""

    def __init__(self, most_bytes: int) -> None:
        self.half = most_bytes // 2
        self.data = bytearray()
        self.dropped = 0

    def read(self, descriptor: int) -> bool:
        chunk = os.read(descriptor, 65536)
        self.data += chunk
        if len(self.data) > 4 * self.half:
            self._trim()
        return bool(chunk)

    def _trim(self) -> None:
        self.dropped += len(self.data[self.half : -self.half])
        del self.data[self.half : -self.half]

    def text(self) -> str:
        self._trim()
        if not self.dropped:
            return self.data.decode(errors="replace")
        # Words cut in two go as well: half a secret would escape redaction.
        head = b"".join(self.data[: self.half].rsplit(None, 1)[:-1])
        tail = b"".join(self.data[self.half :].split(None, 1)[1:])
        left_out = self.dropped + len(self.data) - len(head) - len(tail)
        return (head + b"\n[%d bytes left out]\n" % left_out + tail).decode(errors="replace")


def end_strays(marker: str, parent: int | None = None) -> list[int]:
    """Kills processes that carry `marker` or descend from `parent`. Returns those that resist."""
    import psutil

    deadline = time.monotonic() + _GIVE_UP_S
    while True:
        strays = set(psutil.Process(parent).children(recursive=True) if parent else ())
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get(MARKER) == marker:
                    strays.add(process)
        alive = []
        for process in strays:
            with contextlib.suppress(psutil.NoSuchProcess):
                if process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:
                    alive.append(process.pid)
                    with contextlib.suppress(psutil.AccessDenied):
                        process.kill()
        if time.monotonic() > deadline or not (alive or (parent and _has_children())):
            return alive
        time.sleep(0.005)


def _has_children() -> bool:
    """Reaps those that have ended."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _adopt_orphans() -> bool:
    if sys.platform != "linux":
        return False
    return bool(ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0)


class _Service:
    def __init__(self, channel: socket.socket, marker: str) -> None:
        self.channel = channel
        self.marker = marker
        self.adopts = _adopt_orphans()
        self.signals, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        # A service manager signals every process at once; the supervisor must be the last to go.
        for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: None)

    def run(self, request: Request) -> dict[str, Any] | str:
        """The fields of a `Finished`, or why the command could not be started."""
        started = time.monotonic()
        rules = request.rules
        sandbox = contextlib.nullcontext() if rules is None else landlock.restriction(rules)
        try:
            with sandbox as enter_sandbox, open(request.stdin, "rb") as stdin:
                process = subprocess.Popen(
                    request.argv,
                    cwd=request.cwd,
                    env={**request.env, MARKER: self.marker},
                    stdin=stdin,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    start_new_session=True,
                    preexec_fn=enter_sandbox,
                )
        except (OSError, ValueError, subprocess.SubprocessError) as error:
            return str(error)
        assert process.stdout
        assert process.stderr
        stdout, stderr = _Capture(request.most_bytes), _Capture(request.most_bytes)
        pipes = {process.stdout.fileno(): stdout, process.stderr.fileno(): stderr}
        with process.stdout, process.stderr:
            ending = self._wait(
                process, pipes, started + request.timeout_s, [self.channel.fileno()]
            )
            wall_s = time.monotonic() - started
            if ending != "exited":
                with contextlib.suppress(OSError):
                    os.killpg(process.pid, signal.SIGTERM)
                self._wait(process, pipes, time.monotonic() + _GRACE_S, [])
            tidy = self.adopts and not _has_children()
            survivors = [] if tidy else end_strays(self.marker, os.getpid())
            for pipe, capture in pipes.items():
                while not survivors and select.select([pipe], [], [], 0)[0] and capture.read(pipe):
                    pass
        code = -signal.SIGKILL.value if process.returncode is None else process.returncode
        texts = {"stdout": stdout.text(), "stderr": stderr.text()}
        return {"ending": ending, "code": code, "wall_s": wall_s, "survivors": survivors, **texts}

    def _wait(
        self,
        process: "subprocess.Popen[bytes]",
        pipes: dict[int, _Capture],
        deadline: float,
        stoppers: list[int],
    ) -> str:
        while (remaining := deadline - time.monotonic()) > 0:
            ready = select.select([*pipes, self.signals, *stoppers], [], [], min(remaining, 60))[0]
            for pipe in pipes.keys() & ready:
                if not pipes[pipe].read(pipe):
                    del pipes[pipe]
            if self.signals in ready:
                os.read(self.signals, 4096)
                # Adopted orphans are reaped too: a zombie looks alive to whoever waits on it.
                with contextlib.suppress(ChildProcessError):
                    while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                        if ended[0] == process.pid:
                            process.returncode = os.waitstatus_to_exitcode(ended[1])
                if process.returncode is not None:
                    return "exited"
            if self.channel.fileno() in ready:
                return "stopped"
        return "timeout"


def _main() -> None:
    channel = socket.socket(fileno=0)
    marker, scratch_folders = receive(channel)
    service = _Service(channel, marker)
    with contextlib.suppress(ConnectionError):
        while True:
            # None asks to stop a command, which has ended by the time it is read here.
            if (request := receive(channel)) is not None:
                send(channel, service.run(Request(*request)))
    from pytest_cefeval.agents.scratch import remove_tree

    for folder in scratch_folders:
        remove_tree(folder)


if __name__ == "__main__":
    _main()
