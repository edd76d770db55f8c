"""Session fixtures for runs that start before their own items are set up."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pytest
from _pytest.fixtures import TopRequest

from pytest_cefeval.plugin.nodes import EvalItem

Definitions = Mapping[str, Sequence[pytest.FixtureDef[Any]]]


def set_up_session_fixtures(
    current: pytest.Item, items: Iterable[pytest.Item]
) -> dict[pytest.Item, BaseException]:
    """Set up what `items` need, through the current item. Returns those for which it failed."""
    outcomes: dict[object, BaseException | None] = {}
    failed = {}
    for item in items:
        sharing = item.evals if isinstance(item, EvalItem) else id(_info(item))
        if sharing not in outcomes:
            outcomes[sharing] = _set_up(current, item)
        if error := outcomes[sharing]:
            failed[item] = error
    return failed


def _info(item: Any) -> Any:
    if not hasattr(item, "_fixtureinfo"):
        item._fixtureinfo = item.session._fixturemanager.getfixtureinfo(item, None, None)
    return item._fixtureinfo


def _set_up(current: Any, item: pytest.Item) -> BaseException | None:
    definitions: Definitions = _info(item).name2fixturedefs
    parameters = getattr(getattr(item, "callspec", None), "params", {})

    def is_fixed(name: str, asked_by: tuple[str, ...] = ()) -> bool:
        """Whether it has one value for the whole session."""
        if name not in definitions or name in asked_by:
            return True
        fixture = definitions[name][-1]
        varies = fixture.scope != "session" or fixture.params is not None or name in parameters
        return not varies and all(is_fixed(each, (*asked_by, name)) for each in fixture.argnames)

    _info(current)
    request: Any = TopRequest(current, _ispytest=True)
    request._arg2fixturedefs = dict(definitions)
    try:
        for name in _info(item).names_closure:
            if name in definitions and is_fixed(name):
                request.getfixturevalue(name)
    except (Exception, pytest.skip.Exception, pytest.fail.Exception) as error:
        return error
    return None
