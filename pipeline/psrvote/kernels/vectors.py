"""Vectors of `WIDTH` single-precision numbers for kernels, with +, −, × and /.

LLVM vectorises a long loop well. A fold's rows are short, and it leaves much of each to scalar code.
An index is a tuple that names the first of the numbers, which follow each other in memory.

Kernels call `load`, `store` and the other public names here without their first argument, which is numba's.
The body of each checks its types and gives the LLVM operations to emit.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from psrvote.kernels.compiled import broadcast, intrinsic
from psrvote.kernels.internals import cgutils

WIDTH = 16

Vector = Any
"""It exists only within kernels."""

_FLAGS = ("contract",)
_LANE = ir.IntType(32)
_SINGLES = ir.VectorType(ir.FloatType(), WIDTH)


class _Vector(types.Type):
    pass


@register_model(_Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        super().__init__(manager, kind, _SINGLES)


_VECTOR = _Vector("Vector")


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kind, places = signature.args[:2]
    index = [
        context.cast(builder, value, place, types.intp)
        for value, place in zip(cgutils.unpack_tuple(builder, arguments[1]), places, strict=True)
    ]
    array = context.make_array(kind)(context, builder, arguments[0])
    first = cgutils.get_item_pointer(context, builder, kind, array, index, boundscheck=context.enable_boundscheck)
    return builder.bitcast(first, ir.VectorType(context.get_value_type(kind.dtype), WIDTH).as_pointer())


def _stepped(builder: Any, address: Any, step: Any) -> Any:
    return builder.bitcast(builder.gep(builder.bitcast(address, _SINGLES.element.as_pointer()), [step]), address.type)


def _larger(builder: Any, first: Any, second: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", second, first), second, first)


def _sum(builder: Any, first: Any, second: Any) -> Any:
    return builder.fadd(first, second, flags=_FLAGS)


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The `WIDTH` numbers from this index on."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=1)

    assert array.dtype == types.float32
    return _VECTOR(array, index), emit


def _lanes_before(builder: Any, count: Any) -> Any:
    return builder.icmp_signed("<", ir.VectorType(_LANE, WIDTH)(list(range(WIDTH))), broadcast(builder, count, WIDTH))


def _masked_load(builder: Any, address: Any, mask: Any, otherwise: Any) -> Any:
    kind = ir.FunctionType(otherwise.type, [address.type, _LANE, mask.type, otherwise.type])
    name = f"llvm.masked.load.v{WIDTH}{otherwise.type.element.intrinsic_name}.p0"
    function = cgutils.get_or_insert_function(builder.module, kind, name)
    return builder.call(function, [address, _LANE(1), mask, otherwise])


@intrinsic
def load_some(_: Any, array: Any, index: Any, count: Any, origin: Any) -> Any:
    """No more than `count` reals of either precision, each less `origin`, and then zeros. No others are touched."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, origin = _address(context, builder, signature, arguments), broadcast(builder, arguments[3], WIDTH)
        some = _masked_load(builder, address, _lanes_before(builder, arguments[2]), origin)
        return builder.fptrunc(builder.fsub(some, origin), _SINGLES)

    assert isinstance(array.dtype, types.Float)
    return _VECTOR(array, index, types.int32, array.dtype), emit


@intrinsic
def load_shorts(_: Any, array: Any, index: Any, count: Any, origin: Any, flipped: Any) -> Any:
    """As `load_some`, from bytes: unsigned 16-bit integers whose high byte is first, with some bits `flipped`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        shorts, (count, origin, flipped) = ir.VectorType(ir.IntType(16), WIDTH), arguments[2:]
        address = builder.bitcast(_address(context, builder, signature, arguments), shorts.as_pointer())

        def less_origin(stored: Any) -> Any:
            eight = shorts([8] * WIDTH)
            swapped = builder.or_(builder.shl(stored, eight), builder.lshr(stored, eight))
            singles = builder.uitofp(builder.xor(swapped, broadcast(builder, flipped, WIDTH)), _SINGLES)
            return builder.fsub(singles, broadcast(builder, origin, WIDTH))

        loaded = cgutils.alloca_once(builder, _SINGLES)
        # Only AVX-512 has a masked load of 16-bit numbers, so whole vectors go without.
        with builder.if_else(builder.icmp_signed(">=", count, _LANE(WIDTH))) as (if_whole, otherwise):
            with if_whole:
                builder.store(less_origin(builder.load(address, align=1)), loaded)
            with otherwise:
                mask = _lanes_before(builder, count)
                some = less_origin(_masked_load(builder, address, mask, shorts(None)))
                builder.store(builder.select(mask, some, _SINGLES(None)), loaded)
        return builder.load(loaded)

    assert array.dtype == types.uint8
    return _VECTOR(array, index, types.int32, types.float32, types.uint16), emit


@intrinsic
def load_reversed(_: Any, array: Any, index: Any, count: Any) -> Any:
    """No more than `count` numbers, going backwards from the index, and then zeros."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def reverse(vector: Any) -> Any:
            return builder.shuffle_vector(vector, vector, ir.VectorType(_LANE, WIDTH)(list(range(WIDTH))[::-1]))

        address = _stepped(builder, _address(context, builder, signature, arguments), _LANE(1 - WIDTH))
        return reverse(_masked_load(builder, address, reverse(_lanes_before(builder, arguments[2])), _SINGLES(None)))

    assert array.dtype == types.float32
    return _VECTOR(array, index, types.int32), emit


