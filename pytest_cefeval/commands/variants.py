"""Variants: every combination of the parameters' values, and of the targets if several."""

import contextlib
import hashlib
import itertools
import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pytest_cefeval.errors import InputError, Problems
from pytest_cefeval.redaction import redact_json
from pytest_cefeval.targets.workflow import name_of_target

MAX_VARIANTS = 1000
TARGET = "target"
_LONGEST_LABEL_PART = 40


@dataclass(frozen=True, eq=False)
class Variant:
    """One point of a grid. With no parameters, a workflow has one variant, with no label."""

    params: Mapping[str, Any] = field(default_factory=dict)
    # What tells its items from the other variants', as in `refund[small-terse]`.
    label: str = ""
    # Set if the targets are an axis of the grid.
    target: Any = None


def parse_params(typed: Iterable[str]) -> dict[str, list[Any]]:
    """`KEY=VALUE` words as the values of each key."""
    params: dict[str, list[Any]] = {}
    problems = Problems()
    for word in typed:
        key, equals, value = word.partition("=")
        if key.strip() and equals:
            params.setdefault(key.strip(), []).append(_typed(value))
        else:
            problems.append(f"param is KEY=VALUE, such as model=small, not {word[:80]!r}")
    problems.raise_if_any()
    return params


def _typed(text: str) -> Any:
    """`0.7` and `true` mean what they do in the config. `1.10` would lose a digit, so is text."""
    with contextlib.suppress(ValueError, RecursionError):
        value = json.loads(text)
        if _is_plain(value) and json.dumps(value, ensure_ascii=False) == text:
            return value
    return text


def _is_plain(value: Any) -> bool:
    return isinstance(value, str | int) or (isinstance(value, float) and abs(value) < 1e300)


def make_variants(params: Mapping[str, Sequence[Any]], targets: Sequence[Any]) -> list[Variant]:
    """The last key varies fastest. A value that is given twice counts once."""
    by_name = _by_name(targets) if len(targets) > 1 else {}
    if by_name and TARGET in params:
        raise InputError(f"with several targets, no parameter may be called {TARGET!r}")
    axes = {TARGET: list(by_name)} if by_name else {}
    for key, values in params.items():
        if not values or not all(map(_is_plain, values)):
            raise InputError(f"the parameter {key!r} needs values: texts, numbers or booleans")
        axes[key] = list({json.dumps(value): value for value in values}.values())
    points = list(itertools.islice(itertools.product(*axes.values()), MAX_VARIANTS + 1))
    if len(points) > MAX_VARIANTS:
        raise InputError(f"the parameters make more than {MAX_VARIANTS:,} variants")
    grid = [dict(zip(axes, point, strict=True)) for point in points]
    labels = _labels(grid, [key for key, values in axes.items() if len(values) > 1])
    return [
        Variant(each, label, by_name[each[TARGET]] if by_name else None)
        for each, label in zip(grid, labels, strict=True)
    ]


def _by_name(targets: Sequence[Any]) -> dict[str, Any]:
    """Two lambdas, or URLs that differ in their queries, are told apart by a number."""
    named: dict[str, Any] = {}
    uses = Counter[str]()
    for at, target in enumerate(targets):
        if target not in targets[:at]:
            name = name_of_target(target)
            uses[name] += 1
            named[name if uses[name] == 1 else f"{name}#{uses[name]}"] = target
    return named


def _labels(grid: Sequence[Mapping[str, Any]], varying: Sequence[str]) -> list[str]:
    """Safe in a node id, as an IDE passes it back, and never like a repeat's `r2`."""

    def spelled(value: Any) -> str:
        text = re.sub(r"[^A-Za-z0-9.+-]+", "_", str(redact_json(value)))
        return text[:_LONGEST_LABEL_PART] or "_"

    labels = ["-".join(spelled(params[key]) for key in varying) for params in grid]
    uses = Counter(labels)
    return [
        f"{label}-{hashlib.sha256(json.dumps(params).encode()).hexdigest()[:6]}"
        if uses[label] > 1 or re.fullmatch(r"r\d+", label)
        else label
        for label, params in zip(labels, grid, strict=True)
    ]
