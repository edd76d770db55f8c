"""Which cases run. What is in your folder is what runs, and only the default store follows it."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from pytest_cefeval.cases import Case, Rubric
from pytest_cefeval.datasets.content import (
    Rules,
    decode_cases,
    decode_object,
    encode_case,
    header_fingerprint,
    same_content,
    sha256,
)
from pytest_cefeval.datasets.files import NamedFile, may_name_files, with_files_as
from pytest_cefeval.datasets.local import LocalDataset, check_workflow
from pytest_cefeval.datasets.repository import Pin, StoredDataset
from pytest_cefeval.datasets.versions import Snapshot, UnreadableVersion, Version, read_version
from pytest_cefeval.errors import InputError, StoreError
from pytest_cefeval.names import counted, some_of


class Drafts(NamedTuple):
    pins: dict[str, Pin]
    rules: Rules


def draft_key(dataset: StoredDataset, experiment_id: str, case_id: str) -> str:
    return f"{_prefix(dataset, experiment_id)}drafts/{case_id}.json"


def keep_drafts(
    dataset: StoredDataset,
    experiment_id: str,
    encoded: Mapping[str, bytes],
    rules: Rules,
) -> dict[str, Pin]:
    pins = {case_id: Pin(None, sha256(data)) for case_id, data in encoded.items()}
    cases = [{"id": case_id, "sha256": pin.sha256} for case_id, pin in pins.items()]
    # The index is the claim: of shards that start together, only those that agree go on.
    index = to_json({**rules.to_json(), "cases": cases})
    claimed = dataset.store.put_if_absent(_prefix(dataset, experiment_id) + "drafts.json", index)
    if not claimed and read_drafts(dataset, experiment_id) != (pins, rules):
        raise InputError(
            f"the experiment {experiment_id!r} was begun with other local edits of "
            f"{dataset.name!r}; run it from the same files, or choose another id"
        )

    def keep(case_id: str) -> None:
        dataset.store.put(draft_key(dataset, experiment_id, case_id), encoded[case_id])

    list(dataset.each(keep, encoded))
    return pins


def read_drafts(dataset: StoredDataset, experiment_id: str) -> Drafts | None:
    key = _prefix(dataset, experiment_id) + "drafts.json"
    if (data := dataset.store.get(key)) is None:
        return None
    try:
        index = decode_object(data)
        pins = {case["id"]: Pin(None, case["sha256"]) for case in index["cases"]}
    except (ValueError, KeyError, TypeError) as error:
        raise StoreError(f"{key} in {dataset.opened.location} cannot be read: {error}") from None
    return Drafts(pins, Rules.of(index))


def _prefix(dataset: StoredDataset, experiment_id: str) -> str:
    return f"workflows/{dataset.workflow_id}/experiments/{experiment_id}/"


# Marks a header that came from a header.json, so that deleting that file clears it.
_MIRRORED = "mirrored"


@dataclass
class Frozen:
    # None if the store has no case to pin.
    version: int | None
    # Of the cases that run.
    pins: Mapping[str, Pin]
    drafts: list[str] = field(default_factory=list)
    # The version's cases that do not run.
    omitted: list[str] = field(default_factory=list)


@dataclass
class Selection:
    cases: list[Case]
    rules: Rules
    notes: list[str]
    # Takes the experiment's id, and does all the writing.
    freeze: Callable[[str], Frozen]
    # Where a file that a case names is on this machine. May fetch it from the store.
    locate: Callable[[NamedFile], Path]

    def input_for(self, case: Case) -> Any:
        """What the target gets: a copy that it may change, with each named file as its path."""
        encoded = to_json(case.input)
        if not may_name_files(encoded):
            return from_json(encoded)
        return with_files_as(case.input, lambda named: str(self.locate(named)))

    @property
    def limits(self) -> dict[str, float]:
        """The header's, for every case."""
        return self.rules.limits

    @property
    def rubric(self) -> Rubric | None:
        """The header's, for every case that has none of its own."""
        return self.rules.rubric


def _locator(dataset: StoredDataset, local: LocalDataset | None) -> Callable[[NamedFile], Path]:
    return lambda named: (local and local.files.path_of(named)) or dataset.local_copy(named)


def select_cases(
    dataset: StoredDataset, local: LocalDataset | None, version: int | None = None
) -> Selection:
    """Reads only."""
    if version is not None:
        selection = reopen(dataset, None, version)
    elif local is None:
        dataset.require()
        selection = _from_store(Snapshot(dataset))
    else:
        check_workflow(local.path, local.header, dataset.workflow_id)
        selection = _LocalRun(Snapshot(dataset), local).selection()
    if not selection.cases:
        raise InputError([f"the dataset {dataset.name!r} has no cases to run", *selection.notes])
    return selection


