"""Cleaning and refining, for every format. docs/reference/refining.md has the method."""

import math
from dataclasses import dataclass, field, fields
from functools import partial

import numpy as np

from psrvote.arrays import Reals
from psrvote.candidate import DISPERSION, Candidate, Panel
from psrvote.kernels.compiled import kernel
from psrvote.refining.cube_search import search_cleaned
from psrvote.refining.multiples import at_fundamental, count_pulses
from psrvote.refining.panel_search import search_panels
from psrvote.refining.snr import measure_snr
from psrvote.refining.spectra import MIN_ROWS, PanelSpectra, harmonics_in
from psrvote.refining.terms import BEND, DRIFT, JERK, Alignment, Dispersion, Search, lit_rows
from psrvote.refining.track import PLAIN_SNR, SECURE_SNR, Track

_FAINTEST_OF_SEVERAL = 3.0
"""The S/N of one pulse from which it is worth asking whether there are more like it."""

_CLEARLY_BETTER = 1.25
_FINEST_IN_A_BYTE = 300
"""A row whose peak is so many times its noise has lost that noise in being stretched to bytes."""

_BRIGHTEST_SNR = 1e8
"""A file that claims more is damaged."""

_FEWEST_TURNS = 5
"""With fewer in the observation, a turn of drift is no small correction, and the header is probably damaged."""


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Refined(Candidate):
    """The best version of a candidate's signal. Its period and derivatives hold at the middle of the observation.

    `profile` is in units of a bin's noise. An uncertainty is one standard deviation, and is None where
    nothing was fitted: the file lacks what that takes, or shows no pulse.
    """

    snr: float
    """That of the best boxcar."""

    duty_cycle: float
    """That boxcar's width, in turns."""

    period_sigma_s: float | None = None
    p_dot_sigma: float | None = None
    dm_sigma: float | None = None

    file_pulses: int = 1
    """How many pulses the file's fold shows in a turn. `period_s` and the panels are those of one."""

    time_focus: float = 1.0
    """The share of the pulse's S/N that the time–phase panel has kept. With no cube, a wrong DM smears it for good."""

    band_focus: float = 1.0

    file_period_s: float
    """As the file gave it, like the next three."""

    file_dm: float | None = None
    file_snr: float | None = None
    file_p_dot: float | None = None

    weights: Panel | None = field(default=None, repr=False)
    """What cleaning has left of each cell of a cube: 1 for all of it, and 0 for one that was zapped."""

    spectra: tuple[PanelSpectra, ...] = field(default=(), repr=False)
    """Those that the search has worked out. Most panels are never moved, and scoring then needs them again."""


def refine(candidate: Candidate) -> Refined:
    """The candidate cleaned, at its best period, derivative and DM, and at its fundamental."""
    if isinstance(candidate, Refined):
        return candidate
    dispersion, dm_per_turn = _dispersion(candidate)
    found = _align(candidate, dispersion)

    subints, subbands, pulses = found.subints, found.subbands, 1
    track, in_bytes = _clearest(found), candidate.cube is None
    if track and track.snr >= _FAINTEST_OF_SEVERAL:
        harmonics = harmonics_in(subints.shape[1])
        if (pulses := count_pulses(track.mean, track.weights, len(track.spectra), track.width, harmonics)) > 1:
            subints, subbands = at_fundamental(subints, pulses), at_fundamental(subbands, pulses)
    profile, snr, duty_cycle, peak = measure_snr(subbands if track and track is found.sweep else subints, in_bytes)
    if in_bytes and peak > _FINEST_IN_A_BYTE and candidate.snr and snr < candidate.snr < _BRIGHTEST_SNR:
        snr = candidate.snr

    dm, dm_sigma = candidate.dm, None
    if dm is not None and (sweep := found.sweep):
        dm += dm_per_turn * (sweep.offsets if sweep.best is None else sweep.best).item()
        dm_sigma = None if sweep.covariance is None else dm_per_turn * math.sqrt(sweep.covariance.item())
    spin = _spin(candidate, found.timing)
    if pulses > 1:
        spin = tuple(each and each / pulses for each in spin)
    period, period_sigma, p_dot, p_dot_sigma, p_dot_dot = spin
    assert period is not None
    return Refined(
        subints,
        subbands,
        profile,
        period,
        dm,
        candidate.frequencies_mhz,
        candidate.ra_deg,
        candidate.dec_deg,
        candidate.mjd,
        candidate.duration_s,
        candidate.telescope,
        candidate.origin,
        id=candidate.id,
        frame=candidate.frame,
        beam=candidate.beam,
        extras=candidate.extras,
        snr=snr,
        p_dot=p_dot,
        p_dot_dot=p_dot_dot,
        duty_cycle=duty_cycle,
        period_sigma_s=period_sigma,
        p_dot_sigma=p_dot_sigma,
        dm_sigma=dm_sigma,
        file_pulses=pulses,
        time_focus=found.time_focus,
        band_focus=found.band_focus,
        file_period_s=candidate.period_s,
        file_dm=candidate.dm,
        file_snr=candidate.snr,
        file_p_dot=candidate.p_dot,
        weights=found.weights,
        spectra=tuple(each.source for each in (found.timing, found.sweep) if each),
    )


