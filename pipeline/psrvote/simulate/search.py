"""What a search does to the data: it keeps the luckiest noise, and then polishes it."""

import math
from dataclasses import replace

import numpy as np
import scipy

from psrvote.arrays import Floats, Integers, Reals
from psrvote.kernels.compiled import kernel
from psrvote.simulate.chance import Chance, Spectra
from psrvote.simulate.fold import Folding


def receiver_noise(chance: Chance, fold: Folding) -> Spectra:
    """The receiver's noise in the harmonics of each cell, from the zeroth."""
    observation = fold.observation
    count = observation.bins // 2 + 1
    shape = (observation.parts, observation.bands, count, 2)
    noise = chance.standard_normal(shape, np.float32).view(np.complex64)[..., 0]
    noise *= np.sqrt(np.append(1, fold.noise_power[: count - 1]) / 2, dtype=np.float32)
    return noise


def select_noise(chance: Chance, fold: Folding, noise: Spectra) -> None:
    """Make the noise the best of billions of trials, in place.

    Noise that is picked for its sum over all cells is the same as a steady, broad-band signal. Only its
    weakness and its shape tell it from a pulsar.
    """
    cells, count = noise.shape[0] * noise.shape[1], noise.shape[2] - 1
    trials = 10 ** chance.uniform(4, 11.5)
    profile = noise.sum(axis=(0, 1))[1:] / math.sqrt(cells)
    deviation = np.sqrt(fold.noise_power[:count])
    white = profile / deviation
    if chance.happens(0.9) and not fold.observation.by_ffa:
        # A Fourier search sums the powers of the first harmonics, whatever their phases.
        summed = min(chance.pick({1: 2, 2: 2, 4: 2, 8: 3, 16: 3, 32: 0.5}), count)
        wanted = scipy.special.gammainccinv(summed, 1 / trials)
        change = white * (np.arange(count) < summed) * (math.sqrt(wanted) / np.linalg.norm(white[:summed]) - 1)
    else:
        # A fast folding search tries boxcars.
        boxcar = (
            np.sinc(fold.orders * chance.log_uniform(min(0.01, 0.5 / count), 0.3)) * fold.delayed(chance.random(1))[0]
        )
        boxcar = boxcar[:count] / np.linalg.norm(boxcar[:count])
        change = boxcar * (-scipy.special.ndtri(1 / trials) / math.sqrt(2) - np.vdot(boxcar, white).real)
    noise[:, :, 1:] += (change * deviation / math.sqrt(cells)).astype(np.complex64)


def optimise(chance: Chance, fold: Folding, cube: Floats) -> tuple[Folding, Floats]:
    """Search the nearby periods and DMs as a folding program does."""
    observation, bins = fold.observation, fold.observation.bins
    # prepfold maximises χ²; pdmp and PulsarX maximise a boxcar's S/N.
    boxcars = chance.happens(0.45)
    reach = bins * chance.log_uniform(0.25, 2)
    band_shifts = np.zeros(observation.bands, np.int64)
    dm = fold.dm
    steps = np.linspace(-reach, reach, 65)[:, None]
    if chance.happens(0.62):
        trials = np.rint(steps * observation.delays_s / observation.sweep_s).astype(np.int64)
        best = _best_trial(cube.sum(axis=0), trials, boxcars)
        band_shifts = trials[best]
        dm += steps[best, 0] / bins * fold.period_s / observation.sweep_s
        if dm < 0 and chance.happens(0.7):
            dm = 0.0
            band_shifts = np.rint(-fold.dm / fold.period_s * bins * observation.delays_s).astype(np.int64)
    subints = turned(cube, np.tile(band_shifts, (observation.parts, 1))).sum(axis=1)
    drifts = (steps * observation.times / 2)[None]
    if chance.happens(0.6):
        drifts = drifts + steps[::4, None] * (observation.times**2 / 4)
    trials = np.rint(drifts).astype(np.int64).reshape(-1, observation.parts)
    best = _best_trial(subints, trials, boxcars)
    fold = replace(fold.drifted(-steps[best % len(steps), 0] / bins), dm=dm)
    return fold, turned(cube, trials[best][:, None] + band_shifts)


def rough_offsets(chance: Chance) -> Reals:
    """The drift, bend and sweep, in turns, of a fold that kept a search's own values or was left at a grid's edge."""
    present = chance.random(3) < (0.75, 0.3, 0.55)
    return present * chance.uniform(-1, 1, 3) * chance.pick({0.25: 3, 0.5: 2, 1.1: 2})


def off_by(fold: Folding, offsets: Reals) -> tuple[Folding, Reals, Reals]:
    """The fold that is wrong by these, and the turns by which a pulse is late in its sub-integrations and sub-bands."""
    observation, (drift, bend, sweep) = fold.observation, offsets
    dm = fold.dm - sweep * fold.period_s / observation.sweep_s
    in_time = drift * observation.times / 2 + bend * observation.times**2
    return replace(fold.drifted(drift), dm=dm), in_time, sweep * observation.delays_s / observation.sweep_s


def roughened(fold: Folding, cube: Floats, offsets: Reals) -> tuple[Folding, Floats]:
    """The fold that is wrong by these offsets, and its cube."""
    fold, in_time, in_band = off_by(fold, offsets)
    return fold, turned(cube, np.rint(-(in_time[:, None] + in_band) * cube.shape[2]).astype(np.int64))


@kernel
def turned(cube: Floats, shifts: Integers) -> Floats:
    """Each profile of the cube, moved earlier by its own number of bins."""
    result = np.empty_like(cube)
    bins = cube.shape[2]
    for part in range(cube.shape[0]):
        for band in range(cube.shape[1]):
            shift = shifts[part, band] % bins
            for k in range(bins - shift):
                result[part, band, k] = cube[part, band, np.uint64(k + shift)]
            for k in range(shift):
                result[part, band, np.uint64(bins - shift + k)] = cube[part, band, k]
    return result


@kernel
def _best_trial(rows: Floats, trials: Integers, boxcars: bool) -> int:
    """Which set of shifts makes the rows add up best: to the highest boxcar, or else to the highest χ²."""
    count, bins = rows.shape
    twice, profile = np.empty((count, 2 * bins), np.float32), np.empty(2 * bins, np.float32)
    for row in range(count):
        for k in range(2 * bins):
            twice[row, k] = rows[row, k % bins]
    best, best_trial = -np.inf, 0
    for trial in range(len(trials)):
        profile[:] = 0
        for row in range(count):
            shift = np.uint64(trials[trial, row] % bins)
            for k in range(bins):
                profile[k] += twice[row, shift + np.uint64(k)]
        merit, width = 0.0, 1
        for k in range(bins):
            merit += 0.0 if boxcars else profile[k] * profile[k]
        while boxcars and 2 * width <= bins:
            peak = np.float32(0)
            for k in range(bins):
                peak = max(peak, profile[k])
                profile[bins + k] = profile[k]
            merit = max(merit, float(peak) / math.sqrt(width * (1 - width / bins)))
            for k in range(bins):
                profile[k] += profile[k + width]
            width *= 2
        if merit > best:
            best, best_trial = merit, trial
    return best_trial
