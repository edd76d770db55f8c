"""Finding experiments by id, as `latest` or in an exported file, to show and compare them."""

import contextlib
import json
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pytest_cefeval.analysis.comparison import Comparison, compare_results, compare_series
from pytest_cefeval.analysis.ranking import Leaderboard, are_rivals, rank
from pytest_cefeval.analysis.runs import outcome
from pytest_cefeval.analysis.sequential import FINISHED
from pytest_cefeval.analysis.summary import summarize, summary_of
from pytest_cefeval.commands.baselines import find_baseline, load_results
from pytest_cefeval.commands.publish import Published, leaderboards, render, reported_alone
from pytest_cefeval.config import DEFAULT_WORKFLOW
from pytest_cefeval.datasets.api import AnyStore, opened_store
from pytest_cefeval.datasets.migration import migration_hint
from pytest_cefeval.errors import CefError, InputError, Problems
from pytest_cefeval.names import name_problem, some_of, suggestion
from pytest_cefeval.reports.html.pages import comparison_page, experiment_page, leaderboard_page
from pytest_cefeval.reports.markdown import leaderboard_markdown, render_markdown
from pytest_cefeval.reports.terminal import (
    Line,
    closing_summary,
    comparison_lines,
    leaderboard_lines,
)
from pytest_cefeval.reports.wording import history_alerts
from pytest_cefeval.results.keys import SCOPE_ROOTS, base_id, experiment_prefix, scope_of
from pytest_cefeval.results.records import Experiment, Results
from pytest_cefeval.results.repository import (
    LATEST,
    Unreadable,
    decode_run,
    find_experiment,
    list_experiments,
    read_export,
)
from pytest_cefeval.results.summary import Summary
from pytest_cefeval.store.opening import OpenedStore
from pytest_cefeval.store.protocol import EvalStore, children

Named = Experiment | str | Path
_COUNTS = ("runs", "passed", "failed", "unscored", "errors")
_RESTATED = {"fields", "pass_rate_interval", "composite_interval"}


def compare_experiments(
    baseline: Named,
    candidate: Named,
    *later: Named,
    store: AnyStore = None,
    workflow_id: str | None = None,
    dataset: str | None = None,
) -> Comparison:
    """The last experiment against the first; of three or more, with a trend.

    Each is an id, `latest`, a file from `cefeval export`, or what `run_experiment` returned.
    """
    finder = Finder(opened_store(store), workflow_id, dataset)
    return compare_series(finder.series([baseline, candidate, *later]))


@dataclass
class Found(Results):
    """An experiment that was read again, and the summary that it was stored with."""

    stored_summary: Summary | None = None

    def published_figures(self) -> dict[str, Any]:
        """What an earlier release worked out otherwise from the same runs; scripts keep that."""
        stored, now = self.stored_summary, summary_of(self)
        if stored is None or "paid_cost" in stored.model_fields_set:
            return {}
        if any(getattr(stored, key) != getattr(now, key) for key in _COUNTS):
            return {}
        return stored.model_dump(mode="json", include=_RESTATED, exclude_unset=True)


