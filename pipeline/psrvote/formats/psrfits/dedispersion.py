"""From an archive's samples to a cube, with channels turned by fractions of a bin as in PSRCHIVE."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from psrvote.arrays import Floats, Integers, Reals
from psrvote.compiled import kernel

MAX_PANEL_ROWS = 256
"""Beyond this, neighbouring channels or sub-integrations are added together."""

_CHUNK_SAMPLES = 1 << 16
"""Few enough that a chunk and its spectra stay in the processor's cache."""

Spectra = NDArray[np.complex64]


def groups_of(count: int) -> Integers:
    """The row of a panel that each of `count` channels or sub-integrations goes to."""
    return np.arange(count) // math.ceil(count / MAX_PANEL_ROWS)


def dedispersed(samples: NDArray[Any], gains: Reals, turns: Reals, channel_rows: Integers) -> Floats:
    """Sub-integrations × sub-bands × bins of the samples, each times its gain and `turns` earlier.

    `samples` are sub-integrations × polarisations × channels × bins, `gains` lack the last axis, and
    `turns` are sub-integrations × channels. `channel_rows` gives each channel's sub-band.
    The sums leave out each profile's first sample as a baseline.
    """
    parts, _, channels, bins = samples.shape
    part_rows = groups_of(parts)
    cube = np.zeros((part_rows[-1] + 1, channel_rows.max() + 1, bins), np.float32)

    channel_step = min(channels, max(_CHUNK_SAMPLES // bins, 1))
    part_step = max(_CHUNK_SAMPLES // (channel_step * bins), 1)
    for part in range(0, parts, part_step):
        for channel in range(0, channels, channel_step):
            when, where = slice(part, part + part_step), slice(channel, channel + channel_step)
            chunk = samples[when, :, where].astype(np.float32, order="C")
            # This keeps a constant profile exactly flat, and a large baseline from costing precision.
            chunk -= chunk[..., :1].copy()
            spectra: Any = np.fft.rfft(_total_intensity(chunk, gains[when, :, where].copy()), norm="ortho")
            _turn(spectra, turns[when, where].copy(), bins)
            profiles: Any = np.fft.irfft(spectra, bins, norm="ortho")
            _add(profiles, part_rows[when], channel_rows[where], cube)
    return cube


@kernel
def _total_intensity(samples: Floats, gains: Reals) -> Floats:
    parts, polarisations, channels, bins = samples.shape
    profiles = np.zeros((parts, channels, bins), np.float32)
    for part in range(parts):
        for polarisation in range(polarisations):
            for channel in range(channels):
                gain = np.float32(gains[part, polarisation, channel])
                if gain:
                    for k in range(bins):
                        profiles[part, channel, k] += gain * samples[part, polarisation, channel, k]
    return profiles


@kernel
def _turn(spectra: Spectra, turns: Reals, bins: int) -> None:
    ramp = np.empty((bins + 1) // 2, np.complex64)  # The Nyquist term has no phase to turn.
    for part in range(spectra.shape[0]):
        for channel in range(spectra.shape[1]):
            _fill_ramp(ramp, turns[part, channel])
            for k in range(len(ramp)):
                spectra[part, channel, k] *= ramp[k]


@kernel
def _add(profiles: Floats, part_rows: Integers, channel_rows: Integers, cube: Floats) -> None:
    """A profile that is not numbers is left out, so that it does not spoil its neighbours."""
    for part in range(len(part_rows)):
        for channel in range(len(channel_rows)):
            if math.isfinite(profiles[part, channel, 0]):
                subint, subband = part_rows[part], channel_rows[channel]
                for k in range(cube.shape[2]):
                    cube[subint, subband, k] += profiles[part, channel, k]


@kernel
def _fill_ramp(ramp: Spectra, turn: float) -> None:
    """exp(2πi·k·turn). Doubling the filled part vectorises, and rounding errors do not pile up."""
    angle = 2 * math.pi * (turn - np.rint(turn))
    step = complex(math.cos(angle), math.sin(angle))
    ramp[0], filled = 1, 1
    while filled < len(ramp):
        factor, more = np.complex64(step), ramp[filled : 2 * filled]
        for k in range(len(more)):
            more[k] = ramp[k] * factor
        step, filled = step * step, 2 * filled
