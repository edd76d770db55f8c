"""One reader for each format. Each fills a `Sheet` with rows, and knows nothing of cases."""

import contextlib
import io
import pkgutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from pytest_cefeval.datasets.columns import ColumnMapping
from pytest_cefeval.datasets.rows import Sheet

# Suffix -> its reader, which is imported only when it is needed.
_TEXT_READERS = {
    ".jsonl": "records:read_json_lines",
    ".csv": "delimited:read_delimited",
    ".ndjson": "records:read_json_lines",
    ".tsv": "delimited:read_delimited",
    ".json": "records:read_json_document",
    ".yaml": "yaml_documents:read_yaml",
    ".yml": "yaml_documents:read_yaml",
}
READERS = {
    **_TEXT_READERS,
    ".xlsx": "workbooks:read_xlsx",
    ".parquet": "records:read_parquet",
    **{f"{suffix}.gz": reader for suffix, reader in _TEXT_READERS.items()},
}
_LFS_POINTER = b"version https://git-lfs."


def suffix_of(path: Path | str) -> str | None:
    """Such as `.csv` or `.jsonl.gz`; None if no reader takes the file."""
    return next(filter(str(path).lower().endswith, READERS), None)


def read_file(sheet: Sheet, mapping: ColumnMapping) -> None:
    """Fill the sheet from its file. The mapping helps to tell which row is a table's header."""
    with open(sheet.path, "rb") as file:
        if (suffix := suffix_of(sheet.path)) is None:
            raise sheet.error(
                "a dataset is a folder, or a file that ends in .jsonl, .json, .yaml, .csv or .tsv "
                "(with or without .gz), .xlsx or .parquet"
            )
        if file.peek().startswith(_LFS_POINTER):
            raise sheet.error("is a Git LFS pointer, not the data; run `git lfs pull`")
        read = pkgutil.resolve_name(f"{__name__}.{READERS[suffix]}")
        with _unpacked(sheet, file) if suffix.endswith(".gz") else file as data:
            read(sheet, data, mapping)


@contextlib.contextmanager
def _unpacked(sheet: Sheet, file: BinaryIO) -> Iterator[BinaryIO]:
    import gzip
    import zlib

    packed = gzip.GzipFile(fileobj=file)

    class Bounded(io.RawIOBase):
        def readable(self) -> bool:
            return True

        def readinto(self, buffer: Any) -> int:
            sheet.check_size(packed.tell())
            return packed.readinto(buffer)

    try:
        yield io.BufferedReader(Bounded(), 2**20)
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise sheet.error(f"cannot be unpacked: {error}") from None
