"""The experiments that were read lately, kept so that a page of a running one is cheap to renew."""

import threading
from dataclasses import dataclass, field

from pytest_cefeval.analysis.runs import is_measured
from pytest_cefeval.analysis.summary import summarize
from pytest_cefeval.commands.baselines import load_results, stored_baseline_id
from pytest_cefeval.commands.compare import Finder
from pytest_cefeval.errors import InputError
from pytest_cefeval.names import name_problem
from pytest_cefeval.results.keys import SCOPE_ROOTS, RunId, experiment_prefix, run_key
from pytest_cefeval.results.records import Experiment, Results
from pytest_cefeval.results.repository import read_meta, read_results
from pytest_cefeval.store.opening import OpenedStore

# Whole experiments are dropped, the least lately used first, once more runs than this are held.
_MOST_RUNS = 300_000


@dataclass
class _Entry:
    results: Results
    # By the id of the stored baseline when it was looked for: it, and any warnings about it.
    baselines: dict[str | None, tuple[Results | None, list[str]]] = field(default_factory=dict)


def _stage(meta: Experiment) -> object:
    """Within one stage, a run that was measured keeps its record."""
    return meta.created_at, meta.attempt, meta.status, meta.finished_at


class Library:
    """Safe for several threads. What it returns is never changed afterwards."""

    def __init__(self, opened: OpenedStore) -> None:
        self.opened = opened
        self._entries: dict[str, _Entry] = {}
        self._lock = threading.Lock()

    def meta(self, address: str) -> Experiment:
        """The experiment at `workflows/<workflow>/<id>` or `tasks/<task>/<id>`, as it is now."""
        root, *names = address.split("/")
        if (
            root in SCOPE_ROOTS.values()
            and len(names) == 2
            and not any(name_problem("name", name) for name in names)
            and (meta := read_meta(self.opened.store, f"{root}/{names[0]}", names[1]))
        ):
            return meta
        raise InputError(f"{self.opened.location} has no experiment {address}")

    def held(self, meta: Experiment) -> Results | None:
        """What was last read of the experiment, if it is still kept."""
        entry = self._entries.get(experiment_prefix(meta))
        return entry.results if entry else None

    def results(self, meta: Experiment) -> Results:
        """With a summary of the records as they are now. Only new records are read."""
        with self._lock:
            return self._renewed(meta).results

    def with_baseline(self, meta: Experiment) -> tuple[Results, Results | None, list[str]]:
        """The results, their baseline, and warnings about that."""
        with self._lock:
            entry = self._renewed(meta)
            stored = meta.compared_with or stored_baseline_id(self.opened, meta)
            if stored not in entry.baselines:
                warnings: list[str] = []
                found = Finder(self.opened, warn=warnings.append).baseline(entry.results, None)
                entry.baselines = {stored: (found, warnings)}
            return entry.results, *entry.baselines[stored]

    def _renewed(self, meta: Experiment) -> _Entry:
        prefix = experiment_prefix(meta)
        entry = self._entries.pop(prefix, None)
        if entry is None or _stage(entry.results.meta) != _stage(meta):
            entry = _Entry(load_results(self.opened, meta))
        else:
            measured = filter(is_measured, entry.results.runs)
            known = {run_key(prefix, RunId(run.case_id, run.repeat)): run for run in measured}
            results = read_results(self.opened.store, meta, known)
            results.cases = entry.results.cases
            entry.results = results
        meta.summary = summarize(entry.results)
        self._entries[prefix] = entry
        while len(self._entries) > 1 and self._runs_held() > _MOST_RUNS:
            del self._entries[next(iter(self._entries))]
        return entry

    def _runs_held(self) -> int:
        return sum(len(entry.results.runs) for entry in self._entries.values())
