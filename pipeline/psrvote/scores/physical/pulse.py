"""The pulse's shape, and whether it is dispersed or comes from the ground at a DM of zero."""

import math
from typing import NamedTuple

import numpy as np

from psrvote.arrays import Floats, Reals
from psrvote.kernels.compiled import kernel
from psrvote.refining.matched_filter import PHASES, Pulse, find_pulse, in_phase
from psrvote.refining.spectra import HARMONICS, add_product, delay_spectrum, inner, mean_and_weights, power_of
from psrvote.scores.physical.panel import centred, dot, project

_LEAST_CONTRAST = 0.3
"""Where dedispersion changes a harmonic by less than this, its undispersed part is only partly removed."""


class ShapeScores(NamedTuple):
    dip: float
    boxcar_share: float
    top_harmonic_share: float
    top_harmonic: float
    mean_harmonic: float
    skewness: float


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
def shape_scores(weights: Floats, rows: int, pulse: Pulse, template: Floats) -> ShapeScores:
    """How far the profile is one positive pulse, and not a sinusoid, a dip or a jumble."""
    total = inner(template, template, weights) + 1e-20
    top, top_order, moment = 0.0, 1, total * 1e-9
    for h in range(HARMONICS):
        power = weights[h] * power_of(template, h)
        moment += power * (h + 1)
        if power > 1.0001 * top:  # Rounding must not decide between equals.
            top, top_order = power, h + 1
    profile, _ = in_phase(template, weights)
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


class DispersionScores(NamedTuple):
    sweep: float
    resolution: float
    raw_band_snr: float
    zero_dm_snr: float
    zero_dm_ratio: float
    zero_dm_power: float
    zero_dm_pulse_power: float
    dm_error: float
    dm_significance: float


@kernel
def remove_undispersed(rows: Floats, delays: Reals, count: int, template: Floats) -> DispersionScores:
    """Fit each harmonic with a dispersed and an undispersed part, and take the second from `rows`.

    `delays` are the turns by which dedispersion has advanced each sub-band.
    """
    bands = len(rows)
    mean, weights = mean_and_weights(rows, count)
    tracks = np.empty((bands, 2 * HARMONICS), np.float32)
    undispersed, overlap = np.zeros(2 * HARMONICS, np.float32), np.zeros(2 * HARMONICS, np.float32)
    for band in range(bands):
        delay_spectrum(-delays[band], tracks[band])
        add_product(undispersed, rows[band], tracks[band], -1.0)
        for j in range(2 * HARMONICS):
            overlap[j] += tracks[band, j]
    for j in range(2 * HARMONICS):
        undispersed[j] /= bands
        overlap[j] /= bands

    # The pulse's lag against the delay is the DM's error: −1 means that it is not dispersed at all.
    strengths, lags, steepness = project(rows, weights, template)
    offsets = centred(delays)
    leverage = math.sqrt(dot(offsets, offsets))
    strength = 0.0
    for band in range(bands):
        strength += strengths[band] / bands
    significance = max(strength, 0.0) * steepness * leverage
    lag = dot(lags, offsets) / (leverage + 1e-12)

    # What a dispersed pulse of this shape would keep at zero DM, and what it does keep.
    whole = kept = at_dm = at_zero = 1e-20
    for h in range(count):
        share = np.float64(weights[h]) * power_of(template, h)
        whole += share
        kept += share * power_of(overlap, h)
        at_dm += share * weights[h] * power_of(mean, h)
        at_zero += share * weights[h] * power_of(undispersed, h)

    fitted = np.zeros(2 * HARMONICS, np.float32)
    add_product(fitted, mean, overlap, -1.0)
    for h in range(HARMONICS):
        contrast = max(1 - power_of(overlap, h), _LEAST_CONTRAST)
        for j in (h, HARMONICS + h):
            fitted[j] = (fitted[j] - undispersed[j]) / contrast
    for band in range(bands):
        add_product(rows[band], fitted, tracks[band], 1.0)

    snr, zero_dm_snr = find_pulse(mean, weights, bands).snr, find_pulse(undispersed, weights, bands).snr
    return DispersionScores(
        sweep=math.log10(abs(delays[0] - delays[-1]) + 1e-4),
        resolution=math.log10(max(1 - kept / whole, 0.0) + 1e-3),
        raw_band_snr=snr,
        zero_dm_snr=zero_dm_snr,
        zero_dm_ratio=math.log((zero_dm_snr + 1) / (snr + 1)),
        zero_dm_power=math.log(
            (bands * inner(undispersed, undispersed, weights) + 1) / (bands * inner(mean, mean, weights) + 1)
        ),
        zero_dm_pulse_power=math.log(at_zero / at_dm),
        dm_error=lag / max(significance, 1.0),
        dm_significance=significance + lag,
    )
