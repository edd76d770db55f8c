"""Untrusted text, made short and safe to show, and the limits on its size."""

import json
import re
from collections.abc import Iterator
from typing import Any

MAX_CASE_BYTES = 16 * 2**20
MAX_OUTPUT_BYTES = 16 * 2**20
MAX_NESTING = 100


# Controls except tab and newline, bidi marks and overrides, line separators, surrogates, and the
# two non-characters that XML forbids.
_UNPRINTABLE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069"
    r"\ud800-\udfff\ufffe\uffff]"
)
_ELLIPSIS = "…"
_quote = json.encoder.encode_basestring


def printable(text: str) -> str:
    """`text` with whatever could steer a terminal, or not be encoded, spelled as an escape."""
    return text if text.isprintable() else _UNPRINTABLE.sub(_escape, text)


def clip(text: str, most: int) -> str:
    """At most `most` characters, the last an ellipsis if any were cut."""
    return text if len(text) <= most else text[: max(most - 1, 0)] + _ELLIPSIS


def one_line(text: str, most: int = 200) -> str:
    """Printable, clipped, and with no line breaks."""
    return clip(printable(text[: most + 1]).replace("\n", "\\n"), most)


def preview(value: Any, most: int = 200) -> str:
    """A value as one printable line of JSON. The time taken depends on `most`, not on its size."""
    if not isinstance(value, (dict, list, tuple)):
        return clip(printable(_scalar(value, most)), most)
    shown = ""
    for piece in _pieces(value, most):
        shown += piece
        if len(shown) > most:
            break
    return clip(printable(shown), most)


def _escape(found: re.Match[str]) -> str:
    return ascii(found[0])[1:-1]


def _scalar(value: Any, most: int) -> str:
    if isinstance(value, str):
        return _quote(value[:most])
    if isinstance(value, bool):
        return "true" if value else "false"
    return "null" if value is None else repr(value).replace("\n", " ")


def _pieces(value: Any, most: int, depth: int = 0) -> Iterator[str]:
    if depth > MAX_NESTING:
        yield _ELLIPSIS
    elif isinstance(value, dict):
        yield "{"
        for index, (key, item) in enumerate(value.items()):
            yield f"{', ' if index else ''}{_scalar(key, most)}: "
            yield from _pieces(item, most, depth + 1)
        yield "}"
    elif isinstance(value, (list, tuple)):
        yield "["
        for index, item in enumerate(value):
            if index:
                yield ", "
            yield from _pieces(item, most, depth + 1)
        yield "]"
    else:
        yield _scalar(value, most)
