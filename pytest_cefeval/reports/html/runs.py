"""The runs on a page, each with the facets by which a link or a filter selects it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from pytest_cefeval.analysis.runs import (
    ScoreId,
    Scoresheet,
    breaches,
    contestant_of,
    outcome,
    score_names,
    state,
    unit_of,
)
from pytest_cefeval.analysis.summary import fault_reason, summary_of
from pytest_cefeval.reports import figures, wording
from pytest_cefeval.reports.rows import encode_json
from pytest_cefeval.results.brief import shrink
from pytest_cefeval.results.keys import scope_of
from pytest_cefeval.results.records import Experiment, Results, RunRecord
from pytest_cefeval.scoring.score import LIMIT_SCORER, Score
from pytest_cefeval.text import clip

# A key and a value, as in an address: `outcome=missed`.
Facet = tuple[str, str]
# The facets that some runs have, and no others. A list is any one of its values.
Link = Mapping[str, str | Sequence[str]]

# About so many bytes are shared out among a page's cases, and as many among its runs.
VALUES_BYTES = 20_000_000
_LEAST_ROOM = 600
_MOST_ROOM = 20_000
_MOST_SCORES = 50
_CELL_FACTS = ("fixture", "agent", "model", "thinking")
_FACETS = {True: "passed", False: "failed", None: "unjudged"}


def address_of(meta: Experiment) -> str:
    """What `cefeval view` knows an experiment by."""
    return f"{scope_of(meta)}/{meta.id}"


@dataclass
class Shown:
    """An experiment on a page."""

    results: Results
    title: str
    # Whether the list of cases has its runs without being asked for them.
    listed: bool = True
    # Whether its run stands beside another experiment's run of the same case.
    is_reference: bool = False

    @cached_property
    def sheet(self) -> Scoresheet:
        return Scoresheet.of(self.results.runs, self.results.cases)


class Placed(NamedTuple):
    """A run, and the experiment that it belongs to."""

    results: Results
    run: RunRecord


class RunList:
    """All the runs of a page. Whatever counts some of them marks those, and links to the mark."""

    def __init__(self, shown: Sequence[Shown]) -> None:
        self.shown = shown
        self.placed = [Placed(each.results, run) for each in shown for run in each.results.runs]
        self._marks: defaultdict[int, list[Facet]] = defaultdict(list)
        for each in shown:
            if flaky := set(summary_of(each.results).flaky):
                self.mark((r for r in each.results.runs if r.case_id in flaky), "flag", "flaky")

    def mark(self, runs: Iterable[RunRecord], key: str, value: str) -> Link:
        """Gives the runs a facet, and returns the link that selects them."""
        facet = key, value
        for run in runs:
            self._marks[id(run)].append(facet)
        return {key: value}

    def has(self, run: RunRecord, key: str, value: str) -> bool:
        """Whether the run was given this mark."""
        return (key, value) in self._marks.get(id(run), ())

    def to_json(self, *, served: bool) -> dict[str, Any]:
        """The columns of `rows` and `cases` are those that `runs.js` names."""
        room = _room(len(self.placed))
        facets: dict[Facet, int] = {}
        cases = _Cases(max(len(each.results.cases) for each in self.shown))
        rows = []
        for index, each in enumerate(self.shown):
            results = each.results
            scores = list(map(each.sheet.scores, results.runs))
            names = score_names((score.scorer, score.key) for own in scores for score in own)
            for run, counted in zip(results.runs, scores, strict=True):
                own = _facets(results, run) + _score_facets(counted, names)
                own += self._marks.get(id(run), ())
                numbers = [facets.setdefault(facet, len(facets)) for facet in own]
                used = run.metrics.duration_ms, run.metrics.cost, usage_text(run)
                head = index, cases.number(results, run), run.repeat, numbers
                rows.append((*head, *used, *_values(run, room)))
        return {
            "experiments": self._experiments(served),
            "facets": list(facets),
            "cases": cases.rows,
            "rows": rows,
        }

    def _experiments(self, served: bool) -> list[dict[str, Any]]:
        later = Counter(each.results.meta.id for each in self.shown)
        experiments = []
        for each in self.shown:
            meta = each.results.meta
            # An exported baseline may have the candidate's id.
            later[meta.id] -= 1
            experiments.append(
                {
                    "name": meta.id + "~" * later[meta.id],
                    "title": each.title,
                    "started": started(meta),
                    "listed": each.listed,
                    "isReference": each.is_reference,
                    "of": address_of(meta) if served else None,
                }
            )
        return experiments


def started(meta: Experiment) -> str:
    """When the experiment began, to the minute."""
    return meta.created_at and f"{meta.created_at[:16].replace('T', ' ')} UTC"


def _room(count: int) -> int:
    return max(_LEAST_ROOM, min(_MOST_ROOM, VALUES_BYTES // max(1, count)))


def _score_facets(scores: Iterable[Score], names: Mapping[ScoreId, str]) -> list[Facet]:
    facets = []
    for score in scores:
        name = names[score.scorer, score.key]
        facets.append(("scored", name))
        if score.passed is not None or score.value is None:
            facets.append((_FACETS[score.passed], name))
    return facets


def _facets(results: Results, run: RunRecord) -> list[Facet]:
    """The outcome comes first."""
    facets: list[Facet] = [("outcome", state(run))]
    if run.fault is not None:
        facets.append(("fault", fault_reason(run)))
    if breaches(run):
        facets.append(("flag", "breach"))
    if run.cell:
        facets += [("fixture", unit_of(run)), ("contestant", contestant_of(run))]
        if run.cell.get("contended"):
            facets.append(("flag", "contended"))
    elif (case := results.cases.get(run.case_id)) and case.tags:
        facets += [("tag", tag) for tag in dict.fromkeys(case.tags)]
    return facets


def usage_text(run: RunRecord) -> str:
    """The time, tokens and cost that a run reported."""
    metrics, parts = run.metrics, []
    if metrics.duration_ms is not None:
        parts.append(figures.duration(metrics.duration_ms))
    if metrics.tokens is not None:
        parts.append(f"{figures.amount(metrics.tokens)} tokens")
    if metrics.cost is not None:
        parts.append(figures.money(metrics.cost))
    elif run.cell:
        parts.append("unpriced")
    return " · ".join(parts)


def score_rows(scores: Iterable[Score]) -> list[tuple[Any, ...]]:
    """The columns that `readScore` names. A pass needs no expected and actual value."""
    return [
        (s.key, "pass", s.value, None, None, s.reason)
        if s.passed
        else (s.key, _verdict(s), s.value, s.expected, s.actual, s.reason)
        for s in scores
    ]


def _verdict(score: Score) -> str | None:
    if score.passed is None:
        return None
    return "breach" if score.scorer == LIMIT_SCORER else "fail"


def _values(run: RunRecord, room: int) -> tuple[Any, ...]:
    """The gist of the run in a line, then its output, error and scores in about `room` bytes."""
    gist = None
    if outcome(run) is False:
        gist = wording.miss_in_one_line(run)
    elif run.cell and isinstance(composite := run.cell.get("composite"), int | float):
        gist = f"composite {figures.score(composite, True)}"
    values = run.output, run.fault or run.error, score_rows(run.scores)
    if len(encode_json(values)) <= room:
        return gist, *values
    misses_first = sorted(run.scores, key=lambda score: score.passed is not False)
    scores = score_rows(misses_first[:_MOST_SCORES])
    share = room // 4 // max(1, len(scores))
    short = [(name, *(shrink(value, share) for value in rest)) for name, *rest in scores]
    return gist, shrink(run.output, room // 2), shrink(run.fault or run.error, room // 2), short


def may_be_cut(run: RunRecord) -> bool:
    """Whether a page, or `brief` before it, may have shortened one of the run's values."""
    encoded = encode_json((run.output, run.fault or run.error, score_rows(run.scores)))
    return len(encoded) > _LEAST_ROOM or "…".encode() in encoded


