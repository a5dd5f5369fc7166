"""From an archive's samples to a cube, in whole bins, and to its profile, in fractions of one.

Whole bins leave the noise as it was, and refining allows for what they leave over. Samples are sub-integrations ×
polarisations × channels × bins, gains lack the last axis, and delays are in bins, for each sub-integration and channel.
Every sum leaves out each profile's first sample, so that a large baseline costs no precision.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from psrvote.arrays import Floats, Integers, Reals
from psrvote.cube import spacious, variance_of
from psrvote.formats.psrchive.cells import group_size
from psrvote.kernels.compiled import kernel
from psrvote.kernels.vectors import WIDTH, load_some, spread, store, total

_CHUNK_SAMPLES = 1 << 16


def loadable(samples: NDArray[Any]) -> NDArray[Any]:
    """As `load_some` takes them. A profile that is not numbers has no gain, and must not spoil its neighbours."""
    if samples.itemsize == 2:
        return samples.view(samples.dtype.newbyteorder("="))
    return np.nan_to_num(samples.astype(np.float32), copy=False, posinf=0, neginf=0)


@kernel
def dedispersed(samples: NDArray[Any], gains: Floats, delays: Reals, order: Integers) -> tuple[Floats, Floats, Reals]:
    """The cube, its profiles' variances, and the turns by which each sub-band is still late.

    `order` has the channels from the lowest up.
    """
    parts, _, channels, bins = samples.shape
    tall, wide = group_size(parts), group_size(channels)
    rows, bands = math.ceil(parts / tall), math.ceil(channels / wide)
    flat, variances = spacious(rows * bands * bins), np.empty((rows, bands), np.float32)
    late, shifts, single = np.zeros(channels), np.empty(channels, np.int64), spacious(bins)
    for part in range(parts):
        round_delays(delays[part], bins, shifts)
        for channel in range(channels):
            late[channel] += delays[part, channel] - np.floor(delays[part, channel] + 0.5)
        if tall == wide == 1:
            for band, channel in enumerate(order):
                at = (part * bands + band) * bins
                variances[part, band] = _turn(samples, gains, part, channel, shifts[channel], flat, at)
            continue
        row = flat[part // tall * bands * bins :]
        for k in range(0 if part % tall else bands * bins):
            row[k] = 0
        for rank, channel in enumerate(order):
            _turn(samples, gains, part, channel, shifts[channel], single, 0)
            sums = squares = np.float32(0)
            profile = row[rank // wide * bins :]
            for k in range(bins):
                profile[k] = value = profile[k] + single[k]
                sums, squares = sums + value, squares + value * value
            variances[part // tall, rank // wide] = variance_of(sums, squares, bins)
    lags = np.zeros(bands)
    for rank, channel in enumerate(order):
        lags[rank // wide] += late[channel] / (parts * bins * wide)
    return flat[: rows * bands * bins].reshape(rows, bands, bins), variances, lags


@kernel
def _turn(
    samples: NDArray[Any], gains: Floats, part: int, channel: int, shift: int, out: Floats, at: int
) -> np.float32:
    """Write one cell's total intensity, `shift` bins earlier, and up to a vector past its end. Returns its variance."""
    polarisations, bins = samples.shape[1], samples.shape[3]
    gain, origin = gains[part, 0, channel], samples[part, 0, channel, 0]
    sums = squares = spread(0)
    for first, last, lead in ((shift, bins, shift), (0, shift, shift - bins)):
        for k in range(first, last, WIDTH):
            values = load_some(samples, (part, 0, channel, k), last - k, origin) * gain
            if polarisations > 1:
                other = load_some(samples, (part, 1, channel, k), last - k, samples[part, 1, channel, 0])
                values += other * gains[part, 1, channel]
            store(out, (at + k - lead,), values)
            sums, squares = sums + values, squares + values * values
    return variance_of(total(sums), total(squares), bins)


@kernel
def round_delays(delays: Reals, bins: int, shifts: Integers) -> None:
    """Into 0…bins − 1, with no division of integers, which would not vectorise."""
    for channel in range(len(delays)):
        whole = np.floor(delays[channel] + 0.5)
        shifts[channel] = min(max(whole - bins * np.floor((whole + 0.5) / bins), 0.0), bins - 1.0)


def exact_profile(samples: NDArray[Any], gains: Floats, delays: Reals) -> Reals:
    parts, _, channels, bins = samples.shape
    harmonics = np.fft.rfftfreq(bins) % 0.5  # The Nyquist term has no phase to turn.
    spectrum, step = np.zeros(len(harmonics), complex), max(_CHUNK_SAMPLES // bins, 1)
    for first in range(0, parts * channels, step):
        part, channel = np.divmod(np.arange(first, min(first + step, parts * channels)), channels)
        profiles, gain = samples[part, :, channel].astype(float), gains[part, :, channel, None]
        intensity = np.sum((profiles - profiles[..., :1]) * gain, axis=1, where=gain != 0)
        turns = np.exp(2j * np.pi * np.outer(delays[part, channel] % bins, harmonics))
        spectrum += (np.fft.rfft(intensity) * turns).sum(axis=0)
    return np.fft.irfft(spectrum, bins)
