"""Marks: the ones that turn a test function into an eval, and cases' tags."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

import pytest

from pytest_cefeval.commands.plan import Origin, Planner, Source
from pytest_cefeval.errors import CefError, InputError
from pytest_cefeval.plugin.internals import bare_mark, parameter_ids
from pytest_cefeval.plugin.nodes import SPEC, Form, RunSpec
from pytest_cefeval.plugin.selection import Wanted

_FORMS = {"cef_run": Form.ASSERTIONS, "cef_case": Form.BODY}


def parametrize(
    metafunc: pytest.Metafunc, mark: pytest.Mark, planner: Planner, wanted: Wanted
) -> None:
    """One test for each run. Those not asked for are still listed, so that an IDE can name one."""
    definition = metafunc.definition
    asked = definition.path in wanted.arguments.test_files
    fixtures = [name for name in _FORMS if name in metafunc.fixturenames]
    option = f"--{mark.name.replace('_', '-')} {mark.args[0] if mark.args else ''}"
    reason = f"an eval: run it with {option}, or by naming its file or id"
    try:
        origin = _origin(mark, definition.path, planner, wanted)
        asked = asked or origin in wanted.by_option
        if len(fixtures) != 1 or (mark.name, *fixtures) == ("cef_suite", "cef_case"):
            allowed = "cef_run" if mark.name == "cef_suite" else "either cef_run or cef_case"
            raise InputError(f"a test marked {mark.name} takes {allowed}")
        if sum(each.name == mark.name for each in definition.own_markers) > 1:
            raise InputError(f"a test takes one {mark.name} mark; write a test for each")
        if not asked and (wanted.evals_only or (isinstance(origin, Source) and not origin.path)):
            raise InputError(reason)
        plan = planner.plan(origin)
    except CefError as error:
        if asked:
            line = (definition.location[1] or 0) + 1
            own = error.problems if isinstance(error, InputError) else [str(error)]
            wanted.problems.extend(
                each if each.startswith("/") else f"{definition.path}:{line}: {each}"
                for each in own
            )
        why = reason if str(error) == reason else f"{reason} ({error})"
        unlisted = pytest.param(None, id="unlisted", marks=pytest.mark.skip(reason=why))
        name = fixtures[0] if fixtures else "cef_run"
        metafunc.fixturenames.extend({name} - set(metafunc.fixturenames))
        metafunc.parametrize(name, [unlisted], indirect=True)
        return
    marks = () if asked else pytest.mark.skip(reason=reason)
    form = _FORMS[fixtures[0]]
    variants = plan.variants_of_a_body if form is Form.BODY else plan.variants
    specs = (RunSpec(plan, run_id, each, form) for run_id in plan.run_ids for each in variants)
    values = [pytest.param(spec, id=_parameter_id(spec), marks=marks) for spec in specs]
    metafunc.parametrize(fixtures[0], values, indirect=True)


def _parameter_id(spec: RunSpec) -> str:
    repeat = f"r{spec.run_id.repeat}" if spec.plan.repeats > 1 else ""
    return "-".join(filter(None, [spec.run_id.case_id, spec.variant.label, repeat]))


def _origin(mark: pytest.Mark, file: Path, planner: Planner, wanted: Wanted) -> Origin:
    allowed = {"workflow"} if mark.name == "cef_dataset" else set()
    if (
        len(mark.args) != 1
        or not isinstance(mark.args[0], str | Path)
        or mark.kwargs.keys() - allowed
    ):
        raise InputError(f"{mark.name} takes one name or path" + ", and workflow=" * len(allowed))
    typed = mark.args[0]
    if (file.parent / typed).is_file():
        typed = file.parent / typed
    if mark.name == "cef_suite":
        return wanted.suite_path(str(typed))
    return planner.sources.find(typed, mark.kwargs.get("workflow"), ask_store=wanted.asked)


def spec_of_function(item: pytest.Function) -> RunSpec | None:
    """A new one for each item, since other parameters multiply the items that share a run."""
    params = getattr(getattr(item, "callspec", None), "params", {})
    for name in _FORMS:
        if isinstance(shared := params.get(name), RunSpec):
            spec = dataclasses.replace(shared)
            spec.function = _function_name(item, list(params).index(name), spec)
            return spec
    return None


def _function_name(item: pytest.Function, position: int, spec: RunSpec) -> str:
    """The test's name without the case: `test_reply`, or `test_reply[gpt]`."""
    ids = parameter_ids(item)
    own = _parameter_id(spec)
    escaped = own.encode("unicode_escape").decode()
    places = [index for index, each in enumerate(ids) if each in (own, escaped)]
    del ids[min(places, key=lambda index: abs(index - position))]
    classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
    return ".".join([*classes, item.originalname]) + (f"[{'-'.join(ids)}]" if ids else "")


@contextlib.contextmanager
def tagged(config: pytest.Config, items: Sequence[pytest.Item]) -> Iterator[None]:
    """Tags are marks only while tests are selected: a tag `skip` or `timeout` must do nothing."""
    marks: dict[str, pytest.Mark] = {}
    specs = ((item, item.stash[SPEC]) for item in items if SPEC in item.stash)
    added = [(item, tags) for item, s in specs if (tags := s.plan.tags.get(s.run_id.case_id))]
    for item, tags in added:
        for tag in tags:
            if tag not in marks:
                marks[tag] = bare_mark(tag)
                config.addinivalue_line("markers", f"{tag}: a tag of eval cases")
            item.own_markers.append(marks[tag])
            item.keywords[tag] = marks[tag]
    try:
        yield
    finally:
        for item, _ in added:
            item.own_markers[:] = [m for m in item.own_markers if marks.get(m.name) is not m]
