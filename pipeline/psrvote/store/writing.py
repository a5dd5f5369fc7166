"""Tables of candidates for users, as CSV or Parquet."""

from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from psrvote.store.files import write_atomically
from psrvote.tables import write_csv


def write_table(out: Path, schema: pa.Schema, tables: Iterable[pa.Table], parquet: bool) -> None:
    """Write a stream of tables as one, all or nothing. Their first column is `path`, as bytes."""
    if not parquet:
        write_csv(out, schema.names, tables)
        return
    with (
        write_atomically(out.resolve()) as partial,
        partial.open("wb") as file,
        pq.ParquetWriter(file, schema.set(0, pa.field("path", pa.string())), use_dictionary=False) as writer,
    ):
        for table in tables:
            writer.write_table(table.set_column(0, "path", _as_unicode(table["path"])))


def _as_unicode(paths: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
    """Parquet's text is UTF-8. A byte that is not is written as `\\xNN`."""
    try:
        return paths.cast(pa.string())
    except pa.ArrowInvalid:
        return pa.array([path.decode(errors="backslashreplace") for path in paths.to_pylist()])
