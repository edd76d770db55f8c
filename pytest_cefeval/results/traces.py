"""A run's model calls, with messages shaped as in OpenTelemetry's GenAI conventions."""

import json
from typing import Any, Literal

from pytest_cefeval.redaction import redact, redact_json
from pytest_cefeval.results.keys import RunId
from pytest_cefeval.results.records import RunRecord
from pytest_cefeval.results.summary import Stored
from pytest_cefeval.scoring.expectations import TOOLS_FIELD
from pytest_cefeval.scoring.values import lookup


class Part(Stored):
    """A piece of a message: `text`, `reasoning`, `tool_call`, `tool_call_response` or another."""

    type: str
    content: str | None = None
    # Of a tool call, and of the response to it.
    id: str | None = None
    name: str | None = None
    arguments: Any = None
    response: Any = None


class Message(Stored):
    """What one of `system`, `user`, `assistant` and `tool` said."""

    role: str
    parts: list[Part] = []


class Usage(Stored):
    """Token counts. `input` includes the cached ones, and `output` the reasoning."""

    input: int | None = None
    output: int | None = None
    cache_read: int | None = None
    cache_write: int | None = None
    reasoning: int | None = None


class RawReply(Stored):
    """A reply as the provider sent it, which can answer the same request again."""

    content_type: str
    body: str


class ModelCall(Stored):
    """One request to a model, and its reply."""

    # Whether the target made it, or a scorer or the judge.
    step: Literal["call", "score"] = "call"
    provider: str | None = None
    model: str | None = None
    # The messages that are new since the call before it, and the reply.
    input: list[Message] = []
    output: list[Message] = []
    # Whether the request also held the whole conversation of the call before it.
    continues: bool = False
    # The rest of the request, such as temperature and tools; None if as in the call before it.
    params: dict[str, Any] | None = None
    usage: Usage | None = None
    # US dollars; None if unknown.
    cost: float | None = None
    started_at: str | None = None
    duration_ms: float | None = None
    retries: int = 0
    error: str | None = None
    # Answered from an earlier trace, and so not paid for again.
    reused: bool = False
    # Whether the model did any work, so that it has a cost, known or not.
    answered: bool = False
    # Time spent waiting for the provider's limits, which is not in `duration_ms`.
    waited_ms: float | None = None
    # For reuse. Reports have no need of either.
    request_sha256: str | None = None
    raw_reply: RawReply | None = None


class Trace(Stored):
    """The model calls of one run, in order."""

    calls: list[ModelCall] = []
    # Where the target was when it raised or timed out.
    traceback: str | None = None

    @property
    def tool_calls(self) -> list[dict[str, Any]]:
        """The `name` and `arguments` of each tool call that the target's models asked for."""
        replies = (message for call in self.calls if call.step == "call" for message in call.output)
        parts = (part for message in replies for part in message.parts if part.type == "tool_call")
        return [{"name": part.name, "arguments": part.arguments} for part in parts]


def seen_tool_calls(trace: Trace) -> list[dict[str, Any]] | None:
    """None if no reply to the target is on record, which does not show that it called no tool."""
    is_known = any(call.step == "call" and call.output for call in trace.calls)
    return trace.tool_calls if is_known else None


def known_tool_calls(record: RunRecord, trace: Trace) -> list[dict[str, Any]] | None:
    """As the field `@tools`, except that a run with no sign of using a model called no tool."""
    if isinstance(own := lookup(record.output, TOOLS_FIELD), list):
        return own
    metrics = record.metrics
    has_used_a_model = metrics.steps or metrics.tokens or metrics.cost or metrics.stray_calls
    return seen_tool_calls(trace) if has_used_a_model or trace.tool_calls else []


def trace_key(prefix: str, run_id: RunId) -> str:
    """Where the experiment at `prefix` keeps the run's trace."""
    return f"{prefix}traces/{run_id.case_id}.{run_id.repeat}.json"


def encode_call(call: ModelCall, *, with_messages: bool = True) -> bytes:
    """One line of JSON, without secrets."""
    left_out = None if with_messages else {"input", "output", "params", "raw_reply"}
    document = call.model_dump(exclude_none=True, exclude=left_out)
    clean = redact_json(document)
    if any(clean.get(key) != document.get(key) for key in ("output", "rawReply")):
        # A reply that was changed must never pass for the provider's.
        clean.pop("rawReply", None)
    return json.dumps(clean, separators=(",", ":")).encode()


def encode_trace(trace: Trace, *, with_messages: bool = True) -> bytes:
    """JSON with a line for each call, without secrets."""
    calls = b",\n".join(encode_call(call, with_messages=with_messages) for call in trace.calls)
    traceback = json.dumps(trace.traceback and redact(trace.traceback)).encode()
    return b'{"calls":[\n%s\n],"traceback":%s}\n' % (calls, traceback)


def decode_trace(data: bytes | None) -> Trace | None:
    """None for a file that is missing, or that a power cut has left empty."""
    try:
        return Trace.model_validate(json.loads(data or b""))
    except (RecursionError, ValueError):
        return None
