"""A pulse's track down one panel, and the least-squares fit of its offsets to the pulse's time in each row."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from psrvote.arrays import Floats, Reals
from psrvote.candidate import Panel
from psrvote.kernels.compiled import kernel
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
)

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


class Track(NamedTuple):
    """A panel's rows, moved by some offsets, and the pulse that they then add up to."""

    source: PanelSpectra

    offsets: Reals
    """In turns, one for each shape."""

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

    best: Reals | None = None
    """The fitted offsets. They lie too near the others to be worth moving the rows again."""

    covariance: Reals | None = None

    @property
    def moved(self) -> bool:
        return any(self.offsets.tolist())


@dataclass(slots=True)
class LiveRows:
    """A panel's rows that are not zapped, and the shapes that a pulse's track down them can have.

    A track is a sum of these shapes, each times an offset. `terms` says how many of the offsets are to be fitted.
    """

    source: PanelSpectra
    shapes: Reals
    lags: Reals
    harmonics: int

    @classmethod
    def of(cls, panel: Panel, shapes: Reals, lags: Reals) -> "LiveRows | None":
        """The panel's live rows, or None if too few to search. `lags` are the turns by which each is late already."""
        source = PanelSpectra.of(panel, len(panel))
        if len(source.places) < MIN_ROWS:
            return None
        if len(source.places) < len(panel):
            live = source.places.astype(np.intp)
            shapes, lags = shapes.take(live, axis=1), lags[live]
        return cls(source, shapes, lags, harmonics_in(panel.shape[1]))

    def at(self, offsets: Reals) -> Track:
        """The track that has these offsets."""
        pulse = _moved(self.source.spectra, self.shapes, self.lags, offsets, self.harmonics)
        return Track(self.source, offsets, *pulse)

    def fitted(self, track: Track, terms: int) -> Track:
        """The track at the top of the peak that it is on. One that is too faint to fit stays as it is."""
        if track.snr < (_FAINTEST_RIVAL_SNR if track.moved else _FAINTEST_SNR):
            return track
        for steps in range(_MAX_STEPS + 1):
            best, covariance, sigmas = self.fit(track, terms)
            if sigmas < (_SETTLED_SIGMAS if track.moved else _MOVING_SIGMAS) or steps == _MAX_STEPS:
                break
            track = self.at(best)
        return Track(*track[:-2], best=best, covariance=covariance)  # `_replace` is slower.

    def fit(self, track: Track, terms: int) -> tuple[Reals, Reals, float]:
        """One step of the fit: better offsets, their covariance, and the step in standard deviations."""
        return _fit_lags(track.spectra, track.mean, track.weights, track.width, self.shapes[:terms], track.offsets)

    def stray(self, track: Track) -> bool:
        """Whether the rows hold some pulse that is off this track."""
        return _left_over(track.spectra, track.mean, track.weights) > _STRAY_SIGMAS * math.sqrt(2 * self.harmonics)

    def better(self, track: Track, offsets: Reals, terms: int) -> Track:
        """The peak near these offsets if it is the same signal as `track`'s and clearly stronger, else `track`."""
        rival = self.fitted(self.at(offsets), terms)
        if rival.snr < max(SECURE_SNR, track.snr + LEAST_GAIN):
            return track
        if track.snr >= _FAINTEST_SNR:
            turns = (rival.offsets - track.offsets) @ self.shapes
            remainder = _snr_without(rival.spectra, rival.mean, rival.weights, turns, track.mean, track.weights)
            if remainder > max(_FAINTEST_SNR, 0.75 * track.snr):
                return track
        return rival

    def scanned(self, track: Track, term: int, terms: int, spectra: Floats | None = None) -> Track:
        """The better of `track` and the best trial of one term. `spectra` may stand in for the track's."""
        gain, step = scan(track.spectra if spectra is None else spectra, track.weights, self.shapes[term])
        if gain < (WORTH_A_SCAN if track.snr < SECURE_SNR else WORTH_A_SCAN / 3):
            return track
        offsets = track.offsets.copy()
        offsets[term] += step
        return self.better(track, offsets, terms)


