"""`instances`, `estimate` and `scan`: what to do before a suite is paid for."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pytest_cefeval.cli.common import Invocation, command
from pytest_cefeval.errors import InputError

if TYPE_CHECKING:
    from pytest_cefeval.agents.estimate import Estimate, ProviderEstimate
    from pytest_cefeval.reports.terminal import Line


@command()
@click.option("--suite", required=True, metavar="NAME", help="A suite's name or path.")
@click.option("--profile-from", metavar="ID", help="Take tokens and times from this experiment.")
@click.option("--repeats", type=click.IntRange(1), help="In place of the suite's reps.")
@click.option("--jobs", type=click.IntRange(1), help="Providers that run at once.")
def estimate(
    invocation: Invocation,
    suite: str,
    profile_from: str | None,
    repeats: int | None,
    jobs: int | None,
) -> None:
    """Estimate a suite's runs, dollars and wall time."""
    from pytest_cefeval.agents.estimate import (
        ASSUMED_TOKENS,
        ASSUMED_WALL_S,
        estimate_suite,
        usable_runs,
    )
    from pytest_cefeval.agents.suite_eval import load_suite_eval
    from pytest_cefeval.results.repository import find_experiment, read_results

    with invocation.running_project_code():
        eval = load_suite_eval(invocation.project, suite, repeats=repeats, tasks=invocation.tasks)
        eval.rehearse()
    earlier = []
    basis = (
        f"A guess of {sum(ASSUMED_TOKENS):,} tokens and {ASSUMED_WALL_S:g} s a run; "
        "--profile-from takes them from an earlier experiment."
    )
    if profile_from is not None:
        store = invocation.opened.store
        meta = find_experiment(
            store, profile_from, eval.scope if profile_from == "latest" else None
        )
        if not (earlier := usable_runs(read_results(store, meta).runs)):
            raise InputError(f"{meta.id} has no finished agent run to take a profile from")
        profile_from, basis = meta.id, f"Based on {len(earlier):,} runs of {meta.id}."
    estimated = estimate_suite(eval.suite, eval.repeats, jobs, earlier)
    providers = [{"provider": each.provider, **_figures(each)} for each in estimated.providers]
    data = {"suite": eval.name, "profileFrom": profile_from, **_figures(estimated.total)}
    invocation.output({**data, "providers": providers}, [*_table(estimated), basis])


def _figures(sums: "ProviderEstimate") -> dict[str, Any]:
    return {
        "runs": sums.runs,
        "costUsd": None if sums.cost is None else round(sums.cost, 6),
        "wallS": round(sums.wall_s, 1),
        "unpricedModels": sums.unpriced_models,
    }


def _table(estimated: "Estimate") -> "list[Line]":
    from datetime import timedelta

    from pytest_cefeval.reports.figures import money
    from pytest_cefeval.reports.tables import Cell, Table
    from pytest_cefeval.reports.terminal import table_lines

    rows = []
    for each in (*estimated.providers, estimated.total):
        cost = [] if each.cost is None else [money(each.cost)]
        shown = " + ".join(cost + ["unpriced"] * bool(each.unpriced_models))
        wall = str(timedelta(seconds=round(each.wall_s)))
        rows.append([*map(Cell, (each.provider, f"{each.runs:,}", wall, shown))])
    unpriced = ", ".join(estimated.total.unpriced_models)
    note = unpriced and f"No price is known for {unpriced}."
    return table_lines(Table("Estimate", ["provider", "runs", "wall time", "cost"], rows, 1, note))


@command()
@click.argument("paths", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option("--task", metavar="NAME", help="Only this task's fixtures.")
def scan(invocation: Invocation, paths: tuple[Path, ...], task: str | None) -> None:
    """Look for secrets in fixtures, or in PATHS."""
    from dataclasses import asdict

    from pytest_cefeval.agents.scan import files_to_scan, scan_file
    from pytest_cefeval.redaction import SecretFinder

    with invocation.running_project_code():
        files = files_to_scan(invocation.project, invocation.tasks, paths, task)
    secrets, progress = SecretFinder(os.environ), invocation.progress("files")
    findings = []
    for done, file in enumerate(files, 1):
        findings += scan_file(file, secrets)
        progress(done, len(files))
    lines = [f"{each.file}:{each.line}: {each.kind}: {each.masked}" for each in findings]
    lines.append(f"Files scanned: {len(files):,}. Possible secrets: {len(findings):,}.")
    invocation.output({"files": len(files), "findings": list(map(asdict, findings))}, lines)
    sys.exit(1 if findings else 0)


@command()
@click.argument("repo")
@click.argument("commits", metavar="COMMIT...", nargs=-1, required=True)
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The JSON Lines file to add them to.",
)
@click.option("--setup", metavar="COMMAND", help="Installs what the tests need.")
@click.option("--test", metavar="COMMAND", help="Runs the tests, if pytest does not.")
def instances(
    invocation: Invocation,
    repo: str,
    commits: tuple[str, ...],
    output: Path,
    setup: str | None,
    test: str | None,
) -> None:
    """Turn fix commits, or ranges such as v1..v2, into instances for the repo-tests task."""
    from pytest_cefeval.agents.bundled.repo_tests.mining import Miner
    from pytest_cefeval.agents.repos import locate
    from pytest_cefeval.errors import CefError
    from pytest_cefeval.names import counted

    miner = Miner(invocation.project, locate(repo, Path.cwd()), output, setup, test)
    known, chosen = miner.known_ids(), miner.commits(commits)
    progress = invocation.progress("commits")
    made, kept, skipped, lines = [], [], {}, []
    for done, commit in enumerate(chosen, 1):
        if (name := miner.instance_id(commit)) in known:
            kept.append(name)
            lines.append(f"kept {name}")
        else:
            try:
                instance = miner.add(commit)
            except CefError as error:
                skipped[name] = str(error)
                invocation.warn(f"skipped {name}: {error}")
            else:
                made.append(name)
                fixed = counted(len(instance.fail_to_pass), "test")
                lines.append(f"wrote {name}: {fixed} to fix, {len(instance.pass_to_pass)} to keep")
        progress(done, len(chosen))
    if not (made or kept):
        raise InputError(f"{repo}: no commit gave an instance")
    if made:
        lines.append(
            f"Each problem_statement in {output} is a commit message. "
            "Rewrite those that give the fix away or say too little."
        )
    invocation.output({"written": made, "kept": kept, "skipped": skipped}, lines)
