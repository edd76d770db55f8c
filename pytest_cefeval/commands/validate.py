"""Everything that a run would check first, for a whole project."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pytest_cefeval.agents.oracle import oracle_problem
from pytest_cefeval.agents.suite import find_suite, find_suites, load_suite, load_tasks
from pytest_cefeval.agents.tasks import TaskRegistry
from pytest_cefeval.commands.plan import Planner, Source
from pytest_cefeval.commands.setting import Options, Setting
from pytest_cefeval.config import Project
from pytest_cefeval.errors import InputError, Problems
from pytest_cefeval.store.opening import DEFAULT_FOLDER, StoreOptions, open_store
from pytest_cefeval.targets.workflow import WorkflowChoice


@dataclass
class Validation:
    problems: Problems
    # Those that are fit to run.
    datasets: list[dict[str, Any]] = field(default_factory=list)
    suites: list[dict[str, Any]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # Fixtures that fail untouched and pass when solved.
    sound: list[dict[str, str]] = field(default_factory=list)

    def check(
        self,
        store: StoreOptions,
        options: Options,
        names: Sequence[str] = (),
        tasks: TaskRegistry | None = None,
    ) -> None:
        """The datasets and suites of those names or paths, or else all."""
        project = Project.find(tolerated=self.problems)
        if options.datasets_folder and not options.datasets_folder.is_dir():
            self.problems.append(f"{options.datasets_folder}: no such folder")
        # If the store cannot be opened, the default one lets the rest be checked.
        opened = open_store(StoreOptions(str(project.root / DEFAULT_FOLDER)), None, project.root)
        with self.problems.gather():
            opened = open_store(store, project.config.store, project.root)
        planner, suites = Planner(Setting(project, opened, options), tasks), find_suites(project)
        for workflow_id in planner.sources.folders:
            for version in (None, *project.workflow(workflow_id)[1].versions):
                chosen = replace(options, workflow=WorkflowChoice(version))
                with self.problems.gather():
                    Planner(Setting(project, opened, chosen)).check_workflow(workflow_id)
        load_tasks(project, tasks, self.problems)

        sources: list[Source] = []
        paths = [] if names else list(suites.values())
        with self.problems.gather():
            if not names:
                sources += planner.sources.local if suites else planner.sources.all()
        for name in names:
            with self.problems.gather():
                if name in suites or name.endswith(".toml"):
                    paths.append(find_suite(project, name))
                else:
                    sources.append(planner.sources.find(name))
        for source in sources:
            with self.problems.gather():
                self._check_dataset(planner, source)
        for path in paths:
            with self.problems.gather():
                self._check_suite(planner, path)

    def check_oracle(
        self, names: Sequence[str], tasks: TaskRegistry | None, progress: Callable[[int, int], None]
    ) -> None:
        """Grades each fixture of those suites untouched and solved; of all that can be, if none."""
        project = Project.find()
        registry = load_tasks(project, tasks, self.problems)
        suites = []
        for path in [find_suite(project, name) for name in names] or find_suites(project).values():
            with self.problems.gather():
                suite = load_suite(project, path, registry, for_grading=True)
                if hasattr(suite.task, "solve"):
                    suites.append(suite)
                elif names:
                    raise InputError(f"{path}: task {suite.task.name!r} has no solve() to try")
        if not (suites or self.problems):
            raise InputError(f"{project.root}: no suite's task has solutions for --oracle to try")
        planned = [(suite, fixture) for suite in suites for fixture in suite.fixtures.values()]
        for done, (suite, fixture) in enumerate(planned, 1):
            if problem := oracle_problem(suite, fixture):
                self.problems.append(f"{suite.file.path}: {fixture.id}: {problem}")
            else:
                self.sound.append({"suite": suite.name, "fixture": fixture.id})
            progress(done, len(planned))

    def _check_dataset(self, planner: Planner, source: Source) -> None:
        plan = planner.dataset(source)
        # With no target, the dataset may still serve `cef_case` functions or `--cef-target`.
        has_target = planner.setting.workflow(source.workflow_id).has_target
        self.warnings += (
            plan.eval(plan.variants[0]).warnings if has_target else plan.selection.notes
        )
        cases = len(plan.selection.cases)
        self.datasets.append(
            {"workflowId": source.workflow_id, "name": source.name, "cases": cases}
        )

    def _check_suite(self, planner: Planner, path: Path) -> None:
        suite = planner.suite(path).suite
        suite.settings()  # Reads every fixture, and finds each one's commit.
        suite.rehearse()
        self.warnings += suite.warnings
        self.suites.append({"name": suite.name, "cells": len(suite.run_ids)})
