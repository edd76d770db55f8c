"""Experiments and runs as flat rows."""


def list_experiments() -> None:
    raise NotImplementedError


def load_runs() -> None:
    raise NotImplementedError
