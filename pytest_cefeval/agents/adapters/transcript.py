"""An agent's own log of a conversation, as the model calls of a trace."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from pytest_cefeval.agents.adapters.base import Tokens
from pytest_cefeval.results.traces import Message, ModelCall, Part, Usage

_TEXT_BLOCKS = ("text", "input_text", "output_text", "summary_text")


class Transcript:
    """Turns the messages of one conversation, told in order, into calls."""

    def __init__(self) -> None:
        self.calls: list[ModelCall] = []
        self._unanswered: list[Message] = []

    def hear(self, role: str, parts: Iterable[Part]) -> None:
        """Something that the model is sent with its next call."""
        self._unanswered.append(Message(role=role, parts=list(parts)))

    def new_call(self, model: str | None, started_at: str | None) -> ModelCall:
        """A call with all that was heard since the last one. The caller fills in its reply."""
        reply = Message(role="assistant")
        call = ModelCall(model=model, started_at=started_at, input=self._unanswered, output=[reply])
        self._unanswered = []
        self.calls.append(call)
        return call


def in_order(transcripts: Iterable[Transcript]) -> list[ModelCall]:
    """The calls of an agent and of its subagents, by time."""
    calls = [(call, transcript) for transcript in transcripts for call in transcript.calls]
    calls.sort(key=lambda pair: pair[0].started_at or "")
    previous = None
    for call, transcript in calls:
        call.continues = transcript is previous
        call.answered = call.error is None
        previous = transcript
    return [call for call, _ in calls]


def parts_of(content: Any) -> Iterator[Part]:
    """From a text, or from a list of blocks as any of the three programs spells them."""
    for block in [{"type": "text", "text": content}] if isinstance(content, str) else content or ():
        kind = block["type"]
        if kind in _TEXT_BLOCKS:
            yield Part(type="text", content=block["text"])
        elif kind == "thinking":
            yield Part(type="reasoning", content=block["thinking"])
        elif kind in ("tool_use", "toolCall"):
            yield tool_call(block["id"], block["name"], block.get("input", block.get("arguments")))
        elif kind == "tool_result":
            yield tool_response(block["tool_use_id"], block.get("content"))
        else:
            yield Part(type=kind)


def text_of(content: Any) -> str:
    """The text among the blocks."""
    return "\n".join(part.content for part in parts_of(content) if part.content)


def tool_call(call_id: str | None, name: str, arguments: Any) -> Part:
    """Arguments that come as JSON text are decoded."""
    try:
        arguments = json.loads(arguments)
    except (TypeError, ValueError):
        arguments = arguments or {}
    return Part(type="tool_call", id=call_id, name=name, arguments=arguments)


def tool_response(call_id: str | None, content: Any) -> Part:
    """What a tool printed."""
    return Part(type="tool_call_response", id=call_id, response=text_of(content))


def trace_usage(tokens: Tokens) -> Usage:
    """A trace counts cached tokens as input, where a cell's row does not."""
    return Usage(
        input=tokens.input + tokens.cache_read + tokens.cache_write,
        output=tokens.output,
        cache_read=tokens.cache_read,
        cache_write=tokens.cache_write,
    )
