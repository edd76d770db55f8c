"""What the providers' APIs call a message, read into the one shape that traces keep."""

import json
from typing import Any

from pytest_cefeval.results.traces import Message, Part

_ROLES = {"model": "assistant", "developer": "system", "function": "tool"}
_TEXTS = {"text", "input_text", "output_text"}
_RESPONSE = "tool_call_response"


def read_message(turn: Any, role: str = "user") -> Message:
    """One turn of any API. `role` is for a turn that names none."""
    if not isinstance(turn, dict):
        return Message(role=role, parts=_parts(turn))
    if turn.get("role") in ("tool", "function"):
        call = {"id": turn.get("tool_call_id"), "name": turn.get("name")}
        parts = _parts(turn.get("parts")) or [
            Part(type=_RESPONSE, response=turn["content"], **call)
        ]
    elif "role" in turn or "parts" in turn or turn.get("type") == "message":
        parts = [
            *_labelled("reasoning", turn.get("reasoning_content") or turn.get("reasoning")),
            *_parts(turn.get("content") or turn.get("parts")),
            *_labelled("refusal", turn.get("refusal")),
            *_parts(turn.get("tool_calls")),
        ]
    else:  # The Responses API lists a model's tool calls and reasoning beside the messages.
        parts = [_part(turn)]
        role = "assistant"
    if parts and all(part.type == _RESPONSE for part in parts):
        return Message(role="tool", parts=parts)
    role = turn.get("role") or role
    return Message(role=_ROLES.get(role, role), parts=parts)


def _labelled(kind: str, text: Any) -> list[Part]:
    return [Part(type=kind, content=text)] if text and isinstance(text, str) else []


def _parts(content: Any) -> list[Part]:
    if not isinstance(content, list):
        return _labelled("text", content)
    if content and isinstance(content[0], int):
        return [Part(type="tokens")]
    return [_part(block) for block in content]


def _part(block: Any) -> Part:
    match block:
        case str():
            return Part(type="text", content=block)
        case {"text": str(text)} if block.get("type", "text") in _TEXTS:
            return Part(type="reasoning" if block.get("thought") else "text", content=text)
        case {"type": "thinking", "thinking": text}:
            return Part(type="reasoning", content=text)
        case {"type": "reasoning"}:
            pieces = block.get("summary") or block.get("content") or []
            return Part(type="reasoning", content="\n".join(piece["text"] for piece in pieces))
        case {"type": "refusal", "refusal": text}:
            return Part(type="refusal", content=text)
        case {"function": dict(call)} | {"functionCall": dict(call)} | {"custom": dict(call)}:
            return _tool_call({"id": block.get("id"), **call})
        case {"type": "function_call" | "custom_tool_call" | "tool_use" | "server_tool_use"}:
            return _tool_call(block)
        case {"type": "function_call_output" | "custom_tool_call_output"}:
            return Part(type=_RESPONSE, id=block.get("call_id"), response=block.get("output"))
        case {"type": "tool_result"}:
            return Part(type=_RESPONSE, id=block.get("tool_use_id"), response=block.get("content"))
        case {"functionResponse": dict(sent)}:
            call = {"id": sent.get("id"), "name": sent.get("name")}
            return Part(type=_RESPONSE, response=sent.get("response"), **call)
    # An image, a sound or a file: only its kind is kept.
    return Part(type=block.get("type") or next(iter(block), "unknown"))


def _tool_call(call: dict[str, Any]) -> Part:
    arguments: Any = next((call[key] for key in ("arguments", "input", "args") if key in call), {})
    if isinstance(arguments, str):
        try:
            arguments = json.loads(arguments or "{}")
        except ValueError:  # Models do write broken JSON, and that is worth seeing.
            arguments = str(arguments)
    call_id = call.get("call_id") or call.get("id")
    return Part(type="tool_call", id=call_id, name=call.get("name"), arguments=arguments)
