"""Which part of a case each column fills: by its name, or as the user's mapping says."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pytest_cefeval.datasets.content import TOO_DEEP
from pytest_cefeval.errors import Problems
from pytest_cefeval.names import some_of, suggestion
from pytest_cefeval.scoring.score import LIMIT_KEYS
from pytest_cefeval.text import MAX_NESTING

_PREFIXES = ("input", "expected")
_OWN_COLUMNS = ("id", "tags", "rubric", "metadata", "limits")
_LIMIT_COLUMNS = {f"limits.{key}".lower(): key for key in LIMIT_KEYS}
# Shaped like a column's name, unlike the question `input.focus() does nothing`.
_PREFIXED = re.compile(r"(?:input|expected)\. ?[\w.$@-]+(?: [\w.-]+)?", re.IGNORECASE)
# Taken for input, an expectation would go unscored and show the target its answer.
_ANSWER = re.compile(
    r"expect(?:ed|s)?|__expected.*|expected[ _-]?(?:output|answer|result|response|label)s?"
)
_PANDAS_INDEX = re.compile(r"unnamed: 0(?:\.[0-9]+)*|__index_level_[0-9]+__")


@dataclass(frozen=True)
class ColumnMapping:
    """What `--cef-expect`, `--cef-input` and `--cef-columns` say."""

    # Each is `COLUMN` or `FIELD=COLUMN`.
    expect: tuple[str, ...] = ()
    input: tuple[str, ...] = ()
    # The names of the columns of a table that has no header.
    columns: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, expect: Sequence[str], input: Sequence[str], columns: Sequence[str]
    ) -> "ColumnMapping":
        """From the words as typed. A lone text is one word, and `columns` may hold commas."""
        expect, input, columns = (
            [each] if isinstance(each, str) else each for each in (expect, input, columns)
        )
        names = columns[0].split(",") if len(columns) == 1 else columns
        return cls(*(tuple(map(str.strip, words)) for words in (expect, input, names)))

    def names(self, column: str) -> bool:
        """Whether an option names the column."""
        return _is_among(column, (*self.expect, *self.input))

    def expects(self, column: str) -> bool:
        """Whether the column holds an expectation."""
        return _is_among(column, self.expect) or column.lower().startswith("expected.")

    def surely_names(self, cell: str) -> bool:
        """Whether a cell with this text is the name of a column, and not data."""
        return self.names(cell) or bool(_PREFIXED.fullmatch(cell))

    def identifies_case(self, column: str) -> bool:
        """Whether the column is the id or an input, which a real row would fill."""
        if column.lower() == "id" or self.input:
            return column.lower() == "id" or _is_among(column, self.input)
        part = column.lower().partition(".")[0]
        return part not in ("", "expected", *_OWN_COLUMNS) and not self.names(column)


def _is_among(column: str, words: Sequence[str]) -> bool:
    return any(column.casefold() in (w.casefold(), _split(w)[1].casefold()) for w in words)


def _split(word: str) -> tuple[str, str]:
    field, equals, column = word.partition("=")
    return (field.strip(), column.strip()) if equals else (word, word)


class Slot(NamedTuple):
    """A place in a case: one of its keys, and the path below that."""

    part: str
    path: tuple[str, ...] = ()


def slots_of(
    names: Sequence[str], mapping: ColumnMapping, *, is_table: bool
) -> dict[str, list[Slot]]:
    """What each column fills. Raises `InputError`, whose problems name no place."""
    problems = Problems()
    slots: dict[str, list[Slot]] = {name: [] for name in names}
    for part, words in (("expected", mapping.expect), ("input", mapping.input)):
        for word in words:
            try:
                name, slot = _chosen_slot(part, word, names)
            except ValueError as error:
                problems.append(str(error))
            else:
                slots[name] += [slot] * (slot not in slots[name])
    for name in names:
        if not slots[name] and not _PANDAS_INDEX.fullmatch(name.lower()):
            try:
                slots[name].append(_own_slot(name, bool(mapping.input), is_table))
            except ValueError as error:
                problems.append(f"column {name[:80]!r}: {error}")
    problems.raise_if_any()
    filled = [(name, slot) for name in names for slot in slots[name]]
    problems += _clashes(filled)
    if not any(slot.part == "input" for _, slot in filled):
        problems.append("no column is input")
    problems.raise_if_any()
    return slots


def _chosen_slot(part: str, word: str, names: Sequence[str]) -> tuple[str, Slot]:
    for field, column in ((word, word), _split(word)):
        wanted = (column.casefold(), f"{part}.{column}".casefold())
        found = [name for name in names if name.casefold() in wanted]
        if found and field:
            if field == column and field.lower().startswith(f"{part}."):
                field = field[len(part) + 1 :]
            path = _path(field) if part == "input" else (field,)
            return column if column in found else found[0], Slot(part, path)
    use = "to expect" if part == "expected" else "for input"
    raise ValueError(
        f"no column {column!r} {use}{suggestion(column, names)}; it has {some_of(names, 10)}"
    )


def _own_slot(name: str, input_is_chosen: bool, is_table: bool) -> Slot:
    """What a column fills when no option names it."""
    folded = name.casefold()
    prefix, dot, rest = (each.strip() for each in name.partition("."))
    part = prefix.lower()
    # Outside a table, `expected` can hold an object of fields, as in a case.
    if folded in _OWN_COLUMNS[: 4 if is_table else None] or (name == "expected" and not is_table):
        return Slot(folded)
    if folded in _LIMIT_COLUMNS:
        return Slot("limits", (_LIMIT_COLUMNS[folded],))
    if rest and part in ("rubric", "metadata"):
        return Slot(part, _path(rest) if part == "metadata" else (rest,))
    if dot and (part == "expected" or (part == "input" and not input_is_chosen)):
        if prefix != part and rest[:1].isupper():
            raise ValueError(
                f"letter case matters in a field's name; write {part}.{rest.lower()} "
                f"or {part}.{rest}, as your target spells it"
            )
        if "" in rest.split("."):
            raise ValueError("a part of its path is empty")
        return Slot(part, _path(rest) if part == "input" else (rest,))
    if input_is_chosen:
        return Slot("metadata", (name,))
    if _ANSWER.fullmatch(folded):
        raise ValueError(
            "it looks like the answer, so name the field too: call it expected.FIELD, or pass "
            f"--cef-expect 'output={name}' to compare a plain return value with its cells as they "
            "stand. With --cef-input for the other columns, it becomes metadata"
        )
    if rest and (hint := _near_prefix(part)):
        raise ValueError(f"did you mean {hint}.{rest}? For an input, write input.{name}")
    return Slot("input", _path(name))


def _near_prefix(prefix: str) -> str | None:
    import difflib

    return next(iter(difflib.get_close_matches(prefix, _PREFIXES, n=1, cutoff=0.8)), None)


def _path(name: str) -> tuple[str, ...]:
    if name.count(".") >= MAX_NESTING - 1:
        raise ValueError(TOO_DEEP)
    steps = tuple(name.split("."))
    return (name,) if "" in steps else steps


def _clashes(filled: list[tuple[str, Slot]]) -> list[str]:
    first: dict[Slot, str] = {}
    clashes = [(first[slot], name) for name, slot in filled if first.setdefault(slot, name) != name]
    clashes += [
        (first[parent], name)
        for name, (part, path) in filled
        for length in range(1, len(path))
        if (parent := Slot(part, path[:length])) in first
    ]
    return [f"columns {one!r} and {other!r} fill the same field" for one, other in clashes]
