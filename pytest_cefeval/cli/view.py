"""`cefeval view`."""

from pytest_cefeval.cli.common import Invocation, command


@command()
def view(invocation: Invocation) -> None:
    """Browse the store's experiments."""
    raise NotImplementedError
