"""Users' scorers. Whatever one does, the run keeps its output and gets a score that says so."""

import contextvars
import functools
import inspect
import json
import pickle
import queue
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pytest_cefeval.aio import Overdue, resolve
from pytest_cefeval.cases import Case
from pytest_cefeval.config import Project
from pytest_cefeval.errors import Problems, describe_exception
from pytest_cefeval.scoring.score import Score
from pytest_cefeval.scoring.values import is_number
from pytest_cefeval.text import clip, preview, printable

Scorer = Callable[[Case, Any], Any]

PASS_MARK = 0.5
_MOST_CHARACTERS = 4000
# An async scorer gets this long to be cancelled before its thread is given up.
_CANCELLING_S = 2.0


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
    scorers: Mapping[str, Scorer], case: Case, output: Any, timeout_s: float | None
) -> list[Score]:
    # Each gets its own copy, so none can alter what is stored or what the next one sees.
    arguments = pickle.dumps((case.to_json(), output))
    scores = []
    for name, scorer in scorers.items():
        work = functools.partial(_score, scorer, arguments, timeout_s)
        if timeout_s is None:
            score = work()
        else:
            patience = timeout_s + _CANCELLING_S * inspect.iscoroutinefunction(scorer)
            score = _on_worker(work, patience) or _timed_out(timeout_s)
        score.key = name
        scores.append(score)
    return scores


def _score(scorer: Scorer, arguments: bytes, timeout_s: float | None) -> Score:
    case, output = pickle.loads(arguments)
    try:
        return _as_score(resolve(scorer(Case(**case), output), timeout_s))
    except Overdue:
        return _timed_out(timeout_s)
    except BaseException as error:  # sys.exit() and pytest.fail() too
        on_main_thread = threading.current_thread() is threading.main_thread()
        if isinstance(error, KeyboardInterrupt) and on_main_thread:
            raise
        return Score(False, _storable_text(f"scorer raised {describe_exception(error)}"))


def _timed_out(timeout_s: float | None) -> Score:
    return Score(False, f"scorer timed out after {timeout_s:g} s")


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


class _Worker:
    """A daemon thread: unlike an executor's, one that hangs does not keep the process alive."""

    def __init__(self) -> None:
        self.work: queue.SimpleQueue[Callable[[], Score] | None] = queue.SimpleQueue()
        self.done: queue.SimpleQueue[Score] = queue.SimpleQueue()
        threading.Thread(target=self._serve, name="cefeval-scorer", daemon=True).start()

    def _serve(self) -> None:
        while work := self.work.get():
            self.done.put(work())


_idle: list[_Worker] = []


def _on_worker(work: Callable[[], Score], timeout_s: float) -> Score | None:
    """None if `work` overran."""
    try:
        worker = _idle.pop()
    except IndexError:
        worker = _Worker()
    worker.work.put(functools.partial(contextvars.copy_context().run, work))
    try:
        score = worker.done.get(timeout=timeout_s)
    except queue.Empty:
        worker.work.put(None)
        return None
    _idle.append(worker)
    return score
