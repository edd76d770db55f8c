"""Where a dataset meets its experiments: its history, its baseline, and runs promoted to cases."""

import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from pytest_cefeval.cases import Case
from pytest_cefeval.commands.baselines import cases_of, store_baseline_id
from pytest_cefeval.commands.compare import Finder
from pytest_cefeval.config import DEFAULT_WORKFLOW, Project
from pytest_cefeval.datasets.api import AnyStore, opened_store, stored_dataset
from pytest_cefeval.datasets.casefiles import Written, add_cases, case_in_file, dataset_folder
from pytest_cefeval.datasets.catalog import Catalog
from pytest_cefeval.datasets.content import Rules, decode_cases
from pytest_cefeval.datasets.local import case_files
from pytest_cefeval.datasets.repository import Progress, StoredDataset, stored_datasets
from pytest_cefeval.datasets.versions import UnreadableVersion, Version, changes_since, read_version
from pytest_cefeval.errors import InputError
from pytest_cefeval.names import some_of, suggestion
from pytest_cefeval.results.keys import RunId
from pytest_cefeval.results.records import Experiment
from pytest_cefeval.results.repository import Unreadable, list_experiments, read_run
from pytest_cefeval.scoring.matching import band
from pytest_cefeval.scoring.values import MISSING, equal, lookup
from pytest_cefeval.store.opening import OpenedStore
from pytest_cefeval.store.protocol import children


@dataclass
class DatasetEntry:
    dataset: str
    workflow_id: str
    # None if it is only in the store.
    path: str | None
    # The rest is what the store has, or None.
    stored_cases: int | None = None
    version: int | None = None
    baseline_id: str | None = None
    description: str | None = None


def list_datasets(
    project: Project, opened: OpenedStore, workflow_id: str | None, folder: Path | None
) -> list[DatasetEntry]:
    """The local and the stored datasets of one workflow, or else of all. Reads no case."""
    catalog = Catalog(project)
    chosen = [workflow_id] if workflow_id else list(project.config.workflows)
    entries = {}
    for owner, config in map(project.workflow, chosen or [DEFAULT_WORKFLOW]):
        for name, path in catalog.find(folder or project.root / config.datasets).items():
            its_own = workflow_id or catalog.workflow_of(path) or owner
            entries[its_own, name] = DatasetEntry(name, its_own, str(path))
    for owner in chosen or children(opened.store, "workflows"):
        for name in stored_datasets(opened, owner):
            entry = entries.setdefault((owner, name), DatasetEntry(name, owner, None))
            stored = StoredDataset(opened, owner, name)
            entry.stored_cases = len(stored.working_set().live())
            entry.version = max(stored.version_numbers(), default=None)
            entry.baseline_id = stored.baseline()
            entry.description = (stored.header() or {}).get("description")
    return [entries[key] for key in sorted(entries)]


@dataclass
class VersionEntry:
    version: int
    created_at: str
    note: str | None
    cases: int
    # Since the version before.
    added: list[str]
    edited: list[str]
    removed: list[str]
    limits_changed: bool
    rubric_changed: bool
    experiments: int


def version_history(
    store: AnyStore,
    workflow_id: str,
    dataset: str,
    *,
    on_unreadable: Callable[[str], None] = warnings.warn,
) -> list[VersionEntry]:
    """Each version, oldest first, with what changed and how many experiments ran it."""
    stored = stored_dataset(store, workflow_id, dataset)
    stored.require()
    metas, unreadable = list_experiments(stored.store, f"workflows/{workflow_id}", dataset)
    ran = Counter(meta.dataset_version for meta in metas)

    def read(number: int) -> Version | None:
        try:
            return read_version(stored, number)
        except UnreadableVersion as error:
            unreadable.append(str(error))
            return None

    entries, before = [], None
    for version in filter(None, stored.each(read, stored.version_numbers())):
        rules, earlier = Rules.of(version.header), Rules.of((before or version).header)
        entries.append(
            VersionEntry(
                version.version,
                version.created_at,
                version.note,
                len(version.pins),
                *changes_since(before, version.pins),
                rules.limits != earlier.limits,
                rules.rubric != earlier.rubric,
                ran[version.version],
            )
        )
        before = version
    for message in unreadable:
        on_unreadable(message)
    return entries