@kernel
def _moved(
    spectra: Floats, shapes: Reals, lags: Reals, offsets: Reals, harmonics: int
) -> tuple[Floats, Floats, Floats, float, float, float]:
    """The fields of a `Track` from `spectra` to `dip`, for rows that are moved by these offsets."""
    moved, phasor = spectra, np.empty(2 * HARMONICS, np.float32)
    for row in range(len(spectra)):
        turns = lags[row]
        for term in range(len(shapes)):
            turns += offsets[term] * shapes[term, row]
        if turns:
            if moved is spectra:
                moved = spectra.copy()
            delay_spectrum(-turns, phasor)
            for h in range(0, HARMONICS, WIDTH):
                real, imaginary = load(spectra, (row, h)), load(spectra, (row, HARMONICS + h))
                cos, sin = load(phasor, (h,)), load(phasor, (HARMONICS + h,))
                store(moved, (row, h), real * cos - imaginary * sin)
                store(moved, (row, HARMONICS + h), real * sin + imaginary * cos)
    mean, weights = mean_and_weights(moved, harmonics)
    pulse = find_pulse(mean, weights, len(moved))
    # No boxcar fits several pulses, nor a very bright one. Their power tells, beyond what noise could give.
    power = len(moved) * inner(mean, mean, weights) * (1 - 1 / len(moved)) - 2 * harmonics - 8 * math.sqrt(harmonics)
    snr, width = max(pulse.snr, 0.9 * math.sqrt(max(power, 0))), max(pulse.duty_cycle, 0.5 / harmonics)
    return moved, mean, weights, snr, width, pulse.dip_snr / (pulse.snr + 1e-9)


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
    smear, phasor = np.zeros(2 * HARMONICS, np.float32), np.empty(2 * HARMONICS, np.float32)
    whole = len(rival) * inner(rival_mean, rival_mean, rival_weights)
    for row in range(len(rival)):
        share = np.float32(inner(rival[row], rival_mean, rival_weights) / whole)
        delay_spectrum(turns[row], phasor)
        for j in range(2 * HARMONICS):
            smear[j] -= share * phasor[j]
    rest = mean.copy()
    add_product(rest, rival_mean, smear, 1.0)
    return find_pulse(rest, weights, len(rival)).snr


@kernel
def _fit_lags(
    spectra: Floats, mean: Floats, weights: Floats, width: float, shapes: Reals, offsets: Reals
) -> tuple[Reals, Reals, float]:
    """Better offsets for rows that have been moved by these, their covariance, and the step in standard deviations.

    Only the first offsets are fitted, one for each of `shapes`.
    """
    rows, terms = len(spectra), len(shapes) + 1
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
    _invert(normal)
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
    better, covariance, sigmas = offsets.copy(), np.empty((terms - 1, terms - 1)), 0.0
    for term in range(terms - 1):
        better[term] += trust * step[term]
        sigmas += step[term] ** 2 / (normal[term, term] * scatter)
        for other in range(terms - 1):
            covariance[term, other] = normal[term, other] * scatter
    return better, covariance, math.sqrt(sigmas)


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


@kernel
def _invert(matrix: Reals) -> None:
    """Invert a positive definite matrix in place, by Gauss–Jordan. LAPACK would make every worker import SciPy."""
    for pivot in range(len(matrix)):
        scale, matrix[pivot, pivot] = 1 / matrix[pivot, pivot], 1.0
        for column in range(len(matrix)):
            matrix[pivot, column] *= scale
        for row in range(len(matrix)):
            if row != pivot:
                factor, matrix[row, pivot] = matrix[row, pivot], 0.0
                for column in range(len(matrix)):
                    matrix[row, column] -= factor * matrix[pivot, column]
