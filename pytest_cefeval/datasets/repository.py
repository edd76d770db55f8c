"""One dataset's keys in a store: its header, revisions, files, tombstones and archive flags."""

import contextlib
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pydantic_core import to_json

from pytest_cefeval.clock import timestamp
from pytest_cefeval.datasets.content import (
    HEADER_KEYS,
    decode_object,
    header_fingerprint,
    rewritten,
    same_content,
    sha256,
    with_unknown_keys,
)
from pytest_cefeval.datasets.files import (
    NamedFile,
    hash_of,
    may_name_files,
    named_files,
    write_file,
)
from pytest_cefeval.datasets.local import LocalDataset
from pytest_cefeval.errors import InputError, StoreError
from pytest_cefeval.names import name_problem, some_of, suggestion
from pytest_cefeval.store.editing import edit, last_edit
from pytest_cefeval.store.opening import OpenedStore
from pytest_cefeval.store.protocol import children, is_blank, is_key, overlapped

Item = TypeVar("Item")
Result = TypeVar("Result")
Progress = Callable[[int, int], None]

LEGACY_PREFIX = "evals/datasets/"
MIGRATED_KEY = "evals/MIGRATED.json"
_CASE_KEY = re.compile(r"([^/]+)/(?:r([1-9][0-9]{0,8})|deleted)\.json")
_ARCHIVE_KEY = re.compile(r"([^/]+)\.json")
_VERSION_KEY = re.compile(r"v([1-9][0-9]{0,8})\.json")
_FLAG_WORDS = ("deleted", "archived")


class Pin(NamedTuple):
    # None for a draft.
    rev: int | None
    sha256: str


class Revision(NamedTuple):
    rev: int
    sha256: str
    data: bytes

    @property
    def pin(self) -> Pin:
        return Pin(self.rev, self.sha256)


@dataclass
class WorkingSet:
    # Case id -> its latest revision, whether or not the case is live.
    revs: dict[str, int]
    deleted: set[str]
    archived: set[str]
    # Keys under cases/ that are neither a revision nor a tombstone.
    strays: list[str]

    def is_live(self, case_id: str) -> bool:
        return case_id in self.revs and case_id not in self.deleted and case_id not in self.archived

    def live(self) -> list[str]:
        return list(filter(self.is_live, self.revs))


