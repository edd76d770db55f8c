"""Writing case files, without losing what someone typed in them."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from pytest_cefeval.cases import Case
from pytest_cefeval.datasets.checking import folded_id
from pytest_cefeval.datasets.content import (
    CASE_KEYS,
    case_fingerprint,
    encode_file,
    read_json,
    stored_fingerprint,
)
from pytest_cefeval.datasets.files import (
    LocalFiles,
    NamedFile,
    as_typed,
    files_to_write,
    may_name_files,
    write_file,
)
from pytest_cefeval.datasets.local import (
    case_files,
    comes_first,
    dataset_name,
    read_bounded,
    read_header,
)
from pytest_cefeval.datasets.repository import Progress
from pytest_cefeval.errors import InputError, Problems
from pytest_cefeval.names import name_problem


@dataclass
class Written:
    folder: str
    written: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    # What was passed over in reading the cases.
    notes: list[str] = field(default_factory=list)


def write_json(path: Path, document: Any) -> None:
    write_file(path, encode_file(document))


def write_case(folder: Path, case: Case) -> None:
    if problem := name_problem("case id", case.id):
        raise InputError(problem)
    write_json(
        folder / "cases" / f"{case.id}.json", case.to_json() | {"input": as_typed(case.input)}
    )


def case_in_file(case_id: str, path: Path) -> bytes:
    """Its encoding; empty if the file is broken, or holds anything but that case."""
    try:
        document, compact = read_json(read_bounded(path))
        if not isinstance(document, dict) or document.keys() - CASE_KEYS:
            return b""
        if may_name_files(compact) and "input" in document:
            hashed = LocalFiles(path.parent.parent).hashed(document["input"])
            compact = to_json(document | {"input": hashed})
    except ValueError:
        return b""
    return compact if str(document.get("id") or case_id) == case_id else b""


def clashing_ids(case_ids: Iterable[str]) -> list[str]:
    first: dict[str, str] = {}
    return [
        f"the ids {other!r} and {case_id!r} differ only by letter case, which macOS ignores"
        for case_id in case_ids
        if (other := first.setdefault(folded_id(case_id), case_id)) != case_id
    ]


def dataset_folder(datasets: Path | str, name: str) -> Path:
    """Where the case files of the dataset `name` go, if it may have any."""
    if problem := name_problem("dataset name", name):
        raise InputError(problem)
    for other in Path(datasets).glob("*"):
        if other.is_file() and comes_first(other) and dataset_name(other) == name:
            raise InputError(
                f"{other} is already the dataset {name!r}, and case files need a folder; "
                "move that file away, or choose another name or --dir"
            )
    return Path(datasets, name)


def add_cases(
    folder: Path,
    workflow_id: str,
    cases: Sequence[Case],
    read_file: Callable[[NamedFile], bytes],
    *,
    force: bool = False,
    replaceable: Collection[str] = (),
    progress: Progress | None = None,
) -> Written:
    """All or nothing. A file is replaced only by force, or if its id is `replaceable`."""
    read_header(folder, workflow_id)
    files, result, wanted = case_files(folder), Written(str(folder)), []
    problems = Problems(clashing_ids([*files, *(case.id for case in cases)]))
    for case in cases:
        if case.id not in files:
            wanted.append(case)
            continue
        held = stored_fingerprint(case.id, case_in_file(case.id, files[case.id]))
        if held == case_fingerprint(case):
            result.unchanged.append(case.id)
        elif force or case.id in replaceable:
            wanted.append(case)
        else:
            problems.append(f"{files[case.id]} holds something else; --force writes over it")
    problems.raise_if_any()
    for named in files_to_write(folder, wanted, lambda _: force):
        write_file(folder / named.path, read_file(named))
    for done, case in enumerate(wanted, 1):
        write_case(folder, case)
        result.written.append(case.id)
        if progress:
            progress(done, len(wanted))
    return result
