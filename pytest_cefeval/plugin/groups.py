"""xdist's `loadgroup` scheduler, without the parts whose time grows with a group's size squared."""

import functools
import itertools
from typing import Any

from xdist.scheduler import LoadGroupScheduling


class _IndexedIds(list[str]):
    @functools.cached_property
    def _positions(self) -> dict[str, int]:
        return {nodeid: position for position, nodeid in reversed(list(enumerate(self)))}

    def index(self, nodeid: str, *_: Any) -> int:
        return self._positions[nodeid]


class LargeGroupScheduling(LoadGroupScheduling):  # type: ignore[misc]
    def add_node_collection(self, node: Any, *args: Any, **kwargs: Any) -> None:
        super().add_node_collection(node, *args, **kwargs)
        if node in self.registered_collections:
            self.registered_collections[node] = _IndexedIds(self.registered_collections[node])

    def _pending_of(self, workload: dict[str, dict[str, bool]]) -> int:
        """Asked after every event, but only whether it is 0, 1, 2 or more. Items end in order."""
        last_few = (itertools.islice(reversed(group.values()), 3) for group in workload.values())
        return sum(not done for group in last_few for done in group)
