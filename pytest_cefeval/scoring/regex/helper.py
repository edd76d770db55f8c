"""The program that runs a search which might not end. It is run by path, and imports none of ours.

Arguments: the CPU seconds allowed for one search, the folder that holds `regress`, and the number
of a pipe that the parent holds open.
"""

import contextlib
import fcntl
import marshal
import os
import resource
import signal
import sys

MAX_MEMORY_BYTES = 2**30


def serve(cpu_seconds: float, lifeline: int) -> None:
    """Answer searches from standard input, each within `cpu_seconds`, until `lifeline` closes."""
    from regress import Regex

    # Python's handlers cannot run during a search, so these must keep their default: to kill.
    fatal = {signal.SIGPROF, signal.SIGIO, signal.SIGPIPE}
    for number in fatal:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, fatal)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(ValueError):  # A lower limit is already in force.
        resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    # Nothing is ever written to the lifeline: it raises SIGIO only when the parent has died.
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    while True:
        try:
            source, text = marshal.load(sys.stdin.buffer)
        except EOFError:
            return
        # CPU time, so that a busy machine does not make a harmless pattern look like a runaway.
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
        found = Regex(source).find(text) is not None
        signal.setitimer(signal.ITIMER_PROF, 0)
        os.write(sys.stdout.fileno(), b"1" if found else b"0")


if __name__ == "__main__":
    sys.path.append(sys.argv[2])
    serve(float(sys.argv[1]), int(sys.argv[3]))
