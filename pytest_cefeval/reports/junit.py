"""`junit.xml`, valid against Jenkins's junit-10 schema."""

import functools
import io
import math

from markupsafe import escape

from pytest_cefeval.analysis.comparison import Comparison
from pytest_cefeval.analysis.runs import cell_composite, is_measured, outcome
from pytest_cefeval.analysis.statistics import Interval, total
from pytest_cefeval.analysis.summary import has_verdicts, summary_of
from pytest_cefeval.reports.wording import alerts, describe_miss, run_name
from pytest_cefeval.results.records import Results, RunRecord
from pytest_cefeval.scoring.score import LIMIT_SCORER, Score
from pytest_cefeval.text import one_line

# GitLab refuses a file of 30 MB.
MOST_BYTES = 29_000_000
_MOST_SCORES = 30
_VERDICTS = {True: "pass", False: "fail", None: "n/a"}
_UNSCORED = '><skipped message="unscored: nothing gave a verdict"/></testcase>\n'
_ELEMENTS = {"completed": ("failure", "miss"), "failed": ("error", "failed")}


def score_properties(run: RunRecord) -> list[tuple[str, str]]:
    """Bounded, and free of characters that XML forbids. Markup is left for the writer to escape."""
    scores = run.scores
    if len(scores) > _MOST_SCORES:
        scores = sorted(scores, key=lambda score: score.passed is not False)[:_MOST_SCORES]
    properties = [(_property_name(score.scorer, score.key), _shown(score)) for score in scores]
    if run.cell is not None:
        properties.append(("composite", f"{cell_composite(run):g}"))
    return properties


def _shown(score: Score) -> str:
    if score.value is None:
        return _VERDICTS[score.passed]
    return f"{'' if score.passed is None else _VERDICTS[score.passed]} {score.value:g}".lstrip()


@functools.lru_cache(1024)
def _property_name(scorer: str, key: str) -> str:
    return f"{'limit' if scorer == LIMIT_SCORER else 'score'}.{one_line(key, 100)}"


def render_junit(
    results: Results, most_bytes: int = MOST_BYTES, comparison: Comparison | None = None
) -> bytes:
    """To stay under `most_bytes` it gives up the scores, then the long texts, but never a run."""
    meta, runs = results.meta, results.runs
    suite = _attribute(f"{meta.workflow_id}.{meta.subject or meta.dataset}")
    names = [_attribute(run_name(run, meta)) for run in runs]
    starts = [
        f'<testcase classname="{suite}" name="{name}" time="{_seconds(run.metrics.duration_ms)}"'
        for name, run in zip(names, runs, strict=True)
    ]
    missed = {index: run for index, run in enumerate(runs) if outcome(run) is False}
    endings = [_UNSCORED if outcome(run) is None else "/>\n" for run in runs]
    errors = sum(not is_measured(run) for run in missed.values())
    counts = (
        f'tests="{len(runs)}" failures="{len(missed) - errors}" errors="{errors}" '
        f'time="{_seconds(total([run.metrics.duration_ms for run in runs]))}"'
    )
    head = (
        f'<?xml version="1.0" encoding="utf-8"?>\n<testsuites name="cefeval" {counts}>\n'
        f'<testsuite name="{suite}" {counts} skipped="{endings.count(_UNSCORED)}" '
        f'id="{_attribute(meta.id)}" '
        f'timestamp="{_attribute(meta.created_at)}">\n<properties>\n'
        + _summary_properties(results, comparison)
    ).encode()
    middle, tail = b"</properties>\n", b"</testsuite>\n</testsuites>\n"

    left = most_bytes - len(head + middle + tail) - len("".join(starts + endings).encode())
    room = left // max(1, len(missed))
    cases = "".join(
        [
            f"{start}>{_problem(missed[at], room)}</testcase>\n"
            if at in missed
            else start + endings[at]
            for at, start in enumerate(starts)
        ]
    ).encode()
    scores = _run_properties(runs, names, most_bytes - len(head + middle + tail) - len(cases))
    return b"".join([head, scores, middle, cases, tail])


def _summary_properties(results: Results, comparison: Comparison | None) -> str:
    meta, summary = results.meta, summary_of(results)
    properties = {
        "experiment": meta.id,
        "status": meta.status,
        "datasetVersion": meta.dataset_version,
        "workflowVersion": meta.workflow_version,
        "passRate": summary.pass_rate if has_verdicts(summary) else None,
        "passRateInterval": _pair(summary.pass_rate_interval),
        "composite": summary.composite,
        "unscored": summary.unscored,
        "breaches": summary.breaches,
        "faults": summary.faults,
        "cost": summary.total_cost,
        "paidCost": summary.paid_cost,
        **{f"param.{key}": value for key, value in meta.params.items()},
        **{f"mean.{key}": field.mean for key, field in summary.fields.items()},
        **{f"interval.{key}": _pair(field.interval) for key, field in summary.fields.items()},
        **{f"tag.{key}": tag.rate for key, tag in summary.tags.items()},
        **{f"fault.{reason}": count for reason, count in summary.fault_reasons.items()},
        **(_verdict_properties(comparison) if comparison else {}),
        **{f"metric.{key}": value for key, value in summary.metrics.items()},
        **{f"alert.{at}": line.text for at, line in enumerate(alerts(results), 1)},
    }
    return "".join(
        f'<property name="{_attribute(name)}" value="{_attribute(str(value))}"/>\n'
        for name, value in properties.items()
        if value is not None
    )


def _pair(interval: Interval | None) -> str | None:
    return interval and " ".join(f"{end:.4g}" for end in interval)


def _verdict_properties(comparison: Comparison) -> dict[str, object]:
    properties: dict[str, object] = {
        "baseline": comparison.baseline_id,
        "verdict": comparison.verdict,
    }
    for name, each in comparison.tested:
        properties |= {f"delta.{name}": each.delta, f"pValue.{name}": each.p_value}
    return properties


def _run_properties(runs: list[RunRecord], names: list[str], room: int) -> bytes:
    """All or none. The schema has no properties on a test case, so each is named after its run."""
    attribute = functools.cache(_attribute)
    lines = io.BytesIO()
    for name, run in zip(names, runs, strict=True):
        for key, value in score_properties(run):
            lines.write(f'<property name="{name}:{attribute(key)}" value="{value}"/>\n'.encode())
        if lines.tell() > room:
            return b""
    return lines.getvalue()


def _problem(run: RunRecord, room: int) -> str:
    element, kind = _ELEMENTS.get(run.status, ("error", run.status))
    if run.fault is not None:
        element, kind = "error", "fault"
    start = f'<{element} type="{kind}"'
    text = describe_miss(run)
    message = text.partition("\n")[0]
    whole = f'{start} message="{_attribute(message)}">{escape(text)}</{element}>'
    room -= len("</testcase>")
    if len(whole.encode()) <= room:
        return whole
    width = min(200, room - len(f'{start} message=""/>'))
    while width > 0:
        if len((short := f'{start} message="{_attribute(message, width)}"/>').encode()) <= room:
            return short
        width = width * 3 // 4
    return f"{start}/>"


def _attribute(text: str, most: int = 300) -> str:
    return str(escape(one_line(text, most)))


def _seconds(milliseconds: float | None) -> str:
    return f"{milliseconds / 1000:.3f}" if milliseconds and 0 < milliseconds < math.inf else "0.000"
