"""The files that a suite's cell leaves in the store, and the patches among them."""

from collections.abc import Iterable, Iterator

from pytest_cefeval.errors import InputError
from pytest_cefeval.results.keys import RunId, experiment_prefix
from pytest_cefeval.results.records import Experiment, RunRecord
from pytest_cefeval.store.protocol import EvalStore

# Everything that the agent changed, new files included.
DIFF = "git-diff.patch"
# The commands that grading ran, and what they printed.
GRADER_OUTPUT = "grader.txt"
# The traceback of a fault.
FAULT = "fault.txt"
# What it takes to grade the cell again. It is not meant to be read by people.
WORK = "work.json"


def attempt_folder(run_id: RunId, attempt: int) -> str:
    """Below `artifacts/`. A cell that runs again keeps both runs' files, and keeps them apart."""
    return f"{run_id.case_id}__r{run_id.repeat}/a{attempt}/"


def artifact_folder(record: RunRecord) -> str:
    """The folder of the attempt in which the agent ran, which grading again does not change."""
    named = record.output.get("artifacts") if isinstance(record.output, dict) else None
    if isinstance(named, str):
        return named
    return attempt_folder(RunId(record.case_id, record.repeat), record.attempt)


def artifact_keys(store: EvalStore, meta: Experiment, record: RunRecord) -> dict[str, str]:
    """The store key of each of a cell's files, by name. A dataset's run has none."""
    if record.cell is None:
        return {}
    prefix = _prefix(meta, record)
    return {key.removeprefix(prefix): key for key in store.list(prefix)}


def _prefix(meta: Experiment, record: RunRecord) -> str:
    return f"{experiment_prefix(meta)}artifacts/{artifact_folder(record)}"


def predictions(
    store: EvalStore, meta: Experiment, runs: Iterable[RunRecord]
) -> Iterator[dict[str, str]]:
    """One line for each cell, as SWE-bench's harness reads them. No diff gives an empty patch.

    The harness takes one patch for each instance and name, so later repeats get names of their own.
    """
    if meta.kind != "suite":
        raise InputError(f"{meta.id} ran a dataset, and only a suite's cells have patches")
    for record in runs:
        if row := record.cell:
            name = str(row.get("contestant") or f"{row['model']} ({row['thinking']})")
            patch = store.get(_prefix(meta, record) + DIFF) or b""
            yield {
                "instance_id": str(row["fixture"]),
                "model_name_or_path": name if record.repeat == 1 else f"{name}.r{record.repeat}",
                "model_patch": patch.decode(errors="replace"),
            }
