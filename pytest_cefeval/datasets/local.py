"""A dataset as its author keeps it: a folder of cases, or one JSON Lines or CSV file."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_cefeval.cases import Case
from pytest_cefeval.datasets.checking import CaseChecker, header_problems, lines_down
from pytest_cefeval.datasets.content import HEADER_KEYS, NOT_UTF8, BadJson, read_json
from pytest_cefeval.errors import InputError, Problems
from pytest_cefeval.names import name_problem
from pytest_cefeval.text import MAX_CASE_BYTES

FILE_SUFFIXES = (".jsonl", ".csv")
# In cases/, these are surely meant as cases; any other file is a note or an editor's backup.
_MISPLACED_SUFFIXES = (".json", ".jsonl", ".json5", ".jsonc", ".csv", ".yaml", ".yml", ".json.txt")


@dataclass
class LocalDataset:
    name: str
    path: Path
    # None if there is no header.json.
    header: dict[str, Any] | None
    cases: list[Case]
    # Case id -> its file, and its line from 1.
    places: dict[str, tuple[Path, int]]
    # Case id -> the bytes that a revision of it holds.
    encoded: dict[str, bytes]


def load_dataset(
    path: Path | str,
    expect_columns: Sequence[str] = (),
    *,
    workflow_id: str | None = None,
    name: str | None = None,
    allow_empty: bool = False,
) -> LocalDataset:
    """Raises one `InputError` with every problem. `name` replaces the one that `path` gives."""
    path, checker, header = Path(path), CaseChecker(), None
    name = name or dataset_name(path)
    if problem := name_problem("dataset name", name):
        checker.problems.append(f"{path}: {problem}")
    try:
        if path.is_dir():
            with checker.problems.gather():
                header = read_header(path, workflow_id)
            _read_folder(path, checker)
        elif path.suffix.lower() == ".csv":
            from pytest_cefeval.datasets.csvcases import read_csv

            with checker.problems.gather():
                read_csv(path, expect_columns, checker)
        elif path.suffix.lower() == ".jsonl":
            _read_lines(path, checker)
        else:
            path.stat()
            checker.problems.append(f"{path}: a dataset is a folder, a .jsonl file or a .csv file")
    except OSError as error:
        checker.problems.append(f"{error.filename or path}: cannot be read: {error.strerror}")
    checker.problems.raise_if_any()
    if not checker.cases and not allow_empty:
        hint = "; each is a file cases/<id>.json" if path.is_dir() else ""
        raise InputError(f"{path}: the dataset has no cases{hint}")
    return LocalDataset(name, path, header, checker.cases, checker.places, checker.encoded)


def dataset_name(path: Path) -> str:
    """A file name's spaces and brackets, as in `tickets (1).csv`, are no reason to refuse it."""
    if path.is_dir():
        return os.path.basename(os.path.abspath(path))
    return "-".join(path.stem.replace("(", " ").replace(")", " ").split())


def find_datasets(folder: Path) -> dict[str, Path]:
    """The datasets in a folder, by name."""
    found: dict[str, Path] = {}
    problems = []
    for path in sorted(folder.iterdir()) if folder.is_dir() else ():
        # `~$` marks the lock file of a sheet that Excel has open.
        if not path.name.startswith((".", "~$")) and is_dataset(path):
            name = dataset_name(path)
            if found.setdefault(name, path) != path:
                problems.append(f"{found[name]} and {path} are both the dataset {name!r}")
    if problems:
        raise InputError(problems)
    return found


def is_dataset(path: Path) -> bool:
    if path.is_dir():
        return (path / "cases").is_dir() or (path / "header.json").is_file()
    return path.suffix.lower() in FILE_SUFFIXES and path.is_file()


def read_header(folder: Path, workflow_id: str | None = None) -> dict[str, Any] | None:
    path = folder / "header.json"
    if not path.exists():
        return None
    try:
        header, _ = read_json(text := read_bounded(path))
    except BadJson as error:
        raise InputError(f"{path}:{error.line}: {error}") from None
    problems = Problems(f"{path}:{1 + lines_down(text, p)}: {p}" for p in header_problems(header))
    with problems.gather():
        check_workflow(folder, header if isinstance(header, dict) else None, workflow_id)
    problems.raise_if_any()
    return {key: header[key] for key in HEADER_KEYS if header.get(key) is not None}


def check_workflow(folder: Path, header: dict[str, Any] | None, workflow_id: str | None) -> None:
    named = (header or {}).get("workflowId")
    if workflow_id and named and named != workflow_id:
        raise InputError(
            f"{folder / 'header.json'}: this dataset belongs to the workflow {named!r}, "
            f"not to {workflow_id!r}"
        )


def read_bounded(path: Path) -> bytes:
    """The file, or enough of it to show that it is over the limit."""
    with open(path, "rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        return file.read(min(size, MAX_CASE_BYTES + 1))


def case_files(folder: Path) -> dict[str, Path]:
    """Case id -> file, in the order of the ids."""
    cases = folder / "cases"
    names = os.listdir(cases) if cases.is_dir() else ()
    ids = sorted(name[:-5] for name in names if name.endswith(".json") and name[0] != ".")
    return {case_id: cases / f"{case_id}.json" for case_id in ids}


def _read_folder(folder: Path, checker: CaseChecker) -> None:
    for case_id, path in case_files(folder).items():
        try:
            document, compact = read_json(text := read_bounded(path))
        except BadJson as error:
            checker.report(path, error.line, str(error))
        except OSError as error:
            checker.problems.append(f"{path}: cannot be read: {error.strerror}")
        else:
            if isinstance(document, dict) and document.get("id") in (None, ""):
                checker.add({**document, "id": case_id}, path, 1, text=text)
                continue
            checker.add(document, path, 1, compact, text)
            if isinstance(document, dict) and str(document["id"]) != case_id:
                problem = f"the id {str(document['id'])[:80]!r} does not match the file's name"
                checker.report(path, 1, problem)
    for entry in os.scandir(folder / "cases") if (folder / "cases").is_dir() else ():
        if entry.name.endswith(".json") or entry.name[0] in "._":
            continue
        if entry.is_dir() or entry.name.lower().endswith(_MISPLACED_SUFFIXES):
            problem = "would not run: each case is one file, cases/<id>.json"
            checker.problems.append(f"{entry.path}: {problem}")


def _read_lines(path: Path, checker: CaseChecker) -> None:
    with open(path, "rb") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_CASE_BYTES + 1), b""), 1):
            try:
                document, compact = read_json(line)
            except BadJson as error:
                text = line.removeprefix(b"\xef\xbb\xbf").strip()
                if not text and len(line) <= MAX_CASE_BYTES:
                    continue
                if text in (b"[", b"{") or b"}\r{" in text:
                    problem = "a .jsonl file holds one whole case on each line, ended by LF or CRLF"
                    checker.report(path, number, f"not valid JSON Lines: {problem}")
                    return
                checker.report(path, number, str(error))
                # What follows would only repeat the problem.
                if len(line) > MAX_CASE_BYTES or (str(error) == NOT_UTF8 and b"\0" in line):
                    return
            else:
                checker.add(document, path, number, compact)
