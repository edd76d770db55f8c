"""Experiments built in memory, for the tests of summaries, comparisons and reports."""

from pytest_cefeval.analysis.comparison import compare_results
from pytest_cefeval.analysis.summary import summarize
from pytest_cefeval.cases import Case
from pytest_cefeval.commands.publish import render_reports
from pytest_cefeval.results.records import Experiment, Results, RunMetrics, RunRecord
from pytest_cefeval.scoring.fields import score_fields
from pytest_cefeval.scoring.score import FIELD_SCORER, Score, verdict

HOSTILE = (
    "=cmd|' /C calc'!A0 </script><img src=x onerror=\"document.title='owned'\"> ]]> <!-- runs -->"
    "\x00\x1b[2J\x9b\u202e\r\n::error::forged `a` \\| [x](http://localhost/) @someone {0} &amp;"
)


def field(key, passed, **more):
    return Score(passed, scorer=FIELD_SCORER, key=key, **more)


def number(key, value):
    """A scorer's number, with a verdict if it lies from 0 to 1."""
    return Score(value >= 0.5 if 0 <= value <= 1 else None, key=key, value=value)


def run(case_id, *scores, repeat=1, ms=10.0, tokens=None, cost=None, judge_cost=None, **more):
    """A bare True or False stands for the score of a field named `label`."""
    scores = [field("label", s) if isinstance(s, bool) else s for s in scores]
    more = {"status": "completed", "case_sha256": f"sha-{case_id}", **more}
    measured = more["status"] == "completed" and "fault" not in more
    more.setdefault("passed", measured and verdict(scores))
    metrics = RunMetrics(ms, tokens, None, cost, judge_cost)
    return RunRecord(case_id=case_id, repeat=repeat, scores=scores, metrics=metrics, **more)


def cell(fixture, model, composite, *scores, rep=1, contended=False, cost=None, ms=1000.0, **more):
    status = more.get("status", "completed")
    row = {
        "fixture": fixture,
        "model": model,
        "thinking": "low",
        "rep": rep,
        "status": "ok" if status == "completed" else "error",
        "contended": contended,
        "costUsd": cost or 0,
        "priced": cost is not None,
        "composite": composite,
        "errorMessage": more.get("error", ""),
        **more.pop("metrics", {}),
    }
    more.setdefault("output", {"metrics": {}, "composite": composite, "commits": ["abc fix: it"]})
    more.setdefault("case_sha256", f"sha-{fixture}")
    case_id = f"{fixture}__{model.replace('/', '-')}__low"
    return run(case_id, *scores, repeat=rep, cost=cost, ms=ms, tokens=100, cell=row, **more)


def experiment(runs, experiment_id="exp", cases=(), superseded=(), **meta):
    runs = sorted(runs, key=lambda each: (each.repeat, each.case_id))
    defaults = {
        "kind": "suite" if any(each.cell for each in runs) else "dataset",
        "workflow_id": "flow",
        "dataset": "tickets",
        "status": "completed",
        "repeats": max((each.repeat for each in runs), default=1),
        "created_at": "2027-01-02T03:04:05.000Z",
    }
    meta = Experiment(id=experiment_id, **defaults | meta)
    results = Results(meta, runs, {case.id: case for case in cases}, list(superseded))
    meta.summary = summarize(results)
    return results


def verdicts(letters, experiment_id="exp", **meta):
    """One case for each letter: p passed, f failed, u unscored, e errored, x a judge's fault."""
    scores = {"p": [True], "f": [False], "x": [True]}
    endings = {"e": {"status": "failed", "error": "boom"}, "x": {"fault": "the judge said 401"}}
    runs = [
        run(f"c{at:02}", *scores.get(letter, ()), **endings.get(letter, {}))
        for at, letter in enumerate(letters)
    ]
    return experiment(runs, experiment_id, **meta)


def scored(cases, answer, experiment_id="exp", **meta):
    """`answer(case)` is the output, and is scored as in a real run."""
    outputs = [(case, answer(case)) for case in cases]
    runs = [
        run(case.id, *score_fields(case.expected, output), output=output, ms=5.0 + at % 97)
        for at, (case, output) in enumerate(outputs)
    ]
    return experiment(runs, experiment_id, cases, **meta)


def hostile_dataset(experiment_id="exp"):
    """Hostile text in every place that users or other tools can write."""
    cases = [
        Case(
            f"c{at}",
            {"text": HOSTILE + "\ud800"},
            {"label": f"{HOSTILE[:70]}{at % 2}"},
            None,
            [HOSTILE],
        )
        for at in range(4)
    ]
    results = scored(cases, lambda case: {"label": HOSTILE, HOSTILE: 1}, experiment_id)
    runs = [
        *results.runs,
        run("raised", status="failed", error=HOSTILE),
        run("custom", Score(False, HOSTILE, key=HOSTILE), output=HOSTILE),
        run(HOSTILE, experiment_id == "old"),
    ]
    names = {"dataset": HOSTILE, "workflow_version": HOSTILE, "tool_versions": {HOSTILE: HOSTILE}}
    results = experiment(runs, experiment_id, cases, **names)
    results.unreadable.append(HOSTILE)
    return results


def hostile_suite(experiment_id="exp"):
    output = {"metrics": {HOSTILE: HOSTILE}, "composite": 0.5, "commits": [HOSTILE]}
    runs = [
        cell(HOSTILE, HOSTILE, 0.5, output=output, metrics={HOSTILE: HOSTILE}),
        cell("f", HOSTILE, 0, status="failed", error=HOSTILE, fault=HOSTILE),
    ]
    return experiment(runs, experiment_id)


def reports(results, baseline=None):
    return render_reports(results, baseline, baseline and compare_results(baseline, results))


def equal_workflows(chance, cases, numbers):
    """Two experiments of one workflow, with a verdict and that many numeric scores in each run."""
    ease = [chance.random() for _ in range(cases)]

    def one(at):
        scores = [Score(key=f"n{n}", value=chance.gauss(ease[at], 0.3)) for n in range(numbers)]
        return run(f"c{at}", chance.random() < ease[at], *scores)

    return [experiment(map(one, range(cases)), name) for name in ("old", "new")]
