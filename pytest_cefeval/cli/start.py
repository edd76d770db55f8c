"""The commands that set a project up and check it."""

from pathlib import Path
from typing import Any

import click

from pytest_cefeval.cli.common import (
    Invocation,
    command,
    dir_option,
    mapping_options,
    workflow_option,
)
from pytest_cefeval.names import counted


@command()
@click.argument("folder", default=".", type=click.Path(file_okay=False, path_type=Path))
@click.option("--suite", is_flag=True, help="A benchmark of coding agents, in place of a dataset.")
def init(run: Invocation, folder: Path, suite: bool) -> None:
    """Set up a small project that runs as it is."""
    from pytest_cefeval.commands.init import DATASET, scaffold
    from pytest_cefeval.commands.init_suite import SUITE, scaffold_suite

    written, kept = (scaffold_suite if suite else scaffold)(folder, run.store_options.location)
    option = f"--cef-suite {SUITE}" if suite else f"--cef-dataset {DATASET}"
    go_there = f"cd {folder} && " * (folder != Path())
    lines = [
        *(f"wrote {path}" for path in written),
        *(f"kept {path}" for path in kept),
        f"next: {go_there}pytest {option}"
        if written
        else "this project is set up already, so nothing was written",
    ]
    run.output({"written": list(map(str, written)), "kept": list(map(str, kept))}, lines)


@command()
@click.argument("names", metavar="[DATASET_OR_SUITE]...", nargs=-1)
@mapping_options
@click.option("--oracle", is_flag=True, help="Check that fixtures fail untouched and pass solved.")
@workflow_option
@dir_option
def validate(
    run: Invocation,
    names: tuple[str, ...],
    mapping: dict[str, Any],
    oracle: bool,
    workflow: str | None,
    folder: Path | None,
) -> None:
    """Check the config, targets, datasets and suites. Calls no target or agent."""
    from pytest_cefeval.commands.setting import Options
    from pytest_cefeval.commands.validate import Validation
    from pytest_cefeval.errors import InputError, Problems

    options = Options(workflow_id=workflow, datasets_folder=folder, **mapping)
    problems = Problems()
    found = Validation(problems)
    with problems.gather(), run.running_project_code():
        if oracle:
            found.check_oracle(names, run.tasks, run.progress("fixtures"))
        else:
            found.check(run.store_options, options, names, run.tasks)
    for warning in found.warnings:
        run.warn(warning)
    run.output(
        {
            "ok": not problems,
            "datasets": found.datasets,
            "suites": found.suites,
            **({"oracle": found.sound} if oracle else {}),
            "warnings": found.warnings,
            "problems": InputError(problems).problems,
        },
        [
            *(
                f"ok: dataset {d['name']} ({d['workflowId']}), {counted(d['cases'], 'case')}"
                for d in found.datasets
            ),
            *(f"ok: suite {s['name']}, {counted(s['cells'], 'cell')}" for s in found.suites),
            *(f"ok: {f['fixture']} fails untouched and passes solved" for f in found.sound),
        ],
    )
    problems.raise_if_any()
