"""The pytest entry point. It runs for everybody, so it imports nothing until an eval turns up."""

import contextlib
import signal
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from typing import TYPE_CHECKING, Any

import pytest

from pytest_cefeval.flags import FLAGS
from pytest_cefeval.plugin.arguments import ALL, Arguments, respelled

if TYPE_CHECKING:
    from pytest_cefeval.plugin.collect import Collection
    from pytest_cefeval.plugin.fixtures import CefCase, CefRun

_COLLECTION: "pytest.StashKey[Collection]" = pytest.StashKey()
_ARGUMENTS = pytest.StashKey[Arguments]()
_NEEDS_POSIX = "evals need a POSIX system, such as Linux, macOS or WSL"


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
    if not _is_posix():
        if arguments.has_options:
            raise pytest.UsageError(_NEEDS_POSIX)
    elif arguments.may_hold_evals:
        _collection(config)


def _is_posix() -> bool:
    try:
        import fcntl  # noqa: F401
    except ImportError:
        return False
    return hasattr(signal, "SIGHUP") and hasattr(signal, "SIGURG")


class _Unrewritten:
    """pytest would recompile each module of a plugin for its asserts, in every new environment."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        return PathFinder.find_spec(name, path) if name.startswith("pytest_cefeval.") else None


def _collection(config: pytest.Config) -> "Collection":
    if _COLLECTION not in config.stash:
        from pytest_cefeval.garbage import seldom_collected

        cleanups = contextlib.ExitStack()
        config.add_cleanup(cleanups.close)
        cleanups.enter_context(seldom_collected())
        sys.meta_path.insert(0, _Unrewritten)
        cleanups.callback(sys.meta_path.remove, _Unrewritten)
        from pytest_cefeval.plugin.options import wire

        config.stash[_COLLECTION] = wire(config, config.stash[_ARGUMENTS])
    return config.stash[_COLLECTION]


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    for mark in metafunc.definition.iter_markers():
        if mark.name in ("cef_dataset", "cef_suite"):
            if _is_posix():
                _collection(metafunc.config).parametrize(metafunc, mark)
            else:
                metafunc.fixturenames.extend({"cef_run"} - set(metafunc.fixturenames))
                skipped = pytest.param(None, id="eval", marks=pytest.mark.skip(reason=_NEEDS_POSIX))
                metafunc.parametrize("cef_run", [skipped], indirect=True)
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
    from pytest_cefeval.plugin.fixtures import CefRun

    return CefRun(request)


@pytest.fixture
def cef_case(request: pytest.FixtureRequest) -> "CefCase":
    """The case, for a test whose body is the workflow. Pass the output to `cef_case.check`."""
    from pytest_cefeval.plugin.fixtures import CefCase

    return CefCase(request)
