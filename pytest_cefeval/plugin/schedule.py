"""From the selected items to experiments, shards, lanes and an order."""

from collections import defaultdict

import pytest
from _pytest.skipping import evaluate_skip_marks, evaluate_xfail_marks

from pytest_cefeval.commands.plan import DatasetPlan, Planner
from pytest_cefeval.errors import Problems
from pytest_cefeval.plugin.handles import BodyTarget
from pytest_cefeval.plugin.running import Running
from pytest_cefeval.plugin.work import WORK, Form, Work
from pytest_cefeval.results.keys import RunId
from pytest_cefeval.runner.eval import Eval
from pytest_cefeval.text import printable

Chosen = dict[pytest.Item, Work]


def schedule(session: pytest.Session, planner: Planner, problems: Problems) -> list[str]:
    """Settle what runs, or raise every problem found so far. Returns what to say beforehand."""
    config, items, setting = session.config, session.items, planner.setting
    _put_in_order(items)
    chosen = {item: item.stash[WORK] for item in items if WORK in item.stash}
    chosen = {item: work for item, work in chosen.items() if not _is_skipped(item)}
    dropped = _leave_out_what_cannot_run(chosen, planner)
    _name_functions(chosen)
    subjects = _attach_subjects(chosen, planner, problems)
    with problems.gather():
        experiment_ids = planner.name_experiments(subjects)
    problems.raise_if_any()
    if setting.options.shard:
        dropped += _other_shards(chosen, *setting.options.shard)
    if dropped:
        gone = set(dropped)
        items[:] = [item for item in items if item not in gone]
        config.hook.pytest_deselected(items=dropped)
    said = [f"warning: {warning}" for subject in subjects for warning in subject.warnings]
    if not config.option.collectonly:
        widths = {"": setting.concurrency}
        if hasattr(config, "workerinput"):
            widths = _form_groups(chosen, planner, config.workerinput["workercount"], problems)
            dist = config.workerinput["cefeval"]["dist"]
            config.option.loadgroup = dist == "loadgroup"
            if chosen and dist != "loadgroup":
                problems.append(
                    f"--dist {dist} cannot keep to the limits on concurrency and providers; "
                    "use plain -n, or --dist loadgroup"
                )
        problems.raise_if_any()
        said += [
            f"experiment {experiment_id} in {setting.opened.location}"
            for experiment_id in experiment_ids.values()
        ]
    said = [printable(f"cefeval: {line}") for line in dict.fromkeys(said)]
    if not config.option.collectonly:
        running = Running(session, setting, experiment_ids, chosen, widths, said)
        config.pluginmanager.register(running, "cefeval-running")
    return said


def _put_in_order(items: list[pytest.Item]) -> None:
    """Ordinary tests first. Cases and cells stay repeat-major even if they were shuffled."""
    firsts: dict[object, int] = {}

    def rank(item: pytest.Item) -> tuple[int, ...]:
        work = item.stash.get(WORK, None)
        if work is None:
            return (0,)
        series = (item.path, work.function) if work.function else work.plan
        return work.form, firsts.setdefault(series, len(firsts)), work.run_id.repeat

    items.sort(key=rank)


def _is_skipped(item: pytest.Item) -> bool:
    """Asked now, since its run would be paid for before pytest gets to its marks."""
    if not any(node.own_markers for node in item.iter_parents()):
        return False
    try:
        xfail = evaluate_xfail_marks(item)
        return bool(evaluate_skip_marks(item) or (xfail and not xfail.run))
    except (Exception, pytest.fail.Exception):  # pytest reports the bad mark at setup
        return True


