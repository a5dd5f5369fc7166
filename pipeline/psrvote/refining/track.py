"""A pulse's track down one panel, and the steps that improve on it."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from psrvote.arrays import Floats, Reals
from psrvote.candidate import Panel
from psrvote.kernels.compiled import kernel
from psrvote.kernels.vectors import WIDTH, load, spread, store, total
from psrvote.refining.fit import fit_lags
from psrvote.refining.matched_filter import find_pulse
from psrvote.refining.scan import scan
from psrvote.refining.spectra import (
    HARMONICS,
    MIN_ROWS,
    PanelSpectra,
    add_product,
    delay_spectrum,
    harmonics_in,
    inner,
    mean_and_weights,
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
    """With that variance as the noise, so it levels off for a bright pulsar and is low for interference."""

    width: float

    dip: float
    """The best negative boxcar's S/N over the best positive one's. It is near 1 for a sinusoid or a jumble."""

    best: Reals | None = None
    """The fitted offsets. They lie too near the others to be worth moving the rows again."""

    covariance: Reals | None = None

    @property
    def moved(self) -> bool:
        return any(self.offsets.tolist())


@dataclass(slots=True)
class Rows:
    """A panel's live rows, and the shapes that a pulse's track down them can have."""

    source: PanelSpectra
    shapes: Reals
    lags: Reals
    harmonics: int

    @classmethod
    def of(cls, panel: Panel, shapes: Reals, lags: Reals) -> "Rows | None":
        """None if they are too few to search. `lags` are the turns by which each is known to be late."""
        source = PanelSpectra.of(panel, len(panel))
        if len(source.places) < MIN_ROWS:
            return None
        if len(source.places) < len(panel):
            live = source.places.astype(np.intp)
            shapes, lags = shapes.take(live, axis=1), lags[live]
        return cls(source, shapes, lags, harmonics_in(panel.shape[1]))

    def at(self, offsets: Reals) -> Track:
        return Track(
            self.source, offsets, *_moved(self.source.spectra, self.shapes, self.lags, offsets, self.harmonics)
        )

    def fitted(self, track: Track, terms: int) -> Track:
        """With the first few offsets at the top of the peak that they are on."""
        if track.snr < (_FAINTEST_RIVAL_SNR if track.moved else _FAINTEST_SNR):
            return track
        for steps in range(_MAX_STEPS + 1):
            best, covariance, sigmas = self.fit(track, terms)
            if sigmas < (_SETTLED_SIGMAS if track.moved else _MOVING_SIGMAS) or steps == _MAX_STEPS:
                break
            track = self.at(best)
        return Track(*track[:-2], best, covariance)

    def fit(self, track: Track, terms: int) -> tuple[Reals, Reals, float]:
        return fit_lags(track.spectra, track.mean, track.weights, track.width, self.shapes[:terms], track.offsets)

    def stray(self, track: Track) -> bool:
        """Whether the rows hold some pulse that is off this track."""
        return _left_over(track.spectra, track.mean, track.weights) > _STRAY_SIGMAS * math.sqrt(2 * self.harmonics)

    def better(self, track: Track, offsets: Reals, terms: int) -> Track:
        """The peak near these offsets if it is the same signal as `track`'s and clearly stronger, else `track`."""
        rival = self.fitted(self.at(offsets), terms)
        if rival.snr < max(SECURE_SNR, track.snr + LEAST_GAIN):
            return track
        if track.snr >= SECURE_SNR:
            turns = (rival.offsets - track.offsets) @ self.shapes
            remainder = _snr_without(rival.spectra, rival.mean, rival.weights, turns, track.mean, track.weights)
            if remainder > max(SECURE_SNR, 0.75 * track.snr):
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
