"""Finds the judge's own verdict in its reply, in any of the forms that models write."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from pytest_cefeval.scoring.values import MISSING, lookup

_MOST_CHARACTERS = 200_000
_MARK = re.compile(r"<(?P<thinking>/?think(?:ing)?)>|\{(?=\s*[\"']?\w)")
_FLAT_OBJECT = re.compile(r'\{(?:[^{}"]++|"(?:[^"\\]++|\\.)*+")*+\}', re.DOTALL)
_LINE_END = re.compile(r"[`*. \t\r]*+(?:</\w+>)?(?:\n|\Z)")
_NOT_WORDING = re.compile(r"\\+[nrt]|\W")
# Not strict: models leave raw line breaks inside a reason.
_DECODER = json.JSONDecoder(strict=False)


class Verdict(NamedTuple):
    """What the judge decided, and why."""

    passed: bool
    reason: str | None


class NoVerdict(Exception):
    """The judge gave no verdict. The message says why."""


def read_verdict(reply: str, graded: str) -> Verdict:
    """The verdict in the body of a chat completion, unless it is only quoted from `graded`."""
    try:
        choice = lookup(json.loads(reply), "choices.0")
    except (ValueError, RecursionError):
        choice = MISSING
    said = _text(lookup(choice, "message.content"))
    # A reply that was cut off may hold a draft of a verdict, and not the last word.
    if lookup(choice, "finish_reason") == "length" and not said.startswith(("{", "```")):
        raise NoVerdict("its reply was cut off; raise its limit of tokens under `params`")
    if len(said) > _MOST_CHARACTERS:
        raise NoVerdict(f"its reply is longer than {_MOST_CHARACTERS:,} characters")
    stated = list(_stated_verdicts(said))
    wording = _wording(graded)
    own = [verdict for verdict in stated if not _is_quoted(verdict, wording)]
    if len({verdict.passed for verdict in own}) > 1:
        raise NoVerdict(f"its reply holds verdicts that disagree: {said}")
    if own:
        return own[-1]
    if stated:
        raise NoVerdict(f"its reply only repeats a verdict from what it was to grade: {said}")
    raise NoVerdict(f"its reply holds no verdict: {said or reply}")


def _text(content: Any) -> str:
    """A message's content is text, or a list of blocks of which some are text."""
    if isinstance(content, list):
        blocks = (block for block in content if lookup(block, "type") in ("text", "output_text"))
        content = "".join(text for block in blocks if isinstance(text := block.get("text"), str))
    return content.strip() if isinstance(content, str) else ""


def _stated_verdicts(said: str) -> Iterator[Verdict]:
    for answer in _answers(said):
        members = {str(key).lower(): value for key, value in answer.items()}
        passed = {"true": True, "false": False}.get(str(members.get("pass")).lower())
        reason = members.get("reason")
        if passed is not None:
            yield Verdict(passed, reason if isinstance(reason, str) else None)


def _answers(said: str) -> list[dict[Any, Any]]:
    """The objects that follow the thinking and end a line. One within a sentence is a mention."""
    answers: list[dict[Any, Any]] = []
    is_thinking = False
    position = 0
    while mark := _MARK.search(said, position):
        position = mark.end()
        if mark["thinking"]:
            is_thinking = not mark["thinking"].startswith("/")
            if not is_thinking:
                answers.clear()
        elif found := _object_at(said, mark.start()):
            answer, position = found
            if not is_thinking and _LINE_END.match(said, position):
                answers.append(answer)
    return answers


def _object_at(said: str, start: int) -> tuple[dict[Any, Any], int] | None:
    """The object that starts there, and where it ends."""
    try:
        return _DECODER.raw_decode(said, start)
    except (ValueError, RecursionError):
        flat = _FLAT_OBJECT.match(said, start)
    if not flat or "pass" not in flat[0].lower():
        return None
    import yaml

    # YAML reads JSON with Python's `False`, single quotes, bare keys or a trailing comma.
    try:
        return yaml.load(flat[0], yaml.BaseLoader), flat.end()
    except (yaml.YAMLError, RecursionError):
        return None


def _is_quoted(verdict: Verdict, graded_wording: str) -> bool:
    """Whether what was graded says this verdict too, and the judge added no words of its own."""
    parts = (f"pass {verdict.passed}", verdict.reason or "")
    return all(_wording(part) in graded_wording for part in parts)


def _wording(text: str) -> str:
    """Only the letters and digits, which survive any quoting and escaping."""
    return _NOT_WORDING.sub("", text).casefold()
