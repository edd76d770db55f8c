"""Users' scorers. Whatever one does, the run keeps its output and gets a score that says so."""

import inspect
import json
import pickle
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pytest_cefeval.cases import Case
from pytest_cefeval.config import Project
from pytest_cefeval.errors import Problems, describe_exception
from pytest_cefeval.runner.run import Run
from pytest_cefeval.runner.timeouts import TimedOut
from pytest_cefeval.scoring.score import Score
from pytest_cefeval.scoring.values import is_number
from pytest_cefeval.text import clip, preview, printable

Scorer = Callable[[Case, Any], Any]

PASS_MARK = 0.5
_MOST_CHARACTERS = 4000


def load_scorers(
    project: Project, workflow_id: str | None, extra: Iterable[Scorer]
) -> dict[str, Scorer]:
    """The workflow's scorers and `extra`, by name."""
    workflow_id, workflow = project.workflow(workflow_id)
    place = project.place("workflows", workflow_id, "scorers")
    problems, named = Problems(), []
    for reference in workflow.scorers:
        with problems.gather():
            name = reference.replace(":", ".").rpartition(".")[2]
            named.append((place, name, project.load(reference, place)))
    named += [("scorers", getattr(each, "__name__", type(each).__name__), each) for each in extra]
    scorers: dict[str, Scorer] = {}
    for place, name, scorer in named:
        if name in scorers:
            problems.append(f"{place}: two scorers are named {name!r}")
        elif not _takes_case_and_output(scorer):
            problems.append(f"{place}: scorer {name!r} must be a function of (case, output)")
        scorers[name] = scorer
    problems.raise_if_any()
    return scorers


def _takes_case_and_output(scorer: Any) -> bool:
    try:
        inspect.signature(scorer).bind(None, None)
    except TypeError:
        return False
    except ValueError:  # Some built-ins have no signature.
        pass
    return True


def run_scorers(
    scorers: Mapping[str, Scorer], case: Case, output: Any, run: Run, timeout_s: float
) -> list[Score]:
    """One score from each, which has `timeout_s` to give it."""
    # Each gets its own copy, so none can alter what is stored or what the next one sees.
    arguments = pickle.dumps((case, output))
    scores = []
    for name, scorer in scorers.items():
        run.limit(timeout_s)
        try:
            score = _as_score(run.invoke(scorer, *pickle.loads(arguments)))
        except TimedOut:
            score = Score(False, f"scorer timed out after {timeout_s:g} s")
        except BaseException as error:  # sys.exit() and pytest.fail() too
            if isinstance(error, KeyboardInterrupt) and run.inline:
                raise
            score = Score(False, _storable_text(f"scorer raised {describe_exception(error)}"))
        score.key = name
        scores.append(score)
    return scores


def _as_score(returned: Any) -> Score:
    if not isinstance(returned, Score):
        plain = _plain(returned)
        if isinstance(plain, bool):
            return Score(plain)
        if not _is_grade(plain):
            wanted = "a bool, a number in 0..1 or a Score"
            return Score(False, f"scorer returned {preview(plain, 80)}, not {wanted}")
        passed = plain >= PASS_MARK
        return Score(passed, None if passed else f"{plain:g} is below {PASS_MARK}", value=plain)
    passed, value = _plain(returned.passed), _plain(returned.value)
    if not (passed is None or isinstance(passed, bool)):
        return Score(False, f"scorer returned a Score whose passed is {preview(passed, 80)}")
    if not (value is None or _is_grade(value)):
        return Score(False, f"scorer returned a Score whose value is {preview(value, 80)}")
    return Score(
        passed,
        None if returned.reason is None else _storable_text(str(returned.reason)),
        value=value,
        expected=_storable(returned.expected),
        actual=_storable(returned.actual),
    )


def _plain(value: Any) -> Any:
    """NumPy's booleans and numbers as Python's."""
    return value.item() if getattr(value, "shape", None) == () else value


def _is_grade(value: Any) -> bool:
    return is_number(value) and 0 <= value <= 1


def _storable_text(text: str) -> str:
    return printable(clip(text, _MOST_CHARACTERS))


def _storable(value: Any) -> Any:
    """A copy if it is short, plain JSON; else its preview."""
    shown = preview(value, _MOST_CHARACTERS)
    try:
        copy = json.loads(shown)
        json.dumps(copy, ensure_ascii=False).encode()
    except ValueError:
        return shown
    return copy
