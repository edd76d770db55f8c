"""The providers' APIs: which requests are model calls, and how their replies are read."""

import contextlib
import hashlib
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from pytest_cefeval.results.traces import Message
from pytest_cefeval.tracing.messages import read_message

Json = dict[str, Any]
# What reading a document of an unexpected shape raises.
MISSHAPEN = (AttributeError, LookupError, RecursionError, TypeError, ValueError)


def _join_chat(events: list[Json]) -> Json:
    whole: Json = {}
    messages: dict[int, Json] = {}
    tool_calls: dict[tuple[int, Any], Json] = {}
    for event in events:
        whole.update((key, value) for key, value in event.items() if value)
        for choice in event.get("choices") or []:
            delta = choice.get("delta") or {"content": choice.get("text")}
            index = choice.get("index", 0)
            message = messages.setdefault(index, {"role": "assistant", "tool_calls": []})
            _append(message, delta, "content", "refusal", "reasoning", "reasoning_content")
            for piece in delta.get("tool_calls") or []:
                key = (index, piece.get("index", piece.get("id")))
                if key not in tool_calls:
                    tool_calls[key] = {"id": piece.get("id"), "function": {}}
                    message["tool_calls"].append(tool_calls[key])
                _append(
                    tool_calls[key]["function"], piece.get("function") or {}, "name", "arguments"
                )
    return {**whole, "choices": [{"message": message} for message in messages.values()]}


def _join_responses(events: list[Json]) -> Json:
    whole: Json = next((each["response"] for each in reversed(events) if "response" in each), {})
    done = [event["item"] for event in events if event.get("type") == "response.output_item.done"]
    errors = [event for event in events if event.get("type") == "error"]
    error = whole.get("error") or next(iter(errors), None)
    return {**whole, "output": whole.get("output") or done, "error": error}


def _join_anthropic(events: list[Json]) -> Json:
    whole: Json = {}
    blocks: dict[int, Json] = {}
    early_usage: Json = {}
    for event in events:
        match event.get("type"):
            case "message_start":
                whole = event["message"]
                # Its output count is not the final one, which a stream that is cut never gives.
                early_usage = whole.pop("usage", {})
            case "content_block_start":
                blocks[event["index"]] = event["content_block"]
            case "content_block_delta":
                _append(blocks[event["index"]], event["delta"], "text", "thinking", "partial_json")
            case "message_delta":
                counts = {key: n for key, n in event.get("usage", {}).items() if n is not None}
                whole["usage"] = {**early_usage, **counts}
            case "error":
                whole["error"] = event["error"]
    for block in blocks.values():
        if "partial_json" in block:
            block["input"] = block.pop("partial_json")
    return {**whole, "role": "assistant", "content": list(blocks.values())}


def _join_gemini(events: list[Json]) -> Json:
    whole: Json = {}
    parts: list[Json] = []
    for event in events:
        whole.update(event)
        for candidate in event.get("candidates", [])[:1]:
            for part in candidate.get("content", {}).get("parts", []):
                last = parts[-1] if parts else {}
                if "text" in part and "text" in last and part.get("thought") == last.get("thought"):
                    last["text"] += part["text"]
                else:
                    parts.append(part)
    return {**whole, "candidates": [{"content": {"role": "model", "parts": parts}}]}


def _append(whole: Json, delta: Json, *keys: str) -> None:
    for key in keys:
        if delta.get(key) and isinstance(delta[key], str):
            # Taken out first, so that Python can grow the text in place.
            text = whole.pop(key, None) or ""
            text += delta[key]
            whole[key] = text


def _choices(reply: Json) -> list[Any]:
    return [choice.get("message") or choice.get("text") for choice in reply["choices"]]


def _candidates(reply: Json) -> list[Any]:
    return [each["content"] for each in reply.get("candidates", []) if "content" in each]


@dataclass(frozen=True)
class Api:
    """One kind of model call."""

    # How its URL's path ends.
    path: str
    # Whose API it is, and which, as `genai-prices` names them.
    provider: str
    flavor: str
    # The keys of a request that hold the conversation and the system prompt.
    turns_key: str
    system_key: str = ""
    # The turns in a whole reply, and a whole reply from the events of a stream.
    said: Callable[[Json], list[Any]] = lambda reply: []
    join: Callable[[list[Json]], Json] = lambda events: events[-1]


