"""From a cube of sub-integrations × sub-bands × phase bins to the two panels."""

import math

import numpy as np
from numpy.typing import NDArray

from psrvote.arrays import Reals
from psrvote.candidate import Panel
from psrvote.compiled import kernel
from psrvote.errors import BadCandidate

MAX_VALUE = 1e30
"""Leaves room to add up a panel in single precision."""


@kernel
def whole_bins(shift: float, bins: int) -> int:
    """Round as PRESTO does, into 0…bins − 1 whatever a damaged header gives."""
    return math.floor(shift + 0.5) % bins if abs(shift) < 1e15 else 0


@kernel
def align(cube: NDArray[np.floating], part_shifts: Reals, band_shifts: Reals) -> tuple[Reals, Reals, Reals]:
    """Sub-integrations, sub-bands and profile of `cube[i, s, k + band_shifts[s] - part_shifts[i]]`.

    Each shift is rounded to whole bins. The sums are in double precision, since a baseline can be
    thousands of times the pulse.
    """
    parts, bands, bins = cube.shape
    subints, subbands, profile = np.zeros((parts, bins)), np.zeros((bands, bins)), np.zeros(bins)
    lags = np.empty(bands, np.int64)
    for band in range(bands):
        lags[band] = whole_bins(band_shifts[band], bins)
    for part in range(parts):
        lead = whole_bins(part_shifts[part], bins)
        for band in range(bands):
            shift = lags[band] - lead + (bins if lags[band] < lead else 0)
            # Two runs with unsigned indices, which vectorise where an index that wraps would not.
            for k in range(bins - shift):
                value = cube[part, band, np.uint64(k + shift)]
                subints[part, k] += value
                subbands[band, k] += value
            for k in range(shift):
                value, wrapped = cube[part, band, k], np.uint64(k + bins - shift)
                subints[part, wrapped] += value
                subbands[band, wrapped] += value
        for k in range(bins):
            profile[k] += subints[part, k]
    return subints, subbands, profile


@kernel
def aligned_panels(cube: Reals, part_shifts: Reals, band_shifts: Reals) -> tuple[Panel, Panel, Reals]:
    """`align`, with the panels as a candidate holds them."""
    subints, subbands, profile = align(cube, part_shifts, band_shifts)
    return _without_baselines(subints), _without_baselines(subbands), profile


@kernel
def _without_baselines(rows: Reals) -> Panel:
    """Each row less its first bin, which single precision can hold, and in which a zapped row stays flat."""
    panel = np.empty(rows.shape, np.float32)
    for row in range(rows.shape[0]):
        for k in range(rows.shape[1]):
            panel[row, k] = rows[row, k] - rows[row, 0]
    return panel


@kernel
def band_centres(first_mhz: float, step_mhz: float, bands: int) -> Reals:
    centres = np.empty(bands)
    for band in range(bands):
        centres[band] = first_mhz + band * step_mhz
    return centres


def check_values(subints: Panel, subbands: Panel, profile: Reals) -> None:
    if not _in_range(subints, subbands, profile):
        raise BadCandidate(f"corrupt: the folded data have values that are not numbers or exceed {MAX_VALUE:g}")


@kernel
def _in_range(subints: Panel, subbands: Panel, profile: Reals) -> bool:
    sound = True
    for panel in (subints, subbands):
        for row in range(panel.shape[0]):
            for k in range(panel.shape[1]):
                sound &= abs(panel[row, k]) < np.float32(MAX_VALUE)
    for value in profile:
        sound &= abs(value) < MAX_VALUE
    return sound
