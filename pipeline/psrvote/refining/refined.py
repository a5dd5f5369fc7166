"""From a candidate to its best version: search, then turn the offsets that were found into a period and a DM."""

import math
from dataclasses import dataclass, field, fields
from functools import partial
from typing import NamedTuple

import numpy as np

from psrvote.arrays import Floats, Reals, as_floats
from psrvote.candidate import DISPERSION, MIN_BINS, Candidate, Panel, inverse_spin, spin_after
from psrvote.kernels.compiled import kernel
from psrvote.refining.search import (
    BEND,
    DRIFT,
    JERK,
    Alignment,
    Dispersion,
    Search,
    lit_rows,
    search_cleaned,
    search_panels,
    timing_shapes,
)
from psrvote.refining.snr import measure_snr
from psrvote.refining.spectra import MIN_ROWS, PanelSpectra, harmonics_in, power_of
from psrvote.refining.track import PLAIN_SNR, SECURE_SNR, Track

_FAINTEST_OF_SEVERAL = 3.0
"""The S/N of one pulse from which it is worth asking whether there are more like it."""

_CLEARLY_BETTER = 1.25
"""How many times the time–phase panel's S/N the frequency–phase panel needs, to be measured in its place."""

_FINEST_IN_A_BYTE = 300
"""A row whose peak is so many times its noise has lost that noise in being stretched to bytes."""

_BRIGHTEST_SNR = 1e8
"""A file that claims more is damaged."""

_FEWEST_TURNS = 5
"""With fewer in the observation, a turn of drift is no small correction, and the header is probably damaged."""

_MOST_PULSES = 32

_INTERPULSE = 0.15
"""The harmonics off a comb must surely have under this share of what one pulse would give them."""

_LEAK_OF_TWO, _LEAK_OF_MORE = 0.005, 0.1
"""The power that may lie between the teeth of a bright comb. Aliasing puts it there, and a pair has none."""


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
    """The panels' spectra that the search has worked out. Scoring uses them again if a panel was never moved."""


class _Spin(NamedTuple):
    """The period and its derivatives at the middle of the observation."""

    period_s: float
    p_dot: float | None = None
    p_dot_dot: float | None = None
    period_sigma_s: float | None = None
    p_dot_sigma: float | None = None


def refine(candidate: Candidate) -> Refined:
    """The candidate cleaned, at its best period, derivative and DM, and at its fundamental."""
    if isinstance(candidate, Refined):
        return candidate
    dispersion, dm_per_turn = _dispersion(candidate)
    found = _align(candidate, dispersion)

    subints, subbands, spin = found.subints, found.subbands, _spin(candidate, found.timing)
    track, pulses = _clearest(found), 1
    if track and track.snr >= _FAINTEST_OF_SEVERAL:
        harmonics = harmonics_in(subints.shape[1])
        pulses = _count_pulses(track.mean, track.weights, len(track.spectra), track.width, harmonics)
    if pulses > 1:
        subints, subbands = _at_fundamental(subints, pulses), _at_fundamental(subbands, pulses)
        spin = _Spin._make(None if value is None else value / pulses for value in spin)

    in_bytes = candidate.cube is None  # Formats that have only panels stretch each row to bytes.
    profile, snr, duty_cycle, peak = measure_snr(subbands if track and track is found.sweep else subints, in_bytes)
    if in_bytes and peak > _FINEST_IN_A_BYTE and candidate.snr and snr < candidate.snr < _BRIGHTEST_SNR:
        snr = candidate.snr

    dm, dm_sigma = _dm(candidate, found.sweep, dm_per_turn)
    return Refined(
        subints,
        subbands,
        profile,
        spin.period_s,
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
        subint_spans=candidate.subint_spans,
        lost_ephemeris=candidate.lost_ephemeris,
        beam=candidate.beam,
        extras=candidate.extras,
        snr=snr,
        p_dot=spin.p_dot,
        p_dot_dot=spin.p_dot_dot,
        duty_cycle=duty_cycle,
        period_sigma_s=spin.period_sigma_s,
        p_dot_sigma=spin.p_dot_sigma,
        dm_sigma=dm_sigma,
        file_pulses=pulses,
        time_focus=found.time_focus,
        band_focus=found.band_focus,
        file_period_s=candidate.period_s,
        file_dm=candidate.dm,
        file_snr=candidate.snr,
        file_p_dot=candidate.p_dot,
        weights=found.weights,
        spectra=tuple(track.source for track in (found.timing, found.sweep) if track),
    )


def as_it_is(candidate: Candidate) -> Refined:
    """The candidate with its S/N measured, and nothing changed."""
    if isinstance(candidate, Refined):
        return candidate
    panel = candidate.subints if len(candidate.subints) >= MIN_ROWS else candidate.subbands
    _, snr, duty_cycle, _ = measure_snr(as_floats(panel), candidate.cube is None)
    values = {member.name: getattr(candidate, member.name) for member in fields(Candidate)}
    values |= {"snr": snr, "duty_cycle": duty_cycle, "cube": None, "native": None}
    return Refined(
        **values,
        file_period_s=candidate.period_s,
        file_dm=candidate.dm,
        file_snr=candidate.snr,
        file_p_dot=candidate.p_dot,
    )


