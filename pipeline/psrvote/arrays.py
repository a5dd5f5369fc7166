"""Names for the kinds of array that every part uses."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Reals = NDArray[np.float64]
Floats = NDArray[np.float32]
Integers = NDArray[np.int64]
Bytes = NDArray[np.uint8]
Flags = NDArray[np.bool_]

_CACHE_LINE = 64


def aligned_zeros(count: int, dtype: DTypeLike) -> NDArray[Any]:
    """Zeros that start on a cache line, so that a kernel's vectors never straddle two."""
    size = count * np.dtype(dtype).itemsize
    room = np.zeros(size + _CACHE_LINE, np.uint8)
    return room[-room.ctypes.data % _CACHE_LINE :][:size].view(dtype)
