"""Which candidates are known pulsars, and how likely each match is to be chance."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from psrvote.arrays import Flags, Integers, Reals
from psrvote.kernels.compiled import kernel
from psrvote.sifting.catalogue import Catalogue
from psrvote.sifting.coincidence import FRACTION_TRIALS, SIGMAS, dm_allowance, dm_share, period_share, simplest_fraction
from psrvote.sifting.signals import EARTH_DOPPLER, Signals
from psrvote.sky import DAY_S, directions

SECURE_CHANCE = 1e-3
"""A match with a higher chance probability is weak, and no filter for known pulsars hides it."""

_ANY_HARMONIC, _SIMPLE_HARMONIC, _BRIGHT_HARMONIC = 0.01, 0.16, 0.2  # See `_expected`.
_DM_DRIFT = 0.1  # Over the years, and between bands.
_EVEN_ODDS_SNR = 10  # From about here, refining reduces a fold at a multiple of the period.
_SIDELOBE_MJY = 10.0  # A pulsar this bright is still found at the first null.
_MAX_REACH_RAD = math.radians(6)
_MAX_POSITION_ERROR_RAD = math.radians(1)
_TORQUE_CHANGE = 0.1  # Glitches, timing noise and braking, as a share of the spin-down since the epoch.
_UNDATED_S = 1e9  # About 30 years.
_UNTIMED = 3e-4  # A pulsar with no timing solution has its period at discovery, and may be in an orbit.
_MAX_TOLERANCE = 0.02
_ROUGH_TURNS, _MAX_ROUGH_CHANCE = 2.0, 9e-3
_ROUGH_TRIALS = 3  # It is a second way to match, and `chance` has to hold for both together.
_ROWS_IN_CACHE = 16_384


@dataclass(frozen=True)
class Matches:
    """The candidates that match a known pulsar, with one entry for each in each array."""

    rows: Integers
    """Which candidates, in ascending order."""

    pulsar: Integers
    """An index into the catalogue."""

    numerator: Integers
    """The candidate's period is the pulsar's times `numerator / denominator`."""

    denominator: Integers

    chance: Reals
    """The probability that an unrelated signal in this beam would match some known pulsar as well."""

    separation_deg: Reals

    is_whole: Flags
    """Whether position, period and DM all agree. Any other match is weak, however unlikely."""


class SignalArrays(NamedTuple):
    """What matching needs of the candidates, in a form that a kernel takes."""

    direction: Reals
    beam_radius: Reals
    period_s: Reals
    period_error: Reals
    mjd: Reals
    dm: Reals
    dm_error: Reals
    dm_per_turn: Reals
    turns: Reals

    unreduced: Reals
    """How readily a fold at a multiple of the true period would have come through refining as it is, from 0 to 1."""

    @classmethod
    def of(cls, signals: Signals) -> "SignalArrays":
        period_s, mjd, dm, snr = np.array([signals.period_s, signals.mjd, signals.dm, signals.snr], np.float64)
        was_refined = signals.file_pulses is not None and signals.file_pulses > 0
        return cls(
            signals.directions(),
            signals.beam_radius(),
            period_s,
            signals.period_error(),
            mjd,
            dm,
            signals.dm_error(),
            signals.dm_per_turn(),
            signals.turns(),
            1 / (1 + (np.nan_to_num(snr) * was_refined / _EVEN_ODDS_SNR) ** 4),
        )


class PulsarArrays(NamedTuple):
    """The same of the catalogue. Angles are in radians, and errors are at `SIGMAS`."""

    direction: Reals
    position_error: Reals
    sidelobe_reach: Reals
    """In beam radii; 0 if the flux is unknown."""

    frequency_hz: Reals
    spin_down: Reals
    epoch_mjd: Reals
    period_error: Reals
    doppler: Reals
    orbital_doppler: Reals
    dm: Reals
    dm_error: Reals

    @classmethod
    def of(cls, catalogue: Catalogue) -> "PulsarArrays":
        untimed = np.isnan(catalogue.spin_down)
        return cls(
            direction=directions(catalogue.ra_deg, catalogue.dec_deg),
            position_error=np.minimum(SIGMAS * np.radians(catalogue.position_error_deg), _MAX_POSITION_ERROR_RAD),
            # A dish's sidelobes fall as the cube of the angle.
            sidelobe_reach=np.cbrt(np.nan_to_num(catalogue.flux_mjy) / _SIDELOBE_MJY),
            frequency_hz=catalogue.frequency_hz,
            spin_down=np.nan_to_num(catalogue.spin_down),
            epoch_mjd=catalogue.epoch_mjd,
            period_error=SIGMAS * catalogue.frequency_error_hz / catalogue.frequency_hz,
            doppler=EARTH_DOPPLER + catalogue.orbital_doppler + _UNTIMED * untimed,
            orbital_doppler=catalogue.orbital_doppler,
            dm=catalogue.dm,
            dm_error=SIGMAS * catalogue.dm_error,
        )


def match_known(signals: Signals, catalogue: Catalogue) -> Matches:
    """Find the known pulsar that each candidate matches with the least chance. A candidate needs a position."""
    pulsars = PulsarArrays.of(catalogue)
    found = np.zeros((len(signals), 4), np.int64)
    chance, separation = np.full(len(signals), np.inf), np.zeros(len(signals))
    for start in range(0, len(signals), _ROWS_IN_CACHE):
        some = slice(start, start + _ROWS_IN_CACHE)
        candidates = SignalArrays.of(signals[some])
        # The catalogue runs from south to north, so the pulsars in reach lie in one stretch of it.
        reach = np.minimum(candidates.beam_radius * pulsars.sidelobe_reach.max(initial=1), _MAX_REACH_RAD)
        reach_deg = np.degrees(reach + pulsars.position_error.max())
        first = np.searchsorted(catalogue.dec_deg, signals.dec_deg[some] - reach_deg)
        last = np.searchsorted(catalogue.dec_deg, signals.dec_deg[some] + reach_deg)
        _match(candidates, pulsars, first, last, found[some], chance[some], separation[some])
    rows = np.flatnonzero(np.isfinite(chance))
    pulsar, numerator, denominator, is_whole = found[rows].T
    return Matches(rows, pulsar, numerator, denominator, chance[rows], np.degrees(separation[rows]), is_whole == 1)


@kernel
def _match(
    candidates: SignalArrays,
    pulsars: PulsarArrays,
    first: Integers,
    last: Integers,
    found: Integers,
    chances: Reals,
    separations: Reals,
) -> None:
    """Fill in each row's best match. A row of `found` is the pulsar, the fraction's terms, and 1 for a whole match."""
    near, angles = np.empty(len(pulsars.dm), np.int64), np.empty(len(pulsars.dm))
    for row in range(len(first)):
        count = _in_reach(candidates, row, pulsars, first[row], last[row], near, angles)
        dm = candidates.dm[row]
        for at in range(count):
            pulsar = near[at]
            allowance = dm_allowance(dm) + pulsars.dm_error[pulsar]
            dm_offset = abs(dm - pulsars.dm[pulsar])
            if dm_offset > allowance + candidates.dm_error[row]:
                continue
            a, b, offset = harmonic(candidates, row, pulsars, pulsar, 0.0)
            if a == 0:
                continue
            # The fold shows `a` pulses a turn, and none can be wider than half the gap between them.
            dm_tolerance = allowance + min(candidates.dm_error[row], candidates.dm_per_turn[row] / (2 * a))
            if dm_offset > dm_tolerance:
                continue

            # Every pulsar as near as this one was a trial. Those that share its DM, as in a globular
            # cluster, count in full, since a new pulsar there would share it too.
            share = dm_share(dm, dm_tolerance) if dm_offset >= 0 else 1.0
            sources = share
            for other in range(count):
                if other != at and angles[other] <= max(angles[at], candidates.beam_radius[row]):
                    sources += 1.0 if abs(pulsars.dm[near[other]] - dm) <= allowance else share
            chance = -math.expm1(-sources * FRACTION_TRIALS[a * b] * period_share(offset))
            if chance < chances[row] and (
                a == b or chance <= _expected(candidates, row, pulsars, pulsar, angles[at], a, b)
            ):
                found[row, 0], found[row, 1], found[row, 2], found[row, 3] = pulsar, a, b, 1
                chances[row], separations[row] = chance, angles[at]
        if found[row, 3]:
            continue
        # A fold that is bad enough to lose its votes may have lost its DM too, and some turns of its period.
        for at in range(count):
            if abs(candidates.period_s[row] * pulsars.frequency_hz[near[at]] - 1) < _MAX_TOLERANCE:
                a, b, offset = harmonic(candidates, row, pulsars, near[at], _ROUGH_TURNS / candidates.turns[row])
                chance = -math.expm1(-_ROUGH_TRIALS * count * period_share(offset))
                if a == b == 1 and chance < min(chances[row], _MAX_ROUGH_CHANCE):
                    found[row, 0], found[row, 1], found[row, 2] = near[at], 1, 1
                    chances[row], separations[row] = chance, angles[at]


@kernel
def _expected(
    candidates: SignalArrays, row: int, pulsars: PulsarArrays, pulsar: int, angle: float, a: int, b: int
) -> float:
    """How likely the pulsar is to show at the harmonic a/b in this beam. A match must be less likely by chance."""
    beam_radii = angle / candidates.beam_radius[row]
    simple = _SIMPLE_HARMONIC / (a * b) ** 2 / (1 + beam_radii**2) * (candidates.unreduced[row] if a > 1 else 1.0)
    # A cluster's other pulsars are within the allowed DM too, but seldom within what the fold can measure.
    misfit = (candidates.dm[row] - pulsars.dm[pulsar]) / (
        candidates.dm_error[row] + pulsars.dm_error[pulsar] + _DM_DRIFT
    )
    simple /= 1 + misfit**2 if math.isfinite(misfit) else 1.0
    # A harmonic has about 1/√(ab) of the S/N, and the gain stops rising well inside the first null.
    strength = (pulsars.sidelobe_reach[pulsar] / max(beam_radii, 0.25)) ** 3 / math.sqrt(a * b)
    return _ANY_HARMONIC / (a * b) + simple + _BRIGHT_HARMONIC * min(strength, 1.0) ** 3


@kernel
def _in_reach(
    candidates: SignalArrays, row: int, pulsars: PulsarArrays, first: int, last: int, near: Integers, angles: Reals
) -> int:
    """Fill `near` and `angles` with the pulsars that this beam could see. Returns their number."""
    x, y, z = candidates.direction[row, 0], candidates.direction[row, 1], candidates.direction[row, 2]
    beam_radius = candidates.beam_radius[row]
    count = 0
    for pulsar in range(first, last):
        there = pulsars.direction
        squared = (there[pulsar, 0] - x) ** 2 + (there[pulsar, 1] - y) ** 2 + (there[pulsar, 2] - z) ** 2
        reach = min(beam_radius * max(pulsars.sidelobe_reach[pulsar], 1.0), _MAX_REACH_RAD)
        reach += pulsars.position_error[pulsar]
        if squared <= reach * reach:
            near[count], angles[count] = pulsar, math.sqrt(squared)
            count += 1
    return count


@kernel
def harmonic(
    candidates: SignalArrays, row: int, pulsars: PulsarArrays, pulsar: int, leeway: float
) -> tuple[int, int, float]:
    """The simplest fraction that the periods allow, or zeros, and how closely they are known to fit it."""
    frequency = pulsars.frequency_hz[pulsar]
    slowing = pulsars.spin_down[pulsar] * (candidates.mjd[row] - pulsars.epoch_mjd[pulsar]) * DAY_S
    if math.isnan(slowing):
        doubt = abs(pulsars.spin_down[pulsar]) * _UNDATED_S / frequency
    else:
        doubt = _TORQUE_CHANGE * abs(slowing) / frequency
        frequency += slowing
    error = candidates.period_error[row] + pulsars.period_error[pulsar]
    tolerance = min(error + leeway + doubt + pulsars.doppler[pulsar], _MAX_TOLERANCE)
    ratio = candidates.period_s[row] * frequency
    a, b = simplest_fraction(ratio * (1 - tolerance), ratio * (1 + tolerance))
    if a != b:  # An orbit may carry a neighbour's period right through a harmonic, as Ter5 au's through twice ao's.
        error += pulsars.orbital_doppler[pulsar]
    return a, b, max(abs(ratio * b / a - 1), error / SIGMAS) if a else 0.0
