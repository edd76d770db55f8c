"""`cefeval compare` and `report`."""

import sys
from pathlib import Path

import click

from pytest_cefeval.cli.common import Invocation, command, workflow_option
from pytest_cefeval.cli.results import (
    FILE,
    baseline_option,
    dataset_option,
    finder_for,
    id_argument,
)
from pytest_cefeval.errors import InputError

html_option = click.option("--html", type=FILE, help="Write the page to this file.")
markdown_option = click.option("--markdown", type=FILE, help="Write the Markdown to this file.")


@command()
@click.argument("names", metavar="[BASELINE]... CANDIDATE", nargs=-1, required=True)
@click.option(
    "--fail-under",
    multiple=True,
    metavar="[KEY=]VALUE",
    help="Exit 1 if the last scores less: in all, or in one score. Repeatable.",
)
@click.option("--fail-on-regression", is_flag=True, help="Exit 1 if the verdict is worse.")
@click.option(
    "--rank/--trend",
    "as_rivals",
    default=None,
    help="Read them as rivals, or as a history.  [default: rivals if their parameters differ]",
)
@html_option
@markdown_option
@workflow_option
@dataset_option
def compare(
    call: Invocation,
    names: tuple[str, ...],
    fail_under: tuple[str, ...],
    fail_on_regression: bool,
    as_rivals: bool | None,
    html: Path | None,
    markdown: Path | None,
    **where: str | None,
) -> None:
    """Say whether an experiment really beats another, or which of several is best.

    Each is an id, `latest`, or a file from `export`. One alone is compared with the baseline
    that it ran against, or else the stored one. Rivals get a leaderboard, and a history of three
    or more gets a trend. The gates judge the last, against the first. The id of a run with
    variants stands for them all: they are ranked, and each is judged against its like.
    """
    from pytest_cefeval.analysis.gates import gate_failures, thresholds
    from pytest_cefeval.commands import publish
    from pytest_cefeval.commands.compare import Compared, compare_parts, parts_lines
    from pytest_cefeval.reports.markdown import add_to_step_summary
    from pytest_cefeval.reports.terminal import Line

    least = thresholds(fail_under)
    finder, store = finder_for(call, **where), call.opened.store
    if all(map(finder.parts, names[:-1])):
        names = (*names[:-1], finder.with_its_variants(names[-1]))
    if any(map(finder.parts, names)):
        parts = compare_parts(finder, names)
        judged = [(each.results, each.comparison) for each in parts]
        data, lines = publish.experiments_json(parts), parts_lines(parts)
        text = publish.session_markdown(parts)
        publish.write_copies(parts, store, json_path=None, markdown_path=markdown, html_path=html)
    else:
        series = finder.series(names)
        if len(series) == 1 and (stored := finder.baseline(series[0], None)):
            series.insert(0, stored)
        if len(series) == 1 and not least and not fail_on_regression:
            dataset = series[0].meta.dataset
            raise InputError(f"{dataset} has no other baseline; name two experiments")
        made = Compared.of(series, as_rivals)
        judged = [(series[-1], made.comparison)]
        data, lines, text = made.to_json(), made.lines(), made.markdown()
        page = {html: made.page(store)} if html else {}
        publish.write_files(page | ({markdown: text} if markdown else {}))
    add_to_step_summary(text)
    failed = [why for each in judged for why in gate_failures(*each, least, fail_on_regression)]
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
    from pytest_cefeval.commands.publish import publish, write_copies
    from pytest_cefeval.commands.recover import recover_meta
    from pytest_cefeval.results.keys import experiment_prefix

    finder = finder_for(call, **where)
    experiment = finder.with_its_variants(experiment)
    parts = finder.parts(experiment)
    if not parts and (recovered := recover_meta(call.opened, experiment, finder.scope())):
        call.warn(recovered)
    made, files = [], []
    for results in map(finder.results, parts or [finder.meta(experiment)]):
        for message in results.unreadable:
            call.warn(message)
        made.append(publish(call.opened.store, results, finder.baseline(results, against)))
        folder = f"{call.opened.location}/{experiment_prefix(results.meta)}"
        files += [folder + name for name in made[-1].files]
    write_copies(made, call.opened.store, json_path=None, markdown_path=markdown, html_path=html)
    files += [str(path) for path in (html, markdown) if path]
    call.output({"id": experiment if parts else results.meta.id, "files": files}, files)
