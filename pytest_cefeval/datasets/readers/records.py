"""Rows that name their own columns: JSON Lines, JSON, Parquet, and Python's lists and frames."""

import io
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, BinaryIO

from pytest_cefeval.cases import Case
from pytest_cefeval.datasets.columns import ColumnMapping
from pytest_cefeval.datasets.content import BOM, NOT_UTF8, BadJson, parse_json, read_json
from pytest_cefeval.datasets.rows import Row, Sheet
from pytest_cefeval.text import MAX_CASE_BYTES

_PARQUET_BATCH_ROWS = 128
_CASES_OBJECTS = ("expected", "limits", "rubric")


def read_json_lines(sheet: Sheet, file: BinaryIO, _: ColumnMapping) -> None:
    for number, line in enumerate(iter(lambda: file.readline(MAX_CASE_BYTES + 1), b""), 1):
        text = line.removeprefix(BOM).strip()
        if not text and len(line) <= MAX_CASE_BYTES:
            sheet.check_size(rows=number)
            continue
        try:
            sheet.add(Row(number, *read_json(line)))
        except BadJson as error:
            if text in (b"[", b"{") or b"}\r{" in text:
                problem = "a .jsonl file holds one whole case on each line, ended by LF or CRLF"
                raise sheet.error(f"not valid JSON Lines: {problem}", number) from None
            # What follows would only repeat the problem.
            if len(line) > MAX_CASE_BYTES or (str(error) == NOT_UTF8 and b"\0" in line):
                raise sheet.error(str(error), number) from None
            sheet.report(number, str(error))
            sheet.check_size(rows=number)


def read_json_document(sheet: Sheet, file: BinaryIO, mapping: ColumnMapping) -> None:
    data = file.read()
    try:
        document = parse_json(data)[0]
    except BadJson as error:
        # Many tools write JSON Lines to a file that ends in .json.
        if "trailing characters" in str(error) and data.lstrip().partition(b"\n")[0].count(b"}"):
            return read_json_lines(sheet, io.BytesIO(data), mapping)
        raise sheet.error(str(error), error.line) from None
    sheet.findings.unit = "row"
    sheet.add_objects(enumerate(sheet.rows_within(document), 1))


def read_parquet(sheet: Sheet, file: BinaryIO, mapping: ColumnMapping) -> None:
    try:
        import pyarrow.parquet
    except ImportError:
        raise sheet.error("to read Parquet: pip install 'pytest-cefeval[parquet]'") from None

    def rows() -> Iterator[dict[str, Any]]:
        table = pyarrow.parquet.ParquetFile(file)
        names = table.schema_arrow.names
        _refuse_repeated(sheet, names)
        padded = [name for name in names if name in _CASES_OBJECTS or mapping.expects(name)]
        groups = map(table.metadata.row_group, range(table.num_row_groups))
        sheet.check_size(sum(group.total_byte_size for group in groups), table.metadata.num_rows)
        # A value that many rows share is stored once, so the stated size is not the whole truth.
        unpacked = 0
        for batch in table.iter_batches(_PARQUET_BATCH_ROWS):
            unpacked += batch.nbytes
            sheet.check_size(unpacked)
            for at, column in enumerate(batch.columns):
                if column.type == pyarrow.float32():  # or 0.1 would become 0.10000000149
                    batch = batch.set_column(at, names[at], column.cast("string").cast("double"))
            for row in batch.to_pylist(maps_as_pydicts="strict"):
                yield row | {name: _without_padding(row[name]) for name in padded}

    sheet.findings.unit = "row"
    try:
        sheet.add_objects(enumerate(rows(), 1))
    except (pyarrow.ArrowException, OSError, KeyError) as error:
        raise sheet.error(f"cannot be read as Parquet: {error}") from None


def _without_padding(value: Any) -> Any:
    """Parquet gives each object every key of its column. A null that it adds expects nothing."""
    if isinstance(value, list):
        return [_without_padding(each) for each in value]
    if not isinstance(value, dict):
        return value
    return {key: _without_padding(each) for key, each in value.items() if each is not None}


def _refuse_repeated(sheet: Sheet, names: Iterable[Any]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise sheet.error(f"two columns are named {repeated[0]!r}")


def read_objects(sheet: Sheet, rows: Any) -> None:
    """`rows` is a pandas or Polars DataFrame, or any iterable of dicts or cases."""
    if hasattr(rows, "to_dicts"):
        rows = rows.to_dicts()
    elif hasattr(rows, "notna") and hasattr(rows, "columns"):
        _refuse_repeated(sheet, rows.columns)
        # An index with a name is a column, unless it is a copy of one.
        levels = [name for name in rows.index.names if name and name not in rows.columns]
        frame = rows.reset_index(levels) if levels else rows
        rows = frame.astype(object).where(frame.notna(), None).to_dict("records")
    elif isinstance(rows, Mapping) or not hasattr(rows, "__iter__"):
        raise sheet.error(
            "a dataset is a name, a path, a list of dicts or cases, or a DataFrame, "
            f"not a {type(rows).__name__}"
        )
    sheet.findings.unit = "row"
    sheet.add_objects(enumerate((r.to_json() if isinstance(r, Case) else r for r in rows), 1))
