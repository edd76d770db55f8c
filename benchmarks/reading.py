"""The time and memory that it takes to read a dataset of each format.

python benchmarks/reading.py [ROWS]...      # default: 10000 100000

Each file is read by a new process, so the figures include importing that format's library.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from pytest_cefeval import load_dataset
from tests.support.datasets import FORMATS, save_rows


def rows(count):
    return [
        {
            "question": f"Order {n} has not arrived, and I was charged twice. What now?",
            "answer": f"intent-{n % 77}",
            "source": f"ticket {n}",
        }
        for n in range(count)
    ]


def write(path, count):
    save_rows(Path(path), rows(int(count)))


def read(path, count):
    started = time.perf_counter()
    dataset = load_dataset(path, ["output=answer"], input_columns=["question"])
    seconds = time.perf_counter() - started
    assert len(dataset.cases) == int(count)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak_mib = peak / (2**20 if sys.platform == "darwin" else 2**10)
    print(f"| {''.join(Path(path).suffixes)} | {int(count):,} | {seconds:.2f} | {peak_mib:.0f} |")


def main(counts):
    print("| format | rows | seconds | peak MiB |\n|---|--:|--:|--:|", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        for suffix in FORMATS:
            for count in counts:
                for step in ("write", "read"):
                    command = [sys.executable, __file__, step, f"{folder}/d{suffix}", count]
                    subprocess.run(command, check=True)


if __name__ == "__main__":
    steps = {"write": write, "read": read}
    if sys.argv[1:2] and sys.argv[1] in steps:
        steps[sys.argv[1]](*sys.argv[2:])
    else:
        main(sys.argv[1:] or ["10000", "100000"])
