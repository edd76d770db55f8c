"""A URL and headers from config, and the secrets in them."""

import base64
import hashlib
import json
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from pytest_cefeval.errors import InputError, Problems

REDACTED = "[redacted]"
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_HOST = re.compile(r"[\w.:-]+", re.ASCII)
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_NAMES_A_CREDENTIAL = re.compile(r"auth|key|token|secret|cookie|pass|sig|credential", re.IGNORECASE)
# Taking "test" out of every output would change verdicts; taking it out of an error does no harm.
_SHORTEST_IN_ERRORS = 3
_SHORTEST_IN_OUTPUTS = 8
_SHORTEST_OPAQUE_VALUE = 16


def is_url(target: str) -> bool:
    return target.lower().startswith(("http://", "https://"))


class Endpoint:
    """`${NAME}`, in the URL or a header's value, stands for an environment variable."""

    def __init__(self, url: str, headers: Mapping[str, str], place: str) -> None:
        self._problems, self._place = Problems(), place
        self._secrets: set[str] = set()
        self.headers: dict[str, str] = {}
        for name, value in headers.items():
            self._add_header(name, self._expand(value, f"header {name!r}").strip())
        expanded = self._expand(url, "the URL")
        self._problems.raise_if_any()
        self._set_url(expanded)
        self._in_outputs = _any_of(self._secrets, _SHORTEST_IN_OUTPUTS)
        self._in_errors = _any_of({*self._secrets, *self._query_values}, _SHORTEST_IN_ERRORS)
        # Safe to print and to store.
        self.address = self.redact_error(self.origin + self.path)

    def _expand(self, text: str, where: str) -> str:
        def value_of(variable: re.Match[str]) -> str:
            value = os.environ.get(variable[1], "").strip()
            if not value:
                self._problems.append(
                    f"{self._place}: {where} needs ${variable[1]}, which is not set"
                )
            self._secrets.add(value)
            return value

        return _VARIABLE.sub(value_of, text)

    def _add_header(self, name: str, value: str) -> None:
        if not _HEADER_NAME.fullmatch(name):
            self._problems.append(f"{self._place}: {name!r} is not a header name")
        if not (value.isascii() and value.isprintable()):
            self._problems.append(f"{self._place}: header {name!r} must be one line of ASCII")
        if _NAMES_A_CREDENTIAL.search(name):
            # The whole value, and the token after a scheme such as "Bearer".
            self._secrets.update((value, value.rpartition(" ")[2]))
        self.headers[name] = value

    def _set_url(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            is_valid = is_url(url) and _HOST.fullmatch(parts.hostname or "") and parts.port != 0
        except ValueError:
            is_valid = False
        if not is_valid:
            # The URL is left out: there is no telling which part of it is a password.
            raise InputError(
                f"{self._place}: the URL is not of the form http(s)://host[:port]/path"
            )
        self.origin = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        self.path, self.query = parts.path or "/", parts.query
        pairs = parse_qsl(parts.query)
        self._query_values = [value for _, value in pairs]
        # Tells `?model=a` from `?model=b` without showing either. Credentials may be rotated.
        lasting = sorted(pair for pair in pairs if not _NAMES_A_CREDENTIAL.search(pair[0]))
        self.query_digest = hashlib.sha256(json.dumps(lasting).encode()).hexdigest()[:8]
        self._secrets.add(parts.query)
        self._secrets.update(
            value
            for name, value in pairs
            if _NAMES_A_CREDENTIAL.search(name) or len(value) >= _SHORTEST_OPAQUE_VALUE
        )
        if parts.username is not None:
            user, password = unquote(parts.username), unquote(parts.password or "")
            token = base64.b64encode(f"{user}:{password}".encode()).decode()
            self._secrets.update((password or user, token))
            if "authorization" not in map(str.lower, self.headers):
                self.headers["Authorization"] = f"Basic {token}"

    def redact_error(self, text: str) -> str:
        return self._in_errors.sub(REDACTED, text) if self._in_errors else text

    def redact_output(self, value: Any) -> Any:
        """A JSON value without the secrets that the server echoed."""
        if self._in_outputs is None:
            return value
        if isinstance(value, dict):
            return {self.redact_output(k): self.redact_output(item) for k, item in value.items()}
        if isinstance(value, list):
            return [self.redact_output(item) for item in value]
        return self._in_outputs.sub(REDACTED, value) if isinstance(value, str) else value


def _any_of(secrets: Iterable[str], shortest: int) -> re.Pattern[str] | None:
    """Finds each secret as it is, and as a URL or JSON would spell it."""
    spellings: set[str] = set()
    for secret in secrets:
        if len(secret) >= shortest:
            in_json = json.dumps(secret)[1:-1]
            in_urls = (quote(secret), quote(secret, safe=""))
            spellings.update((secret, *in_urls, in_json, in_json.replace("/", r"\/")))
    longest_first = sorted(spellings, key=len, reverse=True)
    return re.compile("|".join(map(re.escape, longest_first))) if spellings else None
