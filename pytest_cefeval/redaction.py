"""Secrets: redacted from all that is stored or shown, and withheld from agents.

A message, such as an error or a log, loses whatever may be a secret. Data, such as an output, is
read and scored again later, so it keeps plain words and placeholders.
"""

import dataclasses
import json
import os
import re
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote

from pydantic_core import to_json

if TYPE_CHECKING:
    from pytest_cefeval.cases import Case
    from pytest_cefeval.results.records import RunRecord

REDACTED = "[redacted]"
# What opens the store or the wallet. pytest's variables can hold `--secret`, and name the fixture.
_WITHHELD = re.compile(
    r"CEF_(EVAL_|KEYSTORE|.*(SECRET|TOKEN|PASSWORD))|PYTEST_(ADDOPTS|CURRENT_TEST|XDIST_)"
    r"|AWS_(ACCESS_KEY|SECRET_|SESSION_TOKEN|SECURITY_TOKEN|WEB_IDENTITY_|CONTAINER_)"
)
_SECRET_NAME = re.compile(
    r"(SECRET|TOKEN|PASSWORD|PASSWD|PHRASE|MNEMONIC|CREDENTIALS?|API_?KEY|_KEY|KEY_ID)(_\d+)?$",
    re.IGNORECASE,
)
# Such as MISTRAL_API_KEY_PROD or DB_PASS, but also TOKEN_URL: here the value must look the part.
_MAYBE_SECRET_NAME = re.compile(
    r"(^|_)((API)?KEY|SECRET|TOKEN|PASS(WORD)?|PWD|PAT|AUTH(ORIZATION)?|DSN|WEBHOOK)S?(_|$)",
    re.IGNORECASE,
)
# Shorter values would turn up by chance in ordinary output.
_SHORTEST_SECRET = 8
_SHORTEST_IN_ONE_MESSAGE = 3
# Such as the value of POSTGRES_PASSWORD=postgres or SORT_KEY=created_at.
_PLAIN_WORD = re.compile(r"[A-Za-z][a-z_-]{,10}")
_PLACEHOLDER = re.compile(r"xxxxxx|XXXXXX|[-_]your[-_]|EXAMPLE(KEY)?$")
_ELLIPSES = ("…", "...")


class _Shape(NamedTuple):
    kind: str
    # The pattern is tried only on text whose lower case holds one of these.
    hints: tuple[str, ...]
    # Its group `secret` is the part to hide.
    pattern: str
    # Whether ordinary prose and code can have this shape too.
    loose: bool = False


_SHAPES = (
    _Shape(
        "private key",
        ("private key",),
        r"(?P<secret>-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----"
        r"(?:(?!-----[BE])[\w\s+/=\\:,.-]){0,16384})",
        loose=True,
    ),
    _Shape("AWS access key", ("akia", "asia"), r"(?P<secret>A[KS]IA[A-Z0-9]{16})(?![A-Za-z0-9])"),
    _Shape(
        "GitHub token",
        ("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_"),
        r"(?P<secret>g(?:h[pousr]_[A-Za-z0-9]{30,}|ithub_pat_\w{22,}))",
    ),
    _Shape("GitLab token", ("glpat-",), r"(?P<secret>glpat-[\w-]{20,})"),
    _Shape("API key", ("sk-",), r"(?P<secret>sk-(?<![A-Za-z0-9]sk-)[\w-]{20,})", loose=True),
    _Shape("Groq key", ("gsk_",), r"(?P<secret>gsk_[A-Za-z0-9]{40,})"),
    _Shape("Stripe key", ("k_live_",), r"(?P<secret>[sr]k_live_[A-Za-z0-9]{16,})"),
    _Shape("Slack token", ("xox",), r"(?P<secret>xox[abeprs]-[A-Za-z0-9-]{10,})"),
    _Shape("Google API key", ("aiza",), r"(?P<secret>AIza[\w-]{35})"),
    _Shape("npm token", ("npm_",), r"(?P<secret>npm_[A-Za-z0-9]{36})"),
    _Shape("Hugging Face token", ("hf_",), r"(?P<secret>hf_[A-Za-z0-9]{34})"),
    _Shape(
        "JSON web token",
        (".eyj",),
        r"(?P<secret>eyJ(?<![\w-]eyJ)[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]{8,})",
    ),
    _Shape(
        "bearer token",
        ("bearer ",),
        r"earer (?<=[Bb]earer )(?P<secret>(?=[\w.~+/=-]{0,64}\d)[\w.~+/=-]{16,})",
        loose=True,
    ),
    _Shape(
        "password in a URL",
        ("://",),
        r"://[^\s/:@]{0,128}:(?P<secret>(?!\[redacted\])[^\s/@${<][^\s/@\"]{2,256})@",
        loose=True,
    ),
    _Shape("key in a URL", ("key=",), r"[?&]key=(?P<secret>[\w%-]{20,})", loose=True),
    # A value with letters and digits that is neither a call nor a lookup in code.
    _Shape(
        "assigned secret",
        ("secret", "token", "passw", "apikey", "_key", "-key"),
        r"(?i:(?:secret|token|password|passwd|api[_-]?key|access[_-]key))"
        r"""\\?["']?[ \t]{0,8}[:=][ \t]{0,8}\\?["']?"""
        r"(?P<secret>(?=[\w+/=-]{0,64}\d)(?=[\w+/=-]{0,64}[A-Za-z])[\w+/=-]{12,1024}+)"
        r"(?![(\[]|\.\w)",
        loose=True,
    ),
)
_HINTS = {hint: shape for shape in _SHAPES for hint in shape.hints}


