"""xdist's `loadgroup` scheduler, fitted to large groups and to the ordinary tests beside them."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

from xdist.scheduler import LoadGroupScheduling

# xdist adds a group's name to each id.
EVAL_GROUP = "@cef-"


class _IndexedIds(list[str]):
    @functools.cached_property
    def _positions(self) -> dict[str, int]:
        return {nodeid: position for position, nodeid in reversed(list(enumerate(self)))}

    def index(self, nodeid: str, *_: Any) -> int:
        return self._positions[nodeid]


class LargeGroupScheduling(LoadGroupScheduling):  # type: ignore[misc]
    def __init__(self, config: Any, log: Any, on_complete: Callable[[int], None]) -> None:
        super().__init__(config, log)
        self._on_complete = on_complete
        # For each worker, the last test whose verdict has arrived.
        self.last_judged: dict[Any, str] = {}

    def mark_test_complete(self, node: Any, item_index: int, duration: float = 0) -> None:
        super().mark_test_complete(node, item_index, duration)
        self._on_complete(item_index)

    def add_node_collection(self, node: Any, *args: Any, **kwargs: Any) -> None:
        super().add_node_collection(node, *args, **kwargs)
        if node in self.registered_collections:
            self.registered_collections[node] = _IndexedIds(self.registered_collections[node])

    def remove_node(self, node: Any) -> str | None:
        """Of the tests that a worker may die in, only an eval with no verdict yet runs again."""
        groups = self.assigned_work[node].values()
        pending = ((group, each) for group in groups for each, done in group.items() if not done)
        group, crashed = next(pending, (dict[str, bool](), None))
        if crashed:
            nodeid, is_eval, _ = crashed.rpartition(EVAL_GROUP)
            group[crashed] = not is_eval or nodeid == self.last_judged.get(node)
        super().remove_node(node)
        return crashed

    def _pending_of(self, workload: dict[str, dict[str, bool]]) -> int:
        """Asked after every event, but only whether it is 0, 1, 2 or more. Items end in order."""
        last_few = (itertools.islice(reversed(group.values()), 3) for group in workload.values())
        return sum(not done for group in last_few for done in group)
