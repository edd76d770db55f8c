"""The user's own figures over all of an experiment's runs, from `metrics` in the config."""

import dataclasses
import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from pytest_cefeval.cases import Case
from pytest_cefeval.config import Project
from pytest_cefeval.errors import Problems, describe_exception
from pytest_cefeval.redaction import redact
from pytest_cefeval.results.keys import RunId
from pytest_cefeval.results.records import Results, RunRecord
from pytest_cefeval.results.repository import read_run
from pytest_cefeval.results.summary import Summary
from pytest_cefeval.store.protocol import EvalStore, overlapped
from pytest_cefeval.text import one_line, preview


@dataclass(slots=True, kw_only=True)
class CaseRun(RunRecord):
    """What a metric is given for each run: its whole record, and its case."""

    case: Case | None = None


Metric = Callable[[list[CaseRun]], object]


def load_metrics(project: Project, workflow_id: str | None) -> dict[str, Metric]:
    """The workflow's metrics, each by its function's name."""
    workflow_id, workflow = project.workflow(workflow_id)
    place = project.place("workflows", workflow_id, "metrics")
    problems = Problems()
    metrics: dict[str, Metric] = {}
    for reference in workflow.metrics:
        with problems.gather():
            name = reference.replace(":", ".").rpartition(".")[2]
            if name in metrics:
                problems.append(f"{place}: two metrics are named {name!r}")
            metrics[name] = project.load(reference, place)
            if not callable(metrics[name]):
                problems.append(f"{place}: metric {name!r} must be a function of the list of runs")
    problems.raise_if_any()
    return metrics


def measure(store: EvalStore, results: Results, metrics: Mapping[str, Metric]) -> Summary:
    """A summary of only these metrics. One that fails is None, with the reason."""

    def whole(brief: RunRecord) -> CaseRun:
        record = read_run(store, results.meta, RunId(brief.case_id, brief.repeat)) or brief
        parts = {each.name: getattr(record, each.name) for each in dataclasses.fields(record)}
        return CaseRun(**parts, case=results.cases.get(record.case_id))

    runs = list(overlapped(store, whole, results.runs))
    summary = Summary(runs=len(runs))
    for name, metric in metrics.items():
        summary.metrics[name] = None
        try:
            value = metric(list(runs))
        except (Exception, SystemExit) as error:
            summary.metric_errors[name] = one_line(redact(f"raised {describe_exception(error)}"))
            continue
        if isinstance(value, numbers.Real) and math.isfinite(value):
            summary.metrics[name] = float(value)
        else:
            summary.metric_errors[name] = f"returned {redact(preview(value, 80))}, not a number"
    return summary
