"""The search of a frequency–phase panel for its sweep: the turns by which the lowest sub-band lags the highest."""

import math
from typing import NamedTuple

import numpy as np

from psrvote.arrays import Reals
from psrvote.candidate import DISPERSION
from psrvote.kernels.compiled import kernel
from psrvote.refining.grid import without_undispersed
from psrvote.refining.spectra import MIN_ROWS
from psrvote.refining.track import (
    SECURE_SNR,
    UNMOVED,
    Fit,
    LiveRows,
    Track,
    fitted,
    is_fitted,
    no_track,
    scanned,
    strays,
    track_at,
    with_fit,
)

_PULSE_LIKE = 0.7
"""The deepest dip, against its peak, of a profile that is one positive pulse."""

_MEASURED_SIGMAS, _LOW_DM = 3.0, 10.0
"""A fold measures its DM if that is so many times its error. A DM under the second counts as the second."""

_SURELY_ELSEWHERE = 4.0
"""The standard deviations from the search's DM at which even a poor measurement is believed."""


class Dispersion(NamedTuple):
    """What the search needs to know of the band."""

    shapes: Reals
    """The one shape: how late each sub-band is for a turn of sweep, from ½ for the lowest to −½."""

    dm_per_turn: float
    """It is 0 if the DM cannot be searched."""

    file_sweep: float
    """The turns of sweep that the file's DM took out."""


@kernel
def delay_across(frequencies_mhz: Reals) -> float:
    """The seconds by which the lowest sub-band lags the highest, for a DM of 1."""
    return DISPERSION * (1 / frequencies_mhz[0] ** 2 - 1 / frequencies_mhz[-1] ** 2)


@kernel
def dispersion_of(frequencies_mhz: Reals, period_s: float, dm: float) -> Dispersion:
    """Frequencies that are not known are 0."""
    lowest, highest = 1 / frequencies_mhz[0] ** 2, 1 / frequencies_mhz[-1] ** 2
    shapes, sweep_s = np.zeros((1, len(frequencies_mhz))), delay_across(frequencies_mhz)
    if math.isnan(dm) or not 0 < sweep_s < math.inf:
        return Dispersion(shapes, 0.0, 0.0)
    for band in range(len(frequencies_mhz)):
        shapes[0, band] = (1 / frequencies_mhz[band] ** 2 - highest) / (lowest - highest) - 0.5
    return Dispersion(shapes, period_s / sweep_s, dm * sweep_s / period_s)


@kernel
def find_sweep(rows: LiveRows, dispersion: Dispersion, start: float, timing: Track) -> Track:
    if not dispersion.dm_per_turn or len(rows.spectra) < MIN_ROWS:
        return no_track()
    home = track_at(rows, (start, 0.0, 0.0))
    track = fitted(rows, home, 1)
    if _is_drawn_to_zero(track, start, dispersion.file_sweep, timing):
        track = home
    dispersed = without_undispersed(track.spectra, rows.shapes[0], dispersion.file_sweep + track.offsets[0])
    rival = scanned(rows, track, dispersed, 0, 1)
    # A pulsar near zero DM has gone with the interference.
    if rival.mean is track.mean and strays(track, rows.harmonics):
        rival = scanned(rows, track, track.spectra, 0, 1)
    if not _is_drawn_to_zero(rival, start, dispersion.file_sweep, timing):
        track = rival
    if _is_unmeasured(track.fit, dispersion):
        track = track_at(rows, UNMOVED) if start else home
    return _not_below_zero(rows, track, -dispersion.file_sweep)


@kernel
def _is_unmeasured(fit: Fit, dispersion: Dispersion) -> bool:
    """Whether the fold knows too little of its DM to correct the search's, as in a narrow band or at a long period."""
    sigma = math.sqrt(fit.variances[0])
    scale = max(dispersion.file_sweep, _LOW_DM / dispersion.dm_per_turn)
    return sigma > scale / _MEASURED_SIGMAS and abs(fit.offsets[0]) < _SURELY_ELSEWHERE * sigma


@kernel
def _not_below_zero(rows: LiveRows, track: Track, zero_dm: float) -> Track:
    """The track, held at the sweep of zero DM if it has gone past that."""
    (best, _, _), variances, _ = track.fit
    if best >= zero_dm and track.offsets[0] >= zero_dm:
        return track
    if track.offsets[0] < zero_dm:
        track = track_at(rows, (zero_dm, 0.0, 0.0))
    return with_fit(track, Fit((max(best, zero_dm), 0.0, 0.0), variances, 0.0))


@kernel
def _is_drawn_to_zero(sweep: Track, start: float, file_sweep: float, timing: Track) -> bool:
    """Whether the sweep has left a pulsar for interference, which is strongest at zero DM or near it."""
    if not is_fitted(sweep.fit):
        return False
    moved, left = abs(sweep.offsets[0] - start), abs(file_sweep + sweep.offsets[0])
    in_time = timing.width if timing.snr >= SECURE_SNR else math.inf
    if moved < min(sweep.width, in_time) / 2:
        return False
    # A pulse that was sharp in time at the old DM was not so far from its own.
    if sweep.dip > _PULSE_LIKE or moved > 3 * in_time:
        return left < max(moved if in_time == math.inf else moved / 5, sweep.width / 6)
    return left < max(3 * math.sqrt(sweep.fit.variances[0]), sweep.width / 6)
