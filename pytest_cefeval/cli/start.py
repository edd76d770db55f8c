"""The commands that set a project up and check it."""

from pathlib import Path

import click

from pytest_cefeval.cli.common import Invocation, command, dir_option, workflow_option
from pytest_cefeval.cli.datasets import expect_option
from pytest_cefeval.names import counted


@command()
@click.argument("folder", default=".", type=click.Path(file_okay=False, path_type=Path))
def init(run: Invocation, folder: Path) -> None:
    """Set up a small project that runs as it is."""
    from pytest_cefeval.commands.init import DATASET, scaffold

    written, kept = scaffold(folder, run.store_options.location)
    go_there = f"cd {folder} && " * (folder != Path())
    lines = [
        *(f"wrote {path}" for path in written),
        *(f"kept {path}" for path in kept),
        f"next: {go_there}pytest --cef-dataset {DATASET}"
        if written
        else "this project is set up already, so nothing was written",
    ]
    run.output({"written": list(map(str, written)), "kept": list(map(str, kept))}, lines)


@command()
@click.argument("names", metavar="[DATASET_OR_SUITE]...", nargs=-1)
@expect_option
@workflow_option
@dir_option
def validate(
    run: Invocation,
    names: tuple[str, ...],
    expect: tuple[str, ...],
    workflow: str | None,
    folder: Path | None,
) -> None:
    """Check the config, targets, datasets and suites. Calls no target or agent."""
    from pytest_cefeval.commands.setting import Options
    from pytest_cefeval.commands.validate import Validation
    from pytest_cefeval.errors import InputError, Problems

    options = Options(workflow_id=workflow, datasets_folder=folder, expect_columns=expect)
    problems = Problems()
    found = Validation(problems)
    with problems.gather(), run.running_project_code():
        found.check(run.store_options, options, names, run.tasks)
    for warning in found.warnings:
        run.warn(warning)
    run.output(
        {
            "ok": not problems,
            "datasets": found.datasets,
            "suites": found.suites,
            "warnings": found.warnings,
            "problems": InputError(problems).problems,
        },
        [
            *(
                f"ok: dataset {d['name']} ({d['workflowId']}), {counted(d['cases'], 'case')}"
                for d in found.datasets
            ),
            *(f"ok: suite {s['name']}, {counted(s['cells'], 'cell')}" for s in found.suites),
        ],
    )
    problems.raise_if_any()
