"""A fold that is resolved in time and in frequency at once, and its sums along either."""

import math
from dataclasses import dataclass

import numpy as np

from psrvote.arrays import Floats, Integers, Reals
from psrvote.errors import BadCandidate
from psrvote.kernels.compiled import kernel
from psrvote.kernels.vectors import WIDTH, load, load_some, load_turned, spread, store, total

_NOT_NUMBERS = "corrupt: the folded data are not numbers, or are far too large"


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
    def aligned(
        cls, stored: Floats | Reals, subint_shifts: Reals, subband_shifts: Reals, owed: Reals | float = 0.0
    ) -> "Cube":
        """The cube `stored[i, s, k + subband_shifts[s] - subint_shifts[i]]`, with each shift rounded to whole bins.

        A profile that is not numbers counts for nothing. `owed` are the bins that `subint_shifts` fall short by.
        """
        arrays, sound = _align(stored, subint_shifts, subband_shifts)
        if not sound:
            raise BadCandidate(_NOT_NUMBERS)
        arrays[2][:] -= owed / stored.shape[2]
        return cls(*arrays)

    @classmethod
    def of(cls, profiles: Floats, variances: Floats, subband_lags: Reals) -> "Cube":
        """The cube of profiles that are aligned already. Those whose variance is not a number are cleared."""
        if not _clear_unsound(profiles, variances):
            raise BadCandidate(_NOT_NUMBERS)
        return cls(profiles, variances, np.zeros(len(profiles)), subband_lags, *_sums(profiles, 0.0))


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
    shifts, panel = np.empty(len(turns), np.int64), spacious(rows * bins)
    for step in range(len(turns)):
        shifts[step] = whole_bins(turns[step] * bins, bins)
    for row in range(rows):
        for k in range(0, bins, WIDTH):
            sums = spread(0)
            for step in range(len(turns)):
                part, band = (row, step) if axis else (step, row)
                sums += load_turned(profiles, (part, band, k), shifts[step]) * weights[part, band]
            store(panel, (row * bins + k,), sums)
    return panel[: rows * bins].reshape(rows, bins)


@kernel
def turned_rows(panel: Floats, turns: Reals) -> Floats:
    """Each row moved earlier by the bin nearest to its `turns`."""
    rows, bins = panel.shape
    turned = spacious(panel.size)
    for row in range(rows):
        shift = whole_bins(turns[row] * bins, bins)
        for k in range(0, bins, WIDTH):
            store(turned, (row * bins + k,), load_turned(panel, (row, k), shift))
    return turned[: panel.size].reshape(rows, bins)


@kernel
def spacious(count: int) -> Floats:
    """Room for rows that are written a vector at a time. What one writes past its end, the next overwrites.

    It starts on a cache line, since a vector that straddles two takes twice as long.
    """
    room = np.empty(count + 2 * WIDTH, np.float32)
    first = -np.int64(room.ctypes.data) // 4 % WIDTH
    return room[first : first + count + WIDTH]


