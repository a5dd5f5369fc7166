"""Signals that appear in too many beams or places to be on the sky."""

import numpy as np
from numpy.typing import NDArray

from psrvote.arrays import Flags, Integers
from psrvote.sifting.signals import EARTH_DOPPLER, Signals
from psrvote.sky import directions

_SLOTS_A_DAY = 288  # The beams of one pointing start within seconds of each other, so in one slot of five minutes.
_SAME_BEAM_RAD = 2e-6  # Under half an arcsecond.

_MAX_NEAR_PEAK = 7  # A source is above half its peak in one beam and, if they overlap closely, the six around it.
_MAX_FAR_BEAMS = 2

_PLACE_RAD = np.radians(10)
_MIN_PLACES = 5
_LOG_ODDS = 12  # Against so many places by chance.
_BACKGROUND_BINS = 201
_DM_OCTAVES = 10


def pointings(signals: Signals) -> Integers:
    """A number for each start time, or for each position where there is no time; -1 with neither."""
    dated = signals.mjd > 0
    numbers = 2 * (np.where(dated, signals.mjd, 0).clip(max=1e6) * _SLOTS_A_DAY).astype(np.int64)
    beams = sky_cells(directions(signals.ra_deg[~dated], signals.dec_deg[~dated]), _SAME_BEAM_RAD)
    numbers[~dated] = np.where(beams < 0, -1, 2 * np.unique(beams, return_inverse=True)[1] + 1)
    return numbers


def sky_cells(vectors: NDArray[np.floating], side: float, shift: float = 0.0) -> Integers:
    """The cube of a grid in which each unit vector ends; -1 with no position."""
    across = int(2 / side) + 2
    x, y, z = np.nan_to_num((vectors + 1) / side + shift).astype(np.int64).T
    return np.where(np.isnan(vectors[:, 0]), -1, (x * across + y) * across + z)


def in_many_beams(signals: Signals, group: Integers, chosen: Flags) -> Flags:
    """For each group, whether the S/N of its `chosen` signals fails to fall away from some pointing's brightest beam.

    A group's number is the row of one of its signals.
    """
    groups = len(signals)
    shared = chosen & (np.bincount(group[chosen], minlength=groups)[group] > _MAX_FAR_BEAMS + 1) & (signals.mjd > 0)
    signals, group = signals[shared], group[shared]
    vectors, pointing = signals.directions(), pointings(signals)
    beam = sky_cells(vectors, _SAME_BEAM_RAD)

    # The brightest detection in each beam, and then the beams of each pointing from the brightest down.
    rows = np.lexsort((-signals.snr, beam, pointing, group))
    rows = rows[_starts(group[rows], pointing[rows], beam[rows])]
    rows = rows[np.lexsort((-signals.snr[rows], pointing[rows], group[rows]))]
    starts = _starts(group[rows], pointing[rows])
    sighting = np.cumsum(starts) - 1
    peak = rows[starts][sighting]

    near_peak = signals.snr[rows] >= signals.snr[peak] / 2
    far = np.linalg.norm(vectors[rows] - vectors[peak], axis=1) > signals.beam_radius()[peak]
    far &= signals.snr[rows] >= signals.snr[peak] / 4  # Sidelobes are far weaker than this.
    too_many = (np.bincount(sighting, near_peak) > _MAX_NEAR_PEAK) | (np.bincount(sighting, far) > _MAX_FAR_BEAMS)
    return np.bincount(group[rows[starts]][too_many], minlength=groups) > 0


def in_many_places(signals: Signals, chosen: Flags) -> Flags:
    """For each `chosen` signal, whether its period and DM recur across the sky more often than those around them."""
    usable = chosen & signals.are_placed() & (signals.period_s > 1e-5) & (signals.period_s < 1e5)
    flags = np.zeros(len(signals), bool)
    if np.count_nonzero(usable) < _MIN_PLACES:
        return flags
    signals = signals[usable]
    place = sky_cells(signals.directions(), _PLACE_RAD)

    # A bin is as wide as the barycentric correction, or for slow signals as the error of the period.
    knee_hz = np.clip(np.median(signals.period_error() / signals.period_s) / EARTH_DOPPLER, 0.01, 100)
    column = (np.log1p(1 / (signals.period_s * knee_hz)) / (1.5 * EARTH_DOPPLER)).astype(np.int64)
    row = np.log2(1 + np.clip(np.nan_to_num(signals.dm), 0, 2**_DM_OCTAVES * 4 - 5) / 4).astype(np.int64)
    column -= column.min()
    shape = (_DM_OCTAVES, column.max() + 1)
    places = place.max() + 1
    keys = np.sort((row * shape[1] + column) * places + place)
    counts = np.bincount(keys[_starts(keys)] // places, minlength=shape[0] * shape[1]).reshape(shape)

    counts = _running_sum(counts.T, 3).T
    seen = _running_sum(counts, 3)[row, column]
    expected = _running_sum(counts, _BACKGROUND_BINS)[row, column] * 3 / _BACKGROUND_BINS
    # Chernoff's bound on the tail of a Poisson count.
    surprise = seen * np.log(seen / expected) - (seen - expected)
    flags[usable] = (seen >= _MIN_PLACES) & (seen > expected) & (surprise > _LOG_ODDS)
    return flags


def _starts(*sorted_keys: Integers) -> Flags:
    """Where any of the keys changes."""
    return np.logical_or.reduce([np.diff(key, prepend=key[:1] - 1) != 0 for key in sorted_keys])


def _running_sum(counts: Integers, width: int) -> Integers:
    """The sums along each row, over a window of odd width centred on each cell."""
    total = np.cumsum(np.pad(counts, ((0, 0), (width // 2 + 1, width // 2))), axis=1)
    return total[:, width:] - total[:, :-width]
