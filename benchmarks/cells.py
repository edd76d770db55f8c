"""Our time per suite cell, beyond the agent's own, beside that of a plain script.

    python benchmarks/cells.py --cells 40 400

Both sides run the same instant agent on the example's git-commit fixtures, one cell at a time, and
use the same grader. The plain script replays each cell's history with a single `git am` and keeps
one row of results. It keeps no output, log or diff, and does not look for stray processes.
Both are timed as whole processes; "each further cell" leaves out what a 3-cell run takes.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EXAMPLE = Path(__file__).parents[1] / "example_project"
FIXTURES = ["csv-export", "rounding-and-logo", "rename-and-ci"]
AGENT = ["sh", "-c", "git add -A && git commit -qm 'feat: everything'"]
WEIGHTS = {"countMatch": 0.5, "groupingScore": 0.5}
TARGET = 0.5


def plain_script(cells):
    sys.path.insert(0, ".")
    from tasks.git_commit import GitCommitTask

    from pytest_cefeval import PreparedRun

    task = GitCommitTask()
    fixtures = {fixture.id: fixture for fixture in task.fixtures()}
    for number in range(cells):
        fixture = fixtures[FIXTURES[number % len(FIXTURES)]]
        with tempfile.TemporaryDirectory() as repo:

            def git(*args, repo=repo):
                return subprocess.run(["git", *args], cwd=repo, check=True, capture_output=True)

            git("init", "-q", "-b", "main")
            git("config", "user.name", "Eval")
            git("config", "user.email", "eval@example.invalid")
            git("am", "--empty=keep", *sorted(fixture.dir.glob("history/*.patch")))
            git("apply", fixture.dir / "dirty.patch")
            base = git("rev-parse", "HEAD").stdout.decode().strip()
            started = time.perf_counter()
            subprocess.run(AGENT, cwd=repo, check=True, capture_output=True)
            wall_s = time.perf_counter() - started
            metrics = task.grade(fixture, PreparedRun(Path(repo), base))
        row = {
            "fixture": fixture.id,
            "wallS": wall_s,
            "composite": task.composite(metrics, WEIGHTS),
        }
        with open("plain.jsonl", "a") as results:
            print(json.dumps(row), file=results)


def make_project(folder, cells):
    shutil.copytree(EXAMPLE / "tasks", folder / "tasks")
    (folder / "pyproject.toml").write_text(
        '[tool.cefeval]\ntasks = ["tasks.git_commit:GitCommitTask"]\n'
        f"[tool.cefeval.agents.instant]\ncommand = {json.dumps(AGENT)}\n"
    )
    (folder / "bench.toml").write_text(
        'task = "git-commit"\nagent = "instant"\nmodels = ["p/m"]\nthinking = ["low"]\n'
        f"fixtures = {json.dumps(FIXTURES)}\nreps = {cells // len(FIXTURES)}\n[weights]\n"
        + "".join(f"{name} = {weight}\n" for name, weight in WEIGHTS.items())
    )


def overhead_s(side, cells):
    """Seconds beyond the agent's, and the scores, by which the two sides are checked."""
    command, results = {
        "ours": (["-m", "pytest", "-q", "--cef-suite", "bench.toml"], ".cefeval/**/results.jsonl"),
        "plain": ([__file__, "--plain", str(cells)], "plain.jsonl"),
    }[side]
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        make_project(folder, cells)
        # Only the plugins that come with ours.
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": temporary,
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTEST_PLUGINS": "pytest_cefeval.plugin,xdist.plugin",
        }
        started = time.perf_counter()
        subprocess.run(
            [sys.executable, *command], cwd=folder, env=environment, check=True, capture_output=True
        )
        elapsed = time.perf_counter() - started
        [path] = folder.glob(results)
        rows = [json.loads(line) for line in path.read_text().splitlines()]
    assert len(rows) == cells
    scores = sorted((row["fixture"], round(row["composite"], 6)) for row in rows)
    return elapsed - sum(row["wallS"] for row in rows), scores


def measure(cells, rounds):
    """Medians of alternating runs."""
    times = {"ours": [], "plain": []}
    for _ in range(rounds):
        (ours, our_scores), (plain, plain_scores) = (overhead_s(side, cells) for side in times)
        assert our_scores == plain_scores
        times["ours"].append(ours)
        times["plain"].append(plain)
    return [statistics.median(each) for each in times.values()]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cells", type=int, nargs="+", default=[40], help="rounded up to threes")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--plain", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.plain:
        return plain_script(options.plain)
    fewest = len(FIXTURES)
    floor = measure(fewest, options.rounds)
    print(f"{'cells':>5}  {'ms per cell':18} {'ours':>6} {'plain':>6}  ratio (target {TARGET})")
    for asked in options.cells:
        cells = max(2, -(-asked // fewest)) * fewest
        whole = measure(cells, options.rounds)
        further = [
            (each - least) / (cells - fewest) for each, least in zip(whole, floor, strict=True)
        ]
        for label, (ours, plain) in (
            ("whole process", [each / cells for each in whole]),
            ("each further cell", further),
        ):
            print(
                f"{cells:5}  {label:18} {ours * 1000:6.1f} {plain * 1000:6.1f}  {ours / plain:.2f}"
            )


if __name__ == "__main__":
    main()
