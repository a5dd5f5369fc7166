"""The pulse's track down one panel: where it is, and how well that is known."""

import math
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from psrvote.arrays import Flags, Floats, Reals
from psrvote.candidate import Panel
from psrvote.compiled import kernel
from psrvote.matched_filter import find_pulse
from psrvote.refining.fit import fit_lags
from psrvote.refining.grid import STEP, search_panel
from psrvote.refining.scan import scan, without_undispersed
from psrvote.spectra import (
    HARMONICS,
    MIN_ROWS,
    add_product,
    delay_spectrum,
    fourier_basis,
    harmonics_in,
    inner,
    mean_and_weights,
    standard_rows,
    to_spectra,
)
from psrvote.vectors import WIDTH, load, spread, store, total

DRIFT, BEND, JERK = range(3)
"""The terms of `timing_shapes`."""

_FAINTEST_SNR, _FAINTEST_RIVAL_SNR = 5.5, 4.0
"""Under the first there is no pulse to fit, and the file's values stay. A trial on a grid may yet be off its peak."""

SECURE_SNR = 6.0
"""Noise seldom reaches this anywhere in the search, so it takes as much to leave the file's values."""

_WORTH_A_LOOK = 18.0
"""An H statistic that noise reaches somewhere in a panel's grid about one time in ten."""

_WORTH_A_SCAN = 12.0
LEAST_GAIN = 0.7
_SETTLED_SIGMAS, _MOVING_SIGMAS, _JERK_SIGMAS = 1.5, 3.0, 4.0
_MAX_STEPS = 8
_STRAY_SIGMAS = 2.5
_PULSE_LIKE = 0.7
_JERK_ROWS = 8
_JERKS = (-1.0, -0.75, -0.5, -0.25, 0.25, 0.5, 0.75, 1.0)
_LIT_SNR = 4.2


@cache
def timing_shapes(parts: int) -> Reals:
    """How late each sub-integration is for one turn of drift, of bend and of jerk. None moves the mean phase."""
    times = (2 * np.arange(parts) + 1) / parts - 1
    return np.array([times / 2, times**2 - 1 / 3, times**3 - 0.6 * times])


class Track(NamedTuple):
    """A panel's rows, moved by some offsets, and the pulse that they then add up to."""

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

    spectra: Floats
    shapes: Reals
    lags: Reals
    harmonics: int

    @classmethod
    def of(cls, panel: Panel, shapes: Reals, lags: Reals) -> "Rows | None":
        """None if they are too few to search. `lags` are the turns by which each is known to be late."""
        bins = panel.shape[1]
        rows = cls(*_live_rows(panel, shapes, lags, fourier_basis(bins)), harmonics_in(bins))
        return rows if len(rows.spectra) >= MIN_ROWS else None

    def at(self, offsets: Reals) -> Track:
        return Track(offsets, *_moved(self.spectra, self.shapes, self.lags, offsets, self.harmonics))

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
        if gain < (_WORTH_A_SCAN if track.snr < SECURE_SNR else _WORTH_A_SCAN / 3):
            return track
        offsets = track.offsets.copy()
        offsets[term] += step
        return self.better(track, offsets, terms)


def find_timing(rows: Rows) -> Track:
    """The drift, bend and jerk of the time–phase panel."""
    home = rows.at(np.zeros(3))
    track = rows.scanned(rows.fitted(home, 2), DRIFT, 2)
    statistic, drift, bend = search_panel(home.spectra, home.weights, rows.shapes[DRIFT])
    distance = abs(drift - track.offsets.item(DRIFT)) + abs(bend - track.offsets.item(BEND))
    if statistic > _WORTH_A_LOOK and distance > STEP:
        track = rows.better(track, np.array([drift, bend, 0]), 2)
    if track.snr < SECURE_SNR or len(rows.spectra) < _JERK_ROWS:
        return track

    if (bent := rows.scanned(track, BEND, 2)) is not track:
        track = rows.scanned(bent, DRIFT, 2)
    best, covariance, _ = rows.fit(track, 3)
    if best[JERK] ** 2 > _JERK_SIGMAS**2 * covariance[JERK, JERK]:
        track = rows.fitted(rows.at(best), 3)
    if not rows.stray(track):
        return track
    with_jerk, *offsets = max(_grid_with_jerk(rows, home, jerk) for jerk in _JERKS)
    if with_jerk < statistic + _WORTH_A_SCAN:
        return track
    jerked = rows.better(track, np.array(offsets), 3)
    return jerked if jerked.snr > track.snr + 2 * LEAST_GAIN else track


