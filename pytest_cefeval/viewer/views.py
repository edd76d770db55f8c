"""The answers to the front end's questions. `of` in a query is an experiment's address."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from pytest_cefeval.analysis.comparison import compare_results, compare_series
from pytest_cefeval.analysis.ranking import are_rivals, rank, variant_name
from pytest_cefeval.cases import Case
from pytest_cefeval.commands.baselines import baseline_ids, cases_of
from pytest_cefeval.commands.publish import count_runs
from pytest_cefeval.errors import CefError, InputError
from pytest_cefeval.names import counted
from pytest_cefeval.redaction import redact_cases
from pytest_cefeval.reports import tables
from pytest_cefeval.reports.html import charts, model
from pytest_cefeval.reports.html.details import run_detail
from pytest_cefeval.reports.html.runs import Placed, address_of, distinct_words, may_be_cut
from pytest_cefeval.reports.wording import Line
from pytest_cefeval.results.keys import RunId, experiment_prefix, run_key, scope_of
from pytest_cefeval.results.records import Experiment, Results, RunRecord
from pytest_cefeval.results.repository import Unreadable, list_experiments, read_run
from pytest_cefeval.store.opening import OpenedStore
from pytest_cefeval.store.protocol import is_key, overlapped
from pytest_cefeval.text import one_line
from pytest_cefeval.viewer.library import Library

Query = Mapping[str, Sequence[str]]
# Of each dataset, the latest so many are plotted, and followed in a case's history.
_MOST_IN_A_HISTORY = 100
# A killed experiment stays "running" for good, so only the latest few are watched.
_MOST_WATCHED = 10
_MOST_ALERTS = 5
# Characters of any one value or file. A browser is slow to lay out more.
_ROOM = 1_000_000


def _one(query: Query, key: str) -> str:
    if len(values := query.get(key, ())) != 1:
        raise InputError(f"the address needs one `{key}`")
    return values[0]


def _series_of(meta: Experiment) -> str:
    return one_line(" ".join(filter(None, [meta.subject, variant_name(meta.params)])))


def _dataset_names(metas: Sequence[Experiment]) -> list[str]:
    """Each one's dataset, with its workflow where two workflows have a dataset of that name."""
    uses = Counter(name for _, name in {(scope_of(meta), meta.dataset) for meta in metas})
    return [meta.dataset + f" on {meta.workflow_id}" * (uses[meta.dataset] > 1) for meta in metas]


