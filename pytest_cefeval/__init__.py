"""Run evals from pytest as concurrent, crash-safe experiments."""

import importlib
from typing import Any

# Imported on first use, since pytest imports this package in every run.
_PUBLIC = {
    "agents.fixtures": ["load_fixtures", "materialize"],
    "agents.git": ["run_git"],
    "agents.processes": ["run_contained"],
    "agents.tasks": [
        *("EvalTask", "Fixture", "Group", "Metrics", "PreparedRun"),
        *("task_registry", "weighted_sum"),
    ],
    "cases": ["Case"],
    "cli.main": ["run_cli"],
    "errors": ["CefError", "InputError", "StoreError"],
    "evaluation.direct": ["Progress", "run_experiment"],
    "experiments.records": ["Experiment", "RunRecord"],
    "plugin.handles": ["CefCase", "CefRun"],
    "scoring.fields": ["score_fields"],
    "scoring.matches": ["matches"],
    "scoring.result_fields": ["check_result_compatibility", "result_fields_from_graph"],
    "scoring.score": ["Score"],
    "store.conformance": ["store_conformance"],
    "store.folder": ["FolderStore"],
    "store.protocol": ["EvalStore"],
    "workflows.targets": ["Outcome", "RunContext", "WorkflowTarget"],
}
_MODULES = {name: module for module, names in _PUBLIC.items() for name in names}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
