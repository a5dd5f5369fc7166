"""Panels as harmonics of the period.

A spectrum is `HARMONICS` real parts followed by as many imaginary ones, with zeros for the harmonics that
a fold has too few bins to hold. The fixed length lets every loop vectorise. In this form a turn in phase
is exact, and each harmonic can be weighed by its own noise.
"""

import math
from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from psrvote.arrays import Floats, Reals, aligned_zeros
from psrvote.candidate import Panel
from psrvote.kernels.compiled import kernel
from psrvote.kernels.products import multiply
from psrvote.kernels.room import padded_rows, padded_zeros, spacious
from psrvote.kernels.vectors import (
    WIDTH,
    largest,
    load,
    load_reversed,
    load_some,
    maximum,
    on_stack,
    spread,
    store,
    total,
)

HARMONICS = 64
"""Enough for a pulse of 1 % of the period."""

MIN_ROWS = 3
"""A panel with fewer live rows says nothing of persistence or of noise."""

NOISE_FLOOR = 1e-9
"""The least noise power in a harmonic of a row of unit power, for folds that have no noise at all."""

spare_spectrum = on_stack(2 * HARMONICS)
"""Zeros, for a kernel's own use."""

# Taylor coefficients, highest first.
_COSINE = np.array([(-1) ** n / math.factorial(2 * n) for n in range(6, -1, -1)], np.float32)
_SINE = np.array([(-1) ** n / math.factorial(2 * n + 1) for n in range(6, -1, -1)], np.float32)


