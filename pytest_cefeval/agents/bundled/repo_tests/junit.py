"""Each test's own result, from the JUnit XML that test runners of any language write."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, NamedTuple
from xml.etree import ElementTree

Outcome = Literal["failed", "skipped", "failed as expected", "passed"]
_WORST_FIRST: tuple[Outcome, ...] = ("failed", "skipped", "failed as expected", "passed")
_LARGEST_REPORT = 256 * 2**20
# How unittest prints a test: `test_x (package.Class)`.
_UNITTEST_ID = re.compile(r"(\w+) \(([\w.]+)\)")


class Result(NamedTuple):
    """One `<testcase>`."""

    classname: str
    name: str
    outcome: Outcome
    # The last line of its `<error>`, such as the import that failed.
    error: str = ""

    def test_id(self, repo: Path) -> str:
        """pytest's node id, if the class name leads to a Python file."""
        parts = self.classname.split(".")
        for length in range(len(parts), 0, -1):
            if (repo / (file := "/".join(parts[:length]) + ".py")).is_file():
                return "::".join([file, *parts[length:], self.name])
        return f"{self.classname}::{self.name}" if self.classname else self.name


def read_results(files: Iterable[Path]) -> list[Result]:
    """A file that is no whole report has none."""
    results: list[Result] = []
    for file in files:
        with contextlib.suppress(ElementTree.ParseError, OSError):
            if file.stat().st_size <= _LARGEST_REPORT:
                results += map(_result, ElementTree.parse(file).iter("testcase"))
    return results


def _result(case: ElementTree.Element) -> Result:
    outcome: Outcome = "passed"
    if case.find("failure") is not None or case.find("error") is not None:
        outcome = "failed"
    elif (skipped := case.find("skipped")) is not None:
        outcome = "failed as expected" if skipped.get("type") == "pytest.xfail" else "skipped"
    elif case.get("status") in ("notrun", "disabled"):
        outcome = "skipped"
    error = case.findtext("error", "").strip().rpartition("\n")[2]
    return Result(case.get("classname", ""), case.get("name", ""), outcome, error)


class Outcomes:
    """Looks results up by the ways in which people and runners spell a test."""

    def __init__(self, results: Iterable[Result]) -> None:
        self._by_spelling: dict[str, list[Outcome]] = defaultdict(list)
        for classname, name, outcome, _ in results:
            for spelling in (name, *(classname + joint + name for joint in (".", "::", "#", " "))):
                self._by_spelling[spelling].append(outcome)

    def of(self, test: str) -> Outcome | None:
        """The worst outcome among the tests of that name; None if none of them ran."""
        spelling = _as_in_junit(test)
        found = self._by_spelling.get(test) or self._by_spelling.get(spelling)
        if not found and "[" in test and not test.endswith("]"):
            # SWE-bench cuts an id at its first space.
            whole = (key for key in self._by_spelling if key.startswith(spelling + " "))
            found = [outcome for key in whole for outcome in self._by_spelling[key]]
        return min(found, key=_WORST_FIRST.index) if found else None


def _as_in_junit(test: str) -> str:
    if found := _UNITTEST_ID.fullmatch(test):
        return f"{found[2].removesuffix('.' + found[1])}.{found[1]}"
    path, bracket, parameters = test.partition("[")
    file, *names = path.split("::")
    return ".".join([file.removesuffix(".py").replace("/", "."), *names]) + bracket + parameters
