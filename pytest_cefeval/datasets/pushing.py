"""Local cases into the store, as new revisions."""

import os
from dataclasses import dataclass, field

from pytest_cefeval.datasets.casefiles import clashing_ids
from pytest_cefeval.datasets.content import (
    case_fingerprint,
    header_fingerprint,
    stored_fingerprint,
)
from pytest_cefeval.datasets.local import LocalDataset, check_workflow
from pytest_cefeval.datasets.repository import Progress, Revision, StoredDataset
from pytest_cefeval.datasets.syncstate import Synced, SyncState
from pytest_cefeval.datasets.versions import Snapshot, cut_working_set
from pytest_cefeval.errors import InputError, Problems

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
        elif self.pushed.header_changed:
            # A header has no revisions, so look again at the last moment.
            if not self.force and header_fingerprint(dataset.header()) != header_fingerprint(
                theirs
            ):
                raise InputError(
                    "the header was changed by another push at the same moment, and keeps that "
                    "change; your cases were pushed"
                )
            dataset.replace_header(ours)
        stored = dataset.header() if self.pushed.header_changed else theirs
        if header_fingerprint(stored) == header_fingerprint(ours):
            self.state.note_header(stored)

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