class StoredDataset:
    def __init__(self, opened: OpenedStore, workflow_id: str, name: str) -> None:
        problems = [name_problem("workflow id", workflow_id), name_problem("dataset name", name)]
        if any(problems):
            raise InputError(filter(None, problems))
        self.opened, self.store = opened, opened.store
        self.workflow_id, self.name = workflow_id, name
        self.prefix = f"workflows/{workflow_id}/datasets/{name}/"
        self._header_key = self.prefix + "header.json"

    def each(
        self,
        function: Callable[[Item], Result],
        items: Collection[Item],
        progress: Progress | None = None,
    ) -> Iterator[Result]:
        """`map`, with the requests overlapped."""
        for done, result in enumerate(overlapped(self.store, function, items), 1):
            if progress:
                progress(done, len(items))
            yield result

    def exists(self) -> bool:
        return bool(children(self.store, self.prefix))

    def require(self) -> None:
        if not self.exists():
            self.refuse_if_unmigrated()
            workflows = children(self.store, "workflows/")
            if owners := [w for w in workflows if self.name in stored_datasets(self.opened, w)]:
                hint = f"; name the workflow that has it: {some_of(owners)}"
            else:
                hint = suggestion(self.name, stored_datasets(self.opened, self.workflow_id))
            raise InputError(
                f"no dataset {self.name!r} for the workflow {self.workflow_id!r} in "
                f"{self.opened.location}{hint}"
            )

    def refuse_if_unmigrated(self) -> None:
        """Made anew, the dataset would take the keys that its own history is to be copied to."""
        legacy = self.store.get(f"{LEGACY_PREFIX}{self.name}/header.json")
        if legacy is not None and self.store.get(MIGRATED_KEY) is None:
            raise InputError(
                f"the dataset {self.name!r} is in {self.opened.location} in the first release's "
                "layout; run `cefeval migrate` once"
            )

    def header(self) -> dict[str, Any] | None:
        """None if the dataset has none yet."""
        data = self.store.get(self._header_key)
        return None if data is None else self._decoded_header(data)

    def _decoded_header(self, data: bytes | None) -> dict[str, Any]:
        if data is None or is_blank(data):
            data = last_edit(self.store, self._header_key)
        if data is None or is_blank(data):
            return self._last_versioned_header()
        try:
            return decode_object(data)
        except ValueError as error:
            raise StoreError(
                f"{self._header_key} in {self.opened.location} cannot be read: {error}"
            ) from None

    def _last_versioned_header(self) -> dict[str, Any]:
        for number in reversed(self.version_numbers()):
            with contextlib.suppress(ValueError, KeyError, TypeError):
                return dict(
                    decode_object(self.store.get(self.version_key(number)) or b"")["header"]
                )
        return {}

    def create_header(self, header: dict[str, Any] | None) -> bool:
        """False if there is one already."""
        document = {**self.named(header), "createdAt": timestamp()}
        return self.store.put_if_absent(self._header_key, to_json(document))

    def replace_header(
        self, header: dict[str, Any] | None, over: dict[str, Any] | None = None, **others: Any
    ) -> None:
        """Set the description, limits and rubric. The baseline and other tools' keys stay.

        With `over`, it is refused unless the stored ones are still those of that header.
        """

        def change(stored: dict[str, Any]) -> dict[str, Any]:
            allowed = (header_fingerprint(over), header_fingerprint(header))
            if over is not None and header_fingerprint(stored) not in allowed:
                raise InputError(
                    "the header was changed by another push at the same moment, and keeps that "
                    "change; your cases were pushed"
                )
            return with_unknown_keys(self.named(header), stored, HEADER_KEYS) | others

        self._edit_header(change)

    def named(self, header: dict[str, Any] | None) -> dict[str, Any]:
        names = {"dataset": self.name, "workflowId": self.workflow_id}
        others = {key: value for key, value in (header or {}).items() if key != "name"}
        return {**names, **others, **names}

    def baseline(self) -> str | None:
        baseline = (self.header() or {}).get("baselineId")
        return baseline if isinstance(baseline, str) and baseline else None

    def set_baseline(self, experiment_id: str | None) -> None:
        def change(stored: dict[str, Any]) -> dict[str, Any]:
            header = self.named(stored) | {"baselineId": experiment_id}
            if experiment_id is None:
                del header["baselineId"]
            return header

        self._edit_header(change)

    def version_key(self, number: int) -> str:
        return f"{self.prefix}versions/v{number}.json"

    def version_numbers(self) -> list[int]:
        return sorted(int(found[1]) for found in self._listed("versions/", _VERSION_KEY))

    def working_set(self) -> WorkingSet:
        revs: dict[str, int] = {}
        tombstoned, strays = [], []
        folder = self.prefix + "cases/"
        for key in self.store.list(folder):
            found = _CASE_KEY.fullmatch(key, len(folder))
            if not found or not is_key(found[1]):
                strays.append(key)
            elif not found[2]:
                tombstoned.append(found[1])
            elif (rev := int(found[2])) > revs.get(found[1], 0):
                revs[found[1]] = rev
        return WorkingSet(
            revs,
            deleted=set(compress(tombstoned, self.each(self.is_deleted, tombstoned))),
            archived=self.archived(revs),
            strays=strays,
        )

    def archived(self, among: Collection[str]) -> set[str]:
        listed = self._listed("archived/", _ARCHIVE_KEY) if among else []
        flagged = [found[1] for found in listed if found[1] in among]
        return set(compress(flagged, self.each(self.is_archived, flagged)))

    def revision_key(self, case_id: str, rev: int | None) -> str:
        return f"{self.prefix}cases/{case_id}/r{rev}.json"

    def revision(self, case_id: str, rev: int) -> Revision:
        """A revision that is known to exist, and whose hash is not known yet."""
        key = self.revision_key(case_id, rev)
        if (data := self.store.get(key)) is None:
            raise StoreError(f"{key} is missing from {self.opened.location}")
        return Revision(rev, sha256(data), data)

    def pinned(self, case_id: str, pin: Pin) -> bytes:
        return self.opened.get_pinned(self.revision_key(case_id, pin.rev), pin.sha256)

    def add_revision(
        self, case_id: str, ours: bytes, previous: Revision | None
    ) -> tuple[Revision, bool]:
        """The revision after `previous`, and whether it holds our content or a rival writer's."""
        rev, data = (previous.rev + 1, rewritten(ours, previous.data)) if previous else (1, ours)
        if self.store.put_if_absent(self.revision_key(case_id, rev), data):
            return Revision(rev, sha256(data), data), True
        rival = self.revision(case_id, rev)
        return rival, same_content(case_id, rival.data, ours)

    def force_revision(self, case_id: str, ours: bytes, previous: Revision | None) -> Revision:
        """A revision with our content, after those of any rival writers."""
        while True:
            previous, is_ours = self.add_revision(case_id, ours, previous)
            if is_ours:
                return previous

    def keep_files(self, local: LocalDataset, case_ids: Collection[str]) -> None:
        """Store the files that these cases name. That comes first, so no case lacks its file."""
        naming = {case_id for case_id in case_ids if may_name_files(local.encoded[case_id])}
        if not naming:
            return
        stored = set(self.store.list(self.prefix + "files/"))
        named = named_files(case for case in local.cases if case.id in naming)
        by_key = {self._file_key(each.sha256): each for each in named}
        lacking = by_key.keys() - stored
        list(self.each(lambda key: self.store.put(key, local.files.read(by_key[key])), lacking))

    def has_file(self, digest: str) -> bool:
        return bool(self.store.list(self._file_key(digest)))

    def file(self, named: NamedFile) -> bytes:
        data = self.store.get(self._file_key(named.sha256))
        if data is None or sha256(data) != named.sha256:
            raise StoreError(
                f"{self._file_key(named.sha256)}, which is the file {named.path!r}, is "
                f"{'missing from' if data is None else 'damaged in'} {self.opened.location}"
            )
        return data

    def local_copy(self, named: NamedFile) -> Path:
        """The stored file, downloaded once, under its own name."""
        path = self.opened.state_dir("files") / named.sha256 / Path(named.path).name
        if hash_of(path) != named.sha256:
            write_file(path, self.file(named))
        return path

    def _file_key(self, digest: str) -> str:
        return f"{self.prefix}files/{digest}"

    def is_deleted(self, case_id: str) -> bool:
        return self._is_set(f"cases/{case_id}/deleted.json")

    def is_archived(self, case_id: str) -> bool:
        return self._is_set(f"archived/{case_id}.json")

    def set_deleted(self, case_id: str, deleted: bool) -> None:
        self._set(f"cases/{case_id}/deleted.json", {"deleted": deleted})

    def set_archived(self, case_id: str, archived: bool) -> None:
        flag = {"archived": True} if archived else {"archived": False, "deleted": False}
        self._set(f"archived/{case_id}.json", flag)

    def _edit_header(self, change: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
        def changed(data: bytes | None) -> bytes:
            # The time tells a later return to the same settings from a copy that lags behind.
            return to_json(change(self._decoded_header(data)) | {"updatedAt": timestamp()})

        edit(self.store, self._header_key, changed)

    def _listed(self, folder: str, pattern: re.Pattern[str]) -> list[re.Match[str]]:
        prefix = self.prefix + folder
        keys = self.store.list(prefix)
        return [found for key in keys if (found := pattern.fullmatch(key, len(prefix)))]

    def _flag(self, key: str) -> dict[str, Any] | None:
        data = self.store.get(self.prefix + key)
        try:
            return None if data is None else decode_object(data)
        except ValueError:
            return {}  # Other tools set a flag by writing the key, whatever it holds.

    def _is_set(self, key: str) -> bool:
        flag = self._flag(key)
        return flag is not None and all(flag.get(word) is not False for word in _FLAG_WORDS)

    def _set(self, key: str, flag: dict[str, bool]) -> None:
        self.store.put(
            self.prefix + key, to_json(with_unknown_keys(flag, self._flag(key) or {}, _FLAG_WORDS))
        )


def stored_datasets(opened: OpenedStore, workflow_id: str) -> list[str]:
    return children(opened.store, f"workflows/{workflow_id}/datasets/")
