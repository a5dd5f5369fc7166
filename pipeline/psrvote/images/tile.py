"""The innermost step of inference on a CPU: one tile of a convolution, in 16-bit fixed point.

Numba will not keep a tile's sums in registers by itself, so this spells the step out in LLVM's portable
vector operations. LLVM turns them into the best that the CPU has: `vpdpwssd`, `pmaddwd` or plain multiplies.
"""

from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

PIXELS = 12
CHANNELS = 16
LARGEST = 2**15 - 1

intrinsic: Any = extending.intrinsic  # It drops the first argument, which its annotations do not say.
_SHORT, _INT = ir.IntType(16), ir.IntType(32)


@intrinsic
def convolve_tile(
    typing: Any, maps: Any, taps: Any, weights: Any, scaling: Any, stride: Any, places: Any
) -> Any:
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
    number = source.type
    target_step = number(CHANNELS)
    source_step = builder.mul(stride, target_step)
    _, _, features = context.codegen().magic_tuple()
    # As many channels at a time as leave a register for each pixel's sums.
    lanes = 16 if "+avx512bw" in features else 8 if "+avx2" in features else 4
    shorts, pairs, ints = (
        ir.VectorType(_SHORT, lanes),
        ir.VectorType(_SHORT, 2 * lanes),
        ir.VectorType(_INT, lanes),
    )

    def pointer(array: Any, kind: ir.Type, start: ir.Value, step: ir.Value, count: int) -> ir.Value:
        index = builder.add(start, builder.mul(step, step.type(count)))
        return builder.bitcast(builder.gep(array.data, [index]), kind.as_pointer())

    def load(array: Any, kind: ir.Type, start: ir.Value, step: ir.Value, count: int) -> ir.Value:
        return builder.load(pointer(array, kind, start, step, count), align=2)

    with cgutils.for_range_slice(builder, number(0), number(CHANNELS), number(lanes)) as (channel, _):
        bias, shift = (load(scaling, ints, channel, number(CHANNELS), row) for row in range(2))
        totals = [cgutils.alloca_once_value(builder, bias) for _ in range(PIXELS)]
        with cgutils.for_range(builder, taps.nitems) as tap:
            first_weight = builder.add(builder.mul(tap.index, number(CHANNELS)), channel)
            weight = load(weights, pairs, number(0), first_weight, 2)
            start = builder.add(source, builder.load(builder.gep(taps.data, [tap.index])))
            for pixel, total in enumerate(totals):
                pair = _broadcast(builder, load(maps, _INT, start, source_step, pixel), lanes)
                products = _pair_products(builder, builder.bitcast(pair, pairs), weight)
                builder.store(builder.add(builder.load(total), products), total)

        for pixel, total in enumerate(totals):
            value = builder.ashr(builder.load(total), shift)
            for skip in skips:
                earlier = load(maps, shorts, builder.add(skip, channel), target_step, pixel)
                value = builder.add(value, builder.sext(earlier, ints))
            for beyond, limit in (("<", ints([0] * lanes)), (">", ints([LARGEST] * lanes))):
                value = builder.select(builder.icmp_signed(beyond, value, limit), limit, value)
            place = pointer(maps, shorts, builder.add(target, channel), target_step, pixel)
            builder.store(builder.trunc(value, shorts), place, align=2)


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
