"""The front end as one HTML file: with a view model inside, or empty for `cefeval view`."""

import base64
import hashlib
import html
import string
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pytest_cefeval.analysis.comparison import Comparison
from pytest_cefeval.analysis.ranking import Leaderboard
from pytest_cefeval.analysis.runs import natural, outcome
from pytest_cefeval.reports.html import model
from pytest_cefeval.reports.html.details import MOST_BYTES, MOST_RUNS, held_details
from pytest_cefeval.reports.html.runs import Placed, RunList, script_json
from pytest_cefeval.results.records import Results
from pytest_cefeval.store.protocol import EvalStore
from pytest_cefeval.text import printable

_WEB = Path(__file__).parent / "web"
# They share one scope, in this order, so that a page is one file with no build step.
_SCRIPTS = (
    *("dom", "address", "cards", "runs", "list", "values", "conversation", "case"),
    *("overview", "store", "sources", "app"),
)
_ELSEWHERE = (
    f"This file holds the traces of up to {MOST_RUNS} runs that regressed or did not pass, in "
    f"{MOST_BYTES // 10**6} MB. This run's trace and whole record are in the store, and "
    "`cefeval view` shows them."
)
_SEARCHED = "Of a long output this file may hold only the start. `cefeval view` searches all of it."


def experiment_page(
    results: Results,
    baseline: Results | None,
    comparison: Comparison | None,
    store: EvalStore | None = None,
) -> bytes:
    """One experiment. With `store`, the page holds the traces of misses and regressions."""
    return _single_file(model.one_experiment(results, baseline, comparison), store)


def comparison_page(
    series: Sequence[Results], comparison: Comparison, store: EvalStore | None = None
) -> bytes:
    """Two experiments, or a trend of more, oldest first."""
    return _single_file(model.history(series, comparison), store)


def leaderboard_page(
    experiments: Sequence[Results], board: Leaderboard, store: EvalStore | None = None
) -> bytes:
    """Variants or other rivals."""
    return _single_file(model.rivals(experiments, board), store)


def served_page() -> bytes:
    """The front end alone, which asks its server for each view model."""
    return _html("cefeval", "This page needs JavaScript.", b"", connect="'self'")


def _single_file(page: model.Page, store: EvalStore | None) -> bytes:
    data = page.to_json(served=False)
    data["details"] = held_details(store, _wanted(page.runs)) if store and page.runs else {}
    data |= {"elsewhere": _ELSEWHERE, "searchNote": _SEARCHED}
    return _html(page.tab_title, _plain(data), script_json(data), connect="'none'")


def _wanted(runs: RunList) -> dict[int, Placed]:
    """By row: regressions, then misses, then unscored runs, each with the run shown beside it."""
    listed = {id(each.results) for each in runs.shown if each.listed}
    references = {id(each.results) for each in runs.shown if each.is_reference}
    beside = {
        (run.case_id, run.repeat): row
        for row, (results, run) in enumerate(runs.placed)
        if id(results) in references
    }
    ranked = []
    for row, (results, run) in enumerate(runs.placed):
        is_regressed = runs.has(run, "change", "regressed")
        if id(results) in listed and (is_regressed or outcome(run) is not True):
            ranked.append((not is_regressed, outcome(run) is not False, natural(run.case_id), row))
    rows = []
    for *_, row in sorted(ranked)[:MOST_RUNS]:
        run = runs.placed[row].run
        rows += [row, beside.get((run.case_id, run.repeat), row)]
    return {row: runs.placed[row] for row in rows}


def _plain(data: dict[str, Any]) -> str:
    """What is left where scripts may not run, as under Jenkins's default policy."""
    verdict = data["verdict"]
    lines = [
        data["title"],
        "",
        verdict["title"],
        *verdict["sentences"],
        *(alert["text"] for alert in data["alerts"]),
        "",
        *(f"{fact['label']}: {fact['value']}  {fact['detail']}" for fact in data["facts"]),
        "",
        "The rest of this page needs JavaScript. If it is blocked here, download the file.",
    ]
    return "\n".join(lines)


def _html(title: str, plain: str, data: bytes, *, connect: str) -> bytes:
    def read(name: str) -> str:
        return (_WEB / name).read_text("utf-8")

    script = '"use strict";\n' + "\n".join(read(f"{name}.js") for name in _SCRIPTS)
    values = {
        "title": html.escape(printable(title)),
        "plain": html.escape(printable(plain)),
        "style": read("style.css"),
        "script": script,
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        "connect": connect,
    }
    halves = read("page.html").split("$model")
    return data.join(string.Template(half).substitute(values).encode() for half in halves)
