"""Sets of a batch's sources, which records hold as the bits of a hexadecimal number."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from psrvote.arrays import Flags


def are_among(numbers: ArrayLike, bits: str) -> Flags:
    numbers = np.asarray(numbers, np.intp)
    packed = int(bits, 16).to_bytes(max(len(bits), int(numbers.max(initial=0)) // 8 + 1), "little")
    return np.unpackbits(np.frombuffer(packed, np.uint8), bitorder="little")[numbers] == 1


def with_added(bits: str, numbers: Sequence[int]) -> str:
    flags = np.zeros(max(numbers, default=0) + 1, bool)
    flags[list(numbers)] = True
    return f"{int(bits, 16) | int.from_bytes(np.packbits(flags, bitorder='little').tobytes(), 'little'):x}"
