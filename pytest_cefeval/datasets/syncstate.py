"""`.versions.json`: what each case held when it was last pulled or pushed."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pytest_cefeval.datasets.casefiles import write_json
from pytest_cefeval.datasets.content import (
    decode_object,
    fingerprint,
    header_fingerprint,
    stored_fingerprint,
)
from pytest_cefeval.datasets.repository import Revision, StoredDataset
from pytest_cefeval.errors import InputError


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
