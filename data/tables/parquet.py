"""Reads and writes Parquet files."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import pyarrow
import pyarrow.parquet

from data import limits
from data.errors import DataError
from data.files.compression import read_bytes
from data.tables.table import DataTable, build_table
from data.values import as_text


def read(path: Path) -> DataTable:
    content = pyarrow.py_buffer(read_bytes(path))
    try:
        plain = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(content))
        metadata, schema = plain.metadata, plain.schema_arrow
        limits.check_rows(path, metadata.num_rows, metadata.num_columns)
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        limits.check_unpacked(path, sum(group.total_byte_size for group in groups))
        # Dictionary encoding stores a repeated text only once in memory.
        names = [column.path for column in plain.schema]
        encoded = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(content), read_dictionary=names)
        columns = [list(_values(column)) for column in encoded.read(use_threads=False).columns]
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        cause = str(error).partition("\n")[0][:120]
        raise DataError(f"{path} is not readable as Parquet ({cause}). Save it again.") from None
    rows = enumerate(zip(*columns, strict=True), start=1)
    return build_table(str(path), schema.names, rows, "record", arrow=plain)


def write(file: IO[bytes], names: Sequence[str], columns: Sequence[list[Any]], source: Any) -> None:
    """Columns from a Parquet `source` keep their types. A column of mixed types becomes text."""
    kept = [] if source is None else source.read().columns
    arrays = [*kept, *map(_array, columns[len(kept) :])]
    pyarrow.parquet.write_table(pyarrow.table(arrays, list(names)), file)


def _values(column: Any) -> Iterator[Any]:
    for chunk in column.chunks:
        if pyarrow.types.is_dictionary(chunk.type):
            words = chunk.dictionary.to_pylist()
            yield from (None if n is None else words[n] for n in chunk.indices.to_pylist())
        elif getattr(chunk.type, "unit", None) == "ns":  # too fine for Python's datetime
            yield from chunk.cast(pyarrow.string()).to_pylist()
        else:
            yield from chunk.to_pylist()


def _array(values: list[Any]) -> Any:
    try:
        return pyarrow.array(values)
    except (pyarrow.ArrowException, OverflowError):
        return pyarrow.array([None if value is None else str(as_text(value)) for value in values])
