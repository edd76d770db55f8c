"""Answering model calls from what was recorded."""

import contextlib
import json
import os
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from typing import Any

from pytest_cefeval.redaction import redact_json
from pytest_cefeval.results.traces import ModelCall
from pytest_cefeval.text import one_line

_CONTEXT = 30
_COUNTED = b"counted"


class Replies:
    """The recorded calls of one case and repeat. Each answers one request, in their order."""

    def __init__(self) -> None:
        self._recorded: list[ModelCall] = []
        self._unused: dict[str | None, deque[ModelCall]] = defaultdict(deque)

    def add(self, calls: Iterable[ModelCall], *, reused: bool = False) -> None:
        """They are `reused` if another experiment paid for them."""
        # A run that is redone may have had some of them already.
        known = (
            {(call.request_sha256, call.started_at) for call in self._recorded} if reused else ()
        )
        for call in calls:
            if (call.request_sha256, call.started_at) not in known:
                call.reused |= reused
                self._recorded.append(call)
                if call.raw_reply:
                    self._unused[call.request_sha256].append(call)

    def has(self, request_sha256: str) -> bool:
        """Whether this request would be answered."""
        return bool(self._unused.get(request_sha256))

    def take(self, request_sha256: str | None) -> ModelCall | None:
        """A call that made this very request, and has not yet answered one."""
        unused = self._unused.get(request_sha256)
        return unused.popleft() if unused else None

    def why_not(self, calls: list[ModelCall], call: ModelCall) -> str:
        """How `call`, one of a run's `calls`, differs from the one recorded in its place."""
        place = [id(each) for each in calls if each.step == call.step].index(id(call))
        recorded = [each for each in self._recorded if each.step == call.step]
        if place >= len(recorded):
            return f"it is call {place + 1}, and {len(recorded) or 'none'} were recorded"
        before = recorded[place]
        if before.request_sha256 == call.request_sha256:
            return "its reply was not kept"
        was = _request(self._recorded, before)
        return next(_differences(was, redact_json(_request(calls, call))), "its request differs")


def _request(calls: list[ModelCall], call: ModelCall) -> dict[str, Any]:
    up_to = calls[: [id(each) for each in calls].index(id(call)) + 1]
    params = next((each.params for each in reversed(up_to) if each.params is not None), {})
    messages = [message.model_dump(exclude_none=True) for message in call.input]
    return {"model": call.model, "messages": messages, **params}


def _differences(was: Any, now: Any, path: str = "") -> Iterator[str]:
    if isinstance(was, list) and isinstance(now, list):
        yield from _differences(dict(enumerate(was)), dict(enumerate(now)), path)
    elif isinstance(was, dict) and isinstance(now, dict):
        for key in {**was, **now}:
            yield from _differences(was.get(key), now.get(key), f"{path}.{key}")
    elif was != now:
        texts = [json.dumps(value, ensure_ascii=False) for value in (was, now)]
        start = max(len(os.path.commonprefix(texts)) - _CONTEXT, 0)  # noqa: RUF071
        shown = [("…" if start else "") + one_line(text[start:], 4 * _CONTEXT) for text in texts]
        yield f"{path[1:]} was {shown[0]}, and is now {shown[1]}"


class ReplyLog:
    """A run's calls, each written as its reply arrives, so that a kill loses none of them.

    It lasts until the run's trace and record are in the store.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        self._exists = False

    def append(self, line: bytes) -> None:
        """A full disk must not fail a call that the store may still take."""
        with contextlib.suppress(OSError):
            if not self._exists:
                os.makedirs(os.path.dirname(self._path), exist_ok=True)
                self._exists = True
            with open(self._path, "ab") as file:
                # The line break comes first, to end any half line that a kill left.
                file.write(b"\n" + line)

    def note_counted(self) -> None:
        """A record now has the cost of the calls so far."""
        if self._exists:
            self.append(_COUNTED)

    def read(self) -> list[tuple[ModelCall, bool]]:
        """The calls of attempts that were cut short, and whether a record has the cost of each."""
        calls: list[ModelCall] = []
        counted = 0
        with contextlib.suppress(OSError), open(self._path, "rb") as file:
            self._exists = True
            for line in file:
                if line.strip() == _COUNTED:
                    counted = len(calls)
                with contextlib.suppress(ValueError):
                    calls.append(ModelCall.model_validate(json.loads(line)))
        return [(call, at < counted) for at, call in enumerate(calls)]

    def remove(self) -> None:
        """Forget the calls, once they are stored."""
        if self._exists:
            self._exists = False
            with contextlib.suppress(OSError):
                os.unlink(self._path)
