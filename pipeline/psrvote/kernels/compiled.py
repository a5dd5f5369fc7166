"""The one way in which hot loops are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba import extending

from psrvote.kernels.internals import cache_on_disk
from psrvote.kernels.linking import Kernel

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered, so that they vectorise, but NaN and infinity keep their meaning.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}

intrinsic: Callable[[Any], Any] = extending.intrinsic
"""Marks a step that is spelt out in LLVM's operations. Kernels call it without its first argument."""


def kernel(function: Function) -> Function:
    """Compile `function` on first use and cache it on disk.

    A kernel releases the GIL, so that a worker's heartbeat goes on, and divides as numpy does.
    It does not check its indices: its caller checks every size that a file claims.
    """
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        return function
    return cast(Function, cache_on_disk(Kernel(function, nogil=True, fastmath=_FAST_MATH, error_model="numpy")))


def broadcast(builder: ir.IRBuilder, number: ir.Value, lanes: int) -> ir.Value:
    """Within an intrinsic, a vector that has this number in every lane."""
    index = ir.IntType(32)
    first_lane = builder.insert_element(ir.VectorType(number.type, lanes)(None), number, index(0))
    return builder.shuffle_vector(first_lane, first_lane, ir.VectorType(index, lanes)(None))
