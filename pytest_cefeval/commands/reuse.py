"""`--cef-reuse`: which experiment's traces answer the model calls of each eval."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pytest_cefeval.analysis.sequential import FINISHED
from pytest_cefeval.commands.setting import Setting
from pytest_cefeval.errors import InputError
from pytest_cefeval.names import suggestion
from pytest_cefeval.results.keys import RunId, experiment_prefix, scope_of
from pytest_cefeval.results.records import Experiment
from pytest_cefeval.results.repository import (
    LATEST,
    experiment_ids,
    experiments_named,
    list_experiments,
    read_export,
    read_exported_traces,
    read_meta,
    read_trace,
)
from pytest_cefeval.results.traces import Trace, decode_trace
from pytest_cefeval.runner.eval import Eval
from pytest_cefeval.runner.trace_keeper import Recorded


class Reused(NamedTuple):
    """An experiment whose traces answer model calls."""

    id: str
    trace_of: Recorded


def find_reused(setting: Setting, ids: Mapping[Eval, str]) -> dict[Eval, Reused]:
    """Refuses, before anything is paid for, a name that would answer no call."""
    name = setting.options.reuse
    if not (name and ids):
        return {}
    exported = _read_file(Path(name)) if Path(name).is_file() else None
    variants = Counter(eval.grid for eval in ids)
    found = {}
    can_answer = exported is not None
    for eval, own_id in ids.items():
        metas = [exported[0]] if exported else _stored(setting, name, eval.scope, own_id)
        suited = _suited(metas, eval, is_only=variants[eval.grid] == 1)
        if suited and exported:
            found[eval] = Reused(suited[0].id, exported[1])
        elif suited:
            answering = next((each for each in suited if _has_replies(setting, each)), None)
            meta = answering or suited[0]
            found[eval] = Reused(meta.id, _traces_of(setting, meta))
            can_answer = can_answer or answering is not None
    if not found:
        raise InputError(f"cannot reuse {name!r}: {_why_none(setting, name, ids)}")
    if not can_answer:
        raise InputError(
            f"cannot reuse {next(iter(found.values())).id}: it has no recorded reply. Either no "
            "model call of it was seen, or it ran with `traces = false`"
        )
    return found


def _read_file(path: Path) -> tuple[Experiment, Recorded]:
    traces = read_exported_traces(path)

    def trace_of(run_id: RunId) -> Trace | None:
        return decode_trace(traces.get(f"{run_id.case_id}.{run_id.repeat}"))

    return read_export(path).meta, trace_of


def _traces_of(setting: Setting, meta: Experiment) -> Recorded:
    """A rescored experiment has kept verdicts whose calls are only in its source's traces."""
    source = meta.rescored_from and read_meta(setting.store, scope_of(meta), meta.rescored_from)
    earlier = _traces_of(setting, source) if source else lambda run_id: None

    def trace_of(run_id: RunId) -> Trace | None:
        trace = read_trace(setting.store, meta, run_id) or Trace()
        trace.calls += (call for call in (earlier(run_id) or Trace()).calls if call.step == "score")
        return trace

    return trace_of


def _stored(setting: Setting, name: str, scope: str, own_id: str) -> list[Experiment]:
    """The best first."""
    store = setting.store
    if name == LATEST:
        own = read_meta(store, scope, own_id)
        if not (own and own.reused_from):
            metas, _ = list_experiments(store, scope)
            return [each for each in metas[::-1] if each.status in FINISHED and each.id != own_id]
        name = own.reused_from  # A resume stays with what was the latest when it began.
    return [meta for meta in experiments_named(store, scope, name) if meta.id != own_id]


def _suited(metas: Sequence[Experiment], eval: Eval, *, is_only: bool) -> list[Experiment]:
    """The same variant. Another will do only where no two variants would get the same reply."""
    alike = [each for each in metas if (each.dataset, each.subject) == (eval.name, eval.function)]
    same = [each for each in alike if each.identity == eval.identity]
    return same or (alike if is_only else [])


def _has_replies(setting: Setting, meta: Experiment) -> bool:
    keys = setting.store.list(f"{experiment_prefix(meta)}traces/")
    traces = filter(None, (decode_trace(setting.store.get(key)) for key in keys))
    return any(call.raw_reply for trace in traces for call in trace.calls)


def _why_none(setting: Setting, name: str, ids: Mapping[Eval, str]) -> str:
    known = [each for eval in ids for each in experiment_ids(setting.store, eval.scope)]
    ran = " or ".join(dict.fromkeys(eval.function or eval.name for eval in ids))
    ran += " with these parameters" * any(eval.params for eval in ids)
    if name == LATEST:
        return f"no experiment of {ran} has been completed yet"
    if name in ids.values():
        return "that is the experiment being run, and a resume reuses its own replies anyway"
    if Path(name).is_file() or any(f"{each}.".startswith(f"{name}.") for each in known):
        return f"it did not run {ran}"
    location = setting.opened.location
    return f"it is neither a file nor an experiment in {location}{suggestion(name, known)}"
