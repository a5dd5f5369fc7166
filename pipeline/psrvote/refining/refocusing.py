"""Without a cube, a wrong period has smeared the frequency–phase panel for good, as a wrong DM has the other."""

import math

import numpy as np

from psrvote.arrays import Floats, Reals
from psrvote.candidate import Panel
from psrvote.kernels.compiled import kernel
from psrvote.kernels.room import spacious
from psrvote.kernels.vectors import WIDTH, load, spread, store
from psrvote.refining.snr import measure_snr
from psrvote.refining.track import SECURE_SNR


@kernel
def refocused(panel: Panel, turns: Reals, width: float) -> tuple[Panel, float]:
    """A panel that was summed over these delays, with the phases of its harmonics restored; and the S/N it has kept.

    Their amplitudes cannot be restored without raising the noise.
    """
    if abs(turns[0]) + abs(turns[len(turns) // 2]) + abs(turns[-1]) < width:
        return panel, 1.0
    smear = _smear(turns, panel.shape[1] // 2 + 1)
    sharpened = _filtered(panel, _undoing(smear, panel.shape[1]))
    _, before, duty_cycle, _ = measure_snr(panel, False)
    _, after, _, _ = measure_snr(sharpened, False)
    earliest = latest = turns[0]
    for delay in turns:
        earliest, latest = min(earliest, delay), max(latest, delay)
    # A sharp pulse was never smeared: the file made its panels at different values.
    if before > max(1.1 * after, SECURE_SNR) and duty_cycle < (latest - earliest) / 2:
        return panel, 1.0
    kept = whole = 0.0
    for h in range(1, len(smear)):
        power = (math.sin(math.pi * h * width) / h) ** 2  # The pulse's, as a boxcar.
        kept, whole = kept + power * (smear[h, 0] ** 2 + smear[h, 1] ** 2), whole + power
    return sharpened, math.sqrt(kept / whole)


@kernel
def _smear(turns: Reals, count: int) -> Reals:
    """The real and the imaginary part of what a mean over these delays does to each harmonic, from the zeroth."""
    smear = np.zeros((count, 2))
    for delay in turns:
        cos, sin = math.cos(2 * math.pi * delay), -math.sin(2 * math.pi * delay)
        real, imaginary = 1 / len(turns), 0.0
        for h in range(count):
            smear[h, 0] += real
            smear[h, 1] += imaginary
            real, imaginary = real * cos - imaginary * sin, real * sin + imaginary * cos
    return smear


@kernel
def _undoing(smear: Reals, bins: int) -> Floats:
    """The filter, in bins, that turns each harmonic back by the phase that `smear` gave it."""
    waves, taps = np.empty((bins, 2)), np.zeros(bins, np.float32)
    for k in range(bins):
        waves[k, 0], waves[k, 1] = math.cos(2 * math.pi * k / bins), math.sin(2 * math.pi * k / bins)
    for h in range(len(smear)):
        angle, share = math.atan2(smear[h, 1], smear[h, 0]), (2 if 0 < 2 * h < bins else 1) / bins
        cos, sin, at = share * math.cos(angle), share * math.sin(angle), 0
        for k in range(bins):
            taps[k] += cos * waves[at, 0] + sin * waves[at, 1]
            at += h - (bins if at + h >= bins else 0)
    return taps


@kernel
def _filtered(panel: Panel, taps: Floats) -> Panel:
    """Each row, less its first bin, convolved round the turn."""
    rows, bins = panel.shape
    filtered, twice = spacious((rows, bins)), np.zeros(2 * bins + WIDTH, np.float32)
    for row in range(rows):
        for k in range(bins):
            twice[k] = twice[bins + k] = panel[row, k] - panel[row, 0]
        for k in range(0, bins, WIDTH):
            sums = spread(0)
            for lag in range(bins):
                sums += load(twice, (bins + k - lag,)) * taps[lag]
            store(filtered, (row, k), sums)
    return filtered
