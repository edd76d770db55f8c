"""The store's live cases into a dataset folder."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_cefeval.datasets.casefiles import (
    case_in_file,
    clashing_ids,
    write_case,
    write_json,
)
from pytest_cefeval.datasets.content import (
    case_fingerprint,
    decode_cases,
    decode_object,
    header_fingerprint,
    limits_of,
    stored_fingerprint,
)
from pytest_cefeval.datasets.local import case_files, check_workflow, read_header
from pytest_cefeval.datasets.repository import Progress, StoredDataset
from pytest_cefeval.datasets.syncstate import Synced, SyncState
from pytest_cefeval.datasets.versions import Snapshot
from pytest_cefeval.errors import InputError, Problems

_EDITED = "{} was edited since the last pull or push; push it first, or --force to {} it"


@dataclass
class Pulled:
    written: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    # Files that no pull wrote, and that are kept.
    local_only: list[str] = field(default_factory=list)
    # A message for each stored key that could not become a file.
    unreadable: list[str] = field(default_factory=list)


def pull(
    dataset: StoredDataset, folder: Path, *, force: bool = False, progress: Progress | None = None
) -> Pulled:
    """Every refusal comes before the first write."""
    problems, state, files = Problems(), SyncState(folder), case_files(folder)
    check_workflow(folder, _header_as_typed(folder), dataset.workflow_id)
    dataset.require()
    snapshot = Snapshot(dataset)
    working, pulled = snapshot.working, Pulled()
    gone = [each for each in files if each in working.revs and not working.is_live(each)]
    held = {case_id: case_in_file(case_id, path) for case_id, path in files.items()}
    heads = snapshot.heads([*working.live(), *gone], held, progress)
    cases, pulled.unreadable = decode_cases({each: heads[each].data for each in working.live()})
    pulled.unreadable += [
        f"{key!r} is neither a revision nor a tombstone" for key in working.strays
    ]

    theirs = {case_id: case_fingerprint(case) for case_id, case in cases.items()}
    ours = {case_id: stored_fingerprint(case_id, data) or "" for case_id, data in held.items()}
    stale = [case_id for case_id in theirs if ours.get(case_id, theirs[case_id]) != theirs[case_id]]
    common = state.common_hashes(dataset, heads, [*stale, *gone])
    for case_id in theirs:
        is_same = ours.get(case_id) == theirs[case_id]
        (pulled.unchanged if is_same else pulled.written).append(case_id)
    for case_id in files:
        if case_id not in theirs and not working.is_live(case_id):
            (pulled.removed if case_id in common else pulled.local_only).append(case_id)
    if not force:
        for verb, case_ids in (("overwrite", stale), ("remove", pulled.removed)):
            problems += [
                _EDITED.format(files[case_id], verb)
                for case_id in case_ids
                if ours[case_id] != common.get(case_id)
                and ours[case_id] != stored_fingerprint(case_id, heads[case_id].data)
            ]
    problems += clashing_ids([*theirs, *pulled.local_only])
    with problems.gather():
        writes_header = _must_write_header(folder, snapshot, state, force)
    problems.raise_if_any()

    for case_id in pulled.removed:
        files[case_id].unlink()
    (folder / "cases").mkdir(parents=True, exist_ok=True)
    for case_id in pulled.written:
        write_case(folder, cases[case_id])
    if writes_header:
        write_json(folder / "header.json", dataset.named(_editable(snapshot.header)))
    state.cases = {each: synced for each, synced in state.cases.items() if working.is_live(each)}
    state.cases |= {each: Synced(heads[each].rev, digest) for each, digest in theirs.items()}
    state.note_header(snapshot.header)
    state.save()
    return pulled


def _header_as_typed(folder: Path) -> dict[str, Any] | None:
    """A header with a misspelt key still says whose dataset this is, --force or not."""
    try:
        return decode_object((folder / "header.json").read_bytes())
    except (ValueError, FileNotFoundError):
        return None


def _must_write_header(folder: Path, snapshot: Snapshot, state: SyncState, force: bool) -> bool:
    try:
        ours = read_header(folder)
    except InputError:
        if force:
            return True
        raise
    if ours is not None and header_fingerprint(ours) == header_fingerprint(snapshot.header):
        return False
    if force or not _editable(ours) or state.header_was(ours, snapshot.header):
        return True
    raise InputError(_EDITED.format(folder / "header.json", "overwrite"))


def _editable(header: dict[str, Any] | None) -> dict[str, Any]:
    """The baseline, and what other tools added, stay in the store."""
    parts = {"description": (header or {}).get("description"), "limits": limits_of(header)}
    return {key: value for key, value in parts.items() if value}
