"""The one place where an output becomes a scored record."""

import hashlib
import json
import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from pytest_cefeval.cases import Case, Rubric
from pytest_cefeval.config import Project
from pytest_cefeval.names import some_of
from pytest_cefeval.redaction import REDACTED
from pytest_cefeval.results.records import RunRecord
from pytest_cefeval.results.traces import seen_tool_calls
from pytest_cefeval.runner.run import Run
from pytest_cefeval.scorers.custom import Scorer, load_scorers, run_scorers
from pytest_cefeval.scoring.expectations import is_about_tools
from pytest_cefeval.scoring.fields import TOOLS_UNKNOWN, score_fields
from pytest_cefeval.scoring.result_fields import ResultFields, check_result_compatibility
from pytest_cefeval.scoring.score import (
    ASSERTION_SCORER,
    FIELD_SCORER,
    JUDGE_SCORER,
    Score,
    is_scorer_failure,
    score_limits,
    verdict,
)
from pytest_cefeval.scoring.values import equal

if TYPE_CHECKING:
    from pytest_cefeval.scorers.judge import Judge

RUBRIC_KEY = "rubric"


@dataclass(kw_only=True)
class Grader:
    """Scores the runs of one dataset. May be used from many threads at once."""

    header_limits: Mapping[str, float] | None = None
    result_fields: ResultFields | None = None
    scorers: Mapping[str, Scorer] = field(default_factory=dict)
    judge: "Judge | None" = None
    # For a case that has none of its own: the header's, or else the workflow's.
    header_rubric: Rubric | None = None
    workflow_rubric: Rubric | None = None
    # Whether rubrics are left unjudged, on request.
    no_judge: bool = False
    # For each custom scorer.
    timeout_s: float = math.inf

    @classmethod
    def from_config(
        cls,
        project: Project,
        workflow_id: str | None,
        *,
        header_limits: Mapping[str, float] | None = None,
        header_rubric: Rubric | None = None,
        result_fields: Any = None,
        scorers: Iterable[Scorer] = (),
        timeout_ms: float | None = None,
        no_judge: bool = False,
    ) -> "Grader":
        """`scorers` are added to the configured ones; `timeout_ms` replaces the configured one."""
        grader = cls(
            header_limits=header_limits,
            result_fields=_understood(result_fields),
            scorers=load_scorers(project, workflow_id, scorers),
            header_rubric=header_rubric,
            workflow_rubric=project.workflow(workflow_id)[1].rubric,
            no_judge=no_judge,
            timeout_s=(timeout_ms or project.config.timeout_ms) / 1000,
        )
        if project.config.judge and not no_judge:
            from pytest_cefeval.scorers.judge import Judge

            grader.judge = Judge(project.config.judge, project.place("judge"), grader.timeout_s)
        return grader

    @property
    def names(self) -> list[str]:
        """Who scores besides the matchers, and by what rubric: what a resume must not change."""
        # A dataset's own rubrics are a part of its version.
        rubric = self.workflow_rubric and f"workflow rubric {_digest(self.workflow_rubric)}"
        return sorted(name for name in (*self.scorers, self.judge_name, rubric) if name)

    @property
    def judge_name(self) -> str | None:
        """The same for two judges whose verdicts can stand for each other."""
        if self.judge is None:
            return None
        config = self.judge.config
        params = f" with params {_digest(config.params)}" if config.params else ""
        return f"{RUBRIC_KEY}:{config.model}{params}"

    def may_wait(self, case: Case) -> bool:
        """Whether grading could wait for long: on a scorer or the judge."""
        return bool(self.scorers or (self.judge and self._criteria(case)))

    def problems(self, cases: Iterable[Case]) -> list[str]:
        """Why these cases cannot be graded."""
        with_rubric = [case.id for case in cases if self._criteria(case)]
        if self.no_judge or not with_rubric:
            return []
        if self.judge:
            self.judge.get_ready()
            return self.judge.problems
        return [
            f"no judge is configured for the rubric of {some_of(with_rubric)}; add "
            "[tool.cefeval.judge] with a url and a model, or run without rubrics: --cef-no-judge"
        ]

    def warnings(self, cases: Collection[Case]) -> list[str]:
        """What will get no verdict."""
        return check_result_compatibility(self.result_fields, cases).warnings()

    def grade(self, case: Case, record: RunRecord, run: Run) -> None:
        """Fill in the scores and the verdict, or the fault that stands in the way of one.

        Of the scores that the record has, assertions are kept, and so are verdicts on this rubric.
        """
        is_completed = record.status == "completed"
        scores = self._output_scores(case, record, run) if is_completed else []
        scores += [score for score in record.scores if score.scorer == ASSERTION_SCORER]
        if self.header_limits or case.limits:
            scores += score_limits(
                {**(self.header_limits or {}), **(case.limits or {})},
                duration_ms=record.metrics.duration_ms,
                tokens=record.metrics.tokens,
                steps=record.metrics.steps,
                cost=record.metrics.cost,
            )
        record.scores = scores
        record.passed = is_completed and record.fault is None and verdict(scores)

    def _output_scores(self, case: Case, record: RunRecord, run: Run) -> list[Score]:
        record.fault = None
        wants_tools = any(map(is_about_tools, case.expected or ()))
        tool_calls = seen_tool_calls(run.trace) if wants_tools else None
        scores = score_fields(case.expected, record.output, self.result_fields, tool_calls)
        for score in scores:
            if score.reason == TOOLS_UNKNOWN:
                score.passed = None
                record.fault = TOOLS_UNKNOWN
        if self.scorers:
            scores += run_scorers(self.scorers, case, record, run, self.timeout_s)
        if record.redacted:
            scores = [_despite_redaction(score, record) for score in scores]
        for key, text in self._criteria(case).items():
            scores.append(self._judged(key, replace(case, rubric=text), record, run))
        return scores

    def _criteria(self, case: Case) -> dict[str, str]:
        """The texts that the case is judged by, under the keys of their scores."""
        rubric = case.rubric or self.header_rubric or self.workflow_rubric or {}
        if isinstance(rubric, str):
            return {RUBRIC_KEY: rubric}
        return {f"{RUBRIC_KEY}.{name}": text for name, text in rubric.items()}

    def _judged(self, key: str, case: Case, record: RunRecord, run: Run) -> Score:
        score = Score(scorer=JUDGE_SCORER, key=key, expected=case.rubric)
        if self.no_judge:
            score.reason = "not judged, on request"
        elif earlier := _earlier(score, record):
            return earlier
        elif self.judge is None:
            score.reason = record.fault = "no judge is configured"
        elif record.fault:
            score.reason = "not judged, since the run is a fault already"
        else:
            judgement = self.judge.ask(case, record.output, run)
            score.passed = judgement.passed
            score.reason = judgement.reason
            if score.passed is None:
                record.fault = score.reason
        return score


