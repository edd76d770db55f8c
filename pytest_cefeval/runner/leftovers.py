"""The pools and processes of a call that was given up on must not keep Python from exiting."""

import sys
import threading
from typing import Any


def _children() -> set[Any]:
    module = sys.modules.get("multiprocessing")
    return set(module.active_children()) if module else set()


class Leftovers:
    """Made before the first call."""

    def __init__(self) -> None:
        self._not_ours = _children()

    def abandon_at_exit(self) -> None:
        children = _children() - self._not_ours

        def abandon() -> None:
            for child in children:
                child.kill()
            # A pool's threads are joined even if they are daemons.
            joined = getattr(sys.modules.get("concurrent.futures.thread"), "_threads_queues", {})
            for thread in [thread for thread in joined if thread.daemon]:
                joined.pop(thread, None)

        # Functions given to `atexit` would run only after those joins.
        threading._register_atexit(abandon)  # type: ignore[attr-defined]
