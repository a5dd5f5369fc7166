"""zarr's vlen-utf8: a count, and then each text behind its length. numcodecs would make an object of every one."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from psrvote.arrays import Bytes, Integers
from psrvote.kernels.compiled import kernel


def encode(cells: pa.Array, count: int) -> bytes:
    """Empty texts make up the `count`."""
    lengths = np.asarray(pc.binary_length(cells), "<u4")
    prefixes = pa.Array.from_buffers(pa.binary(4), len(cells), [None, pa.py_buffer(lengths)]).cast(pa.binary())
    joined = pc.binary_join_element_wise(prefixes, cells, b"")
    return b"".join(
        [
            count.to_bytes(4, "little"),
            joined.buffers()[2][: joined.total_values_length],
            bytes(4 * (count - len(cells))),
        ]
    )


def decode(data: bytes, rows: slice | Integers) -> pa.Array:
    """`data` has passed its checksum."""
    encoded, count = np.frombuffer(data, np.uint8), int.from_bytes(data[:4], "little")
    starts = _starts(encoded, count)
    chosen = np.arange(count)[rows]
    offsets = np.append(0, np.cumsum(starts[chosen + 1] - starts[chosen] - 4))
    _gather(encoded, starts[chosen], offsets, texts := np.empty(offsets[-1], np.uint8))
    return pa.Array.from_buffers(
        pa.binary(), len(chosen), [None, pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(texts)]
    )


@kernel
def _starts(encoded: Bytes, count: int) -> Integers:
    starts = np.empty(count + 1, np.int64)
    starts[0] = 8
    for row in range(count):
        at = starts[row] - 4
        length = encoded[at] + 256 * (encoded[at + 1] + 256 * (encoded[at + 2] + 256 * np.int64(encoded[at + 3])))
        starts[row + 1] = starts[row] + length + 4
    return starts


@kernel
def _gather(encoded: Bytes, starts: Integers, offsets: Integers, texts: Bytes) -> None:
    for row in range(len(starts)):
        source, target = encoded[starts[row] :], texts[offsets[row] : offsets[row + 1]]
        for at in range(len(target)):
            target[at] = source[at]
