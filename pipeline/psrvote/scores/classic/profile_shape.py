"""Thornton's scores 1 to 11, which describe a profile stretched from 0 to 255, and its pulse."""

import math
from dataclasses import dataclass

import numpy as np

from psrvote.arrays import Reals
from psrvote.kernels.compiled import kernel
from psrvote.scores.classic.fitting import Range, fit_gaussians
from psrvote.scores.classic.ingredients import FULL_SCALE, moments

FWHM_PER_SIGMA = 2 * math.sqrt(2 * math.log(2))

_ROUNDING = 1e-7
"""Bytes often tie, or lie on the edge of a histogram's bin, and rounding errors must not decide then."""

_NARROWEST = 0.5 / FWHM_PER_SIGMA
"""A Gaussian narrower than half a bin cannot be told from a spike."""

_ZERO: Range = (0.0, 0.0, 0.0)


@dataclass(frozen=True, slots=True)
class Boxcar:
    """The run of bins that stands out most from the rest."""

    start: int
    width: int
    height: float
    """Its mean, above that of the other bins."""

    @classmethod
    def best_in(cls, profile: Reals) -> "Boxcar":
        return cls(*_best_boxcar(profile))

    def as_gaussian(self) -> tuple[float, float, float]:
        """The height, centre and deviation of a Gaussian for which this boxcar is the best."""
        return 1.3 * self.height, self.start + (self.width - 1) / 2, self.width / 2.8


