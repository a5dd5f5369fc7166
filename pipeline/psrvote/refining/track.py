"""A pulse's track down one panel, and the least-squares fit of its offsets to the pulse's time in each row."""

import math
from typing import NamedTuple

import numpy as np

from psrvote.arrays import Floats, Reals
from psrvote.kernels.compiled import kernel
from psrvote.kernels.loops import invert
from psrvote.kernels.room import padded_rows
from psrvote.kernels.vectors import WIDTH, load, spread, store, total
from psrvote.refining.grid import scan
from psrvote.refining.matched_filter import find_pulse
from psrvote.refining.spectra import (
    HARMONICS,
    MIN_ROWS,
    PanelSpectra,
    add_product,
    delay_spectrum,
    harmonics_in,
    inner,
    mean_and_weights,
    power_of,
    spare_spectrum,
)

DRIFT, BEND, JERK = range(3)
"""The offsets of a track in time. One across the band has only the first, which is its sweep."""

Offsets = tuple[float, float, float]
"""In turns, one for each shape."""

UNMOVED = (0.0, 0.0, 0.0)

SECURE_SNR = 6.0
"""Noise seldom reaches this anywhere in the search, so it takes as much to leave the file's values."""

PLAIN_SNR = 10.0
"""A pulse this strong in one panel is near enough to its values for the other panel to show it too."""

LEAST_GAIN = 0.7
"""The S/N that another peak must add."""

WORTH_A_SCAN = 12.0
"""What a scan must add to the H statistic before its best trial is fitted. Noise does so one time in ten."""

_FAINTEST_SNR, _FAINTEST_RIVAL_SNR = 5.5, 4.0
"""Under the first there is no pulse to fit, and the file's values stay. A trial on a grid may yet be off its peak."""

_MOVING_SIGMAS, _SETTLED_SIGMAS = 3.0, 1.5
"""The step of a fit that is worth moving the file's rows for, and the one for which they are not moved again."""

_MAX_STEPS = 8
_STRAY_SIGMAS = 2.5

_PRIOR_TURNS = 0.5
"""How far an offset may be expected to lie. It settles those of which the rows say nothing."""

_PATCHY, _SEEN_SIGMAS = 3.0, 2.7
"""A pulse comes and goes if its strength varies by so many times the noise. It is then timed where it is seen."""

_NOMINAL_ROWS = 2
"""The scatter that noise alone would give counts as much as this many rows' own."""


class Fit(NamedTuple):
    """The offsets that suit the rows best. Where nothing was fitted they are the track's own, and the rest is NaN."""

    offsets: Offsets
    variances: Offsets

    drift_with_jerk: float
    """Their covariance."""


class Track(NamedTuple):
    """A panel's rows, moved by some offsets, and the pulse that they then add up to."""

    offsets: Offsets
    spectra: Floats
    mean: Floats

    weights: Floats
    """The inverse of each harmonic's variance between rows."""

    snr: float
    """Against that variance, so it levels off for a bright pulsar and is low for interference."""

    width: float
    """The pulse's, in turns."""

    dip: float
    """The best negative boxcar's S/N over the best positive one's. It is near 1 for a sinusoid or a jumble."""

    fit: Fit
    """Its offsets lie too near the others to be worth moving the rows again."""


class LiveRows(NamedTuple):
    """A panel's rows that are not zapped, and the shapes that a pulse's track down them can have.

    A track is a sum of these shapes, each times an offset. `terms` says how many of the offsets are to be fitted.
    """

    spectra: Floats
    shapes: Reals
    lags: Reals
    harmonics: int


@kernel
def live_rows(source: PanelSpectra, shapes: Reals, lags: Reals) -> LiveRows:
    """`lags` are the turns by which each row of the panel is late already."""
    count, harmonics = len(source.places), harmonics_in(source.panel.shape[1])
    if count == len(source.panel):
        return LiveRows(source.spectra, shapes, lags, harmonics)
    live_shapes, live_lags = np.empty((len(shapes), count)), np.empty(count)
    for row in range(count):
        live_lags[row] = lags[int(source.places[row])]
        for term in range(len(shapes)):
            live_shapes[term, row] = shapes[term, int(source.places[row])]
    return LiveRows(source.spectra, live_shapes, live_lags, harmonics)


