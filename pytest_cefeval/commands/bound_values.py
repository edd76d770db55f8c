"""What is bound into a target and shows in no file, such as `partial(ask, model="small")`."""

import contextlib
import dis
import functools
import inspect
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

# Where a service is and how to get in may change from one attempt to the next.
_ACCESS = re.compile(
    r"(^|api|access|auth|private)[_-]?key$|secret|passw|token$|ur[il]$|endpoint|(^|_)(host|port|pid)$",
    re.IGNORECASE,
)
# So may an address, a random id, a temporary path and the time of day.
_PASSING = re.compile(r"https?://|[0-9a-f-]{32,36}$|/tmp/|1\d{9}[\d.]*$|20\d\d-\d\d-\d\d[T ]\d\d:")
_DEEPEST_VALUE = 6
# Of a list or a mapping. A longer one is data or a cache, and no setting.
_MOST_ITEMS = 50
_PLAIN = (str, int, float, bool, dict, list, tuple)


def bound_values(code: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """The texts and numbers in each of `code`, under names such as `target.model`."""
    for role, function in code.items():
        for name, value in _walk(role, function, set(), _DEEPEST_VALUE):
            if not _ACCESS.search(name.rpartition(".")[2]):
                yield name, value


def _walk(name: str, value: Any, seen: set[int], depth: int) -> Iterator[tuple[str, Any]]:
    if isinstance(value, str | int | float):
        if not _PASSING.match(str(value)):
            yield name, value
    elif depth and id(value) not in seen:
        seen.add(id(value))
        for key, part in _parts(value):
            yield from _walk(f"{name}.{key}", part, seen, depth - 1)


def _parts(value: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, functools.partial):
        return [("function", value.func), *enumerate(value.args), *value.keywords.items()]
    if isinstance(value, Mapping):
        return list(itertools.islice(value.items(), _MOST_ITEMS))
    if isinstance(value, list | tuple):
        return enumerate(value[:_MOST_ITEMS])
    if inspect.ismethod(value):
        return [("self", value.__self__), ("function", value.__func__)]
    if inspect.isfunction(value):
        return _parts_of_function(value)
    attributes = getattr(value, "__dict__", {}).items()
    fixed = [(key, each) for key, each in attributes if type(each) in _PLAIN and key[0] != "_"]
    methods = vars(type(value)).items() if type(value).__module__ == "__main__" else ()
    return [*fixed, *((key, each) for key, each in methods if inspect.isfunction(each))]


def _parts_of_function(function: Callable[..., Any]) -> Iterator[tuple[str, Any]]:
    """A script or a notebook has no file to go by, so there its code and constants count too."""
    steps = list(_instructions(function.__code__))
    rebound = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    names: dict[str, Any] = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):
            names[name] = cell.cell_contents
    if function.__module__ == "__main__":
        plain = (step for step in steps if not inspect.iscode(step.argval))
        yield "code", repr([(step.opname, _in_order(step.argval)) for step in plain])
        yield "defaults", [function.__defaults__, function.__kwdefaults__]
        used = (step.argval for step in steps if step.opname == "LOAD_GLOBAL")
        names |= {name: function.__globals__.get(name) for name in used}
    for name, value in names.items():
        is_code = inspect.isfunction(value) or isinstance(value, functools.partial)
        if name not in rebound and (is_code or type(value) in _PLAIN):
            yield name, value


def _instructions(code: Any) -> Iterator[dis.Instruction]:
    for step in dis.get_instructions(code):
        yield step
        if inspect.iscode(step.argval):
            yield from _instructions(step.argval)


def _in_order(constant: Any) -> Any:
    return sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant
