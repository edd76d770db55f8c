"""`cefeval mine` and `cefeval verify`, which `commands` in pyproject.toml adds."""

import sys
from pathlib import Path

import click

from pytest_cefeval import InputError, load_fixtures
from pytest_cefeval.cli.common import command
from pytest_cefeval.names import name_problem, suggestion
from tasks.git_commit import FIXTURES
from tasks.git_commit.mining import fixture_problems, mine_fixture

folder_option = click.option(
    "--dir", "folder", type=click.Path(path_type=Path), default=FIXTURES, help="Holds the fixtures."
)


@command()
@click.argument("repo", type=click.Path(exists=True, file_okay=False))
@click.argument("revisions", metavar="BASE..TIP")
@click.option("--id", "fixture_id", required=True, help="The new fixture's name.")
@click.option("--description", default="")
@click.option("--history", type=click.IntRange(1), default=20, help="Commits to keep up to BASE.")
@folder_option
def mine(invocation, repo, revisions, fixture_id, description, history, folder):
    """Make a git-commit fixture from a range of commits."""
    if problem := name_problem("fixture id", fixture_id):
        raise InputError(problem)
    made = folder / fixture_id
    groups = mine_fixture(repo, revisions, made, history, description)
    lines = [f"  {group.subject} ({len(group.paths)} paths)" for group in groups]
    invocation.output({"dir": str(made), "groups": len(groups)}, [f"Wrote {made}:", *lines])


@command()
@click.argument("ids", nargs=-1)
@folder_option
def verify(invocation, ids, folder):
    """Check that git-commit fixtures can get full marks."""
    fixtures = {fixture.id: fixture for fixture in load_fixtures(folder)}
    if unknown := [name for name in ids if name not in fixtures]:
        raise InputError(f"no fixture {name!r}{suggestion(name, fixtures)}" for name in unknown)
    found = {name: fixture_problems(fixtures[name]) for name in ids or fixtures}
    lines = [f"{name}: {line}" for name, problems in found.items() for line in problems or ["ok"]]
    invocation.output({"problems": found}, lines)
    sys.exit(1 if any(found.values()) else 0)
