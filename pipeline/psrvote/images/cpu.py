"""Inference on one CPU core, without torch.

A CPU multiplies twice as many 16-bit integers as floats in a cycle, and integer sums are exact, so an
image gets the same logit on every CPU and in every batch.
"""

import math
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numpy.typing import NDArray

from psrvote.arrays import Floats, Integers, aligned_zeros
from psrvote.images.architecture import Layer, Weights
from psrvote.images.panels import GREY_PER_SIGMA, GREY_ZERO, SIDE, Images
from psrvote.kernels.compiled import broadcast, intrinsic, kernel
from psrvote.kernels.internals import cgutils

Shorts = NDArray[np.int16]
Ints = NDArray[np.int32]

_UNIT = 256
"""The integer for an activation of 1. Activations saturate at 128, far above a typical image's largest."""

_DENSE_UNIT = 2**20
_LARGEST = 2**15 - 1

_PIXELS, _CHANNELS = 12, 16
"""The size of a tile, which is the part of a convolution whose sums stay in registers."""

_SHORT, _INT, _LONG = ir.IntType(16), ir.IntType(32), ir.IntType(64)


@dataclass(frozen=True)
class _FeatureMap:
    """Where a feature map lies in the one array that holds them all."""

    start: int

    side: int
    """With a border of zeros one pixel wide."""

    channels: int

    @property
    def plane(self) -> int:
        return self.side * self.side * _CHANNELS

    @property
    def end(self) -> int:
        return self.start + self.plane * math.ceil(self.channels / _CHANNELS)

    def taps(self, layer: Layer) -> Integers:
        """The offsets from the middle of `layer`'s window to each pair of channels in it."""
        reach = np.arange(layer.kernel) - layer.kernel // 2
        planes, channels = np.divmod(np.arange(0, self.channels, 2), _CHANNELS)
        pixels = reach[:, None] * self.side + reach
        return (pixels[..., None] * _CHANNELS + planes * self.plane + channels).ravel()