class Views:
    """One method for each question."""

    def __init__(self, opened: OpenedStore) -> None:
        self._opened = opened
        self._library = Library(opened)
        self._listed: tuple[list[Experiment], list[str]] | None = None

    def store(self, query: Query) -> dict[str, Any]:
        """Every experiment, newest first. `again` spares S3 all but the running ones."""
        metas, problems = self._list(again=query.get("again") == ["true"])
        baselines = baseline_ids(self._opened, metas, problems.append)
        # Here a note stands below the name, not in a column.
        unnoted = [meta.model_copy(update={"note": None}) for meta in metas]
        table = tables.experiments_table(unnoted, baselines)
        running = [meta for meta in metas if meta.status == "running"][-_MOST_WATCHED:]
        progress = {address_of(meta): self._progress(meta) for meta in running}
        datasets = _dataset_names(metas)
        by_dataset = defaultdict(list)
        for meta, name in zip(metas, datasets, strict=True):
            by_dataset[name].append(meta)
        alerts = [Line(one_line(problem, 400), "warn") for problem in problems[:_MOST_ALERTS]]
        if not metas:
            alerts.append(Line("There is no experiment here yet. Run one, or name a --store."))
        experiments = [
            {
                "of": address_of(meta),
                "dataset": name,
                "cells": [cell._asdict() for cell in row],
                "remarks": list(
                    filter(None, [one_line(meta.note or "", 300), progress.get(address_of(meta))])
                ),
            }
            for meta, name, row in zip(metas, datasets, table.rows, strict=True)
        ]
        return {
            "location": self._opened.location,
            "alerts": [line._asdict() for line in alerts],
            "headers": table.headers,
            "textColumns": table.text_columns,
            "experiments": experiments[::-1],
            "datasets": [
                {
                    "name": name,
                    "count": len(own),
                    "cards": charts.over_time(
                        own[-_MOST_IN_A_HISTORY:], _series_of, f" of {name}", numbered=False
                    ),
                }
                for name, own in sorted(
                    by_dataset.items(), key=lambda each: each[1][-1].created_at, reverse=True
                )
            ],
            # A folder is cheap enough to watch for experiments that have yet to start.
            "running": bool(running) or self._opened.is_local,
        }

    def _list(self, *, again: bool) -> tuple[list[Experiment], list[str]]:
        if again and self._listed and not self._opened.is_local:
            metas, problems = self._listed
            running = [at for at, meta in enumerate(metas) if meta.status == "running"]
            for at in running[-_MOST_WATCHED:]:
                metas[at] = self._library.meta(address_of(metas[at]))
        else:
            self._listed = metas, problems = list_experiments(self._opened.store)
        return metas, list(problems)

    def _progress(self, meta: Experiment) -> str:
        done = count_runs(self._opened.store, meta)
        planned = meta.planned_runs
        return f"{done:,} of {counted(planned, 'run')}" if planned else counted(done, "run")

    def _metas(self, query: Query) -> list[Experiment]:
        """Oldest first."""
        addresses = dict.fromkeys(query.get("of") or [_one(query, "of")])
        metas = overlapped(self._opened.store, self._library.meta, addresses)
        return sorted(metas, key=lambda meta: (meta.created_at, meta.id))

    def summary(self, query: Query) -> dict[str, Any]:
        """A first screen that reads no run."""
        *others, last = self._metas(query)
        if others:
            title = counted(len(others) + 1, "experiment")
            return model.Page(kind="comparison", title=title, name=last.id).to_json(served=True)
        if last.status == "running":  # Any summary is an earlier attempt's.
            last.summary = None
        return model.summary_page(last).to_json(served=True)

    def page(self, query: Query) -> dict[str, Any]:
        """One experiment; or several, as rivals or as a history; or one `case` through history."""
        metas = self._metas(query)
        if query.get("as") == ["case"]:
            page = model.case_history(self._case_history(metas[-1], _one(query, "case")))
        elif len(metas) == 1:
            results, baseline, warnings = self._library.with_baseline(metas[0])
            comparison = compare_results(baseline, results) if baseline else None
            page = model.one_experiment(results, baseline, comparison)
            page.alerts += [Line(one_line(warning, 400), "warn") for warning in warnings]
        else:
            series = [self._library.results(meta) for meta in metas]
            if query.get("as") == ["rivals"] or (len(series) > 2 and are_rivals(series)):
                page = model.rivals(series, rank(series))
            else:
                page = model.history(series, compare_series(series))
        return page.to_json(served=True)

    def _case_history(self, like: Experiment, case_id: str) -> list[Results]:
        store = self._opened.store
        metas, _ = list_experiments(store, scope_of(like), like.dataset)

        def read(meta: Experiment) -> Results:
            repeats = range(1, meta.repeats + 1)
            runs = (self._whole(meta, RunId(case_id, repeat)) for repeat in repeats)
            return Results(meta.model_copy(update={"summary": None}), list(filter(None, runs)))

        series = [
            each for each in overlapped(store, read, metas[-_MOST_IN_A_HISTORY:]) if each.runs
        ]
        if not series:
            raise InputError(f"no experiment of {like.dataset} has a run of {case_id}")
        # A whole dataset is read to find a case, so that is done once for each of its contents.
        contents: dict[object, Mapping[str, Case]] = {}
        for each in reversed(series):
            content = each.runs[0].case_sha256 or each.meta.dataset_version
            if content not in contents:
                held = self._library.held(each.meta)
                with contextlib.suppress(CefError):
                    contents[content] = held.cases if held else cases_of(self._opened, each.meta)
            if case := contents.get(content, {}).get(case_id):
                each.cases = redact_cases({case_id: case})
        return series

    def _whole(self, meta: Experiment, run_id: RunId) -> RunRecord | None:
        with contextlib.suppress(Unreadable):
            return read_run(self._opened.store, meta, run_id)
        return None

    def run(self, query: Query) -> dict[str, Any]:
        """The whole record, trace and files of the run `case`, `repeat`."""
        meta, repeat = self._library.meta(_one(query, "of")), _one(query, "repeat")
        run_id = RunId(_one(query, "case"), int(repeat) if repeat.isdecimal() else 0)
        is_safe = is_key(run_key(experiment_prefix(meta), run_id))
        if not (is_safe and (run := read_run(self._opened.store, meta, run_id))):
            raise InputError(f"{meta.id} has no run {run_id.case_id}.{repeat}")
        results = self._library.held(meta) or Results(meta, [run])
        return run_detail(self._opened.store, Placed(results, run), _ROOM)

    def words(self, query: Query) -> list[tuple[str, str, int, str]]:
        """The address, case, repeat and words of each run that a page may have cut short."""

        def of_run(placed: Placed) -> tuple[str, str, int, str]:
            meta, run = placed.results.meta, placed.run
            whole = self._whole(meta, RunId(run.case_id, run.repeat)) or run
            values = whole.output, whole.error, whole.fault, [s.reason for s in whole.scores]
            return address_of(meta), run.case_id, run.repeat, distinct_words(values)

        series = [self._library.held(m) or self._library.results(m) for m in self._metas(query)]
        long = [Placed(each, run) for each in series for run in each.runs if may_be_cut(run)]
        return list(overlapped(self._opened.store, of_run, long))
