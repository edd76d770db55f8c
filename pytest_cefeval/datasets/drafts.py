"""Local cases and limits that ran in place of the store's, kept with their experiment."""

from collections.abc import Mapping
from typing import NamedTuple

from pydantic_core import to_json

from pytest_cefeval.datasets.content import decode_object, limits_of, sha256
from pytest_cefeval.datasets.repository import Pin, StoredDataset
from pytest_cefeval.errors import InputError, StoreError


class Drafts(NamedTuple):
    pins: dict[str, Pin]
    limits: dict[str, float]


def draft_key(dataset: StoredDataset, experiment_id: str, case_id: str) -> str:
    return f"{_prefix(dataset, experiment_id)}drafts/{case_id}.json"


def keep_drafts(
    dataset: StoredDataset,
    experiment_id: str,
    encoded: Mapping[str, bytes],
    limits: dict[str, float],
) -> dict[str, Pin]:
    pins = {case_id: Pin(None, sha256(data)) for case_id, data in encoded.items()}
    cases = [{"id": case_id, "sha256": pin.sha256} for case_id, pin in pins.items()]
    # The index is the claim: of shards that start together, only those that agree go on.
    index = to_json({"limits": limits, "cases": cases})
    claimed = dataset.store.put_if_absent(_prefix(dataset, experiment_id) + "drafts.json", index)
    if not claimed and read_drafts(dataset, experiment_id) != (pins, limits):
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
    return Drafts(pins, limits_of(index))


def _prefix(dataset: StoredDataset, experiment_id: str) -> str:
    return f"workflows/{dataset.workflow_id}/experiments/{experiment_id}/"