class CpuNet:
    """One network, ready to give logits."""

    def __init__(self, weights: Weights) -> None:
        source = image = _FeatureMap(0, SIDE + 2, 1)
        zeros = _FeatureMap(image.end, SIDE + 2, _CHANNELS)  # Stands in for the skips that a layer lacks.
        maps: list[_FeatureMap] = []
        steps, taps, kernels, scalings = [], [], [], []
        tap = 0
        for layer, real_kernel, bias in zip(weights.architecture.layers, weights.kernels, weights.biases, strict=True):
            target = _FeatureMap(max(source.end, zeros.end), (source.side - 2) // layer.stride + 2, layer.outputs)
            for plane, (pairs, scaling) in enumerate(_quantise(real_kernel, bias)):
                offset = plane * target.plane
                skips = [maps[skip].start + offset for skip in layer.skips] + [zeros.start] * 2
                places = (source.start, target.start + offset, *skips[:2])
                steps.append((*places, source.side, target.side, tap, tap + len(pairs)))
                taps.append(source.taps(layer))
                kernels.append(pairs)
                scalings.append(scaling)
                tap += len(pairs)
            maps.append(target)
            source = target
        self._program = np.array(steps), np.concatenate(taps), np.concatenate(kernels), np.stack(scalings)
        self._size = source.end

        dense = np.pad(weights.dense, ((0, 0), (1, 1), (1, 1))).reshape(-1, _CHANNELS, source.side**2)
        self._dense = np.rint(dense.transpose(0, 2, 1).ravel() * _DENSE_UNIT).astype(np.int32)
        self._dense_bias = weights.dense_bias

    def logits(self, images: Images) -> Floats:
        """The logit of each of `images`, which are uint8[N, 48, 48]."""
        if images.shape[1:] != (SIDE, SIDE):
            raise ValueError(f"expected images of {SIDE} × {SIDE}, not {images.shape[1:]}")
        totals = np.empty(len(images), np.int64)
        maps = aligned_zeros(self._size, np.int16)
        _run(np.require(images, np.uint8, ["C", "W"]), *self._program, self._dense, maps, totals)
        return (totals / (_UNIT * _DENSE_UNIT) + self._dense_bias).astype(np.float32)


def _quantise(real_kernel: Floats, bias: Floats) -> list[tuple[Shorts, Ints]]:
    """The `weights` and `scaling` of `_convolve_tile`, for each plane of a layer's output."""
    outputs, inputs, _, _ = real_kernel.shape
    spare = (0, -outputs % _CHANNELS)
    rows = np.pad(real_kernel.astype(np.float64), (spare, (0, inputs % 2), (0, 0), (0, 0)))
    rows = rows.transpose(0, 2, 3, 1).reshape(len(rows), -1)
    offset = np.pad(bias.astype(np.float64), spare) * _UNIT + 0.5  # The half makes the shift round.

    # The finest scale at which no weight overflows 16 bits and, whatever the activations, no sum 32 bits.
    largest_sum = np.maximum(rows.clip(min=0).sum(axis=1), -rows.clip(max=0).sum(axis=1)) * _LARGEST
    room = np.minimum(0.99 * 2**31 / (largest_sum + abs(offset) + 1), _LARGEST / (abs(rows).max(axis=1) + 1e-9))
    shift = np.floor(np.log2(room)).clip(0, 30)

    pairs = np.rint(rows * 2 ** shift[:, None]).astype(np.int16).reshape(-1, _CHANNELS, rows.shape[1] // 2, 2)
    scaling = np.rint([offset * 2**shift, shift]).astype(np.int32).reshape(2, -1, _CHANNELS)
    return [(plane.transpose(1, 0, 2).copy(), scaling[:, index].copy()) for index, plane in enumerate(pairs)]


@kernel
def _run(
    images: Images,
    steps: Integers,
    taps: Integers,
    kernels: Shorts,
    scalings: Ints,
    dense: Ints,
    maps: Shorts,
    totals: Integers,
) -> None:
    """Take each image through every step, which is one plane of one layer, and leave its dense sum in `totals`."""
    features = maps[len(maps) - len(dense) :]
    for index in range(len(images)):
        for y in range(SIDE):
            for x in range(SIDE):
                pixel = np.uint64(((y + 1) * (SIDE + 2) + x + 1) * _CHANNELS)
                maps[pixel] = (images[index, y, x] - GREY_ZERO) * (_UNIT // GREY_PER_SIGMA)

        for step in range(len(steps)):
            source, target, skip, other_skip, source_side, side, first_tap, last_tap = steps[step]
            window, weights, scaling = taps[first_tap:last_tap], kernels[first_tap:last_tap], scalings[step]
            stride = 1 if source_side == side else 2
            for y in range(side - 2):
                for x in range(0, side - 2, _PIXELS):
                    read = source + ((y * stride + 1) * source_side + x * stride + 1) * _CHANNELS
                    write = ((y + 1) * side + x + 1) * _CHANNELS
                    places = (read, target + write, skip + write, other_skip + write)
                    # A constant stride frees twelve registers.
                    if stride == 1:
                        _convolve_tile(maps, window, weights, scaling, 1, places)
                    else:
                        _convolve_tile(maps, window, weights, scaling, 2, places)

        total = 0
        for k in range(len(dense)):
            total += np.int64(features[k]) * dense[k]
        totals[index] = total


@intrinsic
def _convolve_tile(typing: Any, maps: Any, taps: Any, weights: Any, scaling: Any, stride: Any, places: Any) -> Any:
    """Compute `_CHANNELS` channels of `_PIXELS` neighbouring pixels.

    `maps` (int16) holds planes of rows × columns × `_CHANNELS`. `places` is four indices into `maps` for the
    first pixel: its source, its target and its two skips. For each pixel and channel c:

        total = scaling[0, c] + Σ maps[source + taps[t] + k] × weights[t, c, k], over every t and k in (0, 1)
        maps[target + c] = clip((total >> scaling[1, c]) + maps[skip + c] + maps[other_skip + c], 0, _LARGEST)

    Numba will not keep the sums in registers by itself, so this spells the step out in LLVM's portable vector
    operations. LLVM turns them into the best that the CPU has: `vpdpwssd`, `pmaddwd` or plain multiplies.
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

    with cgutils.for_range_slice(builder, _LONG(0), _LONG(_CHANNELS), _LONG(lanes)) as (channel, _):
        bias, shift = load(scaling, ints, channel), load(scaling, ints, _LONG(_CHANNELS), channel)
        totals = [cgutils.alloca_once_value(builder, bias) for _ in range(_PIXELS)]
        with cgutils.for_range(builder, taps.nitems) as tap:
            weight = load(weights, pairs, times(tap.index, 2 * _CHANNELS), times(channel, 2))
            offset = load(taps, _LONG, tap.index)
            for pixel, total in enumerate(totals):
                pair = load(maps, _INT, source, offset, times(stride, pixel * _CHANNELS))
                products = _pair_products(builder, builder.bitcast(broadcast(builder, pair, lanes), pairs), weight)
                builder.store(builder.add(builder.load(total), products), total)

        for pixel, total in enumerate(totals):
            place = channel, _LONG(pixel * _CHANNELS)
            value = builder.ashr(builder.load(total), shift)
            for skip in skips:
                value = builder.add(value, builder.sext(load(maps, shorts, skip, *place), ints))
            for beyond, limit in (("<", ints([0] * lanes)), (">", ints([_LARGEST] * lanes))):
                value = builder.select(builder.icmp_signed(beyond, value, limit), limit, value)
            builder.store(builder.trunc(value, shorts), address(maps, shorts, target, *place), align=2)


def _lanes(context: Any) -> int:
    """The channels that fill a register on the CPU being compiled for, so that each pixel's sums take one."""
    _, _, features = context.codegen().magic_tuple()
    if "+avx512bw" in features:
        return 16
    return 8 if "+avx2" in features else 4


def _pair_products(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
    """left[2i] × right[2i] + left[2i + 1] × right[2i + 1], in 32 bits."""
    count = left.type.count
    wide = ir.VectorType(_INT, count)
    products = builder.mul(builder.sext(left, wide), builder.sext(right, wide))
    half = ir.VectorType(_INT, count // 2)
    even = builder.shuffle_vector(products, products, half(list(range(0, count, 2))))
    odd = builder.shuffle_vector(products, products, half(list(range(1, count, 2))))
    return builder.add(even, odd)
