"""A workflow behind a URL."""

import json
import threading
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from pytest_cefeval.workflows.endpoint import Endpoint
from pytest_cefeval.workflows.posting import Poster, Reply
from pytest_cefeval.workflows.targets import Outcome, RunContext


class HttpTarget:
    # Each try gets the whole timeout, and the pauses between tries do not count.
    keeps_time = True

    def __init__(
        self, url: str, headers: Mapping[str, str], pool_size: int, place: str = "target"
    ) -> None:
        """Raises InputError, naming `place`, for a bad URL or header or an unset variable."""
        self._poster = Poster(Endpoint(url, headers, place), pool_size)
        # What a resume must not change, besides the URL up to its query.
        self.settings = {"targetQueryDigest": self._poster.endpoint.query_digest}

    def perform(
        self, input: Any, context: RunContext, call_timeout_s: float, cancelled: threading.Event
    ) -> Outcome:
        about = {
            "X-Cef-Context": context.id,
            "X-Cef-Case": context.case_id,
            "X-Cef-Workflow-Version": context.workflow_version,
        }
        headers = {name: quote(value, safe="+=") for name, value in about.items() if value}
        reply = self._poster.post(input, headers, call_timeout_s, cancelled)
        return reply.outcome(self._output(reply))

    def close(self) -> None:
        self._poster.close()

    def _output(self, reply: Reply) -> Any:
        redact = self._poster.endpoint.redact_output
        says_json = "json" in reply.headers.get("Content-Type", "").lower()
        # Small servers often send JSON without saying so.
        if says_json or reply.text.lstrip().startswith(("{", "[")):
            try:
                return redact(json.loads(reply.text))
            except (ValueError, RecursionError):
                if says_json:
                    raise self._poster.error(reply, " with JSON that cannot be read") from None
        return redact(reply.text)
