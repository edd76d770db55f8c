"""A dataset's versions and baseline, where they meet its experiments."""

import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from pytest_cefeval.datasets.api import AnyStore, opened_store, stored_dataset
from pytest_cefeval.datasets.content import limits_of
from pytest_cefeval.datasets.versions import UnreadableVersion, Version, changes_since, read_version
from pytest_cefeval.evaluation.baselines import store_baseline_id
from pytest_cefeval.evaluation.comparing import Finder
from pytest_cefeval.experiments.catalog import list_experiments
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
    """Make an experiment, or `latest`, the baseline of a dataset, or of a task's suite."""
    opened = opened_store(store)
    meta = Finder(opened, workflow_id, dataset).of_dataset(experiment_id)
    store_baseline_id(opened, meta, meta.id)
    return meta
