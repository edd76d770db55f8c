"""What a provider's status, headers and error say about its limits."""

import contextlib
import enum
import json
import math
import re
import time
from collections.abc import Mapping

# Kinds of limit, as OpenAI and its imitators, and Anthropic, state them by the minute.
_LIMIT_HEADERS = {
    "x-ratelimit-limit-requests": "requests",
    "x-ratelimit-limit-tokens": "tokens",
    "anthropic-ratelimit-requests-limit": "requests",
    "anthropic-ratelimit-tokens-limit": "tokens",
    "anthropic-ratelimit-input-tokens-limit": "input",
    "anthropic-ratelimit-output-tokens-limit": "output",
}
_SPENT_OR_INVALID = re.compile(
    r"insufficient_quota|billing_hard_limit|credit balance is too low|API usage limits"
    r"|API_KEY_INVALID|API key not valid|API key expired|RequestsPerDay"
)
# Local servers answer 500 to a request that they cannot take.
_NOT_SUPPORTED = re.compile(r"response_format|json_schema|context (size|length|window)")
_GEMINI_DELAY = re.compile(r'"retryDelay":\s*"([\d.]+)s"')
_TOO_BUSY = re.compile(r"overloaded|rate_limit|server_error|api_error|UNAVAILABLE|RESOURCE_EXH")
# By name, since no HTTP client is imported for this.
_OUTAGES = {
    *("NetworkError", "ConnectTimeout", "ProxyError", "RemoteProtocolError"),
    *("ClientOSError", "ServerDisconnectedError", "ClientPayloadError", "ConnectionTimeoutError"),
}


class Refusal(enum.Enum):
    """Why a provider did not do what was asked, where the request was not at fault."""

    TOO_FAST = enum.auto()
    UNWELL = enum.auto()
    FORBIDDEN = enum.auto()
    # The key is rejected or the quota is spent, so that no other call will work either.
    SHUT_OUT = enum.auto()


def refusal_in(status: int, body: str = "") -> Refusal | None:
    """None for a success, and for an error of the caller's own making."""
    if status in (401, 402) or (status in (400, 403, 429) and _SPENT_OR_INVALID.search(body)):
        return Refusal.SHUT_OUT
    if status == 403:
        return Refusal.FORBIDDEN
    if status == 429:
        return Refusal.TOO_FAST
    if status == 500 and _NOT_SUPPORTED.search(body):
        return None
    return Refusal.UNWELL if status == 408 or 500 <= status < 600 else None


def is_refusal_in_a_reply(error: object) -> bool:
    """Whether an error that came after a status of 200 is the provider's own trouble."""
    return bool(_TOO_BUSY.search(str(error)))


def is_outage(error: BaseException) -> bool:
    """Whether a client could not reach the provider, or lost it. A slow reply is no outage."""
    return any(kind.__name__ in _OUTAGES for kind in type(error).__mro__)


def stated_limits(headers: Mapping[str, str]) -> dict[str, float]:
    """How many `requests`, `tokens`, `input` or `output` tokens a minute are allowed."""
    amounts = {kind: _amount(headers[at]) for at, kind in _LIMIT_HEADERS.items() if at in headers}
    return {kind: amount for kind, amount in amounts.items() if amount}


def retry_after_s(headers: Mapping[str, str], body: str) -> float | None:
    """How long the provider asks to be left alone."""
    if (milliseconds := _amount(headers.get("retry-after-ms"))) is not None:
        return milliseconds / 1000
    if not (asked := headers.get("retry-after")):
        in_body = _GEMINI_DELAY.search(body)
        return _amount(in_body[1]) if in_body else None
    if (seconds := _amount(asked)) is not None:
        return seconds
    from email.utils import parsedate_to_datetime

    with contextlib.suppress(ValueError, OverflowError):
        return max(parsedate_to_datetime(asked).timestamp() - time.time(), 0)
    return None


def error_message(body: str) -> str:
    """The sentence in an error's JSON, or else all of it."""
    with contextlib.suppress(LookupError, RecursionError, TypeError, ValueError):
        return str(json.loads(body)["error"]["message"])
    return body.strip()


def _amount(text: str | None) -> float | None:
    with contextlib.suppress(ValueError):
        if 0 <= (amount := float(text or "")) < math.inf:
            return amount
    return None