def reopen(
    dataset: StoredDataset,
    experiment_id: str | None,
    version: int | None,
    drafts: Collection[str] = (),
    omitted: Collection[str] = (),
    local: LocalDataset | None = None,
    at_hand: Collection[Case] = (),
) -> Selection:
    """The very cases that an experiment began with. Those `local` or `at_hand` are not read."""
    notes = []
    try:
        cut = None if version is None else read_version(dataset, version)
    except UnreadableVersion as error:
        if experiment_id is None or version is None:
            raise
        cut = _stand_in(dataset, experiment_id, version)
        notes.append(f"{error}; cases that {experiment_id} has not run are taken as they are now")
    pins = dict(cut.pins) if cut else {}
    rules = Rules.of(cut.header if cut else None)
    kept = read_drafts(dataset, experiment_id) if experiment_id else None
    if kept and kept.pins.keys() == set(drafts):
        pins |= kept.pins
        rules = kept.rules
    elif drafts:
        raise StoreError(
            f"the drafts of {experiment_id} are missing from {dataset.opened.location}"
        )
    for case_id in omitted:
        pins.pop(case_id, None)

    def read(case_id: str) -> bytes:
        pin = pins[case_id]
        if pin.rev is not None:
            return dataset.pinned(case_id, pin)
        key = draft_key(dataset, experiment_id or "", case_id)
        return dataset.opened.get_pinned(key, pin.sha256)

    known = local.cases if local else at_hand
    encoded = local.encoded if local else {case.id: encode_case(case) for case in at_hand}
    wanted = [
        case_id
        for case_id, pin in pins.items()
        if case_id not in encoded or sha256(encoded[case_id]) != pin.sha256
    ]
    differing = {
        case_id: data
        for case_id, data in zip(wanted, dataset.each(read, wanted), strict=True)
        if case_id not in encoded or not same_content(case_id, data, encoded[case_id])
    }
    stored, unreadable = decode_cases(differing)
    notes += unreadable
    unusable = [case_id for case_id in differing if case_id not in stored]
    for case_id in unusable:
        del pins[case_id]
    cases = [stored.pop(case.id, case) for case in known if case.id in pins]
    cases += stored.values()
    if local:
        notes += _differences(dataset, local, pins, differing, rules)
    frozen = Frozen(version, pins, list(drafts), [*omitted, *unusable])
    return Selection(cases, rules, notes, lambda _: frozen, _locator(dataset, local))


def _stand_in(dataset: StoredDataset, experiment_id: str, number: int) -> Version:
    """For a version that is lost: the revisions that the records name, else the live ones."""
    snapshot = Snapshot(dataset)
    pins = snapshot.live_pins({})
    keys = dataset.store.list(_prefix(dataset, experiment_id) + "runs/")
    for data in dataset.each(dataset.store.get, keys):
        with contextlib.suppress(ValueError, KeyError, TypeError):
            record = decode_object(data or b"")
            pins[record["caseId"]] = Pin(int(record["caseRev"]), record["caseSha256"])
    return Version(number, snapshot.header or {}, pins, "", None)


def _differences(
    dataset: StoredDataset,
    local: LocalDataset,
    pins: Mapping[str, Pin],
    differing: Iterable[str],
    rules: Rules,
) -> list[str]:
    extra = [case_id for case_id in local.encoded if case_id not in pins]
    archived = dataset.archived(set(extra))
    changed = [*differing, *(case_id for case_id in extra if case_id not in archived)]
    if local.header is not None and Rules.of(local.header) != rules:
        changed.append("the header's limits or rubric")
    if not changed:
        return []
    return [
        f"the cases of {dataset.name!r} changed since this experiment began ({some_of(changed)}); "
        "it stays on those it began with"
    ]


def _from_store(snapshot: Snapshot) -> Selection:
    heads = snapshot.heads(snapshot.working.live(), {})
    cases, notes = decode_cases({case_id: head.data for case_id, head in heads.items()})

    def freeze(_: str) -> Frozen:
        version = snapshot.cut(snapshot.header, snapshot.live_pins(heads))
        pins = {case_id: version.pins[case_id] for case_id in cases}
        return Frozen(version.version, pins, omitted=[each for each in heads if each not in cases])

    return Selection(
        list(cases.values()), Rules.of(snapshot.header), notes, freeze, snapshot.dataset.local_copy
    )


