"""Whole pages: the verdict first, then the figures, then the runs."""

import base64
import hashlib
from collections.abc import Sequence
from pathlib import Path

from markupsafe import Markup

from pytest_cefeval.experiments.comparison import Comparison
from pytest_cefeval.experiments.leaderboard import leaderboard
from pytest_cefeval.experiments.results import Results
from pytest_cefeval.experiments.summary import headline_score, summary_of
from pytest_cefeval.names import some_of
from pytest_cefeval.reports import figures, tables, wording
from pytest_cefeval.reports.facts import Fact, facts
from pytest_cefeval.reports.html import dataset, parts
from pytest_cefeval.reports.html.overlay import PERCENT_AXIS, overlay_cards
from pytest_cefeval.reports.html.parts import NOTHING, fill, join, table_card
from pytest_cefeval.reports.html.runs import run_lines
from pytest_cefeval.reports.html.suite import COMPOSITE_AXIS, suite_cards
from pytest_cefeval.text import one_line, printable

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
        confusions = dataset.confusion_cards(results.runs, summary_of(results))
        cards = [fields, changes, *confusions, *dataset.usage_cards(results.runs)]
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
