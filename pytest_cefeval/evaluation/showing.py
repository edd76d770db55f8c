"""Stored results in the shapes that commands print."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from pydantic.alias_generators import to_camel

from pytest_cefeval.errors import InputError
from pytest_cefeval.evaluation.publishing import Published
from pytest_cefeval.experiments.catalog import decode_run
from pytest_cefeval.experiments.comparison import Comparison
from pytest_cefeval.experiments.keys import experiment_prefix
from pytest_cefeval.experiments.leaderboard import leaderboard
from pytest_cefeval.experiments.outcomes import outcome
from pytest_cefeval.experiments.records import Experiment
from pytest_cefeval.experiments.results import Results
from pytest_cefeval.experiments.trend import compare_series
from pytest_cefeval.names import suggestion
from pytest_cefeval.reports.html.pages import comparison_page, experiment_page
from pytest_cefeval.reports.markdown import render_markdown
from pytest_cefeval.store.protocol import EvalStore


def overview(results: Results, comparison: Comparison | None) -> dict[str, Any]:
    """The meta, with what a summary leaves out beside it."""
    missed = (run for run in results.runs if outcome(run) is False)
    data = results.meta.model_dump(mode="json") | {
        "missed": [{"caseId": run.case_id, "repeat": run.repeat} for run in missed],
        "unreadable": results.unreadable,
        "comparison": comparison and comparison.to_json(),
    }
    if results.is_suite:
        standings = map(asdict, leaderboard(results.runs))
        data["leaderboard"] = [{to_camel(k): v for k, v in each.items()} for each in standings]
    return data


def whole_runs(store: EvalStore, meta: Experiment, case_id: str) -> list[Any]:
    """Every repeat's record, as it is stored."""
    folder = experiment_prefix(meta) + "runs/"
    owners = {key: key.removeprefix(folder).rsplit(".", 2)[0] for key in store.list(folder)}
    stored = {key: store.get(key) or b"" for key, owner in owners.items() if owner == case_id}
    if not stored:
        hint = suggestion(case_id, owners.values())
        raise InputError(f"{meta.id} has no run of {case_id!r}{hint}")
    in_order = sorted(stored, key=lambda key: decode_run(key, stored[key]).repeat)
    return [json.loads(stored[key]) for key in in_order]


def compared(series: Sequence[Results], *, with_page: bool) -> Published:
    """The last experiment with its comparison, if there are several, and their reports."""
    results = series[-1]
    comparison = compare_series(series) if len(series) > 1 else None
    files = {"report.md": render_markdown(results, comparison)}
    if with_page and comparison:
        files["report.html"] = comparison_page(series, comparison)
    elif with_page:
        files["report.html"] = experiment_page(results, None, None)
    return Published(results, comparison, files)
