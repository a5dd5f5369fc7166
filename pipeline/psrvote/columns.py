"""Between numpy's arrays and the columns of Arrow's tables, in which candidates travel."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

_ESCAPED = re.compile(rb"\\x([0-9a-f]{2})")


def as_column(array: NDArray[Any]) -> pa.Array:
    """Each row of a matrix becomes one cell."""
    if array.ndim == 1:
        return pa.array(array)
    return pa.FixedSizeListArray.from_arrays(pa.array(array.ravel()), array.shape[1])


def as_array(column: pa.Array | pa.ChunkedArray, absent: object = None) -> NDArray[Any]:
    """`absent` stands in for null. A null real is NaN anyway."""
    if pa.types.is_fixed_size_list(column.type):
        if isinstance(column, pa.ChunkedArray):
            column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        return np.asarray(column.flatten()).reshape(-1, column.type.list_size)
    return np.asarray(column if absent is None else column.fill_null(absent))


def as_unicode(cells: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    r"""A byte that is not UTF-8 becomes `\xNN`, as does a backslash that could be taken for the start of one."""
    if not _has_escapes(cells):
        with suppress(pa.ArrowInvalid):
            return cells.cast(pa.string())
    return pa.array([cell.replace(rb"\x", rb"\x5cx").decode(errors="backslashreplace") for cell in cells.to_pylist()])


def as_bytes(cells: pa.Array) -> pa.Array:
    """The inverse of `as_unicode`."""
    if not _has_escapes(cells):
        return cells
    return pa.array(_ESCAPED.sub(lambda found: bytes.fromhex(found[1].decode()), cell) for cell in cells.to_pylist())


def with_columns(table: pa.Table, **columns: Any) -> pa.Table:
    """With these added or replaced. A single number or flag is repeated in every row."""
    full = {name: np.full(len(table), cells) if np.isscalar(cells) else cells for name, cells in columns.items()}
    return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | full)


def in_rows_of(size: int, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """The same rows, in tables of this size and a shorter one at the end."""
    held = None
    for table in tables:
        held = table if held is None else pa.concat_tables([held, table])
        while len(held) >= size:
            yield held[:size]
            held = held[size:]
    if held:
        yield held


def numbered(tables: Iterable[pa.Table], name: str) -> Iterator[pa.Table]:
    """The same tables, with a column that counts their rows from 0."""
    count = 0
    for table in tables:
        yield with_columns(table, **{name: np.arange(count, count + len(table))})
        count += len(table)


def conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The columns of `schema`. A real that the table lacks is NaN, and anything else is empty, 0 or False."""
    columns = []
    for field in schema:
        held = table[field.name] if field.name in table.column_names else None
        if pa.types.is_fixed_size_list(field.type) and (held is None or held.type != field.type):
            matrix = np.full((len(table), field.type.list_size), np.nan, np.float32)
            if held is not None:  # Scores from before their set grew.
                matrix[:, : held.type.list_size] = as_array(held)[:, : field.type.list_size]
            columns.append(as_column(matrix))
        elif held is not None:
            columns.append(held.cast(field.type))
        elif pa.types.is_primitive(field.type):
            blank = np.nan if pa.types.is_floating(field.type) else 0
            columns.append(pa.array(np.full(len(table), blank, field.type.to_pandas_dtype())))
        else:
            columns.append(pa.repeat(pa.scalar("", field.type), len(table)))
    return pa.table(columns, schema=schema)


def _has_escapes(cells: pa.Array | pa.ChunkedArray) -> bool:
    parts = cells.chunks if isinstance(cells, pa.ChunkedArray) else [cells]
    # Looking for the one byte in the whole buffer is far quicker, and nearly always settles it.
    if not any(len(part) and b"\\" in (part.buffers()[2] or pa.py_buffer(b"")).to_pybytes() for part in parts):
        return False
    return bool(pc.any(pc.match_substring(cells, r"\x")).as_py())
