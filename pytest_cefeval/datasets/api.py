"""The dataset operations, on any store."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from pytest_cefeval.config import Project
from pytest_cefeval.datasets import migration, sync
from pytest_cefeval.datasets.casefiles import Written, add_cases, dataset_folder
from pytest_cefeval.datasets.catalog import Catalog
from pytest_cefeval.datasets.checking import header_problems
from pytest_cefeval.datasets.local import is_dataset
from pytest_cefeval.datasets.repository import Progress, StoredDataset
from pytest_cefeval.datasets.versions import Version, cut_working_set
from pytest_cefeval.errors import InputError
from pytest_cefeval.names import suggestion
from pytest_cefeval.store.opening import OpenedStore, StoreOptions, adopt_store, open_store
from pytest_cefeval.store.protocol import EvalStore

# Text or a path is a location, as for `--store`; None is the project's store.
AnyStore = EvalStore | OpenedStore | str | Path | None


def opened_store(store: AnyStore, project: Project | None = None) -> OpenedStore:
    if isinstance(store, OpenedStore):
        return store
    project = project or Project.find()
    if store is None or isinstance(store, str | Path):
        location = None if store is None else str(store)
        return open_store(StoreOptions(location), project.config.store, project.root)
    return adopt_store(store, project.root)


def stored_dataset(store: AnyStore, workflow_id: str, dataset: str) -> StoredDataset:
    return StoredDataset(opened_store(store), workflow_id, dataset)


def create_dataset(
    store: AnyStore,
    workflow_id: str,
    dataset: str,
    *,
    description: str | None = None,
    limits: Mapping[str, float] | None = None,
) -> None:
    """An empty dataset. Its name must be new to the workflow."""
    given = {"description": description, "limits": dict(limits or {})}
    header = {key: value for key, value in given.items() if value}
    if problems := header_problems(header):
        raise InputError(problems)
    stored = stored_dataset(store, workflow_id, dataset)
    stored.refuse_if_unmigrated()
    if stored.exists() or not stored.create_header(header):
        raise InputError(f"the dataset {dataset!r} already exists in {stored.opened.location}")


def pull_dataset(
    store: AnyStore,
    workflow_id: str,
    dataset: str,
    folder: Path | str = "datasets",
    *,
    force: bool = False,
    on_progress: Progress | None = None,
) -> sync.Pulled:
    """Write the live cases to `<folder>/<dataset>/`."""
    stored = stored_dataset(store, workflow_id, dataset)
    return sync.pull(stored, dataset_folder(folder, dataset), force=force, progress=on_progress)


def push_dataset(
    store: AnyStore,
    workflow_id: str,
    dataset: str | Path,
    folder: Path | str = "datasets",
    *,
    cut: str | None = None,
    force: bool = False,
    restore: bool = False,
    prune: bool = False,
    on_progress: Progress | None = None,
    **mapping: Sequence[str],
) -> sync.Pushed:
    """Write a revision of each case that changed. `dataset` is a name in `folder`, or a path.

    `mapping` is `expect_columns`, `input_columns` and `column_names`, as for `load_dataset`.
    """
    catalog = Catalog(Project.find())
    found = catalog.find(Path(folder))
    path = found.get(str(dataset), Path(dataset))
    if str(dataset) not in found and not is_dataset(path):
        raise InputError(
            f"no dataset {str(dataset)!r} in {folder}{suggestion(str(dataset), found)}"
        )
    name = str(dataset) if str(dataset) in found else catalog.name_of(path)
    local = catalog.load(path, name, mapping, workflow_id=workflow_id, allow_empty=True)
    stored = stored_dataset(store, workflow_id, local.name)
    pushed = sync.push(
        stored, local, cut=cut, force=force, restore=restore, prune=prune, progress=on_progress
    )
    pushed.notes = local.notes
    return pushed


def import_cases(
    workflow_id: str,
    source: Path | str,
    dataset: str | None = None,
    folder: Path | str = "datasets",
    *,
    force: bool = False,
    on_progress: Progress | None = None,
    **mapping: Sequence[str],
) -> Written:
    """Turn a file of rows into case files in `<folder>/<dataset>/`.

    `mapping` is `expect_columns`, `input_columns` and `column_names`, as for `load_dataset`.
    """
    catalog = Catalog(Project.find())
    name = catalog.name_of(Path(source))
    local = catalog.load(
        Path(source), name if catalog.has_table(name) else dataset or name, mapping
    )
    destination = dataset_folder(folder, dataset or local.name)
    written = add_cases(
        destination, workflow_id, local.cases, local.files.read, force=force, progress=on_progress
    )
    written.notes = local.notes
    return written


def archive_cases(
    store: AnyStore, workflow_id: str, dataset: str, case_ids: Sequence[str], *, undo: bool = False
) -> list[str]:
    """Keep cases from running, or let them run again. Returns those that this changed."""
    stored = stored_dataset(store, workflow_id, dataset)
    stored.require()
    working = stored.working_set()
    if unknown := [case_id for case_id in case_ids if case_id not in working.revs]:
        raise InputError(
            f"no case {case_id!r} in the stored dataset {dataset!r}"
            + suggestion(case_id, working.revs)
            for case_id in unknown
        )
    changed = [each for each in dict.fromkeys(case_ids) if (each in working.archived) == undo]
    list(stored.each(lambda case_id: stored.set_archived(case_id, not undo), changed))
    return changed


def ensure_dataset_version(store: AnyStore, workflow_id: str, dataset: str) -> Version:
    """The latest version if it pins the live cases as they are; otherwise the next, cut now."""
    return cut_working_set(stored_dataset(store, workflow_id, dataset))


def cut_version(store: AnyStore, workflow_id: str, dataset: str, note: str = "") -> Version:
    """Cut the next version, whether or not anything changed."""
    return cut_working_set(stored_dataset(store, workflow_id, dataset), note)


def needs_legacy_migration(store: AnyStore) -> bool:
    """Whether the store has datasets in the older layout that are not copied yet."""
    return migration.needs_migration(opened_store(store).store)


def migrate_legacy_layout(
    store: AnyStore, workflow_id: str | None = None, *, on_progress: Progress | None = None
) -> migration.Migrated:
    """Copy what the first release wrote. `workflow_id` is for datasets that name no workflow."""
    return migration.migrate(opened_store(store).store, workflow_id, on_progress)
