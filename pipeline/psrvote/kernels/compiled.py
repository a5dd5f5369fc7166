"""The one way in which hot loops are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from psrvote.kernels.internals import cache_on_disk

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered, so that they vectorise, but NaN and infinity keep their meaning.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}


def kernel(function: Function) -> Function:
    """Compile `function` on first use and cache it on disk.

    A kernel releases the GIL, so that a worker's heartbeat goes on, and divides as numpy does.
    It does not check its indices: its caller checks every size that a file claims.
    """
    # Without inlining, a process that has just compiled a kernel rounds otherwise than one that loads it.
    compiler = numba.njit(nogil=True, fastmath=_FAST_MATH, error_model="numpy", forceinline=True)
    return cast(Function, cache_on_disk(compiler(function)))
