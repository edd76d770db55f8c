"""Stopping early, simulated: the product's own `Stopper` and verdicts, with made-up runs."""

import heapq
import itertools
import random
from collections import deque
from dataclasses import dataclass

from pytest_cefeval.analysis.comparison import compare_results
from pytest_cefeval.analysis.ranking import rank
from pytest_cefeval.analysis.stopping import Stopper
from pytest_cefeval.cases import Case
from pytest_cefeval.commands.publish import finished
from pytest_cefeval.results.records import Experiment, Results
from tests.support.results import run

MARGIN = 0.03


@dataclass
class Trial:
    stopper: Stopper
    experiments: list
    baseline: Results | None

    @property
    def share(self):
        """Of the planned calls, those that were paid for, in flight or not."""
        paid = sum(len(each.runs) for each in self.experiments)
        return paid / sum(each.meta.planned_runs for each in self.experiments)

    def comparison(self):
        return compare_results(self.baseline, self.experiments[0])

    def leaderboard(self):
        return rank(self.experiments)


def meta_of(name, cases, repeats=1):
    planned = len(cases) * repeats
    settings = {"repeats": repeats, "planned_runs": planned, "params": {"model": name}}
    return Experiment(id=name, dataset="tickets", workflow_id="flow", **settings)


def numbered(count):
    return {f"c{at}": Case(f"c{at}", at) for at in range(count)}


def drive(cases, variants, baseline=None, *, seed=0, repeats=1, in_flight=100):
    """Keep as many runs in flight as the stopper allows. Each ends after its own duration.

    `variants` maps a name to a function of a case's number and a repeat, which gives the record.
    """
    metas = [meta_of(name, cases, repeats) for name in variants]
    baselines = dict.fromkeys(variants, baseline) if baseline else {}
    stopper = Stopper(metas, cases, baselines, seed=str(seed), margin=MARGIN)
    waiting = {
        name: deque(itertools.product(stopper.order, range(1, repeats + 1))) for name in variants
    }
    paid = {name: [] for name in variants}
    flying = []
    tie_breaks = itertools.count()
    now = 0
    while True:
        for name, queue in waiting.items():
            while queue and len(flying) < in_flight and stopper.decide(name, queue[0][0]) == "run":
                case_id, repeat = queue.popleft()
                record = variants[name](cases[case_id].input, repeat)
                paid[name].append(record)
                ends = now + record.metrics.duration_ms
                heapq.heappush(flying, (ends, next(tie_breaks), name, record))
        if not flying:
            break
        now, _, name, record = heapq.heappop(flying)
        stopper.add(name, record)
    for meta in metas:
        meta.stopping = stopper.to_json(meta.id)
    experiments = [finished(Results(meta, paid[meta.id], cases), "partial") for meta in metas]
    return Trial(stopper, experiments, baseline)


def baseline_of(cases, answer, repeats=1):
    runs = [answer(case.input, n) for n in range(1, repeats + 1) for case in cases.values()]
    return finished(Results(meta_of("old", cases, repeats), runs, cases), "partial")


def against_baseline(seed, count, change, flipping, *, sort=False, repeats=1, slow_failures=False):
    """The candidate passes `change` more of its cases, and differs on the share `flipping`.

    Each case is drawn anew, so the dataset itself differs from the truth by chance. With `sort`,
    the regressions come first in the dataset. With `repeats`, one run in twenty is a coin's toss.
    """
    chance = random.Random(f"{seed} {count} {change} {flipping}")
    gain, loss = (flipping + change) / 2, (flipping - change) / 2
    kinds = [(True, False), (False, False), (True, True), (False, True)]
    weights = [loss, 0.2 * (1 - flipping), 0.8 * (1 - flipping), gain]
    truth = chance.choices(kinds, weights, k=count)
    if sort:
        truth.sort(key=kinds.index)

    def side(index):
        def answer(at, repeat):
            is_toss = repeats > 1 and chance.random() < 0.05
            passed = chance.random() < 0.5 if is_toss else truth[at][index]
            ms = chance.expovariate(1) * (30 if slow_failures and not passed else 1)
            return run(f"c{at}", passed, repeat=repeat, ms=ms, cost=0.01)

        return answer

    cases = numbered(count)
    baseline = baseline_of(cases, side(0), repeats)
    return drive(cases, {"new": side(1)}, baseline, seed=seed, repeats=repeats)


def race(seed, count, accuracies):
    """Variants that find the same cases hard, but for one case in five, which each meets anew."""
    chance = random.Random(f"{seed} {count} {accuracies}")
    hardness = [chance.random() for _ in range(count)]

    def variant(accuracy):
        def answer(at, repeat):
            needed = chance.random() if chance.random() < 0.2 else hardness[at]
            return run(f"c{at}", needed < accuracy, ms=chance.expovariate(1), cost=0.01)

        return answer

    variants = {f"v{at}": variant(accuracy) for at, accuracy in enumerate(accuracies)}
    return drive(numbered(count), variants, seed=seed)


def is_wrong(verdict, change):
    wrong = {
        "better": change <= 0,
        "worse": change >= 0,
        "equivalent": abs(change) >= MARGIN - 1e-9,
    }
    return wrong.get(verdict, False)


def has_a_wrong_verdict(board, accuracies):
    truth = {f"model=v{at}": accuracy for at, accuracy in enumerate(accuracies)}
    return any(
        is_wrong(each.verdict, truth[each.name] - truth[each.against])
        for each in board.standings[1:]
    )