@dataclass
class Finder:
    """Looks experiments up in one store, by the names that users give them."""

    opened: OpenedStore
    # A workflow or a task, and a dataset or a suite: what to look in, and what `latest` is of.
    owner: str | None = None
    dataset: str | None = None
    warn: Callable[[str], object] = warnings.warn
    _warned: set[str] = field(default_factory=set)

    def scope(self) -> str | None:
        if self.owner is None:
            return None
        store = self.opened.store
        known = {name: root for root in SCOPE_ROOTS.values() for name in children(store, root)}
        if self.owner not in known:
            hint = suggestion(self.owner, known) or migration_hint(store)
            raise InputError(f"{self.opened.location} has no workflow or task {self.owner!r}{hint}")
        return f"{known[self.owner]}/{self.owner}"

    def meta(self, name: str) -> Experiment:
        if name == LATEST:
            latest = self._latest(None)
            if latest.params and len(self.parts(base_id(latest))) > 1:
                self.warn(f"latest is {latest.id}, one of the variants of {base_id(latest)}")
            return latest
        if parts := self.parts(name):
            raise InputError(
                f"{name} made several experiments; name one of {some_of([m.id for m in parts])}"
            )
        return self._find(name, self.scope())

    def with_its_variants(self, name: str) -> str:
        """For `latest`, the id of its whole run if that had variants; else `name`."""
        if name != LATEST:
            return name
        latest = self._latest(None)
        return base_id(latest) if latest.params else latest.id

    def listed(self) -> list[Experiment]:
        return self._listed(self.scope(), self.dataset)

    def parts(self, name: str) -> list[Experiment]:
        """The experiments of a run of several variants or datasets, if `name` is its id."""
        if name == LATEST or _is_file(name):
            return []
        with contextlib.suppress(Unreadable, InputError):
            find_experiment(self.opened.store, name, self.scope())
            return []
        metas, _ = list_experiments(self.opened.store, self.scope(), self.dataset)
        return [meta for meta in metas if base_id(meta) == name != meta.id]

    def why_none(self) -> str:
        """For when nothing is `listed`."""
        known = {meta.dataset for meta in self._listed(self.scope(), None)}
        hint = suggestion(self.dataset or "", known) or migration_hint(self.opened.store)
        of = f" of {self.dataset!r}" if self.dataset else ""
        return f"no experiment{of} in {self.opened.location}{hint}"

    def of_dataset(self, name: str | None) -> Experiment:
        """The named experiment, which must have run the dataset; with no name, any that did."""
        if name not in (None, LATEST):
            # As a baseline, one variant stands for them all.
            meta = next(iter(self.parts(str(name))), None) or self.meta(str(name))
            if meta.dataset != self.dataset:
                raise InputError(f"{meta.id} ran {meta.dataset}, not {self.dataset}")
            return meta
        metas = self.listed()
        if not metas:
            raise InputError(self.why_none())
        newest = metas[-1]
        # What ran before the project had a config is no rival to the workflow that it has now.
        owners = sorted({m.workflow_id for m in metas} - {DEFAULT_WORKFLOW} | {newest.workflow_id})
        if len(owners) > 1:
            raise InputError(f"{self.dataset} is in each of {', '.join(owners)}; name the workflow")
        return replace(self, owner=newest.workflow_id).meta(name) if name else newest

    def baseline(self, results: Results, named: str | None) -> Results | None:
        """The one named; else the one that it was first reported against; else the stored one."""
        if named and (parts := self.parts(named)):
            like = next((meta for meta in parts if meta.identity == results.meta.identity), None)
            if like is None:
                self.warn(f"nothing in {named} ran what {results.meta.id} did")
            return self.results(like) if like else None
        if named:
            return self.series([named, results])[0]
        first = results.meta.compared_with
        try:
            found = find_baseline(self.opened, results.meta, first)
        except CefError as error:
            self.warn(f"not compared with a baseline: {error}")
            return None
        if first and not (found and found.meta.id == first):
            self.warn(f"its first baseline, {first}, is not in the store; --baseline takes a file")
        return found

    def results(self, named: Named) -> Found:
        """With a summary of the records as they are now, whatever the meta says."""
        if isinstance(named, Experiment):
            meta = self._find(named.id, scope_of(named))
            results = load_results(self.opened, meta)
        elif _is_file(named):
            results = read_export(named)
        else:
            results = load_results(self.opened, self.meta(str(named)))
        found = Found(**vars(results), stored_summary=results.meta.summary)
        found.meta.summary = summarize(found)
        return found

    def series(self, names: Sequence[Named | Results]) -> list[Results]:
        """Beside other experiments, `latest` is of the dataset that they ran.

        As a baseline it is never the candidate itself, which would pass any gate.
        """
        problems = Problems()
        found: dict[int, Results] = {}
        for at, named in enumerate(names):
            if isinstance(named, Results):
                found[at] = named
            elif named != LATEST:
                with problems.gather():
                    found[at] = self.results(named)
        problems.raise_if_any()
        if len(found) < len(names):
            candidate = found.get(len(names) - 1)
            like = found[max(found)].meta if found else None
            latest = self.results(self._latest(like, but=candidate.meta.id if candidate else None))
            if names[0] == latest.meta.id and not candidate:
                raise InputError(f"latest is {names[0]} itself, so there is nothing to compare")
            found = dict.fromkeys(range(len(names)), latest) | found
        return list(found.values())

    def _listed(self, scope: str | None, dataset: str | None) -> list[Experiment]:
        metas, unreadable = list_experiments(self.opened.store, scope, dataset)
        for message in sorted(set(unreadable) - self._warned):
            self.warn(message)
        self._warned.update(unreadable)
        return metas

    def _find(self, name: str, scope: str | None, dataset: str | None = None) -> Experiment:
        try:
            return find_experiment(self.opened.store, name, scope, dataset)
        except InputError as error:
            # A mistyped or forgotten --store is the usual cause.
            hint = migration_hint(self.opened.store)
            raise InputError(f"{self.opened.location}: {error}{hint}") from None

    def _latest(self, like: Experiment | None, but: str | None = None) -> Experiment:
        scope, dataset = self.scope(), self.dataset
        if like:
            scope, dataset = scope or scope_of(like), dataset or like.dataset
        metas = [
            m
            for m in self._listed(scope, dataset)
            if not like or m.identity[1:] == like.identity[1:]
        ]
        metas = [meta for meta in metas if meta.id != but]
        # One that stopped early has its verdict, but is too short to be a baseline.
        finished = ("completed",) if but else FINISHED
        completed = [meta for meta in metas if meta.status in finished]
        if but and not completed:
            raise InputError(f"no other completed experiment of {dataset} to compare {but} with")
        latest = completed[-1] if completed else self._find(LATEST, scope, dataset)
        if metas and metas[-1] is not latest:
            self.warn(f"latest is {latest.id}, since {metas[-1].id} is {metas[-1].status}")
        return latest


