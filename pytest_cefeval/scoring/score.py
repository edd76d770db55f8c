"""One verdict on one aspect of a run."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

FIELD_SCORER = "eval/field@1"
LIMIT_SCORER = "eval/limit@1"
CUSTOM_SCORER = "eval/custom@1"
ASSERTION_SCORER = "eval/assert@1"
JUDGE_SCORER = "eval/judge@1"


@dataclass(slots=True)
class Score:
    """`passed` is None when there is no verdict. `value` is an optional grade in 0..1."""

    passed: bool | None = None
    reason: str | None = None
    _: KW_ONLY
    value: float | None = None
    scorer: str = CUSTOM_SCORER
    key: str = ""
    expected: Any = None
    actual: Any = None
