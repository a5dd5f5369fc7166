"""The matched filter, and the shape of the profile that it finds."""

import math
from typing import NamedTuple

import numpy as np

from psrvote.arrays import Floats
from psrvote.compiled import kernel
from psrvote.products import multiply
from psrvote.scores.physical.spectra import HARMONICS, add_product, delay_spectrum, inner, power_of

PHASES = 256
_HALF = PHASES // 2
_WIDTHS = np.array([1, 3, 5, 7, 10, 14, 20, 28, 40, 56, 80, 112])
_ORDERS = np.arange(1, HARMONICS + 1)
# The spectrum of each boxcar, centred on phase 0.
_BOXCARS = (np.sin(np.pi * np.outer(_WIDTHS, _ORDERS) / PHASES) / np.sin(np.pi * _ORDERS / PHASES)).astype(np.float32)
_ANGLES = 2 * np.pi * np.outer(_ORDERS, np.arange(_HALF) + 0.5) / PHASES
_WAVES = np.array([np.cos(_ANGLES), np.sin(_ANGLES)], np.float32)


class Pulse(NamedTuple):
    """The boxcar that fits a profile best."""

    snr: float
    duty_cycle: float
    dip_snr: float
    """The S/N of the best negative boxcar."""

    spectrum: Floats
    """The boxcar at its fitted height and phase."""


class ShapeScores(NamedTuple):
    dip: float
    boxcar_share: float
    top_harmonic_share: float
    top_harmonic: float
    mean_harmonic: float
    skewness: float


@kernel
def _in_phase(spectrum: Floats, weights: Floats) -> tuple[Floats, float]:
    """The weighted profile at `PHASES` phases, and the phase of the first.

    The grid is tied to the fundamental, so that it turns with the pulse.
    """
    origin = -math.atan2(spectrum[HARMONICS], spectrum[0]) / (2 * math.pi)
    spike, turned = np.empty(2 * HARMONICS, np.float32), np.zeros(2 * HARMONICS, np.float32)
    delay_spectrum(origin, spike)
    add_product(turned, spectrum, spike, -1.0)
    parts, halves = np.empty((2, HARMONICS), np.float32), np.empty((2, _HALF), np.float32)
    for part in range(2):
        for h in range(HARMONICS):
            parts[part, h] = weights[h] * turned[part * HARMONICS + h]
        multiply(parts[part : part + 1], _WAVES[part], halves[part:], -np.inf)
    profile = np.empty(PHASES, np.float32)
    for k in range(_HALF):
        even, odd = halves[0, k], halves[1, k]
        profile[k], profile[PHASES - 1 - k] = even - odd, even + odd
    return profile, origin + 0.5 / PHASES


@kernel
def find_pulse(mean: Floats, weights: Floats, rows: int) -> Pulse:
    """Try every width and phase on the mean of `rows` rows whose harmonics have these inverse variances."""
    profile, origin = _in_phase(mean, weights)
    sums = np.zeros(PHASES + _HALF + 1, np.float32)
    for k in range(PHASES + _HALF):
        sums[k + 1] = sums[k] + profile[k & (PHASES - 1)]

    best, dip, best_trial, best_start, height = 0.0, 0.0, 0, 0, 0.0
    for trial in range(len(_WIDTHS)):
        width, energy = _WIDTHS[trial], np.float32(1e-30)
        for h in range(HARMONICS):
            energy += weights[h] * _BOXCARS[trial, h] * _BOXCARS[trial, h]
        peak, trough, peak_start = np.float32(0), np.float32(0), 0
        for start in range(0, PHASES, 1 + width // 6):
            inside = sums[np.uint64(start + width)] - sums[np.uint64(start)]
            trough = min(trough, inside)
            if inside > peak:
                peak, peak_start = inside, start
        scale = math.sqrt(rows / energy)
        dip = max(dip, -float(trough) * scale)
        if peak * scale > best:
            best, height = float(peak) * scale, float(peak / energy)
            best_trial, best_start = trial, peak_start

    width = _WIDTHS[best_trial]
    spectrum = np.empty(2 * HARMONICS, np.float32)
    delay_spectrum(origin + (best_start + (width - 1) / 2) / PHASES, spectrum)
    for j in range(2 * HARMONICS):
        spectrum[j] *= np.float32(height) * _BOXCARS[best_trial, j & (HARMONICS - 1)]
    return Pulse(best, width / PHASES, dip, spectrum)


@kernel
def template_of(mean: Floats, weights: Floats, rows: int, pulse: Pulse) -> Floats:
    """The boxcar, plus what else in the profile stands above the noise: an interpulse, a tail, a comb."""
    template, rest = np.zeros(2 * HARMONICS, np.float32), np.empty(2 * HARMONICS, np.float32)
    for j in range(2 * HARMONICS):
        rest[j] = mean[j] - pulse.spectrum[j]
    for h in range(HARMONICS):
        if weights[h]:
            # Noise exceeds this power in one harmonic in fifty.
            trust = max(1 - 8 / (rows * weights[h] * power_of(rest, h) + 1e-9), 0.0)
            for j in (h, HARMONICS + h):
                template[j] = pulse.spectrum[j] + trust * rest[j]
    return template


@kernel
def shape_scores(mean: Floats, weights: Floats, rows: int, pulse: Pulse) -> ShapeScores:
    """How far the profile is one positive pulse, and not a sinusoid, a dip or a jumble."""
    template = template_of(mean, weights, rows, pulse)
    total = inner(template, template, weights) + 1e-20
    top, top_order, moment = 0.0, 1, total * 1e-9
    for h in range(HARMONICS):
        power = weights[h] * power_of(template, h)
        moment += power * (h + 1)
        if power > top:
            top, top_order = power, h + 1
    profile, _ = _in_phase(template, weights)
    squares, cubes = 1e-30, 0.0
    for k in range(PHASES):
        value = np.float64(profile[k])
        squares += value * value / PHASES
        cubes += value * value * value / PHASES
    return ShapeScores(
        dip=(pulse.dip_snr + 1) / (pulse.snr + 1),
        boxcar_share=pulse.snr**2 / (rows * total),
        top_harmonic_share=top / total,
        top_harmonic=math.log2(top_order),
        mean_harmonic=math.log2(moment / total),
        skewness=cubes / squares**1.5,
    )
