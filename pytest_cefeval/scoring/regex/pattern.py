"""A JavaScript pattern with no flags, respelled for engines that work on code points.

JavaScript matches UTF-16 code units, so `^..$` matches one emoji. Here each surrogate, in the
pattern and in the text alike, becomes a private-use character. The grammar is that of ECMA-262,
Annex B.1.2. Every literal is respelled, so punctuation in the result is always syntax.
"""

import functools
import math
import re
from dataclasses import dataclass, field

# With U+E000: Rust's engine wrongly negates a class that holds both neighbours of the surrogates.
_SURROGATES = range(0xD800, 0xE001)
_STAND_IN_OFFSET = 0xF0000 - _SURROGATES.start
# In no text, once its surrogates have their stand-ins.
_NO_CHARACTER = "\U0010ffff"

_NEEDS_STAND_INS = re.compile(r"[\ud800-\ue000\U00010000-\U0010ffff]")
_CHARACTER = (
    r"\\(?:u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|c%s|[0-3][0-7]{0,2}|[4-7][0-7]?|[^c])|\\(?=c)|[^\\]"
)
_CLASS_ATOM = _CHARACTER % "[A-Za-z0-9_]"
_CLASS_ITEM = re.compile(rf"({_CLASS_ATOM})(?:-({_CLASS_ATOM}))?")
_TOKEN = re.compile(
    r"(?P<set>\[(?:\\.|[^\\\]])*\])"
    r"|(?P<open>\((?:\?(?:<[=!]|[=!]|<[^>]*>|[a-z-]*:))?)"
    r"|(?P<quantifier>(?:[*+?]|\{(?P<least>[0-9]+)(?P<comma>,(?P<most>[0-9]+)?)?\})\??)"
    r"|(?P<syntax>[)|^$.\[]|\\[bBdDsSwW])"
    rf"|(?P<character>{_CHARACTER % '[A-Za-z]'})",
    re.DOTALL,
)
_NUMBERED_REFERENCE = re.compile(r"\\([1-9][0-9]*)")
_NAMED_REFERENCE = re.compile(r"\\k(?:<[^>]*>)?")
_CAPTURE = re.compile(r"\((?:\?<(?![=!]).*)?", re.DOTALL)
_CONTROLS = {"b": 8, "t": 9, "n": 10, "v": 11, "f": 12, "r": 13}
_SHORTHANDS = frozenset(rf"\{letter}" for letter in "dDsSwW")


class PatternError(Exception):
    """JavaScript would throw a SyntaxError."""


@dataclass
class Pattern:
    """A pattern as the engine is given it, and what is known of how long a search takes."""

    source: str = ""
    # No look-around, back-reference, modifier or \B: an automaton can decide it.
    is_regular: bool = True
    repeats_a_quantifier: bool = False
    repeats_a_choice: bool = False
    alternatives: int = 0
    references: int = 0
    # Each quantifier's least and most repeats.
    quantifiers: list[tuple[int, float]] = field(default_factory=list)
    # An upper bound on the states of its automaton.
    size: int = 0

    def backtracking_steps(self, length: int) -> float:
        """An upper bound on a backtracking search of `length` characters."""
        if self.repeats_a_choice or self.repeats_a_quantifier:
            return math.inf
        is_anchored = self.source.startswith("^") and not self.alternatives
        paths = 1 if is_anchored else (length + 1) << self.alternatives
        for least, most in self.quantifiers:
            paths *= int(min(most - least, length)) + 1
        return length + paths * self.size * (length + 1 if self.references else 1)


@dataclass
class _Group:
    size: int = 0
    has_quantifier: bool = False
    has_choice: bool = False
    # How a back-reference to it may be spelled.
    names: tuple[str, ...] = ()


def code_units(text: str) -> str:
    """`text` with one character for each UTF-16 code unit."""
    return text if text.isascii() else _NEEDS_STAND_INS.sub(lambda c: _stand_ins(c[0]), text)


@functools.lru_cache(maxsize=4096)
def _stand_ins(character: str) -> str:
    data = character.encode("utf-16-be", "surrogatepass")
    units = (int.from_bytes(data[at : at + 2]) for at in range(0, len(data), 2))
    return "".join(chr(unit + _STAND_IN_OFFSET) for unit in units)


