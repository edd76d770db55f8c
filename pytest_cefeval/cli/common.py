"""What every command shares: its options, its project and store, and how it prints."""

import contextlib
import functools
import json
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pytest_cefeval.cli.cef_eval import accept_flags

if TYPE_CHECKING:
    from pytest_cefeval.agents.tasks import TaskRegistry
    from pytest_cefeval.config import Project
    from pytest_cefeval.reports.terminal import Line
    from pytest_cefeval.store.opening import OpenedStore, StoreOptions

_STYLES: dict[str | None, dict[str, Any]] = {
    None: {},
    "good": {"fg": "green"},
    "bad": {"fg": "red"},
    "warn": {"fg": "yellow"},
    "bold": {"bold": True},
}
_SHARED_OPTIONS = (
    click.option("--json", "as_json", is_flag=True, help="Print the result as JSON."),
    click.option("--store", metavar="STORE", help="A folder, s3://bucket/prefix, or cef."),
    click.option("--endpoint", metavar="URL", help="The S3 endpoint [$CEF_EVAL_ENDPOINT]."),
    click.option("--access-key", metavar="KEY", help="The S3 access key [$CEF_EVAL_KEY]."),
    click.option("--secret", metavar="SECRET", help="The S3 secret [$CEF_EVAL_SECRET]."),
)
workflow_option = click.option("--workflow", metavar="ID", help="Needed if there are several.")
dir_option = click.option(
    "--dir", "folder", type=click.Path(path_type=Path), help="The folder that holds the datasets."
)
_MAPPING_OPTIONS = {
    "expect_columns": ("expect", "[FIELD=]COLUMN", "A column that is expected. Repeatable."),
    "input_columns": ("input", "[FIELD=]COLUMN", "Only this column is input. Repeatable."),
    "column_names": ("columns", "A,B,C", "The columns of a table that has no header."),
}


def mapping_options(function: Callable[..., None]) -> Callable[..., None]:
    """The options that say what a file's columns are, as the one argument `mapping`."""

    @functools.wraps(function)
    def gather(*args: Any, **options: Any) -> None:
        mapping = {key: options.pop(key) for key in _MAPPING_OPTIONS}
        function(*args, mapping=mapping, **options)

    for key, (name, metavar, help) in reversed(_MAPPING_OPTIONS.items()):
        names = (f"--{name}", f"--cef-{name}", key)
        click.option(*names, multiple=True, metavar=metavar, help=help)(gather)
    return gather


@dataclass
class Invocation:
    as_json: bool
    store_options: "StoreOptions"
    # Tasks given to `run_cli`, if any.
    tasks: "TaskRegistry | None"

    @functools.cached_property
    def project(self) -> "Project":
        from pytest_cefeval.config import Project

        return Project.find()

    @functools.cached_property
    def opened(self) -> "OpenedStore":
        from pytest_cefeval.store.opening import open_store

        return open_store(self.store_options, self.project.config.store, self.project.root)

    def output(self, data: Any, lines: "Iterable[str | Line]") -> None:
        """Print `data` under --json, else `lines`, which no stored text can break in two."""
        from pytest_cefeval.text import one_line

        if self.as_json:
            click.echo(json.dumps(data, indent=2))
            return
        for line in lines:
            text, tone = (line, None) if isinstance(line, str) else (line.text, line.tone)
            click.secho(one_line(text, sys.maxsize), **_STYLES[tone])

    @contextlib.contextmanager
    def running_project_code(self) -> Iterator[None]:
        """Under --json, what that code or its subprocesses print goes to stderr."""
        if not self.as_json:
            yield
            return
        stdout = os.dup(1)
        os.dup2(2, 1)
        try:
            yield
        finally:
            sys.stdout.flush()
            os.dup2(stdout, 1)
            os.close(stdout)

    def warn(self, message: str) -> None:
        from pytest_cefeval.text import printable

        click.secho(f"warning: {printable(message)}", err=True, fg="yellow")

    def progress(self, label: str) -> Callable[[int, int], None]:
        """A `(done, total)` callback that reports on stderr once the work proves to be long."""
        interactive = sys.stderr.isatty()
        due, shown = time.monotonic() + 1, False

        def report(done: int, total: int) -> None:
            nonlocal due, shown
            if time.monotonic() >= due or (shown and done == total):
                due, shown = time.monotonic() + (0.1 if interactive else 5), True
                start, ends_line = "\r" * interactive, done == total or not interactive
                click.echo(f"{start}{label}: {done:,}/{total:,}", err=True, nl=ends_line)

        return report


def command(
    name: str | None = None, **settings: Any
) -> Callable[[Callable[..., None]], click.Command]:
    """Like `click.command()`. The function's first parameter is the `Invocation`."""

    def decorate(function: Callable[..., None]) -> click.Command:
        @functools.wraps(function)
        def invoke(as_json: bool, store: str | None, **options: Any) -> None:
            from pytest_cefeval.store.opening import StoreOptions

            s3_options = {key: options.pop(key) for key in ("endpoint", "access_key", "secret")}
            tasks = click.get_current_context().obj
            function(Invocation(as_json, StoreOptions(store, **s3_options), tasks), **options)

        made: click.Command = click.command(name, **settings)(invoke)
        for option in _SHARED_OPTIONS:
            option(made)
        accept_flags(made)
        return made

    return decorate
