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
import pyarrow.compute as pc
from google_crc32c import value as crc32c
from numcodecs import Zstd

from psrvote.arrays import Bytes, Flags, Integers
from psrvote.atomic import write_atomically
from psrvote.columns import as_array, as_bytes, as_column, as_unicode
from psrvote.errors import Damaged
from psrvote.images.panels import PANEL_SHAPE
from psrvote.kernels.compiled import kernel

Selection = slice | Integers
"""Some rows of a table or a chunk."""

_TEXT = {"string": pa.string(), "binary": pa.binary()}
_BYTES, _CHECKSUM = {"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}
_NOT_KEPT = 2**64 - 1
_PANEL_BYTES = int(np.prod(PANEL_SHAPE))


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


def _zstd(width: int) -> Zstd:
    """A matrix holds measurements, whose noise does not compress. The quickest level still removes the padding."""
    return Zstd(level=-5 if width else 1)


def array_metadata(kind: str, width: int, rows: int, chunk: int) -> dict[str, Any]:
    compression = {"name": "zstd", "configuration": {"level": _zstd(width).level, "checksum": False}}
    codecs = [{"name": "vlen-utf8", "configuration": {}} if kind in _TEXT else _BYTES, compression, _CHECKSUM]
    if kind in _TEXT:
        return _metadata("string", [], rows, chunk, codecs, "")
    fill = "NaN" if kind.startswith("float") else np.zeros((), kind).item()
    return _metadata(kind, [width] if width else [], rows, chunk, codecs, fill)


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


def write_chunk(path: Path, column: pa.Array | pa.ChunkedArray, chunk: int, sync: bool = True) -> None:
    """Write a column, padded to `chunk` rows. Null is stored as NaN, 0, False or no text."""
    kind, width = describe(column.type)
    if kind in _TEXT:
        data: Any = _encode_texts(as_unicode(column.cast(pa.binary()).fill_null(b"")).cast(pa.binary()), chunk)
    else:
        values = as_array(column, None if kind.startswith("float") else np.zeros((), kind).item())
        if len(values) < chunk:
            padded = np.zeros((chunk, *values.shape[1:]), kind)
            padded[: len(values)] = values
            values = padded
        data = np.ascontiguousarray(values).view(np.uint8)
    write_checked(path, _zstd(width).encode(data), sync)


def read_chunk(path: Path, kind: str, width: int, rows: Selection) -> pa.Array:
    data = _zstd(width).decode(read_checked(path))
    if kind in _TEXT:
        return as_bytes(_decode_texts(data, rows)).view(_TEXT[kind])
    values = np.frombuffer(data, kind)
    return as_column((values.reshape(-1, width) if width else values)[rows])


def write_checked(path: Path, data: bytes, sync: bool) -> None:
    """Write a file that ends in its checksum."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path, sync) as partial, partial.open("wb") as file:
        file.writelines([data, _checksum(data)])


def read_checked(path: Path) -> bytes:
    """A file's content without its checksum. One that fails it is touched, so that the next command looks at it."""
    try:
        with path.open("rb", buffering=0) as file:
            data = file.read(max(os.fstat(file.fileno()).st_size - 4, 0))
            checksum = file.read()
    except FileNotFoundError:
        raise Damaged(path) from None
    if not data or _checksum(data) != checksum:
        _touch(path)
        raise Damaged(path)
    return data


def stored_checksum(path: Path) -> bytes:
    """What tells one content of a chunk from another, without reading it."""
    try:
        with path.open("rb", buffering=0) as file:
            return os.pread(file.fileno(), 4, max(os.fstat(file.fileno()).st_size - 4, 0))
    except FileNotFoundError:
        raise Damaged(path) from None


def write_panels(path: Path, panels: Mapping[int, bytes], chunk: int) -> None:
    """Write a shard of the panels of some of a chunk's rows."""
    index = np.full((chunk, 2), _NOT_KEPT, "<u8")
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as partial, partial.open("wb", buffering=1 << 20) as file:
        for row, pixels in sorted(panels.items()):
            index[row] = file.tell(), len(pixels) + 4
            file.writelines([pixels, _checksum(pixels)])
        file.writelines([index.data, _checksum(index.tobytes())])


def kept_panels(path: Path, chunk: int) -> Flags:
    """For each row of a chunk, whether its shard lists panels for it."""
    return _panel_offsets(path, chunk) != _NOT_KEPT


def read_panels(path: Path, rows: Integers, chunk: int) -> dict[int, bytes]:
    """By row, the panels that are there and sound."""
    offsets = _panel_offsets(path, chunk)
    kept = rows[offsets[rows] != _NOT_KEPT]
    if not len(kept):
        return {}
    found = {}
    with path.open("rb", buffering=0) as file:
        for row, offset in zip(kept.tolist(), offsets[kept].tolist(), strict=True):
            part = os.pread(file.fileno(), _PANEL_BYTES + 4, offset)
            if _checksum(part[:-4]) == part[-4:]:
                found[row] = part[:-4]
            else:
                _touch(path)
    return found


def _panel_offsets(path: Path, chunk: int) -> np.ndarray:
    """Where each row's panels lie in a shard. One that is missing, or whose index is damaged, holds none."""
    size = 16 * chunk + 4
    with suppress(FileNotFoundError), path.open("rb", buffering=0) as file:
        index = os.pread(file.fileno(), size, max(os.fstat(file.fileno()).st_size - size, 0))
        if len(index) == size and _checksum(index[:-4]) == index[-4:]:
            return np.frombuffer(index, "<u8", 2 * chunk)[::2]
    return np.full(chunk, _NOT_KEPT, "<u8")


def _checksum(data: bytes) -> bytes:
    return crc32c(data).to_bytes(4, "little")


def _touch(path: Path) -> None:
    with suppress(OSError):
        os.utime(path)


def _encode_texts(cells: pa.Array | pa.ChunkedArray, count: int) -> bytes:
    """As zarr's vlen-utf8: a count, then each text behind its length. numcodecs would make an object of every one."""
    if isinstance(cells, pa.ChunkedArray):
        cells = cells.combine_chunks()
    lengths = np.asarray(pc.binary_length(cells), "<u4")
    prefixes = pa.Array.from_buffers(pa.binary(4), len(cells), [None, pa.py_buffer(lengths)]).cast(pa.binary())
    joined = pc.binary_join_element_wise(prefixes, cells, b"")
    padding = bytes(4 * (count - len(cells)))
    return b"".join([count.to_bytes(4, "little"), joined.buffers()[2][: joined.total_values_length], padding])


def _decode_texts(data: bytes, rows: Selection) -> pa.Array:
    """Some rows of a chunk that has passed its checksum."""
    encoded, count = np.frombuffer(data, np.uint8), int.from_bytes(data[:4], "little")
    starts = _text_starts(encoded, count)
    chosen = np.arange(count)[rows]
    offsets = np.append(0, np.cumsum(starts[chosen + 1] - starts[chosen] - 4))
    texts = np.empty(offsets[-1], np.uint8)
    _gather_texts(encoded, starts[chosen], offsets, texts)
    buffers = [None, pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(texts)]
    return pa.Array.from_buffers(pa.binary(), len(chosen), buffers)


@kernel
def _text_starts(encoded: Bytes, count: int) -> Integers:
    starts = np.empty(count + 1, np.int64)
    starts[0] = 8
    for row in range(count):
        at = starts[row] - 4
        length = encoded[at] + 256 * (encoded[at + 1] + 256 * (encoded[at + 2] + 256 * np.int64(encoded[at + 3])))
        starts[row + 1] = starts[row] + length + 4
    return starts


@kernel
def _gather_texts(encoded: Bytes, starts: Integers, offsets: Integers, texts: Bytes) -> None:
    for row in range(len(starts)):
        source, target = encoded[starts[row] :], texts[offsets[row] : offsets[row + 1]]
        for at in range(len(target)):
            target[at] = source[at]
