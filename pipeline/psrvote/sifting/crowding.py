"""How crowded a period is elsewhere in the survey. Interference comes back wherever the telescope points.

Each part of the sky hands in the cells that its sightings fall in, so that the whole survey needs only their counts.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from psrvote.arrays import Flags, Integers, Reals
from psrvote.sifting.detections import LIKED, Records, are_placed, are_undispersed, probability_of
from psrvote.sifting.nearby import Nearby, brightest_around
from psrvote.sifting.signals import EARTH_DOPPLER

# A bin is as wide as the barycentric correction or, below the knee, as the error of a frequency.
_KNEE_HZ, _HIGHEST_HZ = 3.0, 5000.0
_BINS = int(math.log1p(_HIGHEST_HZ / _KNEE_HZ) / EARTH_DOPPLER) + 1
_WINDOW_BINS = 2
_AROUND, _LEAST_AROUND_BINS = 0.1, 20

_DM_EDGES = 3 * 1.25 ** np.arange(29)
_DM_CLASSES = len(_DM_EDGES) + 1

_ANY, _STRONG, _LIKED, _BLINDING = _TIERS = range(4)
"""A crowd of those that look alike shows up where the noise would drown it. A blinding source explains one."""

_STRONG_SNR, _BLINDING_SNR = 9.0, 60.0
_SIDELOBE_SNR = 20.0  # From it, two other places at a pulsar's DM may be its sidelobes, and from 15 one.
_FEW_SPREAD = 14  # In classes of DM. One place does not show what DMs a signal keeps to.
_IN_CROWDS = 0.3  # The share of false candidates.

CELLS = len(_TIERS) * _DM_CLASSES * _BINS


class Crowds(NamedTuple):
    """One entry for each group in each array."""

    log_odds: Reals
    """Minus the log of how much more often than its neighbours this period turns up. It is never positive."""

    places: Integers
    """How many others have it."""

    may_be_itself: Flags
    """Whether it could all be one pulsar: in far sidelobes, or folded here at a wrong DM too."""


class _Count(NamedTuple):
    """Of the places that have each of some periods."""

    same_dm: Integers
    other_dm: Integers

    is_like_them: Reals
    """From 1 if its DM lies among those others', to 0 if they keep to a range that is far from it."""

    expected: Reals
    """How many the periods around it have."""


def cells_of(seen: Records, nearby: Nearby) -> tuple[Integers, Flags]:
    """A cell for each sighting that speaks for its place and tier, and which sightings speak in all their tiers.

    Only the brightest near a period speaks, so that a pulsar counts once however often it is found.
    """
    window = (2 * _WINDOW_BINS + 1) * EARTH_DOPPLER * (1 + _KNEE_HZ * seen["period_s"])
    cell = np.searchsorted(_DM_EDGES, np.nan_to_num(seen["dm"])) * _BINS + _bin_of(1 / seen["period_s"])
    cells, is_heard = np.full((len(_TIERS), len(seen)), -1), np.ones(len(seen), bool)
    for tier, is_in in enumerate(_tiers(seen)):
        speaks = brightest_around(nearby, seen["snr"], is_in, window)
        cells[tier, speaks] = tier * _DM_CLASSES * _BINS + cell[speaks]
        is_heard &= speaks | ~is_in
    return cells, is_heard