@kernel
def no_track() -> Track:
    """What a panel gives that cannot be searched. Its S/N is 0."""
    nothing = np.empty(0, np.float32)
    return Track(UNMOVED, nothing.reshape(0, 0), nothing, nothing, 0.0, 0.0, 0.0, unfitted(UNMOVED))


@kernel
def was_searched(track: Track) -> bool:
    return len(track.spectra) >= MIN_ROWS


@kernel
def has_moved(offsets: Offsets) -> bool:
    return offsets[DRIFT] != 0 or offsets[BEND] != 0 or offsets[JERK] != 0


@kernel
def unfitted(offsets: Offsets) -> Fit:
    return Fit(offsets, (math.nan, math.nan, math.nan), math.nan)


@kernel
def is_fitted(fit: Fit) -> bool:
    return not math.isnan(fit.variances[0])


@kernel
def with_fit(track: Track, fit: Fit) -> Track:
    return Track(track.offsets, track.spectra, track.mean, track.weights, track.snr, track.width, track.dip, fit)


@kernel
def turns_along(shapes: Reals, offsets: Offsets, lags: Reals) -> Reals:
    """How late each row is on the track that has these offsets."""
    turns = np.empty(len(lags))
    for row in range(len(lags)):
        turns[row] = lags[row]
        for term in range(len(shapes)):
            turns[row] += offsets[term] * shapes[term, row]
    return turns


@kernel
def track_at(rows: LiveRows, offsets: Offsets) -> Track:
    moved = _moved(rows.spectra, turns_along(rows.shapes, offsets, rows.lags))
    count, harmonics = len(moved), rows.harmonics
    mean, weights = mean_and_weights(moved, harmonics)
    pulse = find_pulse(mean, weights, count)
    # No boxcar fits several pulses, nor a very bright one. Their power tells, beyond what noise could give.
    power = count * inner(mean, mean, weights) * (1 - 1 / count) - 2 * harmonics - 8 * math.sqrt(harmonics)
    snr, width = max(pulse.snr, 0.9 * math.sqrt(max(power, 0.0))), max(pulse.duty_cycle, 0.5 / harmonics)
    return Track(offsets, moved, mean, weights, snr, width, pulse.dip_snr / (pulse.snr + 1e-9), unfitted(offsets))


@kernel
def fitted(rows: LiveRows, track: Track, terms: int) -> Track:
    """The track at the top of the peak that it is on. One that is too faint to fit stays as it is."""
    if track.snr < (_FAINTEST_RIVAL_SNR if has_moved(track.offsets) else _FAINTEST_SNR):
        return track
    steps = 0
    while True:
        fit, sigmas = fit_step(rows, track, terms)
        if sigmas < (_SETTLED_SIGMAS if has_moved(track.offsets) else _MOVING_SIGMAS) or steps == _MAX_STEPS:
            return with_fit(track, fit)
        track, steps = track_at(rows, fit.offsets), steps + 1


@kernel
def strays(track: Track, harmonics: int) -> bool:
    """Whether the rows hold some pulse that is off this track."""
    return _left_over(track.spectra, track.mean, track.weights) > _STRAY_SIGMAS * math.sqrt(2 * harmonics)


@kernel
def better(rows: LiveRows, track: Track, offsets: Offsets, terms: int) -> Track:
    """The peak near these offsets if it is the same signal as `track`'s and clearly stronger, else `track`."""
    rival = fitted(rows, track_at(rows, offsets), terms)
    if rival.snr < max(SECURE_SNR, track.snr + LEAST_GAIN):
        return track
    if track.snr >= _FAINTEST_SNR:
        (drift, bend, jerk), own = rival.offsets, track.offsets
        apart = drift - own[DRIFT], bend - own[BEND], jerk - own[JERK]
        turns = turns_along(rows.shapes, apart, np.zeros(len(rows.lags)))
        remainder = _snr_without(rival.spectra, rival.mean, rival.weights, turns, track.mean, track.weights)
        if remainder > max(_FAINTEST_SNR, 0.75 * track.snr):
            return track
    return rival


