"""Where an experiment lives in a store, and the names derived from its id."""

import hashlib
import json
import os
import re
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from pytest_cefeval.results.records import Experiment, Identity

SCOPE_ROOTS = {"dataset": "workflows", "suite": "tasks"}
_LONGEST_PART = 64
_DIGITS = "0123456789abcdefghijklmnopqrstuvwxyz"


class RunId(NamedTuple):
    """Which run of an experiment: a case or cell, and its repeat from 1."""

    case_id: str
    repeat: int


def new_experiment_id() -> str:
    """`exp-<time>-<random>`, which sorts by time."""
    millis, chance = time.time_ns() // 1_000_000, int.from_bytes(os.urandom(8))
    return f"exp-{_base36(millis, 8)}-{_base36(chance, 6)}"


def _base36(number: int, width: int) -> str:
    return "".join(_DIGITS[number // 36**place % 36] for place in reversed(range(width)))


def variant_key(params: Mapping[str, Any]) -> str:
    """`model=small,prompt=terse`, for ids."""
    return ",".join(f"{key}={value}" for key, value in params.items())


def part_id(base: str, identity: Identity) -> str:
    """The id of one among the several experiments of the run `base`."""
    name, function, _ = identity
    variant = variant_key(json.loads(identity.params)).replace(",", ".")
    if not (function or variant):
        return f"{base}.{name}"
    whole = ".".join(filter(None, [function or name, variant]))
    part = re.sub(r"[^\w.+=-]+", "_", whole).rstrip("_.").encode()
    # A parameter may be a whole prompt, or differ from another only in what a key cannot hold.
    if len(part) > _LONGEST_PART or (variant and not part.endswith(variant.lower().encode())):
        digest = hashlib.sha256(whole.encode()).hexdigest()[:8]
        part = part[: _LONGEST_PART - 9] + f"_{digest}".encode()
    return f"{base}.{part.decode(errors='ignore')}"


def base_id(meta: Experiment) -> str:
    """The id of the run that made the experiment, and maybe others."""
    return meta.id.removesuffix(part_id("", meta.identity))


def scope_of(meta: Experiment) -> str:
    return f"{SCOPE_ROOTS[meta.kind]}/{meta.workflow_id}"


def prefix_in(scope: str, experiment_id: str) -> str:
    return f"{scope}/experiments/{experiment_id}/"


def experiment_prefix(meta: Experiment) -> str:
    return prefix_in(scope_of(meta), meta.id)


def run_key(prefix: str, run_id: RunId) -> str:
    return f"{prefix}runs/{run_id.case_id}.{run_id.repeat}.json"


def superseded_key(key: str, data: bytes) -> str:
    """Where a record that lost its place at the run key `key` is kept."""
    prefix, _, name = key.removesuffix(".json").rpartition("/runs/")
    return f"{prefix}/superseded/{name}.{hashlib.sha256(data).hexdigest()[:12]}.json"


def context_prefix(experiment_id: str) -> str:
    return f"eval-{experiment_id}-"
