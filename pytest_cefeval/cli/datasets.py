"""The commands that keep datasets."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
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
from pytest_cefeval.errors import CefError, InputError
from pytest_cefeval.names import counted, some_of


def as_json(result: Any) -> dict[str, Any]:
    return camel_keys(dataclasses.asdict(result))


def camel_keys(values: Mapping[str, Any]) -> dict[str, Any]:
    from pydantic.alias_generators import to_camel

    return {to_camel(key): value for key, value in values.items()}


def tally(title: str, named: Mapping[str, list[str]], unchanged: list[str]) -> list[str]:
    return [title, *named_lines(named), *[f"  {len(unchanged):,} unchanged"] * bool(unchanged)]


def named_lines(named: Mapping[str, list[str]]) -> Iterable[str]:
    return [f"  {len(ids):,} {what}: {some_of(ids, 10)}" for what, ids in named.items() if ids]


expect_option = click.option(
    "--expect",
    "--cef-expect",
    "expect",
    multiple=True,
    metavar="COLUMN",
    help="A CSV column that is expected, not input. Repeatable.",
)


@command()
@workflow_option
@dir_option
def datasets(run: Invocation, workflow: str | None, folder: Path | None) -> None:
    """List the datasets, here and in the store."""
    from pytest_cefeval.commands.datasets import list_datasets

    entries = list_datasets(run.project, run.opened, workflow, folder)
    lines = []
    for entry in entries:
        stored = "not in the store yet"
        if entry.stored_cases is not None:
            stored = f"{counted(entry.stored_cases, 'case')} in the store"
        facts = [
            f"{entry.dataset} ({entry.workflow_id})",
            entry.path and os.path.relpath(entry.path),
            stored,
            entry.version and f"v{entry.version}",
            entry.baseline_id and f"baseline {entry.baseline_id}",
            entry.description,
        ]
        lines.append("  ".join(str(fact) for fact in facts if fact))
    run.output(
        {"datasets": [as_json(entry) for entry in entries]},
        lines or [f"there is no dataset in the datasets folder or in {run.opened.location}"],
    )


@command()
@click.argument("dataset")
@click.option("--description", help="What the dataset is for.")
@click.option("--max-duration-ms", type=int, help="A limit for every case.")
@click.option("--max-tokens", type=int, help="A limit for every case.")
@click.option("--max-steps", type=int, help="A limit for every case.")
@click.option("--max-cost", type=float, help="A limit for every case, in US dollars.")
@workflow_option
@dir_option
def create(
    run: Invocation,
    dataset: str,
    description: str | None,
    workflow: str | None,
    folder: Path | None,
    **limits: float | None,
) -> None:
    """Make an empty dataset in the store."""
    from pytest_cefeval.datasets.api import create_dataset

    workflow_id, folder = _place(run, workflow, folder, dataset)
    given = {key: value for key, value in camel_keys(limits).items() if value is not None}
    create_dataset(run.opened, workflow_id, dataset, description=description, limits=given)
    run.output(
        {"workflowId": workflow_id, "dataset": dataset, "limits": given},
        [
            f"created {dataset} in {run.opened.location}",
            f"`cefeval pull {dataset}` makes {folder / dataset}, where its cases go",
        ],
    )


@command()
@click.argument("dataset")
@click.option("--force", is_flag=True, help="Overwrite or remove files that you have edited.")
@workflow_option
@dir_option
def pull(
    run: Invocation, dataset: str, force: bool, workflow: str | None, folder: Path | None
) -> None:
    """Write the store's cases to a folder."""
    from pytest_cefeval.datasets.api import pull_dataset

    workflow_id, folder = _place(run, workflow, folder, dataset)
    progress = run.progress("pulling")
    pulled = pull_dataset(
        run.opened, workflow_id, dataset, folder, force=force, on_progress=progress
    )
    named = {
        "written": pulled.written,
        "removed": pulled.removed,
        "local-only, kept": pulled.local_only,
    }
    run.output(
        as_json(pulled),
        tally(f"pulled {dataset} from {run.opened.location}", named, pulled.unchanged),
    )
    _fail_on(pulled.unreadable)