@kernel
def scanned(rows: LiveRows, track: Track, spectra: Floats, term: int, terms: int) -> Track:
    """The better of `track` and the best trial of its drift or bend. `spectra` are its own, or stand in for them."""
    gain, step = scan(spectra, track.weights, rows.shapes[term])
    if gain < (WORTH_A_SCAN if track.snr < SECURE_SNR else WORTH_A_SCAN / 3):
        return track
    drift, bend, jerk = track.offsets
    return better(rows, track, (drift + step, bend, jerk) if term == DRIFT else (drift, bend + step, jerk), terms)


@kernel
def _moved(spectra: Floats, turns: Reals) -> Floats:
    """Each row made earlier by its `turns`. They are not copied if all of those are 0."""
    still = 0
    for row in range(len(turns)):
        still += turns[row] == 0
    if still == len(turns):
        return spectra
    moved, phasor = padded_rows(len(spectra), 2 * HARMONICS), spare_spectrum()
    for row in range(len(spectra)):
        delay_spectrum(-turns[row], phasor)
        for h in range(0, HARMONICS, WIDTH):
            real, imaginary = load(spectra, (row, h)), load(spectra, (row, HARMONICS + h))
            cos, sin = load(phasor, (h,)), load(phasor, (HARMONICS + h,))
            store(moved, (row, h), real * cos - imaginary * sin)
            store(moved, (row, HARMONICS + h), real * sin + imaginary * cos)
    return moved


@kernel
def _left_over(spectra: Floats, mean: Floats, weights: Floats) -> float:
    """How alike neighbouring rows are once their mean is gone, as they are where a pulse has left the track."""
    likeness = spread(0)
    for j in range(0, 2 * HARMONICS, WIDTH):
        middle, weight = load(mean, (j,)), load(weights, (j % HARMONICS,))
        for row in range(1, len(spectra)):
            likeness += (load(spectra, (row, j)) - middle) * (load(spectra, (row - 1, j)) - middle) * weight
    return total(likeness) / math.sqrt(len(spectra) - 1)


@kernel
def _snr_without(
    rival: Floats, rival_mean: Floats, rival_weights: Floats, turns: Reals, mean: Floats, weights: Floats
) -> float:
    """What is left of a profile's S/N once the trace of a rival, whose rows lie `turns` later, is taken from it."""
    smear, phasor, rest = spare_spectrum(), spare_spectrum(), spare_spectrum()
    whole = len(rival) * inner(rival_mean, rival_mean, rival_weights)
    for row in range(len(rival)):
        share = np.float32(inner(rival[row], rival_mean, rival_weights) / whole)
        delay_spectrum(turns[row], phasor)
        for j in range(2 * HARMONICS):
            smear[j] -= share * phasor[j]
    for j in range(2 * HARMONICS):
        rest[j] = mean[j]
    add_product(rest, rival_mean, smear, 1.0)
    return find_pulse(rest, weights, len(rival)).snr


