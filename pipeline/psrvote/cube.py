"""A fold that is resolved in time and in frequency at once, and its sums along either."""

import math
from dataclasses import dataclass

import numpy as np

from psrvote.arrays import Floats, Integers, Reals
from psrvote.errors import BadCandidate
from psrvote.kernels.compiled import kernel
from psrvote.kernels.room import padded_zeros, spacious
from psrvote.kernels.vectors import WIDTH, load, load_some, load_turned, spread, store, total

NOT_NUMBERS = "corrupt: the folded data are not numbers, or are far too large"

CubeFields = tuple[Floats, Floats, Reals, Reals, Floats, Floats, Reals]

Filling = tuple[Floats, Floats, Floats, Floats]
"""A cube that is being filled: its profiles, their variances, and both panels with rows of whole vectors."""


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Cube:
    """A profile for each cell, which is one sub-band of one sub-integration."""

    profiles: Floats
    """Sub-integrations × sub-bands × phase bins, aligned and dedispersed. Each has an offset of its own."""

    variances: Floats
    """Of each profile. It is 0 for one that is zapped or was not numbers."""

    subint_lags: Reals
    """The turns by which each sub-integration is still late, where a format moves them by whole bins."""

    subband_lags: Reals

    subints: Floats
    """The plain sum over the band, as `subbands` is over time."""

    subbands: Floats

    profile: Reals
    """The sum of everything, with its baseline."""

    def __repr__(self) -> str:
        return f"Cube(shape={self.profiles.shape})"

    @classmethod
    def aligned(cls, stored: Floats | Reals, subint_shifts: Reals, subband_shifts: Reals) -> "Cube":
        """The cube `stored[i, s, k + subband_shifts[s] - subint_shifts[i]]`, with each shift rounded to whole bins.

        A profile that is not numbers counts for nothing.
        """
        fields, is_sound = align(stored, subint_shifts, subband_shifts)
        if not is_sound:
            raise BadCandidate(NOT_NUMBERS)
        return cls(*fields)


@kernel
def whole_bins(shift: float, bins: int) -> int:
    """Round as PRESTO does, into 0…bins − 1 whatever a damaged header gives."""
    return math.floor(shift + 0.5) % bins if abs(shift) < 1e15 else 0


@kernel
def turned_sum(profiles: Floats, weights: Floats, turns: Reals, axis: int) -> Floats:
    """The weighted sum along an axis, with each step along it moved earlier by the bin nearest to its `turns`.

    Whole bins leave the noise as it was, and cost a pulse two bins wide 3 % of its S/N.
    """
    bins, rows = profiles.shape[2], profiles.shape[1 - axis]
    shifts, panel = np.empty(len(turns), np.int64), spacious((rows, bins))
    for step in range(len(turns)):
        shifts[step] = whole_bins(turns[step] * bins, bins)
    for row in range(rows):
        for k in range(0, bins, WIDTH):
            sums = spread(0)
            for step in range(len(turns)):
                part, band = (row, step) if axis else (step, row)
                sums += load_turned(profiles, (part, band, k), shifts[step]) * weights[part, band]
            store(panel, (row, k), sums)
    return panel


@kernel
def turned_rows(panel: Floats, turns: Reals) -> Floats:
    """Each row moved earlier by the bin nearest to its `turns`."""
    rows, bins = panel.shape
    turned = spacious((rows, bins))
    for row in range(rows):
        shift = whole_bins(turns[row] * bins, bins)
        for k in range(0, bins, WIDTH):
            store(turned, (row, k), load_turned(panel, (row, k), shift))
    return turned


@kernel
def align(stored: Floats | Reals, subint_shifts: Reals, subband_shifts: Reals) -> tuple[CubeFields, bool]:
    """The fields of `Cube.aligned`, and whether any profile is numbers."""
    parts, bands, bins = stored.shape
    filling, rows, shifts = start_filling(parts, bands, bins), padded_zeros(bands, bins), np.empty(bands, np.int64)
    leads, subint_lags = _rounded(subint_shifts, bins, -1)
    delays, subband_lags = _rounded(subband_shifts, bins, 1)
    baselines, baseline, sound = np.empty(bands), 0.0, 0
    for part in range(parts):
        for band in range(bands):
            shifts[band] = delays[band] - leads[part] + (bins if delays[band] < leads[part] else 0)
            baselines[band] = origin = stored[part, band, 0]
            for k in range(0, bins, WIDTH):
                store(rows, (band, k), load_some(stored, (part, band, k), bins - k, origin))
        its_baseline, its_sound = fill_subint(filling, part, rows, baselines, shifts)
        baseline, sound = baseline + its_baseline, sound + its_sound
    return filled(filling, subint_lags, subband_lags, baseline), sound > 0


