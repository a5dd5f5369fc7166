"""Inference on one CPU core, without torch.

A CPU multiplies twice as many 16-bit integers as floats in a cycle, and integer sums are exact, so an
image gets the same logit on every CPU and in every batch.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from psrvote.arrays import Floats, Integers, aligned_zeros
from psrvote.images.architecture import LAYERS, Layer, Weights
from psrvote.images.panels import GREY_PER_SIGMA, GREY_ZERO, SIDE, Images
from psrvote.images.tile import CHANNELS, LARGEST, PIXELS, convolve_tile
from psrvote.kernels.compiled import kernel

Shorts = NDArray[np.int16]
Ints = NDArray[np.int32]

UNIT = 256
"""The integer for an activation of 1. Activations saturate at 128, far above a typical image's largest."""

_DENSE_UNIT = 2**20


@dataclass(frozen=True)
class _Map:
    """Where a feature map lies in the one array that holds them all."""

    start: int

    side: int
    """With a border of zeros one pixel wide."""

    channels: int

    @property
    def plane(self) -> int:
        return self.side * self.side * CHANNELS

    @property
    def end(self) -> int:
        return self.start + self.plane * math.ceil(self.channels / CHANNELS)

    def taps(self, layer: Layer) -> Integers:
        """From the middle of `layer`'s window to each pair of channels in it."""
        reach = np.arange(layer.kernel) - layer.kernel // 2
        planes, channels = np.divmod(np.arange(0, self.channels, 2), CHANNELS)
        pixels = reach[:, None] * self.side + reach
        return (pixels[..., None] * CHANNELS + planes * self.plane + channels).ravel()


class CpuNet:
    """One network, ready to give logits."""

    def __init__(self, weights: Weights) -> None:
        source = image = _Map(0, SIDE + 2, 1)
        zeros = _Map(image.end, SIDE + 2, CHANNELS)  # Stands in for the skips that a layer lacks.
        maps: list[_Map] = []
        steps, taps, kernels, scalings = [], [], [], []
        tap = 0
        for layer, real_kernel, bias in zip(LAYERS, weights.kernels, weights.biases, strict=True):
            target = _Map(max(source.end, zeros.end), (source.side - 2) // layer.stride + 2, layer.outputs)
            for plane, (pairs, scaling) in enumerate(_quantise(real_kernel, bias)):
                offset = plane * target.plane
                skips = [maps[skip].start + offset for skip in layer.skips] + [zeros.start] * 2
                places = (source.start, target.start + offset, *skips[:2])
                steps.append((*places, source.side, target.side, tap, tap + len(pairs)))
                taps.append(source.taps(layer))
                kernels.append(pairs)
                scalings.append(scaling)
                tap += len(pairs)
            maps.append(source := target)
        self._program = np.array(steps), np.concatenate(taps), np.concatenate(kernels), np.stack(scalings)
        self._size = source.end

        dense = np.pad(weights.dense, ((0, 0), (1, 1), (1, 1))).reshape(-1, CHANNELS, source.side**2)
        self._dense = np.rint(dense.transpose(0, 2, 1).ravel() * _DENSE_UNIT).astype(np.int32)
        self._dense_bias = weights.dense_bias

    def logits(self, images: Images) -> Floats:
        """The logit of each of `images`, which are uint8[N, 48, 48]."""
        if images.shape[1:] != (SIDE, SIDE):
            raise ValueError(f"expected images of {SIDE} × {SIDE}, not {images.shape[1:]}")
        totals = np.empty(len(images), np.int64)
        maps = aligned_zeros(self._size, np.int16)
        _run(np.require(images, np.uint8, ["C", "W"]), *self._program, self._dense, maps, totals)
        return (totals / (UNIT * _DENSE_UNIT) + self._dense_bias).astype(np.float32)


def _quantise(real_kernel: Floats, bias: Floats) -> list[tuple[Shorts, Ints]]:
    """The `weights` and `scaling` of `convolve_tile`, for each plane of a layer's output."""
    outputs, inputs, _, _ = real_kernel.shape
    spare = (0, -outputs % CHANNELS)
    rows = np.pad(real_kernel.astype(np.float64), (spare, (0, inputs % 2), (0, 0), (0, 0)))
    rows = rows.transpose(0, 2, 3, 1).reshape(len(rows), -1)
    offset = np.pad(bias.astype(np.float64), spare) * UNIT + 0.5  # The half makes the shift round.

    # The finest scale at which no weight overflows 16 bits and, whatever the activations, no sum 32 bits.
    largest_sum = np.maximum(rows.clip(min=0).sum(axis=1), -rows.clip(max=0).sum(axis=1)) * LARGEST
    room = np.minimum(0.99 * 2**31 / (largest_sum + abs(offset) + 1), LARGEST / (abs(rows).max(axis=1) + 1e-9))
    shift = np.floor(np.log2(room)).clip(0, 30)

    pairs = np.rint(rows * 2 ** shift[:, None]).astype(np.int16).reshape(-1, CHANNELS, rows.shape[1] // 2, 2)
    scaling = np.rint([offset * 2**shift, shift]).astype(np.int32).reshape(2, -1, CHANNELS)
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
    features = maps[len(maps) - len(dense) :]
    for index in range(len(images)):
        for y in range(SIDE):
            for x in range(SIDE):
                pixel = np.uint64(((y + 1) * (SIDE + 2) + x + 1) * CHANNELS)
                maps[pixel] = (images[index, y, x] - GREY_ZERO) * (UNIT // GREY_PER_SIGMA)

        for step in range(len(steps)):
            source, target, skip, other_skip, source_side, side, first_tap, last_tap = steps[step]
            window, weights, scaling = taps[first_tap:last_tap], kernels[first_tap:last_tap], scalings[step]
            stride = 1 if source_side == side else 2
            for y in range(side - 2):
                for x in range(0, side - 2, PIXELS):
                    read = source + ((y * stride + 1) * source_side + x * stride + 1) * CHANNELS
                    write = ((y + 1) * side + x + 1) * CHANNELS
                    places = (read, target + write, skip + write, other_skip + write)
                    # A constant stride frees twelve registers.
                    if stride == 1:
                        convolve_tile(maps, window, weights, scaling, 1, places)
                    else:
                        convolve_tile(maps, window, weights, scaling, 2, places)

        total = 0
        for k in range(len(dense)):
            total += np.int64(features[k]) * dense[k]
        totals[index] = total
