"""The commands that run evals or score them again."""

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from pytest_cefeval.cli.cef_eval import require_experiment, run_keys
from pytest_cefeval.cli.common import (
    Invocation,
    command,
    dir_option,
    mapping_options,
    workflow_option,
)
from pytest_cefeval.errors import InputError
from pytest_cefeval.flags import FLAGS, Flag

_PASS_ON = {"ignore_unknown_options": True}


def _pytest_options(kind: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """The `--cef-*` options that apply to that kind of eval, without their prefix."""

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        for flag in reversed([flag for flag in FLAGS if kind in flag.commands]):
            click.option(
                f"--{flag.name}",
                flag.key,
                metavar=flag.metavar,
                is_flag=flag.metavar is None,
                multiple=flag.repeatable,
                help=flag.help,
            )(function)
        return click.argument("pytest_args", nargs=-1, type=click.UNPROCESSED)(function)

    return decorate


@command(context_settings=_PASS_ON)
@click.argument("dataset")
@_pytest_options("run")
@click.option("--resume", metavar="ID", help="Like --experiment, for one that must exist.")
@click.option("--timeout", metavar="MS", help="The same as --timeout-ms.")
def run(
    invocation: Invocation,
    dataset: str,
    pytest_args: Sequence[str],
    resume: str | None,
    timeout: str | None,
    **options: Any,
) -> None:
    """Run a dataset as an experiment.

    Any further arguments, such as `-k refund` or `-n 4`, go to pytest.
    """
    if resume:
        if options["experiment"] not in (None, resume):
            raise InputError("give either --resume or --experiment")
        require_experiment(invocation.opened, resume)
        options["experiment"] = resume
    options["timeout_ms"] = options["timeout_ms"] or timeout
    code, results = _call_pytest(invocation, [f"--cef-dataset={dataset}", *pytest_args], options)
    if results is not None and invocation.as_json:
        invocation.output(results | run_keys(invocation.opened, results), ())
    sys.exit(code)


@command("eval", context_settings=_PASS_ON)
@click.option("--suite", "suites", metavar="NAME", multiple=True, required=True, help="Or a path.")
@_pytest_options("eval")
def eval_(
    invocation: Invocation, suites: Sequence[str], pytest_args: Sequence[str], **options: Any
) -> None:
    """Run a suite of coding-agent cells as an experiment.

    Any further arguments go to pytest.
    """
    args = [*(f"--cef-suite={name}" for name in suites), *pytest_args]
    code, results = _call_pytest(invocation, args, options)
    if results is not None:
        invocation.output(results, ())
    sys.exit(code)


def _spelled(flag: Flag, value: Any) -> list[str]:
    if flag.metavar is None:
        return [f"--cef-{flag.name}"] if value else []
    values = value or () if flag.repeatable else [value]
    return [f"--cef-{flag.name}={each}" for each in values if each is not None]


def _call_pytest(
    invocation: Invocation, args: list[str], options: dict[str, Any]
) -> tuple[int, dict[str, Any] | None]:
    """The exit code, and what `--cef-json` would write if any eval ran."""
    import pytest

    from pytest_cefeval.plugin.arguments import QUIET, Host

    store = invocation.store_options
    options |= {"store": store.location, "endpoint": store.endpoint}
    args += [word for flag in FLAGS for word in _spelled(flag, options.get(flag.key))]
    # Not as arguments, which the resume command repeats.
    for variable, value in (("CEF_EVAL_KEY", store.access_key), ("CEF_EVAL_SECRET", store.secret)):
        if value:
            os.environ[variable] = value
    host = Host(invocation.tasks)
    with invocation.running_project_code():
        code = pytest.main([*args, QUIET], plugins=[host])
    return int(code), host.results


@command()
def upload(invocation: Invocation) -> None:
    """Deliver the records that wait in the local spool."""
    from pytest_cefeval.commands.publish import upload_spool

    uploaded, location = upload_spool(invocation.opened), invocation.opened.location
    for line in uploaded.elsewhere:
        invocation.warn(line)
    metas = [meta.model_dump(mode="json") for meta in uploaded.experiments]
    invocation.output(
        {"delivered": uploaded.files, "experiments": metas},
        [
            f"delivered {uploaded.files:,} files to {location}",
            *(f"{meta.id} is {meta.status}" for meta in uploaded.experiments),
        ],
    )


@command()
@click.argument("source_id", metavar="ID")
@workflow_option
@dir_option
@click.option("--dataset", metavar="PATH", help="Today's cases, if not in the datasets folder.")
@mapping_options
@click.option("--rejudge", is_flag=True, help="Ask the judge again about unchanged rubrics too.")
@click.option("--no-judge", is_flag=True, help="Score without grading rubrics.")
@click.option("--concurrency", type=int, metavar="N", help="Runs scored at once.")
@click.option("--experiment", metavar="ID", help="Create or resume this experiment.")
def rescore(
    invocation: Invocation,
    source_id: str,
    workflow: str | None,
    folder: Path | None,
    dataset: str | None,
    mapping: dict[str, Any],
    rejudge: bool,
    no_judge: bool,
    concurrency: int | None,
    experiment: str | None,
) -> None:
    """Score stored outputs against today's expectations and scorers.

    This makes a new experiment, and never calls the target.
    """
    from pytest_cefeval.commands.rescore import plan_rescore
    from pytest_cefeval.commands.run import run_evals
    from pytest_cefeval.commands.setting import Options

    options = Options(
        workflow_id=workflow,
        datasets_folder=folder,
        concurrency=concurrency,
        experiment_id=experiment,
        no_judge=no_judge,
        **mapping,
    )
    report = invocation.progress("rescoring")
    with invocation.running_project_code():
        planner, eval = plan_rescore(
            invocation.project,
            invocation.opened,
            source_id,
            options,
            dataset,
            rejudge=rejudge,
            tasks=invocation.tasks,
        )
        for warning in eval.warnings:
            invocation.warn(warning)
        try:
            conclusion = run_evals(planner, [eval], lambda now: report(now.done, now.total))
        except KeyboardInterrupt:
            invocation.warn(f"to resume, add --experiment {planner.setting.experiment_id}")
            raise
    for warning in eval.unreadable:
        invocation.warn(warning)
    meta = conclusion.published[0].results.meta.model_dump(mode="json")
    invocation.output({**meta, "leftOut": eval.left_out}, conclusion.lines)
    if conclusion.is_broken:
        sys.exit(1)
