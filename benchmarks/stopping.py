"""The long form of the simulations of verdicts and of stopping early. No figure depends on load.

python benchmarks/stopping.py calls | errors | scores [--seeds N]
python benchmarks/stopping.py banking77 FOLDER    (holds banking77-train.csv and banking77-test.csv)
"""

import argparse
import functools
import os
import random
import statistics
import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks import intents
from pytest_cefeval.analysis.comparison import compare_results
from tests.support.results import equal_workflows, run
from tests.support.stopping import (
    against_baseline,
    baseline_of,
    drive,
    has_a_wrong_verdict,
    is_wrong,
    numbered,
    race,
)

CASES = 3080
SIX = [0.9, 0.89, 0.8, 0.8, 0.75, 0.7]


def report_calls(label, trials, verdict_of):
    shares, verdicts = [], Counter()
    for trial in trials:
        shares.append(trial.share)
        verdicts[verdict_of(trial)] += 1
    median, ninth_decile = statistics.median(shares), statistics.quantiles(shares, n=10)[-1]
    print(f"{label}: median {median:.1%}, 9 in 10 under {ninth_decile:.1%}; {dict(verdicts)}")


def later_verdict(trial):
    verdict = trial.comparison().verdict
    # If the runs in flight at the stop were the last ones, the whole dataset decides instead.
    if trial.experiments[0].meta.status == "settled":
        assert trial.stopper.verdict("new") == verdict, "compare disagrees with the stop"
    return verdict


def calls(seeds=200):
    for change, flipping in [(0.1, 0.14), (0.05, 0.11), (0, 0.08)]:
        trials = (against_baseline(seed, CASES, change, flipping) for seed in range(seeds))
        report_calls(f"change {change}, {flipping:.0%} flipping", trials, later_verdict)
    trials = (race(seed, CASES, SIX) for seed in range(seeds))
    report_calls(
        f"variants {SIX}",
        trials,
        lambda trial: f"{sum(each.dropped for each in trial.leaderboard().standings)} dropped",
    )


def errors(seeds=1000):
    """A small dataset ends in the last look. At the margin, `equivalent` is just wrong."""
    for count, change, flipping, trouble in [
        (CASES, 0, 0.08, {}),
        (CASES, -0.03, 0.08, {}),
        (300, 0, 0.3, {}),
        (300, 0, 0.3, {"sort": True}),
        (300, 0, 0.3, {"repeats": 3}),
        (300, 0, 0.3, {"slow_failures": True}),
    ]:
        trials = (against_baseline(n, count, change, flipping, **trouble) for n in range(seeds))
        wrong = sum(is_wrong(later_verdict(trial), change) for trial in trials)
        print(f"{count} cases, change {change}, {flipping:.0%} flipping {trouble}: {wrong}/{seeds}")
    equal = [0.8] * 6
    trials = (race(seed, 300, equal) for seed in range(seeds))
    wrong = sum(has_a_wrong_verdict(trial.leaderboard(), equal) for trial in trials)
    print(f"300 cases, six equal variants: {wrong}/{seeds}")


def scores(seeds=1000):
    for count in (0, 1, 10):
        sides = (equal_workflows(random.Random(seed), 40, count) for seed in range(seeds))
        wrong = sum(compare_results(*each).verdict != "inconclusive" for each in sides)
        print(f"40 cases, {count} numeric scores: called different {wrong}/{seeds}")


def banking77(folder, seeds=200):
    os.environ["INTENTS_TRAIN"] = str(folder / "banking77-train.csv")
    rows = intents.read_rows(folder / "banking77-test.csv")
    cases = numbered(len(rows))

    def answers(classifier):
        right = [classifier(row)["category"] == row["category"] for row in rows]
        print(f"{classifier.__name__}: {statistics.mean(right):.1%} of {len(rows)}")
        return lambda at, repeat: run(f"c{at}", right[at])

    old, new = answers(intents.by_words), answers(intents.by_word_pairs)
    baseline = baseline_of(cases, old)
    trials = (drive(cases, {"new": new}, baseline, seed=seed) for seed in range(seeds))
    report_calls("by_word_pairs against by_words", trials, later_verdict)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["calls", "errors", "scores", "banking77"])
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--seeds", type=int)
    options = parser.parse_args()
    if (options.part == "banking77") != (options.folder is not None):
        parser.error("banking77, and no other part, takes a folder")
    parts = {"calls": calls, "errors": errors, "scores": scores}
    part = parts.get(options.part) or functools.partial(banking77, options.folder)
    part(**({"seeds": options.seeds} if options.seeds else {}))


if __name__ == "__main__":
    main()