def case_row(results: Results, run: RunRecord) -> tuple[Any, ...]:
    """The run's case, in the columns that `readCase` names."""
    if case := results.cases.get(run.case_id):
        return case.id, case.input, case.expected, case.rubric, case.metadata
    facts = run.cell and {key: run.cell[key] for key in _CELL_FACTS if run.cell.get(key)}
    return run.case_id, facts, None, None, None


class _Cases:
    """Each case once, however many runs it has; an edited case once for each content."""

    def __init__(self, count: int) -> None:
        self.rows: list[tuple[Any, ...]] = []
        self._numbers: dict[tuple[str, str | int], int] = {}
        self._room = _room(count)
        self._room_for_words = VALUES_BYTES // max(1, count)

    def number(self, results: Results, run: RunRecord) -> int:
        key = run.case_id, run.case_sha256 or id(results)
        if key not in self._numbers:
            self._numbers[key] = len(self.rows)
            case_id, *values = row = case_row(results, run)
            if len(encode_json(row)) > self._room:
                short = (shrink(value, self._room // 4) for value in values)
                row = case_id, *short, clip(distinct_words(values), self._room_for_words)
            self.rows.append(row)
        return self._numbers[key]


def script_json(value: Any) -> bytes:
    """JSON with no "<" in it, so that no text can close a script element."""
    return encode_json(value).replace(b"<", b"\\u003c")


def distinct_words(value: Any) -> str:
    """All that a search needs of a long value."""
    words = dict.fromkeys(word for text in _texts(value) for word in text.lower().split())
    return " ".join(words)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif value is not None:
        yield str(value)
