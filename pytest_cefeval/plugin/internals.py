"""Every use of a private part of pytest or xdist. Check these first on a new major version."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pytest
from _pytest.fixtures import TopRequest
from _pytest.junitxml import xml_key
from _pytest.skipping import evaluate_skip_marks, evaluate_xfail_marks
from xdist.scheduler import LoadGroupScheduling

# xdist adds a group's name to each id.
EVAL_GROUP = "@cef-"


def will_be_skipped(item: pytest.Item) -> bool:
    """Whether its marks will keep it from running."""
    if not any(node.own_markers for node in item.iter_parents()):
        return False
    try:
        xfail = evaluate_xfail_marks(item)
        return bool(evaluate_skip_marks(item) or (xfail and not xfail.run))
    except (Exception, pytest.fail.Exception):  # pytest reports the bad mark at setup
        return True


def bare_mark(name: str) -> pytest.Mark:
    """Unlike `pytest.mark.<name>`, it takes any name."""
    return pytest.Mark(name, (), {}, _ispytest=True)


def parameter_ids(item: pytest.Function) -> list[str]:
    """The parts of what stands in brackets in its name."""
    return list(item.callspec._idlist)


def fixture_info(item: Any) -> Any:
    """The fixtures that it needs. Functions that differ only in parameters share one."""
    if not hasattr(item, "_fixtureinfo"):
        item._fixtureinfo = item.session._fixturemanager.getfixtureinfo(item, None, None)
    return item._fixtureinfo


def set_up_session_fixtures(current: Any, item: pytest.Item) -> BaseException | None:
    """Set up now, through the current item, those that `item` needs. Returns what that raised."""
    definitions: Mapping[str, Sequence[pytest.FixtureDef[Any]]]
    definitions = fixture_info(item).name2fixturedefs
    parameters = getattr(getattr(item, "callspec", None), "params", {})

    def is_fixed(name: str, asked_by: tuple[str, ...] = ()) -> bool:
        """Whether it has one value for the whole session."""
        if name not in definitions or name in asked_by:
            return True
        fixture = definitions[name][-1]
        varies = fixture.scope != "session" or fixture.params is not None or name in parameters
        return not varies and all(is_fixed(each, (*asked_by, name)) for each in fixture.argnames)

    fixture_info(current)
    request: Any = TopRequest(current, _ispytest=True)
    request._arg2fixturedefs = dict(definitions)
    try:
        for name in fixture_info(item).names_closure:
            if name in definitions and is_fixed(name):
                request.getfixturevalue(name)
    except (Exception, pytest.skip.Exception, pytest.fail.Exception) as error:
        return error
    return None


def forget_captured_output(item: pytest.Item) -> None:
    """So that it is in none of the item's later reports."""
    item._report_sections.clear()


def print_report(terminal: Any, report: pytest.TestReport) -> None:
    """Its failure and captured output, as pytest prints them."""
    terminal._outrep_summary(report)


def add_junit_property(config: pytest.Config, name: str, value: str) -> None:
    """On the suite, since Jenkins's schema allows none on a test case."""
    if xml := config.stash.get(xml_key, None):
        xml.add_global_property(name, value)


def drop_junit_cases_begun_by(config: pytest.Config, worker: object) -> None:
    """What a crashed worker had begun would be nameless test cases."""
    if xml := config.stash.get(xml_key, None):
        for key, begun in list(xml.node_reporters.items()):
            if key[1] is worker and not begun.attrs:
                xml.node_reporters_ordered.remove(xml.node_reporters.pop(key))


def forgive_a_worker_crash(config: pytest.Config) -> None:
    """It does not count against xdist's default limit on restarts."""
    session: Any = config.pluginmanager.get_plugin("dsession")
    if config.option.maxworkerrestart is None and session._max_worker_restart:
        session._max_worker_restart += 1


class _IndexedIds(list[str]):
    @functools.cached_property
    def _positions(self) -> dict[str, int]:
        return {nodeid: position for position, nodeid in reversed(list(enumerate(self)))}

    def index(self, nodeid: str, *_: Any) -> int:
        return self._positions[nodeid]


class LargeGroupScheduling(LoadGroupScheduling):  # type: ignore[misc]
    """xdist's `loadgroup`, fitted to large groups and to the ordinary tests beside them."""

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
