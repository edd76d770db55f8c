"""The runner by itself, on a real folder store, with an eval whose steps are plain functions."""

import pytest

from pytest_cefeval.results.keys import RunId
from pytest_cefeval.results.records import RunMetrics, RunRecord
from pytest_cefeval.runner.eval import Eval
from pytest_cefeval.runner.executor import Executor
from pytest_cefeval.runner.recorder import Recorder, Recording
from pytest_cefeval.runner.run import Parent, Run
from pytest_cefeval.runner.timeouts import TimedOut
from pytest_cefeval.store.opening import StoreOptions, open_store
from pytest_cefeval.store.spool import SpooledStore


class PlainEval(Eval):
    """`target` returns what its call cost, and `scorer` the verdict."""

    name = "d"
    scope = "workflows/w"

    def __init__(self, count, target, scorer, timeout_s):
        self.run_ids = [RunId(f"c{number}", 1) for number in range(count)]
        self.cases = {}
        self.target = target
        self.scorer = scorer
        self.timeout_s = timeout_s

    def settings(self):
        return {}

    def describe(self, experiment_id):
        return {"workflow_id": "w", "dataset": "d"}

    def call(self, run):
        run.limit(self.timeout_s)
        try:
            cost = run.invoke(self.target, run.id.case_id)
        except TimedOut:
            return RunRecord(case_id=run.id.case_id, status="timeout")
        return RunRecord(case_id=run.id.case_id, status="completed", metrics=RunMetrics(cost=cost))

    def scoring_may_wait(self, record):
        return self.scorer is not None

    def score(self, run, record):
        record.passed = record.status == "completed" and (not self.scorer or self.scorer(record))

    def failure(self, run, error):
        return RunRecord(case_id=run.id.case_id, status="failed", error=error)

    def late_record(self, run, value, error):
        return RunRecord(case_id=run.id.case_id, status="timeout", metrics=RunMetrics(cost=value))


class Attempt:
    def __init__(self, opened, session_id, eval, budget, **executor_options):
        store = SpooledStore(opened)
        self.recorder = Recorder(eval, "e", Recording(opened, store, session_id), budget)
        self.executor = Executor(lambda run: None, **executor_options)
        parent = Parent("e", self.recorder.prefix, store=store)
        self.runs = [Run(run_id, parent) for run_id in eval.run_ids]
        self.executor.add(self.recorder, self.runs)

    def start(self, width=1):
        self.executor.start(self.runs, width)
        return self

    def finish(self):
        for run in self.runs:
            self.executor.wait(run)
        return [run.record for run in self.runs]

    def stored(self, folder="runs"):
        store = self.recorder.store
        keys = store.list(f"{self.recorder.prefix}{folder}/")
        return [RunRecord.decode(store.get(key)) for key in keys]


@pytest.fixture
def opened(tmp_path):
    return open_store(StoreOptions(str(tmp_path / "store")), None, tmp_path)


@pytest.fixture
def attempt(opened):
    """Makes the next attempt at one experiment."""
    made = []

    def make(count=1, target=lambda _: 1.0, scorer=None, timeout_s=60, budget=None, **options):
        eval = PlainEval(count, target, scorer, timeout_s)
        made.append(Attempt(opened, f"session{len(made)}", eval, budget, **options))
        return made[-1]

    yield make
    for each in made:
        each.recorder.journal.close(completed=False)
