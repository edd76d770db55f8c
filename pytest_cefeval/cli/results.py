"""`cefeval experiments`, `show`, `baseline` and `export`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pytest_cefeval.cli.common import Invocation, command, workflow_option
from pytest_cefeval.errors import InputError

if TYPE_CHECKING:
    from pytest_cefeval.commands.compare import Finder
    from pytest_cefeval.results.records import Experiment
    from pytest_cefeval.store.protocol import EvalStore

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
@click.option("--case", metavar="CASE", help="Print this case's runs and model calls instead.")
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
    from pytest_cefeval.analysis.comparison import compare_results
    from pytest_cefeval.commands.compare import overview, whole_runs
    from pytest_cefeval.reports.terminal import closing_summary

    finder = finder_for(call, **where)
    if case is not None:
        meta = finder.meta(experiment)
        records = whole_runs(call.opened.store, meta, case)
        call.output(records, _case_lines(call.opened.store, meta, records))
        return
    results = finder.results(experiment)
    baseline = finder.baseline(results, against)
    comparison = compare_results(baseline, results) if baseline else None
    lines = closing_summary(results, comparison, len(results.runs) if every_miss else 10)
    call.output(overview(results, comparison), lines)


def _case_lines(
    store: "EvalStore", meta: "Experiment", records: list[dict[str, Any]]
) -> Iterator[str]:
    """Each run's record, and below it its model calls as a conversation."""
    import json

    from pytest_cefeval.results.keys import RunId
    from pytest_cefeval.results.repository import read_trace
    from pytest_cefeval.tracing.conversation import format_trace

    for record in records:
        yield from json.dumps(record, indent=2, ensure_ascii=False).split("\n")
        if trace := read_trace(store, meta, RunId(record["caseId"], record.get("repeat") or 1)):
            yield from ("", *format_trace(trace).split("\n"), "")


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
@click.option("--traces", is_flag=True, help="Include the model calls, for --reuse.")
@click.option(
    "--predictions", is_flag=True, help="Write a suite's patches as SWE-bench reads them."
)
@workflow_option
@dataset_option
def export(
    call: Invocation,
    experiment: str,
    output: Path | None,
    traces: bool,
    predictions: bool,
    **where: str | None,
) -> None:
    """Write a baseline file, for CI with no shared store."""
    import itertools
    import json

    from pytest_cefeval.reports.wording import alerts
    from pytest_cefeval.results import artifacts
    from pytest_cefeval.results.repository import export_pieces

    if traces and predictions:
        raise InputError("give either --traces or --predictions")
    store = call.opened.store
    results = finder_for(call, **where).results(experiment)
    for line in alerts(results):
        call.warn(line.text)
    if predictions:
        lines = artifacts.predictions(store, results.meta, results.runs)
        pieces: Iterator[bytes] = (f"{json.dumps(each)}\n".encode() for each in lines)
    else:
        pieces = export_pieces(results, store if traces else None)
    # A refusal comes with the first piece, and must not empty the file.
    pieces = itertools.chain([next(pieces, b"")], pieces)
    if output is None:
        for piece in pieces:
            click.echo(piece, nl=False)
        return
    output.parent.mkdir(parents=True, exist_ok=True)
    with output.open("wb") as file:
        file.writelines(pieces)
    data = {"id": results.meta.id, "runs": len(results.runs), "file": str(output)}
    call.output(data, [f"wrote {results.meta.id} to {output}"])