@command()
@click.argument("dataset")
@click.option("--cut", metavar="[NOTE]", is_flag=False, flag_value="", help="Then cut a version.")
@click.option("--force", is_flag=True, help="Write your edits over edits made in the store.")
@click.option("--restore", is_flag=True, help="Bring back cases that are deleted or archived.")
@click.option("--prune", is_flag=True, help="Delete pulled cases whose files you removed.")
@mapping_options
@workflow_option
@dir_option
def push(
    run: Invocation,
    dataset: str,
    mapping: dict[str, Any],
    workflow: str | None,
    folder: Path | None,
    **flags: Any,
) -> None:
    """Write changed cases to the store, as new revisions."""
    from pytest_cefeval.datasets.api import push_dataset

    workflow_id, folder = _place(run, workflow, folder, dataset)
    progress = run.progress("pushing")
    pushed = push_dataset(
        run.opened,
        workflow_id,
        dataset,
        folder,
        on_progress=progress,
        **mapping,
        **flags,
    )
    for note in pushed.notes:
        run.warn(note)
    named = {
        "added": pushed.added,
        "edited": pushed.edited,
        "restored": pushed.restored,
        "pruned": pushed.pruned,
        "newer in the store, kept": pushed.behind,
        "only in the store, kept": pushed.store_only,
    }
    lines = tally(f"pushed {dataset} to {run.opened.location}", named, pushed.unchanged)
    lines += ["  header written"] * pushed.header_changed
    lines += [f"cut version {pushed.version}"] * (pushed.version is not None)
    run.output(as_json(pushed), lines)


@command()
@click.argument("dataset")
@workflow_option
@dir_option
def versions(run: Invocation, dataset: str, workflow: str | None, folder: Path | None) -> None:
    """List versions, their changes and how often each ran."""
    from pytest_cefeval.commands.datasets import version_history

    workflow_id, _ = _place(run, workflow, folder, dataset)
    history = version_history(run.opened, workflow_id, dataset, on_unreadable=run.warn)
    lines = []
    for entry in history:
        cases, ran = counted(entry.cases, "case"), counted(entry.experiments, "experiment")
        lines.append(f"v{entry.version}  {entry.created_at}  {cases}  {ran}  {entry.note or ''}")
        lines += named_lines(
            {"added": entry.added, "edited": entry.edited, "removed": entry.removed}
        )
        lines += ["  limits changed"] * entry.limits_changed
        lines += ["  rubric changed"] * entry.rubric_changed
    run.output(
        [as_json(entry) for entry in history],
        lines or [f"{dataset} has no version yet; a run or `cefeval push --cut` cuts one"],
    )


@command("import")
@click.argument("source", type=click.Path(path_type=Path))
@click.argument("dataset", required=False)
@click.option("--force", is_flag=True, help="Overwrite case files that hold something else.")
@mapping_options
@workflow_option
@dir_option
def import_(
    run: Invocation,
    source: Path,
    dataset: str | None,
    force: bool,
    mapping: dict[str, Any],
    workflow: str | None,
    folder: Path | None,
) -> None:
    """Turn a file of rows, such as a CSV file, into case files.

    DATASET defaults to the file's name.
    """
    from pytest_cefeval.datasets.api import import_cases

    workflow_id, folder = _place(run, workflow, folder, dataset)
    progress = run.progress("importing")
    added = import_cases(
        workflow_id,
        source,
        dataset,
        folder,
        force=force,
        on_progress=progress,
        **mapping,
    )
    for note in added.notes:
        run.warn(note)
    title = f"imported {source} into {added.folder}"
    run.output(as_json(added), tally(title, {"written": added.written}, added.unchanged))