class _LocalRun:
    """A run of local cases, and how they differ from the store's."""

    def __init__(self, snapshot: Snapshot, local: LocalDataset) -> None:
        self.snapshot, self.dataset, self.local = snapshot, snapshot.dataset, local
        working, encoded = snapshot.working, local.encoded
        self.cases = [case for case in local.cases if case.id not in working.archived]
        self.heads = snapshot.heads([c.id for c in self.cases if c.id in working.revs], encoded)
        self.changed = [
            case.id
            for case in self.cases
            if (head := self.heads.get(case.id)) is None
            or not same_content(case.id, head.data, encoded[case.id])
        ]
        self.revived = [case.id for case in self.cases if case.id in working.deleted]
        self.absent = [case_id for case_id in working.live() if case_id not in encoded]
        self.mirrors = self.dataset.opened.is_default
        # A creation that is under way, or was killed, has left nothing but cases like ours.
        is_unlike = self.absent or self.revived or not self.heads.keys().isdisjoint(self.changed)
        self.creates = snapshot.header is None and not snapshot.last_number and not is_unlike
        if self.creates:
            self.dataset.refuse_if_unmigrated()
        self.header: dict[str, Any] | None = local.header
        if local.header is None and not (self.mirrors and (snapshot.header or {}).get(_MIRRORED)):
            self.header = snapshot.header

    def selection(self) -> Selection:
        freeze = self._mirror if self.mirrors else self._share
        return Selection(
            self.cases,
            Rules.of(self.header),
            self._notes(),
            freeze,
            _locator(self.dataset, self.local),
        )

    def _notes(self) -> list[str]:
        archived = [each for each in self.local.encoded if each in self.snapshot.working.archived]
        named = {"archived, so not run": archived}
        notes = list(self.local.notes)
        if not self.mirrors and not self.creates:
            drafts = list(dict.fromkeys(self.changed + self.revived))
            named["run as drafts, since they differ from the store's (see `cefeval push`)"] = drafts
            named["in the store but not in your copy, so not run"] = self.absent
            if Rules.of(self.header) != Rules.of(self.snapshot.header):
                notes.append(
                    f"{self.dataset.name}: your header's limits and rubric apply, not the store's"
                )
        return notes + [
            f"{self.dataset.name}: {counted(len(ids), 'case')} {what}: {some_of(ids)}"
            for what, ids in named.items()
            if ids
        ]

    def _mirror(self, _: str) -> Frozen:
        dataset, stored = self.dataset, self.snapshot.header
        pins = {case_id: head.pin for case_id, head in self.heads.items()}
        dataset.keep_files(self.local, self.changed)
        for case_id in self.changed:
            ours, head = self.local.encoded[case_id], self.heads.get(case_id)
            pins[case_id] = dataset.force_revision(case_id, ours, head).pin
        for case_id in self.revived:
            dataset.set_deleted(case_id, False)
        for case_id in self.absent:
            dataset.set_deleted(case_id, True)
        mark = {} if self.local.header is None else {_MIRRORED: True}
        if stored is None:
            dataset.create_header({**(self.header or {}), **mark})
        elif header_fingerprint(stored) != header_fingerprint(self.header):
            dataset.replace_header(self.header, None, **{_MIRRORED: bool(mark)})
        return Frozen(self.snapshot.cut(self.header, pins).version, pins)

    def _share(self, experiment_id: str) -> Frozen:
        dataset, encoded = self.dataset, self.local.encoded
        header, pins = self.snapshot.header, self.snapshot.live_pins(self.heads)
        drafted = {*self.changed, *self.revived}
        dataset.keep_files(self.local, self.changed)
        if self.creates:
            # The header comes last: until it is there, whoever runs next finishes the job.
            new = self.changed
            added = dataset.each(lambda each: dataset.add_revision(each, encoded[each], None), new)
            for case_id, (revision, is_ours) in zip(new, added, strict=True):
                pins[case_id] = revision.pin
                if is_ours:
                    drafted.remove(case_id)
            header = self.header if dataset.create_header(self.header) else dataset.header()
        version = self.snapshot.cut(header, pins).version if pins else None
        drafts = {case.id: encoded[case.id] for case in self.cases if case.id in drafted}
        running = {case_id: pin for case_id, pin in pins.items() if case_id in encoded}
        if drafts or Rules.of(self.header) != Rules.of(header):
            running |= keep_drafts(dataset, experiment_id, drafts, Rules.of(self.header))
        return Frozen(version, running, list(drafts), self.absent)
