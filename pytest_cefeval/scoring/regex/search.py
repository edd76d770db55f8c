"""`$regex`: JavaScript's verdict, in bounded time.

Neither engine can be interrupted, and both hold the interpreter lock, so one runs in this process
only when its worst case is known to be short. What is left goes to a process that can be killed.
"""

import functools
import re
from collections.abc import Callable

import regress

from pytest_cefeval.scoring.regex.pattern import Pattern, PatternError, code_units, parse
from pytest_cefeval.text import preview

MAX_PATTERN_LENGTH = 256
# Each is some tens of milliseconds at worst.
_MOST_BACKTRACKING_STEPS = 5_000_000
_MOST_AUTOMATON_STEPS = 20_000_000
_MOST_AUTOMATON_STATES = 5_000

_SPACES = r"\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff"
# JavaScript's meanings in the syntax of Rust's regex crate, whose classes nest.
_AUTOMATON_SPELLINGS = {
    ".": r"[^\n\r\u2028\u2029]",
    r"\d": "[0-9]",
    r"\D": "[^0-9]",
    r"\w": "[0-9A-Za-z_]",
    r"\W": "[^0-9A-Za-z_]",
    r"\s": f"[{_SPACES}]",
    r"\S": f"[^{_SPACES}]",
    r"\b": r"(?-u:\b)",
}
_SPELLED_OTHERWISE = re.compile(r"\((?:\?<[^>]*>|\?:)?|\.|\\[dDwWsSb]")


class _Regex:
    def __init__(self, written: str) -> None:
        self.refusal: str | None = None
        self.problem: str | None = None
        if len(code_units(written[: MAX_PATTERN_LENGTH + 1])) > MAX_PATTERN_LENGTH:
            self.refusal = f"the pattern is longer than {MAX_PATTERN_LENGTH} characters"
            return
        try:
            self.pattern = parse(written)
            if self.pattern.repeats_a_quantifier:
                self.refusal = "the pattern repeats a group that itself contains a quantifier"
            else:
                self.backtracker = regress.Regex(self.pattern.source)
        except (PatternError, regress.RegressError) as error:
            self.problem = f"$regex {preview(written, 60)} is not a JavaScript pattern: {error}"

    @functools.cached_property
    def automaton(self) -> Callable[[str], bool] | None:
        return automaton(self.pattern)


_compiled = functools.lru_cache(maxsize=2048)(_Regex)


def syntax_problem(pattern: str) -> str | None:
    """Why this is not a JavaScript pattern, if it is not."""
    return _compiled(pattern).problem


def refusal(pattern: str) -> str | None:
    """Why the pattern is too unsafe to try, if it is."""
    return _compiled(pattern).refusal


def search(pattern: str, text: str) -> bool | str:
    """Whether a pattern with no problem or refusal matches, or else why that is not known."""
    regex = _compiled(pattern)
    units = code_units(text)
    if regex.pattern.backtracking_steps(len(units)) <= _MOST_BACKTRACKING_STEPS:
        return regex.backtracker.find(units) is not None
    if regex.pattern.size * len(units) <= _MOST_AUTOMATON_STEPS and regex.automaton:
        return regex.automaton(units)

    from pytest_cefeval.scoring.regex.guard import guarded_search

    return guarded_search(regex.pattern.source, units)


def automaton(pattern: Pattern) -> Callable[[str], bool] | None:
    """A search in linear time, by the Rust engine that pydantic carries, if the pattern allows."""
    from pydantic_core import SchemaError, SchemaValidator, core_schema

    if not pattern.is_regular or pattern.size > _MOST_AUTOMATON_STATES:
        return None
    source = _SPELLED_OTHERWISE.sub(
        lambda found: _AUTOMATON_SPELLINGS.get(found[0], "(?:"), pattern.source
    )
    try:
        schema = core_schema.str_schema(pattern=source, regex_engine="rust-regex")
        return SchemaValidator(schema).isinstance_python
    except SchemaError:  # Past the engine's own limit of size.
        return None
