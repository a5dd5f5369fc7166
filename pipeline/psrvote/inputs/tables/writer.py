"""Writing tables. CSV is UTF-8, with empty cells for absent values and no text that a spreadsheet would run."""

import os
import re
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from psrvote.atomic import write_atomically
from psrvote.columns import as_unicode
from psrvote.cores import in_threads

_FORMULA = r"'*[=+\-@\t\r]"
_GUARDED = re.compile("'" + _FORMULA)
_NOTHING = pa.scalar(b"", pa.large_binary())


def unguard(cell: str) -> str:
    """Text without the apostrophe that kept it from being a formula."""
    return cell[1:] if cell[:1] == "'" and _GUARDED.match(cell) else cell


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
            writer.write_table(table.set_column(0, "path", as_unicode(table["path"])))


def write_csv(
    path: str | os.PathLike[str], columns: Sequence[str], batches: Iterable[pa.RecordBatch | pa.Table]
) -> None:
    """Write these columns of the batches, all or nothing. A binary column is text that may not be UTF-8."""
    path = Path(path)
    header = csv_lines([pa.array([os.fsencode(name)]) for name in columns])
    parts = (part for batch in batches for part in pa.table(batch).to_batches(max_chunksize=65_536))
    body = in_threads(csv_lines, ([part.column(name) for name in columns] for part in parts if len(part)))
    if path.exists() and not path.is_file():  # A pipe or a device, which must not be replaced.
        with path.open("wb") as file:
            file.writelines(chain([header], body))
        return
    with write_atomically(path.resolve()) as partial, partial.open("wb") as file:
        file.writelines(chain([header], body))


def write_rows(path: str | os.PathLike[str], columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """`write_csv` for rows of Python values. None is an empty cell."""
    arrays = [
        pa.array([os.fsencode(cell) if isinstance(cell, str) else cell for cell in cells])
        for cells in zip(*rows, strict=True)
    ]
    write_csv(path, columns, [pa.table(arrays, list(columns))] if arrays else [])


def csv_lines(columns: Sequence[pa.Array], delimiter: str = ",") -> pa.Buffer:
    """The rows as lines of CSV. Arrow's own writer would quote every text, which `cut` and `awk` then pass on."""
    comma, newline = (pa.scalar(mark, pa.large_binary()) for mark in (delimiter.encode(), b"\n"))
    cells = [_NOTHING if column.null_count == len(column) else _cells(column, delimiter) for column in columns[:-1]]
    last = pc.binary_join_element_wise(_cells(columns[-1], delimiter), _NOTHING, newline)
    lines = pc.binary_join_element_wise(*cells, last, comma)
    return lines.buffers()[2][: lines.total_values_length]


def _cells(column: pa.Array, delimiter: str) -> pa.Array:
    """A column's values as they are written, and empty where they are absent."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_floating(column.type) and pc.any(is_nan := pc.is_nan(column)).as_py():
        column = pc.if_else(is_nan, None, column)
    if pa.types.is_primitive(column.type) or pa.types.is_null(column.type):
        return column.cast(pa.large_string()).cast(pa.large_binary()).fill_null(_NOTHING)
    cells = column.cast(pa.large_binary()).fill_null(_NOTHING)
    if _may_need_care(cells, delimiter):
        cells = pc.replace_substring_regex(cells, f"^({_FORMULA})", r"'\1")
        cells = pc.replace_substring(cells, '"', '""')
        cells = pc.replace_substring_regex(cells, f'(?s)^(#.*|.*[",;{delimiter}\r\n\t].*)$', r'"\1"')
    return cells


def _may_need_care(cells: pa.Array, delimiter: str) -> bool:
    """Whether any text may need quoting or guarding. A look at the bytes is far quicker than a pattern for each."""
    if not cells.total_values_length:
        return False
    _, offsets, data = cells.buffers()
    edges = np.frombuffer(offsets, np.int64)[cells.offset : cells.offset + len(cells) + 1]
    text = data[edges[0] : edges[-1]].to_pybytes()
    initials = np.frombuffer(data, np.uint8)[edges[:-1][np.diff(edges) > 0]].tobytes()
    return any(mark in text for mark in f'",;{delimiter}\r\n\t'.encode()) or any(mark in initials for mark in b"#'=+-@")
