"""Secrets: withheld from agents, redacted from what is kept, and looked for in fixtures."""

import functools
import re
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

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
# Shorter values would turn up by chance in ordinary output.
_SHORTEST_SECRET = 8
# Each pattern starts with fixed text, which keeps the search fast. `secret` is the part to hide.
_SHAPES = {
    "private key": r"(?P<secret>-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----"
    r"(?:(?!-----[BE])[\w\s+/=\\:,.-]){0,16384})",
    "AWS access key": r"(?P<secret>A[KS]IA[A-Z0-9]{16})(?![A-Za-z0-9])",
    "GitHub token": r"(?P<secret>g(?:h[pousr]_[A-Za-z0-9]{30,}|ithub_pat_\w{22,}))",
    "GitLab token": r"(?P<secret>glpat-[\w-]{20,})",
    "API key": r"(?P<secret>sk-(?<![A-Za-z0-9]sk-)[\w-]{20,})",
    "Stripe key": r"(?P<secret>[sr]k_live_[A-Za-z0-9]{16,})",
    "Slack token": r"(?P<secret>xox[abeprs]-[A-Za-z0-9-]{10,})",
    "Google API key": r"(?P<secret>AIza[\w-]{35})",
    "npm token": r"(?P<secret>npm_[A-Za-z0-9]{36})",
    "Hugging Face token": r"(?P<secret>hf_[A-Za-z0-9]{34})",
    "JSON web token": r"(?P<secret>eyJ(?<![\w-]eyJ)[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]{8,})",
    "bearer token": r"earer (?<=[Bb]earer )(?P<secret>(?=[\w.~+/=-]{0,64}\d)[\w.~+/=-]{16,})",
    "password in a URL": r"://[^\s/:@]{1,128}:(?P<secret>[^\s/@${<][^\s/@]{2,256})@",
    # A value with letters and digits that is neither a call nor a lookup in code.
    "assigned secret": r"(?i:(?:secret|token|password|passwd|api[_-]?key|access[_-]key))"
    r"""\\?["']?[ \t]{0,8}[:=][ \t]{0,8}\\?["']?"""
    r"(?P<secret>(?=[\w+/=-]{0,64}\d)(?=[\w+/=-]{0,64}[A-Za-z])[\w+/=-]{12,1024}+)(?![(\[]|\.\w)",
}


class Found(NamedTuple):
    start: int
    end: int
    kind: str


def without_secrets(environment: Mapping[str, str], keep: Collection[str] = ()) -> dict[str, str]:
    return {
        name: value
        for name, value in environment.items()
        if name in keep or not _WITHHELD.match(name)
    }


@functools.cache
def _patterns() -> dict[str, re.Pattern[str]]:
    return {kind: re.compile(shape, re.ASCII) for kind, shape in _SHAPES.items()}


class SecretFinder:
    """Knows the secrets in an environment by value, and others by their shape."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._known = {
            value.strip(): f"the value of ${name}"
            for name, value in environment.items()
            if _SECRET_NAME.search(name) and len(value.strip()) >= _SHORTEST_SECRET
        }

    def find(self, text: str) -> list[Found]:
        """In order, with overlapping finds merged."""
        merged: list[Found] = []
        for found in sorted(self._matches(text), key=lambda found: found.start):
            if merged and found.start < merged[-1].end:
                merged[-1] = merged[-1]._replace(end=max(found.end, merged[-1].end))
            else:
                merged.append(found)
        return merged

    def _matches(self, text: str) -> Iterator[Found]:
        for value, kind in self._known.items():
            if value in text:
                yield from (Found(*at.span(), kind) for at in re.finditer(re.escape(value), text))
        for kind, pattern in _patterns().items():
            yield from (Found(*at.span("secret"), kind) for at in pattern.finditer(text))

    def redact(self, text: str) -> str:
        pieces, position = [], 0
        for found in self.find(text):
            pieces += [text[position : found.start], REDACTED]
            position = found.end
        return "".join([*pieces, text[position:]])