def as_it_is(candidate: Candidate) -> Refined:
    """The candidate with its S/N measured, and nothing changed."""
    if isinstance(candidate, Refined):
        return candidate
    panel = candidate.subints if len(candidate.subints) >= MIN_ROWS else candidate.subbands
    _, snr, duty_cycle, _ = measure_snr(_plain(panel), candidate.cube is None)
    values = {each.name: getattr(candidate, each.name) for each in fields(Candidate)}
    values |= {"snr": snr, "duty_cycle": duty_cycle, "cube": None, "native": None}
    return Refined(
        **values,
        file_period_s=candidate.period_s,
        file_dm=candidate.dm,
        file_snr=candidate.snr,
        file_p_dot=candidate.p_dot,
    )


def _align(candidate: Candidate, dispersion: Dispersion | None) -> Alignment:
    if candidate.cube is None:
        search: Search = partial(search_panels, _plain(candidate.subints), _plain(candidate.subbands), dispersion)
        found = search(None)
    else:
        search, found = search_cleaned(candidate.cube, dispersion)
    # A pulsar that is seldom on is plain across the band alone. It is timed again, in the rows that show it.
    if found.timing and found.sweep and found.timing.snr < PLAIN_SNR < found.sweep.snr - found.timing.snr / 2:
        lit = lit_rows(found.subints, found.sweep)
        if 0 < lit.sum() <= len(lit) / 2:
            return search(lit)
    return found


def _plain(panel: Panel) -> Panel:
    return np.ascontiguousarray(panel, np.float32)


def _clearest(found: Alignment) -> Track | None:
    """The time–phase panel's track, since interference seldom agrees between its rows, unless that panel is spoilt."""
    timing, sweep = found.timing, found.sweep
    if timing and sweep and sweep.snr > max(_CLEARLY_BETTER * timing.snr, SECURE_SNR) and timing.snr < 2 * SECURE_SNR:
        return sweep
    return timing or sweep


def _dispersion(candidate: Candidate) -> tuple[Dispersion | None, float]:
    """What the search needs to know of the band, and the DM that sweeps a turn across it."""
    if candidate.dm is None or candidate.frequencies_mhz is None:
        return None, 0.0
    shares, sweep_s = _shares_of_sweep(np.asarray(candidate.frequencies_mhz, np.float64))
    if not 0 < sweep_s < math.inf:
        return None, 0.0
    dm_per_turn = candidate.period_s / sweep_s
    return Dispersion(shares, candidate.dm / dm_per_turn), dm_per_turn


@kernel
def _shares_of_sweep(frequencies_mhz: Reals) -> tuple[Reals, float]:
    """Each sub-band's share of the sweep across the band, and that sweep in seconds for a DM of 1."""
    lowest, highest = 1 / frequencies_mhz[0] ** 2, 1 / frequencies_mhz[-1] ** 2
    shares = np.empty(len(frequencies_mhz))
    for band in range(len(shares)):
        shares[band] = (1 / frequencies_mhz[band] ** 2 - highest) / (lowest - highest) - 0.5
    return shares, DISPERSION * (lowest - highest)


def _spin(candidate: Candidate, timing: Track | None) -> tuple[float | None, ...]:
    """At the middle of the observation: the period, its uncertainty, Ṗ, its uncertainty, and P̈."""
    period, p_dot, p_dot_dot, duration = candidate.period_s, candidate.p_dot, candidate.p_dot_dot, candidate.duration_s
    if duration is None or duration < _FEWEST_TURNS * period:
        return period, None, p_dot, None, p_dot_dot
    if p_dot is not None and (wait := (0.5 - candidate.epoch) * duration):
        lengthening = wait * (p_dot + wait * (p_dot_dot or 0) / 2)
        if not abs(lengthening) < period / _FEWEST_TURNS:
            return period, None, None, None, None
        period, p_dot = period + lengthening, p_dot + wait * (p_dot_dot or 0)
    if timing is None or timing.best is None or timing.covariance is None:
        return period, None, p_dot, None, p_dot_dot

    # A pulse that comes a turn later over the observation has a period that is longer by this.
    per_turn = period * period / duration
    (drift, bend, jerk), covariance = timing.best.tolist(), timing.covariance.tolist()
    variance = covariance[DRIFT][DRIFT]
    if jerk:  # Its shape slopes in the middle.
        drift -= 1.2 * jerk
        variance += 1.2 * (1.2 * covariance[JERK][JERK] - 2 * covariance[DRIFT][JERK])
        p_dot_dot = (p_dot_dot or 0) + 48 * jerk * per_turn / duration**2
    return (
        1 / (1 / period - drift / duration),
        per_turn * math.sqrt(variance),
        (p_dot or 0) + 8 * bend * per_turn / duration,
        8 * math.sqrt(covariance[BEND][BEND]) * per_turn / duration,
        p_dot_dot,
    )
