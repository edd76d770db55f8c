"""The project, store and options of one run."""

import os
from dataclasses import dataclass, field
from functools import cached_property

from pytest_cefeval.errors import InputError
from pytest_cefeval.evaluation.options import Options
from pytest_cefeval.experiments.catalog import LATEST, list_experiments
from pytest_cefeval.experiments.keys import base_id, new_experiment_id
from pytest_cefeval.names import name_problem
from pytest_cefeval.project import Project
from pytest_cefeval.store.opening import OpenedStore
from pytest_cefeval.store.spool import SpooledStore
from pytest_cefeval.workflows.workflow import Workflow


@dataclass
class Setting:
    project: Project
    opened: OpenedStore
    options: Options
    # Fixed by the xdist controller. It is also the experiment id, unless the user gave one.
    session: str = field(default_factory=new_experiment_id)
    _workflows: dict[str, Workflow] = field(default_factory=dict)

    @cached_property
    def store(self) -> SpooledStore:
        return SpooledStore(self.opened)

    @property
    def concurrency(self) -> int:
        return self.options.concurrency or self.project.config.concurrency

    @property
    def timeout_ms(self) -> int:
        return self.options.timeout_ms or self.project.config.timeout_ms

    @cached_property
    def experiment_id(self) -> str:
        """With several experiments in one run, each id is this plus `.<name>`."""
        named = self.options.experiment_id
        if named == LATEST:
            metas, _ = list_experiments(self.opened.store)
            if not metas:
                raise InputError(f"there is no experiment to resume in {self.opened.location}")
            return base_id(metas[-1])
        if named is not None and (problem := name_problem("experiment id", named)):
            raise InputError(problem)
        return named or self.session

    @property
    def spool_place(self) -> str:
        return f"{os.uname().nodename}:{self.opened.state_path('spool')}"

    def spooled_runs(self) -> dict[str, int]:
        """`spool_place` -> the run records that wait there; empty if nothing does."""
        waiting = self.store.spooled()
        return {self.spool_place: sum("/runs/" in key for key in waiting)} if waiting else {}

    def workflow(self, workflow_id: str) -> Workflow:
        if workflow_id not in self._workflows:
            self._workflows[workflow_id] = Workflow(
                self.project, workflow_id, self.options.workflow, self.concurrency
            )
        return self._workflows[workflow_id]
