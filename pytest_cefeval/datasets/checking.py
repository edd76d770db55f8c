"""What makes a local case or header valid."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from pytest_cefeval.cases import Case
from pytest_cefeval.datasets.content import (
    CASE_KEYS,
    HEADER_KEYS,
    encode_case,
    fingerprint,
    is_rubric,
)
from pytest_cefeval.datasets.files import LocalFiles, may_name_files
from pytest_cefeval.datasets.findings import Findings
from pytest_cefeval.names import name_problem, suggestion
from pytest_cefeval.scoring.fields import expectation_problems
from pytest_cefeval.scoring.score import LIMIT_KEYS
from pytest_cefeval.text import preview

# The store's own, which another tool's pull may have left in header.json.
_PASSED_OVER = ("baselineId", "createdAt", "updatedAt")
_QUOTED = re.compile(r"""(['"])(.+?)\1""")
_USUAL_KEYS = frozenset({CASE_KEYS[:2], CASE_KEYS[:3]})


class CaseChecker:
    """Takes cases one by one, and gathers the good ones and every problem of the rest."""

    def __init__(self, files: LocalFiles) -> None:
        self.files = files
        self.cases: list[Case] = []
        self.places: dict[str, tuple[Path, int]] = {}
        self.encoded: dict[str, bytes] = {}
        self.findings = Findings()
        self._by_folded_id: dict[str, str] = {}
        self._same_input: dict[str, int] = {}
        # Most datasets repeat a few expectations many times.
        self._expectations: dict[bytes, list[str]] = {}

    def add(
        self, document: Any, path: Path, line: int, compact: bytes | None = None, text: bytes = b""
    ) -> None:
        """`compact` is the document's encoding, and `text` its spelling if that has many lines."""
        if not isinstance(document, dict):
            hint = "; --cef-columns names the values of a list" * isinstance(document, list)
            problem = f"a case must be a JSON object, not {preview(document, 40)}{hint}"
            self.findings.report(path, line, problem)
            return
        get = document.get
        case = Case(get("id", ""), get("input"), get("expected"))
        problems = self._expected_problems(case.expected)
        if tuple(document) not in _USUAL_KEYS or case.expected is None:
            case = Case(case.id, *map(get, CASE_KEYS[1:]))
            problems = [*problems, *_other_problems(document)]
            compact = None
        if not case.id or type(case.id) is not str:
            case.id, compact = self._id_for(case), None
        if taken := self._claim(case.id, path, line):
            problems = [taken, *problems]
        compact = compact or encode_case(case)
        if may_name_files(compact):
            try:
                case.input = self.files.hashed(case.input)
                compact = encode_case(case)
            except ValueError as error:
                problems = [*problems, str(error)]
        for problem in problems:
            self.findings.report(path, line + lines_down(text, problem), problem)
        if not problems:
            self.cases.append(case)
            self.encoded[case.id] = compact

    def _id_for(self, case: Case) -> str:
        given: object = case.id
        if given not in (None, ""):
            return str(given) if type(given) is int else ""
        made = f"case-{fingerprint(case.input)[:12]}"
        count = self._same_input[made] = self._same_input.get(made, 0) + 1
        return made if count == 1 else f"{made}-{count}"

    def _claim(self, case_id: str, path: Path, line: int) -> str | None:
        if not case_id:
            return "'id' must be text"
        if problem := name_problem("case id", case_id):
            return problem
        folded = folded_id(case_id)
        if (other := self._by_folded_id.get(folded)) is None:
            self._by_folded_id[folded] = case_id
            self.places[case_id] = (path, line)
            return None
        where = self.findings.where(*self.places[other])
        if other == case_id:
            return f"duplicate id {case_id!r}, first used at {where}"
        return f"id {case_id!r} differs only by letter case from {other!r} at {where}"

    def _expected_problems(self, expected: Any) -> list[str]:
        if expected is None:
            return []
        if not isinstance(expected, dict):
            return [
                "'expected' must be an object of fields, such as "
                '{"output": ...}; or name its field, as in --cef-input input '
                "--cef-expect output=expected"
            ]
        key = to_json(expected)
        if (problems := self._expectations.get(key)) is None:
            problems = self._expectations[key] = expectation_problems(expected)
        return problems


def folded_id(case_id: str) -> str:
    """Ids that fold alike are one file on macOS."""
    return unicodedata.normalize("NFC", case_id).casefold()


def lines_down(text: bytes, problem: str) -> int:
    """How far below the first line lies the key that a problem names first."""
    for _, name in _QUOTED.findall(problem) if text else ():
        if found := re.search(rb'"%s"\s*:' % re.escape(name.encode()), text):
            return text.count(b"\n", 0, found.start())
    return 0


def header_problems(header: Any) -> list[str]:
    if not isinstance(header, dict):
        return ["the header must be a JSON object"]
    problems = _unknown_keys((key for key in header if key not in _PASSED_OVER), HEADER_KEYS, "key")
    problems += [
        f"{key!r} must be text"
        for key in ("dataset", "name", "workflowId", "description")
        if not isinstance(header.get(key), str | None)
    ]
    return problems + _limit_problems(header.get("limits")) + _rubric_problems(header.get("rubric"))


def _other_problems(document: dict[str, Any]) -> list[str]:
    problems = _unknown_keys(document, CASE_KEYS, "key") + _limit_problems(document.get("limits"))
    if "input" not in document:
        problems.append("the case has no 'input'")
    tags = document.get("tags")
    if tags is not None and not (
        isinstance(tags, list) and all(isinstance(tag, str) and tag.strip() for tag in tags)
    ):
        problems.append("'tags' must be a list of words, such as [\"smoke\"]")
    if not isinstance(document.get("metadata"), dict | None):
        problems.append('\'metadata\' must be an object, such as {"source": "support"}')
    return problems + _rubric_problems(document.get("rubric"))


def _rubric_problems(rubric: Any) -> list[str]:
    if rubric is not None and not is_rubric(rubric):
        return ["'rubric' must be text, or an object of named texts"]
    criteria = rubric.items() if isinstance(rubric, dict) else ()
    return [
        f"the criterion {name[:80]!r} of 'rubric' needs both a name and a text"
        for name, text in criteria
        if not (name.strip() and text.strip())
    ]


def _limit_problems(limits: Any) -> list[str]:
    if limits is None:
        return []
    if not isinstance(limits, dict):
        return ["'limits' must be an object, such as {\"maxDurationMs\": 20000}"]
    return _unknown_keys(limits, LIMIT_KEYS, "limit") + [
        f"limit {key!r} must be a number of 0 or more, not {preview(value, 40)}"
        for key, value in limits.items()
        if type(value) not in (int, float) or not 0 <= value < float("inf")
    ]


def _unknown_keys(keys: Iterable[str], known: Iterable[str], kind: str) -> list[str]:
    return [
        f"unknown {kind} {key[:80]!r}"
        + (suggestion(key[:80], known) or f" (known: {', '.join(known)})")
        for key in keys
        if key not in known
    ]
