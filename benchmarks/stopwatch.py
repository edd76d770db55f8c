"""Runs a command, then prints its seconds and peak megabytes.

A process of its own, since Linux counts the memory of whoever forks a child as that child's.
"""

import os
import sys
import time

started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(f"\n{time.perf_counter() - started} {usage.ru_maxrss / 1024}", end="")
sys.exit(os.waitstatus_to_exitcode(status))
