"""A trace as a conversation, in plain text."""

import json
import textwrap
from collections.abc import Iterator
from typing import Any

from pytest_cefeval.results.traces import Message, ModelCall, Part, Trace
from pytest_cefeval.text import printable


def format_trace(trace: Trace) -> str:
    """Each model call under a heading, then the traceback if there is one. Safe for a terminal."""
    blocks = [
        "\n".join(_call_lines(number, call)) for number, call in enumerate(trace.calls, start=1)
    ]
    if trace.traceback:
        blocks.append(trace.traceback.rstrip())
    return printable("\n\n".join(blocks))


def _call_lines(number: int, call: ModelCall) -> Iterator[str]:
    yield f"call {number}: {', '.join(_facts(call))}"
    for message in (*call.input, *call.output):
        yield from _message_lines(message)
    if call.error:
        yield _said("error", call.error)


def _facts(call: ModelCall) -> Iterator[str]:
    yield call.model or "unnamed model"
    if call.step == "score":
        yield "while scoring"
    if usage := call.usage:
        cached = f" ({usage.cache_read:,} cached)" if usage.cache_read else ""
        reasoning = f" ({usage.reasoning:,} reasoning)" if usage.reasoning else ""
        yield f"{usage.input or 0:,} tokens in{cached}"
        if usage.output is not None:
            yield f"{usage.output:,} out{reasoning}"
    if call.cost is not None:
        yield f"${call.cost:.6f}"
    elif not call.error:
        yield "cost unknown"
    if call.duration_ms is not None:
        yield f"{call.duration_ms:,.0f} ms"
    if call.retries:
        yield f"{call.retries} {'retry' if call.retries == 1 else 'retries'}"
    if call.reused:
        yield "reused"


def _message_lines(message: Message) -> Iterator[str]:
    for part in message.parts:
        is_plain = part.type in ("text", "tool_call_response")
        label = "calls" if part.type == "tool_call" else f"({part.type})"
        yield _said(message.role if is_plain else f"{message.role} {label}", _text(part))


def _text(part: Part) -> str:
    if part.type == "tool_call":
        return f"{part.name}({_json(part.arguments)})"
    if part.type == "tool_call_response":
        return part.response if isinstance(part.response, str) else _json(part.response)
    return part.content or ""


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _said(speaker: str, text: str) -> str:
    # Indented, so that no line of a message can pass for a speaker or a heading.
    return f"  {speaker}: {textwrap.indent(text, ' ' * 6).lstrip()}".rstrip()
