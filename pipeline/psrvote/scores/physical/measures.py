"""The groups of physical scores: how a panel's rows bear out a pulse, the pulse's shape, and whether it is dispersed.

The same scores of rows serve for time and for frequency.
"""

import math
from typing import NamedTuple

import numpy as np

from psrvote.arrays import Floats, Reals
from psrvote.kernels.compiled import kernel
from psrvote.kernels.room import padded_rows
from psrvote.kernels.vectors import WIDTH, load, spread, store
from psrvote.refining.matched_filter import PHASES, Pulse, find_pulse, in_phase, spare_profile
from psrvote.refining.spectra import (
    HARMONICS,
    add_product,
    delay_spectrum,
    inner,
    mean_and_weights,
    power_of,
    spare_spectrum,
)

_BROAD, _BROADEST = 8, 4  # The harmonics that count as shading, and as streaks.

_LEAST_CONTRAST = 0.3
"""Where dedispersion changes a harmonic by less than this, its undispersed part is only partly removed."""


class RowScores(NamedTuple):
    """Where the pulse is, along the panel."""

    pulse_snr: float
    without_best_rows: float
    without_best_eighth: float
    without_best_quarter: float
    without_best_half: float
    agreement: float
    modulation: float
    modulation_memory: float
    wander: float
    wander_memory: float
    slope: float
    bend: float


class NoiseScores(NamedTuple):
    """What the panel shows by itself, and what else is in it."""

    rows: float
    snr: float
    width: float
    coherence: float
    redness: float
    line: float
    stripes: float
    unevenness: float


class TextureScores(NamedTuple):
    """What the eye, and the image nets, see in a panel besides its pulse: broad shading, streaks and grain."""

    broad_power: float
    broad_residual: float
    streaks: float
    fundamental_noise: float
    grain: float
    tilt: float


@kernel
def _project(rows: Floats, weights: Floats, template: Floats) -> tuple[Reals, Reals, float]:
    """Each row's S/N in the template and in its derivative, and the template's steepness.

    A row with S/N a, whose pulse is late by t turns, has a · t · steepness in the derivative.
    """
    derivative = spare_spectrum()
    for h in range(HARMONICS):
        order = np.float32(2 * math.pi * (h + 1))
        derivative[h], derivative[HARMONICS + h] = order * template[HARMONICS + h], -order * template[h]
    size = math.sqrt(inner(template, template, weights)) + 1e-20
    derivative_size = math.sqrt(inner(derivative, derivative, weights)) + 1e-20
    strengths, lags = np.empty(len(rows)), np.empty(len(rows))
    for row in range(len(rows)):
        strengths[row] = inner(rows[row], template, weights) / size
        lags[row] = inner(rows[row], derivative, weights) / derivative_size
    return strengths, lags, derivative_size / size


@kernel
def _centred(values: Reals) -> Reals:
    """The values less their mean."""
    mean = 0.0
    for value in values:
        mean += value / len(values)
    result = np.empty(len(values))
    for row in range(len(values)):
        result[row] = values[row] - mean
    return result


@kernel
def _dot(first: Reals, second: Reals) -> float:
    total = 0.0
    for row in range(len(first)):
        total += first[row] * second[row]
    return total


@kernel
def _scatter(values: Reals) -> tuple[float, float]:
    """The logarithm of the variance, and the correlation of neighbours."""
    values = _centred(values)
    squares = _dot(values, values) + 0.1
    return math.log(squares / (len(values) - 1)), _dot(values[1:], values[:-1]) / squares


