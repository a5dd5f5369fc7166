"""The search of each panel: drift, bend and jerk in time, and sweep across the band. All are in turns."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from psrvote.arrays import Flags, Reals
from psrvote.candidate import Panel
from psrvote.refining.grid import STEP, search_panel
from psrvote.refining.scan import without_undispersed
from psrvote.refining.spectra import HARMONICS, harmonics_in, standard_rows
from psrvote.refining.track import LEAST_GAIN, SECURE_SNR, WORTH_A_SCAN, Rows, Track

DRIFT, BEND, JERK = range(3)
"""The terms of `timing_shapes`."""

_WORTH_A_LOOK = 18.0
"""An H statistic that noise reaches somewhere in a panel's grid about one time in ten."""

_PULSE_LIKE = 0.7
"""The deepest dip, against its peak, of a profile that is one positive pulse."""

_JERK_SIGMAS, _JERK_ROWS = 4.0, 8
_JERKS = (-1.0, -0.75, -0.5, -0.25, 0.25, 0.5, 0.75, 1.0)

_LIT_SNR = 4.2
"""Noise reaches this at some phase in about one row in a thousand."""


@dataclass(slots=True)
class Dispersion:
    shares: Reals
    """How late each sub-band is for one turn of sweep across the band: from ½ for the lowest to −½."""

    file_sweep: float
    """The turns of sweep that the file's DM took out."""


@dataclass(slots=True)
class Alignment:
    """The tracks that were found, where a panel could be searched, and the panels along them."""

    timing: Track | None
    sweep: Track | None
    subints: Panel
    subbands: Panel

    time_focus: float = 1.0
    band_focus: float = 1.0

    weights: Panel | None = None
    """Of a cube's cells."""


Search = Callable[[Flags | None], Alignment]
"""Takes the sub-integrations to time the pulse in, or None for all."""


@cache
def timing_shapes(parts: int) -> Reals:
    """How late each sub-integration is for one turn of drift, of bend and of jerk. None moves the mean phase."""
    times = (2 * np.arange(parts) + 1) / parts - 1
    return np.array([times / 2, times**2 - 1 / 3, times**3 - 0.6 * times])


@cache
def no_lags(rows: int) -> Reals:
    return np.zeros(rows)


def find_timing(subints: Panel, lags: Reals, lit: Flags | None) -> Track | None:
    """The drift, bend and jerk of the time–phase panel, or of its `lit` rows. None if it cannot be searched."""
    rows = Rows.of(subints if lit is None else subints * lit[:, None], timing_shapes(len(subints)), lags)
    if rows is None:
        return None
    home = rows.at(np.zeros(3))
    track = rows.scanned(rows.fitted(home, 2), DRIFT, 2)
    statistic, drift, bend = search_panel(home.spectra, home.weights, rows.shapes[DRIFT])
    if statistic > _WORTH_A_LOOK and abs(drift - track.offsets[DRIFT]) + abs(bend - track.offsets[BEND]) > STEP:
        track = rows.better(track, np.array([drift, bend, 0]), 2)
    if track.snr < SECURE_SNR or len(track.spectra) < _JERK_ROWS:
        return track
    if (bent := rows.scanned(track, BEND, 2)) is not track:
        track = rows.scanned(bent, DRIFT, 2)
    return _with_jerk(rows, track, home, statistic)


def _with_jerk(rows: Rows, track: Track, home: Track, statistic: float) -> Track:
    """A little jerk shows in the fit. More leaves part of the pulse off the track, and must beat the plain grid."""
    best, covariance, _ = rows.fit(track, 3)
    if best[JERK] ** 2 > _JERK_SIGMAS**2 * covariance[JERK, JERK]:
        track = rows.fitted(rows.at(best), 3)
    if not rows.stray(track):
        return track
    with_jerk, *offsets = max(
        (*search_panel(rows.at(np.array([0, 0, jerk])).spectra, home.weights, rows.shapes[DRIFT]), jerk)
        for jerk in _JERKS
    )
    if with_jerk < statistic + WORTH_A_SCAN:
        return track
    jerked = rows.better(track, np.array(offsets), 3)
    return jerked if jerked.snr > track.snr + 2 * LEAST_GAIN else track


def find_sweep(
    subbands: Panel, lags: Reals, dispersion: Dispersion | None, start: float, timing: Track | None
) -> Track | None:
    """The turns by which the lowest sub-band still lags the highest. None if the panel cannot be searched."""
    if dispersion is None or (rows := Rows.of(subbands, dispersion.shares[None], lags)) is None:
        return None
    home = rows.at(np.array([start]))
    if _is_drawn_to_zero(track := rows.fitted(home, 1), start, dispersion, timing):
        track = home
    dispersed = without_undispersed(track.spectra, rows.shapes[0], dispersion.file_sweep + track.offsets.item())
    rival = rows.scanned(track, 0, 1, dispersed)
    if rival is track and rows.stray(track):  # A pulsar near zero DM has gone with the interference.
        rival = rows.scanned(track, 0, 1)
    return track if rival is track or _is_drawn_to_zero(rival, start, dispersion, timing) else rival


def _is_drawn_to_zero(sweep: Track, start: float, dispersion: Dispersion, timing: Track | None) -> bool:
    """Interference is strongest at zero DM or near it, and must not draw a pulsar there."""
    if sweep.covariance is None:
        return False
    moved, left = abs(sweep.offsets.item() - start), abs(dispersion.file_sweep + sweep.offsets.item())
    in_time = timing.width if timing and timing.snr >= SECURE_SNR else math.inf
    if moved < min(sweep.width, in_time) / 2:
        return False
    # A pulse that was sharp in time at the old DM was not so far from its own.
    if sweep.dip > _PULSE_LIKE or moved > 3 * in_time:
        return left < max(moved if in_time == math.inf else moved / 5, sweep.width / 6)
    return left < max(3 * math.sqrt(sweep.covariance.item()), sweep.width / 6)


def lit_rows(subints: Panel, sweep: Track) -> Flags:
    """Which sub-integrations plainly show the pulse of the frequency–phase panel, at any phase."""
    rows, numbers = standard_rows(subints, len(subints))
    bins, count = subints.shape[1], harmonics_in(subints.shape[1])
    pulse = np.append(0, sweep.mean[:count] + 1j * sweep.mean[HARMONICS : HARMONICS + count])
    likeness = np.fft.irfft(np.fft.rfft(rows)[:, : count + 1] * pulse.conj(), bins).max(axis=1)
    snr = likeness * bins / math.sqrt(2) / np.linalg.norm(pulse)
    return np.isin(np.arange(len(subints)), numbers[snr > _LIT_SNR])
