"""On PYTHONPATH, this sends kill -9 to the whole process group at a chosen step of a write.

$KILL_AT is `[pattern, nth, delay_s]`. A step is a file being made, named or linked, or an S3 PUT
being sent, whose path matches the pattern. The product is watched, not changed.
"""

import itertools
import json
import os
import re
import signal
import sys
import threading

pattern, nth, delay_s = json.loads(os.environ["KILL_AT"])
matches, steps = re.compile(pattern).search, itertools.count(1)


def path_written(event, arguments):
    if event in ("os.link", "os.rename"):
        return str(arguments[1])
    if event == "open" and arguments[2] & os.O_CREAT:
        return str(arguments[0])
    if event == "http.client.send" and isinstance(arguments[1], bytes):
        method, _, rest = arguments[1][:400].decode("latin-1").partition(" ")
        return rest.partition(" ")[0] if method == "PUT" else None
    return None


def kill():
    os.killpg(0, signal.SIGKILL)


def watch(event, arguments):
    path = path_written(event, arguments)
    if path and matches(path) and next(steps) == nth:
        threading.Timer(delay_s, kill).start() if delay_s else kill()


sys.addaudithook(watch)
