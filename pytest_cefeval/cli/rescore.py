"""`cefeval rescore`."""

import sys
from pathlib import Path

import click

from pytest_cefeval.cli.common import Invocation, command, dir_option, workflow_option
from pytest_cefeval.cli.datasets import expect_option


@command()
@click.argument("source_id", metavar="ID")
@workflow_option
@dir_option
@click.option("--dataset", metavar="PATH", help="Today's cases, if not in the datasets folder.")
@expect_option
@click.option("--rejudge", is_flag=True, help="Ask the judge again about unchanged rubrics too.")
@click.option("--concurrency", type=int, metavar="N", help="Runs scored at once.")
@click.option("--experiment", metavar="ID", help="Create or resume this experiment.")
def rescore(
    invocation: Invocation,
    source_id: str,
    workflow: str | None,
    folder: Path | None,
    dataset: str | None,
    expect: tuple[str, ...],
    rejudge: bool,
    concurrency: int | None,
    experiment: str | None,
) -> None:
    """Score stored outputs against today's expectations and scorers.

    This makes a new experiment, and never calls the target.
    """
    from pytest_cefeval.evaluation.direct import run_subject
    from pytest_cefeval.evaluation.options import Options
    from pytest_cefeval.evaluation.rescore import plan_rescore

    options = Options(
        workflow_id=workflow,
        datasets_folder=folder,
        expect_columns=expect,
        concurrency=concurrency,
        experiment_id=experiment,
    )
    report = invocation.progress("rescoring")
    with invocation.running_project_code():
        planner, subject = plan_rescore(
            invocation.project, invocation.opened, source_id, options, dataset, rejudge=rejudge
        )
        for warning in subject.warnings:
            invocation.warn(warning)
        try:
            conclusion = run_subject(planner, subject, lambda now: report(now.done, now.total))
        except KeyboardInterrupt:
            invocation.warn(f"to resume, add --experiment {planner.setting.experiment_id}")
            raise
    for warning in subject.unreadable:
        invocation.warn(warning)
    meta = conclusion.published[0].results.meta.model_dump(mode="json")
    invocation.output({**meta, "leftOut": subject.left_out}, conclusion.lines)
    if conclusion.lost:
        sys.exit(1)
