"""`--cef-stop-early`: feeds finished runs to the sequential test, and holds back or skips others.

Under xdist every worker has its own, and is told of the others' runs. Cases are weighed in one
seeded order, so all come to the same verdict.
"""

import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from pytest_cefeval.analysis.stopping import Stopper, why_not_stoppable
from pytest_cefeval.commands.baselines import find_baseline
from pytest_cefeval.commands.setting import Setting
from pytest_cefeval.errors import InputError
from pytest_cefeval.results.keys import SCOPE_ROOTS, RunId, prefix_in
from pytest_cefeval.results.records import Experiment, Results, RunRecord
from pytest_cefeval.results.repository import read_meta, read_results
from pytest_cefeval.runner.eval import Eval
from pytest_cefeval.runner.executor import Gate
from pytest_cefeval.runner.run import Run

DEFAULT_MARGIN = 0.03


class EarlyStop(Gate):
    """Making one refuses, before any call, a run that could never be settled."""

    def __init__(
        self,
        setting: Setting,
        experiment_ids: Mapping[Eval, str],
        selected: Iterable[tuple[Eval, RunId]],
    ) -> None:
        self._setting = setting
        self._lock = threading.Lock()
        # By each experiment's prefix.
        self._stoppers: dict[str, tuple[Stopper, str]] = {}
        self._awaited: dict[str, set[RunId]] = defaultdict(set)
        self._places: dict[Eval, dict[str, int]] = {}
        prefixes = {eval: prefix_in(eval.scope, each) for eval, each in experiment_ids.items()}
        self.prefixes = prefixes
        for eval, run_id in selected:
            self._awaited[prefixes[eval]].add(run_id)
        grids: dict[object, dict[Eval, str]] = defaultdict(dict)
        for eval, experiment_id in experiment_ids.items():
            grids[eval.grid][eval] = experiment_id
        for grid in grids.values():
            stopper = self._stopper(grid)
            places = {case_id: at for at, case_id in enumerate(stopper.order)}
            for eval, experiment_id in grid.items():
                self._stoppers[prefixes[eval]] = (stopper, experiment_id)
                self._places[eval] = places
                for run_id in set(eval.run_ids) - self._awaited[prefixes[eval]]:
                    stopper.deselect(experiment_id, run_id.case_id)
        self._recorded: set[tuple[str, RunId]] = set()
        if setting.options.experiment_id is not None:
            for eval, experiment_id in experiment_ids.items():
                self._weigh_earlier_runs(eval, experiment_id)

    def _weigh_earlier_runs(self, eval: Eval, experiment_id: str) -> None:
        """Before any call, so that resuming an experiment that is settled pays for nothing."""
        store, prefix = self._setting.store, self.prefixes[eval]
        meta = read_meta(store, eval.scope, experiment_id)
        for record in read_results(store, meta).runs if meta else ():
            is_retried = self._setting.options.retry_errors and record.status != "completed"
            if record.fault is None and not is_retried:
                run_id = RunId(record.case_id, record.repeat)
                self._recorded.add((prefix, run_id))
                self.add(prefix, run_id, record)

    def _stopper(self, grid: Mapping[Eval, str]) -> Stopper:
        setting, options = self._setting, self._setting.options
        cases = next(iter(grid)).cases
        metas = [_meta_to_be(eval, experiment_id) for eval, experiment_id in grid.items()]
        baselines: dict[str, Results] = {}
        for meta in metas:
            if found := find_baseline(setting.opened, meta, options.baselines, cases.values()):
                baselines[meta.id] = found
        margin = DEFAULT_MARGIN if options.margin is None else options.margin
        sharded = bool(options.shard)
        if why := why_not_stoppable(metas, cases, baselines, margin=margin, sharded=sharded):
            raise InputError(f"cannot stop early: {why}")
        return Stopper(metas, cases, baselines, seed=setting.experiment_id, margin=margin)

    def place(self, eval: Eval, run_id: RunId) -> tuple[int, int]:
        """What to sort runs by: all the repeats and variants of a case go together."""
        return self._places[eval][run_id.case_id], run_id.repeat

    def must_wait(self, run: Run) -> bool:
        """Whether it is too far ahead of the evidence to be paid for yet."""
        stopper, experiment_id = self._stoppers[run.experiment.prefix]
        with self._lock:
            return stopper.decide(experiment_id, run.id.case_id) == "wait"

    def reason_to_skip(self, run: Run) -> str | None:
        """None until its variant is settled, and for a run that only has to be replayed."""
        prefix = run.experiment.prefix
        return None if (prefix, run.id) in self._recorded else self.reason(prefix)

    def reason(self, prefix: str) -> str | None:
        """Why the rest of that experiment's runs are skipped, if they are."""
        stopper, experiment_id = self._stoppers[prefix]
        with self._lock:
            return stopper.reason(experiment_id)

    def add(self, prefix: str, run_id: RunId, record: RunRecord | None) -> None:
        """A run is over, here or in another worker. Hearing of it twice changes nothing."""
        stopper, experiment_id = self._stoppers[prefix]
        with self._lock:
            if run_id in self._awaited[prefix]:
                self._awaited[prefix].remove(run_id)
                if record:
                    stopper.add(experiment_id, record)
                else:
                    stopper.leave_out(experiment_id, run_id.case_id)

    def state(self, prefix: str) -> dict[str, Any]:
        """For `meta.stopping`."""
        stopper, experiment_id = self._stoppers[prefix]
        with self._lock:
            return stopper.to_json(experiment_id)


def _meta_to_be(eval: Eval, experiment_id: str) -> Experiment:
    """As much of it as is known before the experiment begins."""
    root, _, owner = eval.scope.partition("/")
    return Experiment(
        id=experiment_id,
        kind="suite" if root == SCOPE_ROOTS["suite"] else "dataset",
        workflow_id=owner,
        dataset=eval.name,
        subject=eval.function,
        params=eval.public_params,
        repeats=eval.run_ids[-1].repeat,
    )