def parse(written: str) -> Pattern:
    """Raises PatternError for only those faults that respelling would hide from the engine."""
    text = code_units(written)
    opened = [token["open"] for token in _TOKEN.finditer(text) if token["open"]]
    captures = [group for group in opened if _CAPTURE.fullmatch(group)]
    has_names = any(group != "(" for group in captures)
    pattern = Pattern()
    groups = [_Group()]
    atom = _Group()
    position = number = 0
    piece = ""
    while position < len(text):
        if reference := _reference_at(text, position, len(captures), has_names):
            pattern.references += 1
            pattern.is_regular = False
            # From inside its own group it is always empty, which regress forgets on backtracking.
            is_inside = any(reference[0] in group.names for group in groups)
            token, piece = reference, "(?:)" if is_inside else f"(?:{reference[0]})"
        elif found := _TOKEN.match(text, position):
            if found["quantifier"] and piece in (r"\b", r"\B"):
                raise PatternError("nothing to repeat")
            token, piece = found, _respell(found, has_names)
        else:
            raise PatternError("it ends with a backslash")
        position = token.end()
        pattern.source += piece

        if token.lastgroup == "quantifier":
            _quantify(pattern, groups[-1], atom, *_bounds(token))
        elif token.lastgroup == "open":
            pattern.is_regular &= piece == "(?:" or piece in captures
            number += piece in captures
            names = (rf"\{number}", piece.replace("(?", r"\k")) if piece in captures else ()
            groups.append(_Group(size=1, names=names))
        else:
            atom = groups.pop() if piece == ")" and len(groups) > 1 else _Group(size=1)
            pattern.alternatives += piece == "|"
            # Rust's ASCII \B also holds between the bytes of one character.
            pattern.is_regular &= piece != r"\B"
            groups[-1].size += atom.size
            groups[-1].has_quantifier |= atom.has_quantifier
            groups[-1].has_choice |= atom.has_choice or piece == "|"
    pattern.size = groups[0].size + 1
    return pattern


def _reference_at(text: str, position: int, captures: int, has_names: bool) -> re.Match[str] | None:
    if found := _NUMBERED_REFERENCE.match(text, position):
        return found if int(found[1]) <= captures else None
    return _NAMED_REFERENCE.match(text, position) if has_names else None


def _bounds(token: re.Match[str]) -> tuple[int, float]:
    if token["least"] is None:
        return {"*": (0, math.inf), "+": (1, math.inf), "?": (0, 1)}[token[0][0]]
    least = int(token["least"])
    if token["most"]:
        return least, int(token["most"])
    return least, math.inf if token["comma"] else least


def _quantify(pattern: Pattern, group: _Group, atom: _Group, least: int, most: float) -> None:
    if least > most:
        raise PatternError("numbers out of order in a {} quantifier")
    pattern.quantifiers.append((least, most))
    if most > 1:
        pattern.repeats_a_quantifier |= atom.has_quantifier
        pattern.repeats_a_choice |= atom.has_choice
    group.has_quantifier = True
    group.size += atom.size * (least if most == math.inf else int(most))


def _respell(token: re.Match[str], has_names: bool) -> str:
    if token[0] == "[":
        raise PatternError("a character class is not closed")
    if token["set"]:
        negation = "^" if token[0][1] == "^" else ""
        items = _CLASS_ITEM.findall(token[0][1 + len(negation) : -1])
        if has_names and any(r"\k" in item for item in items):
            raise PatternError(r"\k in a character class")
        return f"[{negation}{''.join(_class_item(*item) for item in items) or _NO_CHARACTER}]"
    return _literal(_unit(token[0])) if token["character"] else token[0]


def _class_item(first: str, last: str) -> str:
    if not last:
        return first if first in _SHORTHANDS else _literal(_unit(first))
    if first in _SHORTHANDS or last in _SHORTHANDS:
        return "".join(_class_item(atom, "") for atom in (first, "-", last))
    low, high = _unit(first), _unit(last)
    if low > high:
        raise PatternError("range out of order in a character class")
    # The stand-ins lie elsewhere, so a range across the surrogates is cut at their edges.
    spans = (range(_SURROGATES.start), _SURROGATES, range(_SURROGATES.stop, 0x10000))
    parts = ((max(low, span[0]), min(high, span[-1])) for span in spans)
    return "".join(f"{_literal(start)}-{_literal(end)}" for start, end in parts if start <= end)


def _unit(atom: str) -> int:
    """The code unit that a character or its escape stands for."""
    if len(atom) == 1:
        return ord(atom) - _STAND_IN_OFFSET if ord(atom) > 0xFFFF else ord(atom)
    kind, rest = atom[1], atom[2:]
    if kind in "01234567":
        return int(atom[1:], 8)
    if rest:
        return ord(rest) % 32 if kind == "c" else int(rest, 16)
    return _CONTROLS.get(kind) or _unit(kind)


def _literal(unit: int) -> str:
    if unit in _SURROGATES:
        return chr(unit + _STAND_IN_OFFSET)
    return chr(unit) if unit > 0x7F or chr(unit).isalpha() else rf"\x{unit:02x}"
