"""Our time per suite cell, with an agent that takes none.

    python benchmarks/cells.py script --cells 40 400       # beside a plain script
    python benchmarks/cells.py sandbox --cells 150         # with and without the sandbox
    python benchmarks/cells.py commands --cells 40 400     # by pytest, xdist and cefeval
    python benchmarks/cells.py repository --cells 20       # repo-tests, on 5,000 commits

The first three use the example's git-commit fixtures and grader. The plain script replays each
cell's history with a single `git am` and keeps one row of results. It keeps no output, log or diff,
and does not look for stray processes. All is timed as whole processes; "each further cell" leaves
out what the smallest run takes.
"""

import argparse
import json
import os
import random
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
COMMANDS = {
    "pytest": ["-m", "pytest", "-q", "--cef-suite", "bench.toml"],
    "pytest -n 2": ["-m", "pytest", "-q", "--cef-suite", "bench.toml", "-n", "2"],
    "cefeval eval": ["-m", "pytest_cefeval", "eval", "--suite", "bench.toml"],
}
ROWS = ".cefeval/**/results.jsonl"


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


def make_project(folder, cells, sandbox=True):
    shutil.copytree(EXAMPLE / "tasks", folder / "tasks")
    (folder / "pyproject.toml").write_text(
        '[tool.cefeval]\ntasks = ["tasks.git_commit:GitCommitTask"]\n'
        f"[tool.cefeval.agents.instant]\ncommand = {json.dumps(AGENT)}\n"
        f"sandbox = {json.dumps(sandbox)}\n"
    )
    (folder / "bench.toml").write_text(
        'task = "git-commit"\nagent = "instant"\nmodels = ["p/m"]\nthinking = ["low"]\n'
        f"fixtures = {json.dumps(FIXTURES)}\nreps = {cells // len(FIXTURES)}\n[weights]\n"
        + "".join(f"{name} = {weight}\n" for name, weight in WEIGHTS.items())
    )


def timed(command, cells, make=make_project, results=ROWS, **options):
    """Seconds and rows, in a new project with a HOME of its own."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        make(folder, cells, **options)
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
    assert all(row["composite"] > 0 for row in rows) or make is make_project
    assert all(row.get("status", "ok") == "ok" for row in rows)
    return elapsed, rows


def overheads_s(cells, rounds):
    """Ours and the plain script's seconds beyond the agent's: medians of alternating runs."""
    ours, plain = [], []
    for _ in range(rounds):
        ours.append(timed(COMMANDS["pytest"], cells))
        plain.append(timed([__file__, "--plain", str(cells)], cells, results="plain.jsonl"))
        assert scores(ours[-1][1]) == scores(plain[-1][1])
    return [
        statistics.median(took - sum(row["wallS"] for row in rows) for took, rows in side)
        for side in (ours, plain)
    ]


def scores(rows):
    return sorted((row["fixture"], round(row["composite"], 6)) for row in rows)


def beside_a_script(sizes, rounds):
    fewest = len(FIXTURES)
    floor = overheads_s(fewest, rounds)
    print(f"{'cells':>5}  {'ms per cell':18} {'ours':>6} {'plain':>6}  ratio (target {TARGET})")
    for cells in sizes:
        whole = overheads_s(cells, rounds)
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


def with_and_without_sandbox(sizes, rounds):
    """Also in processor time, which a busy machine disturbs less."""

    def seconds(cells, is_on):
        before = sum(os.times()[2:4])
        wall_s, _ = timed(COMMANDS["pytest"], cells, sandbox=is_on)
        return {"wall": wall_s, "processor": sum(os.times()[2:4]) - before}

    for cells in sizes:
        pairs = [[seconds(cells, is_on) for is_on in (True, False)] for _ in range(rounds)]
        for clock in pairs[0][0]:
            on, off = (
                statistics.median(each[clock] for each in side) / cells * 1000
                for side in zip(*pairs, strict=True)
            )
            print(f"{cells} cells, {clock} ms each: {on:.1f} on, {off:.1f} off: {on - off:+.1f}")


def by_each_command(sizes, rounds):
    for cells in sizes:
        for name, command in COMMANDS.items():
            took = statistics.median(timed(command, cells)[0] for _ in range(rounds))
            print(f"{cells:5} cells  {name:13} {took:6.2f} s  {took / cells * 1000:6.1f} ms each")


def make_repository(repo, commits=5_000, files=2_000):
    """Files of 4 kB, three of which change in each commit."""
    rng, stream = random.Random(0), []
    words = [rng.randbytes(4).hex() for _ in range(500)]
    for number in range(commits):
        stream.append(f"commit refs/heads/main\ncommitter A <a@b> {number} +0000\ndata 1\nx\n")
        for file in rng.sample(range(files), 3) if number else range(files):
            text = " ".join(random.Random(file).choices(words, k=450)) + f"\n{number}\n"
            stream.append(f"M 644 inline d{file // 20}/f{file}\ndata {len(text)}\n{text}")
    subprocess.run(["git", "init", "-q", "--bare", repo], check=True)
    git = ["git", "-C", repo]
    subprocess.run([*git, "fast-import", "--quiet"], input="".join(stream).encode(), check=True)
    subprocess.run([*git, "repack", "-adfq"], check=True)


def make_benchmark(folder, cells, repo, instances):
    """Its test runner takes no time either."""
    (folder / "pyproject.toml").write_text(
        '[tool.cefeval.agents.instant]\ncommand = ["sh", "-c", "echo > d0/f0"]\n'
    )
    shared = {
        "repo": str(repo),
        "problem_statement": "Empty it.",
        "FAIL_TO_PASS": ["t"],
        "test": """[ "$(cat d0/f0)" ] || echo '<testcase name="t"/>' > {junit}""",
    }
    lines = (
        json.dumps({"instance_id": f"i{number}", "base_commit": f"main~{number}", **shared})
        for number in range(instances)
    )
    (folder / "bugs.jsonl").write_text("\n".join(lines))
    (folder / "bench.toml").write_text(
        'task = "repo-tests"\ninstances = "bugs.jsonl"\nagent = "instant"\nmodels = ["p/m"]\n'
        f"reps = {cells // instances}\n"
    )


def on_a_large_repository(sizes, rounds):
    with tempfile.TemporaryDirectory() as repo:
        make_repository(repo)

        def median_s(cells, instances):
            options = {"make": make_benchmark, "repo": repo, "instances": instances}
            runs = (timed(COMMANDS["pytest"], cells, **options) for _ in range(rounds))
            return statistics.median(took for took, _ in runs)

        floor = median_s(1, 1)
        print(f"5,000 commits of 2,000 files. One cell, as a whole process: {floor:.2f} s")
        for cells in sizes:
            for label, instances in (("of the same instance", 1), ("of a new instance", cells)):
                each = (median_s(cells, instances) - floor) / (cells - 1)
                print(f"{cells:5} cells  each further cell {label}: {each:.2f} s")


MEASURES = {
    "script": beside_a_script,
    "sandbox": with_and_without_sandbox,
    "commands": by_each_command,
    "repository": on_a_large_repository,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("measure", nargs="?", choices=MEASURES, default="script")
    parser.add_argument("--cells", type=int, nargs="+", default=[40], help="rounded up to threes")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--plain", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.plain:
        return plain_script(options.plain)
    sizes = [max(2, -(-asked // len(FIXTURES))) * len(FIXTURES) for asked in options.cells]
    MEASURES[options.measure](sizes, options.rounds)


if __name__ == "__main__":
    main()
