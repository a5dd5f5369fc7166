"""How the rows of one panel bear out a pulse. The same scores serve for time and for frequency."""

import math
from typing import NamedTuple

import numpy as np

from psrvote.arrays import Floats, Reals
from psrvote.kernels.compiled import kernel
from psrvote.refining.matched_filter import Pulse
from psrvote.refining.spectra import HARMONICS, add_product, inner, power_of

_BROAD, _BROADEST = 8, 4  # The harmonics that count as shading, and as streaks.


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
def project(rows: Floats, weights: Floats, template: Floats) -> tuple[Reals, Reals, float]:
    """Each row's S/N in the template and in its derivative, and the template's steepness.

    A row with S/N a, whose pulse is late by t turns, has a · t · steepness in the derivative.
    """
    derivative = np.empty(2 * HARMONICS, np.float32)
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
def centred(values: Reals) -> Reals:
    """The values less their mean."""
    mean = 0.0
    for value in values:
        mean += value / len(values)
    result = np.empty(len(values))
    for row in range(len(values)):
        result[row] = values[row] - mean
    return result


@kernel
def dot(first: Reals, second: Reals) -> float:
    total = 0.0
    for row in range(len(first)):
        total += first[row] * second[row]
    return total


@kernel
def _scatter(values: Reals) -> tuple[float, float]:
    """The logarithm of the variance, and the correlation of neighbours."""
    values = centred(values)
    squares = dot(values, values) + 0.1
    return math.log(squares / (len(values) - 1)), dot(values[1:], values[:-1]) / squares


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
    strengths, lags, _ = project(rows, weights, template)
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
    residuals, lagged = np.empty((2, 2 * HARMONICS), np.float32), np.zeros(2 * HARMONICS, np.float32)
    for row in range(len(rows)):
        for j in range(2 * HARMONICS):
            residuals[row & 1, j] = rows[row, j] - mean[j]
        if row:
            add_product(lagged, residuals[row & 1], residuals[1 - (row & 1)], -1.0)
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
