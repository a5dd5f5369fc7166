"""Names for the kinds of array that every part uses."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Reals = NDArray[np.float64]  # Double precision.
Floats = NDArray[np.float32]  # Single precision.
Integers = NDArray[np.int64]
Bytes = NDArray[np.uint8]
Flags = NDArray[np.bool_]

_CACHE_LINE = 64


def aligned_zeros(count: int, dtype: DTypeLike) -> NDArray[Any]:
    """Zeros that start on a cache line, so that a kernel's vectors never straddle two."""
    size = count * np.dtype(dtype).itemsize
    room = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -room.ctypes.data % _CACHE_LINE
    return room[start : start + size].view(dtype)


def as_floats(values: NDArray[Any]) -> Floats:
    """The array as kernels take it: contiguous, writable and in single precision. It is copied only if it must be.

    numba would compile a kernel all over again for an array that is read-only.
    """
    array = np.ascontiguousarray(values, np.float32)
    return array if array.flags.carray else array.copy()


def as_reals(values: NDArray[Any]) -> Reals:
    """The same in double precision."""
    array = np.ascontiguousarray(values, np.float64)
    return array if array.flags.carray else array.copy()
