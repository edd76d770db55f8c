"""What is wrong in a dataset's files, told once however many rows repeat it."""

import re
from collections import defaultdict
from pathlib import Path

from pytest_cefeval.names import counted, some_of

_PARTICULARS = re.compile(r"""'[^']*'|"[^"]*"|[0-9]+|(?<= at )\S+""")
_SHOWN_OF_A_KIND = 5


class Findings:
    """Problems, which refuse the dataset, and notes on what was passed over in reading it."""

    def __init__(self) -> None:
        # What a place's number counts: a "line", or a "row" where the format has no lines.
        self.unit = "line"
        self.notes: list[str] = []
        self._places: dict[str, list[tuple[Path, int]]] = defaultdict(list)

    def where(self, path: Path, number: int) -> str:
        """A place, as messages spell it."""
        return f"{path}:{number}" if self.unit == "line" else f"{path}: row {number}"

    def report(self, path: Path, number: int, problem: str) -> None:
        """Record a problem at a line or row."""
        self._places[problem].append((path, number))

    def problems(self) -> list[str]:
        """In the order of their first places. Of many that are alike, the first few."""
        by_kind: dict[str, list[str]] = defaultdict(list)
        for problem in self._places:
            by_kind[_PARTICULARS.sub("", problem)].append(problem)
        told = []
        for alike in by_kind.values():
            *first, last = alike[:_SHOWN_OF_A_KIND]
            told += [self._told(problem, []) for problem in first]
            told.append(self._told(last, alike[_SHOWN_OF_A_KIND:]))
        return [message for _, message in sorted(told, key=lambda each: each[0])]

    def _told(self, problem: str, alike: list[str]) -> tuple[tuple[Path, int], str]:
        first, *again = self._places[problem]
        again += [place for other in alike for place in self._places[other]]
        message = f"{self.where(*first)}: {problem}"
        if again:
            in_one_file = all(path == first[0] for path, _ in again)
            places = some_of(str(number) if in_one_file else path.name for path, number in again)
            count = counted(len(again), f"more {self.unit if in_one_file else 'file'}")
            message += f" (and {'the like' if alike else 'the same'} in {count}: {places})"
        return first, message
