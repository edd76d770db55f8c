"""Users' scorers. Whatever one does, the run keeps its output and gets a score that says so."""

import copy
import inspect
import pickle
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pytest_cefeval.cases import Case
from pytest_cefeval.config import Project
from pytest_cefeval.errors import Problems, describe_exception, is_out_of_files
from pytest_cefeval.results.records import RunMetrics, RunRecord
from pytest_cefeval.results.traces import Trace, known_tool_calls
from pytest_cefeval.runner.run import CutShort, Run
from pytest_cefeval.runner.timeouts import TimedOut
from pytest_cefeval.scorers.returned import scores_of, storable_reason
from pytest_cefeval.scoring.fields import TOOLS_UNKNOWN
from pytest_cefeval.scoring.score import Score
from pytest_cefeval.targets.protocol import Unavailable

# A function of (case, output) or of (case, output, run).
Scorer = Callable[..., Any]


@dataclass(frozen=True)
class ScoredRun:
    """A scorer's third parameter: how the output came about."""

    # The model calls that were seen.
    trace: Trace
    metrics: RunMetrics
    # The parameters of the variant.
    params: dict[str, Any]
    _tool_calls: list[dict[str, Any]] | None

    @property
    def tool_calls(self) -> list[dict[str, Any]]:
        """The `name` and `arguments` of each tool call. Raises `Unavailable` if unknown."""
        if self._tool_calls is None:
            raise Unavailable(TOOLS_UNKNOWN)
        return self._tool_calls


def load_scorers(
    project: Project, workflow_id: str | None, extra: Iterable[Scorer]
) -> dict[str, Scorer]:
    """The workflow's scorers and `extra`, by name."""
    workflow_id, workflow = project.workflow(workflow_id)
    place = project.place("workflows", workflow_id, "scorers")
    problems = Problems()
    named = []
    for reference in workflow.scorers:
        with problems.gather():
            name = reference.replace(":", ".").rpartition(".")[2]
            named.append((place, name, project.load(reference, place)))
    named += [("scorers", getattr(each, "__name__", type(each).__name__), each) for each in extra]
    scorers: dict[str, Scorer] = {}
    for place, name, scorer in named:
        if name in scorers:
            problems.append(f"{place}: two scorers are named {name!r}")
        elif not _can_be_called(scorer):
            problems.append(
                f"{place}: scorer {name!r} must be a function of (case, output) "
                "or of (case, output, run)"
            )
        scorers[name] = scorer
    problems.raise_if_any()
    return scorers


def _can_be_called(scorer: Any) -> bool:
    try:
        for_run = [name] if (name := _run_parameter(scorer)) else []
        inspect.signature(scorer).bind(None, None, **dict.fromkeys(for_run))
    except TypeError:
        return False
    except ValueError:  # Some built-ins have no signature.
        pass
    return True


def _run_parameter(scorer: Scorer) -> str | None:
    """The name of the parameter for the run, if any. One such as `threshold=0.5` is not it."""
    try:
        further = list(inspect.signature(scorer).parameters.values())[2:]
    except ValueError:
        return None
    for each in further:
        is_required = each.default is each.empty and each.kind is each.POSITIONAL_OR_KEYWORD
        if is_required or each.name == "run":
            return each.name
    return None


def run_scorers(
    scorers: Mapping[str, Scorer], case: Case, record: RunRecord, run: Run, timeout_s: float
) -> list[Score]:
    """The scores of all, each given `timeout_s`. One that could not measure sets `record.fault`."""
    # Each gets its own copy, so none can alter what is stored or what the next one sees.
    arguments = pickle.dumps((case, record.output))
    scores = []
    for name, scorer in scorers.items():
        by_name = {}
        if parameter := _run_parameter(scorer):
            tool_calls = known_tool_calls(record, run.trace)
            scored = ScoredRun(run.trace, record.metrics, dict(run.params), tool_calls)
            by_name[parameter] = copy.deepcopy(scored)
        run.limit(timeout_s)
        try:
            scores += scores_of(name, run.invoke(scorer, *pickle.loads(arguments), **by_name))
        except TimedOut:
            scores.append(Score(False, f"scorer timed out after {timeout_s:g} s", key=name))
        except BaseException as error:  # sys.exit() and pytest.fail() too
            if isinstance(error, CutShort) or (isinstance(error, KeyboardInterrupt) and run.inline):
                raise
            is_declared = isinstance(error, Unavailable)
            said = str(error) if is_declared else f"scorer raised {describe_exception(error)}"
            reason = storable_reason(said)
            if is_declared or is_out_of_files(error) or run.cancelled.is_set():
                record.fault = record.fault or f"{name}: {reason}"
                scores.append(Score(None, reason, key=name))
            else:
                scores.append(Score(False, reason, key=name))
    return scores