@intrinsic
def load_turned(_: Any, array: Any, index: Any, shift: Any) -> Any:
    """Load as if the row had been rolled earlier by `shift`, from 0 to under its length. Zeros follow its end."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        shape, shift = context.make_array(signature.args[0])(context, builder, arguments[0]).shape, arguments[2]
        length, at = (builder.trunc(builder.extract_value(x, array.ndim - 1), _LANE) for x in (shape, arguments[1]))
        left = builder.sub(length, at)
        before_wrap = _lanes_before(builder, builder.sub(left, shift))
        after_wrap = builder.xor(before_wrap, _lanes_before(builder, left))
        address, values = _address(context, builder, signature, arguments), _SINGLES(None)
        for step, mask in (shift, before_wrap), (builder.sub(shift, length), after_wrap):
            values = _masked_load(builder, _stepped(builder, address, step), mask, values)
        return values

    assert array.dtype == types.float32
    return _VECTOR(array, index, types.int32), emit


@intrinsic
def spliced(_: Any, first: Any, count: Any, second: Any) -> Any:
    """The first vector in its first `count` lanes, and the second in the rest."""

    def emit(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.select(_lanes_before(builder, arguments[1]), arguments[0], arguments[2])

    return _VECTOR(first, types.int32, second), emit


@intrinsic
def swapped(_: Any, vector: Any) -> Any:
    """The vector with its second half first."""
    lanes = ir.VectorType(_LANE, WIDTH)([(lane + WIDTH // 2) % WIDTH for lane in range(WIDTH)])
    return _VECTOR(vector), lambda _, builder, __, arguments: builder.shuffle_vector(*arguments, *arguments, lanes)


@intrinsic
def root(_: Any, vector: Any) -> Any:
    """The square root in each lane."""

    def emit(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(_SINGLES, [_SINGLES])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{WIDTH}f32"), arguments)

    return _VECTOR(vector), emit


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write a vector from this index on."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=1)

    assert array.dtype == types.float32
    return types.void(array, index, vector), emit


@intrinsic
def spread(_: Any, number: Any) -> Any:
    """A vector that has this number throughout."""
    return _VECTOR(types.float32), lambda _, builder, __, arguments: broadcast(builder, arguments[0], WIDTH)


def on_stack(count: int) -> Any:
    """An intrinsic that gives so many zeros for next to nothing. They last only until its caller returns."""
    kind = types.Array(types.float32, 1, "C")

    def emit(context: Any, builder: Any, *_: Any) -> Any:
        numbers = cgutils.alloca_once(builder, ir.ArrayType(_SINGLES.element, count))
        numbers.align, size, length = 4 * WIDTH, cgutils.intp_t(4), cgutils.intp_t(count)
        cgutils.memset(builder, numbers, cgutils.intp_t(4 * count), 0)
        array, first = context.make_array(kind)(context, builder), builder.gep(numbers, [_LANE(0), _LANE(0)])
        context.populate_array(array, data=first, shape=[length], strides=[size], itemsize=size, meminfo=None)
        return array._getvalue()

    return intrinsic(lambda _: (kind(), emit))


def _across(combine: Callable[..., Any]) -> Any:
    """An intrinsic that combines a vector's numbers into one, half by half."""

    def emit(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        (vector,) = arguments
        while (half := vector.type.count // 2) > 0:
            halves = (ir.VectorType(_LANE, half)(list(range(first, first + half))) for first in (0, half))
            vector = combine(builder, *(builder.shuffle_vector(vector, vector, lanes) for lanes in halves))
        return builder.extract_element(vector, _LANE(0))

    return intrinsic(lambda _, vector: (types.float32(vector), emit))


def _define(operations: tuple[Any, ...], combine: Callable[..., Any]) -> None:
    """Teach numba these operations, on a vector and then another vector or one number."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (one, other), (first, second) = signature.args, arguments
        if other != one:
            second = broadcast(builder, context.cast(builder, second, other, types.float32), WIDTH)
        return combine(builder, first, second)

    for operation in operations:
        type_callable(operation)(lambda _: lambda one, other: one if isinstance(one, _Vector) else None)
        for other in (_Vector, types.Number):
            lower_builtin(operation, _Vector, other)(emit)


def maximum(one: Any, other: Any) -> Any:
    """The larger in each lane. Like the operators, it takes a vector, and then another or one number."""


def below(one: Any, other: Any) -> Any:
    """1 in each lane where the first is less, and else 0."""


total = _across(_sum)  # The sum of a vector's numbers.
largest = _across(_larger)
_define((maximum,), _larger)
_define((below,), lambda builder, first, second: builder.uitofp(builder.fcmp_ordered("<", first, second), _SINGLES))
_define((operator.add, operator.iadd), _sum)
_define((operator.sub, operator.isub), lambda builder, first, second: builder.fsub(first, second, flags=_FLAGS))
_define((operator.mul, operator.imul), lambda builder, first, second: builder.fmul(first, second, flags=_FLAGS))
_define((operator.truediv,), lambda builder, first, second: builder.fdiv(first, second, flags=_FLAGS))