def _earlier(score: Score, record: RunRecord) -> Score | None:
    """The record's stored verdict on the same question."""
    for earlier in record.scores:
        is_same = (earlier.scorer, earlier.key) == (score.scorer, score.key)
        if is_same and equal(earlier.expected, score.expected) and earlier.passed is not None:
            return earlier
    return None


def _despite_redaction(score: Score, record: RunRecord) -> Score:
    """A stored output has lost a secret, and its loss must not change a verdict."""
    if score.passed is None:
        return score
    earlier = _earlier(score, record)
    if score.scorer == FIELD_SCORER and REDACTED in json.dumps(score.actual):
        if earlier:
            return earlier
        score.passed = score.reason = None
    elif earlier and earlier.passed != score.passed and not is_scorer_failure(earlier):
        # There is no telling whether the scorer has changed, or misses the secret.
        score = earlier
    else:
        return score
    record.fault = record.fault or (
        f"a secret was redacted from the stored output, so {score.key} cannot be scored again; "
        "run the case in a new experiment"
    )
    return score


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:8]


def _understood(result_fields: Any) -> ResultFields | None:
    """Another tool may have stored a Result in a shape of its own."""
    if not isinstance(result_fields, Mapping):
        return None
    return {name: kind if isinstance(kind, str) else "any" for name, kind in result_fields.items()}
