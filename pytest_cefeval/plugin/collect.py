"""Makes an item for each case or cell that is asked for. Writes nothing and calls nothing."""

import functools
import itertools
import os
from collections.abc import Generator, Iterator
from pathlib import Path

import pytest

from pytest_cefeval.commands.plan import Origin, Planner, Source
from pytest_cefeval.errors import CefError, InputError
from pytest_cefeval.plugin.arguments import has_marked_tests
from pytest_cefeval.plugin.marks import parametrize, spec_of_function, tagged
from pytest_cefeval.plugin.nodes import (
    SPEC,
    CaseFile,
    EvalFile,
    EvalFolder,
    EvalItem,
    Evals,
    Form,
    RunSpec,
    StoredCases,
    node_path,
    usage_error,
)
from pytest_cefeval.plugin.schedule import schedule
from pytest_cefeval.plugin.selection import Wanted


class Collection:
    """The hooks that put evals into pytest's tree."""

    def __init__(self, config: pytest.Config, planner: Planner, wanted: Wanted) -> None:
        self._config = config
        self._planner = planner
        self._wanted = wanted
        self._problems = wanted.problems
        self._project = planner.setting.project
        self._by_path = {path: each for each in wanted.choices if (path := _path_of(each))}
        asked = [path for path, each in self._by_path.items() if self._is_asked(each)]
        self._asked_paths = asked
        self._on_the_way = {folder for path in asked for folder in (path, *path.parents)}
        self._announcement: list[str] = []
        self._collected = False

    def _is_asked(self, origin: Origin) -> bool:
        choice = self._wanted.choices[origin]
        return choice.whole or bool(choice.parts)

    def parametrize(self, metafunc: pytest.Metafunc, mark: pytest.Mark) -> None:
        """Give a marked test function one test for each run."""
        parametrize(metafunc, mark, self._planner, self._wanted)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self, session: pytest.Session) -> Generator[None, object, object]:
        """One argument for each dataset: pytest's own matching takes ids times cases."""
        config, wanted = session.config, self._wanted
        typed = config.args
        others = wanted.other_paths if wanted.arguments.paths else typed
        config.args = [*others, *map(str, self._asked_paths)]
        try:
            return (yield)
        finally:
            config.args = typed

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        if collection_path in self._on_the_way:
            return False
        if str(collection_path) == self._planner.setting.opened.location:
            return True
        if self._wanted.evals_only and not collection_path.is_dir():
            return None if has_marked_tests(collection_path) else True
        if self._wanted.evals_only and collection_path.name == "cases":
            return collection_path.parent.parent in self._planner.sources.folders.values() or None
        return None

    @pytest.hookimpl(trylast=True, specname="pytest_ignore_collect")
    def pytest_ignore_folder(self, collection_path: Path, config: pytest.Config) -> bool | None:
        """The `conftest.py` of a folder with no evals may need packages that are not installed."""
        is_folder = collection_path.is_dir() and not collection_path.is_symlink()
        if not (self._wanted.evals_only and is_folder and os.access(collection_path, os.R_OK)):
            return None
        ignores = functools.partial(config.hook.pytest_ignore_collect, config=config)
        return all(ignores(collection_path=each) for each in collection_path.iterdir()) or None

    @pytest.hookimpl(tryfirst=True)
    def pytest_collect_directory(self, path: Path, parent: pytest.Collector) -> Evals | None:
        return self._collector(EvalFolder, path, parent)

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> Evals | None:
        return self._collector(EvalFile, file_path, parent)

    def _collector(self, kind: type[Evals], path: Path, parent: pytest.Collector) -> Evals | None:
        if (origin := self._by_path.get(path)) is None:
            return None
        fill = functools.partial(self._items, origin)
        return kind.from_parent(parent, path=path, nodeid=node_path(self._config, path), fill=fill)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.Session):
            for origin in self._wanted.choices:
                if isinstance(origin, Source) and origin.path is None:
                    report.result.append(self._stored_cases(origin, collector))
        return report

    def _stored_cases(self, source: Source, session: pytest.Session) -> StoredCases:
        path = self._project.root / "pyproject.toml"
        return StoredCases.from_parent(
            session,
            name=source.name,
            path=path,
            nodeid=f"{node_path(self._config, path)}::{source.name}",
            fill=functools.partial(self._items, source),
        )

    def _items(self, origin: Origin, evals: Evals) -> list[pytest.Item]:
        try:
            return list(self._chosen_items(origin, evals))
        except CefError as error:
            if not self._is_asked(origin):
                pytest.skip(f"{evals.name} cannot be listed: {error}")
            with self._problems.gather():
                raise
        if isinstance(origin, Source):
            with self._problems.gather():
                self._planner.check_workflow(origin.workflow_id)
        return []

    def _chosen_items(self, origin: Origin, evals: Evals) -> Iterator[EvalItem]:
        choice = self._wanted.choices[origin]
        plan = self._planner.plan(origin)
        places = plan.places
        unmatched = dict(choice.parts)
        parents: dict[str, pytest.Collector] = {}
        homeless: pytest.Collector = evals
        if isinstance(evals, EvalFolder) and isinstance(origin, Source):
            homeless = self._stored_cases(origin, evals.session)
        elif isinstance(evals, StoredCases):
            places = {}
        if not self._is_asked(origin):
            option = "--cef-dataset" if isinstance(origin, Source) else "--cef-suite"
            name = origin.name if isinstance(origin, Source) else origin.stem
            evals.add_marker(pytest.mark.skip(reason=f"an eval: run it with {option} {name}"))
            homeless.own_markers = evals.own_markers
        for run_id, variant in itertools.product(plan.run_ids, plan.variants):
            path, line = places.get(run_id.case_id) or (homeless.path, 1)
            plain = run_id.case_id + (f"[{variant.label}]" if variant.label else "")
            numbered = f"{plain}[r{run_id.repeat}]"
            if choice.parts:
                named = [(path, name) for name in ("", run_id.case_id, plain, numbered)]
                for key in named:
                    unmatched.pop(key, None)
                if not (choice.whole or any(key in choice.parts for key in named)):
                    continue
            if run_id.case_id not in parents:
                is_case_file = isinstance(evals, EvalFolder) and run_id.case_id in places
                parents[run_id.case_id] = _case_file(evals, path) if is_case_file else homeless
            parent = parents[run_id.case_id]
            name = numbered if plan.repeats > 1 or (path, numbered) in choice.parts else plain
            yield EvalItem.from_parent(
                parent,
                name=name,
                nodeid=f"{parent.nodeid}::{name}",
                spec=RunSpec(plan, run_id, variant, Form.PLAIN),
                evals=evals,
                line=line,
            )
        if unmatched:
            raise InputError(f"not found: {argument}" for argument in unmatched.values())

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None]:
        for item in items:
            if isinstance(item, pytest.Function) and (spec := spec_of_function(item)):
                item.stash[SPEC] = spec
        if self._wanted.evals_only:
            items[:] = [item for item in items if SPEC in item.stash]
        with tagged(self._config, items):
            yield
        self._collected = True

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> Generator[None]:
        """The selection is final only now, after `--lf` and every other plugin."""
        if self._wanted.asked and self._collected:
            try:
                self._announcement = schedule(session, self._planner, self._problems)
            except CefError as error:
                session.items.clear()
                raise usage_error(error) from None
        yield

    def pytest_report_collectionfinish(self) -> list[str]:
        return self._announcement


def _path_of(origin: Origin) -> Path | None:
    return origin.path if isinstance(origin, Source) else origin


def _case_file(dataset: Evals, path: Path) -> CaseFile:
    name = f"cases/{path.name}"
    return CaseFile.from_parent(dataset, name=name, path=path, nodeid=f"{dataset.nodeid}/{name}")
