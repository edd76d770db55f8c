"""Searches that might not end, each in a helper process with a budget of CPU time."""

import atexit
import contextlib
import hashlib
import marshal
import os
import queue
import signal
import subprocess
import sys
import threading
from pathlib import Path

import regress

CPU_SECONDS = 1.0
_PATIENCE_S = 0.1
_RUNAWAY = f"runaway $regex stopped: no verdict after {CPU_SECONDS:g} s"


class _Helper:
    def __init__(self) -> None:
        lifeline, self._lifeline = os.pipe()
        program = Path(__file__).with_name("helper.py")
        packages = Path(regress.__file__).parents[1]
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", program, str(CPU_SECONDS), packages, str(lifeline)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                pass_fds=[lifeline],
                # Ctrl-C must not turn a search into a miss.
                start_new_session=True,
            )
        except OSError:
            os.close(self._lifeline)
            raise
        finally:
            os.close(lifeline)

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, request: bytes) -> bytes:
        """b"1", b"0", or nothing if the helper died."""
        assert self._process.stdin
        assert self._process.stdout
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(request)
            self._process.stdin.flush()
        answer: bytes = self._process.stdout.read(1)
        return answer

    def close(self) -> int:
        self._process.kill()
        self._process.communicate()
        os.close(self._lifeline)
        return self._process.returncode


_idle: queue.SimpleQueue[_Helper] = queue.SimpleQueue()
_alive: set[_Helper] = set()
_turn = threading.Lock()
# Digests of the searches that ran away, so that a repeat costs nothing.
_runaways: set[bytes] = set()


def guarded_search(source: str, text: str) -> bool | str:
    """Whether `source` matches, or else why that is not known."""
    # Version 2 has no back-references, so equal requests are equal bytes.
    request = marshal.dumps((source, text), 2)
    digest = hashlib.sha256(request).digest()
    if digest in _runaways:
        return _RUNAWAY
    try:
        helper = _take_helper()
    except OSError as error:
        return f"$regex could not be run: {error}"
    answer = b""
    try:
        answer = helper.ask(request)
    finally:
        code = None if answer else _retire(helper)
    if answer:
        _idle.put(helper)
        return answer == b"1"
    if code == -signal.SIGPROF:
        _runaways.add(digest)
        return _RUNAWAY
    if code == -signal.SIGABRT:
        return "runaway $regex stopped: it ran out of memory"
    return f"$regex could not be run: its process ended with status {code}"


def _take_helper() -> _Helper:
    """One helper serves all ordinary searches; another starts only when none has come free."""
    with _turn:
        with contextlib.suppress(queue.Empty):
            while not (helper := _idle.get(bool(_alive), _PATIENCE_S)).is_alive():
                _retire(helper)
            return helper
        helper = _Helper()
        _alive.add(helper)
        return helper


def _retire(helper: _Helper) -> int:
    _alive.discard(helper)
    return helper.close()


@atexit.register
def _close_idle_helpers() -> None:
    with contextlib.suppress(queue.Empty):
        while True:
            _retire(_idle.get_nowait())


def _forget_helpers() -> None:
    """A forked child must not talk over its parent's pipes."""
    global _idle, _turn
    _idle = queue.SimpleQueue()
    _turn = threading.Lock()
    _alive.clear()


os.register_at_fork(after_in_child=_forget_helpers)
