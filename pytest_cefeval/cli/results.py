"""`cefeval experiments`, `show`, `baseline`, `compare`, `report` and `export`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from pytest_cefeval.cli.common import Invocation, command, workflow_option
from pytest_cefeval.errors import InputError

if TYPE_CHECKING:
    from pytest_cefeval.evaluation.comparing import Finder

_FILE = click.Path(dir_okay=False, path_type=Path)
id_argument = click.argument("experiment", metavar="ID")
dataset_option = click.option("--dataset", metavar="NAME", help="What `latest` is the latest of.")
baseline_option = click.option(
    "--baseline", "against", metavar="ID", help="Compare with this experiment or exported file."
)
html_option = click.option("--html", type=_FILE, help="Write the page to this file.")
markdown_option = click.option("--markdown", type=_FILE, help="Write the Markdown to this file.")


def _finder(call: Invocation, workflow: str | None, dataset: str | None) -> "Finder":
    from pytest_cefeval.evaluation.comparing import Finder

    return Finder(call.opened, workflow, dataset, call.warn)


@command()
@click.argument("dataset", required=False)
@workflow_option
def experiments(call: Invocation, dataset: str | None, workflow: str | None) -> None:
    """List the stored experiments, oldest first."""
    from pytest_cefeval.evaluation.baselines import baseline_ids
    from pytest_cefeval.reports.tables import experiments_table
    from pytest_cefeval.reports.terminal import table_lines

    finder = _finder(call, workflow, dataset)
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

    from pytest_cefeval.evaluation.showing import overview, whole_runs
    from pytest_cefeval.experiments.comparison import compare_results
    from pytest_cefeval.reports.terminal import closing_summary

    finder = _finder(call, **where)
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
    from pytest_cefeval.evaluation.baselines import store_baseline_id, stored_baseline_id

    if clear and experiment:
        raise InputError("give either an experiment or --clear")
    meta = _finder(call, workflow, dataset).of_dataset(experiment)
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
@click.argument("names", metavar="[BASELINE]... CANDIDATE", nargs=-1, required=True)
@click.option("--fail-under", type=float, metavar="RATE", help="Exit 1 if the last scores less.")
@click.option("--fail-on-regression", is_flag=True, help="Exit 1 if the verdict is worse.")
@html_option
@markdown_option
@workflow_option
@dataset_option
def compare(
    call: Invocation,
    names: tuple[str, ...],
    fail_under: float | None,
    fail_on_regression: bool,
    html: Path | None,
    markdown: Path | None,
    **where: str | None,
) -> None:
    """Say whether an experiment really beats another.

    Each is an id, `latest`, or a file from `export`. One alone is compared with the baseline
    that it ran against, or else the stored one. Three or more give a trend, and the verdict is
    the last against the first.
    """
    from pytest_cefeval.evaluation.copies import write_copies
    from pytest_cefeval.evaluation.showing import compared, overview
    from pytest_cefeval.experiments.gates import gate_failures
    from pytest_cefeval.reports.markdown import add_to_step_summary
    from pytest_cefeval.reports.terminal import Line, closing_summary, comparison_lines
    from pytest_cefeval.reports.wording import alerts

    if fail_under is not None and not 0 <= fail_under <= 1:
        raise InputError(f"--fail-under takes a rate from 0 to 1, such as 0.9, not {fail_under:g}")
    finder = _finder(call, **where)
    series = finder.series(names)
    if len(series) == 1 and (stored := finder.baseline(series[0], None)):
        series.insert(0, stored)
    if len(series) == 1 and fail_under is None and not fail_on_regression:
        raise InputError(f"{series[0].meta.dataset} has no other baseline; name two experiments")
    made = compared(series, with_page=html is not None)
    results, comparison = made.results, made.comparison
    write_copies([made], json_path=None, markdown_path=markdown, html_path=html)
    add_to_step_summary(made.files["report.md"])
    failed = gate_failures(results, comparison, fail_under, fail_on_regression)
    if comparison:
        data, lines = comparison.to_json(), comparison_lines(comparison) + alerts(results)
    else:
        data, lines = overview(results, None), closing_summary(results, None)
    lines += [Line(f"report: {path}") for path in (html, markdown) if path]
    lines += [Line(f"GATE FAILED: {reason}", "bad") for reason in failed]
    call.output({**data, "failedGates": failed}, lines)
    if failed:
        sys.exit(1)


@command()
@id_argument
@baseline_option
@html_option
@markdown_option
@workflow_option
@dataset_option
def report(
    call: Invocation,
    experiment: str,
    against: str | None,
    html: Path | None,
    markdown: Path | None,
    **where: str | None,
) -> None:
    """Rebuild an experiment's reports from the store."""
    from pytest_cefeval.evaluation.copies import write_copies
    from pytest_cefeval.evaluation.publishing import publish
    from pytest_cefeval.experiments.keys import experiment_prefix

    finder = _finder(call, **where)
    results = finder.results(finder.meta(experiment))
    for message in results.unreadable:
        call.warn(message)
    made = publish(call.opened.store, results, finder.baseline(results, against))
    write_copies([made], json_path=None, markdown_path=markdown, html_path=html)
    folder = f"{call.opened.location}/{experiment_prefix(results.meta)}"
    files = [folder + name for name in made.files] + [str(p) for p in (html, markdown) if p]
    call.output({"id": results.meta.id, "files": files}, files)


@command()
@id_argument
@click.option("-o", "--output", type=_FILE, help="Write to this file, not to standard output.")
@workflow_option
@dataset_option
def export(call: Invocation, experiment: str, output: Path | None, **where: str | None) -> None:
    """Write a baseline file, for CI with no shared store."""
    from pytest_cefeval.experiments.export import encode_export
    from pytest_cefeval.reports.wording import alerts

    results = _finder(call, **where).results(experiment)
    for line in alerts(results):
        call.warn(line.text)
    if output is None:
        click.echo(encode_export(results), nl=False)
        return
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_bytes(encode_export(results))
    data = {"id": results.meta.id, "runs": len(results.runs), "file": str(output)}
    call.output(data, [f"wrote {results.meta.id} to {output}"])
