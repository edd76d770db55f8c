"""Looks for secrets in fixtures, which are mined from real work and sent to model providers."""

import base64
import contextlib
import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pytest_cefeval.agents.fixtures import fixture_files, folder_files
from pytest_cefeval.agents.suite import load_tasks, task_fixtures
from pytest_cefeval.agents.tasks import TaskRegistry
from pytest_cefeval.config import Project
from pytest_cefeval.errors import InputError, Problems
from pytest_cefeval.names import suggestion
from pytest_cefeval.redaction import SecretFinder
from pytest_cefeval.text import MAX_OUTPUT_BYTES

# A binary file in a patch: lines of base 85, each after a letter that gives its length.
_BINARY_HUNK = re.compile(r"^(?:literal|delta) \d+\r?\n((?:[A-Za-z]\S+\r?\n)+)", re.MULTILINE)
_SHOWN_CHARACTERS = 4


@dataclass(frozen=True)
class Finding:
    file: str
    line: int
    kind: str
    masked: str


def files_to_scan(
    project: Project, given: TaskRegistry | None, paths: Iterable[Path], task_name: str | None
) -> list[Path]:
    """Those at `paths`; with none, the fixtures of one task or of all."""
    if paths := list(paths):
        return [
            file for path in paths for file in (folder_files(path) if path.is_dir() else [path])
        ]
    problems = Problems()
    tasks, place = load_tasks(project, given, problems), project.place("tasks")
    if task_name is not None and task_name not in tasks:
        problems.append(f"{place}: no task {task_name!r}{suggestion(task_name, tasks)}")
    files: list[Path] = []
    for name, task in tasks.items():
        with problems.gather():
            for fixture in task_fixtures(task, place).values() if task_name in (None, name) else ():
                files += fixture_files(fixture, project.root)
    problems.raise_if_any()
    if not tasks:
        raise InputError(f"{place}: no task is configured, so there are no fixtures to scan")
    return list(dict.fromkeys(files))


def scan_file(path: Path, secrets: SecretFinder) -> list[Finding]:
    text = _as_text(path.read_bytes())
    places = [
        (found.start, found.kind, text[found.start : found.end]) for found in secrets.find(text)
    ]
    for start, content in _binary_hunks(text):
        places += [(start, f.kind, content[f.start : f.end]) for f in secrets.find(content)]
    findings, line, counted = [], 1, 0
    for start, kind, secret in sorted(places):
        line, counted = line + text.count("\n", counted, start), start
        shown = secret[:_SHOWN_CHARACTERS] if len(secret) >= 5 * _SHOWN_CHARACTERS else ""
        findings.append(Finding(str(path), line, kind, shown + "*" * 8))
    return findings


def _as_text(data: bytes) -> str:
    """Secrets are ASCII, and without its NULs so is that of UTF-16."""
    return data.replace(b"\0", b"").decode(errors="replace")


def _binary_hunks(patch: str) -> Iterator[tuple[int, str]]:
    for hunk in _BINARY_HUNK.finditer(patch):
        with contextlib.suppress(ValueError, zlib.error):
            packed = base64.b85decode("".join(line[1:] for line in hunk[1].split()))
            yield hunk.start(), _as_text(zlib.decompressobj().decompress(packed, MAX_OUTPUT_BYTES))
