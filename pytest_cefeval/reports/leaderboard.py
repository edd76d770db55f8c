"""A leaderboard in words and tables, alike for a dataset's variants and a suite's contestants."""

from collections.abc import Sequence

from pytest_cefeval.analysis.ranking import Leaderboard, Standing
from pytest_cefeval.analysis.runs import State, is_measured, state, unit_of
from pytest_cefeval.analysis.sequential import SETTLED
from pytest_cefeval.analysis.statistics import total
from pytest_cefeval.analysis.summary import summary_of
from pytest_cefeval.names import counted, some_of
from pytest_cefeval.reports import figures, tables, wording
from pytest_cefeval.reports.tables import BLANK, Cell, Table, count_cell, name_cell, row
from pytest_cefeval.reports.wording import ERRORED, Line, Selection, Tone
from pytest_cefeval.results.records import Results
from pytest_cefeval.results.summary import TagSummary
from pytest_cefeval.text import one_line

_MOST_COLUMNS = 12
_MOST_SENTENCES = 6
_UNEVEN = "each score is over all of its own runs; rank and behind go by the cases weighed for both"
_CONTENDED = "* shared its provider with other cells, so its time is not comparable"
# Each run is in exactly one of these columns.
_COUNTS: dict[str, tuple[Tone, Sequence[str]]] = {
    "passed": (None, ["passed"]),
    "missed": ("bad", ["missed"]),
    "unscored": (None, ["unscored"]),
    "errors": ("bad", ERRORED),
    "faults": ("warn", ["fault"]),
}


def leaderboard_title(experiments: Sequence[Results], board: Leaderboard) -> str:
    """`triage v3: 6 variants`."""
    meta = experiments[0].meta
    rivals = "contestant" if experiments[0].is_suite else "variant"
    datasets = some_of(dict.fromkeys(each.meta.dataset for each in experiments), 3)
    versions = {(each.meta.dataset, each.meta.dataset_version) for each in experiments}
    version = f" v{meta.dataset_version}" if meta.dataset_version and len(versions) == 1 else ""
    return one_line(f"{datasets}{version}: {counted(len(board.standings), rivals)}", 400)


def _own_runs(standing: Standing) -> dict[str, str]:
    contestant = {} if standing.contestant is None else {"contestant": standing.contestant}
    return {"experiment": standing.experiment, **contestant}


def leaderboard_table(board: Leaderboard, most: int) -> Table:
    """A row for each rival, the best first."""
    shown = board.standings[:most]
    is_suite = board.unit == "fixture"
    # Of variants, `passed` and `missed` would only repeat the score.
    is_judged = is_suite and any(each.states["passed"] + each.states["missed"] for each in shown)
    counts = {
        label: (tone, states)
        for label, (tone, states) in _COUNTS.items()
        if (
            is_judged
            or label in ("errors", "faults")
            or (label == "unscored" and not board.numeric)
        )
        and any(each.states[one] for each in shown for one in states)
    }
    is_race = board.margin is not None
    priced = is_suite or any(each.cost is not None for each in shown)
    rows = []
    for place, each in enumerate(shown, 1):
        own = _own_runs(each)
        rows.append(
            row(
                str(place),
                name_cell(each.name, own),
                *tables.score_cells(each.score, each.interval, board.numeric, own),
                tables.change_cell(
                    each.difference.delta if each.difference else None, board.numeric
                ),
                _verdict_cell(each) if len(board.standings) > 1 else BLANK,
                count_cell(len(each.records), None, own),
                *(
                    count_cell(
                        sum(each.states[one] for one in states), tone, {**own, "outcome": states}
                    )
                    for tone, states in counts.values()
                ),
                figures.duration(each.latency_ms) + "*" * each.contended,
                figures.amount(each.tokens),
                cost_per_run(each) if priced else BLANK,
            )
        )
    headers = ["rank", "contestant" if is_suite else "variant", one_line(board.measure, 30)]
    headers += ["95% interval", "behind", "verdict", "runs", *counts]
    headers += ["median time", "tokens/run", "cost/run"]
    note = tables.notes(
        tables.more(len(board.standings), most),
        _CONTENDED * any(each.contended for each in shown),
        _UNEVEN * (len({len(each.scores) for each in shown}) > 1 or is_race),
    )
    return Table("Leaderboard", headers, rows, 2, note).without_blank_columns()


