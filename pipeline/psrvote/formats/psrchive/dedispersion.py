"""From an archive's samples to a cube, in whole bins, and to its profile, in fractions of one.

Whole bins leave the noise as it was, and refining allows for what they leave over. A cell is one channel of one
sub-integration. Samples are sub-integrations × polarisations × channels × bins, gains lack the last axis, and delays
are in bins, for each cell. Every sum leaves out each profile's first sample, so that a baseline costs no precision.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from psrvote.arrays import Floats, Integers, Reals
from psrvote.candidate import DISPERSION
from psrvote.cube import Cube, spacious, variance_of
from psrvote.kernels.compiled import kernel
from psrvote.kernels.vectors import WIDTH, load, load_some, load_turned, spread, store, total

MAX_PANEL_ROWS = 256
"""Beyond this, neighbouring channels or sub-integrations are added together."""

ALL_ZAPPED, NO_FREQUENCY = 1, 2

_CHUNK_SAMPLES = 1 << 16

_OLD_OVER_NEW = 4.148741601e3 / DISPERSION
"""The ratio of PulsarX's dispersion constants before and after 2024-12-12."""


@kernel
def group_size(count: int) -> int:
    """How many of `count` channels or sub-integrations go to one row of a panel."""
    return -(-count // MAX_PANEL_ROWS)


@kernel
def calibrate(scales: Floats, offsets: Floats, weights: Floats, frequencies: Reals) -> tuple[Floats, Reals, int]:
    """The gains that make a weighted mean of the samples, each channel's mean frequency or else 0, and any fault."""
    parts, polarisations, channels = scales.shape
    gains, live = np.empty(scales.shape, np.float32), np.empty(channels, np.float32)
    sums, counts, total, unplaced = np.zeros(channels), np.zeros(channels), 0.0, 0.0
    for part in range(parts):
        for channel in range(channels):
            live[channel] = weights[part, channel] if 0 < weights[part, channel] < np.inf else 0
        for polarisation in range(polarisations):
            for channel in range(channels):
                size = abs(scales[part, polarisation, channel]) + abs(offsets[part, polarisation, channel])
                live[channel] = live[channel] if size < np.inf else 0
        for polarisation in range(polarisations):
            for channel in range(channels):
                gain = live[channel] * scales[part, polarisation, channel]
                gains[part, polarisation, channel] = gain if live[channel] else 0
        for channel in range(channels):
            known = 0 < frequencies[part, channel] < np.inf  # A zapped channel may have lost its frequency.
            sums[channel] += frequencies[part, channel] if known else 0
            counts[channel] += known
            total, unplaced = total + live[channel], unplaced + (0 if known else live[channel])
    flat, share = gains.reshape(-1), np.float32(1 / total)
    for cell in range(len(flat)):
        flat[cell] *= share
    fault = 0
    if not total:
        fault = ALL_ZAPPED
    elif unplaced and channels > 1:
        fault = NO_FREQUENCY
    return gains, _filled(sums, counts), fault


@kernel
def _filled(sums: Reals, counts: Reals) -> Reals:
    """Each channel's mean frequency. A channel that has none takes it from its neighbours."""
    means, last = np.zeros(len(sums)), -1
    for channel in range(len(sums)):
        if counts[channel]:
            means[channel] = sums[channel] / counts[channel]
            for gap in range(last + 1, channel):
                slope = (means[channel] - means[last]) / (channel - last) if last >= 0 else 0.0
                means[gap] = means[channel] - slope * (channel - gap)
            last = channel
        elif last >= 0:
            means[channel] = means[last]
    return means


@kernel
def sub_band_centres(centres: Reals, order: Integers) -> Reals:
    """Each sub-band's frequency. `order` has the channels from the lowest up."""
    size = group_size(len(centres))
    means = np.zeros(math.ceil(len(centres) / size))
    for rank, channel in enumerate(order):
        means[rank // size] += centres[channel] / min(size, len(centres) - rank // size * size)
    return means


@kernel
def delays_in_bins(frequencies: Reals, periods: Reals, reference: float, sweep: float) -> Reals:
    """Each cell's delay, or 0 where it cannot be worked out.

    `sweep` is the delay at 1 MHz, in seconds, times the number of bins.
    """
    delays = np.empty(frequencies.shape)
    for part in range(len(periods)):
        for channel in range(frequencies.shape[1]):
            frequency = frequencies[part, channel]
            delay = sweep / periods[part] * (1 / (frequency * frequency) - 1 / (reference * reference))
            delays[part, channel] = delay if abs(delay) < 1e15 else 0
    return delays


def loadable(samples: NDArray[Any]) -> NDArray[Any]:
    """The samples as `load_some` takes them. What is not a number becomes 0, so that it spoils no other profile."""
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
        if part % tall == 0:
            for k in range(bands * bins):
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
    """Round into 0…bins − 1, with no division of integers, which would not vectorise."""
    for channel in range(len(delays)):
        whole = np.floor(delays[channel] + 0.5)
        shifts[channel] = min(max(whole - bins * np.floor((whole + 0.5) / bins), 0.0), bins - 1.0)


def exact_profile(samples: NDArray[Any], gains: Floats, delays: Reals) -> Reals:
    """The sum of all cells, each turned by its own fraction of a bin."""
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


def with_better_constant(cube: Cube, delays: Reals, order: Integers) -> Cube:
    """The cube by whichever of PulsarX's two dispersion constants gives the sharper profile. The file does not say.

    `cube` was dedispersed by `delays`, which are of today's constant. It may be changed in place.
    """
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
    if _gain_in_power(profiles, subbands, noise, steps, changes, order) <= 0:
        return False
    _turn_profiles(profiles, steps, order)
    return True


@kernel
def _gain_in_power(
    profiles: Floats, subbands: Floats, noise: Floats, steps: Integers, changes: Integers, order: Integers
) -> float:
    """What the profile's power gains when each cell is turned by its `steps`.

    Each channel counts by its inverse variance, so that interference does not decide.
    """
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
def _turn_profiles(profiles: Floats, steps: Integers, order: Integers) -> None:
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