def _leave_out_what_cannot_run(chosen: Chosen, planner: Planner) -> list[pytest.Item]:
    """A `cef_case` body runs no other version; a dataset that only bodies run needs no target."""
    with_bodies = {work.plan for work in chosen.values() if work.form is Form.BODY}
    dropped = []
    for item, work in list(chosen.items()):
        if work.plan in with_bodies and isinstance(work.plan, DatasetPlan):
            workflow = planner.setting.workflow(work.plan.source.workflow_id)
            if work.form is Form.BODY and not workflow.live:
                reason = f"this test is its own workflow, and cannot run version {workflow.version}"
                item.add_marker(pytest.mark.skip(reason=reason))
                del chosen[item]
            elif work.form is Form.PLAIN and not workflow.has_target:
                dropped.append(item)
                del chosen[item]
    return dropped


def _name_functions(chosen: Chosen) -> None:
    """Functions of the same name in two files must not share a score or an experiment."""
    files = defaultdict(set)
    for item, work in chosen.items():
        if work.function:
            files[work.function].add(item.path)
    for item, work in chosen.items():
        if work.function and len(files[work.function]) > 1:
            work.function = f"{item.location[0].removesuffix('.py')}::{work.function}"


def _attach_subjects(chosen: Chosen, planner: Planner, problems: Problems) -> list[Eval]:
    subjects: dict[object, Eval | None] = {}
    for work in chosen.values():
        function = work.function if work.form is Form.BODY else None
        if (key := (work.plan, function)) not in subjects:
            subjects[key] = None
            with problems.gather():
                if isinstance(work.plan, DatasetPlan):
                    body = BodyTarget() if function else None
                    subjects[key] = planner.subject(work.plan, function, body)
                else:
                    subjects[key] = work.plan
        work.subject = subjects[key]
    return [subject for subject in subjects.values() if subject]


def _provider(work: Work) -> str | None:
    provider = work.subject and work.subject.provider(work.run_id)
    return provider.name if provider else None


def _other_shards(chosen: Chosen, index: int, count: int) -> list[pytest.Item]:
    """Dealt from sorted names, so that every machine comes to the same split."""
    plans = {work.plan for work in chosen.values()}
    dealt: dict[object, int] = {}
    providers = set()
    for plan in plans:
        if isinstance(plan, DatasetPlan):
            dealt |= {(plan, run_id): turn for turn, run_id in enumerate(sorted(plan.run_ids))}
        else:
            providers |= {plan.provider(run_id).name for run_id in plan.run_ids}
    dealt |= {name: turn for turn, name in enumerate(sorted(providers))}
    others = [
        item
        for item, work in chosen.items()
        if dealt[_provider(work) or (work.plan, work.run_id)] % count != index - 1
    ]
    for item in others:
        del chosen[item]
    return others


def _form_groups(
    chosen: Chosen, planner: Planner, workers: int, problems: Problems
) -> dict[str, int]:
    """A group goes whole to one worker. Returns each group's share of the concurrency."""
    setting = planner.setting
    turns: dict[tuple[Eval | None, RunId], int] = {}
    providers: dict[str, int] = {}
    for work in chosen.values():
        if provider := _provider(work):
            providers.setdefault(provider, len(providers))
        else:
            turns.setdefault((work.subject, work.run_id), len(turns))
    lanes = max(1, min(workers, setting.concurrency, len(turns)))
    marks: dict[str, pytest.MarkDecorator] = {}
    for item, work in chosen.items():
        if work.function and item.get_closest_marker("xdist_group"):
            problems.append(f"{item.path}: {work.function} is an eval; remove its xdist_group mark")
        if provider := _provider(work):
            work.group = (
                f"cef-agents-{providers[provider] % (setting.options.jobs or len(providers))}"
            )
        else:
            work.group = f"cef-cases-{turns[work.subject, work.run_id] % lanes}"
        if work.group not in marks:
            marks[work.group] = pytest.mark.xdist_group(work.group)
        item.add_marker(marks[work.group])
    share, extra = divmod(setting.concurrency, lanes)
    return {f"cef-cases-{lane}": share + (lane < extra) for lane in range(lanes)}
