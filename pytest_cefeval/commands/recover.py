"""Writing an experiment's meta anew, after a power cut or a slip of the hand has lost it."""

import contextlib
from collections.abc import Sequence

from pydantic_core import to_json

from pytest_cefeval.analysis.summary import summarize
from pytest_cefeval.commands.baselines import with_cases
from pytest_cefeval.datasets.content import decode_object
from pytest_cefeval.datasets.repository import StoredDataset, stored_datasets
from pytest_cefeval.datasets.selection import read_drafts
from pytest_cefeval.datasets.versions import UnreadableVersion, Version, read_version
from pytest_cefeval.errors import InputError
from pytest_cefeval.names import counted, name_problem
from pytest_cefeval.results.keys import SCOPE_ROOTS, prefix_in
from pytest_cefeval.results.records import Experiment, RunRecord
from pytest_cefeval.results.repository import Unreadable, encode_meta, read_meta, read_results
from pytest_cefeval.store.opening import OpenedStore
from pytest_cefeval.store.protocol import EvalStore, children, is_blank


def recover_meta(opened: OpenedStore, experiment_id: str, scope: str | None = None) -> str | None:
    """Replace a missing or unreadable meta, and say what was done. None if there is no need."""
    if name_problem("experiment id", experiment_id):
        return None
    store = opened.store
    roots = SCOPE_ROOTS.values()
    scopes = [scope] if scope else [f"{r}/{name}" for r in roots for name in children(store, r)]
    lost = [each for each in scopes if _is_lost(store, each, experiment_id)]
    return "; ".join(_recover(opened, each, experiment_id) for each in lost) or None


def _is_lost(store: EvalStore, scope: str, experiment_id: str) -> bool:
    try:
        meta = read_meta(store, scope, experiment_id)
    except Unreadable:
        return True
    return meta is None and "runs" in children(store, prefix_in(scope, experiment_id))


def _recover(opened: OpenedStore, scope: str, experiment_id: str) -> str:
    store = opened.store
    prefix = prefix_in(scope, experiment_id)
    root, _, owner = scope.partition("/")
    kind = "suite" if root == SCOPE_ROOTS["suite"] else "dataset"
    place = {"id": experiment_id, "kind": kind, "workflowId": owner}
    copy = _first_meta(store, prefix)
    results = read_results(store, copy or Experiment.model_validate({**place, "dataset": owner}))
    meta, runs = results.meta, results.runs
    message = f"the meta of {meta.id} was lost, and is rebuilt from {counted(len(runs), 'record')}"
    if copy is None:
        _infer(opened, meta, runs)
        message += "; which target, workflow version and settings it ran is not known"
    is_whole = meta.planned_runs is not None and len(runs) >= meta.planned_runs
    meta.status = "completed" if is_whole and not results.unreadable else "partial"
    meta.attempt = max([meta.attempt, *(run.attempt for run in runs)])
    meta.finished_at = max((run.finished_at for run in runs if run.finished_at), default=None)
    meta.summary = summarize(with_cases(opened, results))
    if (damaged := store.get(prefix + "meta.json")) and not is_blank(damaged):
        store.put(prefix + "meta.damaged", damaged)
    store.put(prefix + "meta.json", encode_meta(meta))
    return message


def _first_meta(store: EvalStore, prefix: str) -> Experiment | None:
    """The copy that an attempt's claim holds, unless another tool or release wrote the claim."""
    for key in store.list(prefix + "attempts/"):
        with contextlib.suppress(ValueError, KeyError):
            return Experiment.decode(to_json(decode_object(store.get(key) or b"")["meta"]))
    return None


def _infer(opened: OpenedStore, meta: Experiment, runs: Sequence[RunRecord]) -> None:
    """Fill in what the records show. A suite's name is not among it, so its task's stands in."""
    if not runs:
        raise InputError(f"{meta.id} has lost its meta, and has no record; run it under a new id")
    meta.repeats = max(run.repeat for run in runs)
    meta.created_at = min((run.started_at for run in runs if run.started_at), default="")
    if meta.kind == "suite":
        return
    dataset, version = _version_that_ran(opened, meta, runs)
    drafts = read_drafts(dataset, meta.id)
    meta.dataset = dataset.name
    meta.dataset_version = version.version
    meta.drafts = list(drafts.pins) if drafts else []
    meta.planned_runs = len({*version.pins, *meta.drafts}) * meta.repeats


def _version_that_ran(
    opened: OpenedStore, meta: Experiment, runs: Sequence[RunRecord]
) -> tuple[StoredDataset, Version]:
    """Of those that pin every recorded case, the last that was cut before the first run."""
    recorded = {run.case_id: run.case_rev for run in runs if run.case_rev}
    hashes = {run.case_sha256 for run in runs if run.case_rev and run.case_sha256}
    fitting = []
    for name in stored_datasets(opened, meta.workflow_id):
        dataset = StoredDataset(opened, meta.workflow_id, name)
        for number in dataset.version_numbers():
            with contextlib.suppress(UnreadableVersion):
                version = read_version(dataset, number)
                revs = {case_id: pin.rev for case_id, pin in version.pins.items()}
                if recorded.items() <= revs.items() and hashes <= {
                    pin.sha256 for pin in version.pins.values()
                }:
                    fitting.append((dataset, version))
    earlier = [each for each in fitting if each[1].created_at <= meta.created_at] or fitting
    if not earlier:
        raise InputError(
            f"{meta.id} has lost its meta, and no version of any dataset of {meta.workflow_id!r} "
            "holds the cases of its records"
        )
    return max(earlier, key=lambda each: each[1].created_at)
