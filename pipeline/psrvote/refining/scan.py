"""The close look, for pulses too narrow for the grid: one offset at a time, in 32 harmonics."""

import numpy as np

from psrvote.arrays import Floats, Reals
from psrvote.kernels.compiled import kernel
from psrvote.kernels.vectors import WIDTH, load, spread, store, total
from psrvote.refining.grid import PENALTY
from psrvote.refining.spectra import HARMONICS, add_product, delay_spectrum

_STEP = 1 / 32
_STEPS, _NEAR_STEPS = 38, 18
"""Past the near steps, 16 harmonics are tried."""

# A pulse is tried with each of these numbers of harmonics.
_COUNTS = (3, 8, 16, 32)
_USED = (np.arange(2 * WIDTH) < np.array(_COUNTS)[:, None]).astype(np.float32)
_PENALTY = 0.75 * PENALTY  # Four counts are fewer trials than the H-test makes.


@kernel
def scan(spectra: Floats, weights: Floats, shape: Reals) -> tuple[float, float]:
    """The best multiple of `shape` to move the rows by, and what it adds to their H statistic."""
    rows = len(spectra)
    steps, phasors = np.empty((rows, 2 * HARMONICS), np.float32), np.zeros((rows, 2 * HARMONICS), np.float32)
    for row in range(rows):
        delay_spectrum(-_STEP * shape[row], steps[row])
        for h in range(0, 2 * WIDTH, WIDTH):
            store(phasors, (row, h), spread(1))
    powers = np.empty((2, 2 * WIDTH), np.float32)
    best, best_step, unmoved = -np.inf, 0, 0.0
    for step in range(_STEPS + 1):
        near = step <= _NEAR_STEPS
        for h in range(0, WIDTH * (1 + near), WIDTH):
            # A step and its opposite differ in the sign of the sines alone.
            real_cos = real_sin = imaginary_cos = imaginary_sin = spread(0)
            for row in range(rows):
                real, imaginary = load(spectra, (row, h)), load(spectra, (row, HARMONICS + h))
                cos, sin = load(phasors, (row, h)), load(phasors, (row, HARMONICS + h))
                real_cos, real_sin = real_cos + real * cos, real_sin + real * sin
                imaginary_cos, imaginary_sin = imaginary_cos + imaginary * cos, imaginary_sin + imaginary * sin
                step_cos, step_sin = load(steps, (row, h)), load(steps, (row, HARMONICS + h))
                store(phasors, (row, h), cos * step_cos - sin * step_sin)
                store(phasors, (row, HARMONICS + h), cos * step_sin + sin * step_cos)
            for side in range(2):
                real, imaginary = real_cos - imaginary_sin * (1 - 2 * side), imaginary_cos + real_sin * (1 - 2 * side)
                store(powers, (side, h), (real * real + imaginary * imaginary) * load(weights, (h,)) * (1 / rows))
        for side in range(2):
            statistic = -np.inf
            for trial in range(len(_COUNTS) - 1 + near):
                low = load(powers, (side, 0)) * load(_USED, (trial, 0))
                power = total(low + load(powers, (side, WIDTH)) * load(_USED, (trial, WIDTH)))
                statistic = max(statistic, power - _PENALTY * _COUNTS[trial] - 0.02 * step)
            unmoved = unmoved if step else statistic
            if statistic > best:
                best, best_step = statistic, step * (1 - 2 * side)
    return best - unmoved, best_step * _STEP


@kernel
def without_undispersed(spectra: Floats, shares: Reals, sweep: float) -> Floats:
    """Sub-bands less what they have in common at zero DM. Each has had its share of `sweep` taken out."""
    tracks, common = np.empty(spectra.shape, np.float32), np.zeros(2 * HARMONICS, np.float32)
    for band in range(len(spectra)):
        delay_spectrum(-sweep * shares[band], tracks[band])
        add_product(common, spectra[band], tracks[band], -1.0)
    for j in range(2 * HARMONICS):
        common[j] /= -np.float32(len(spectra))
    rest = spectra.copy()
    for band in range(len(spectra)):
        add_product(rest[band], common, tracks[band], 1.0)
    return rest
