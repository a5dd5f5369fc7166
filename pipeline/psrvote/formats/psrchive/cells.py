"""What an archive says of each cell, which is one channel of one sub-integration: its gain, sub-band and delay."""

import math

import numpy as np

from psrvote.arrays import Floats, Integers, Reals
from psrvote.kernels.compiled import kernel

MAX_PANEL_ROWS = 256
"""Beyond this, neighbouring channels or sub-integrations are added together."""

ALL_ZAPPED, NO_FREQUENCY = 1, 2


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
    return gains, _filled(sums, counts), ALL_ZAPPED if not total else NO_FREQUENCY if unplaced and channels > 1 else 0


@kernel
def _filled(sums: Reals, counts: Reals) -> Reals:
    """The means. A channel that has none takes it from its neighbours."""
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
    """`order` has the channels from the lowest up."""
    size = group_size(len(centres))
    means = np.zeros(math.ceil(len(centres) / size))
    for rank, channel in enumerate(order):
        means[rank // size] += centres[channel] / min(size, len(centres) - rank // size * size)
    return means


@kernel
def delays_in_bins(frequencies: Reals, periods: Reals, reference: float, sweep: float) -> Reals:
    """`sweep` is the delay at 1 MHz, in seconds, times the number of bins. What cannot be worked out is 0."""
    delays = np.empty(frequencies.shape)
    for part in range(len(periods)):
        for channel in range(frequencies.shape[1]):
            frequency = frequencies[part, channel]
            delay = sweep / periods[part] * (1 / (frequency * frequency) - 1 / (reference * reference))
            delays[part, channel] = delay if abs(delay) < 1e15 else 0
    return delays