@kernel
def _best_stretch(strengths: Reals, parts: int) -> float:
    """The greatest sum over one unbroken part in `parts` of the rows."""
    length = max(len(strengths) // parts, 1)
    inside, best = 0.0, -np.inf
    for row in range(len(strengths)):
        inside += strengths[row] - (strengths[row - length] if row >= length else 0.0)
        if row >= length - 1:
            best = max(best, inside)
    return best


@kernel
def row_scores(rows: Floats, weights: Floats, template: Floats) -> RowScores:
    strengths, lags, _ = _project(rows, weights, template)
    count = len(rows)
    total = size = slope = bend = 0.0
    first = second = -np.inf
    for row in range(count):
        total += strengths[row]
        size += abs(strengths[row])
        first, second = max(first, strengths[row]), max(second, min(first, strengths[row]))
        place = (2 * row + 1) / count - 1
        slope += lags[row] * place
        bend += lags[row] * (1.5 * place * place - 0.5)
    # Shares are of no less than a sum at 3σ, so that they stay small where there is no pulse.
    whole = max(total, 3 * math.sqrt(count))
    modulation, modulation_memory = _scatter(strengths)
    wander, wander_memory = _scatter(lags)
    return RowScores(
        pulse_snr=total / math.sqrt(count),
        without_best_rows=(total - first - second) / whole,
        without_best_eighth=(total - _best_stretch(strengths, 8)) / whole,
        without_best_quarter=(total - _best_stretch(strengths, 4)) / whole,
        without_best_half=(total - _best_stretch(strengths, 2)) / whole,
        agreement=total / (size + 1e-9),
        modulation=modulation,
        modulation_memory=modulation_memory,
        wander=wander,
        wander_memory=wander_memory,
        slope=abs(slope) / whole,
        bend=abs(bend) / whole,
    )


@kernel
def white_level(weights: Floats, count: int) -> float:
    """The geometric mean of the weights, which a few spoilt harmonics hardly move."""
    logarithm = 0.0
    for first in range(0, count, 8):
        product = 1.0
        for h in range(first, min(first + 8, count)):
            product *= weights[h]
        logarithm += math.log(product)
    return math.exp(logarithm / count)


@kernel
def noise_scores(
    rows: Floats, mean: Floats, weights: Floats, count: int, pulse: Pulse, unevenness: float
) -> NoiseScores:
    # Stripes at any slant make each row's residual a turned copy of the last one's.
    lagged = spare_spectrum()
    for h in range(0, HARMONICS, WIDTH):
        real = imaginary = last_x = last_y = spread(0)
        for row in range(len(rows)):
            x = load(rows, (row, h)) - load(mean, (h,))
            y = load(rows, (row, HARMONICS + h)) - load(mean, (HARMONICS + h,))
            real, imaginary = real + x * last_x + y * last_y, imaginary + y * last_x - x * last_y
            last_x, last_y = x, y
        store(lagged, (h,), real)
        store(lagged, (HARMONICS + h,), imaginary)
    stripes, noisiest = 0.0, np.inf
    for h in range(count):
        stripes += power_of(lagged, h) * (np.float64(weights[h]) / 2) ** 2 / (len(rows) - 1)
        noisiest = min(noisiest, weights[h])
    level = white_level(weights, count)
    return NoiseScores(
        rows=math.log2(len(rows)),
        snr=pulse.snr,
        width=math.log2(pulse.duty_cycle),
        coherence=(len(rows) * inner(mean, mean, weights) - 2 * count) / math.sqrt(4 * count),
        redness=math.log(level / white_level(weights, min(count, 3))),
        line=math.log(level / noisiest),
        stripes=(stripes - count) / math.sqrt(count),
        unevenness=unevenness * math.sqrt(count),
    )


@kernel
def texture_scores(
    rows: Floats, mean: Floats, weights: Floats, count: int, pulse: Pulse, template: Floats
) -> TextureScores:
    power = residual = streaks = 0.0
    for h in range(min(count, _BROAD)):
        beside = (mean[h] - pulse.spectrum[h]) ** 2 + (mean[HARMONICS + h] - pulse.spectrum[HARMONICS + h]) ** 2
        power += len(rows) * weights[h] * power_of(mean, h) - 2
        residual += len(rows) * weights[h] * beside - 2
    for h in range(min(count, _BROADEST)):
        for j in (h, HARMONICS + h):
            for row in range(1, len(rows)):
                streaks += weights[h] * (rows[row, j] - mean[j]) * (rows[row - 1, j] - mean[j])
    size = math.sqrt(inner(template, template, weights)) + 1e-20
    total = tilt = 0.0
    for row in range(len(rows)):
        strength = inner(rows[row], template, weights) / size
        total, tilt = total + strength, tilt + strength * ((2 * row + 1) / len(rows) - 1)
    level = white_level(weights, count)
    return TextureScores(
        broad_power=power,
        broad_residual=residual,
        streaks=streaks / math.sqrt(len(rows) - 1),
        fundamental_noise=math.log(level / np.float64(weights[0])),
        grain=math.log(white_level(weights, (count + 1) // 2) / level),
        tilt=tilt / max(total, 3 * math.sqrt(len(rows))),
    )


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
    template, rest = np.zeros(2 * HARMONICS, np.float32), spare_spectrum()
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
    profile = spare_profile()
    in_phase(template, weights, profile)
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
    tracks = padded_rows(bands, 2 * HARMONICS)
    undispersed, overlap = spare_spectrum(), spare_spectrum()
    for band in range(bands):
        delay_spectrum(-delays[band], tracks[band])
        add_product(undispersed, rows[band], tracks[band], -1.0)
        for j in range(2 * HARMONICS):
            overlap[j] += tracks[band, j]
    for j in range(2 * HARMONICS):
        undispersed[j] /= bands
        overlap[j] /= bands

    # The pulse's lag against the delay is the DM's error: −1 means that it is not dispersed at all.
    strengths, lags, steepness = _project(rows, weights, template)
    offsets = _centred(delays)
    leverage = math.sqrt(_dot(offsets, offsets))
    strength = 0.0
    for band in range(bands):
        strength += strengths[band] / bands
    significance = max(strength, 0.0) * steepness * leverage
    lag = _dot(lags, offsets) / (leverage + 1e-12)

    # What a dispersed pulse of this shape would keep at zero DM, and what it does keep.
    whole = kept = at_dm = at_zero = 1e-20
    for h in range(count):
        share = np.float64(weights[h]) * power_of(template, h)
        whole += share
        kept += share * power_of(overlap, h)
        at_dm += share * weights[h] * power_of(mean, h)
        at_zero += share * weights[h] * power_of(undispersed, h)

    fitted = spare_spectrum()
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


class ChanceScores(NamedTuple):
    """How seldom noise gives such a profile, in σ, by the measures on which searches pick their candidates."""

    plain_sigma: float
    harmonic_sigma: float


@kernel
def chance_scores(mean: Floats, weights: Floats, rows: int, count: int) -> ChanceScores:
    """Of the power in all harmonics, as prepfold has it; and in the first 1, 2, 4…, as a Fourier search does."""
    power, sigma, best = 0.0, 0.0, -np.inf
    for summed in range(1, count + 1):
        power += (rows - 1) * weights[summed - 1] * power_of(mean, summed - 1)
        if summed == count or summed & (summed - 1) == 0:
            # The χ² distribution's deviance, which stays close to σ far out in its tail.
            freedom = 2 * summed
            deviance = power - freedom - freedom * math.log(power / freedom + 1e-9)
            sigma = math.copysign(math.sqrt(max(deviance, 0.0)), power - freedom)
            best = max(best, sigma)
    return ChanceScores(plain_sigma=sigma, harmonic_sigma=best)
