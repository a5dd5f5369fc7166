"""The S/N to quote: the best boxcar's, against the noise that the rows show away from the pulse."""

import math

import numpy as np

from psrvote.arrays import Floats, Reals
from psrvote.candidate import Panel
from psrvote.kernels.compiled import kernel
from psrvote.kernels.room import padded_zeros
from psrvote.kernels.vectors import WIDTH, below, largest, load, load_some, load_turned, maximum, spread, store, total
from psrvote.refining.spectra import standard_rows

_STEADY_SNR = 6.0
"""A pulse this strong in the plain sum of the rows is taken to be in most of them."""

_OUTSHINING = 3.0
"""How many times all the other rows together one must be, to count as a spike."""

_LEAST_OFF_PULSE, _FEWEST_BINS = 0.3, 12
"""Noise is measured in at least this share of a turn, and in at least this many bins."""

_LEAST_NOISE = 1e-10
_LEAST_FREEDOM = 0.15

_CORRELATED, _MAX_LAG = 0.08, 24
"""Bins count as correlated above this coefficient, and up to so many apart."""


@kernel
def measure_snr(panel: Panel, in_bytes: bool) -> tuple[Reals, float, float, float]:
    """The profile in units of a bin's noise, its S/N and duty cycle, and a typical row's S/N in its highest bin.

    A format may stretch each row to a gain of its own, so each is scaled by its own noise.
    """
    rows, _ = standard_rows(panel, len(panel))
    count, bins = rows.shape
    gains, white = np.full(count, math.sqrt(bins), np.float32), np.ones(1)
    snr, start, width = _best_boxcar(_profile(rows, gains), white)
    steady = snr >= _STEADY_SNR
    if not steady:  # The pulsar may be in a few rows, whose own power has just scaled it down.
        _, start, width = _best_boxcar(_profile(rows, _floor_gains(rows)), white)

    off_pulse, length = _off_pulse(rows, start, width)
    # Rounding to bytes leaves no less noise than this, though a bright row may be all zeros away from its pulse.
    floors = np.full(count, _LEAST_NOISE)
    if in_bytes:
        for row in range(count):
            floors[row] = max((rows[row, (start + width // 2) % bins] / 255) ** 2 / 12, _LEAST_NOISE)
    for _ in range(6):
        noise, change = _level_noise(off_pulse, length, floors, gains)
        if change < 2:
            break
    autocovariance = _autocovariance(noise, gains, length)
    if steady:
        _tame_spike(rows, gains, start, width)
    profile = _profile(rows, gains)
    snr, start, width = _best_boxcar(profile, autocovariance)
    if len(autocovariance) > 1:
        # Its mean and its share have each taken the worth of several bins from the noise, and not of one.
        snr *= math.sqrt(max((length - 2 * _bins_to_a_sample(noise, gains, length)) / (length - 2), _LEAST_FREEDOM))
    peak = profile[(start + width // 2) % bins] / math.sqrt(max(count, 1))
    return profile, snr, width / bins, peak


@kernel
def _profile(rows: Floats, gains: Floats) -> Reals:
    """The sum of the rows times their gains, over the root of their number."""
    profile, scale = np.zeros(rows.shape[1]), 1 / math.sqrt(max(len(rows), 1))
    lanes = np.empty(WIDTH, np.float32)
    for k in range(0, len(profile), WIDTH):
        sums = spread(0)
        for row in range(len(rows)):
            sums += load_some(rows, (row, k), len(profile) - k, 0) * gains[row]
        store(lanes, (0,), sums)
        for lane in range(min(WIDTH, len(profile) - k)):
            profile[k + lane] = scale * lanes[lane]
    return profile


@kernel
def _floor_gains(rows: Floats) -> Floats:
    """The inverse of each row's spread in the bins under its mean, which no pulse reaches."""
    gains = np.empty(len(rows), np.float32)
    for row in range(len(rows)):
        sums = squares = counts = spread(0)
        for k in range(0, rows.shape[1], WIDTH):
            values = load_some(rows, (row, k), rows.shape[1] - k, 0)
            under = below(values, 0)
            sums, squares, counts = sums + values * under, squares + values * values * under, counts + under
        count = total(counts)
        gains[row] = 1 / math.sqrt(max(total(squares) / count - (total(sums) / count) ** 2, _LEAST_NOISE))
    return gains


@kernel
def _best_boxcar(profile: Reals, autocovariance: Reals) -> tuple[float, int, int]:
    """The best boxcar's S/N, first bin and width. The profile's mean is 0, so a boxcar counts as of mean 0 too."""
    bins = len(profile)
    sums, running = np.zeros(2 * bins + WIDTH, np.float32), 0.0
    for k in range(bins):
        running += profile[k]
        sums[k + 1] = sums[bins + k + 1] = running
    best, best_width, best_height, width = 0.0, 1, np.float32(0), 1
    while width <= bins // 2:
        heights = spread(0)
        for k in range(0, bins, WIDTH):
            heights = maximum(heights, load_some(sums, (k + width,), bins - k, 0) - load_some(sums, (k,), bins - k, 0))
        inside = everywhere = 0.0
        for lag in range(len(autocovariance)):
            inside += autocovariance[lag] * max(width - lag, 0) * (2 if lag else 1)
            everywhere += autocovariance[lag] * (2 if lag else 1)
        snr = largest(heights) / math.sqrt(max(inside - everywhere * width * width / bins, inside / 2))
        if snr > best:
            best, best_width, best_height = snr, width, largest(heights)
        width += 1 + width // 5
    start = 0
    while start < bins - 1 and sums[start + best_width] - sums[start] < best_height:
        start += 1
    return best, start, best_width


@kernel
def _off_pulse(rows: Floats, start: int, width: int) -> tuple[Floats, int]:
    """The stretch of each row that lies away from the boxcar, less its mean and followed by zeros; and its length."""
    count, bins = rows.shape
    length = max(bins - 3 * width - 2, math.ceil(_LEAST_OFF_PULSE * bins), min(_FEWEST_BINS, bins))
    first = (start + width + (bins - width - length) // 2) % bins
    stretches = padded_zeros(count, length + WIDTH + _MAX_LAG)
    for row in range(count):
        for k in range(0, length, WIDTH):
            store(stretches, (row, k), load_turned(rows, (row, k), first))
    for row in range(count):
        sums = spread(0)
        for k in range(0, length, WIDTH):
            sums += load_some(stretches, (row, k), length - k, 0)
        mean = total(sums) / length
        for k in range(0, length, WIDTH):
            store(stretches, (row, k), load_some(stretches, (row, k), length - k, mean))
    return stretches, length


@kernel
def _level_noise(off_pulse: Floats, length: int, floors: Reals, gains: Floats) -> tuple[Floats, float]:
    """Set the gains that give each row's noise unit variance. Returns the rows' noise, and the most that a gain grew.

    What a row shares with the others, such as an interpulse or a scattering tail, is not noise.
    """
    count = len(off_pulse)
    shared, noise = np.zeros(length + WIDTH, np.float32), padded_zeros(count, off_pulse.shape[1])
    for k in range(0, length, WIDTH):
        sums = spread(0)
        for row in range(count):
            sums += load(off_pulse, (row, k)) * gains[row]
        store(shared, (k,), sums)
    variances, pooled = np.empty(count), 0.0
    for row in range(count):
        own = crossed = theirs = spread(0)
        for k in range(0, length, WIDTH):
            values = load(off_pulse, (row, k))
            others = load(shared, (k,)) - values * gains[row]
            own, crossed, theirs = own + values * values, crossed + values * others, theirs + others * others
        share = max(total(crossed), 0) / (total(theirs) + 1e-3)
        # The mean and the share have each taken a degree of freedom.
        variances[row] = max((total(own) - share * total(crossed)) / (length - 2), floors[row])
        pooled += variances[row] / count
        for k in range(0, length, WIDTH):
            values = load(off_pulse, (row, k))
            store(noise, (row, k), values - (load(shared, (k,)) - values * gains[row]) * share)
    change = 1.0
    for row in range(count):
        gain = 1 / math.sqrt(variances[row] if length >= _FEWEST_BINS else pooled)
        change, gains[row] = max(change, gain / gains[row]), gain
    return noise, change


@kernel
def _tame_spike(rows: Floats, gains: Floats, start: int, width: int) -> None:
    """Give no gain to a row that outshines all the others together: it has a spike on the pulse."""
    brightest, most, whole = 0, 0.0, 0.0
    for row in range(len(rows)):
        flux = 0.0
        for k in range(start, start + width):
            flux += gains[row] * rows[row, k - (rows.shape[1] if k >= rows.shape[1] else 0)]
        whole += flux
        if flux > most:
            brightest, most = row, flux
    if most > _OUTSHINING * (whole - most) > _OUTSHINING * _STEADY_SNR * math.sqrt(width * len(rows)):
        gains[brightest] = 0


@kernel
def _autocovariance(noise: Floats, gains: Floats, length: int) -> Reals:
    """The covariance of bins 0, 1, 2… apart, for as long as shared samples or red noise keep them correlated."""
    count, lags = len(noise), 0
    products = np.zeros(_MAX_LAG + 1)
    while lags <= min(_MAX_LAG, length // 4):
        sums = spread(0)
        for row in range(count):
            for k in range(0, length, WIDTH):
                sums += load(noise, (row, k)) * load(noise, (row, k + lags)) * (gains[row] * gains[row])
        products[lags] = total(sums) / (length - lags)
        if lags and not products[lags] > _CORRELATED * products[0]:
            break
        lags += 1
    if not products[0] > 0:
        return np.ones(1)
    # Taking out each row's mean lowered every product by the variance of that mean.
    everywhere = -products[0]
    for lag in range(lags):
        everywhere += 2 * products[lag]
    lost = everywhere / (length - 2 * lags + 1)
    unit = products[0] * length / (length - 1)
    for lag in range(lags):
        products[lag] = (products[lag] + lost) / unit
    return products[:lags]


@kernel
def _bins_to_a_sample(noise: Floats, gains: Floats, length: int) -> float:
    """How many bins share their noise. It comes from their differences, which no mean has touched."""
    near = far = 0.0
    apart = min(length // 2, _MAX_LAG)
    for row in range(len(noise)):
        for k in range(length - apart):
            near += ((noise[row, k + 1] - noise[row, k]) * gains[row]) ** 2
            far += ((noise[row, k + apart] - noise[row, k]) * gains[row]) ** 2
    return max(far / (near + _LEAST_NOISE), 1.0)
