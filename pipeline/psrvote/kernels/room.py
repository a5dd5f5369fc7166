"""Arrays for kernels that work a vector at a time."""

from typing import Any

from numba import types

from psrvote.arrays import Floats
from psrvote.kernels.compiled import intrinsic, kernel
from psrvote.kernels.internals import cgutils
from psrvote.kernels.vectors import WIDTH, spread, store

_SINGLE_BYTES = 4


@intrinsic
def spacious(_: Any, shape: Any) -> Any:
    """An empty array of this shape, to be written a vector at a time. It has a vector of room past its end.

    It starts on a cache line, since a vector that straddles two takes twice as long.
    As an intrinsic it costs no call, and sizes that are constants stay so in the loops that follow.
    """
    kind = types.Array(types.float32, len(shape), "C")

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        sizes, steps = cgutils.unpack_tuple(builder, arguments[0]), [cgutils.intp_t(_SINGLE_BYTES)]
        for size in reversed(sizes):
            steps.insert(0, builder.mul(steps[0], size))
        (whole, *strides), vector = steps, WIDTH * _SINGLE_BYTES
        memory = context.nrt.meminfo_alloc_aligned(builder, builder.add(whole, cgutils.intp_t(vector)), vector)
        array = context.make_array(kind)(context, builder)
        first = builder.bitcast(context.nrt.meminfo_data(builder, memory), array.data.type)
        context.populate_array(array, data=first, shape=sizes, strides=strides, itemsize=strides[-1], meminfo=memory)
        return array._getvalue()

    return kind(types.UniTuple(types.intp, len(shape))), emit


@kernel
def padded_rows(rows: int, columns: int) -> Floats:
    """Room for rows that each start on a cache line, and are a whole number of vectors long."""
    return spacious((rows, -(-columns // WIDTH) * WIDTH))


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
