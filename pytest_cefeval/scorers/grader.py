"""The one place where an output becomes a scored record."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from pytest_cefeval.cases import Case
from pytest_cefeval.config import Project
from pytest_cefeval.names import some_of
from pytest_cefeval.results.records import RunRecord
from pytest_cefeval.runner.run import Run
from pytest_cefeval.scorers.custom import Scorer, load_scorers, run_scorers
from pytest_cefeval.scoring.fields import score_fields
from pytest_cefeval.scoring.result_fields import ResultFields, check_result_compatibility
from pytest_cefeval.scoring.score import (
    ASSERTION_SCORER,
    JUDGE_SCORER,
    Score,
    score_limits,
    verdict,
)

if TYPE_CHECKING:
    from pytest_cefeval.scorers.judge import Judge

RUBRIC_KEY = "rubric"


@dataclass
class Grader:
    """May be used from many threads at once."""

    header_limits: Mapping[str, float] | None = None
    result_fields: ResultFields | None = None
    scorers: Mapping[str, Scorer] = field(default_factory=dict)
    judge: "Judge | None" = None
    # For each custom scorer.
    timeout_s: float = math.inf

    @classmethod
    def from_config(
        cls,
        project: Project,
        workflow_id: str | None,
        *,
        header_limits: Mapping[str, float] | None = None,
        result_fields: Any = None,
        scorers: Iterable[Scorer] = (),
        timeout_ms: float | None = None,
    ) -> "Grader":
        """`scorers` are added to the configured ones; `timeout_ms` replaces the configured one."""
        timeout_s = (timeout_ms or project.config.timeout_ms) / 1000
        loaded, judge = load_scorers(project, workflow_id, scorers), None
        if project.config.judge:
            from pytest_cefeval.scorers.judge import Judge

            judge = Judge(project.config.judge, project.place("judge"), timeout_s)
        return cls(header_limits, _understood(result_fields), loaded, judge, timeout_s)

    @property
    def names(self) -> list[str]:
        """Who scores besides the matchers: what a resume must not change."""
        return sorted(filter(None, [*self.scorers, self.judge_name]))

    @property
    def judge_name(self) -> str | None:
        return f"{RUBRIC_KEY}:{self.judge.config.model}" if self.judge else None

    def may_wait(self, case: Case) -> bool:
        """Whether grading could wait for long: on a scorer or the judge."""
        return bool(self.scorers or (self.judge and case.rubric))

    def problems(self, cases: Iterable[Case]) -> list[str]:
        """Why these cases cannot be graded."""
        return self.judge.problems if self.judge and any(case.rubric for case in cases) else []

    def warnings(self, cases: Collection[Case]) -> list[str]:
        """What will get no verdict."""
        warnings = check_result_compatibility(self.result_fields, cases).warnings()
        if self.judge is None and (ids := [case.id for case in cases if case.rubric]):
            warnings.append(
                f"there is no [tool.cefeval.judge], so the rubric gets no verdict in {some_of(ids)}"
            )
        return warnings

    def grade(self, case: Case, record: RunRecord, run: Run) -> None:
        """Fill in the scores, the verdict and the judge's cost.

        Of the scores that the record has, assertions are kept, and so is a verdict on this rubric.
        """
        completed, metrics = record.status == "completed", record.metrics
        scores = score_fields(case.expected, record.output, self.result_fields) if completed else []
        if completed and self.scorers:
            scores += run_scorers(self.scorers, case, record.output, run, self.timeout_s)
        if completed and case.rubric:
            scores.append(self._judged(case, record, run))
        if record.scores:
            scores += [score for score in record.scores if score.scorer == ASSERTION_SCORER]
        if self.header_limits or case.limits:
            scores += score_limits(
                {**(self.header_limits or {}), **(case.limits or {})},
                duration_ms=metrics.duration_ms,
                tokens=metrics.tokens,
                steps=metrics.steps,
                cost=metrics.cost,
            )
        record.scores = scores
        record.passed = completed and verdict(scores)

    def _judged(self, case: Case, record: RunRecord, run: Run) -> Score:
        for kept in record.scores:
            if (
                kept.scorer == JUDGE_SCORER
                and kept.expected == case.rubric
                and kept.passed is not None
            ):
                return kept
        score = Score(scorer=JUDGE_SCORER, key=RUBRIC_KEY, expected=case.rubric)
        if self.judge is None:
            score.reason = "no judge is configured"
        else:
            judgement = self.judge.ask(case, record.output, run.cancelled)
            score.passed, score.reason, record.metrics.judge_cost = judgement
        return score


def _understood(result_fields: Any) -> ResultFields | None:
    """Another tool may have stored a Result in a shape of its own."""
    if not isinstance(result_fields, Mapping):
        return None
    return {name: kind if isinstance(kind, str) else "any" for name, kind in result_fields.items()}
