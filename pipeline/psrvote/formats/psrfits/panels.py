"""From an archive's samples to the two panels, with channels turned by fractions of a bin as in PSRCHIVE."""

import math
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from psrvote.arrays import Integers, Reals
from psrvote.candidate import Panel
from psrvote.compiled import kernel

MAX_PANEL_ROWS = 256
"""Beyond this, neighbouring channels or sub-integrations are added together."""

_CHUNK_SAMPLES = 1 << 16
"""Few enough that a chunk and its spectra stay in the processor's cache."""

Spectra = NDArray[np.complex64]


def groups_of(count: int) -> Integers:
    """The row of a panel that each of `count` channels or sub-integrations goes to."""
    return np.arange(count) // math.ceil(count / MAX_PANEL_ROWS)


def summed_panels(
    samples: NDArray[Any], gains: Reals, turns: Reals, channel_rows: Integers
) -> tuple[Panel, Panel, Reals]:
    """Sub-integrations, sub-bands and profile of the samples, each times its gain and `turns` earlier.

    `samples` are sub-integrations × polarisations × channels × bins, `gains` lack the last axis, and
    `turns` are sub-integrations × channels. `channel_rows` gives each channel's sub-band.
    The sums leave out each profile's first sample as a baseline.
    """
    parts, polarisations, channels, bins = samples.shape
    part_rows = groups_of(parts)
    subints = np.zeros((part_rows[-1] + 1, bins // 2 + 1), np.complex64)
    subbands = np.zeros((channel_rows.max() + 1, bins // 2 + 1), np.complex64)

    channel_step = min(channels, max(_CHUNK_SAMPLES // bins, 1))
    part_step = max(_CHUNK_SAMPLES // (channel_step * bins), 1)
    for part in range(0, parts, part_step):
        for channel in range(0, channels, channel_step):
            when, where = slice(part, part + part_step), slice(channel, channel + channel_step)
            for polarisation in range(polarisations):
                chunk = samples[when, polarisation, where].astype(np.float32, order="C")
                # This keeps a constant profile exactly flat, and a large baseline from costing precision.
                chunk -= chunk[:, :, :1].copy()
                _add_turned(
                    cast(Spectra, np.fft.rfft(chunk, norm="forward")),
                    gains[when, polarisation, where].copy(),
                    turns[when, where].copy(),
                    part_rows[when],
                    channel_rows[where],
                    bins,
                    subints,
                    subbands,
                )
    profile = np.fft.irfft(subints.sum(axis=0, dtype=np.complex128), bins, norm="forward")
    return _panel(subints, bins), _panel(subbands, bins), profile


def _panel(spectra: Spectra, bins: int) -> Panel:
    return cast(Panel, np.fft.irfft(spectra, bins, norm="forward"))


@kernel
def _add_turned(
    spectra: Spectra,
    gains: Reals,
    turns: Reals,
    part_rows: Integers,
    channel_rows: Integers,
    bins: int,
    subints: Spectra,
    subbands: Spectra,
) -> None:
    ramp = np.empty(spectra.shape[2], np.complex64)
    for part in range(len(part_rows)):
        for channel in range(len(channel_rows)):
            if gains[part, channel] == 0 or not math.isfinite(spectra[part, channel, 0].real):
                continue
            _fill_ramp(ramp, gains[part, channel], turns[part, channel])
            if bins % 2 == 0:
                ramp[-1] = ramp[0]  # The Nyquist term has no phase to turn.
            subint, subband = part_rows[part], channel_rows[channel]
            for k in range(len(ramp)):
                value = spectra[part, channel, k] * ramp[k]
                subints[subint, k] += value
                subbands[subband, k] += value


@kernel
def _fill_ramp(ramp: Spectra, gain: float, turn: float) -> None:
    """gain·exp(2πi·k·turn). Doubling the filled part vectorises, and rounding errors do not pile up."""
    angle = 2 * math.pi * (turn - np.rint(turn))
    step = complex(math.cos(angle), math.sin(angle))
    ramp[0], filled = gain, 1
    while filled < len(ramp):
        factor, more = np.complex64(step), ramp[filled : 2 * filled]
        for k in range(len(more)):
            more[k] = ramp[k] * factor
        step, filled = step * step, 2 * filled
