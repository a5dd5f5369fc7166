"""Whether the pulse is dispersed, or comes from the ground at a DM of zero."""

import math
from typing import NamedTuple

import numpy as np

from psrvote.arrays import Floats, Reals
from psrvote.kernels.compiled import kernel
from psrvote.refining.matched_filter import find_pulse
from psrvote.refining.spectra import HARMONICS, add_product, delay_spectrum, inner, mean_and_weights, power_of
from psrvote.scores.physical.rows import centred, dot, project

_LEAST_CONTRAST = 0.3
"""Where dedispersion changes a harmonic by less than this, its undispersed part is only partly removed."""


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