def _align(candidate: Candidate, dispersion: Dispersion | None) -> Alignment:
    """Search the cube, or the two panels where there is none."""
    shapes = timing_shapes(candidate.spans)
    if candidate.cube is None:
        panels = as_floats(candidate.subints), as_floats(candidate.subbands)
        search: Search = partial(search_panels, *panels, shapes, dispersion)
        found = search(None)
    else:
        search, found = search_cleaned(candidate.cube, shapes, dispersion)
    # A pulsar that is seldom on is plain across the band alone. It is timed again, in the rows that show it.
    if found.timing and found.sweep and found.timing.snr < PLAIN_SNR < found.sweep.snr - found.timing.snr / 2:
        lit = lit_rows(found.subints, found.sweep)
        if 0 < lit.sum() <= len(lit) / 2:
            return search(lit)
    return found


def _clearest(found: Alignment) -> Track | None:
    """The track to measure: that in time, whose rows seldom share interference, unless its panel is spoilt."""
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


def _dm(candidate: Candidate, sweep: Track | None, dm_per_turn: float) -> tuple[float | None, float | None]:
    """The file's DM, corrected by the sweep that was found, and its uncertainty."""
    if candidate.dm is None or sweep is None:
        return candidate.dm, None
    if sweep.best is None or sweep.covariance is None:
        return candidate.dm + dm_per_turn * sweep.offsets.item(), None
    return candidate.dm + dm_per_turn * sweep.best.item(), dm_per_turn * math.sqrt(sweep.covariance.item())


def _spin(candidate: Candidate, timing: Track | None) -> _Spin:
    """The file's spin, carried to the middle of the observation and corrected by the timing that was found."""
    period, p_dot, p_dot_dot, duration = candidate.period_s, candidate.p_dot, candidate.p_dot_dot, candidate.duration_s
    if duration is None or duration < _FEWEST_TURNS * period:
        return _Spin(period, p_dot, p_dot_dot)
    frequencies = inverse_spin((period, p_dot or 0.0, p_dot_dot or 0.0))
    if p_dot and candidate.epoch != 0.5:
        frequencies = spin_after(frequencies, (0.5 - candidate.epoch) * duration)
        if not abs(frequencies[0] * period - 1) < 1 / _FEWEST_TURNS:
            return _Spin(period)
        period, p_dot, _ = inverse_spin(frequencies)
    if timing is None or timing.best is None or timing.covariance is None:
        return _Spin(period, p_dot, p_dot_dot)

    (drift, bend, jerk), covariance = timing.best.tolist(), timing.covariance.tolist()
    variance = covariance[DRIFT][DRIFT]
    if jerk:  # Its shape slopes in the middle.
        drift -= 1.2 * jerk
        variance += 1.2 * (1.2 * covariance[JERK][JERK] - 2 * covariance[DRIFT][JERK])
    f0, f1, f2 = frequencies
    period, p_dot, curve = inverse_spin(
        (f0 - drift / duration, f1 - 8 * bend / duration**2, f2 - 48 * jerk / duration**3)
    )
    if candidate.lost_ephemeris:  # What it did to the period after the start is unknown, and may be large.
        return _Spin(period)
    # A pulse that comes a turn later over the observation has a period that is longer by this.
    per_turn = period * period / duration
    return _Spin(
        period_s=period,
        p_dot=p_dot,
        p_dot_dot=curve or p_dot_dot,
        period_sigma_s=per_turn * math.sqrt(variance),
        p_dot_sigma=8 * math.sqrt(covariance[BEND][BEND]) * per_turn / duration,
    )


@kernel
def _count_pulses(mean: Floats, weights: Floats, rows: int, width: float, harmonics: int) -> int:
    """The number of like and evenly spaced pulses in a profile. Where there is doubt, it is 1.

    A fold at N times the true period shows N pulses, and so has power in a comb of every Nth harmonic alone.
    """
    excess, variance = np.empty(harmonics), np.empty(harmonics)
    for h in range(harmonics):
        noise, reach = 2 / (rows * weights[h]), 1 / (1 + (1.5 * width * (h + 1)) ** 4)
        excess[h], variance[h] = reach * (power_of(mean, h) - noise), (reach * noise) ** 2
    for pulses in range(min(harmonics, _MOST_PULSES), 1, -1):
        on = off = on_variance = off_variance = 0.0
        for h in range(harmonics):
            off, off_variance = off + excess[h], off_variance + variance[h]
        for h in range(pulses - 1, harmonics, pulses):
            on, on_variance = on + excess[h], on_variance + variance[h]
        off, doubt = off - on, math.sqrt(max(off_variance - on_variance, 0.0))
        leak = _LEAK_OF_TWO if pulses == 2 else _LEAK_OF_MORE
        clear = on > 10 * math.sqrt(on_variance) and off + 2 * doubt < _INTERPULSE * min(pulses - 1, 3) * on
        if clear and off < leak * on + 3 * doubt:
            return pulses
    return 1


def _at_fundamental(panel: Panel, pulses: int) -> Panel:
    """The panel folded again, at its period over `pulses`."""
    bins = panel.shape[1]
    fewer = max(round(bins / pulses), 2 * (harmonics_in(bins) // pulses) + 1, MIN_BINS)
    spectra = np.fft.rfft(panel - panel[:, :1])
    return np.fft.irfft(spectra[:, ::pulses], fewer).astype(np.float32, order="C")
