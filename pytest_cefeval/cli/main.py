"""Dispatch and help, for our commands and for those that a project adds."""

import functools
import pkgutil
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import click

from pytest_cefeval.errors import CefError, InputError, StoreError
from pytest_cefeval.garbage import seldom_collected

if TYPE_CHECKING:
    from pytest_cefeval.agents.tasks import TaskRegistry

# Help section -> command -> `module:attribute` below this package.
COMMANDS = {
    "Start": {"init": "start:init", "validate": "start:validate"},
    "Datasets": {
        "datasets": "datasets:datasets",
        "create": "datasets:create",
        "pull": "datasets:pull",
        "push": "datasets:push",
        "versions": "datasets:versions",
        "import": "datasets:import_",
        "promote": "datasets:promote",
        "archive": "datasets:archive",
        "migrate": "datasets:migrate",
    },
    "Running": {
        "run": "running:run",
        "eval": "running:eval_",
        "estimate": "suites:estimate",
        "scan": "suites:scan",
        "instances": "suites:instances",
    },
    "Results": {
        "experiments": "results:experiments",
        "show": "results:show",
        "view": "view:view",
        "baseline": "results:baseline",
        "compare": "compare:compare",
        "report": "compare:report",
        "rescore": "running:rescore",
        "export": "results:export",
        "upload": "running:upload",
    },
}
_BUILT_IN = {name: place for section in COMMANDS.values() for name, place in section.items()}
USAGE_ERROR = 4


class Commands(click.Group):
    """Run evals, keep their datasets, and compare their results."""

    @functools.cached_property
    def added(self) -> dict[str, click.Command]:
        """Commands given to `run_cli`, and those that the project's config names."""
        from pytest_cefeval.config import Project

        project, added = Project.find(), dict(self.commands)
        for name in project.config.commands:
            command = project.load(name, project.place("commands"))
            if not isinstance(command, click.Command) or command.name in {*_BUILT_IN, *added}:
                raise InputError(
                    f"{project.place('commands')}: {name!r} must be a click command "
                    "with a name of its own"
                )
            added[str(command.name)] = command
        return added

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*_BUILT_IN, *self.added]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _BUILT_IN:
            return self.added.get(cmd_name)
        command: click.Command = pkgutil.resolve_name(f"{__package__}.{_BUILT_IN[cmd_name]}")
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, Any] = dict(COMMANDS)
        try:
            sections["This project"] = self.added
        except CefError as error:
            _complain(ctx.info_name or "", error)
        for title, names in sections.items():
            rows = [
                (name, command.get_short_help_str(formatter.width - 16))
                for name in names
                if (command := self.get_command(ctx, name))
            ]
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)


def _complain(program: str, error: Exception) -> None:
    from pytest_cefeval.text import printable

    click.echo(f"{program}: {printable(str(error))}", err=True)


def run_cli(
    args: Sequence[str] | None = None,
    *,
    name: str = "cefeval",
    tasks: "TaskRegistry | None" = None,
    commands: Sequence[click.Command] = (),
) -> NoReturn:
    """Be the `cefeval` command under another name, with further tasks and commands."""
    if taken := [command.name for command in commands if command.name in _BUILT_IN]:
        raise ValueError(f"{taken[0]!r} is a built-in command")
    group = Commands(name, commands=commands, help=Commands.__doc__)
    click.version_option(package_name="pytest-cefeval")(group)
    try:
        with seldom_collected():
            group.main(args, name, obj=tasks, help_option_names=["-h", "--help"])
    except (CefError, OSError) as error:
        _complain(name, error)
        sys.exit(USAGE_ERROR if isinstance(error, InputError | StoreError) else 1)


def main() -> NoReturn:
    run_cli()