@command()
@click.argument("experiment")
@click.argument("dataset", required=False)
@click.option(
    "--field",
    "fields",
    multiple=True,
    required=True,
    metavar="PATH",
    help="An output field to expect. Repeatable.",
)
@click.option("--case", "case_ids", multiple=True, metavar="ID", help="Only this case. Repeatable.")
@click.option("--repeat", type=click.IntRange(1), default=1, help="Which repeat's output to take.")
@click.option("--force", is_flag=True, help="Replace expectations, and files that you have edited.")
@workflow_option
@dir_option
def promote(
    run: Invocation,
    experiment: str,
    dataset: str | None,
    fields: tuple[str, ...],
    workflow: str | None,
    folder: Path | None,
    **choice: Any,
) -> None:
    """Turn an experiment's runs into case files.

    DATASET, which gets the files, defaults to the one that the experiment ran.
    """
    from pytest_cefeval.commands.compare import Finder
    from pytest_cefeval.commands.datasets import promote_runs
    from pytest_cefeval.config import WorkflowConfig

    meta = Finder(run.opened, workflow, warn=run.warn).meta(experiment)
    config = run.project.config.workflows.get(meta.workflow_id) or WorkflowConfig()
    folder = folder or run.project.root / config.datasets
    progress = run.progress("reading runs")
    added, skipped = promote_runs(
        run.opened, meta, fields, dataset, folder, on_progress=progress, **choice
    )
    named = {"written": added.written, "skipped": [f"{k} ({why})" for k, why in skipped.items()]}
    run.output(
        {**as_json(added), "skipped": skipped},
        tally(f"promoted runs of {meta.id} into {added.folder}", named, added.unchanged),
    )


@command()
@click.argument("dataset")
@click.argument("case_ids", metavar="CASE...", nargs=-1, required=True)
@click.option("--undo", is_flag=True, help="Let the cases run again.")
@workflow_option
@dir_option
def archive(
    run: Invocation,
    dataset: str,
    case_ids: tuple[str, ...],
    undo: bool,
    workflow: str | None,
    folder: Path | None,
) -> None:
    """Keep cases from running, without deleting them."""
    from pytest_cefeval.datasets.api import archive_cases

    workflow_id, _ = _place(run, workflow, folder, dataset)
    changed = archive_cases(run.opened, workflow_id, dataset, case_ids, undo=undo)
    verb = "unarchived" if undo else "archived"
    unchanged = sorted(set(case_ids).difference(changed))
    run.output(
        {verb: changed, "unchanged": unchanged},
        tally(f"{dataset} in {run.opened.location}", {verb: changed}, unchanged),
    )


@command()
@click.option("--workflow", metavar="ID", help="For datasets whose header names no workflow.")
def migrate(run: Invocation, workflow: str | None) -> None:
    """Copy a store that the first release wrote into today's layout."""
    from pytest_cefeval.datasets.api import migrate_legacy_layout

    done = migrate_legacy_layout(run.opened, workflow, on_progress=run.progress("copying"))
    lines = [
        f"{run.opened.location}: {counted(done.copied, 'key')} copied, "
        f"{done.already_there:,} already there",
        *named_lines({"migrated": done.datasets, "holding something newer, kept": done.differing}),
    ]
    run.output(as_json(done), lines if done.datasets else ["nothing was migrated"])
    _fail_on(done.problems)


def _place(
    run: Invocation, workflow: str | None, folder: Path | None, dataset: str | None
) -> tuple[str, Path]:
    """The workflow's id, and its datasets folder."""
    from pytest_cefeval.datasets.catalog import Catalog

    workflow_id, config = run.project.workflow(workflow)
    folder = folder or run.project.root / config.datasets
    if dataset and not workflow:
        workflow_of = Catalog(run.project).workflow_of
        workflow_id = workflow_of(folder / dataset) or workflow_of(Path(dataset)) or workflow_id
    return workflow_id, folder


def _fail_on(problems: list[str]) -> None:
    """For work that was done as far as it could be."""
    if problems:
        raise CefError(str(InputError(problems)))
