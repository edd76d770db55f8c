"""Delivering what waits in the local spool."""

from dataclasses import dataclass

from pytest_cefeval.errors import InputError, StoreError
from pytest_cefeval.evaluation.publishing import close_experiment
from pytest_cefeval.evaluation.stored import find_baseline, with_cases
from pytest_cefeval.experiments.catalog import read_meta
from pytest_cefeval.experiments.recorder import deliver_spool
from pytest_cefeval.experiments.records import Experiment
from pytest_cefeval.store.opening import OpenedStore
from pytest_cefeval.store.spool import SpooledStore


@dataclass
class Uploaded:
    files: int
    experiments: list[Experiment]
    # What waits in this project for other stores.
    elsewhere: list[str]


def upload_spool(opened: OpenedStore) -> Uploaded:
    """Deliver the spool, then summarise each experiment that it added to."""
    store = SpooledStore(opened)
    places = {tuple(key.split("/")[:4]) for key in store.spooled()}
    elsewhere = [
        f"{count:,} files wait for {location}; name that store with --store"
        for location, count in store.waiting_elsewhere().items()
    ]
    if elsewhere and not places:
        raise InputError([f"nothing waits for {opened.location}", *elsewhere])
    uploaded = Uploaded(deliver_spool(store, opened), [], elsewhere)
    for root, owner, _, experiment_id in sorted(places):
        if not store.waiting() and (meta := read_meta(store, f"{root}/{owner}", experiment_id)):
            published = close_experiment(
                store,
                meta,
                {},
                lambda results: find_baseline(opened, with_cases(opened, results).meta, None),
                unfinished="interrupted" if meta.status == "interrupted" else "partial",
            )
            if published.error:
                raise StoreError(published.error)
            uploaded.experiments.append(published.results.meta)
    if waiting := store.waiting():
        raise StoreError(f"{waiting:,} files still wait in the spool: {store.error}")
    return uploaded
