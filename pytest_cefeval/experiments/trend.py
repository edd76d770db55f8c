"""Several experiments in a row."""

import dataclasses
import itertools
from collections.abc import Sequence

from pytest_cefeval.experiments.comparison import Comparison, TrendPoint, compare_results
from pytest_cefeval.experiments.results import Results
from pytest_cefeval.experiments.summary import headline_score, summary_of


def compare_series(series: Sequence[Results]) -> Comparison:
    """The last against the first. Of three or more, also each against the one before it."""
    overall = compare_results(series[0], series[-1])
    if len(series) < 3:
        return overall
    steps = [None, *itertools.starmap(compare_results, itertools.pairwise(series))]
    return dataclasses.replace(overall, trend=list(map(_point, series, steps)))


def _point(results: Results, step: Comparison | None) -> TrendPoint:
    meta = results.meta
    score, interval = headline_score(meta, summary_of(results))
    return TrendPoint(
        id=meta.id,
        workflow_version=meta.workflow_version,
        created_at=meta.created_at,
        score=score,
        interval=interval,
        delta=step.delta if step else None,
        p_value=step.p_value if step else None,
        verdict=step.verdict if step else None,
    )
