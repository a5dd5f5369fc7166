"""The search of a time–phase panel for its drift, bend and jerk."""

import numpy as np

from psrvote.arrays import Reals
from psrvote.kernels.compiled import kernel
from psrvote.refining.grid import STEP, scan, search_panel
from psrvote.refining.spectra import MIN_ROWS
from psrvote.refining.track import (
    BEND,
    DRIFT,
    JERK,
    LEAST_GAIN,
    SECURE_SNR,
    UNMOVED,
    WORTH_A_SCAN,
    Fit,
    LiveRows,
    Track,
    better,
    fit_step,
    fitted,
    no_track,
    scanned,
    strays,
    track_at,
    with_fit,
)

_WORTH_A_LOOK = 18.0
"""The H statistic that noise reaches somewhere in the grid about one time in ten."""

_JERK_SIGMAS, _JERK_ROWS = 4.0, 8
_JERKS = (-1.0, -0.75, -0.5, -0.25, 0.25, 0.5, 0.75, 1.0)

_LONG_GAP = 8
"""So many times the usual step between two rows."""

_SHORT_SCAN = 1 / 3
"""The share of the observation under which the usual search covers too little drift within a scan."""

_SURE_TURNS = 1 / 6
"""The error at which the nearest whole number of turns is the right one at 3σ."""


@kernel
def timing_shapes(spans: Reals) -> Reals:
    """How late each sub-integration is for one turn of drift, of bend and of jerk."""
    shapes = np.empty((3, len(spans)))
    for row in range(len(spans)):
        x = spans[row, 0] + spans[row, 1] - 1
        shapes[DRIFT, row], shapes[BEND, row], shapes[JERK, row] = x / 2, x * x - 1 / 3, x * x * x - 0.6 * x
    return shapes


@kernel
def find_timing(rows: LiveRows) -> Track:
    if len(rows.spectra) < MIN_ROWS:
        return no_track()
    home, times = track_at(rows, UNMOVED), rows.shapes[DRIFT]  # At the file's values.
    track = fitted(rows, home, 2)
    track = scanned(rows, track, track.spectra, DRIFT, 2)
    statistic, drift, bend = search_panel(home.spectra, home.weights, times)
    if statistic > _WORTH_A_LOOK and abs(drift - track.offsets[DRIFT]) + abs(bend - track.offsets[BEND]) > STEP:
        track = better(rows, track, (drift, bend, 0.0), 2)
    within, longest = _within_scans(times)
    if 0 < longest < _SHORT_SCAN * (times[-1] - times[0]):
        return _across_gaps(rows, track, home, within, longest)
    if track.snr < SECURE_SNR or len(track.spectra) < _JERK_ROWS:
        return track
    bent = scanned(rows, track, track.spectra, BEND, 2)
    if bent.mean is not track.mean:
        track = scanned(rows, bent, bent.spectra, DRIFT, 2)
    return _with_jerk(rows, track, home, statistic)


@kernel
def _within_scans(times: Reals) -> tuple[Reals, float]:
    """Each row's time from the middle of its scan, which is a run of rows with no long gap; and the longest scan."""
    mean_step, usual, short_steps = (times[-1] - times[0]) / (len(times) - 1), 0.0, 0
    for row in range(1, len(times)):
        if times[row] - times[row - 1] <= 1.5 * mean_step:
            usual, short_steps = usual + times[row] - times[row - 1], short_steps + 1
    within, longest, first = np.empty(len(times)), 0.0, 0
    for last in range(len(times)):
        if last + 1 == len(times) or times[last + 1] - times[last] > _LONG_GAP * usual / short_steps:
            for row in range(first, last + 1):
                within[row] = times[row] - (times[first] + times[last]) / 2
            longest, first = max(longest, times[last] - times[first]), last + 1
    return within, longest


@kernel
def _across_gaps(rows: LiveRows, track: Track, home: Track, within: Reals, longest: float) -> Track:
    """The track through short scans that lie far apart. A small slope in each is many turns between them."""
    times, shares = rows.shapes[DRIFT], np.empty(len(within))
    mean = squares = squares_within = 0.0
    for row in range(len(within)):
        shares[row] = within[row] / longest
        mean, squares = mean + times[row] / len(times), squares + times[row] ** 2
        squares_within += within[row] ** 2
    drift = scan(home.spectra, home.weights, shares)[1] / longest
    drift += scan(track_at(rows, (drift, 0.0, 0.0)).spectra, home.weights, times)[1]
    track = better(rows, track, (drift, 0.0, 0.0), 2)
    # Unless the scans' own slope counts the turns between them, the period is known only as well as that slope.
    offsets, variances, drift_with_jerk = track.fit
    alone = variances[DRIFT] * (squares - len(times) * mean * mean) / squares_within
    if alone > _SURE_TURNS**2:
        return with_fit(track, Fit(offsets, (alone, variances[BEND], variances[JERK]), drift_with_jerk))
    return track


@kernel
def _with_jerk(rows: LiveRows, track: Track, home: Track, statistic: float) -> Track:
    """The track with a jerk too, if the rows call for one.

    A little jerk shows in the fit. More leaves part of the pulse off the track, and must beat the grid's `statistic`.
    """
    fit, _ = fit_step(rows, track, 3)
    if fit.offsets[JERK] ** 2 > _JERK_SIGMAS**2 * fit.variances[JERK]:
        track = fitted(rows, track_at(rows, fit.offsets), 3)
    if not strays(track, rows.harmonics):
        return track
    best, offsets = -np.inf, UNMOVED
    for jerk in _JERKS:
        trial, drift, bend = search_panel(track_at(rows, (0.0, 0.0, jerk)).spectra, home.weights, rows.shapes[DRIFT])
        if trial >= best:
            best, offsets = trial, (drift, bend, jerk)
    if best < statistic + WORTH_A_SCAN:
        return track
    jerked = better(rows, track, offsets, 3)
    return jerked if jerked.snr > track.snr + 2 * LEAST_GAIN else track
