"""The flags and JSON keys of the platform's `cef eval`, so that scripts written for it run."""

import dataclasses
import os
from typing import TYPE_CHECKING, Any

import click

from pytest_cefeval.errors import CefError, InputError

if TYPE_CHECKING:
    from pytest_cefeval.store.opening import OpenedStore

# Flag -> the variable that it sets. Workers inherit those, and no resume command repeats them.
_CREDENTIALS = {
    "as-pubkey": "CEF_AS_PUBKEY",
    "bucket": "CEF_EVAL_BUCKET",
    "keystore": "CEF_KEYSTORE",
    "password": "CEF_KEYSTORE_PASSWORD",
    "secret-phrase": "CEF_SECRET_PHRASE",
}
_ORCHESTRATORS = ("env", "access-token", "vault", "scope")


def accept_flags(command: click.Command) -> None:
    """Add the flags that every `cef eval` command takes, unless the command has its own."""
    own = {name for parameter in command.params for name in parameter.opts}
    for names, callback in ((_CREDENTIALS, _set_variable), (_ORCHESTRATORS, _refuse)):
        command.params += [
            click.Option([f"--{name}"], hidden=True, expose_value=False, callback=callback)
            for name in names
            if f"--{name}" not in own
        ]


def _set_variable(context: click.Context, option: click.Parameter, value: str | None) -> None:
    if not value:
        return
    flag = option.opts[0].removeprefix("--")
    os.environ[_CREDENTIALS[flag]] = value
    # A flag comes before whatever the environment would choose in its place.
    if flag in ("as-pubkey", "bucket"):
        os.environ["CEF_EVAL_STORE"] = "cef"
    if flag == "secret-phrase":
        os.environ.pop("CEF_KEYSTORE", None)


def _refuse(context: click.Context, option: click.Parameter, value: str | None) -> None:
    if value is not None:
        raise InputError(
            f"{option.opts[0]} is for the CEF orchestrator, which this tool does not call. Leave "
            "it out, and start your workflow from a target of your own: a WorkflowTarget with "
            "start, wait_for_end and metrics (see docs/cef-eval.md)"
        )


def require_experiment(opened: "OpenedStore", name: str) -> None:
    """For `--resume`: a mistyped id must not start a new experiment, and pay for it."""
    from pytest_cefeval.names import suggestion
    from pytest_cefeval.results.repository import LATEST, experiment_ids
    from pytest_cefeval.store.protocol import children

    store = opened.store
    scopes = [f"workflows/{workflow}" for workflow in children(store, "workflows")]
    known = [each for scope in scopes for each in experiment_ids(store, scope)]
    if name != LATEST and not any(f"{each}.".startswith(f"{name}.") for each in known):
        raise InputError(
            f"no experiment {name!r} to resume in {opened.location}{suggestion(name, known)}"
        )


def run_keys(opened: "OpenedStore", results: dict[str, Any]) -> dict[str, Any]:
    """`experiment`, `result` and `comparison`, for the first experiment of a run's JSON."""
    from pydantic.alias_generators import to_camel

    from pytest_cefeval.commands.baselines import cases_of
    from pytest_cefeval.results.records import Experiment
    from pytest_cefeval.scoring.result_fields import check_result_compatibility

    if not results.get("experiments"):
        return {}
    keys = {"experiment": results["experiments"][0], "result": None}
    meta = Experiment.model_validate(keys["experiment"])
    for comparison in results.get("comparisons", ()):
        if comparison["candidateId"] == meta.id:
            keys["comparison"] = comparison
    try:
        cases = cases_of(opened, meta).values() if meta.result_fields else ()
    except CefError:  # The run is paid for, and worth printing without its check.
        return keys
    check = dataclasses.asdict(check_result_compatibility(meta.result_fields, cases))
    return keys | {"result": {to_camel(key): value for key, value in check.items()}}
