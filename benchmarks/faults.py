"""The long form of the kill -9 harness: python benchmarks/faults.py [--kills 200] [--seed 0]"""

import argparse
import itertools
import shutil
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import conftest  # noqa: F401 (keeps every process away from real accounts)
from tests.support.kills import SETUPS, trial, undisturbed_summary
from tests.support.s3 import new_bucket, running_minio


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0, help="the first trial's; the rest count up")
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="cefeval-faults-"))
    undisturbed = undisturbed_summary(folder / "undisturbed")
    kills, outcomes, failed = Counter(), [], []
    with running_minio(folder) as endpoint:
        for seed in itertools.count(options.seed):
            if kills.total() + len(failed) >= options.kills:
                break
            setup = phase, store, xdist = SETUPS[seed % len(SETUPS)]
            bucket = new_bucket(endpoint) if store == "s3" else None
            try:
                outcome = trial(folder / str(seed), seed, phase, bucket, xdist, undisturbed)
            except AssertionError:
                traceback.print_exc()
                failed.append(seed)
                continue
            print(f"seed {seed}: {describe(setup)}: {outcome}", file=sys.stderr)
            outcomes.append(outcome)
            kills[setup] += outcome.killed

    for setup, count in kills.items():
        print(f"{describe(setup):<24}{count:>4} kills")
    repeated = [outcome.calls_repeated for outcome in outcomes]
    print(f"{kills.total()} kills resumed whole, in {len(outcomes)} trials")
    print(
        f"calls cut off and made again: {sum(repeated)}, at most {max(repeated, default=0)} a kill"
    )
    if failed:
        sys.exit(f"FAILED: seeds {failed}; their files are in {folder}")
    shutil.rmtree(folder)


def describe(setup):
    phase, store, xdist = setup
    return f"{phase}, {store}{', -n 2' if xdist else ''}"


if __name__ == "__main__":
    main()
