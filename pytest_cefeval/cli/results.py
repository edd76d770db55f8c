"""`cefeval experiments`, `show`, `baseline` and `export`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from pytest_cefeval.cli.common import Invocation, command, workflow_option
from pytest_cefeval.errors import InputError

if TYPE_CHECKING:
    from pytest_cefeval.commands.compare import Finder

FILE = click.Path(dir_okay=False, path_type=Path)
id_argument = click.argument("experiment", metavar="ID")
dataset_option = click.option("--dataset", metavar="NAME", help="What `latest` is the latest of.")
baseline_option = click.option(
    "--baseline", "against", metavar="ID", help="Compare with this experiment or exported file."
)


def finder_for(call: Invocation, workflow: str | None, dataset: str | None) -> "Finder":
    from pytest_cefeval.commands.compare import Finder

    return Finder(call.opened, workflow, dataset, call.warn)


@command()
@click.argument("dataset", required=False)
@workflow_option
def experiments(call: Invocation, dataset: str | None, workflow: str | None) -> None:
    """List the stored experiments, oldest first."""
    from pytest_cefeval.commands.baselines import baseline_ids
    from pytest_cefeval.reports.tables import experiments_table
    from pytest_cefeval.reports.terminal import table_lines

    finder = finder_for(call, workflow, dataset)
    metas = finder.listed()
    baselines = baseline_ids(call.opened, metas, call.warn)
    if call.as_json:
        listed = [meta.model_dump(mode="json") for meta in metas]
        call.output({"experiments": listed, "baselines": baselines}, ())
    elif metas:
        call.output(None, table_lines(experiments_table(metas, baselines)))
    else:
        call.output(None, [finder.why_none()])


@command()
@id_argument
@click.option("--case", metavar="CASE", help="Print this case's whole run records instead.")
@click.option("--all", "every_miss", is_flag=True, help="List every miss.")
@baseline_option
@workflow_option
@dataset_option
def show(
    call: Invocation,
    experiment: str,
    case: str | None,
    every_miss: bool,
    against: str | None,
    **where: str | None,
) -> None:
    """Show an experiment's summary and misses."""
    import json

    from pytest_cefeval.analysis.comparison import compare_results
    from pytest_cefeval.commands.compare import overview, whole_runs
    from pytest_cefeval.reports.terminal import closing_summary

    finder = finder_for(call, **where)
    if case is not None:
        records = whole_runs(call.opened.store, finder.meta(experiment), case)
        call.output(records, json.dumps(records, indent=2, ensure_ascii=False).split("\n"))
        return
    results = finder.results(experiment)
    baseline = finder.baseline(results, against)
    comparison = compare_results(baseline, results) if baseline else None
    lines = closing_summary(results, comparison, len(results.runs) if every_miss else 10)
    call.output(overview(results, comparison), lines)


@command()
@click.argument("dataset")
@click.argument("experiment", metavar="[ID]", required=False)
@click.option("--clear", is_flag=True, help="Leave the dataset or suite with no baseline.")
@workflow_option
def baseline(
    call: Invocation, dataset: str, experiment: str | None, clear: bool, workflow: str | None
) -> None:
    """Set, or show, what later runs are compared with."""
    from pytest_cefeval.commands.baselines import store_baseline_id, stored_baseline_id

    if clear and experiment:
        raise InputError("give either an experiment or --clear")
    meta = finder_for(call, workflow, dataset).of_dataset(experiment)
    if experiment or clear:
        store_baseline_id(call.opened, meta, meta.id if experiment else None)
    if experiment and meta.status != "completed":
        call.warn(f"{meta.id} is {meta.status}: only the cases that it ran will be compared")
    stored = stored_baseline_id(call.opened, meta)
    call.output(
        {"workflowId": meta.workflow_id, "dataset": dataset, "baselineId": stored},
        [f"the baseline of {dataset} is {stored}" if stored else f"{dataset} has no baseline"],
    )


@command()
@id_argument
@click.option("-o", "--output", type=FILE, help="Write to this file, not to standard output.")
@workflow_option
@dataset_option
def export(call: Invocation, experiment: str, output: Path | None, **where: str | None) -> None:
    """Write a baseline file, for CI with no shared store."""
    from pytest_cefeval.reports.wording import alerts
    from pytest_cefeval.results.repository import encode_export

    results = finder_for(call, **where).results(experiment)
    for line in alerts(results):
        call.warn(line.text)
    if output is None:
        click.echo(encode_export(results), nl=False)
        return
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_bytes(encode_export(results))
    data = {"id": results.meta.id, "runs": len(results.runs), "file": str(output)}
    call.output(data, [f"wrote {results.meta.id} to {output}"])
