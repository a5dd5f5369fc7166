"""Bounded least-squares fits of the two kinds of curve that the Thornton scores need.

SciPy's optimisers call back into Python at each step, which costs a hundred times the arithmetic.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from psrvote.arrays import Reals
from psrvote.kernels.compiled import kernel

Range = tuple[float, float, float]
"""A parameter's start, least and greatest value."""

_GAUSSIANS, _DM_RESPONSE = range(2)
_MAX_STEPS = 60
_TOLERANCE = 1e-6
"""A fit ends when a step lowers its error by less than this share."""


@dataclass(frozen=True, slots=True)
class Fit:
    parameters: list[float]
    residuals: Reals
    mse: float  # The mean squared residual.


def fit_gaussians(x: Reals, y: Reals, ranges: Sequence[Range], period: float = 0.0) -> Fit:
    """Fit a constant and Gaussians, which wrap around if there is a `period`.

    The parameters are the constant, then each Gaussian's height, centre and standard deviation.
    """
    return _fit(_GAUSSIANS, period, x, y, ranges)


def fit_dm_response(smear: Reals, y: Reals, ranges: Sequence[Range], duty_cycle: float) -> Fit:
    """Fit c + a·√((1 − W)/W), where W = √(duty_cycle² + (α·(smear − δ))²) is the smeared duty cycle.

    The parameters are c, a, α and δ.
    """
    return _fit(_DM_RESPONSE, duty_cycle, smear, y, ranges)


def _fit(model: int, setting: float, x: Reals, y: Reals, ranges: Sequence[Range]) -> Fit:
    """Fit one kind of curve. `setting` is the Gaussians' period, or the DM response's duty cycle."""
    table, residuals = np.array(ranges, np.float64), np.empty(len(y))
    error = _levenberg_marquardt(model, float(setting), x, y, table, residuals)
    return Fit(table[:, 0].tolist(), residuals, error / len(y))


@kernel
def _bell(z: float) -> float:
    """exp(−z²/2) to 10⁻⁹, as the 64th power of a short series: unlike a call to exp, that vectorises."""
    x = -min(z * z, 64.0) / 128
    value = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x / 720)))))
    for _ in range(6):
        value *= value
    return value if z * z < 64 else 0.0


@kernel
def _evaluate(model: int, setting: float, x: Reals, y: Reals, at: Reals, slopes: Reals) -> float:
    """The sum of squared residuals. `slopes` gets each parameter's derivatives, then the residuals."""
    last = len(at)
    for k in range(len(x)):
        slopes[0, k], slopes[last, k] = 1.0, y[k] - at[0]
    if model == _GAUSSIANS:
        per_period = 1 / setting if setting else 0.0
        for first in range(1, last, 3):
            height, centre, per_width = at[first], at[first + 1], 1 / at[first + 2]
            for k in range(len(x)):
                distance = x[k] - centre
                z = (distance - setting * np.rint(distance * per_period)) * per_width
                shape = _bell(z)
                slope = height * shape * z * per_width
                slopes[first, k], slopes[first + 1, k], slopes[first + 2, k] = shape, slope, slope * z
                slopes[last, k] -= height * shape
    else:
        height, scale, shift = at[1], at[2], at[3]
        for k in range(len(x)):
            offset = x[k] - shift
            width = math.sqrt(setting * setting + scale * scale * offset * offset)
            response = math.sqrt(1 / width - 1) if width < 1 else 0.0
            slope = height * scale * offset / (2 * response * width * width * width) if response else 0.0
            slopes[1, k], slopes[2, k], slopes[3, k] = response, -slope * offset, slope * scale
            slopes[last, k] -= height * response
    error = 0.0
    for k in range(len(x)):
        error += slopes[last, k] * slopes[last, k]
    return error


@kernel
def _solve_step(slopes: Reals, table: Reals, damping: float, system: Reals) -> None:
    """Leave the damped Gauss–Newton step in the last column of `system`."""
    count = len(table)
    for i in range(count):
        for j in range(i, count + 1):
            total = 0.0
            for k in range(slopes.shape[1]):
                total += slopes[i, k] * slopes[j, k]
            system[i, j] = total
        # A parameter that has no effect, or presses against a bound, is held still by a huge damping.
        bound = table[i, 2] if system[i, count] > 0 else table[i, 1]
        held = table[i, 0] == bound or system[i, i] < 1e-20
        system[i, i] = 1e200 if held else system[i, i] * (1 + damping)
    for i in range(count):
        for j in range(i + 1, count):
            factor = system[i, j] / system[i, i]
            for k in range(j, count + 1):
                system[j, k] -= factor * system[i, k]
    for i in range(count - 1, -1, -1):
        for j in range(i + 1, count):
            system[i, count] -= system[i, j] * system[j, count]
        system[i, count] /= system[i, i]


@kernel
def _levenberg_marquardt(model: int, setting: float, x: Reals, y: Reals, table: Reals, residuals: Reals) -> float:
    """Move the first column of `table` to the best fit. Returns its sum of squared residuals."""
    count = len(table)
    slopes, trial_slopes = np.zeros((count + 1, len(x))), np.zeros((count + 1, len(x)))
    system, trial = np.zeros((count, count + 1)), np.empty(count)
    error, damping = np.inf, 0.1
    for _ in range(_MAX_STEPS):
        for i in range(count):
            trial[i] = min(max(table[i, 0] + system[i, count], table[i, 1]), table[i, 2])
        trial_error = _evaluate(model, setting, x, y, trial, trial_slopes)
        converged = abs(error - trial_error) <= _TOLERANCE * trial_error
        if trial_error < error:
            error, damping = trial_error, max(damping / 4, 1e-9)
            slopes, trial_slopes = trial_slopes, slopes
            for i in range(count):
                table[i, 0] = trial[i]
        else:
            damping = max(damping * 8, 0.01)
        if converged or damping > 1e8:
            break
        _solve_step(slopes, table, damping, system)
    for k in range(len(x)):
        residuals[k] = slopes[count, k]
    return error
