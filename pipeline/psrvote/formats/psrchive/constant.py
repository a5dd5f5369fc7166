"""Which of its two dispersion constants PulsarX wrote an archive with. Only the fold can say."""

import numpy as np

from psrvote.arrays import Floats, Integers, Reals
from psrvote.candidate import DISPERSION
from psrvote.cube import Cube
from psrvote.formats.psrchive.dedispersion import round_delays
from psrvote.kernels.compiled import kernel
from psrvote.kernels.vectors import WIDTH, load, load_some, load_turned, store

_OLD_OVER_NEW = 4.148741601e3 / DISPERSION
"""It changed on 2024-12-12."""


def with_better_constant(cube: Cube, delays: Reals, order: Integers) -> Cube:
    """From a cube that was dedispersed by these delays, of today's constant. It may be changed in place."""
    if cube.variances.shape != delays.shape:  # Cells that have been added up can no longer be turned one by one.
        return cube
    if _turn_if_sharper(cube.profiles, cube.variances, cube.subbands, delays, order):
        return Cube.of(cube.profiles, cube.variances, cube.subband_lags)
    return cube


@kernel
def _turn_if_sharper(profiles: Floats, variances: Floats, subbands: Floats, delays: Reals, order: Integers) -> bool:
    parts, channels, bins = profiles.shape
    steps, differences = np.empty((parts, channels), np.int64), np.empty(channels)
    changes, noise = np.zeros(channels, np.int64), np.zeros(channels, np.float32)
    for part in range(parts):
        for channel in range(channels):
            delay = delays[part, channel]
            differences[channel] = np.floor(_OLD_OVER_NEW * delay + 0.5) - np.floor(delay + 0.5)
        round_delays(differences, bins, steps[part])
        for channel in range(channels):
            changes[channel] += steps[part, channel] != steps[0, channel]
            noise[channel] += variances[part, channel]
    if _gain(profiles, subbands, noise, steps, changes, order) <= 0:
        return False
    _turn(profiles, steps, order)
    return True


@kernel
def _gain(
    profiles: Floats, subbands: Floats, noise: Floats, steps: Integers, changes: Integers, order: Integers
) -> float:
    """In the profile's power. Each channel counts by its inverse variance, so that interference does not decide."""
    parts, _, bins = profiles.shape
    present, change = np.zeros(bins + WIDTH, np.float32), np.zeros(bins + WIDTH, np.float32)
    for band, channel in enumerate(order):
        weight, usual = 1 / noise[band] if noise[band] > 1e-30 else 0.0, steps[parts // 2, channel]
        for k in range(0, bins, WIDTH):
            own, turned = load_some(subbands, (band, k), bins - k, 0), load_turned(subbands, (band, k), usual)
            for part in range(parts if changes[channel] else 0):
                if steps[part, channel] != usual:
                    turned += load_turned(profiles, (part, band, k), steps[part, channel])
                    turned -= load_turned(profiles, (part, band, k), usual)
            store(present, (k,), load(present, (k,)) + own * weight)
            store(change, (k,), load(change, (k,)) + (turned - own) * weight)
    gain = 0.0
    for k in range(bins):
        gain += change[k] * (2.0 * (present[k] - present[0]) + change[k])
    return gain


@kernel
def _turn(profiles: Floats, steps: Integers, order: Integers) -> None:
    parts, _, bins = profiles.shape
    spare, whole = np.empty(bins + WIDTH, np.float32), bins - bins % WIDTH
    for part in range(parts):
        for band, channel in enumerate(order):
            if steps[part, channel]:
                for k in range(0, bins, WIDTH):
                    store(spare, (k,), load_turned(profiles, (part, band, k), steps[part, channel]))
                for k in range(0, whole, WIDTH):
                    store(profiles, (part, band, k), load(spare, (k,)))
                for k in range(whole, bins):
                    profiles[part, band, k] = spare[k]