@kernel
def padded_rows(rows: int, columns: int) -> Floats:
    """Room for rows that each start on a cache line, and are a whole number of vectors long."""
    columns = -(-columns // WIDTH) * WIDTH
    return spacious(rows * columns)[: rows * columns].reshape(rows, columns)


@kernel
def cleared(rows: Floats) -> Floats:
    """What `padded_rows` gave, filled with zeros."""
    for row in range(len(rows)):
        for k in range(0, rows.shape[1], WIDTH):
            store(rows, (row, k), spread(0))
    return rows


@kernel
def _align(
    stored: Floats | Reals, subint_shifts: Reals, subband_shifts: Reals
) -> tuple[tuple[Floats, Floats, Reals, Reals, Floats, Floats, Reals], bool]:
    """The fields of `Cube.aligned`, and whether any profile is numbers."""
    parts, bands, bins = stored.shape
    profiles, variances = spacious(stored.size), np.empty((parts, bands), np.float32)
    leads, subint_lags = _rounded(subint_shifts, bins, -1)
    delays, subband_lags = _rounded(subband_shifts, bins, 1)
    baseline, sound = 0.0, False
    for part in range(parts):
        for band in range(bands):
            shift = delays[band] - leads[part] + (bins if delays[band] < leads[part] else 0)
            # A baseline can be thousands of times the pulse, so it goes before any precision does.
            at, origin = (part * bands + band) * bins, stored[part, band, 0]
            sums = squares = spread(0)
            for first, last, lead in ((shift, bins, shift), (0, shift, shift - bins)):
                for k in range(first, last, WIDTH):
                    values = load_some(stored, (part, band, k), last - k, origin)
                    store(profiles, (at + k - lead,), values)
                    sums, squares = sums + values, squares + values * values
            variance = variance_of(total(sums), total(squares), bins)
            if math.isfinite(variance):
                variances[part, band], baseline, sound = max(variance, np.float32(0)), baseline + origin, True
            else:
                variances[part, band] = 0
                for k in range(0, bins, WIDTH):
                    store(profiles, (at + k,), spread(0))
    cube = profiles[: stored.size].reshape(parts, bands, bins)
    subints, subbands, profile = _sums(cube, baseline)
    return (cube, variances, subint_lags, subband_lags, subints, subbands, profile), sound


@kernel
def variance_of(sums: np.float32, squares: np.float32, bins: int) -> np.float32:
    return (squares - sums * sums / np.float32(bins)) / np.float32(bins)


@kernel
def _clear_unsound(profiles: Floats, variances: Floats) -> bool:
    """Clear the profiles whose variance is not a number, and return whether any other is left."""
    unsound = 0
    for variance in variances.reshape(-1):
        unsound += not 0 <= variance < np.inf
    if not unsound:
        return True
    for part in range(len(profiles)):
        for band in range(profiles.shape[1]):
            if variances[part, band] < 0:  # By rounding.
                variances[part, band], unsound = 0, unsound - 1
            elif not math.isfinite(variances[part, band]):
                variances[part, band] = 0
                for k in range(profiles.shape[2]):
                    profiles[part, band, k] = 0
    return unsound < variances.size


@kernel
def _sums(cube: Floats, baseline: float) -> tuple[Floats, Floats, Reals]:
    """The two panels and the profile."""
    parts, bands, bins = cube.shape
    subints, subbands = weighted_sums(cube, np.ones((parts, bands), np.float32))
    profile = np.full(bins, baseline)
    for part in range(parts):
        for k in range(bins):
            profile[k] += subints[part, k]
    return subints, subbands, profile


@kernel
def _rounded(shifts: Reals, bins: int, sign: int) -> tuple[Integers, Reals]:
    """The shifts in whole bins, and the turns that these leave over."""
    whole, lags = np.empty(len(shifts), np.int64), np.zeros(len(shifts))
    for row, shift in enumerate(shifts):
        whole[row] = whole_bins(shift, bins)
        if math.isfinite(shift):
            lags[row] = sign * (shift - np.floor(shift + 0.5)) / bins
    return whole, lags


@kernel
def weighted_sums(profiles: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The time–phase and the frequency–phase panel."""
    parts, bands, bins = profiles.shape
    subints, padded = spacious(parts * bins), cleared(padded_rows(bands, bins))
    for part in range(parts):
        for k in range(0, bins, WIDTH):
            sums = spread(0)
            for band in range(bands):
                values = load_some(profiles, (part, band, k), bins - k, 0) * weights[part, band]
                sums += values
                store(padded, (band, k), load(padded, (band, k)) + values)
            store(subints, (part * bins + k,), sums)
    subbands = spacious(bands * bins)
    for band in range(bands):
        for k in range(0, bins, WIDTH):
            store(subbands, (band * bins + k,), load(padded, (band, k)))
    return subints[: parts * bins].reshape(parts, bins), subbands[: bands * bins].reshape(bands, bins)