CHAT = Api("/chat/completions", "openai", "chat", "messages", "", _choices, _join_chat)
_APIS = (
    CHAT,
    Api("/completions", "openai", "chat", "prompt", "", _choices, _join_chat),
    Api(
        "/responses",
        "openai",
        "responses",
        "input",
        "instructions",
        lambda reply: reply["output"],
        _join_responses,
    ),
    Api("/embeddings", "openai", "embeddings", "input"),
    Api("/messages", "anthropic", "default", "messages", "system", lambda r: [r], _join_anthropic),
    *(
        Api(path, "google", "default", "contents", "systemInstruction", _candidates, _join_gemini)
        for path in (":generateContent", ":streamGenerateContent")
    ),
    Api(":embedContent", "google", "default", "content"),
    Api(":batchEmbedContents", "google", "default", "requests"),
)
_END_OF_STREAM = re.compile(
    r'data: ?\[DONE\]|"(?:message_stop|response\.completed|response\.incomplete|finishReason)"'
    r'|"finish_reason": ?"'
)
_MODEL_IN_PATH = re.compile(r"/(?:models|deployments)/([^/:]+)")


def api_at(path: str) -> Api | None:
    """The API that a POST to this path may be a call of."""
    return next((api for api in _APIS if path.endswith(api.path)), None)


@dataclass(frozen=True)
class Request:
    """A request to a model."""

    api: Api
    # With no credentials and no query.
    url: str
    model: str
    # The system prompt and the conversation, as they were sent, and all else.
    turns: list[Any]
    params: Json
    sha256: str

    @classmethod
    def read(cls, api: Api, origin: str, path: str, content: bytes | str) -> "Request | None":
        """None if it only looked like one: other services have `/messages` too."""
        with contextlib.suppress(*MISSHAPEN):
            params = json.loads(content)
            # Without the host, so that a recording serves wherever the provider is reached.
            canonical = json.dumps([path, params], sort_keys=True)
            in_path = _MODEL_IN_PATH.search(path)
            model = params.pop("model", None) or (in_path and in_path[1])
            turns = params.pop(api.turns_key, None)
            if api.path == "/chat/completions":  # A local server needs no model's name.
                model = model or ""
            elif api.path == "/responses" and turns is None:  # The prompt may be a stored one.
                turns = [] if model or isinstance(params.get("prompt"), dict) else None
                model = model or ""
            if turns is None or not isinstance(model, str):
                return None
            turns = turns if isinstance(turns, list) else [turns]
            if system := params.pop(api.system_key, None):
                content = system["parts"] if isinstance(system, dict) else system
                turns = [{"role": "system", "content": content}, *turns]
            digest = hashlib.sha256(canonical.encode()).hexdigest()
            return cls(api, origin + path, model, turns, params, digest)
        return None


def read_messages(turns: list[Any], role: str = "user") -> list[Message]:
    """A turn that cannot be read is kept as text, since tracing may never fail a call."""
    messages = []
    for turn in turns:
        try:
            messages.append(read_message(turn, role))
        except MISSHAPEN:
            messages.append(read_message(json.dumps(turn), role))
    return messages


def read_reply(api: Api, body: str) -> tuple[Json, list[Message]]:
    """The whole reply, streamed or not, and what the model said in it."""
    reply: Json = {}
    with contextlib.suppress(*MISSHAPEN):
        document = json.loads(body) if body.lstrip()[:1] in "{[" else list(_events(body))
        reply = document if isinstance(document, dict) else api.join(document)
        return reply, read_messages(api.said(reply), "assistant")
    return reply, []


def is_cut_short(body: str) -> bool:
    """Whether this is a stream that stops before the model did."""
    return body.lstrip()[:1] not in "{[" and not _END_OF_STREAM.search(body)


def _events(stream: str) -> Iterator[Json]:
    for line in stream.split("\n"):
        if line.startswith("data:"):
            # Such as `[DONE]`, or the half line at which a stream was cut.
            with contextlib.suppress(ValueError):
                yield json.loads(line[5:])