class Found(NamedTuple):
    """Where a secret stands in a text, and what kind it is."""

    start: int
    end: int
    kind: str
    # False for what may as well be a word or a placeholder.
    sure: bool = True


def without_secrets(environment: Mapping[str, str], keep: Collection[str] = ()) -> dict[str, str]:
    """The environment for an agent or a task's command, less what it may not see."""
    return {
        name: value
        for name, value in environment.items()
        if name in keep or not _WITHHELD.match(name)
    }


class SecretFinder:
    """Knows the secrets in an environment by value, and others by their shape."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        # Each spelling of each value, and its kind. Replaced whole, so that readers need no lock.
        self._known: dict[str, str] = {}
        self._adding = threading.Lock()
        for name, value in environment.items():
            self.add_variable(name, value)

    def add_variable(self, name: str, value: str) -> None:
        """Learn the value if the name suggests a secret, or else the password of a URL in it."""
        if _SECRET_NAME.search(name):
            self.add(value.strip(), f"the value of ${name}")
        elif "@" in value and (url := re.search(_HINTS["://"].pattern, value)):
            self.add(url["secret"], f"the password in ${name}")
        elif _MAYBE_SECRET_NAME.search(name) and not os.path.isabs(value):
            for part in filter(_looks_generated, re.split(r"""[\s,;"']""", value)):
                self.add(part, f"the value of ${name}")

    def add(self, value: str, kind: str) -> None:
        """Learn one secret, unless it is too short to tell from ordinary text."""
        if len(value) >= _SHORTEST_SECRET and value not in self._known:
            with self._adding:
                self._known = {**dict.fromkeys(_spellings(value), kind), **self._known}

    def find(self, text: str) -> list[Found]:
        """In order, with overlapping finds merged."""
        return _merged([*self.by_value(text), *_by_shape(text)])

    def redact(self, text: str) -> str:
        """`text` without all that `find` finds."""
        return _replaced(text, self.find(text))

    def by_value(self, text: str) -> Iterator[Found]:
        """The known secrets, and what is left of one that was cut at an ellipsis."""
        for value, kind in self._known.items():
            if value[:_SHORTEST_SECRET] in text:
                sure = not _PLAIN_WORD.fullmatch(value)
                yield from (Found(*span, kind, sure) for span in _beginnings(value, text))
            if value[-_SHORTEST_SECRET:] in text:
                for start, end in _beginnings(value[::-1], text[::-1]):
                    if end - start < len(value):
                        yield Found(len(text) - end, len(text) - start, kind)


def _spellings(value: str) -> set[str]:
    """As it is, and as a URL, JSON or Python's `repr` would spell it."""
    in_json = json.dumps(value)[1:-1]
    in_urls = (quote(value, safe=safe, errors="replace") for safe in ("/", ""))
    return {value, *in_urls, in_json, in_json.replace("/", r"\/"), repr(value)[1:-1]}


def _beginnings(value: str, text: str) -> Iterator[tuple[int, int]]:
    """The spans in which `value` stands whole, or up to an ellipsis."""
    start = -1
    while (start := text.find(value[:_SHORTEST_SECRET], start + 1)) >= 0:
        shared = os.path.commonprefix([value, text[start : start + len(value)]])  # noqa: RUF071
        end = start + len(shared)
        if shared == value or text.startswith(_ELLIPSES, end):
            yield start, end


def _by_shape(text: str) -> Iterator[Found]:
    lowered = text.lower()
    for shape in dict.fromkeys([shape for hint, shape in _HINTS.items() if hint in lowered]):
        for match in re.finditer(shape.pattern, text, re.ASCII):
            is_likely = not shape.loose or _looks_generated(match["secret"])
            sure = is_likely and not _PLACEHOLDER.search(match["secret"])
            yield Found(*match.span("secret"), shape.kind, sure)


def _looks_generated(value: str) -> bool:
    """Unlike `YOUR_API_KEY_123`, it often changes between kinds of character."""
    is_long_run = re.search(r"[A-Za-z0-9]{24}", value) and re.search(r"\d", value)
    return bool(is_long_run) or len(re.findall(r"\d[A-Za-z]|[a-z][A-Z]", value)) >= 3


