"""Pulling and pushing cases, and `.versions.json`, which says what each held when last synced."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from pytest_cefeval.datasets.casefiles import (
    case_in_file,
    clashing_ids,
    write_case,
    write_json,
)
from pytest_cefeval.datasets.content import (
    Rules,
    case_fingerprint,
    decode_cases,
    decode_object,
    fingerprint,
    header_fingerprint,
    stored_fingerprint,
)
from pytest_cefeval.datasets.files import files_to_write, write_file
from pytest_cefeval.datasets.local import (
    LocalDataset,
    case_files,
    check_workflow,
    read_header,
    typed_header,
)
from pytest_cefeval.datasets.repository import Progress, Revision, StoredDataset
from pytest_cefeval.datasets.versions import Snapshot, cut_working_set
from pytest_cefeval.errors import InputError, Problems


class Synced(NamedTuple):
    rev: int
    hash: str


class SyncState:
    def __init__(self, dataset_path: Path) -> None:
        is_file = dataset_path.is_file()
        beside = dataset_path.with_name(f".{dataset_path.name}.versions.json") if is_file else None
        self.path = beside or dataset_path / ".versions.json"
        try:
            self._document = decode_object(self.path.read_bytes()) if self.path.exists() else {}
            self.cases = {
                case_id: Synced(int(entry["rev"]), entry["hash"])
                for case_id, entry in self._document.get("cases", {}).items()
            }
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(
                f"{self.path}: cannot be read ({error}); restore it, or delete it and pull again"
            ) from None
        self._header = self._document.get("header")

    def common_hashes(
        self, dataset: StoredDataset, heads: Mapping[str, Revision], case_ids: Collection[str]
    ) -> dict[str, str]:
        """What each case held at the last sync, if that was with this store and not another."""

        def is_from_here(case_id: str) -> bool:
            synced, head = self.cases[case_id], heads[case_id]
            if not 0 < synced.rev <= head.rev:
                return False
            then = head if synced.rev == head.rev else dataset.revision(case_id, synced.rev)
            return stored_fingerprint(case_id, then.data) == synced.hash

        synced = [case_id for case_id in case_ids if case_id in self.cases]
        verdicts = zip(synced, dataset.each(is_from_here, synced), strict=True)
        return {case_id: self.cases[case_id].hash for case_id, verdict in verdicts if verdict}

    def header_was(
        self, header: Mapping[str, Any] | None, stored: Mapping[str, Any] | None
    ) -> bool:
        """Whether `header` is what the last sync with the store that holds `stored` left."""
        return self._header == _header_hash(header, stored)

    def note_header(self, stored: Mapping[str, Any] | None) -> None:
        self._header = _header_hash(stored, stored)

    def save(self) -> None:
        cases = {case_id: synced._asdict() for case_id, synced in sorted(self.cases.items())}
        document = {**self._document, "header": self._header, "cases": cases}
        if document != self._document:
            write_json(self.path, document)


def _header_hash(header: Mapping[str, Any] | None, stored: Mapping[str, Any] | None) -> str:
    # The time of creation tells one store's dataset from another's.
    return fingerprint([header_fingerprint(header), (stored or {}).get("createdAt")])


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
    check_workflow(folder, typed_header(folder), dataset.workflow_id)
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
    # A file of which the store has a copy is not lost by being replaced.
    lacking = files_to_write(folder, cases.values(), lambda held: force or dataset.has_file(held))

    list(dataset.each(lambda each: write_file(folder / each.path, dataset.file(each)), lacking))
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
    parts = {"description": (header or {}).get("description"), **Rules.of(header).to_json()}
    return {key: value for key, value in parts.items() if value}


_CONFLICT = "{} was edited in the store since your last pull; pull first, or --force to {} it"


@dataclass
class Pushed:
    added: list[str] = field(default_factory=list)
    edited: list[str] = field(default_factory=list)
    restored: list[str] = field(default_factory=list)
    pruned: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    # Edited in the store and not here, so left as they are there.
    behind: list[str] = field(default_factory=list)
    # Live in the store, with no local case.
    store_only: list[str] = field(default_factory=list)
    header_changed: bool = False
    # The version that was cut, if one was.
    version: int | None = None
    # What was passed over in reading the cases.
    notes: list[str] = field(default_factory=list)


def push(
    dataset: StoredDataset,
    local: LocalDataset,
    *,
    cut: str | None = None,
    force: bool = False,
    restore: bool = False,
    prune: bool = False,
    progress: Progress | None = None,
) -> Pushed:
    """Every refusal comes before the first write, but for a case that another push takes first."""
    check_workflow(local.path, local.header, dataset.workflow_id)
    work = _Push(dataset, local, force, progress)
    work.plan(restore=restore, prune=prune)
    try:
        work.write()
    finally:
        # Cases in a read-only folder can be pushed too; nobody edits them there.
        if os.access(work.state.path.parent, os.W_OK):
            work.state.save()
    if cut is not None:
        work.pushed.version = cut_working_set(dataset, cut, work.heads, progress).version
    return work.pushed


class _Push:
    def __init__(
        self, dataset: StoredDataset, local: LocalDataset, force: bool, progress: Progress | None
    ) -> None:
        self.dataset, self.local, self.force, self.progress = dataset, local, force, progress
        self.state, self.snapshot, self.pushed = SyncState(local.path), Snapshot(dataset), Pushed()
        self.working = self.snapshot.working
        self.ours = {case.id: case_fingerprint(case) for case in local.cases}
        self.heads: dict[str, Revision] = {}
        self.to_write: list[str] = []

    def plan(self, *, restore: bool, prune: bool) -> None:
        if self.snapshot.header is None:
            self.dataset.refuse_if_unmigrated()
        pushed, problems = self.pushed, Problems()
        absent = [case_id for case_id in self.working.live() if case_id not in self.ours]
        prunable = [case_id for case_id in absent if prune and case_id in self.state.cases]
        stored = [case_id for case_id in self.ours if case_id in self.working.revs]
        self.heads = self.snapshot.heads([*stored, *prunable], self.local.encoded, self.progress)
        theirs = {
            case_id: self.ours[case_id]
            if head.data == self.local.encoded.get(case_id)
            else stored_fingerprint(case_id, head.data)
            for case_id, head in self.heads.items()
        }
        differing = [case_id for case_id in theirs if theirs[case_id] != self.ours.get(case_id)]
        common = self.state.common_hashes(self.dataset, self.heads, differing)

        for case_id, ours in self.ours.items():
            place = "{}:{}: {!r}".format(*self.local.places[case_id], case_id)
            if case_id in self.working.deleted or case_id in self.working.archived:
                pushed.restored.append(case_id)
                if not restore:
                    fate = "archived" if case_id in self.working.archived else "deleted"
                    problems.append(
                        f"{place} is {fate} in the store; remove it here too, "
                        "or --restore to bring it back"
                    )
            elif case_id not in theirs:
                pushed.added.append(case_id)
            elif theirs[case_id] == ours:
                pushed.unchanged.append(case_id)
            elif common.get(case_id) == ours:
                pushed.behind.append(case_id)
            elif self.force or common.get(case_id, "") == theirs[case_id]:
                pushed.edited.append(case_id)
            elif case_id in common:
                problems.append(_CONFLICT.format(place, "write over"))
            else:
                problems.append(
                    f"{place} differs from the store's case, which you have not pulled; "
                    "--force writes over it"
                )
        for case_id in absent:
            (pushed.pruned if case_id in common else pushed.store_only).append(case_id)
            if case_id in common and common[case_id] != theirs[case_id] and not self.force:
                problems.append(_CONFLICT.format(repr(case_id), "prune"))
        self.to_write = [
            *pushed.added,
            *pushed.edited,
            *(each for each in pushed.restored if theirs.get(each) != self.ours[each]),
        ]
        among_theirs = set(clashing_ids(pushed.store_only))
        clashes = clashing_ids([*pushed.store_only, *self.ours])
        problems += [clash for clash in clashes if clash not in among_theirs]
        with problems.gather():
            pushed.header_changed = self._must_write_header()
        problems.raise_if_any()

    def _must_write_header(self) -> bool:
        ours, theirs, state = self.local.header, self.snapshot.header, self.state
        if theirs is None:
            return True
        if ours is None or header_fingerprint(ours) == header_fingerprint(theirs):
            return False
        if state.header_was(ours, theirs):
            return False
        is_blank = header_fingerprint(theirs) == header_fingerprint(None)
        if self.force or state.header_was(theirs, theirs) or is_blank:
            return True
        raise InputError(_CONFLICT.format(self.local.path / "header.json", "write over"))

    def write(self) -> None:
        dataset, pushed = self.dataset, self.pushed
        dataset.keep_files(self.local, self.to_write)
        outraced = []
        for case_id in set(pushed.unchanged + pushed.restored).difference(self.to_write):
            self._note(case_id)
        revisions = dataset.each(self._add_revision, self.to_write, self.progress)
        for case_id, revision in zip(self.to_write, revisions, strict=True):
            if revision is None:
                outraced.append(case_id)
            else:
                self.heads[case_id] = revision
                self._note(case_id)
        list(dataset.each(self._restore, [c for c in pushed.restored if c not in outraced]))
        tombstones = dataset.each(self._prune, pushed.pruned, self.progress)
        for case_id, is_pruned in zip(pushed.pruned, tombstones, strict=True):
            if is_pruned:
                del self.state.cases[case_id]
            else:
                outraced.append(case_id)
        self._write_header()
        if outraced:
            raise InputError(
                f"{case_id!r} was changed by another push at the same moment, and keeps that "
                "change; your other changes were pushed"
                for case_id in outraced
            )

    def _write_header(self) -> None:
        dataset, ours, theirs = self.dataset, self.local.header, self.snapshot.header
        if theirs is None:
            dataset.create_header(ours)
            theirs = dataset.header()
        elif self.pushed.header_changed:
            dataset.replace_header(ours, over=None if self.force else theirs)
            # Not read back, since a slower writer's copy may stand there for a moment.
            theirs = {**(ours or {}), "createdAt": theirs.get("createdAt")}
        if header_fingerprint(theirs) == header_fingerprint(ours):
            self.state.note_header(theirs)

    def _note(self, case_id: str) -> None:
        self.state.cases[case_id] = Synced(self.heads[case_id].rev, self.ours[case_id])

    def _add_revision(self, case_id: str) -> Revision | None:
        """None if another push came first."""
        ours, head = self.local.encoded[case_id], self.heads.get(case_id)
        if self.force:
            revision = self.dataset.force_revision(case_id, ours, head)
        else:
            revision, is_ours = self.dataset.add_revision(case_id, ours, head)
            if not is_ours:
                return None
        # An edit and a prune each look for the other after writing, so at least one sees it.
        is_pruned = self.working.is_live(case_id) and self.dataset.is_deleted(case_id)
        return None if is_pruned else revision

    def _prune(self, case_id: str) -> bool:
        dataset = self.dataset
        dataset.set_deleted(case_id, True)
        if dataset.store.get(dataset.revision_key(case_id, self.heads[case_id].rev + 1)) is None:
            return True
        dataset.set_deleted(case_id, False)
        return False

    def _restore(self, case_id: str) -> None:
        if case_id in self.working.deleted:
            self.dataset.set_deleted(case_id, False)
        if case_id in self.working.archived:
            self.dataset.set_archived(case_id, False)