def cost_per_run(standing: Standing) -> str:
    """Unpriced is not free. A rival with nothing but faults has no cost of its own."""
    if standing.cost is not None:
        return figures.money(standing.cost)
    return figures.UNKNOWN if standing.states["fault"] == len(standing.records) else "unpriced"


def _verdict_cell(standing: Standing) -> Cell:
    if standing.verdict is None:
        return Cell("leader", "good")
    cell = tables.verdict_cell(standing.verdict)
    return cell._replace(text=f"{cell.text}, dropped") if standing.dropped else cell


def leaderboard_sentences(board: Leaderboard) -> list[str]:
    """Which is best, and the cheapest that is not shown to be worse."""
    if len(board.standings) < 2:
        return []
    leader, *others = board.standings
    if leader.score is None:
        return ["No run was scored, so nothing can be ranked."]
    score = f"{board.measure} {figures.score(leader.score, board.numeric)}"
    level = [each for each in others if each.verdict != "worse"]
    if not level:
        sentences = [f"Best: {leader.name}, with {score}. Every other is shown to be worse."]
    else:
        names = "; ".join(each.name for each in level[:3])
        names += f" {tables.more(len(level), 3)}".rstrip()
        if all(each.verdict == "equivalent" for each in level):
            margin = figures.gap(board.margin or 0, board.numeric)
            rest = f"Equivalent to it, within {margin}: {names}."
        else:
            rest = f"Not shown to be worse: {names}."
        sentences = [f"Best: {leader.name}, with {score}. {rest}"]
        sentences += _what_would_settle(level, board)
    return sentences + _other_scores(others) + _thrift(board)


def _other_scores(standings: Sequence[Standing]) -> list[str]:
    """The differences that the ranking score does not already show."""
    return [
        f"{each.name} is {found.verdict} than {each.against} in {one_line(name, 60)}: "
        f"{figures.score(found.candidate, True)} against {figures.score(found.baseline, True)}."
        for each in standings
        if not (each.difference and each.difference.verdict == "worse")
        for name, found in each.other_scores.items()
        if found.verdict in ("better", "worse")
    ][:_MOST_SENTENCES]


def _what_would_settle(level: Sequence[Standing], board: Leaderboard) -> list[str]:
    sentences = []
    nearest = level[0]
    if nearest.difference and nearest.difference.more_cases:
        needed = counted(nearest.difference.more_cases, f"more {board.unit}")
        sentences.append(f"About {needed} would settle a gap like that to {nearest.name}.")
    for each in level[:3]:
        if each.difference is None:
            sentences.append(f"{each.name} shares no scored {board.unit} with the leader.")
        elif each.difference.hangs_on_faults:
            sentences.append(
                f"The gap to {each.name} does not hold with faults counted against it."
            )
    return sentences


def _thrift(board: Leaderboard) -> list[str]:
    thrifty, leader = board.thrifty, board.standings[0]
    if thrifty is None or not any(map(is_measured, thrifty.records)):
        return []
    cost = f"{figures.money(thrifty.cost)} a run"
    if thrifty.difference is None:
        return [f"It is also the cheapest that is not shown to be worse, at {cost}."]
    if leader.cost is not None:
        cost += f" against {figures.money(leader.cost)}"
    loss = figures.gap(min(0, thrifty.difference.interval[0]), board.numeric)
    return [
        f"Cheapest that is not shown to be worse: {thrifty.name}, at {cost}. "
        f"It could be up to {loss} worse."
    ]


