"""Whole pages: the verdict first, then the figures, then the runs."""

import base64
import hashlib
import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from markupsafe import Markup

from pytest_cefeval.analysis.comparison import Comparison
from pytest_cefeval.analysis.leaderboard import leaderboard
from pytest_cefeval.analysis.summary import by_case, headline_score, outcome, summary_of
from pytest_cefeval.names import some_of
from pytest_cefeval.reports import figures, tables, wording
from pytest_cefeval.reports.html import parts
from pytest_cefeval.reports.html.cards import (
    COMPOSITE_AXIS,
    PERCENT_AXIS,
    confusion_cards,
    overlay_cards,
    suite_cards,
    usage_cards,
)
from pytest_cefeval.reports.html.parts import NOTHING, fill, join, table_card
from pytest_cefeval.reports.rows import encode_json, value_room
from pytest_cefeval.reports.wording import Fact, facts, run_name
from pytest_cefeval.results.brief import shrink
from pytest_cefeval.results.records import Results, RunRecord
from pytest_cefeval.scoring.score import LIMIT_SCORER, Score
from pytest_cefeval.text import one_line, printable

_MOST_SCORES = 50
# Shortening a line of this size would save little, and it is slow.
_ALWAYS_WHOLE = 1500
_STATES = {True: "passed", False: "missed", None: "unscored"}
_CELL_FACTS = ("fixture", "model", "thinking", "rep", "attempts", "assistantTurns", "modelTimeS")


def run_lines(results: Results, baseline: Results | None, comparison: Comparison | None) -> bytes:
    """Each line holds the fields that `parseRun` in `report.js` names, in that order."""
    marks = _marks(results, comparison)
    before = by_case(baseline.runs) if baseline else {}
    room = value_room(results) * (2 if results.is_suite else 1)
    lines = io.BytesIO()
    for run in results.runs:
        case, metrics, own_marks = (
            results.cases.get(run.case_id),
            run.metrics,
            marks.get(run.case_id, ()),
        )
        asked: tuple[Any, ...]
        if run.cell:
            asked = (
                {key: run.cell[key] for key in _CELL_FACTS if key in run.cell},
                None,
                None,
                None,
            )
            own_marks += ("contended",) * bool(run.cell.get("contended"))
        else:
            asked = (case.input, case.expected, case.tags, case.rubric) if case else (None,) * 4
        earlier = None
        if (same_case := before.get(run.case_id)) and "edited" not in own_marks:
            # The same repeat if the baseline has it; runs are sorted by repeat.
            earlier = same_case[min(run.repeat, len(same_case)) - 1]
        head = (run_name(run, results.meta), own_marks, metrics.duration_ms, metrics.tokens)
        line = encode_json((*head, metrics.cost, *asked, _side(run), earlier and _side(earlier)))
        if len(line) > max(2 * room, _ALWAYS_WHOLE):
            sides = [side and _short_side(side, room) for side in (run, earlier)]
            short = [shrink(value, room) for value in asked]
            line = encode_json((*head, metrics.cost, *short, *sides))
        # With no "<" in it, no text can close the script element.
        lines.write(b"\n" * bool(lines.tell()) + line.replace(b"<", b"\\u003c"))
    return lines.getvalue()


def _marks(results: Results, comparison: Comparison | None) -> dict[str, tuple[str, ...]]:
    lists = {"flaky": summary_of(results).flaky}
    if comparison:
        diff = comparison.dataset_diff
        moved = {"regressed": comparison.regressed, "fixed": comparison.fixed}
        lists = {**moved, "new": diff.added, "edited": diff.edited, **lists}
    marks: dict[str, tuple[str, ...]] = {}
    for mark, case_ids in lists.items():
        for case_id in case_ids:
            marks[case_id] = (*marks.get(case_id, ()), mark)
    return marks


def _state(run: RunRecord) -> str:
    if run.fault is not None:
        return "fault"
    if run.status == "completed":
        return _STATES[outcome(run)]
    return "timeout" if run.status == "timeout" else "error"


def _scores(scores: Iterable[Score]) -> list[tuple[Any, ...]]:
    return [
        (s.key, s.passed, s.scorer == LIMIT_SCORER, s.expected, s.actual, s.reason, s.value)
        for s in scores
    ]


def _side(run: RunRecord) -> tuple[Any, ...]:
    return _state(run), run.fault or run.error, run.output, _scores(run.scores)


def _short_side(run: RunRecord, room: int) -> tuple[Any, ...]:
    misses_first = sorted(run.scores, key=lambda score: score.passed is not False)
    scores = _scores(run.scores if len(run.scores) <= _MOST_SCORES else misses_first[:_MOST_SCORES])
    each = room // max(4, len(scores))
    short = [(key, *(shrink(value, each) for value in rest)) for key, *rest in scores]
    return _state(run), shrink(run.fault or run.error, room), shrink(run.output, room), short


_FOLDER = Path(__file__).parent
_MOST_ROWS = 50
_HALF_WIDTHS = (0.002, 0.01, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6)


