"""The `cefeval` command."""

from pytest_cefeval.cli.main import main, run_cli

__all__ = ["main", "run_cli"]
