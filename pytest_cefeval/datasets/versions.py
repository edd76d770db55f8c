"""Frozen cuts of a dataset: every live case pinned at one revision by sha256."""

import contextlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic_core import to_json

from pytest_cefeval.clock import timestamp
from pytest_cefeval.datasets.content import Rules, decode_object, sha256
from pytest_cefeval.datasets.repository import Pin, Progress, Revision, StoredDataset
from pytest_cefeval.errors import InputError, StoreError
from pytest_cefeval.names import some_of
from pytest_cefeval.store.protocol import is_blank


class UnreadableVersion(StoreError):
    """The store answered, with bytes that are no version."""


@dataclass
class Version:
    version: int
    header: dict[str, Any]
    pins: dict[str, Pin]
    created_at: str
    note: str | None


class Changes(NamedTuple):
    added: list[str]
    edited: list[str]
    removed: list[str]

    def __str__(self) -> str:
        return f"{len(self.added)} added, {len(self.edited)} edited, {len(self.removed)} removed"


def changes_since(before: Version | None, pins: Mapping[str, Pin]) -> Changes:
    old = before.pins if before else {}
    return Changes(
        added=[case_id for case_id in pins if case_id not in old],
        edited=[case_id for case_id, pin in old.items() if pins.get(case_id, pin) != pin],
        removed=[case_id for case_id in old if case_id not in pins],
    )


def read_version(dataset: StoredDataset, number: int) -> Version:
    key = dataset.version_key(number)
    if (data := dataset.store.get(key)) is None:
        dataset.require()
        known = [f"v{each}" for each in reversed(dataset.version_numbers())]
        raise InputError(
            f"the dataset {dataset.name!r} has no version {number}; "
            f"it has {some_of(known) or 'none'}"
        )
    try:
        document = decode_object(data)
        pins = {case["id"]: Pin(case["rev"], case["sha256"]) for case in document["cases"]}
        if not all(
            type(case_id) is type(digest) is str and type(rev) is int
            for case_id, (rev, digest) in pins.items()
        ):
            raise ValueError("a pin has the wrong type")
        header = dict(document.get("header") or {})
    except (ValueError, KeyError, TypeError) as error:
        reason = f"it has no {error}" if isinstance(error, KeyError) else error
        raise UnreadableVersion(
            f"{key} in {dataset.opened.location} cannot be read: {reason}"
        ) from None
    return Version(number, header, pins, str(document.get("createdAt", "")), document.get("note"))


class Snapshot:
    """A stored dataset as it stands, learnt in a fixed number of list calls."""

    def __init__(self, dataset: StoredDataset) -> None:
        self.dataset = dataset
        # A new dataset is written cases first, so read in the other order none of it is missed.
        self.header = dataset.header()
        self.last_number = max(dataset.version_numbers(), default=0)
        self.latest = self._readable(self.last_number) if self.last_number else None
        self.working = dataset.working_set()

    def heads(
        self,
        case_ids: Collection[str],
        at_hand: Mapping[str, bytes],
        progress: Progress | None = None,
    ) -> dict[str, Revision]:
        """Latest revisions. One that is pinned by the hash of the bytes at hand is not read."""
        heads, wanted = {}, []
        for case_id in case_ids:
            pin, data = self._known_pin(case_id), at_hand.get(case_id)
            if pin and data and sha256(data) == pin.sha256:
                heads[case_id] = Revision(self.working.revs[case_id], pin.sha256, data)
            else:
                wanted.append(case_id)
        heads.update(zip(wanted, self.dataset.each(self._head, wanted, progress), strict=True))
        return heads

    def live_pins(
        self, heads: Mapping[str, Revision], progress: Progress | None = None
    ) -> dict[str, Pin]:
        """The working set, given those of its revisions that were read already."""
        live = self.working.live()
        unknown = [each for each in live if each not in heads and not self._known_pin(each)]
        heads = {**heads, **self.heads(unknown, {}, progress)}
        return {each: self._known_pin(each) or heads[each].pin for each in live}

    def cut(
        self, header: Mapping[str, Any] | None, pins: dict[str, Pin], note: str | None = None
    ) -> Version:
        """With no note, the latest version if it pins just this; else the next one.

        A writer that loses the race for a number judges the winner's version in the same way,
        so all who cut the same cases end on the same version.
        """
        previous, number = self.latest, self.last_number
        frozen = {key: value for key, value in (header or {}).items() if key != "baselineId"}
        while True:
            same = previous and previous.pins == pins
            if previous and same and note is None and Rules.of(previous.header) == Rules.of(frozen):
                return previous
            number += 1
            version = Version(
                number,
                self.dataset.named(frozen),
                pins,
                timestamp(),
                note or f"auto: {changes_since(previous, pins)}",
            )
            if self.dataset.store.put_if_absent(self.dataset.version_key(number), _encode(version)):
                return version
            previous = self._readable(number)

    def _known_pin(self, case_id: str) -> Pin | None:
        pin = self.latest.pins.get(case_id) if self.latest else None
        return pin if pin and pin.rev == self.working.revs[case_id] else None

    def _head(self, case_id: str) -> Revision:
        rev = self.working.revs[case_id]
        if pin := self._known_pin(case_id):
            try:
                return Revision(rev, pin.sha256, self.dataset.pinned(case_id, pin))
            except StoreError:
                # One that a power cut emptied is unreadable, and the next edit replaces it.
                if not is_blank(self.dataset.revision(case_id, rev).data):
                    raise
        revision = self.dataset.revision(case_id, rev)
        self.dataset.opened.keep_pinned(revision.data)
        return revision

    def _readable(self, number: int) -> Version | None:
        with contextlib.suppress(UnreadableVersion):
            return read_version(self.dataset, number)
        return None


def cut_working_set(
    dataset: StoredDataset,
    note: str | None = None,
    known: Mapping[str, Revision] | None = None,
    progress: Progress | None = None,
) -> Version:
    """Revisions that are `known` are not read again."""
    dataset.require()
    snapshot = Snapshot(dataset)
    revs = snapshot.working.revs
    heads = {each: head for each, head in (known or {}).items() if head.rev == revs.get(each)}
    return snapshot.cut(snapshot.header, snapshot.live_pins(heads, progress), note)


def _encode(version: Version) -> bytes:
    cases = [
        {"id": case_id, "rev": rev, "sha256": digest}
        for case_id, (rev, digest) in sorted(version.pins.items())
    ]
    return to_json(
        {
            "version": version.version,
            "header": version.header,
            "cases": cases,
            "createdAt": version.created_at,
            "note": version.note,
        }
    )
