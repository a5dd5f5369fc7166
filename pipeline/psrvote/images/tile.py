"""The innermost step of inference on a CPU: one tile of a convolution, in 16-bit fixed point.

Numba will not keep a tile's sums in registers by itself, so this spells the step out in LLVM's portable
vector operations. LLVM turns them into the best that the CPU has: `vpdpwssd`, `pmaddwd` or plain multiplies.
"""

from functools import reduce
from typing import Any

from llvmlite import ir
from numba import extending, types

from psrvote.kernels.internals import cgutils

PIXELS = 12
CHANNELS = 16
LARGEST = 2**15 - 1

intrinsic: Any = extending.intrinsic  # It drops the first argument, which its annotations do not say.
_SHORT, _INT, _LONG = ir.IntType(16), ir.IntType(32), ir.IntType(64)


@intrinsic
def convolve_tile(typing: Any, maps: Any, taps: Any, weights: Any, scaling: Any, stride: Any, places: Any) -> Any:
    """Compute `CHANNELS` channels of `PIXELS` neighbouring pixels.

    `maps` (int16) holds planes of rows × columns × `CHANNELS`. `places` is four indices into `maps` for the
    first pixel: its source, its target and its two skips. For each pixel and channel c:

        total = scaling[0, c] + Σ maps[source + taps[t] + k] × weights[t, c, k], over every t and k in (0, 1)
        maps[target + c] = clip((total >> scaling[1, c]) + maps[skip + c] + maps[other_skip + c], 0, LARGEST)
    """
    return types.void(maps, taps, weights, scaling, types.int64, places), _emit


def _emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
    maps, taps, weights, scaling = (
        context.make_array(kind)(context, builder, value)
        for kind, value in zip(signature.args[:4], arguments, strict=False)
    )
    stride, places = arguments[4:]
    source, target, *skips = cgutils.unpack_tuple(builder, places)
    lanes = _lanes(context)
    shorts, pairs = ir.VectorType(_SHORT, lanes), ir.VectorType(_SHORT, 2 * lanes)
    ints = ir.VectorType(_INT, lanes)

    def times(value: ir.Value, factor: int) -> ir.Value:
        return builder.mul(value, _LONG(factor))

    def address(array: Any, kind: ir.Type, *terms: ir.Value) -> ir.Value:
        """Of the element whose index is the sum of `terms`, seen as a `kind`."""
        return builder.bitcast(builder.gep(array.data, [reduce(builder.add, terms)]), kind.as_pointer())

    def load(array: Any, kind: ir.Type, *terms: ir.Value) -> ir.Value:
        return builder.load(address(array, kind, *terms), align=2)

    with cgutils.for_range_slice(builder, _LONG(0), _LONG(CHANNELS), _LONG(lanes)) as (channel, _):
        bias, shift = load(scaling, ints, channel), load(scaling, ints, _LONG(CHANNELS), channel)
        totals = [cgutils.alloca_once_value(builder, bias) for _ in range(PIXELS)]
        with cgutils.for_range(builder, taps.nitems) as tap:
            weight = load(weights, pairs, times(tap.index, 2 * CHANNELS), times(channel, 2))
            offset = load(taps, _LONG, tap.index)
            for pixel, total in enumerate(totals):
                pair = load(maps, _INT, source, offset, times(stride, pixel * CHANNELS))
                products = _pair_products(builder, builder.bitcast(_broadcast(builder, pair, lanes), pairs), weight)
                builder.store(builder.add(builder.load(total), products), total)

        for pixel, total in enumerate(totals):
            place = channel, _LONG(pixel * CHANNELS)
            value = builder.ashr(builder.load(total), shift)
            for skip in skips:
                value = builder.add(value, builder.sext(load(maps, shorts, skip, *place), ints))
            for beyond, limit in (("<", ints([0] * lanes)), (">", ints([LARGEST] * lanes))):
                value = builder.select(builder.icmp_signed(beyond, value, limit), limit, value)
            builder.store(builder.trunc(value, shorts), address(maps, shorts, target, *place), align=2)


def _lanes(context: Any) -> int:
    """The channels that fill a register on the CPU being compiled for, so that each pixel's sums take one."""
    _, _, features = context.codegen().magic_tuple()
    return 16 if "+avx512bw" in features else 8 if "+avx2" in features else 4


def _pick(builder: ir.IRBuilder, vector: ir.Value, lanes: list[int]) -> ir.Value:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT, len(lanes))(lanes))


def _broadcast(builder: ir.IRBuilder, value: ir.Value, lanes: int) -> ir.Value:
    single = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, _INT(0))
    return _pick(builder, single, [0] * lanes)


def _pair_products(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
    """left[2i] × right[2i] + left[2i + 1] × right[2i + 1], in 32 bits."""
    count = left.type.count
    wide = ir.VectorType(_INT, count)
    products = builder.mul(builder.sext(left, wide), builder.sext(right, wide))
    even, odd = (_pick(builder, products, list(range(first, count, 2))) for first in range(2))
    return builder.add(even, odd)