def sinusoid_scores(profile: Reals) -> tuple[float, float, float, float]:
    """Scores 1 to 4. A fold holds whole cycles, so the best sinusoid is its strongest harmonic."""
    bins = len(profile)
    mean, deviation, _, _ = moments(profile)
    half_range = float(profile.max() - profile.min()) / 2
    amplitude = 2 * float(np.abs(np.fft.rfft(profile)[1 : (bins + 1) // 2]).max()) / bins
    free_mse = max(deviation**2 - amplitude**2 / 2, 0.0)
    full_scale_mse = free_mse + (half_range - amplitude) ** 2 / 2 + (half_range - mean) ** 2
    peaks = max(_count_peaks(profile, mean + deviation), 1)
    return full_scale_mse / peaks, free_mse / peaks, peaks - 1, bins * (half_range - mean)


def histogram_scores(profile: Reals) -> tuple[tuple[float, float, float], float]:
    """Scores 5 to 7, and the profile's most common level."""
    centres, counts, (height, centre, width) = _histogram_with_guess(profile)
    _, fitted_height, level, _ = fit_gaussians(centres, counts, (_ZERO, height, centre, width)).parameters
    _, lowest, highest = centre
    middle = (lowest + highest) / 2
    held_in_middle = (middle, middle, middle)
    _, centred_height, _, _ = fit_gaussians(centres, counts, (_ZERO, height, held_in_middle, width)).parameters

    centres, counts, guess = _histogram_with_guess(profile - np.concatenate((profile[1:], profile[:1])))
    _, _, usual_step, _ = fit_gaussians(centres, counts, (_ZERO, *guess)).parameters
    return (abs(middle - level), centred_height / fitted_height, abs(usual_step - level)), level


def gaussian_scores(profile: Reals, level: float) -> tuple[float, float, float, float]:
    """Scores 8 to 11."""
    bins = len(profile)
    phases = np.arange(float(bins))

    def ranges(constant: float, *gaussians: tuple[float, float, float]) -> list[Range]:
        table = [(constant, -FULL_SCALE, 2 * FULL_SCALE)]
        for height, centre, width in gaussians:
            table += (height, 0, 4 * FULL_SCALE), (centre, -bins, 2 * bins), (width, _NARROWEST, bins / 2)
        return table

    mean, deviation, _, _ = moments(profile)
    baseline = min(level, mean)
    clipped = np.maximum(profile - (baseline - deviation), 0) if baseline > 0 else profile
    pulse = Boxcar.best_in(clipped).as_gaussian()
    single = fit_gaussians(phases, clipped, ranges(deviation, pulse), bins)
    _, height, centre, width = single.parameters

    # The second component is either what the first left over, or half of a blend.
    rest = profile - clipped + single.residuals
    apart = (height, centre, width), Boxcar.best_in(rest).as_gaussian()
    blended = (0.7 * height, centre - width / 2, 0.7 * width), (0.7 * height, centre + width / 2, 0.7 * width)
    fits = (fit_gaussians(phases, profile, ranges(baseline, *pair), bins) for pair in (apart, blended))
    double = min(fits, key=lambda fit: fit.mse)

    alike = moments(rest - double.residuals)[1] < 3
    narrower = width if alike else min(double.parameters[3::3])
    return FWHM_PER_SIGMA * width, single.mse, FWHM_PER_SIGMA * narrower, double.mse


def _histogram_with_guess(values: Reals) -> tuple[Reals, Reals, tuple[Range, Range, Range]]:
    """Bin centres and counts by the Freedman–Diaconis rule, and where to seek the Gaussian that fits them."""
    ordered = np.sort(values)
    low, high = ordered.item(0), ordered.item(-1)
    centres, counts, spread = _histogram(ordered)
    fullest, step = counts.argmax(), (high - low or 1) / len(counts)
    height = counts.item(fullest), 0.01, 2 * len(values)
    # A Gaussian's quartiles are 1.349 deviations apart.
    width = spread / 1.349, step / 4, step * len(counts)
    return centres, counts, (height, (centres.item(fullest), low, high), width)


@kernel
def _quantile(ordered: Reals, share: float) -> float:
    position = share * (len(ordered) - 1)
    below = int(position)
    return ordered[below] + (position - below) * (ordered[below + 1] - ordered[below])


@kernel
def _histogram(ordered: Reals) -> tuple[Reals, Reals, float]:
    """Bin centres, counts and the interquartile range."""
    low, extent = ordered[0], ordered[-1] - ordered[0]
    spread = _quantile(ordered, 0.75) - _quantile(ordered, 0.25)
    # Bins narrower than one of the 255 levels would show the quantisation, not the distribution.
    wanted = extent / max(2 * spread / len(ordered) ** (1 / 3), 1.0) - _ROUNDING
    bins = math.ceil(wanted) if 1 < wanted <= 2 * FULL_SCALE else 1
    centres, counts = np.empty(bins), np.zeros(bins)
    for k in range(bins):
        centres[k] = low + (k + 0.5) * extent / bins
    for value in ordered:
        position = (value - low) * bins / extent + _ROUNDING
        counts[int(position) if 0 <= position < bins else bins - 1] += 1
    return centres, counts, spread


@kernel
def _count_peaks(profile: Reals, threshold: float) -> int:
    """How many stretches have a bin above `threshold`, where each fifth bin below it ends a stretch."""
    peaks = lows = 0
    counted = False
    for value in profile:
        if value > threshold:
            if not counted:
                peaks += 1
            counted = True
        else:
            lows += 1
            counted = counted and lows % 5 != 0
    straddles_the_edge = peaks > 1 and profile[0] > threshold and profile[-1] > threshold
    return peaks - 1 if straddles_the_edge else peaks


@kernel
def _best_boxcar(profile: Reals) -> tuple[int, int, float]:
    """The fields of the best `Boxcar`."""
    bins, mean = len(profile), moments(profile)[0]
    sums = np.zeros(2 * bins + 1)
    for k in range(2 * bins):
        sums[k + 1] = sums[k] + profile[k if k < bins else k - bins] - mean
    best, best_significance = (0, 1, 0.0), 0.0
    width = 1
    while 2 * width <= bins:
        start, excess = 0, 0.0
        for k in range(bins):
            if sums[k + width] - sums[k] > excess + _ROUNDING:
                start, excess = k, sums[k + width] - sums[k]
        height = excess * bins / (width * (bins - width))
        if excess * height > best_significance:
            best, best_significance = (start, width, height), excess * height
        width += 1 + width // 4
    return best
