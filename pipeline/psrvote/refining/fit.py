"""The last step: a least-squares fit to the pulse's time of arrival in each row, with its uncertainties."""

import math

import numpy as np

from psrvote.arrays import Floats, Reals
from psrvote.kernels.compiled import kernel
from psrvote.refining.spectra import HARMONICS, inner, power_of

_PRIOR_TURNS = 0.5
"""How far an offset may be expected to lie. It settles those of which the rows say nothing."""

_PATCHY, _SEEN_SIGMAS = 3.0, 2.7

_NOMINAL_ROWS = 2
"""The scatter that noise alone would give counts as much as this many rows' own."""


@kernel
def fit_lags(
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
    """Gauss–Jordan, in place, on a positive definite matrix. LAPACK would cost every worker an import of SciPy."""
    for pivot in range(len(matrix)):
        scale, matrix[pivot, pivot] = 1 / matrix[pivot, pivot], 1.0
        for column in range(len(matrix)):
            matrix[pivot, column] *= scale
        for row in range(len(matrix)):
            if row != pivot:
                factor, matrix[row, pivot] = matrix[row, pivot], 0.0
                for column in range(len(matrix)):
                    matrix[row, column] -= factor * matrix[pivot, column]
