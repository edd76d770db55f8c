"""The view model: what a page says, as JSON. The verdict comes first, then figures, then runs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from pytest_cefeval.analysis.comparison import Comparison
from pytest_cefeval.analysis.ranking import Leaderboard, rank, variant_name
from pytest_cefeval.analysis.runs import by_case
from pytest_cefeval.analysis.summary import headline, summary_of
from pytest_cefeval.names import counted, some_of
from pytest_cefeval.reports import figures, tables, wording
from pytest_cefeval.reports.html import cards, charts
from pytest_cefeval.reports.html.cards import MOST_ROWS, table_card
from pytest_cefeval.reports.html.charts import Card
from pytest_cefeval.reports.html.runs import RunList, Shown, started
from pytest_cefeval.reports.leaderboard import (
    leaderboard_alerts,
    leaderboard_sentences,
    leaderboard_table,
    leaderboard_title,
)
from pytest_cefeval.reports.wording import Fact, Line, Tone
from pytest_cefeval.results.keys import base_id
from pytest_cefeval.results.records import Experiment, Results
from pytest_cefeval.results.summary import Summary
from pytest_cefeval.text import one_line

_MOST_NAMED = 10


@dataclass(kw_only=True)
class Page:
    """`runs` is None on a first screen that is drawn before the runs are read."""

    kind: str
    title: str
    # What tells this page's browser tab from another's.
    name: str
    about: dict[str, object] = field(default_factory=dict)
    verdict: dict[str, Any] | None = None
    alerts: list[Line] = field(default_factory=list)
    facts: list[Fact] = field(default_factory=list)
    cards: list[Card | None] = field(default_factory=list)
    runs: RunList | None = None

    @property
    def tab_title(self) -> str:
        return one_line(f"{self.name} · {self.title}")

    def to_json(self, *, served: bool) -> dict[str, Any]:
        shown = self.runs.shown if self.runs else ()
        return {
            "kind": self.kind,
            "title": self.title,
            "tabTitle": self.tab_title,
            "about": [(key, one_line(str(it), 400)) for key, it in self.about.items() if it],
            "verdict": self.verdict,
            "alerts": [line._asdict() for line in self.alerts],
            "facts": [fact._asdict() for fact in self.facts],
            "cards": [card for card in self.cards if card],
            "running": served and any(each.results.meta.status == "running" for each in shown),
            "runs": self.runs and self.runs.to_json(served=served),
        }


def summary_page(meta: Experiment) -> Page:
    """What can be said of an experiment without reading a run."""
    page = Page(
        kind=f"{meta.kind} report", title=wording.what_ran(meta), name=meta.id, about=_about(meta)
    )
    if summary := meta.summary:
        page.facts = wording.facts(meta, summary)
        page.alerts = wording.alerts(Results(meta, []))
        page.verdict = _headline(meta, summary, page.facts[0])
        page.cards = list(map(table_card, tables.summary_tables(meta, summary, MOST_ROWS)))
    return page


def one_experiment(
    results: Results, baseline: Results | None, comparison: Comparison | None
) -> Page:
    """An experiment, against its baseline if it has one."""
    page = summary_page(_summed_up(results))
    shown = [Shown(results, results.meta.id)]
    if baseline:
        title = f"{baseline.meta.id} (baseline)"
        shown.insert(0, Shown(baseline, title, listed=False, is_reference=True))
    page.runs = runs = RunList(shown)
    page.alerts = wording.alerts(results)
    if baseline and comparison:
        _add_comparison(page, runs, baseline, results, comparison)
    if results.is_suite:
        board = rank([results])
        page.cards[:0] = _leaderboard_cards([results], board)
        if page.verdict and not comparison:
            page.verdict["sentences"] += leaderboard_sentences(board)
    else:
        page.cards += cards.confusion_cards(shown[-1], runs)
        times = [(run, run.metrics.duration_ms) for run in results.runs]
        costs = [(run, run.metrics.cost) for run in results.runs]
        page.cards.append(charts.histogram("Latency", runs, times, figures.duration))
        page.cards.append(charts.histogram("Cost", runs, costs, figures.money))
    return page


def history(series: Sequence[Results], comparison: Comparison) -> Page:
    """Experiments in order. The verdict and the list of cases are the last against the first."""
    first, last = series[0], series[-1]
    metas = [_summed_up(each) for each in series]
    page = summary_page(metas[-1])
    page.kind, page.name = "comparison report", f"{last.meta.id} against {first.meta.id}"
    page.runs = RunList([Shown(each, each.meta.id, each is last, each is first) for each in series])
    page.alerts = wording.history_alerts(series)
    page.cards = []
    _add_comparison(page, page.runs, first, last, comparison)
    page.cards[:0] = charts.over_time(metas, lambda meta: "", numbered=True)
    page.cards += [cards.fields_over_time(series), table_card(tables.experiments_table(metas))]
    return page


def rivals(experiments: Sequence[Results], board: Leaderboard) -> Page:
    """Variants or contestants, ranked. The leader's run stands beside any other's."""
    leader = board.standings[0] if board.standings else None
    names = {each.experiment: each.name for each in board.standings}
    first = experiments[0].meta
    shown = [
        Shown(
            each,
            each.meta.id if each.is_suite else names.get(each.meta.id, each.meta.id),
            is_reference=leader is not None and each.meta.id == leader.experiment,
        )
        for each in experiments
    ]
    runs_of = {base_id(each.meta) for each in experiments}
    ids = runs_of.pop() if len(runs_of) == 1 else some_of((it.meta.id for it in experiments), 3)
    title = "No one was scored" if not leader or leader.score is None else f"{leader.name} leads"
    return Page(
        kind="leaderboard",
        title=leaderboard_title(experiments, board),
        name=ids,
        about={"experiment": ids, "started": started(first)},
        verdict=_verdict(None, one_line(title), leaderboard_sentences(board)),
        alerts=leaderboard_alerts(experiments),
        cards=_leaderboard_cards(experiments, board),
        runs=RunList(shown),
    )


def case_history(series: Sequence[Results]) -> Page:
    """`series` holds the runs of one case alone, oldest first."""
    shown = [
        Shown(each, " · ".join(filter(None, [each.meta.id, _remark(each.meta)])))
        for each in reversed(series)
    ]
    last = series[-1].meta
    return Page(
        kind="history of a case",
        title=one_line(f"{last.dataset}, in {counted(len(series), 'experiment')}"),
        name="History",
        runs=RunList(shown),
    )


def _remark(meta: Experiment) -> str:
    """What sets an experiment apart from others of its dataset."""
    return one_line(", ".join(filter(None, [variant_name(meta.params), meta.note])), 300)


def _summed_up(results: Results) -> Experiment:
    return results.meta.model_copy(update={"summary": summary_of(results)})


def _about(meta: Experiment) -> dict[str, object]:
    return {
        "experiment": meta.id,
        "started": started(meta),
        "commit": meta.git_commit and meta.git_commit[:10],
        "drafts": some_of(meta.drafts, 3),
        "rescored from": meta.rescored_from,
        **meta.tool_versions,
    }


def _leaderboard_cards(experiments: Sequence[Results], board: Leaderboard) -> list[Card | None]:
    return [
        table_card(leaderboard_table(board, len(board.standings)), wide=True),
        charts.cost_against_score(board),
        *cards.rivals_cards(experiments, board),
    ]


def _verdict(tone: Tone, title: str, sentences: Iterable[str], **more: Any) -> dict[str, Any]:
    return {"tone": tone, "title": title, "sentences": list(sentences), "moved": [], **more}


def _gauge(axis: charts.Axis, value: float, interval: Any, caption: str) -> dict[str, Any]:
    return {
        "share": axis.place(value),
        "interval": axis.span(interval),
        "ticks": axis.ticks,
        "caption": f"{caption} and its 95% interval",
    }


def _headline(meta: Experiment, summary: Summary, fact: Fact) -> dict[str, Any]:
    name, numeric, score, interval = headline(meta, summary)
    sentences = [f"{fact.detail[0].upper()}{fact.detail[1:]}."] if fact.detail else []
    if score is None:
        return _verdict(None, "Not scored", sentences)
    axis = charts.score_axis([score, *(interval or ())], numeric)
    gauge = interval and _gauge(axis, score, interval, name.capitalize())
    return _verdict(None, f"{fact.value} {fact.label}", sentences, gauge=gauge)


def _add_comparison(
    page: Page, runs: RunList, baseline: Results, results: Results, comparison: Comparison
) -> None:
    title = wording.verdict_title(comparison)
    moved = _moved(runs, baseline, results, comparison)
    page.verdict = _verdict(
        title.tone, title.text, wording.verdict_sentences(comparison), moved=moved
    )
    if tested := wording.deciding_first(comparison):
        name, change = tested[0]
        numeric = change is not comparison.accuracy
        reach = charts.round_up(max(map(abs, change.interval))) or 0.01
        axis = charts.linear_axis(-reach, reach, lambda delta: figures.difference(delta, numeric))
        caption = f"Change in {one_line(name, 60)}{'' if numeric else ', in points,'}"
        gauge = _gauge(axis, change.delta, change.interval, caption)
        page.verdict["gauge"] = gauge | {"aboutZero": True}
    versions = {"baseline": baseline.meta.id, "baseline version": baseline.meta.workflow_version}
    page.about = {"experiment": results.meta.id, **versions} | page.about
    page.alerts += wording.comparison_warnings(comparison)
    # After the table of fields, where there is one.
    page.cards[1:1] = map(table_card, tables.comparison_tables(comparison, MOST_ROWS))


def _moved(
    runs: RunList, baseline: Results, results: Results, comparison: Comparison
) -> list[dict[str, Any]]:
    """The lists under the verdict. A case that the candidate lacks has the baseline's runs."""
    own = by_case(baseline.runs) | by_case(results.runs)
    return [
        {
            "text": f"{counted(len(names), 'case')} {label}",
            "tone": tone,
            "runs": runs.mark((run for name in names for run in own[name]), "change", label),
            "names": names[:_MOST_NAMED],
            "more": f" and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED),
        }
        for label, names, tone in wording.case_lists(comparison)
    ]
