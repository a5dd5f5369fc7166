"""Which candidates the survey itself shows to be false. `shown_false` is all that tuning asks of it."""

import math

import numpy as np
from scipy.special import pdtrc

from psrvote.arrays import Flags, Integers, Reals
from psrvote.sifting.coincidence import dm_allowance, simplest_fraction
from psrvote.sifting.many_beams import pointings
from psrvote.sifting.outcome import Sifting
from psrvote.sifting.signals import EARTH_DOPPLER, Signals
from psrvote.sifting.status import KNOWN, PROBABLY_KNOWN

_BIN = 2 * EARTH_DOPPLER  # In ln(period). Barycentring spreads a steady signal on Earth so far.
_BINS_AROUND = 100
_MOST_CHANCE = 1e-4

_FEWEST_SOURCES = 3
_FEWEST_AT_ONE_DM = 5

_NEAR_BEAMS = 4
_FAR_RAD = np.radians(10)
_SIDELOBE = 1 / 3  # Far sidelobes are much weaker than this, but a very bright fold's S/N is too low.


def shown_false(sifting: Sifting) -> Integers:
    """The store's rows of the candidates with a vote whose period fills pointings that no one pulsar could."""
    has_vote = (sifting.array("votes") > 0) & (sifting.array("period_s") > 0)
    may_be_known = sifting.has_status(KNOWN, PROBABLY_KNOWN)[has_vote]
    crowded = in_crowded_periods(Signals.from_columns(sifting.table)[has_vote], may_be_known)
    return sifting.array("row")[has_vote][crowded & ~sifting.securely_known()[has_vote]]


def in_crowded_periods(signals: Signals, may_be_known: Flags) -> Flags:
    """For each signal, whether it would take more unrelated sources at its period than chance puts there."""
    bins = np.floor(np.log(signals.period_s) / _BIN)
    order = np.argsort(bins, kind="stable")
    occupied, starts, counts = np.unique(bins[order], return_index=True, return_counts=True)

    def within(reach: int) -> tuple[Integers, Integers]:
        return np.searchsorted(bins[order], occupied - reach), np.searchsorted(bins[order], occupied + reach, "right")

    (first, last), (wide_first, wide_last) = within(1), within(_BINS_AROUND)
    expected = (0.5 + (wide_last - wide_first) - (last - first)) * 3 / (2 * _BINS_AROUND - 2)
    pointing, crowded = pointings(signals), np.zeros(len(signals), bool)
    for place in np.flatnonzero(_is_a_crowd(last - first, expected)):
        rows = order[first[place] : last[place]]
        rows = rows[~may_be_known[rows]]
        # Only the brightest speaks for a pointing, since searches also fold a bright pulsar at wrong DMs.
        rows = rows[np.argsort(-signals.snr[rows], kind="stable")]
        seen = signals[rows[np.sort(np.unique(pointing[rows], return_index=True)[1])]]
        if _is_a_crowd(len(seen), expected[place]) and _is_no_pulsar(seen, expected[place], signals):
            rows = order[starts[place] :][: counts[place]]
            crowded[rows] = _are_at_their_dms(signals[rows], seen)
    return crowded


def _is_a_crowd(sources: Integers | int, expected: Reals | float) -> Flags:
    """Whether chance, which puts `expected` others beside a signal, seldom makes so many sources in all."""
    return (sources >= _FEWEST_SOURCES) & (pdtrc(np.maximum(sources - 2, 0), expected) < _MOST_CHANCE)


def _is_no_pulsar(seen: Signals, expected: float, survey: Signals) -> bool:
    """Whether one period's sightings, brightest first, are a crowd once all that may be one source counts as one."""
    if _is_a_crowd(_count_sources(seen, np.inf), expected):
        return True
    # One DM all over the sky is interference too, unless it comes through the sidelobes.
    sources = _count_sources(seen, _FAR_RAD)
    return sources >= _FEWEST_AT_ONE_DM and bool(_is_a_crowd(sources, expected)) and not _are_sidelobes(seen, survey)


def _count_sources(seen: Signals, reach_rad: float) -> int:
    """How many sources it takes, if each explains all in the beams around it, and all at its DM within this reach."""
    vectors, near, tolerance = seen.directions(), _NEAR_BEAMS * seen.beam_radius(), _dm_tolerance(seen)
    tolerance[np.isnan(seen.dm_per_turn())] = np.nan  # With no band, there is no telling how far a DM may stray.
    left, sources = np.arange(len(seen)), 0
    while len(left):
        head, left = left[0], left[1:]
        apart = np.linalg.norm(vectors[left] - vectors[head], axis=1)
        # What a file does not say is NaN, and so differs from nothing.
        other_dm = np.abs(seen.dm[left] - seen.dm[head]) > tolerance[left] + tolerance[head]
        left = left[(other_dm | (apart > reach_rad)) & ~(apart < near[head])]
        sources += 1
    return sources


def _are_sidelobes(seen: Signals, survey: Signals) -> bool:
    """Whether a far brighter signal has the sightings' commonest DM, and their period or a harmonic of it."""
    dms, tolerance = np.sort(seen.dm), 2 * _dm_tolerance(seen)
    commonest = np.argmax(np.searchsorted(dms, seen.dm + tolerance) - np.searchsorted(dms, seen.dm - tolerance))
    dm, tolerance = seen.dm[commonest], tolerance[commonest]
    seen = seen[~(np.abs(seen.dm - dm) > tolerance)]
    vectors = seen.directions()
    elsewhere = np.linalg.norm(vectors - vectors[0], axis=1) > _FAR_RAD
    brighter = survey.snr * _SIDELOBE / seen.snr[elsewhere].max(initial=1)
    sources = (brighter > 1) & ~(np.abs(survey.dm - dm) > tolerance)
    ratios = survey.period_s[sources] / np.median(seen.period_s)
    orders = np.array(
        [math.prod(simplest_fraction(ratio * (1 - 2 * _BIN), ratio * (1 + 2 * _BIN))) for ratio in ratios]
    )
    # Folded at a/b of its period, a pulsar keeps about 1/√(ab) of its S/N.
    return bool(np.any((orders > 0) & (orders <= brighter[sources] ** 2)))


def _are_at_their_dms(signals: Signals, seen: Signals) -> Flags:
    """Which signals lie among the sightings' DMs. The odd one out of many may be a pulsar with the same period."""
    low, high = np.quantile(seen.dm, [0.15, 0.85], method="nearest")
    beyond = np.maximum(low - signals.dm, signals.dm - high)
    return ~(beyond > np.maximum(_dm_tolerance(signals), high - low))


def _dm_tolerance(signals: Signals) -> Reals:
    return signals.dm_error() + np.array([dm_allowance(dm) for dm in signals.dm.tolist()])
