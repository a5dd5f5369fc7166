"""Panels as harmonics of the period.

A spectrum is `HARMONICS` real parts followed by as many imaginary ones, with zeros for the harmonics that
a fold has too few bins to hold. The fixed length lets every loop vectorise. In this form a turn in phase
is exact, and each harmonic can be weighed by its own noise.
"""

import math
from functools import lru_cache

import numpy as np

from psrvote.arrays import Floats, Reals, aligned_zeros
from psrvote.candidate import Panel
from psrvote.compiled import kernel
from psrvote.products import multiply

HARMONICS = 64
"""Enough for a pulse of 1 % of the period."""

MAX_ROWS = 64
"""Neighbouring rows are added up until no more than these are left."""

NOISE_FLOOR = 1e-9
"""The least noise power in a harmonic of a row of unit power, for folds that have no noise at all."""


def harmonics_in(bins: int) -> int:
    # The Nyquist harmonic has no phase, and holds only the artefacts of sampling.
    return min((bins - 1) // 2, HARMONICS)


@lru_cache(maxsize=16)
def fourier_basis(bins: int) -> Floats:
    """The real and the imaginary harmonics of a spike in each bin of the first half turn."""
    count, half = harmonics_in(bins), bins // 2 + 1
    basis = aligned_zeros(2 * half * HARMONICS, np.float32).reshape(2, half, HARMONICS)
    angles = 2 * np.pi / bins * np.outer(np.arange(half), np.arange(1, count + 1))
    basis[:, :, :count] = math.sqrt(2 / bins) * np.stack([np.cos(angles), -np.sin(angles)])
    if bins % 2 == 0:
        basis[:, -1] /= 2  # This bin is its own mirror image, so `to_spectra` counts it twice.
    return basis


@kernel
def to_spectra(rows: Floats, basis: Floats) -> Floats:
    """Each row's spectrum. Its even part gives the real parts and its odd part the imaginary, in half the work."""
    count, bins = rows.shape
    halves = np.empty((2, count, bins // 2 + 1), np.float32)
    for row in range(count):
        halves[0, row, 0], halves[1, row, 0] = rows[row, 0], 0
        for k in range(1, bins // 2 + 1):
            mirrored = rows[row, np.uint64(bins - k)]
            halves[0, row, k], halves[1, row, k] = rows[row, k] + mirrored, rows[row, k] - mirrored
    spectra = np.empty((count, 2 * HARMONICS), np.float32)
    for part in range(2):
        multiply(halves[part], basis[part], spectra[:, part * HARMONICS :], -np.inf)
    return spectra


@kernel
def standard_rows(panel: Panel, places: Reals) -> tuple[Floats, Reals]:
    """The rows that are not zapped, each with mean 0 and unit sum of squares, and their places."""
    count, bins = panel.shape
    group = -(-count // MAX_ROWS)
    rows, kept = np.zeros((-(-count // group), bins), np.float32), np.zeros(-(-count // group))
    live = 0
    for first in range(0, count, group):
        members = 0
        for row in range(first, min(first + group, count)):
            # Measured from its first bin, a constant row is exactly zero whatever its offset.
            origin, total, squares = np.float64(panel[row, 0]), 0.0, 0.0
            for k in range(bins):
                value = panel[row, k] - origin
                total += value
                squares += value * value
            squares -= total * total / bins
            if 0 < squares < np.inf:
                level, scale = origin + total / bins, 1 / math.sqrt(squares * group)
                for k in range(bins):
                    rows[live, k] += np.float32((panel[row, k] - level) * scale)
                kept[live] += places[row]
                members += 1
        if members:
            kept[live] /= members
            live += 1
    return rows[:live], kept[:live]


@kernel
def power_of(spectrum: Floats, h: int) -> float:
    return spectrum[h] * spectrum[h] + spectrum[HARMONICS + h] * spectrum[HARMONICS + h]


@kernel
def inner(first: Floats, second: Floats, weights: Floats) -> float:
    """Σ weight · Re(first · conj(second)) over the harmonics."""
    total = np.float32(0)
    for h in range(HARMONICS):
        total += weights[h] * (first[h] * second[h] + first[HARMONICS + h] * second[HARMONICS + h])
    return np.float64(total)


@kernel
def mean_and_weights(rows: Floats, count: int) -> tuple[Floats, Floats]:
    """The rows' mean spectrum, and for each of `count` harmonics the inverse of the rows' variance about it.

    The scatter between rows is the one measure of noise that every format keeps. It takes in red noise
    and interference, so harmonics that these spoil count for little.
    """
    mean, scatter = np.zeros(2 * HARMONICS, np.float32), np.zeros(2 * HARMONICS, np.float32)
    share = np.float32(1 / len(rows))
    for row in range(len(rows)):
        for j in range(2 * HARMONICS):
            mean[j] += share * rows[row, j]
    for row in range(len(rows)):
        for j in range(2 * HARMONICS):
            scatter[j] += (rows[row, j] - mean[j]) * (rows[row, j] - mean[j])
    for h in range(HARMONICS):
        scatter[h] = (scatter[h] + scatter[HARMONICS + h]) / np.float32(2 * max(len(rows) - 1, 1))

    # Few rows give a poor variance, so each harmonic borrows some rows' worth from its neighbours.
    own = len(rows) / (len(rows) + 12)
    reach = 1 if len(rows) > 7 else 4
    weights = np.zeros(HARMONICS, np.float32)
    for h in range(count):
        low, high = max(h - reach, 0), min(h + reach + 1, count)
        nearby = 0.0
        for neighbour in range(low, high):
            nearby += scatter[neighbour]
        weights[h] = 1 / (own * scatter[h] + (1 - own) * nearby / (high - low) + NOISE_FLOOR)
    return mean, weights


@kernel
def level_rows(rows: Floats, weights: Floats) -> float:
    """Scale the rows to equal weighted power, in place. Returns the spread of the logarithms of that power.

    A row that broad interference has swamped is thus not scaled down in the harmonics that are clean.
    """
    total = squares = 0.0
    for row in range(len(rows)):
        power = inner(rows[row], rows[row], weights) + 1e-20
        scale = np.float32(1 / math.sqrt(power))
        for j in range(2 * HARMONICS):
            rows[row, j] *= scale
        total += math.log(power) / len(rows)
        squares += math.log(power) ** 2 / len(rows)
    return math.sqrt(max(squares - total * total, 0.0))


@kernel
def delay_spectrum(turns: float, spectrum: Floats) -> None:
    """Fill in the spectrum of a spike at this phase."""
    step = complex(math.cos(2 * math.pi * turns), -math.sin(2 * math.pi * turns))
    # Four interleaved recurrences, since one would wait on each product in turn.
    a, b = step, step * step
    c, d = b * step, b * b
    stride = d
    for h in range(0, HARMONICS, 4):
        spectrum[h], spectrum[HARMONICS + h] = a.real, a.imag
        spectrum[h + 1], spectrum[HARMONICS + h + 1] = b.real, b.imag
        spectrum[h + 2], spectrum[HARMONICS + h + 2] = c.real, c.imag
        spectrum[h + 3], spectrum[HARMONICS + h + 3] = d.real, d.imag
        a, b, c, d = a * stride, b * stride, c * stride, d * stride


@kernel
def add_product(total: Floats, first: Floats, second: Floats, sign: float) -> None:
    """Add first · second to `total`, or first · conj(second) if `sign` is −1."""
    for h in range(HARMONICS):
        real, imaginary = second[h], np.float32(sign) * second[HARMONICS + h]
        total[h] += first[h] * real - first[HARMONICS + h] * imaginary
        total[HARMONICS + h] += first[h] * imaginary + first[HARMONICS + h] * real
