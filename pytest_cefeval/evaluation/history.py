"""A dataset's versions and baseline, where they meet its experiments."""

import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from pytest_cefeval.datasets.api import AnyStore, stored_dataset
from pytest_cefeval.datasets.content import limits_of
from pytest_cefeval.datasets.versions import UnreadableVersion, Version, changes_since, read_version
from pytest_cefeval.errors import InputError
from pytest_cefeval.experiments.catalog import find_experiment, list_experiments
from pytest_cefeval.experiments.records import Experiment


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
        entries.append(
            VersionEntry(
                version.version,
                version.created_at,
                version.note,
                len(version.pins),
                *changes_since(before, version.pins),
                before is not None and limits_of(before.header) != limits_of(version.header),
                ran[version.version],
            )
        )
        before = version
    for message in unreadable:
        on_unreadable(message)
    return entries


def set_baseline(store: AnyStore, workflow_id: str, dataset: str, experiment_id: str) -> Experiment:
    """Make an experiment of the dataset, or `latest`, the one that later runs are compared to."""
    stored = stored_dataset(store, workflow_id, dataset)
    stored.require()
    meta = find_experiment(stored.store, experiment_id, f"workflows/{workflow_id}", dataset)
    if meta.dataset != dataset:
        raise InputError(f"{meta.id} ran the dataset {meta.dataset!r}, not {dataset!r}")
    stored.set_baseline(meta.id)
    return meta