def set_baseline(store: AnyStore, workflow_id: str, dataset: str, experiment_id: str) -> Experiment:
    """Make an experiment, or `latest`, the baseline of a dataset, or of a task's suite."""
    opened = opened_store(store)
    meta = Finder(opened, workflow_id, dataset).of_dataset(experiment_id)
    store_baseline_id(opened, meta, meta.id)
    return meta


class Promoted(NamedTuple):
    files: Written
    # Case id -> why its run could not be used.
    skipped: dict[str, str]


def promote_runs(
    store: AnyStore,
    experiment: Experiment,
    fields: Sequence[str],
    dataset: str | None = None,
    folder: Path | str = "datasets",
    *,
    case_ids: Sequence[str] = (),
    repeat: int = 1,
    force: bool = False,
    on_progress: Progress | None = None,
) -> Promoted:
    """Write case files to `<folder>/<dataset>/`, by default the dataset that the experiment ran.

    A case that is there keeps its other expectations; one that it has is changed only by force.
    """
    if experiment.kind != "dataset":
        raise InputError(f"{experiment.id} ran a suite; only the runs of a dataset can be promoted")
    stored = stored_dataset(store, experiment.workflow_id, experiment.dataset)
    ran = cases_of(stored.opened, experiment)
    if unknown := [case_id for case_id in case_ids if case_id not in ran]:
        raise InputError(
            f"{experiment.id} has no case {each!r}{suggestion(each, ran)}" for each in unknown
        )

    def expectations(case_id: str) -> dict[str, Any] | str:
        try:
            run = read_run(stored.store, experiment, RunId(case_id, repeat))
        except Unreadable as error:
            return str(error)
        if run is None or run.status != "completed":
            return f"its run's status is {run.status}" if run else f"it has no repeat {repeat}"
        values = {field: lookup(run.output, field) for field in fields}
        for field, value in values.items():
            if value is MISSING:
                known = run.output if isinstance(run.output, dict) else ()
                return f"its output has no field {field!r} (it has {some_of(known) or 'none'})"
        return {field: _literally(value) for field, value in values.items()}

    chosen = list(dict.fromkeys(case_ids or ran))
    destination = dataset_folder(folder, dataset or experiment.dataset)
    files, cases, skipped, extended = case_files(destination), [], {}, set()
    for case_id, found in zip(chosen, stored.each(expectations, chosen, on_progress), strict=True):
        if isinstance(found, str):
            skipped[case_id] = found
            continue
        case, held = ran[case_id], _held(case_id, files.get(case_id))
        if held and equal(held.input, case.input):
            case = held
            if not _contradicts(held, found):
                extended.add(case_id)
        elif destination.name != experiment.dataset:
            case = replace(case, expected=None)
        cases.append(replace(case, expected={**(case.expected or {}), **found}))
    if skipped and (case_ids or not cases):
        raise InputError(
            f"{case_id!r} cannot be promoted: {why}" for case_id, why in skipped.items()
        )
    added = add_cases(
        destination, stored.workflow_id, cases, stored.file, force=force, replaceable=extended
    )
    return Promoted(added, skipped)


def _held(case_id: str, path: Path | None) -> Case | None:
    return decode_cases({case_id: case_in_file(case_id, path)})[0].get(case_id) if path else None


def _literally(value: Any) -> Any:
    """An output is data, even where it looks like a band or a matcher."""
    is_plain = not isinstance(value, dict | list) and not (isinstance(value, str) and band(value))
    return value if is_plain else {"$eq": value}


def _contradicts(case: Case, expected: dict[str, Any]) -> bool:
    before = case.expected or {}
    return any(field in before and not equal(before[field], new) for field, new in expected.items())