@dataclass(frozen=True)
class Crowding:
    """How many places of a survey have a sighting in each cell of tier, DM and period."""

    cells: Integers
    """Those that are not empty, in order."""

    counts: NDArray[np.integer]

    def at(self, seen: Records, is_counted: ArrayLike, is_heard: ArrayLike) -> Crowds:
        """The crowds at some periods. One that `is_counted` is among them, and `is_heard` if at its own DM."""
        rows = np.flatnonzero((seen["period_s"] > 0) & (len(self.cells) > 0))
        crowds = Crowds(np.zeros(len(seen)), np.zeros(len(seen), np.int64), np.zeros(len(seen), bool))
        if not len(rows):
            return crowds
        own, is_outshone = (np.broadcast_to(flags, len(seen))[rows] for flags in (is_counted, np.logical_not(is_heard)))
        seen = seen.take(rows)
        tiers, is_undispersed = _tiers(seen), are_undispersed(seen["dm"], seen["dm_sigma"])
        may_be_sidelobes = (self._count(_BLINDING, seen).same_dm > 0) & ~is_undispersed
        sidelobes = np.searchsorted([0.75 * _SIDELOBE_SNR, _SIDELOBE_SNR], seen["snr"]) * ~is_undispersed
        for tier in _ANY, _STRONG, _LIKED:
            some = np.flatnonzero(tiers[tier])
            same_dm, other_dm, is_like_them, expected = self._count(tier, seen.take(some))
            other_dm -= own[some] & (is_outshone[some] | (same_dm == 0))
            same_dm -= own[some] + sidelobes[some]
            # With no position, those at its DM may be the same pulsar, observed again.
            same_dm *= are_placed(seen)[some] & ~may_be_sidelobes[some]
            places = same_dm.clip(0) + other_dm.clip(0)
            log_odds = -np.log(_excess(same_dm.clip(0) + is_like_them * other_dm.clip(0), expected))
            is_worse = log_odds < crowds.log_odds[rows[some]]
            could_be = ((same_dm > other_dm) | is_outshone[some]) & ~is_undispersed[some]
            for field, values in zip(crowds, (log_odds, places, could_be), strict=True):
                field[rows[some[is_worse]]] = values[is_worse]
        return crowds

    def _count(self, tier: int, seen: Records) -> _Count:
        frequency, leeway = (
            1 / seen["period_s"],
            1 + 0.04 * seen["dm"] + np.where(seen["has_band"], seen["dm_width"], np.nan),
        )
        middle = _bin_of(frequency)
        low, high = (middle - _WINDOW_BINS).clip(0), (middle + _WINDOW_BINS + 1).clip(max=_BINS)
        # What a file does not say differs from nothing.
        least = np.searchsorted(_DM_EDGES, np.nan_to_num(seen["dm"] - leeway, nan=-np.inf))
        most = np.searchsorted(_DM_EDGES, np.nan_to_num(seen["dm"] + leeway, nan=np.inf))
        in_all, same_dm = np.zeros(_BINS + 1, np.int64), np.zeros(len(seen), np.int64)
        moments = np.zeros((2, len(seen)))  # Of how many classes the others' DMs are from its own.
        for dm_class in range(_DM_CLASSES):
            first = (tier * _DM_CLASSES + dm_class) * _BINS
            filled = slice(*np.searchsorted(self.cells, [first, first + _BINS]))
            if filled.stop > filled.start and len(seen):
                below = np.zeros(_BINS + 1, np.int64)
                below[self.cells[filled] - first + 1] = self.counts[filled]
                in_all += np.cumsum(below, out=below)
                count, away = below[high] - below[low], dm_class - np.clip(dm_class, least, most)
                same_dm += count * (away == 0)
                moments[0] += count * away
                moments[1] += count * away**2
        at_period = in_all[high] - in_all[low]
        start = np.minimum(_bin_of(frequency * (1 - _AROUND)), middle - _LEAST_AROUND_BINS).clip(0)
        stop = np.maximum(_bin_of(frequency * (1 + _AROUND)), middle + _LEAST_AROUND_BINS).clip(max=_BINS)
        around = in_all[stop] - in_all[start] - at_period + 0.5
        others = np.maximum(at_period - same_dm, 1)
        mean, square = moments / others
        is_like_them = np.minimum(3 * np.exp(-(mean**2) / 2 / (square - mean**2 + _FEW_SPREAD**2 / others)), 1)
        expected = around * (high - low) / (stop - start - (high - low))
        return _Count(same_dm, at_period - same_dm, is_like_them, expected)


def _excess(found: Reals, expected: Reals) -> Reals:
    """The likely rate at a period over that around it: `expected`, unless chance would seldom put so many there."""
    extra = np.maximum(found - expected, 1e-9)
    # Few periods have interference, or it would be more than its share of the candidates.
    crowded = np.minimum(_IN_CROWDS * expected / extra, 0.05) * extra / (extra + 2) ** 3
    count = np.maximum(found, 1)
    log_factorial = (count + 0.5) * np.log(count) - count + 0.92 + 1 / (12 * count)
    by_chance = count * np.log(expected) - expected - log_factorial
    return 1 + probability_of(np.log(crowded) - by_chance) * np.maximum(found - expected, 0) / expected


def _bin_of(frequency_hz: Reals) -> Integers:
    return (np.log1p(np.minimum(frequency_hz, _HIGHEST_HZ) / _KNEE_HZ) / EARTH_DOPPLER).astype(np.int64)


def _tiers(seen: Records) -> list[Flags]:
    return [np.ones(len(seen), bool), seen["snr"] >= _STRONG_SNR, seen["fold"] > LIKED, seen["snr"] >= _BLINDING_SNR]
