"""The baseline that a store keeps for a dataset or suite."""

import json
from collections.abc import Callable, Iterable
from typing import Any

from pytest_cefeval.datasets.repository import StoredDataset
from pytest_cefeval.errors import CefError, InputError
from pytest_cefeval.experiments.keys import scope_of
from pytest_cefeval.experiments.records import Experiment
from pytest_cefeval.store.opening import OpenedStore


def stored_baseline_id(opened: OpenedStore, meta: Experiment) -> str | None:
    """Of the dataset or suite that `meta` ran."""
    if meta.kind == "dataset":
        return StoredDataset(opened, meta.workflow_id, meta.dataset).baseline()
    return _suite_header(opened, meta).get("baselineId") or None


def baseline_ids(
    opened: OpenedStore, metas: Iterable[Experiment], warn: Callable[[str], object]
) -> list[str]:
    """The baseline of each dataset and suite that `metas` ran."""
    found = []
    for meta in {(scope_of(meta), meta.dataset): meta for meta in metas}.values():
        try:
            found.append(stored_baseline_id(opened, meta))
        except CefError as error:
            warn(str(error))
    return [each for each in found if each]


def store_baseline_id(opened: OpenedStore, meta: Experiment, experiment_id: str | None) -> None:
    if meta.kind == "dataset":
        StoredDataset(opened, meta.workflow_id, meta.dataset).set_baseline(experiment_id)
    else:
        header = {"name": meta.dataset, **_suite_header(opened, meta), "baselineId": experiment_id}
        opened.store.put(_suite_key(meta), json.dumps(header, indent=2).encode() + b"\n")


def _suite_key(meta: Experiment) -> str:
    return f"{scope_of(meta)}/suites/{meta.dataset}/header.json"


def _suite_header(opened: OpenedStore, meta: Experiment) -> dict[str, Any]:
    try:
        return {**json.loads(opened.store.get(_suite_key(meta)) or "{}")}
    except (ValueError, TypeError):
        raise InputError(f"{_suite_key(meta)} cannot be read") from None