def experiment_page(
    results: Results, baseline: Results | None, comparison: Comparison | None
) -> bytes:
    fields = table_card(tables.fields_table(summary_of(results), _MOST_ROWS))
    changes = table_card(tables.changes_table(comparison, _MOST_ROWS)) if comparison else NOTHING
    if results.is_suite:
        cards = [*suite_cards(leaderboard(results.runs)), changes, fields]
        _, *failures = tables.misses_tables(results, None, _MOST_ROWS)
        cards += [table_card(each, wide=True) for each in failures]
    else:
        confusions = confusion_cards(results.runs, summary_of(results))
        cards = [fields, changes, *confusions, *usage_cards(results.runs)]
    return _page(results.meta.kind, results, baseline, comparison, cards)


def comparison_page(series: Sequence[Results], comparison: Comparison) -> bytes:
    """The experiments overlaid. The verdict and the runs are the last against the first."""
    cards = overlay_cards(series, comparison)
    return _page("comparison", series[-1], series[0], comparison, cards)


def _page(
    kind: str,
    results: Results,
    baseline: Results | None,
    comparison: Comparison | None,
    cards: Sequence[Markup],
) -> bytes:
    listed = facts(results.meta, summary_of(results))
    alerts = wording.alerts(results)
    if comparison:
        verdict = _verdict(comparison)
        alerts += wording.comparison_warnings(comparison)
    else:
        verdict = _headline(results, listed.pop(0))
    style, script, template = (
        (_FOLDER / f"report.{suffix}").read_text("utf-8") for suffix in ("css", "js", "html")
    )
    page = Markup(template).format(
        title=wording.what_ran(results.meta),
        kind=kind,
        runs_of=results.meta.kind,
        about=_about(results, baseline),
        verdict=verdict,
        alerts=join(fill('<p class="alert {}">{}</p>', tone, text) for text, tone in alerts),
        tiles=parts.tiles(listed),
        cards=join(cards),
        style=Markup(style),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    top, _, bottom = printable(str(page)).encode().rpartition(b"<!-- runs -->")
    return b"".join([top, run_lines(results, baseline, comparison), bottom])


def _about(results: Results, baseline: Results | None) -> Markup:
    meta = results.meta
    about = {
        "experiment": meta.id,
        "baseline": baseline and baseline.meta.id,
        "baseline version": baseline and baseline.meta.workflow_version,
        "started": meta.created_at and f"{meta.created_at[:16].replace('T', ' ')} UTC",
        "commit": meta.git_commit and meta.git_commit[:10],
        "drafts": some_of(meta.drafts, 3),
        "rescored from": meta.rescored_from,
        **meta.tool_versions,
    }
    template = "<li>{} <b>{}</b></li>"
    return join(fill(template, key, one_line(str(value))) for key, value in about.items() if value)


def _hero(tone: str | None, title: str, words: Markup, chart: Markup, caption: str) -> Markup:
    figure = fill("<figure>{}<figcaption>{}</figcaption></figure>", chart, caption)
    template = '<section class="verdict {}"><div><h2>{}</h2>{}</div>{}</section>'
    return fill(template, tone or "", title, words, figure if chart else NOTHING)


def _headline(results: Results, fact: Fact) -> Markup:
    score, interval = headline_score(results.meta, summary_of(results))
    chart = NOTHING
    if score is not None and interval:
        chart = parts.track(score, interval)
        chart += parts.axis(COMPOSITE_AXIS if results.is_suite else PERCENT_AXIS)
    words = fill(
        '<p>{}</p><p class="note">No baseline to compare with.</p>',
        fact.detail and f"{fact.detail[0].upper()}{fact.detail[1:]}.",
    )
    title = "Not scored" if score is None else f"{fact.value} {fact.label}"
    return _hero(None, title, words, chart, f"{fact.label.capitalize()} and its 95% interval")


def _verdict(comparison: Comparison) -> Markup:
    title = wording.verdict_title(comparison)
    words = join(fill("<p>{}</p>", each) for each in wording.verdict_sentences(comparison))
    lists = (
        fill(
            '<li><b class="{}">{:,} {}</b> {}</li>',
            *(tone or "", len(names), label, one_line(wording.some_names(names), 1200)),
        )
        for label, names, tone in wording.case_lists(comparison)
    )
    words += fill('<ul class="moved">{}</ul>', join(lists))
    chart, is_suite = NOTHING, comparison.measure == "composite"
    if comparison.delta is not None and comparison.delta_interval:
        reach = max(map(abs, comparison.delta_interval))
        half = next((each for each in _HALF_WIDTHS if each >= reach), max(1.0, reach))
        delta, low, high = (
            0.5 + value / half / 2 for value in (comparison.delta, *comparison.delta_interval)
        )
        chart = fill('<div class="about-zero">{}</div>', parts.track(delta, (low, high)))
        chart += parts.axis(figures.difference(half * at / 2, is_suite) for at in range(-2, 3))
    caption = f"Change{'' if is_suite else ' in points'} and its 95% interval"
    return _hero(title.tone, title.text, words, chart, caption)