@kernel
def start_filling(parts: int, bands: int, bins: int) -> Filling:
    profiles = spacious((parts, bands, bins))
    return profiles, spacious((parts, bands)), padded_zeros(parts, bins), padded_zeros(bands, bins)


@kernel
def fill_subint(filling: Filling, part: int, rows: Floats, baselines: Reals, shifts: Integers) -> tuple[float, int]:
    """Put in the next sub-integration, with each of its `rows` moved earlier by its shift, from 0 to bins − 1.

    The rows are padded with zeros. A baseline can be thousands of times the pulse, so they have lost theirs before
    any precision. Those that are not numbers are cleared. Returns the sum of the others' baselines, and their count.
    """
    variances, (_, bands, bins) = filling[1], filling[0].shape
    baseline, sound = 0.0, 0
    for band in range(bands):
        sums = squares = spread(0)
        for k in range(0, bins, WIDTH):
            values = load(rows, (band, k))
            sums, squares = sums + values, squares + values * values
        summed = total(sums)
        variances[part, band] = (total(squares) - summed * summed / np.float32(bins)) / np.float32(bins)
    for band in range(bands):
        if math.isfinite(variances[part, band]):
            variances[part, band] = max(variances[part, band], np.float32(0))
            baseline, sound = baseline + baselines[band], sound + 1
        else:
            variances[part, band] = 0
            for k in range(0, bins, WIDTH):
                store(rows, (band, k), spread(0))
    _place_subint(filling, part, rows[:, :bins], shifts)
    return baseline, sound


@kernel
def _place_subint(filling: Filling, part: int, rows: Floats, shifts: Integers) -> None:
    """Write the moved rows, and add them to the panels. Up to a vector of the next sub-integration is overwritten."""
    profiles, _, subints, subbands = filling
    _, bands, bins = profiles.shape
    together = rows_together(bins)
    for first in range(0, bands, together):
        # Going backwards, what a row writes past its end is overwritten later.
        for k in range((bins - 1) // WIDTH * WIDTH, -1, -WIDTH):
            sums = load(subints, (part, k))
            for band in range(first, min(first + together, bands)):
                values = load_turned(rows, (band, k), shifts[np.uint64(band)])
                store(profiles, (part, band, k), values)
                store(subbands, (band, k), load(subbands, (band, k)) + values)
                sums += values
            store(subints, (part, k), sums)


@kernel
def rows_together(bins: int) -> int:
    """How many rows to go along side by side. A loop along one short row is mostly overhead; many miss the cache."""
    return max(4096 // bins, 4)


@kernel
def filled(filling: Filling, subint_lags: Reals, subband_lags: Reals, baseline: float) -> CubeFields:
    profiles, variances, subints, subbands = filling
    parts, _, bins = profiles.shape
    profile = np.empty(bins)
    for k in range(bins):
        profile[k] = baseline
    for part in range(parts):
        for k in range(bins):
            profile[k] += subints[part, k]
    return profiles, variances, subint_lags, subband_lags, _unpadded(subints, bins), _unpadded(subbands, bins), profile


@kernel
def _unpadded(padded: Floats, bins: int) -> Floats:
    if padded.shape[1] == bins:
        return padded
    panel = spacious((len(padded), bins))
    for row in range(len(padded)):
        for k in range(0, bins, WIDTH):
            store(panel, (row, k), load(padded, (row, k)))
    return panel


@kernel
def _rounded(shifts: Reals, bins: int, sign: int) -> tuple[Integers, Reals]:
    """The shifts in whole bins, and the turns that these leave over."""
    whole, lags = np.empty(len(shifts), np.int64), np.empty(len(shifts))
    for row in range(len(shifts)):
        shift = shifts[row]
        whole[row] = whole_bins(shift, bins)
        lags[row] = sign * (shift - np.floor(shift + 0.5)) / bins if math.isfinite(shift) else 0.0
    return whole, lags


@kernel
def weighted_sums(profiles: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The time–phase and the frequency–phase panel."""
    parts, bands, bins = profiles.shape
    subints, padded = spacious((parts, bins)), padded_zeros(bands, bins)
    for part in range(parts):
        for k in range(0, bins, WIDTH):
            sums = spread(0)
            for band in range(bands):
                values = load_some(profiles, (part, band, k), bins - k, 0) * weights[part, band]
                sums += values
                store(padded, (band, k), load(padded, (band, k)) + values)
            store(subints, (part, k), sums)
    return subints, _unpadded(padded, bins)
