"""Copies the first release's layout, `evals/datasets/<dataset>/…`, into today's."""

from collections import defaultdict
from dataclasses import dataclass, field

from pydantic_core import to_json

from pytest_cefeval.clock import timestamp
from pytest_cefeval.datasets.content import decode_object
from pytest_cefeval.datasets.repository import LEGACY_PREFIX, MIGRATED_KEY, Progress
from pytest_cefeval.names import name_problem
from pytest_cefeval.store.protocol import EvalStore, children, is_key, overlapped


@dataclass
class Migrated:
    # Each as `<workflow>/<dataset>`.
    datasets: list[str] = field(default_factory=list)
    copied: int = 0
    already_there: int = 0
    # Keys of today's layout that held something else, which they keep.
    differing: list[str] = field(default_factory=list)
    # Why something was not copied. While there is any, the store is not marked as migrated.
    problems: list[str] = field(default_factory=list)


def needs_migration(store: EvalStore) -> bool:
    return store.get(MIGRATED_KEY) is None and bool(children(store, LEGACY_PREFIX))


def migration_hint(store: EvalStore) -> str:
    """For the end of a message that something is not in the store."""
    hint = "; the store has the first release's layout, so run `cefeval migrate` once"
    return hint if needs_migration(store) else ""


def migrate(
    store: EvalStore, workflow_id: str | None = None, progress: Progress | None = None
) -> Migrated:
    """`workflow_id` is for datasets whose header names none."""
    migrated, by_dataset = Migrated(), defaultdict(list)
    for key in store.list(LEGACY_PREFIX):
        name, _, rest = key.removeprefix(LEGACY_PREFIX).partition("/")
        if rest and is_key(key):
            by_dataset[name].append(rest)
    copies = []
    for name, paths in by_dataset.items():
        try:
            owner = _owner(store, name, workflow_id)
        except ValueError as error:
            migrated.problems.append(f"{LEGACY_PREFIX}{name}/ was not copied: {error}")
            continue
        migrated.datasets.append(f"{owner}/{name}")
        copies += [(owner, name, path) for path in paths]
    # Versions and headers go last, so that no reader finds a pin without its revision.
    for is_last in (False, True):
        batch = [each for each in copies if each[2].startswith(("versions/", "header")) == is_last]
        for key, is_new, is_same in overlapped(store, lambda each: _copy(store, *each), batch):
            migrated.copied += is_new
            migrated.already_there += is_same and not is_new
            if not is_same:
                migrated.differing.append(key)
            if progress:
                done = migrated.copied + migrated.already_there + len(migrated.differing)
                progress(done, len(copies))
    if by_dataset and not migrated.problems:
        marker = {"migratedAt": timestamp(), "datasets": migrated.datasets}
        store.put_if_absent(MIGRATED_KEY, to_json(marker))
    return migrated


def _owner(store: EvalStore, name: str, fallback: str | None) -> str:
    header = store.get(f"{LEGACY_PREFIX}{name}/header.json")
    try:
        owner = decode_object(header or b"{}").get("workflowId") or fallback
    except ValueError as error:
        raise ValueError(f"its header.json cannot be read: {error}") from None
    if not isinstance(owner, str):
        raise ValueError("its header names no workflow; give one with --workflow")
    if problem := name_problem("workflow id", owner) or name_problem("dataset name", name):
        raise ValueError(problem)
    return owner


def _copy(store: EvalStore, owner: str, name: str, path: str) -> tuple[str, bool, bool]:
    """The new key, whether it was written now, and whether it holds the legacy key's value."""
    data = store.get(f"{LEGACY_PREFIX}{name}/{path}") or b""
    if not path.startswith("experiments/"):
        key = f"workflows/{owner}/datasets/{name}/{path}"
    else:
        key = f"workflows/{owner}/{path}"
        if path.split("/")[2:] == ["meta.json"]:
            data = _placed(data, {"workflowId": owner, "dataset": name})
    is_new = store.put_if_absent(key, data)
    return key, is_new, is_new or store.get(key) == data


def _placed(meta: bytes, place: dict[str, str]) -> bytes:
    """An experiment that leaves its dataset's folder must say which dataset it ran."""
    try:
        document = decode_object(meta)
    except ValueError:
        return meta
    return meta if place.keys() <= document.keys() else to_json(place | document)
