"""Options in: builds the run's setting, and registers the plugins that this process needs."""

import sys
from dataclasses import replace
from pathlib import Path

import pytest

from pytest_cefeval.commands.plan import Planner
from pytest_cefeval.commands.setting import Options, Setting
from pytest_cefeval.commands.variants import parse_params
from pytest_cefeval.config import Project
from pytest_cefeval.errors import CefError, InputError, Problems
from pytest_cefeval.plugin.arguments import Arguments, host_of
from pytest_cefeval.plugin.collect import Collection
from pytest_cefeval.plugin.nodes import usage_error
from pytest_cefeval.plugin.progress import PROGRESS, LiveProgress
from pytest_cefeval.plugin.selection import Wanted
from pytest_cefeval.plugin.terminal import Closing
from pytest_cefeval.plugin.xdist import Controller, Expected
from pytest_cefeval.store.opening import DEFAULT_FOLDER, StoreOptions, open_store
from pytest_cefeval.targets.workflow import WorkflowChoice

_A_DEBUGGING_SESSION_MS = 24 * 3600 * 1000


def wire(config: pytest.Config, arguments: Arguments) -> Collection:
    """Read the options and the config, and register the plugins."""
    problems = Problems()
    try:
        setting = _setting(config, arguments, problems)
    except CefError as error:
        raise usage_error(error) from None
    planner = Planner(setting, host_of(config).tasks)
    wanted = Wanted(arguments, planner, problems)
    collection = Collection(config, planner, wanted)
    config.pluginmanager.register(collection, "cefeval-collection")
    if wanted.asked and not hasattr(config, "workerinput") and not config.option.collectonly:
        expected = Expected()
        progress = LiveProgress()
        config.pluginmanager.register(progress, PROGRESS)
        controller = None
        if getattr(config.option, "tx", None) and config.option.dist != "no":
            controller = Controller(config, setting, expected, progress)
            config.pluginmanager.register(controller, "cefeval-controller")
        closing = Closing(config, setting, expected, controller)
        config.pluginmanager.register(closing, "cefeval-closing")
    return collection


def _setting(config: pytest.Config, arguments: Arguments, problems: Problems) -> Setting:
    """Problems that need not stop the search for more are added to `problems`."""
    option, handed = config.option, getattr(config, "workerinput", {}).get("cefeval")
    named_paths = [Path(each) for each in (*arguments.datasets, *arguments.suites) if "/" in each]
    starts = [*arguments.starts, *named_paths]
    project = Project.find(*starts, tolerated=problems)
    if _uses_pdb(config) or "pydevd" in sys.modules:
        slow = project.config.model_copy(update={"timeout_ms": _A_DEBUGGING_SESSION_MS})
        project = replace(project, config=slow)
    store_options = StoreOptions(option.cef_store, option.cef_endpoint)
    if handed:
        store_options = StoreOptions(**handed["store"])
    # If the store or the options are bad, stand-ins let the cases and code be checked as well.
    opened = open_store(StoreOptions(str(project.root / DEFAULT_FOLDER)), None, project.root)
    options = Options()
    with problems.gather():
        opened = open_store(store_options, project.config.store, project.root)
    with problems.gather():
        options = _options(config, arguments)
    setting = Setting(project, opened, options)
    if handed:
        setting.session_id = handed["session_id"]
    return setting


def _options(config: pytest.Config, arguments: Arguments) -> Options:
    option = config.option
    if option.cef_target and not (arguments.datasets or arguments.paths):
        raise InputError("--cef-target needs a dataset: add --cef-dataset NAME")
    return Options(
        workflow_id=option.cef_workflow,
        workflow=WorkflowChoice(
            option.cef_workflow_version, option.cef_target and option.cef_target[0]
        ),
        targets=option.cef_target or (),
        params=parse_params(option.cef_param or ()),
        datasets_folder=option.cef_dir and Path(option.cef_dir),
        dataset_version=option.cef_dataset_version,
        expect_columns=option.cef_expect or (),
        input_columns=option.cef_input or (),
        column_names=[option.cef_columns] if option.cef_columns else (),
        repeats=_repeats(option.cef_repeats, arguments),
        concurrency=1 if _uses_pdb(config) else option.cef_concurrency,
        timeout_ms=option.cef_timeout_ms,
        jobs=option.cef_jobs,
        keep_repos=bool(option.cef_keep_repos),
        experiment_id=option.cef_experiment,
        retry_errors=bool(option.cef_retry_errors),
        allow_changes=bool(option.cef_allow_changes),
        note=option.cef_note,
        no_judge=bool(option.cef_no_judge),
        reuse=option.cef_reuse,
        offline=bool(option.cef_offline),
        shard=option.cef_shard,
        baselines=option.cef_baseline or (),
        fail_under=option.cef_fail_under,
        fail_on_regression=bool(option.cef_fail_on_regression),
        max_cost=option.cef_max_cost,
        stop_early=bool(option.cef_stop_early),
        margin=option.cef_margin,
    )


def _uses_pdb(config: pytest.Config) -> bool:
    return bool(config.getoption("usepdb", False) or config.getoption("trace", False))


def _repeats(given: int | None, arguments: Arguments) -> int | None:
    """A dataset's node id such as `case[r3]` works without the option that it was listed with."""
    named = [
        int(repeat)
        for each in arguments.paths
        if each.endswith("]")
        and (repeat := each[:-1].rpartition("[r")[2]).isdecimal()
        and arguments.path_of(each).suffix not in (".py", ".toml")
    ]
    return max(named, default=None) if given is None else given
