"""Arrays for kernels that work a vector at a time."""

import numpy as np

from psrvote.arrays import Floats
from psrvote.kernels.compiled import kernel
from psrvote.kernels.vectors import WIDTH, spread, store


@kernel
def spacious(count: int) -> Floats:
    """Room for rows that are written a vector at a time. What one writes past its end, the next overwrites.

    It starts on a cache line, since a vector that straddles two takes twice as long.
    """
    room = np.empty(count + 2 * WIDTH, np.float32)
    first = -np.int64(room.ctypes.data) // 4 % WIDTH
    return room[first : first + count + WIDTH]


@kernel
def spacious_rows(rows: int, bins: int) -> Floats:
    return spacious(rows * bins)[: rows * bins].reshape(rows, bins)


@kernel
def padded_rows(rows: int, columns: int) -> Floats:
    """Room for rows that each start on a cache line, and are a whole number of vectors long."""
    return spacious_rows(rows, -(-columns // WIDTH) * WIDTH)


@kernel
def padded_zeros(rows: int, columns: int) -> Floats:
    return cleared(padded_rows(rows, columns))


@kernel
def cleared(rows: Floats) -> Floats:
    """What `padded_rows` gave, filled with zeros."""
    for row in range(len(rows)):
        for k in range(0, rows.shape[1], WIDTH):
            store(rows, (row, k), spread(0))
    return rows