def grid_table(board: Leaderboard, most: int) -> Table:
    """Cases or fixtures by rivals, those on which they disagree first."""
    standings = board.standings[:_MOST_COLUMNS]
    grid = board.grid() if len(standings) > 1 else []
    inputs = [tables.input_if_unnamed(board.cases, each.unit) for each in grid[:most]]
    texts = [board.unit, "input"] if any(inputs) else [board.unit]
    unmeasured = {id(each): _unmeasured_units(each) for each in standings}
    rows = []
    for (unit, scores), given in zip(grid, inputs, strict=False):
        cells = [name_cell(unit, {board.unit: unit}), Cell(given)][: len(texts)]
        for each, score in zip(standings, scores, strict=False):
            runs = _own_runs(each) | {board.unit: unit}
            ended = unmeasured[id(each)].get(unit)
            cells.append(BLANK if score is None else _grid_cell(score, board.numeric, ended, runs))
        rows.append(cells)
    disputed = sum(each.spread > 0 for each in grid)
    note = tables.notes(
        tables.more(len(grid), most),
        f"they disagree on {disputed:,} of {counted(len(grid), board.unit)}",
    )
    headers = texts + _ranks(standings)
    return Table(f"By {board.unit}", headers, rows, len(texts), note)


def _ranks(standings: Sequence[Standing]) -> list[str]:
    return [f"rank {place}" for place in range(1, len(standings) + 1)]


def breakdown_tables(experiments: Sequence[Results], board: Leaderboard, most: int) -> list[Table]:
    """The variants side by side: on each field and scorer, then on the cases of each tag."""
    if board.unit == "fixture":
        return []
    standings = board.standings[:_MOST_COLUMNS]
    summaries = {each.meta.id: summary_of(each) for each in experiments}
    ids = [each.experiment for each in standings]
    scores = tables.fields_side_by_side({each: summaries[each] for each in ids}, most)
    names = list(dict.fromkeys(name for each in ids for name in summaries[each].tags))

    def tag_cell(experiment: str, name: str) -> Cell:
        tag = summaries[experiment].tags.get(name, TagSummary())
        score = tag.means.get(board.measure) if board.numeric else tag.rate
        runs = {"experiment": experiment, "tag": name}
        return tables.shaded_cell(score, board.numeric, runs)

    rows = [
        [name_cell(name, {"tag": name}), *(tag_cell(each, name) for each in ids)]
        for name in names[:most]
    ]
    return [
        # One row would only repeat the leaderboard.
        scores._replace(
            headers=["field", *_ranks(standings)], rows=scores.rows * (len(scores.rows) > 1)
        ),
        Table("By tag", ["tag", *_ranks(standings)], rows, note=tables.more(len(names), most)),
    ]


def _unmeasured_units(standing: Standing) -> dict[str, State]:
    """The cases or fixtures that got no answer to score, each with how its last run ended."""
    measured = {unit_of(run) for run in standing.records if is_measured(run)}
    return {unit_of(run): state(run) for run in standing.records if unit_of(run) not in measured}


def _grid_cell(score: float, numeric: bool, ended: State | None, runs: Selection) -> Cell:
    if ended:
        return Cell(ended, "warn" if ended == "fault" else "bad", runs=runs)
    if numeric:
        return Cell(figures.score(score, True), runs=runs)
    if score in (0, 1):
        return Cell("pass", "good", runs=runs) if score else Cell("fail", "bad", runs=runs)
    return Cell(figures.percent(score), "warn", runs=runs)


def leaderboard_alerts(experiments: Sequence[Results]) -> list[Line]:
    """The rivals' alerts, then what was paid and what stopping early saved, in all."""
    lines = wording.alerts_of_several(experiments, with_saving=False)
    summaries = [summary_of(each) for each in experiments]
    if (paid := total(each.paid_cost for each in summaries)) is not None:
        runs = counted(sum(each.runs for each in summaries), "run")
        least = "at least " * any(each.runs_without_cost for each in summaries)
        lines.append(Line(f"Paid {least}{figures.money(paid)} in all, for {runs}.", "bold"))
    if any(each.meta.status == SETTLED for each in experiments):
        saved = sum(each.saved_runs for each in summaries)
        cost = total(each.saved_cost for each in summaries)
        lines.append(wording.saving(sum(each.runs for each in summaries), saved, cost))
    return lines