@register_jitable
def harmonics_in(bins: int) -> int:
    """How many harmonics are used. The Nyquist one is not: it has no phase, and holds only artefacts of sampling."""
    return min((bins - 1) // 2, HARMONICS)


def fourier_basis(bins: int) -> Floats:
    """The real and the imaginary harmonics of a spike in each bin of the first half turn, with bin 0 last."""
    count, half = harmonics_in(bins), bins // 2 + 1
    basis = aligned_zeros(2 * half * HARMONICS, np.float32).reshape(2, half, HARMONICS)
    angles = 2 * np.pi / bins * np.outer(np.arange(1, half + 1) % half, np.arange(1, count + 1))
    basis[:, :, :count] = math.sqrt(2 / bins) * np.stack([np.cos(angles), -np.sin(angles)])
    if bins % 2 == 0:
        basis[:, -2] /= 2  # This bin is its own mirror image, so `_to_spectra` counts it twice.
    return basis


class PanelSpectra(NamedTuple):
    """The spectra of a panel's live rows, each of unit power."""

    panel: Panel
    spectra: Floats

    places: Reals
    """The number of each row in the panel, or the mean of those that were added up in it."""


@kernel
def spectra_of(panel: Panel, most: int, basis: Floats) -> PanelSpectra:
    """The panel's spectra, with neighbouring rows added up until no more than `most` are left."""
    rows, places = standard_rows(panel, most)
    return PanelSpectra(panel, _to_spectra(rows, basis), places)


@kernel
def _to_spectra(rows: Floats, basis: Floats) -> Floats:
    """Each row's spectrum. Its even part gives the real parts and its odd part the imaginary, in half the work."""
    count, bins = rows.shape
    half = bins // 2 + 1
    even, odd = padded_rows(count, half), padded_rows(count, half)
    for row in range(count):
        for k in range(1, half, WIDTH):
            ahead, behind = load_some(rows, (row, k), half - k, 0), load_reversed(rows, (row, bins - k), half - k)
            store(even, (row, k - 1), ahead + behind)
            store(odd, (row, k - 1), ahead - behind)
        even[row, half - 1], odd[row, half - 1] = rows[row, 0], 0
    spectra = padded_rows(count, 2 * HARMONICS)
    multiply(even[:, :half], basis[0], spectra[:, :HARMONICS], -np.inf)
    multiply(odd[:, :half], basis[1], spectra[:, HARMONICS:], -np.inf)
    return spectra


@kernel
def standard_rows(panel: Panel, most: int) -> tuple[Floats, Reals]:
    """The rows that are not zapped, each with mean 0 and unit sum of squares, and their places.

    Neighbouring rows are added up until no more than `most` are left.
    """
    count, bins = panel.shape
    group = -(-count // most)
    size = -(-count // group)
    rows, kept, live = spacious((size, bins)), np.zeros(size), 0
    for first in range(0, count, group):
        members = 0
        for row in range(first, min(first + group, count)):
            # Measured from its first bin, a constant row is exactly zero whatever its offset.
            origin, highest = panel[row, 0], spread(0)
            for k in range(0, bins, WIDTH):
                values = load_some(panel, (row, k), bins - k, origin)
                highest = maximum(maximum(highest, values), values * -1)
            unit, sums, squares = np.float32(1) / largest(highest), spread(0), spread(0)
            for k in range(0, bins, WIDTH):
                values = load_some(panel, (row, k), bins - k, origin) * unit
                sums, squares = sums + values, squares + values * values
            mean = total(sums) / np.float32(bins)
            power = total(squares) - mean * total(sums)
            if 0 < power < np.inf:
                scale = np.float32(1) / np.sqrt(power * np.float32(group))
                for k in range(0, bins, WIDTH):
                    values = (load_some(panel, (row, k), bins - k, origin) * unit - mean) * scale
                    earlier_members = load_some(rows, (live, k), bins - k if members else 0, 0)
                    store(rows, (live, k), values + earlier_members)
                kept[live] += row
                members += 1
        if members:
            kept[live] /= members
            live += 1
    return rows[:live], kept[:live]


@kernel
def power_of(spectrum: Floats, h: int) -> float:
    """The power in harmonic h + 1."""
    return spectrum[h] * spectrum[h] + spectrum[HARMONICS + h] * spectrum[HARMONICS + h]


@kernel
def inner(first: Floats, second: Floats, weights: Floats) -> float:
    """Σ weight · Re(first · conj(second)) over the harmonics."""
    sums = spread(0)
    for h in range(0, HARMONICS, WIDTH):
        imaginary = load(first, (HARMONICS + h,)) * load(second, (HARMONICS + h,))
        sums += load(weights, (h,)) * (load(first, (h,)) * load(second, (h,)) + imaginary)
    return np.float64(total(sums))


@kernel
def mean_and_weights(rows: Floats, count: int) -> tuple[Floats, Floats]:
    """The rows' mean spectrum, and for each of `count` harmonics the inverse of the rows' variance about it.

    The scatter between rows is the one measure of noise that every format keeps. It takes in red noise
    and interference, so harmonics that these spoil count for little.
    """
    both, scatter = padded_zeros(1, 3 * HARMONICS)[0], spare_spectrum()
    mean, weights = both[: 2 * HARMONICS], both[2 * HARMONICS :]
    for h in range(0, count, WIDTH):
        real = imaginary = real_squares = imaginary_squares = spread(0)
        for row in range(len(rows)):
            real, imaginary = real + load(rows, (row, h)), imaginary + load(rows, (row, HARMONICS + h))
        real, imaginary = real * (1 / len(rows)), imaginary * (1 / len(rows))
        for row in range(len(rows)):
            x, y = load(rows, (row, h)) - real, load(rows, (row, HARMONICS + h)) - imaginary
            real_squares, imaginary_squares = real_squares + x * x, imaginary_squares + y * y
        store(mean, (h,), real)
        store(mean, (HARMONICS + h,), imaginary)
        store(scatter, (h,), real_squares + imaginary_squares)

    # Few rows give a poor variance, so each harmonic borrows some rows' worth from its neighbours.
    own = np.float32(len(rows) / (len(rows) + 12))
    reach = 1 if len(rows) > 7 else 4
    variances, held = spare_spectrum(), spare_spectrum()
    for h in range(count):
        variances[reach + h] = scatter[h] / np.float32(2 * max(len(rows) - 1, 1))
        held[reach + h] = 1
    for h in range(0, HARMONICS, WIDTH):
        nearby = neighbours = spread(0)
        for neighbour in range(h, h + 2 * reach + 1):
            nearby, neighbours = nearby + load(variances, (neighbour,)), neighbours + load(held, (neighbour,))
        blended = load(variances, (reach + h,)) * own + nearby / maximum(neighbours, 1) * (1 - own)
        store(weights, (h,), load(held, (reach + h,)) / (blended + NOISE_FLOOR))
    return mean, weights


@kernel
def level_rows(rows: Floats, weights: Floats) -> float:
    """Scale the rows to equal weighted power, in place. Returns the spread of the logarithms of that power.

    A row that broad interference has swamped is thus not scaled down in the harmonics that are clean.
    """
    mean = squares = 0.0
    for row in range(len(rows)):
        power = inner(rows[row], rows[row], weights) + 1e-20
        scale = np.float32(1 / math.sqrt(power))
        for j in range(2 * HARMONICS):
            rows[row, j] *= scale
        mean += math.log(power) / len(rows)
        squares += math.log(power) ** 2 / len(rows)
    return math.sqrt(max(squares - mean * mean, 0.0))


@kernel
def delay_spectrum(turns: float, spectrum: Floats) -> None:
    """Fill in the spectrum of a spike at this phase."""
    fraction = np.float32(turns - np.rint(turns))
    for h in range(HARMONICS):
        # The series of half the angle, which vectorise where the library's sine would not.
        phase = fraction * np.float32(h + 1)
        half = np.float32(math.pi) * (phase - np.rint(phase))
        sine = cosine = np.float32(0)
        for term in range(len(_SINE)):
            sine, cosine = sine * half * half + _SINE[term], cosine * half * half + _COSINE[term]
        sine *= half
        spectrum[h], spectrum[HARMONICS + h] = cosine * cosine - sine * sine, np.float32(-2) * sine * cosine


@kernel
def add_product(sums: Floats, first: Floats, second: Floats, sign: float) -> None:
    """Add first · second to `sums`, or first · conj(second) if `sign` is −1."""
    for h in range(0, HARMONICS, WIDTH):
        re, im = (h,), (HARMONICS + h,)
        real, imaginary = load(second, re), load(second, im) * sign
        store(sums, re, load(sums, re) + load(first, re) * real - load(first, im) * imaginary)
        store(sums, im, load(sums, im) + load(first, re) * imaginary + load(first, im) * real)
