"""The pytest entry point. It runs for everybody, so it imports nothing until an eval turns up."""

import sys
from typing import TYPE_CHECKING, Any

import pytest

from pytest_cefeval.flags import FLAGS
from pytest_cefeval.plugin.arguments import ALL, Arguments, respelled

if TYPE_CHECKING:
    from pytest_cefeval.plugin.collection import Collection
    from pytest_cefeval.plugin.handles import CefCase, CefRun

_COLLECTION: "pytest.StashKey[Collection]" = pytest.StashKey()
_ARGUMENTS = pytest.StashKey[Arguments]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("cefeval", "evals (pytest-cefeval)")
    group.addoption(
        "--cef-dataset",
        action="append",
        nargs="?",
        const=ALL,
        metavar="NAME",
        help="Run this dataset, by name or path; with no value, all of them.",
    )
    for flag in FLAGS:
        settings: dict[str, Any] = {"action": "store_true", "default": None}
        if flag.metavar:
            action = "append" if flag.repeatable else "store"
            settings = {"action": action, "metavar": flag.metavar, "type": flag.parse}
        group.addoption(f"--cef-{flag.name}", help=flag.help, **settings)


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> int | None:
    if words := respelled(config):
        return pytest.main(words, plugins=config.invocation_params.plugins)
    return None


def pytest_configure(config: pytest.Config) -> None:
    for marker in (
        "cef_dataset(name, workflow=None): run this test for each case of a dataset",
        "cef_suite(name): run this test for each cell of a coding-agent suite",
    ):
        config.addinivalue_line("markers", marker)
    config.stash[_ARGUMENTS] = arguments = Arguments(config)
    if arguments.may_hold_evals:
        _collection(config)


def _collection(config: pytest.Config) -> "Collection":
    if _COLLECTION not in config.stash:
        from pytest_cefeval.plugin.startup import speed_up

        speed_up(config)
        from pytest_cefeval.plugin.wiring import wire

        config.stash[_COLLECTION] = wire(config, config.stash[_ARGUMENTS])
    return config.stash[_COLLECTION]


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    for mark in metafunc.definition.iter_markers():
        if mark.name in ("cef_dataset", "cef_suite"):
            _collection(metafunc.config).parametrize(metafunc, mark)
            return


def pytest_assertrepr_compare(op: str, left: object, right: object) -> list[str] | None:
    module = sys.modules.get("pytest_cefeval.scoring.matches")
    for expected, actual in ((right, left), (left, right)):
        if op == "==" and module and isinstance(expected, module.Matches):
            return [f"the value does not meet {expected!r}", *expected.explain(actual)]
    return None


@pytest.fixture
def cef_run(request: pytest.FixtureRequest) -> "CefRun":
    """This case's run on the configured target, or this cell's: made ahead of time, and scored."""
    from pytest_cefeval.plugin.handles import CefRun

    return CefRun(request)


@pytest.fixture
def cef_case(request: pytest.FixtureRequest) -> "CefCase":
    """The case, for a test whose body is the workflow. Pass the output to `cef_case.check`."""
    from pytest_cefeval.plugin.handles import CefCase

    return CefCase(request)
