"""`cefeval view`."""

import contextlib

import click

from pytest_cefeval.cli.common import Invocation, command


@command()
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, help="Listen here, not on any free port."
)
def view(call: Invocation, port: int) -> None:
    """Browse the store's experiments in a web browser.

    It only reads the store, and answers only this machine. Ctrl-C stops it.
    """
    from pytest_cefeval.viewer.server import Viewer

    location = call.opened.location
    with Viewer(call.opened, port) as viewer, contextlib.suppress(KeyboardInterrupt):
        lines = [f"{viewer.url} shows {location}", "Ctrl-C stops it"]
        call.output({"url": viewer.url, "store": location}, lines)
        viewer.serve_forever()
