"""The chunks of a store's arrays, as the zarr 3 specification lays them out.

They are read and written here, and not through zarr, which takes a chunk that is missing for zeros: "no votes".
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from google_crc32c import value as crc32c
from numcodecs import Zstd

from psrvote.arrays import Integers
from psrvote.atomic import write_atomically
from psrvote.columns import as_array, as_bytes, as_column, as_unicode
from psrvote.errors import Damaged
from psrvote.images.panels import PANEL_SHAPE
from psrvote.store import text_chunks

Rows = slice | Integers

_TEXT = {"string": pa.string(), "binary": pa.binary()}
_ZSTD = Zstd(level=1)
_BYTES, _CHECKSUM = {"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}
_NOT_KEPT = 2**64 - 1


def describe(kind: pa.DataType) -> tuple[str, int]:
    """A column's type and width, as a record has them."""
    if pa.types.is_fixed_size_list(kind):
        return describe(kind.value_type)[0], kind.list_size
    if pa.types.is_primitive(kind):
        return np.dtype(kind.to_pandas_dtype()).name, 0
    return str(kind).removeprefix("large_"), 0


def arrow_type(kind: str, width: int) -> pa.DataType:
    cell = _TEXT.get(kind) or pa.from_numpy_dtype(np.dtype(kind))
    return pa.list_(cell, width) if width else cell


def array_metadata(kind: str, width: int, rows: int, chunk: int) -> dict[str, Any]:
    """Matrices hold measurements, whose noise does not compress."""
    compression = [] if width else [{"name": "zstd", "configuration": {"level": 1, "checksum": False}}]
    codecs = [{"name": "vlen-utf8", "configuration": {}} if kind in _TEXT else _BYTES, *compression, _CHECKSUM]
    fill = "" if kind in _TEXT else "NaN" if kind.startswith("float") else np.zeros((), kind).item()
    return _metadata("string" if kind in _TEXT else kind, [width] if width else [], rows, chunk, codecs, fill)


def panels_metadata(rows: int, chunk: int) -> dict[str, Any]:
    """Each chunk is a shard in which a candidate has a part of its own, or none if its panels were not kept."""
    inner = [_BYTES, _CHECKSUM]
    sharding = {"chunk_shape": [1, *PANEL_SHAPE], "codecs": inner, "index_codecs": inner, "index_location": "end"}
    codecs = [{"name": "sharding_indexed", "configuration": sharding}]
    return _metadata("uint8", list(PANEL_SHAPE), rows, chunk, codecs, 0)


def _metadata(kind: str, shape: list[int], rows: int, chunk: int, codecs: list[Any], fill: object) -> dict[str, Any]:
    return {
        "zarr_format": 3,
        "node_type": "array",
        "data_type": kind,
        "shape": [rows, *shape],
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [chunk, *shape]}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "codecs": codecs,
        "fill_value": fill,
    }


def write_chunk(path: Path, column: pa.Array | pa.ChunkedArray, chunk: int) -> None:
    """Null is stored as NaN, 0, False or no text."""
    kind, width = describe(column.type)
    if kind in _TEXT:
        cells = as_unicode(column.cast(pa.binary()).fill_null(b"")).cast(pa.binary())
        data = _ZSTD.encode(
            text_chunks.encode(cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells, chunk)
        )
    else:
        values = as_array(column, None if kind.startswith("float") else np.zeros((), kind).item())
        if len(values) < chunk:
            values = np.concatenate([values, np.zeros((chunk - len(values), *values.shape[1:]), kind)])
        data = values.tobytes() if width else _ZSTD.encode(np.ascontiguousarray(values).view(np.uint8))
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as partial, partial.open("wb") as file:
        file.writelines([data, _checksum(data)])


def read_chunk(path: Path, kind: str, width: int, rows: Rows) -> pa.Array:
    data = checked_content(path)
    if width:
        return as_column(np.frombuffer(data, kind).reshape(-1, width)[rows])
    if kind not in _TEXT:
        return pa.array(np.frombuffer(_ZSTD.decode(data), kind)[rows])
    return as_bytes(text_chunks.decode(_ZSTD.decode(data), rows)).view(_TEXT[kind])


def checked_content(path: Path) -> bytes:
    """A chunk without its checksum. One that fails it is touched, so that the next command looks at it."""
    try:
        with path.open("rb", buffering=0) as file:
            data, checksum = file.read(max(os.fstat(file.fileno()).st_size - 4, 0)), file.read()
    except FileNotFoundError:
        raise Damaged(path) from None
    if not data or _checksum(data) != checksum:
        with suppress(OSError):
            os.utime(path)
        raise Damaged(path)
    return data


def write_panels(path: Path, panels: Mapping[int, bytes], chunk: int) -> None:
    """By row."""
    index = np.full((chunk, 2), _NOT_KEPT, "<u8")
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as partial, partial.open("wb", buffering=1 << 20) as file:
        for row, pixels in sorted(panels.items()):
            index[row] = file.tell(), len(pixels) + 4
            file.writelines([pixels, _checksum(pixels)])
        file.writelines([index.data, _checksum(index.tobytes())])


def read_panels(path: Path, rows: Integers, chunk: int) -> dict[int, bytes]:
    """By row, those that are there and sound."""
    found = {}
    with suppress(FileNotFoundError, ValueError), path.open("rb") as file:
        end = os.fstat(file.fileno()).st_size - 16 * chunk - 4
        index = np.frombuffer(os.pread(file.fileno(), 16 * chunk, max(end, 0)), "<u8").reshape(chunk, 2)
        kept = rows[index[rows, 0] < end]
        for row, offset in zip(kept.tolist(), index[kept, 0].tolist(), strict=True):
            part = os.pread(file.fileno(), int(np.prod(PANEL_SHAPE)) + 4, offset)
            if _checksum(pixels := part[:-4]) == part[-4:]:
                found[row] = pixels
    return found


def _checksum(data: bytes) -> bytes:
    return crc32c(data).to_bytes(4, "little")
