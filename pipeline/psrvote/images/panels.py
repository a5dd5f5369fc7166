"""A candidate's two panels as small grey images, for the residual nets and for people."""

import math

import numpy as np
from numpy.typing import NDArray

from psrvote.arrays import Flags, Reals, as_floats
from psrvote.candidate import Candidate, Panel
from psrvote.kernels.compiled import kernel
from psrvote.scores import examining

Images = NDArray[np.uint8]

PANELS = ("time", "frequency")
SIDE = 48
PANEL_SHAPE = (len(PANELS), SIDE, SIDE)
VERSION = 1
"""Raised whenever the images change, so that nets refuse images that they were not trained on."""

PULSE_COLUMN = SIDE // 2
GREY_ZERO = 96
"""The grey of a row's mean, and so of a zapped row."""

GREY_PER_SIGMA = 32
"""Black is 3 standard deviations below a row's mean and white is 5 above it."""


def panel_images(candidate: Candidate, refine: bool = True) -> Images:
    """The refined candidate's time–phase and frequency–phase image, as uint8[2, 48, 48].

    Row 0 is the earliest time or the lowest frequency. One turn of phase runs across, rotated so that
    the pulse lies in `PULSE_COLUMN`. No row's gain or offset changes them.
    """
    if refine:
        candidate = examining.refine(candidate)
    return images_of(candidate.subints, candidate.subbands)


def images_of(subints: Panel, subbands: Panel) -> Images:
    images = np.empty(PANEL_SHAPE, np.uint8)
    _draw_both(as_floats(subints), as_floats(subbands), images)
    return images


def has_structure(images: Images) -> Flags:
    """Which of `images[..., 48, 48]` have rows that differ. A panel of one row has nothing to compare."""
    differ = np.array((images[..., SIDE // 2, :] != images[..., 0, :]).any(axis=-1))
    # Two rows settle nearly all images, and a GPU would be kept waiting while the rest were compared.
    rest = images[~differ]
    differ[~differ] = (rest != rest[:, :1]).any(axis=(1, 2))
    return differ


@kernel
def _draw_both(time_panel: Panel, band_panel: Panel, images: Images) -> None:
    sums = _running_sums(time_panel), _running_sums(band_panel)
    edges = _column_edges(*sums)
    for index in range(len(sums)):
        _draw(sums[index], edges, images[index])


@kernel
def _running_sums(panel: Panel) -> Panel:
    """Sums along each row, brought to mean 0 and variance 1 so that no row can outshine the others.

    A whole turn sums to 0, so the sum over any range of phase, wrapped or not, is one difference.
    """
    rows, bins = panel.shape
    sums = np.zeros((rows, bins + 1), np.float32)
    for row in range(rows):
        first = np.float64(panel[row, 0])
        total = squares = 0.0
        for k in range(bins):
            total += panel[row, k] - first
            squares += (panel[row, k] - first) * (panel[row, k] - first)
        variance = (squares - total * total / bins) / bins
        if 0 < variance < math.inf:
            mean, gain, running = first + total / bins, 1 / math.sqrt(variance), 0.0
            for k in range(1, bins):
                running += panel[row, k - 1] - mean
                sums[row, k] = running * gain
    return sums


@kernel
def _column_edges(subints: Panel, subbands: Panel) -> Reals:
    """Where the images' columns meet, in bins, with the best boxcar on the profile in the middle."""
    bins = subints.shape[1] - 1
    profile = np.zeros(2 * bins)
    for sums in (subints, subbands):
        weight = 1 / math.sqrt(len(sums))
        for row in range(len(sums)):
            for k in range(bins):
                profile[k] += weight * sums[row, k]
    for k in range(bins):
        profile[bins + k] = profile[k]

    best, centre, pulse_width, width = 0.0, 0.0, bins, 1
    while width <= bins // 2:
        per_sigma = 1 / math.sqrt(width * (1 - width / bins))
        for k in range(bins):
            strength = (profile[k + width] - profile[k]) * per_sigma
            if strength > best:
                best, centre, pulse_width = strength, k + width / 2, width
        width += (width + 1) // 2

    edges = np.empty(SIDE + 1)
    for column in range(SIDE + 1):
        edges[column] = centre + (column - PULSE_COLUMN - 0.5) * bins / SIDE
    # A pulse narrower than a column gets that column to itself, or its neighbours' noise would drown it.
    if pulse_width < bins / SIDE:
        edges[PULSE_COLUMN], edges[PULSE_COLUMN + 1] = centre - pulse_width / 2, centre + pulse_width / 2
    return edges


@kernel
def _draw(sums: Panel, edges: Reals, image: Images) -> None:
    """Fill in one image. Every bin and row counts towards the pixels that it overlaps, so none is skipped."""
    rows, bins = len(sums), sums.shape[1] - 1
    at_edges = np.empty((rows, SIDE + 1), np.float32)
    for column in range(SIDE + 1):
        whole = math.floor(edges[column])
        k, part = np.uint64(whole % bins), np.float32(edges[column] - whole)
        for row in range(rows):
            at_edges[row, column] = sums[row, k] + part * (sums[row, k + np.uint64(1)] - sums[row, k])
    per_sigma = np.empty(SIDE, np.float32)
    for column in range(SIDE):
        per_sigma[column] = 1 / math.sqrt(edges[column + 1] - edges[column])

    line = np.empty(SIDE, np.float32)
    for y in range(SIDE):
        for column in range(SIDE):
            line[column] = 0
        for row in range(y * rows // SIDE, ((y + 1) * rows + SIDE - 1) // SIDE):
            overlap = np.float32(min((y + 1) * rows, (row + 1) * SIDE) - max(y * rows, row * SIDE))
            for column in range(SIDE):
                line[column] += overlap * (at_edges[row, column + 1] - at_edges[row, column])
        squares = np.float32(0)
        for column in range(SIDE):
            line[column] *= per_sigma[column]
            squares += line[column] * line[column]
        gain = np.float32(GREY_PER_SIGMA * math.sqrt(SIDE / squares) if squares > 1e-6 else 0)
        for column in range(SIDE):
            grey = int(np.float32(GREY_ZERO + 0.5) + gain * line[column])
            image[y, column] = min(max(grey, 0), 255)