def _is_file(named: str | Path) -> bool:
    """A mistyped path is reported as a missing file, not as an unknown id."""
    if isinstance(named, Path) or name_problem("id", named) or named.endswith(".json"):
        return True
    return named != LATEST and Path(named).is_file()


def overview(results: Results, comparison: Comparison | None) -> dict[str, Any]:
    """The meta, with what a summary leaves out beside it."""
    missed = (run for run in results.runs if outcome(run) is False)
    data: dict[str, Any] = results.meta.model_dump(mode="json") | {
        "missed": [{"caseId": run.case_id, "repeat": run.repeat} for run in missed],
        "unreadable": results.unreadable,
        "comparison": comparison and comparison.to_json(),
    }
    if isinstance(results, Found):
        data["summary"] |= results.published_figures()
    if results.is_suite:
        data["leaderboard"] = rank([results]).to_json()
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


@dataclass
class Compared:
    """What `cefeval compare` has to say of its experiments, in each form."""

    series: Sequence[Results]
    # The last against the first, unless there is only one.
    comparison: Comparison | None
    # If they are rivals, and not a history.
    board: Leaderboard | None

    @classmethod
    def of(cls, series: Sequence[Results], as_rivals: bool | None = None) -> "Compared":
        """Unless told, it works out whether they are rivals."""
        if len(series) == 1:
            return cls(series, None, None)
        if are_rivals(series) if as_rivals is None else as_rivals:
            return cls(series, compare_results(series[0], series[-1]), rank(series))
        return cls(series, compare_series(series), None)

    @property
    def _is_pair(self) -> bool:
        """Whether rivals are also a baseline and a candidate."""
        return len(self.series) == 2 and bool(self.comparison and self.comparison.tested)

    def to_json(self) -> dict[str, Any]:
        """The comparison, with any leaderboard; of one experiment, its overview."""
        if self.comparison is None:
            return overview(self.series[-1], None)
        ranked = {"leaderboard": self.board.to_json()} if self.board else {}
        return self.comparison.to_json() | ranked

    def lines(self) -> list[Line]:
        """For a terminal."""
        if self.comparison is None:
            return closing_summary(self.series[-1], None)
        if self.board is None:
            return [*comparison_lines(self.comparison), Line(""), *history_alerts(self.series)]
        pair = [Line(""), *comparison_lines(self.comparison)] if self._is_pair else []
        return leaderboard_lines(self.series, self.board) + pair

    def markdown(self) -> bytes:
        """For a pull request."""
        parts = [leaderboard_markdown(self.series, self.board)] if self.board else []
        if not self.board or self._is_pair:
            parts.append(render_markdown(self.series[-1], self.comparison, self.series[:-1]))
        return b"\n".join(parts)

    def page(self, store: EvalStore) -> bytes:
        """One HTML file, with those traces that `store` has."""
        if self.comparison is None:
            return experiment_page(self.series[-1], None, None, store)
        if self.board:
            return leaderboard_page(self.series, self.board, store)
        return comparison_page(self.series, self.comparison, store)


def compare_parts(finder: Finder, names: Sequence[str]) -> list[Published]:
    """Where a name stands for several experiments: each of the last's, against its baseline."""
    *earlier, last = names
    if len(earlier) > 1:
        raise InputError("a run of several experiments is compared with one baseline at most")
    parts: Sequence[Named] = finder.parts(last) or [last]
    return [
        render(results, finder.baseline(results, next(iter(earlier), None)), finder.opened.store)
        for results in map(finder.results, parts)
    ]


def parts_lines(published: Sequence[Published]) -> list[Line]:
    """The leaderboards, then the other experiments."""
    ranked = leaderboards(published)
    blocks = [leaderboard_lines(*each) for each in ranked]
    blocks += [
        comparison_lines(each.comparison)
        if each.comparison and ranked
        else closing_summary(each.results, each.comparison)
        for each in reported_alone(published, ranked)
    ]
    return [line for block in blocks for line in (Line(""), *block)][1:]
