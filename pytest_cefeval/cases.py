"""A case: one input, and what the output should be."""

from dataclasses import dataclass
from typing import Any

# What a judge is asked: one text, or several criteria by name.
Rubric = str | dict[str, str]


@dataclass(slots=True)
class Case:
    """One input for the target, with what its output is scored against."""

    id: str
    input: Any
    expected: dict[str, Any] | None = None
    limits: dict[str, float] | None = None
    tags: list[str] | None = None
    rubric: Rubric | None = None
    # For scorers and the judge; the target never sees it.
    metadata: dict[str, Any] | None = None

    def to_json(self) -> dict[str, Any]:
        """The case as its file holds it."""
        optional = {
            "expected": self.expected,
            "limits": self.limits,
            "tags": self.tags,
            "rubric": self.rubric,
            "metadata": self.metadata,
        }
        given = {key: value for key, value in optional.items() if value is not None}
        return {"id": self.id, "input": self.input, **given}