@kernel
def fit_step(live: LiveRows, track: Track, offsets_to_fit: int) -> tuple[Fit, float]:
    """One step of the fit of the first few offsets, and its size in standard deviations."""
    offsets, spectra, mean, weights, _, width, _, _ = track
    shapes = live.shapes[:offsets_to_fit]
    rows, terms = len(spectra), offsets_to_fit + 1
    template, slope, response = _template(mean, weights, rows, width)
    size, slope_size = math.sqrt(inner(template, template, weights)), math.sqrt(inner(slope, slope, weights))
    strengths, lags = np.empty(rows), np.empty(rows)
    for row in range(rows):
        strengths[row] = inner(spectra[row], template, weights) / (size + 1e-20)
        lags[row] = inner(spectra[row], slope, weights) / (slope_size + 1e-20)
    gains = _gains(strengths, lags)

    # The pulse's own phase is the last term.
    design = np.empty((terms, rows))
    for term in range(terms):
        for row in range(rows):
            design[term, row] = gains[row] * response * (shapes[term, row] if term < len(shapes) else 1.0)
    normal, projections = np.zeros((terms, terms)), np.zeros(terms)
    for term in range(terms):
        normal[term, term] = 1 / _PRIOR_TURNS**2
        projections[term] = -offsets[term] / _PRIOR_TURNS**2 if term < len(shapes) else 0.0
        for row in range(rows):
            projections[term] += design[term, row] * lags[row]
            for other in range(terms):
                normal[term, other] += design[term, row] * design[other, row]
    invert(normal)
    step = np.zeros(terms)
    for term in range(terms):
        for other in range(terms):
            step[term] += normal[term, other] * projections[other]

    # The rows' own scatter about the fit takes in jitter and interference.
    squares, freedom, gained, size = float(_NOMINAL_ROWS), -terms, 0.0, 1e-20
    for row in range(rows):
        if gains[row]:
            fitted = 0.0
            for term in range(terms):
                fitted += design[term, row] * step[term]
            squares, freedom = squares + (lags[row] - fitted) ** 2, freedom + 1
            gained, size = gained + fitted * fitted, size + design[-1, row] ** 2
    scatter = squares / (max(freedom, 0) + _NOMINAL_ROWS)
    # Lags are in proportion to delays only within the pulse.
    trust = min(width / 3 / math.sqrt(gained / size + 1e-20), 1.0)
    moves, variances, sigmas = np.zeros(len(offsets)), np.zeros(len(offsets)), 0.0
    for term in range(offsets_to_fit):
        moves[term], variances[term] = trust * step[term], normal[term, term] * scatter
        sigmas += step[term] ** 2 / variances[term]
    best = offsets[DRIFT] + moves[DRIFT], offsets[BEND] + moves[BEND], offsets[JERK] + moves[JERK]
    drift_with_jerk = normal[DRIFT, JERK] * scatter if offsets_to_fit > JERK else 0.0
    return Fit(best, (variances[DRIFT], variances[BEND], variances[JERK]), drift_with_jerk), math.sqrt(sigmas)


@kernel
def _template(mean: Floats, weights: Floats, rows: int, width: float) -> tuple[Floats, Floats, float]:
    """The smoothed profile, its slope, and the S/N in that slope of a row that is a whole turn late."""
    template, slope = np.empty(2 * HARMONICS, np.float32), np.empty(2 * HARMONICS, np.float32)
    signal = noise = 1e-20
    for h in range(HARMONICS):
        power, radians = rows * weights[h] * power_of(mean, h), 2 * math.pi * (h + 1)
        # The harmonics that a pulse of this width has, and any other that stands well above the noise.
        trust = max(1 / (1 + (1.6 * width * (h + 1)) ** 6), 1 - 16 / (power + 1e-9))
        template[h], template[HARMONICS + h] = trust * mean[h], trust * mean[HARMONICS + h]
        slope[h], slope[HARMONICS + h] = radians * template[HARMONICS + h], -radians * template[h]
        # Noise adds 2 to each power and tells nothing of the phase. The search for a peak adds a little more.
        signal += trust * radians**2 * (power - 2.5) if weights[h] else 0.0
        noise += (trust * radians) ** 2 * power
    return template, slope, max(signal, noise / 3) / math.sqrt(noise * rows)


@kernel
def _gains(strengths: Reals, lags: Reals) -> Reals:
    """Each row's share of the pulse: even, unless it plainly comes and goes. Rows without it then have none."""
    rows, mean, scatter, noise = len(strengths), 0.0, 0.0, 0.0
    for row in range(rows):
        mean += strengths[row] / rows
    for row in range(rows):
        scatter += (strengths[row] - mean) ** 2 / rows
        noise += lags[row] ** 2 / rows
    gains, outstanding = np.ones(rows), 0
    for row in range(rows):
        outstanding += strengths[row] > 2 * mean + _SEEN_SIGMAS * math.sqrt(noise)
    if (scatter > _PATCHY * noise or outstanding > 1) and mean > 0:
        for row in range(rows):
            gains[row] = strengths[row] / mean if strengths[row] > _SEEN_SIGMAS * math.sqrt(noise) else 0.0
    return gains