def _merged(finds: Iterable[Found]) -> list[Found]:
    merged: list[Found] = []
    for found in sorted(finds, key=lambda found: found.start):
        if merged and found.start < merged[-1].end:
            merged[-1] = merged[-1]._replace(end=max(found.end, merged[-1].end))
        else:
            merged.append(found)
    return merged


def _replaced(text: str, finds: Iterable[Found]) -> str:
    pieces = []
    position = 0
    for found in _merged(finds):
        pieces += [text[position : found.start], REDACTED]
        position = found.end
    return "".join([*pieces, text[position:]])


_finder = SecretFinder({})
_seen_environment: dict[Any, Any] = {}


def _current_finder() -> SecretFinder:
    """The finder of this process, once it has learnt the variables set since its last use."""
    global _seen_environment
    # The dict behind `os.environ`: decoding all of it would cost more than redacting a record.
    environment = os.environ._data.copy()  # type: ignore[attr-defined]
    if environment != _seen_environment:
        for name, value in environment.items() - _seen_environment.items():
            _finder.add_variable(os.fsdecode(name), os.fsdecode(value))
        _seen_environment = environment
    return _finder


def register_secret(value: str) -> None:
    """Redact `value` from now on, as one that came from a URL or a header."""
    _finder.add(value, "a credential")


def redact(text: str, also: Iterable[str] = ()) -> str:
    """A message without whatever may be a secret, and without the values in `also`."""
    finds = _current_finder().find(text)
    for value in also:
        if len(value) >= _SHORTEST_IN_ONE_MESSAGE:
            for spelling in _spellings(value):
                finds += (Found(*span, "a credential") for span in _beginnings(spelling, text))
    return _replaced(text, finds)


def redact_json(value: Any, public: Any = None) -> Any:
    """Data without its secrets; the same object if it has none.

    Text that only has a secret's shape stays if the JSON value `public` holds it too.
    """
    finder = _current_finder()
    if not finder.find(_all_text(value)):
        return value
    public_text = _all_text(public)

    def redact_text(text: str) -> str:
        shaped = (
            each for each in _by_shape(text) if text[each.start : each.end] not in public_text
        )
        return _replaced(text, (each for each in (*finder.by_value(text), *shaped) if each.sure))

    return _with_texts(value, redact_text)


def redact_record(record: "RunRecord", case: "Case | None" = None) -> "RunRecord":
    """A copy to store and show, with the same verdicts and numbers; `record` itself if it is clean.

    Made-up keys that the case holds stay in the output, so that it can be scored again.
    """
    scored = [[score.key, score.reason, score.expected, score.actual] for score in record.scores]
    everything = [record.output, record.error, record.fault, record.cell, scored]
    if not _current_finder().find(_all_text(everything)):
        return record
    public = case and case.to_json()
    scores = [
        dataclasses.replace(
            score,
            key=redact_json(score.key, public),
            reason=score.reason and redact(score.reason),
            expected=redact_json(score.expected, public),
            actual=redact_json(score.actual, public),
        )
        for score in record.scores
    ]
    output = redact_json(record.output, public)
    # Such as a tool call's argument, which the stored trace loses too.
    has_lost_a_value = any(a.actual != b.actual for a, b in zip(scores, record.scores, strict=True))
    return dataclasses.replace(
        record,
        output=output,
        redacted=record.redacted or output != record.output or has_lost_a_value,
        error=record.error and redact(record.error),
        fault=record.fault and redact(record.fault),
        cell=redact_json(record.cell),
        scores=scores,
    )


def redact_cases(cases: "Mapping[str, Case]") -> "Mapping[str, Case]":
    """For reports: without the secrets that are known by value. Made-up keys are test data."""
    finder = _current_finder()

    def redact_text(text: str) -> str:
        return _replaced(text, (found for found in finder.by_value(text) if found.sure))

    def redacted(case: "Case") -> "Case":
        parts = _with_texts(case.to_json(), redact_text)
        return dataclasses.replace(case, **parts | {"id": case.id})

    if not any(finder.by_value(to_json(list(cases.values())).decode())):
        return cases
    return {case_id: redacted(case) for case_id, case in cases.items()}


def _all_text(value: Any) -> str:
    """Every key and text of a JSON value, a line each: one search then clears most values."""
    texts = []
    waiting = [value]
    for item in waiting:
        if isinstance(item, str):
            texts.append(item)
        elif isinstance(item, dict):
            waiting += item
            waiting += item.values()
        elif isinstance(item, (list, tuple)):
            waiting += item
    return "\n".join(texts)


def _with_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, (list, tuple)):
        return [_with_texts(item, change) for item in value]
    if not isinstance(value, dict):
        return value
    members: dict[Any, Any] = {}
    for index, (key, item) in enumerate(value.items()):
        safe_key = _with_texts(key, change)
        if safe_key != key and (safe_key in members or safe_key in value):
            safe_key += f" {index + 1}"  # or one member would replace another
        members[safe_key] = _with_texts(item, change)
    return members
