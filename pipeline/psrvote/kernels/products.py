"""Matrix products for kernels, in which each element has one order of summing.

BLAS rounds a row differently according to its place in a batch and the number of threads, which could flip a
vote. Plain loops would do, but LLVM vectorises only the innermost, and takes each running sum through memory.
"""

import math
from typing import Any

from llvmlite import ir
from numba import types

from psrvote.arrays import Floats
from psrvote.kernels.compiled import broadcast, intrinsic, kernel
from psrvote.kernels.internals import cgutils
from psrvote.kernels.vectors import WIDTH

LANES = 64
"""A product's number of columns is a multiple of this."""

NARROW_ROWS = 8
"""`multiply_narrow` is quickest for a multiple of so many rows."""

_ROWS = 4


@kernel
def multiply(left: Floats, right: Floats, product: Floats, floor: float) -> None:
    """product[r, c] = max(floor, Σ left[r, i] · right[i, c]). Each row of each array must be contiguous."""
    whole = len(left) - len(left) % _ROWS
    for column in range(0, right.shape[1], LANES):
        for row in range(0, whole, _ROWS):
            _several_rows(left, right, product, row, column, floor)
        for row in range(whole, len(left)):
            _one_row(left, right, product, row, column, floor)


@kernel
def multiply_narrow(left: Floats, right: Floats, product: Floats) -> None:
    """The plain product, where it has just `WIDTH` columns."""
    whole = len(left) - len(left) % NARROW_ROWS
    for row in range(0, whole, NARROW_ROWS):
        _several_narrow_rows(left, right, product, row, 0, -math.inf)
    for row in range(whole, len(left)):
        _one_narrow_row(left, right, product, row, 0, -math.inf)


def _tile(rows: int, columns: int) -> Any:
    """An intrinsic that makes so many rows and columns of a product, with its sums in registers."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        left, right, product = (context.make_array(signature.args[n])(context, builder, arguments[n]) for n in range(3))
        first_row, first_column, floor = arguments[3:]
        _, _, features = context.codegen().magic_tuple()
        width = columns if "+avx512f" in features or rows == 1 else LANES // rows
        index, vector = cgutils.intp_t, ir.VectorType(ir.FloatType(), width)
        multiply_add = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{width}f32"
        )

        def address(array: Any, row: Any, column: Any, kind: ir.Type = vector) -> Any:
            start = cgutils.pointer_add(builder, array.data, builder.mul(row, builder.extract_value(array.strides, 0)))
            return builder.bitcast(builder.gep(start, [column]), kind.as_pointer())

        numbers, lowest = [builder.add(first_row, index(row)) for row in range(rows)], broadcast(builder, floor, width)
        for offset in range(0, columns, width):
            column = builder.add(first_column, index(offset))
            sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in numbers]
            with cgutils.for_range(builder, builder.extract_value(left.shape, 1)) as term:
                values = builder.load(address(right, term.index, column), align=4)
                for row, total in zip(numbers, sums, strict=True):
                    factor = broadcast(builder, builder.load(address(left, row, term.index, vector.element)), width)
                    builder.store(builder.call(multiply_add, [factor, values, builder.load(total)]), total)
            for row, total in zip(numbers, map(builder.load, sums), strict=True):
                result = builder.select(builder.fcmp_ordered("<", total, lowest), lowest, total)
                builder.store(result, address(product, row, column), align=4)

    @intrinsic
    def tile(_: Any, left: Any, right: Any, product: Any, row: Any, column: Any, floor: Any) -> Any:
        assert left.dtype == right.dtype == product.dtype == types.float32
        return types.void(left, right, product, types.intp, types.intp, types.float32), emit

    return tile


_several_rows, _one_row = _tile(_ROWS, LANES), _tile(1, LANES)
_several_narrow_rows, _one_narrow_row = _tile(NARROW_ROWS, WIDTH), _tile(1, WIDTH)
