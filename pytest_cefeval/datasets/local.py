"""A dataset as its author keeps it: a folder of cases, one file of rows, or rows in Python."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_cefeval.cases import Case
from pytest_cefeval.datasets.checking import CaseChecker, header_problems, lines_down
from pytest_cefeval.datasets.columns import ColumnMapping
from pytest_cefeval.datasets.content import HEADER_KEYS, BadJson, decode_object, read_json
from pytest_cefeval.datasets.files import LocalFiles
from pytest_cefeval.datasets.mapping import add_rows
from pytest_cefeval.datasets.readers import read_file, suffix_of
from pytest_cefeval.datasets.readers.records import read_objects
from pytest_cefeval.datasets.rows import Sheet
from pytest_cefeval.errors import InputError, Problems
from pytest_cefeval.names import name_problem
from pytest_cefeval.text import MAX_CASE_BYTES

# A file of these is a dataset before one of another format, such as the workbook it was saved from.
FILE_SUFFIXES = (".jsonl", ".csv")
# The name of a dataset that is handed in from Python.
INLINE = "inline"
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
    # Those that the cases name.
    files: LocalFiles
    # What was passed over in reading it.
    notes: list[str]


# A name or a path; a list of dicts or cases, or a DataFrame; or what `load_dataset` returned.
AnyDataset = str | Path | Iterable[Any] | LocalDataset


def load_dataset(
    path: Path | str | Iterable[Any],
    expect_columns: Sequence[str] = (),
    *,
    input_columns: Sequence[str] = (),
    column_names: Sequence[str] = (),
    workflow_id: str | None = None,
    name: str | None = None,
    allow_empty: bool = False,
) -> LocalDataset:
    """Read and check a folder, a file, a list of dicts or cases, or a DataFrame.

    `expect_columns`, `input_columns` and `column_names` are `--cef-expect`, `--cef-input` and
    `--cef-columns`. `name` replaces the one that the path gives. Raises one `InputError` with
    every problem.
    """
    mapping = ColumnMapping.of(expect_columns, input_columns, column_names)
    is_path = isinstance(path, str | os.PathLike)
    home = Path(path) if isinstance(path, str | os.PathLike) else Path(name or INLINE)
    is_folder = is_path and home.is_dir()
    name = name or (dataset_name(home) if is_path else INLINE)
    checker = CaseChecker(LocalFiles(home if is_folder else home.parent))
    problems = Problems()
    header = None
    if problem := name_problem("dataset name", name):
        problems.append(f"{home}: {problem}")
    try:
        if is_folder:
            with problems.gather():
                header = read_header(home, workflow_id)
            problems += _read_folder(home, checker)
        else:
            with problems.gather():
                sheet = Sheet(home, checker.findings)
                if is_path:
                    read_file(sheet, mapping)
                else:
                    read_objects(sheet, path)
                add_rows(sheet, mapping, checker)
    except OSError as error:
        problems.append(f"{error.filename or home}: cannot be read: {error.strerror}")
    Problems([*checker.findings.problems(), *problems]).raise_if_any()
    if not checker.cases and not allow_empty:
        hint = "; each is a file cases/<id>.json" if is_folder else ""
        raise InputError(f"{home}: the dataset has no cases{hint}")
    return LocalDataset(
        name,
        home,
        header,
        checker.cases,
        checker.places,
        checker.encoded,
        checker.files,
        checker.findings.notes,
    )


def dataset_name(path: Path) -> str:
    """A file name's spaces and brackets, as in `tickets (1).csv`, are no reason to refuse it."""
    if path.is_dir():
        return os.path.basename(os.path.abspath(path))
    stem = path.name[: -len(suffix)] if (suffix := suffix_of(path)) else path.stem
    return "-".join(stem.replace("(", " ").replace(")", " ").split())


def find_datasets(folder: Path) -> dict[str, Path]:
    """The datasets in a folder, by name."""
    rivals: dict[str, list[Path]] = {}
    for path in sorted(folder.iterdir()) if folder.is_dir() else ():
        # `~$` marks the lock file of a sheet that Excel has open.
        if not path.name.startswith((".", "~$")) and is_dataset(path):
            rivals.setdefault(dataset_name(path), []).append(path)
    found = {name: [*filter(comes_first, paths)] or paths for name, paths in rivals.items()}
    Problems(
        f"{paths[0]} and {paths[1]} are both the dataset {name!r}"
        for name, paths in found.items()
        if len(paths) > 1
    ).raise_if_any()
    return {name: paths[0] for name, paths in found.items()}


def comes_first(path: Path) -> bool:
    """Whether this dataset is taken in preference to others of its name."""
    return path.is_dir() or suffix_of(path) in FILE_SUFFIXES


def is_dataset(path: Path) -> bool:
    if path.is_dir():
        return (path / "cases").is_dir() or (path / "header.json").is_file()
    return suffix_of(path) is not None and path.is_file()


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


def typed_header(folder: Path) -> dict[str, Any] | None:
    """Unchecked: a header with a misspelt key still says whose dataset this is."""
    try:
        return decode_object((folder / "header.json").read_bytes())
    except (ValueError, FileNotFoundError):
        return None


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


def _read_folder(folder: Path, checker: CaseChecker) -> list[str]:
    """Returns a problem for each file that is misplaced."""
    for case_id, path in case_files(folder).items():
        try:
            document, compact = read_json(text := read_bounded(path))
        except BadJson as error:
            checker.findings.report(path, error.line, str(error))
        except OSError as error:
            checker.findings.report(path, 1, f"cannot be read: {error.strerror}")
        else:
            if isinstance(document, dict) and document.get("id") in (None, ""):
                checker.add({**document, "id": case_id}, path, 1, text=text)
                continue
            checker.add(document, path, 1, compact, text)
            if isinstance(document, dict) and str(document["id"]) != case_id:
                problem = f"the id {str(document['id'])[:80]!r} does not match the file's name"
                checker.findings.report(path, 1, problem)
    entries = os.scandir(folder / "cases") if (folder / "cases").is_dir() else ()
    return [
        f"{entry.path}: would not run: each case is one file, cases/<id>.json"
        for entry in entries
        if not entry.name.endswith(".json") and entry.name[0] not in "._"
        if entry.is_dir() or entry.name.lower().endswith(_MISPLACED_SUFFIXES)
    ]