def _grid_with_jerk(rows: Rows, home: Track, jerk: float) -> tuple[float, float, float, float]:
    turned = _turned(rows.spectra, rows.shapes, rows.lags, np.array([0, 0, jerk]))
    return *search_panel(turned, home.weights, rows.shapes[DRIFT]), jerk


def lit_rows(subints: Panel, sweep: Track) -> Flags:
    """Which sub-integrations plainly show the pulse of the frequency–phase panel, at any phase."""
    rows, numbers = standard_rows(subints, np.arange(float(len(subints))), len(subints))
    bins, count = subints.shape[1], harmonics_in(subints.shape[1])
    pulse = np.append(0, sweep.mean[:count] + 1j * sweep.mean[HARMONICS : HARMONICS + count])
    likeness = np.fft.irfft(np.fft.rfft(rows)[:, : count + 1] * pulse.conj(), bins).max(axis=1)
    snr = likeness * bins / math.sqrt(2) / np.linalg.norm(pulse)
    return np.isin(np.arange(len(subints)), numbers[snr > _LIT_SNR])


def find_sweep(rows: Rows, start: float, file_sweep: float, timing: Track | None) -> Track:
    """The turns by which the lowest sub-band still lags the highest. `file_sweep` is what the file took out."""
    home, shares = rows.at(np.array([start])), rows.shapes[0]
    sharp = timing.width if timing and timing.snr >= SECURE_SNR else math.inf

    def is_undispersed(track: Track) -> bool:
        """Interference is strongest at zero DM, and must not draw a pulsar there."""
        moved, left = abs(track.offsets.item() - start), abs(file_sweep + track.offsets.item())
        if track.covariance is None or moved < min(track.width, sharp) / 2:
            return False
        if track.dip > _PULSE_LIKE or moved > 3 * sharp:
            return left < moved * (1 if sharp == math.inf else 0.2) or left < track.width / 6
        return left < max(3 * math.sqrt(track.covariance.item()), track.width / 6)

    if is_undispersed(track := rows.fitted(home, 1)):
        track = home
    dispersed = without_undispersed(track.spectra, shares, file_sweep + track.offsets.item())
    rival = rows.scanned(track, 0, 1, dispersed)
    if rival is track and rows.stray(track):  # A pulsar near zero DM has gone with the interference.
        rival = rows.scanned(track, 0, 1)
    return track if is_undispersed(rival) else rival


@kernel
def _live_rows(panel: Panel, shapes: Reals, lags: Reals, basis: Floats) -> tuple[Floats, Reals, Reals]:
    rows, numbers = standard_rows(panel, np.arange(float(len(panel))), len(panel))
    live_shapes, live_lags = np.empty((len(shapes), len(rows))), np.empty(len(rows))
    for row in range(len(rows)):
        live_lags[row] = lags[int(numbers[row])]
        for term in range(len(shapes)):
            live_shapes[term, row] = shapes[term, int(numbers[row])]
    return to_spectra(rows, basis), live_shapes, live_lags


@kernel
def _turned(spectra: Floats, shapes: Reals, lags: Reals, offsets: Reals) -> Floats:
    moved, phasor = np.zeros(spectra.shape, np.float32), np.empty(2 * HARMONICS, np.float32)
    for row in range(len(spectra)):
        turns = lags[row]
        for term in range(len(shapes)):
            turns += offsets[term] * shapes[term, row]
        if turns:
            delay_spectrum(-turns, phasor)
            add_product(moved[row], spectra[row], phasor, 1.0)
        else:
            for j in range(0, 2 * HARMONICS, WIDTH):
                store(moved, (row, j), load(spectra, (row, j)))
    return moved


@kernel
def _moved(
    spectra: Floats, shapes: Reals, lags: Reals, offsets: Reals, harmonics: int
) -> tuple[Floats, Floats, Floats, float, float, float]:
    moved = _turned(spectra, shapes, lags, offsets)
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
