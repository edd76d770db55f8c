"""Stored experiments with their cases, and the baseline that goes with each."""

import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pytest_cefeval.analysis.ranking import variant_name
from pytest_cefeval.cases import Case
from pytest_cefeval.datasets.repository import StoredDataset
from pytest_cefeval.datasets.selection import reopen
from pytest_cefeval.errors import CefError, InputError, Problems
from pytest_cefeval.names import suggestion
from pytest_cefeval.redaction import redact_cases
from pytest_cefeval.results.keys import base_id, scope_of
from pytest_cefeval.results.records import Experiment, Results
from pytest_cefeval.results.repository import (
    LATEST,
    experiment_ids,
    experiments_named,
    list_experiments,
    read_meta,
    read_results,
)
from pytest_cefeval.runner.eval import Eval
from pytest_cefeval.store.opening import OpenedStore
from pytest_cefeval.store.protocol import is_blank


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
    data = opened.store.get(_suite_key(meta)) or b""
    try:
        return {} if is_blank(data) else {**json.loads(data)}
    except (ValueError, TypeError):
        raise InputError(f"{_suite_key(meta)} cannot be read") from None


def cases_of(
    opened: OpenedStore, meta: Experiment, at_hand: Collection[Case] = ()
) -> Mapping[str, Case]:
    """Those `at_hand` are not fetched again."""
    if meta.kind == "suite":
        return {}
    dataset = StoredDataset(opened, meta.workflow_id, meta.dataset)
    selection = reopen(
        dataset, meta.id, meta.dataset_version, meta.drafts, meta.omitted, at_hand=at_hand
    )
    return {case.id: case for case in selection.cases}


def with_cases(opened: OpenedStore, results: Results, at_hand: Collection[Case] = ()) -> Results:
    """The runs are worth showing even if the cases cannot be read."""
    try:
        results.cases = redact_cases(cases_of(opened, results.meta, at_hand))
    except CefError as error:
        results.unreadable.append(f"the cases of {results.meta.id} cannot be read: {error}")
    return results


def load_results(opened: OpenedStore, meta: Experiment, at_hand: Collection[Case] = ()) -> Results:
    return with_cases(opened, read_results(opened.store, meta), at_hand)


def find_baseline(
    opened: OpenedStore,
    meta: Experiment,
    named: str | Sequence[str] | None,
    at_hand: Collection[Case] = (),
) -> Results | None:
    """The first of `named` that ran what `meta` did; else the stored baseline, if that did."""
    scope, ran = scope_of(meta), meta.identity
    for name in [named] if isinstance(named, str) else named or ():
        for candidate in _candidates(opened, name, scope):
            other = candidate.meta if isinstance(candidate, Results) else candidate
            if other.identity == ran and other.kind == meta.kind:
                if isinstance(candidate, Results):
                    return candidate
                if other.id != meta.id:
                    return load_results(opened, other, at_hand)
    stored_id = stored_baseline_id(opened, meta)
    if stored_id in (None, meta.id):
        return None
    stored = read_meta(opened.store, scope, str(stored_id))
    if stored is None:
        raise InputError(f"the stored baseline of {meta.dataset}, {stored_id}, is not in the store")
    # One variant stands for its whole grid: each of the others is the baseline of its like.
    grid = experiments_named(opened.store, scope, base_id(stored)) if stored.params else []
    alike = (each for each in (stored, *grid) if each.identity[1:] == meta.identity[1:])
    found = next((each for each in alike if each.dataset == stored.dataset), None)
    return load_results(opened, found, at_hand) if found and found.id != meta.id else None


def _candidates(opened: OpenedStore, name: str, scope: str) -> Sequence[Experiment | Results]:
    """What a baseline's name may stand for, the best first."""
    store = opened.store
    if name == LATEST:
        metas, _ = list_experiments(store, scope)
        return [meta for meta in reversed(metas) if meta.status == "completed"]
    if Path(name).is_file():
        from pytest_cefeval.results.repository import read_export

        return [read_export(Path(name))]
    return experiments_named(store, scope, name)


def check_baselines(opened: OpenedStore, named: Sequence[str], evals: Sequence[Eval]) -> None:
    """Refuse, before anything is paid for, a baseline that would apply to nothing."""
    problems = Problems()
    running = {eval.identity for eval in evals}
    scopes = {eval.scope for eval in evals}
    for name in named:
        if name == LATEST or not evals:
            continue
        with problems.gather():
            found = [each for scope in scopes for each in _candidates(opened, name, scope)]
            metas = [each.meta if isinstance(each, Results) else each for each in found]
            if not metas:
                known = [each for scope in scopes for each in experiment_ids(opened.store, scope)]
                raise InputError(
                    f"baseline {name!r} is neither a file nor an experiment of "
                    f"{' or '.join(sorted(scopes))} in {opened.location}{suggestion(name, known)}"
                )
            if running.isdisjoint(meta.identity for meta in metas):
                ran = metas[0].subject or metas[0].dataset
                if metas[0].params or any(eval.params for eval in evals):
                    ran += f" with {variant_name(metas[0].params) or 'no parameters'}"
                raise InputError(f"baseline {name!r} ran {ran}, which is not part of this run")
    problems.raise_if_any()
