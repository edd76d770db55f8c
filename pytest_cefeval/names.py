"""Names that become store keys, file names and pytest node ids."""

import re
from collections.abc import Iterable

MAX_NAME_BYTES = 128
_SAFE_NAME = re.compile(r"\w(?:[\w.+=-]*[\w+=-])?")


def name_problem(kind: str, name: str) -> str | None:
    """Why `name` cannot be a case id, dataset name and so on; None if it can."""
    if not _SAFE_NAME.fullmatch(name):
        return (
            f"{kind} {name[:MAX_NAME_BYTES]!r} is not safe as a key: use letters, digits, "
            "'_', '-', '+', '=' and '.', start with a letter or digit, and do not end with '.'"
        )
    if len(name.encode()) > MAX_NAME_BYTES:
        return f"{kind} {name[:40]!r}... is longer than {MAX_NAME_BYTES} bytes"
    return None


def suggestion(typed: str, known: Iterable[str]) -> str:
    """` (did you mean 'x'?)`, or nothing if no known name is close."""
    import difflib

    by_folded = {name.casefold(): name for name in known}
    close = difflib.get_close_matches(typed.casefold(), by_folded, n=1)
    return f" (did you mean {by_folded[close[0]]!r}?)" if close else ""


def some_of(names: Iterable[str], most: int = 5) -> str:
    """`a, b, c and 4 more`."""
    listed = list(names)
    rest = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
