"""From an archive's samples to a cube, in whole bins, and to its profile, in fractions of one.

Whole bins leave the noise as it was, and refining allows for what they leave over. A cell is one channel of one
sub-integration. Gains are sub-integrations × polarisations × channels, and delays are in bins, for each cell.
Every sum leaves out each profile's first sample, so that a baseline costs no precision.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from psrvote.arrays import Bytes, Floats, Integers, Reals
from psrvote.candidate import DISPERSION
from psrvote.cube import Filling, fill_subint, rows_together, start_filling
from psrvote.formats.psrchive.layout import (
    ABSENT,
    CHANNEL_STEP,
    KIND,
    OFFSETS,
    SAMPLES,
    SCALES,
    SHORT,
    SINGLE,
    STEPS,
    UNSIGNED_SHORT,
    WEIGHTS,
    Shape,
    big_endian,
    position_of,
    sample_at,
    values_of,
)
from psrvote.kernels.compiled import kernel
from psrvote.kernels.loops import zeros
from psrvote.kernels.room import padded_zeros, spacious
from psrvote.kernels.vectors import WIDTH, load, load_shorts, load_turned, spliced, spread, store

MAX_PANEL_ROWS = 256
"""Beyond this, neighbouring channels or sub-integrations are added together."""

_OLD_OVER_NEW = 4.148741601e3 / DISPERSION
"""The ratio of PulsarX's dispersion constants before and after 2024-12-12."""

_CHUNK_SAMPLES = 1 << 16
_LARGEST_SINGLE = float(np.finfo(np.float32).max)
_SIGN_BIT = 0x8000


