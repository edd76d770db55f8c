"""From the selected items to experiments, shards, lanes and an order."""

from collections import defaultdict
from collections.abc import Mapping

import pytest

from pytest_cefeval.commands.early_stop import EarlyStop
from pytest_cefeval.commands.plan import DatasetPlan, Plan, Planner
from pytest_cefeval.commands.setting import Setting
from pytest_cefeval.errors import InputError, Problems
from pytest_cefeval.plugin.fixtures import BodyTarget
from pytest_cefeval.plugin.internals import will_be_skipped
from pytest_cefeval.plugin.nodes import SPEC, Form, RunSpec
from pytest_cefeval.plugin.runtest import RUNNING, Running
from pytest_cefeval.results.keys import RunId
from pytest_cefeval.runner.eval import Eval
from pytest_cefeval.text import printable

Chosen = dict[pytest.Item, RunSpec]


def schedule(session: pytest.Session, planner: Planner, problems: Problems) -> list[str]:
    """Settle what runs, or raise every problem found so far. Returns what to say beforehand."""
    config, items, setting = session.config, session.items, planner.setting
    _put_in_order(items)
    chosen = {item: item.stash[SPEC] for item in items if SPEC in item.stash}
    # Asked now, since a run would be paid for before pytest got to its marks.
    chosen = {item: spec for item, spec in chosen.items() if not will_be_skipped(item)}
    dropped = _leave_out_what_cannot_run(chosen, planner)
    _name_functions(chosen)
    evals = _attach_evals(chosen, problems)
    with problems.gather():
        experiment_ids = planner.name_experiments(evals)
    problems.raise_if_any()
    early_stop = None
    if setting.options.stop_early and chosen:
        early_stop = _stop_early(setting, experiment_ids, chosen)
        _put_in_order(items, early_stop)
        chosen = {item: chosen[item] for item in items if item in chosen}
    if setting.options.shard:
        dropped += _other_shards(chosen, *setting.options.shard)
    if dropped:
        gone = set(dropped)
        items[:] = [item for item in items if item not in gone]
        config.hook.pytest_deselected(items=dropped)
    said = [f"warning: {warning}" for eval in evals for warning in eval.warnings]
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
        running = Running(session, setting, experiment_ids, chosen, widths, said, early_stop)
        config.pluginmanager.register(running, RUNNING)
    return said


def _stop_early(setting: Setting, experiment_ids: Mapping[Eval, str], chosen: Chosen) -> EarlyStop:
    if asserting := [spec.function for spec in chosen.values() if spec.form is Form.ASSERTIONS]:
        raise InputError(
            f"cannot stop early: {asserting[0]} adds its score only after the runs. Make it a "
            "scorer, or leave it out by naming the dataset's path in place of --cef-dataset"
        )
    selected = ((spec.eval, spec.run_id) for spec in chosen.values() if spec.eval)
    return EarlyStop(setting, experiment_ids, selected)


def _put_in_order(items: list[pytest.Item], early_stop: EarlyStop | None = None) -> None:
    """Ordinary tests first. Cases and cells stay repeat-major even if they were shuffled."""
    firsts: dict[object, int] = {}

    def rank(item: pytest.Item) -> tuple[int, ...]:
        spec = item.stash.get(SPEC, None)
        if spec is None:
            return (0,)
        series = (item.path, spec.function) if spec.function else spec.plan
        if early_stop and spec.eval:
            place = early_stop.place(spec.eval, spec.run_id)
        else:
            place = (spec.run_id.repeat, 0)
        return spec.form, firsts.setdefault(series, len(firsts)), *place

    items.sort(key=rank)


def _leave_out_what_cannot_run(chosen: Chosen, planner: Planner) -> list[pytest.Item]:
    """A `cef_case` body runs no other version; a dataset that only bodies run needs no target."""
    with_bodies = {spec.plan for spec in chosen.values() if spec.form is Form.BODY}
    dropped = []
    for item, spec in list(chosen.items()):
        if spec.plan in with_bodies and isinstance(spec.plan, DatasetPlan):
            workflow = planner.setting.workflow(spec.plan.source.workflow_id)
            if spec.form is Form.BODY and not workflow.live:
                reason = f"this test is its own workflow, and cannot run version {workflow.version}"
                item.add_marker(pytest.mark.skip(reason=reason))
                del chosen[item]
            elif spec.form is Form.PLAIN and not workflow.has_target:
                dropped.append(item)
                del chosen[item]
    return dropped


def _name_functions(chosen: Chosen) -> None:
    """Functions of the same name in two files must not share a score or an experiment."""
    files = defaultdict(set)
    for item, spec in chosen.items():
        if spec.function:
            files[spec.function].add(item.path)
    for item, spec in chosen.items():
        if spec.function and len(files[spec.function]) > 1:
            spec.function = f"{item.location[0].removesuffix('.py')}::{spec.function}"


def _attach_evals(chosen: Chosen, problems: Problems) -> list[Eval]:
    evals: dict[object, Eval | None] = {}
    for spec in chosen.values():
        function = spec.function if spec.form is Form.BODY else None
        if (key := (spec.plan, spec.variant, function)) not in evals:
            evals[key] = None
            with problems.gather():
                evals[key] = spec.plan.eval(
                    spec.variant, function, BodyTarget() if function else None
                )
        spec.eval = evals[key]
    return [eval for eval in evals.values() if eval]


def _provider(spec: RunSpec) -> str | None:
    provider = spec.plan.provider(spec.run_id)
    return provider.name if provider else None


def _other_shards(chosen: Chosen, index: int, count: int) -> list[pytest.Item]:
    """Dealt from sorted names, so that every machine comes to the same split."""
    plans = {spec.plan for spec in chosen.values()}
    dealt: dict[object, int] = {}
    providers = set()
    for plan in plans:
        dealt |= {(plan, run_id): turn for turn, run_id in enumerate(sorted(plan.run_ids))}
        providers |= {each.name for each in map(plan.provider, plan.run_ids) if each}
    dealt |= {name: turn for turn, name in enumerate(sorted(providers))}
    others = [
        item
        for item, spec in chosen.items()
        if dealt[_provider(spec) or (spec.plan, spec.run_id)] % count != index - 1
    ]
    for item in others:
        del chosen[item]
    return others


def _form_groups(
    chosen: Chosen, planner: Planner, workers: int, problems: Problems
) -> dict[str, int]:
    """A group goes whole to one worker. Returns each group's share of the concurrency."""
    setting = planner.setting
    turns: dict[tuple[Plan, RunId], int] = {}
    providers: dict[str, int] = {}
    for spec in chosen.values():
        if provider := _provider(spec):
            providers.setdefault(provider, len(providers))
        else:
            turns.setdefault((spec.plan, spec.run_id), len(turns))
    lanes = max(1, min(workers, setting.concurrency, len(turns)))
    setting.processes = lanes
    marks: dict[str, pytest.MarkDecorator] = {}
    for item, spec in chosen.items():
        if spec.function and item.get_closest_marker("xdist_group"):
            problems.append(f"{item.path}: {spec.function} is an eval; remove its xdist_group mark")
        if provider := _provider(spec):
            spec.group = (
                f"cef-agents-{providers[provider] % (setting.options.jobs or len(providers))}"
            )
        else:
            spec.group = f"cef-cases-{turns[spec.plan, spec.run_id] % lanes}"
        if spec.group not in marks:
            marks[spec.group] = pytest.mark.xdist_group(spec.group)
        item.add_marker(marks[spec.group])
    share, extra = divmod(setting.concurrency, lanes)
    return {f"cef-cases-{lane}": share + (lane < extra) for lane in range(lanes)}