@kernel
def group_size(count: int) -> int:
    """How many of `count` channels or sub-integrations go to one row of a panel."""
    return -(-count // MAX_PANEL_ROWS)


@kernel
def calibrate(data: Bytes, places: Integers, shape: Shape, rows: Integers) -> tuple[Reals, Reals, float]:
    """The gains that make a weighted mean of the samples, each cell's weight, and that mean of the offsets."""
    parts, polarisations, channels, bins = shape
    has_steps, kind = places[STEPS, KIND] != ABSENT, places[SAMPLES, KIND]
    gains = values_of(data, places, STEPS if has_steps else SCALES, rows, polarisations, channels, 1.0)
    for at in range(len(gains) if has_steps else 0):
        gains[at] = 1 / gains[at]
    offsets = values_of(data, places, OFFSETS, rows, polarisations, channels, 0.0)
    weights = values_of(data, places, WEIGHTS, rows, 1, channels, 1.0)
    gains, offsets = gains.reshape(parts, polarisations, channels), offsets.reshape(parts, polarisations, channels)
    weights, total, offset = weights.reshape(parts, channels), 0.0, 0.0
    for part in range(parts):
        for polarisation in range(polarisations):
            for channel in range(channels):
                weight = weights[part, channel]
                size = abs(gains[part, polarisation, channel]) + abs(offsets[part, polarisation, channel])
                is_live = (weight > 0) & (weight <= _LARGEST_SINGLE) & (size <= _LARGEST_SINGLE)
                weights[part, channel] = weight if is_live else 0.0
            for channel in range(channels if kind >= SINGLE else 0):  # Only reals can fail to be numbers.
                start = position_of(places, SAMPLES, rows[part], polarisation, channel)
                for k in range(bins):
                    if not abs(sample_at(data, start, k, kind)) <= _LARGEST_SINGLE:
                        weights[part, channel] = 0.0
        for channel in range(channels):
            total += weights[part, channel]
    for part in range(parts):
        for polarisation in range(polarisations):
            for channel in range(channels):
                share = weights[part, channel] / total
                gain, level = gains[part, polarisation, channel], offsets[part, polarisation, channel]
                gains[part, polarisation, channel] = share * gain if share > 0 else 0.0
                offset += share * level if share > 0 else 0.0
    return gains, weights, offset


@kernel
def channel_centres(frequencies: Reals, weights: Reals) -> tuple[Reals, int, int]:
    """Each channel's mean frequency or else 0; how many cells are in use; and how many of those have no frequency.

    A zapped channel may have lost its frequency, and then takes it from its neighbours.
    """
    parts, channels = frequencies.shape
    means, counts = zeros(channels), zeros(channels)
    live = unplaced = 0
    for part in range(parts):
        for channel in range(channels):
            frequency, is_live = frequencies[part, channel], weights[part, channel] > 0
            is_known = (frequency > 0) & (frequency < np.inf)
            means[channel] += frequency if is_known else 0.0
            counts[channel] += is_known
            live, unplaced = live + is_live, unplaced + (is_live & (not is_known))
    last = -1
    for channel in range(channels):
        if counts[channel]:
            means[channel] /= counts[channel]
            for gap in range(last + 1, channel):
                slope = (means[channel] - means[last]) / (channel - last) if last >= 0 else 0.0
                means[gap] = means[channel] - slope * (channel - gap)
            last = channel
        elif last >= 0:
            means[channel] = means[last]
    return means, live, unplaced


@kernel
def sub_band_centres(centres: Reals, order: Integers) -> Reals:
    """Each sub-band's frequency. `order` has the channels from the lowest up."""
    size = group_size(len(centres))
    means = zeros(-(-len(centres) // size))
    for band in range(len(means)):
        first, last = band * size, min((band + 1) * size, len(centres))
        for rank in range(first, last):
            means[band] += centres[order[rank]] / (last - first)
    return means


@kernel
def delays_in_bins(
    frequencies: Reals, periods: Reals, reference: float, dm: float, more_dms: Reals, bins: int
) -> Reals:
    """Each cell's delay, or 0 where it cannot be worked out. That of each row's further DM counts from infinity."""
    delays = np.empty(frequencies.shape)
    for part in range(len(periods)):
        sweep = DISPERSION * bins / periods[part]
        own, more = sweep * dm, sweep * more_dms[part] if abs(more_dms[part]) < np.inf else 0.0
        for channel in range(frequencies.shape[1]):
            inverse_square = 1 / (frequencies[part, channel] * frequencies[part, channel])
            delay = own * (inverse_square - 1 / (reference * reference)) + more * inverse_square
            delays[part, channel] = delay if abs(delay) < 1e15 else 0.0
    return delays


@kernel
def dedispersed(
    data: Bytes, places: Integers, bins: int, rows: Integers, order: Integers, gains: Reals, delays: Reals
) -> tuple[Filling, float, int]:
    """The cube, the baseline that it has lost, and how many of its profiles are numbers.

    `rows` has the file's rows from the earliest on, and `order` its channels from the lowest up.
    """
    parts, channels = delays.shape
    tall, wide = group_size(parts), group_size(channels)
    bands, is_grouped = -(-channels // wide), tall > 1 or wide > 1
    filling, profiles = start_filling(-(-parts // tall), bands, bins), padded_zeros(bands, bins)
    sums, profile_rows = padded_zeros(bands if is_grouped else 0, bins), profiles[:, :bins]
    by_channel, shifts, unmoved = np.empty(channels, np.int64), np.empty(bands, np.int64), np.empty(bands, np.int64)
    starts, factors, baselines = np.empty(bands, np.int64), spacious((2, bands)), zeros(bands)
    baseline, sound = 0.0, 0
    for part in range(parts):
        for channel in range(channels):
            by_channel[channel] = _within_a_turn(np.floor(delays[part, channel] + 0.5), bins)
        for member in range(wide):  # Each sub-band's first channel, then each one's second, and so on.
            count = -(-(channels - member) // wide)
            for polarisation in range(gains.shape[1]):
                first, step = position_of(places, SAMPLES, rows[part], polarisation, 0), places[SAMPLES, CHANNEL_STEP]
                for band in range(count):
                    channel = order[np.uint64(band * wide + member)]
                    starts[band], shifts[band] = first + channel * step, by_channel[np.uint64(channel)]
                    factors[0, band] = gains[part, polarisation, np.uint64(channel)]
                _decode(
                    data, places[SAMPLES, KIND], starts, count, factors, polarisation > 0, profiles, bins, baselines
                )
            for band in range(count if is_grouped else 0):  # Cells are turned before they are added up.
                unmoved[band] = 0
                for k in range(0, bins, WIDTH):
                    store(sums, (band, k), load(sums, (band, k)) + load_turned(profile_rows, (band, k), shifts[band]))
        if (part + 1) % tall and part + 1 < parts:  # More belongs to this row of the cube.
            continue
        whole, moves = (sums, unmoved) if is_grouped else (profiles, shifts)
        its_baseline, its_sound = fill_subint(filling, part // tall, whole, baselines, moves)
        baseline, sound = baseline + its_baseline, sound + its_sound
        for band in range(bands):
            baselines[band] = 0.0
        for band in range(len(sums)):
            for k in range(0, bins, WIDTH):
                store(sums, (band, k), spread(0))
    return filling, baseline, sound


@kernel
def _decode(
    data: Bytes,
    kind: int,
    starts: Integers,
    count: int,
    factors: Floats,
    adding: bool,
    profiles: Floats,
    bins: int,
    baselines: Reals,
) -> None:
    """Write or add `count` profiles times their gains, each less its first bin, which goes to `baselines`.

    The gains are the first row of `factors`, and the second is room for the first bins.
    """
    if kind not in (SHORT, UNSIGNED_SHORT):
        for band in range(count):
            gain, origin = factors[0, band], sample_at(data, starts[band], 0, kind)
            baselines[band] += gain * origin if gain else 0.0
            for k in range(bins):
                value = gain * (sample_at(data, starts[band], k, kind) - origin) if gain else 0.0
                profiles[band, k] = profiles[band, k] + value if adding else value
        return
    # With its sign bit flipped, a signed number reads as an unsigned one that is larger by that bit.
    flipped = _SIGN_BIT if kind == SHORT else 0
    for band in range(count):
        factors[1, band] = np.int32(big_endian(data, starts[band], np.uint16) ^ flipped)
        baselines[band] += np.float64(factors[0, band]) * (factors[1, band] - flipped)
    together = rows_together(bins)
    for first in range(0, count, together):
        for k in range(0, bins, WIDTH):
            for band in range(np.uint64(first), np.uint64(min(first + together, count))):
                values = load_shorts(data, (starts[band] + 2 * k,), bins - k, factors[1, band], flipped)
                values *= factors[0, band]
                store(profiles, (band, k), load(profiles, (band, k)) + values if adding else values)


@kernel
def subband_lags(delays: Reals, order: Integers, bins: int) -> Reals:
    """The turns by which whole bins leave each sub-band late."""
    parts, channels = delays.shape
    wide = group_size(channels)
    late, lags = zeros(channels), zeros(-(-channels // wide))
    for part in range(parts):
        for channel in range(channels):
            late[channel] += delays[part, channel] - np.floor(delays[part, channel] + 0.5)
    for rank in range(channels):
        lags[rank // wide] += late[order[rank]] / (parts * bins * wide)
    return lags


@kernel
def _within_a_turn(whole: float, bins: int) -> int:
    """Into 0…bins − 1, with no division of integers, which would not vectorise."""
    return min(max(int(np.int32(whole - bins * np.floor((whole + 0.5) / bins))), 0), bins - 1)


def exact_profile(samples: NDArray[Any], rows: Integers, gains: Reals, delays: Reals) -> Reals:
    """The sum of all cells, each turned by its own fraction of a bin."""
    parts, _, channels, bins = samples.shape
    harmonics = np.fft.rfftfreq(bins) % 0.5  # The Nyquist term has no phase to turn.
    spectrum, step = np.zeros(len(harmonics), complex), max(_CHUNK_SAMPLES // bins, 1)
    for first in range(0, parts * channels, step):
        part, channel = np.divmod(np.arange(first, min(first + step, parts * channels)), channels)
        profiles, gain = samples[rows[part], :, channel].astype(float), gains[part, :, channel, None]
        intensity = np.sum((profiles - profiles[..., :1]) * gain, axis=1, where=gain != 0)
        turns = np.exp(2j * np.pi * np.outer(delays[part, channel] % bins, harmonics))
        spectrum += (np.fft.rfft(intensity) * turns).sum(axis=0)
    return np.fft.irfft(spectrum, bins)


@kernel
def choose_constant(filling: Filling, delays: Reals, order: Integers) -> None:
    """Change to PulsarX's older dispersion constant if that gives the sharper profile. The file does not say.

    The cube was dedispersed by `delays`, which are of today's constant.
    """
    profiles, variances, subints, subbands = filling
    parts, bands, bins = profiles.shape
    if variances.shape != delays.shape:  # Cells that have been added up can no longer be turned one by one.
        return
    steps, by_channel = np.empty(parts * bands, np.int64), np.empty(bands, np.int64)
    for part in range(parts):
        for channel in range(bands):
            delay = delays[part, channel]
            by_channel[channel] = _within_a_turn(np.floor(_OLD_OVER_NEW * delay + 0.5) - np.floor(delay + 0.5), bins)
        for band in range(bands):
            steps[np.uint64(part * bands + band)] = by_channel[np.uint64(order[band])]
    if not _gain_in_power(filling, steps) > 0:
        return
    turned = padded_zeros(bands, bins)
    for part in range(parts):  # The two constants are so close that most cells stay as they are.
        for band in range(bands):
            for k in range(0, bins if steps[part * bands + band] else 0, WIDTH):
                store(turned, (band, k), load_turned(profiles, (part, band, k), steps[part * bands + band]))
        for band in range(bands):
            for k in range(0, bins if steps[part * bands + band] else 0, WIDTH):
                old = load(profiles, (part, band, k))
                new = spliced(load(turned, (band, k)), bins - k, old)
                store(profiles, (part, band, k), new)
                store(subints, (part, k), load(subints, (part, k)) + (new - old))
                store(subbands, (band, k), load(subbands, (band, k)) + (new - old))


@kernel
def _gain_in_power(filling: Filling, steps: Integers) -> float:
    """What the profile's power gains when each cell is turned by its step.

    Each channel counts by its inverse variance, so that interference does not decide.
    """
    profiles, variances, _, subbands = filling
    parts, bands, bins = profiles.shape
    panel, sums = subbands[:, :bins], padded_zeros(2, bins)
    present, change = 0, 1
    for band in range(bands):
        usual, noise, unusual = steps[parts // 2 * bands + band], 0.0, 0
        for part in range(parts):
            noise, unusual = noise + variances[part, band], unusual + (steps[np.uint64(part * bands + band)] != usual)
        weight = 1 / noise if noise > 1e-30 else 0.0
        for k in range(0, bins, WIDTH):
            own, turned = load(subbands, (band, k)), load_turned(panel, (band, k), usual)
            for part in range(parts if unusual else 0):
                if steps[part * bands + band] != usual:
                    turned += load_turned(profiles, (part, band, k), steps[part * bands + band])
                    turned -= load_turned(profiles, (part, band, k), usual)
            store(sums, (present, k), load(sums, (present, k)) + own * weight)
            store(sums, (change, k), load(sums, (change, k)) + (turned - own) * weight)
    gain = 0.0
    for k in range(bins):
        gain += sums[change, k] * (2.0 * (sums[present, k] - sums[present, 0]) + sums[change, k])
    return gain
