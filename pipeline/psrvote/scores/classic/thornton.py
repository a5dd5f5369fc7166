"""The 22 scores of Thornton (2013), without the bugs of their usual implementation."""

import math

import numpy as np

from psrvote.arrays import Reals
from psrvote.candidate import Candidate
from psrvote.errors import BadCandidate
from psrvote.formats.phcx import Phcx
from psrvote.kernels.compiled import kernel
from psrvote.scores.classic.fitting import Range, fit_dm_response, fit_gaussians
from psrvote.scores.classic.ingredients import FULL_SCALE, ClassicFold, check_scores, chi_square_curve, moments
from psrvote.scores.score_set import Scores, ScoreSet

_COLUMNS = (
    *("sine_fit_mse", "sine_squared_fit_mse", "peak_count_minus_one", "half_range_residual_sum"),
    *("histogram_centre_offset", "histogram_amplitude_ratio", "derivative_histogram_offset"),
    *("gaussian_fwhm", "gaussian_mse", "double_gaussian_fwhm", "double_gaussian_mse"),
    *("period_ms", "snr", "dm", "width"),
    *("snr_over_duty_factor", "dm_fit_scale_error", "dm_fit_shift", "dm_curve_misfit"),
    *("subband_peak_scatter", "subband_pair_correlation", "subband_profile_correlation_sum"),
)

_SMEARING = 8.3e3
"""Seconds of smearing for a DM error of 1 pc cm⁻³ across 1 MHz at 1 MHz."""

_LEAST_CORRELATION = 0.0055
"""Score 22 passes over weaker correlations."""

FWHM_PER_SIGMA = 2 * math.sqrt(2 * math.log(2))

_ROUNDING = 1e-7
"""Bytes often tie, or lie on the edge of a histogram's bin, and rounding errors must not decide then."""

_NARROWEST = 0.5 / FWHM_PER_SIGMA
"""A Gaussian narrower than half a bin cannot be told from a spike."""

_ZERO: Range = (0.0, 0.0, 0.0)


def _fill(candidate: Candidate, row: Scores) -> None:
    with np.errstate(all="ignore"):
        fold = ClassicFold.of(candidate)
        snr, width = _snr_and_width(candidate, fold.profile)
        row[0:4] = _sinusoid_scores(fold.profile)
        row[4:7], level = _histogram_scores(fold.profile)
        row[7:11] = _gaussian_scores(fold.profile, level)
        row[11:15] = 1000 * candidate.period_s, snr, max(candidate.dm or 0.0, 0.0), width
        row[15] = snr / _response(width)
        row[16:19] = _dm_curve_scores(candidate, fold, width)
        row[19:22] = _subband_scores(fold.subbands, fold.profile, math.ceil(width * len(fold.profile)))
    check_scores(row)


THORNTON22 = ScoreSet(
    "thornton22", 1, _COLUMNS, _fill, facts=lambda column, _: {"period_s": column("period_ms") / 1000}
)


def _response(duty_cycle: float) -> float:
    """How S/N depends on the duty cycle at a given flux density."""
    return math.sqrt((1 - duty_cycle) / duty_cycle)


def _snr_and_width(candidate: Candidate, profile: Reals) -> tuple[float, float]:
    """Scores 13 and 15: those in a PHCX file where it has them, or else measured."""
    snr = width = None
    if isinstance(candidate.native, Phcx):
        snr, width = candidate.native.number("Snr"), candidate.native.number("Width")
    if width is None or not 0 < width < 1:
        width = _bins_above_half(profile) / len(profile)
    if snr is None:
        return _boxcar_snr(profile), width
    return max(snr, 0.0), width


def _boxcar_snr(profile: Reals) -> float:
    (start, width, _), bins = _best_boxcar(profile), len(profile)
    # The pulse's wings are not noise. Half of what the boxcar leaves is always kept as off-pulse.
    wing = min(width // 2, (bins - width) // 4)
    turned = np.concatenate((profile[start:], profile[:start]))
    baseline, noise, _, _ = moments(turned[width + wing : bins - wing])
    excess = moments(turned[:width])[0] - baseline
    return max(excess, 0.0) * math.sqrt(width) / max(noise, 1e-6 * FULL_SCALE)


@kernel
def _bins_above_half(profile: Reals) -> int:
    """The length of the unbroken run around the peak, from 1 to all bins but one."""
    bins, peak = len(profile), 0
    for k in range(bins):
        if profile[k] > profile[peak]:
            peak = k
    run = 1
    for direction in (1, -1):
        k = (peak + direction) % bins
        while run < bins - 1 and profile[k] >= FULL_SCALE / 2:
            run, k = run + 1, (k + direction) % bins
    return run


def _dm_curve_scores(candidate: Candidate, fold: ClassicFold, width: float) -> tuple[float, float, float]:
    """Scores 17 to 19, which are 0 without a band to disperse the pulse across."""
    frequencies = candidate.frequencies_mhz
    if frequencies is None or frequencies[0] == frequencies[-1]:
        return 0.0, 0.0, 0.0
    low, high, bands = frequencies[0], frequencies[-1], len(frequencies)
    turns_per_dm = _SMEARING * (high - low) * bands / (bands - 1) / ((low + high) / 2) ** 3 / candidate.period_s

    dms, curve = _stored_curve(candidate) or chi_square_curve(candidate, fold)
    curve = curve * (FULL_SCALE / (curve.max() or 1))
    smear = (dms - (candidate.dm or 0.0)) * turns_per_dm
    floor, reach = curve.min(), np.abs(smear).max()
    peak = FULL_SCALE / _response(width)
    ranges = (
        (floor, -4 * FULL_SCALE, FULL_SCALE),
        (peak * (1 - floor / FULL_SCALE), 0.0, 5 * peak),
        (1.0, 0.0, 100.0),
        (0.0, -reach, reach),
    )
    fit = fit_dm_response(smear, curve, ranges, width)
    _, _, scale, shift = fit.parameters
    return abs(1 - scale), abs(shift / turns_per_dm), fit.mse


def _stored_curve(candidate: Candidate) -> tuple[Reals, Reals] | None:
    """A PHCX file's trial DMs, and at each the highest S/N of any period."""
    document = candidate.native
    if not isinstance(document, Phcx):
        return None
    plane, dms = document.snr_plane("FoldPlane"), document.trial_dms()
    if plane is None or dms is None:
        return None
    if len(plane) % len(dms):
        raise BadCandidate(f"corrupt: the S/N plane's {len(plane):,} values do not suit its {len(dms):,} DMs")
    return dms, plane.reshape(len(dms), -1).max(axis=1).astype(np.float64)


@kernel
def _standardise(values: Reals, unit: Reals) -> bool:
    """Fill `unit` so that its dot product with another is their correlation. False for a constant."""
    mean, deviation, _, _ = moments(values)
    scale = 1 / (deviation * math.sqrt(len(values))) if deviation > 0 else 0.0
    for k in range(len(values)):
        unit[k] = (values[k] - mean) * scale
    return deviation > 0


@kernel
def _subband_scores(subbands: Reals, profile: Reals, window: int) -> tuple[float, float, float]:
    """Scores 20 to 22. `window` is the pulse's width, from 1 to all the bins."""
    bands, bins = subbands.shape
    places = bins - window + 1
    unit_profile, unit, smoothed = np.empty(bins), np.empty(bins), np.empty(bins)
    _standardise(profile, unit_profile)
    peaks, live = np.empty(bands), 0
    unit_sum, varying = np.zeros(places), 0
    with_profile = 0.0
    for band in range(bands):
        row = subbands[band]
        if not _standardise(row, unit):
            continue
        correlation = 0.0
        for k in range(bins):
            correlation += unit[k] * unit_profile[k]
        with_profile += abs(correlation) if abs(correlation) > _LEAST_CORRELATION else 0.0

        running, peak = 0.0, 0
        for k in range(bins):
            smoothed[k] = running
            peak = k if running > smoothed[peak] else peak
            running += row[k + window - (bins if k + window >= bins else 0)] - row[k]
        peaks[live], live = peak, live + 1

        if _standardise(smoothed[:places], unit):
            varying += 1
        for k in range(places):
            unit_sum[k] += unit[k]

    # The square of a sum of unit vectors holds the product of every pair, and a 1 for each vector.
    square = 0.0
    for k in range(places):
        square += unit_sum[k] * unit_sum[k]
    between_pairs = (square - varying) / (varying * (varying - 1)) if varying > 1 else 0.0
    return _circular_scatter(peaks[:live], bins) / window, between_pairs, with_profile


@kernel
def _circular_scatter(positions: Reals, bins: int) -> float:
    """The sample deviation of positions on a circle, which is cut opposite their mean direction."""
    if len(positions) < 2:
        return 0.0
    sines = cosines = 0.0
    for position in positions:
        angle = 2 * math.pi * position / bins
        sines, cosines = sines + math.sin(angle), cosines + math.cos(angle)
    centre = math.atan2(sines, cosines) * bins / (2 * math.pi)
    unwrapped = np.empty(len(positions))
    for k in range(len(positions)):
        unwrapped[k] = positions[k] - bins * np.rint((positions[k] - centre) / bins)
    return moments(unwrapped)[1] * math.sqrt(len(positions) / (len(positions) - 1))


def _sinusoid_scores(profile: Reals) -> tuple[float, float, float, float]:
    """Scores 1 to 4. A fold holds whole cycles, so the best sinusoid is its strongest harmonic."""
    bins = len(profile)
    mean, deviation, _, _ = moments(profile)
    half_range = float(profile.max() - profile.min()) / 2
    amplitude = 2 * float(np.abs(np.fft.rfft(profile)[1 : (bins + 1) // 2]).max()) / bins
    free_mse = max(deviation**2 - amplitude**2 / 2, 0.0)
    full_scale_mse = free_mse + (half_range - amplitude) ** 2 / 2 + (half_range - mean) ** 2
    peaks = max(_count_peaks(profile, mean + deviation), 1)
    return full_scale_mse / peaks, free_mse / peaks, peaks - 1, bins * (half_range - mean)


def _histogram_scores(profile: Reals) -> tuple[tuple[float, float, float], float]:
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


def _gaussian_scores(profile: Reals, level: float) -> tuple[float, float, float, float]:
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
    pulse = _gaussian_guess(clipped)
    single = fit_gaussians(phases, clipped, ranges(deviation, pulse), bins)
    _, height, centre, width = single.parameters

    # The second component is either what the first left over, or half of a blend.
    rest = profile - clipped + single.residuals
    apart = (height, centre, width), _gaussian_guess(rest)
    blended = (0.7 * height, centre - width / 2, 0.7 * width), (0.7 * height, centre + width / 2, 0.7 * width)
    fits = (fit_gaussians(phases, profile, ranges(baseline, *pair), bins) for pair in (apart, blended))
    double = min(fits, key=lambda fit: fit.mse)

    alike = moments(rest - double.residuals)[1] < 3
    narrower = width if alike else min(double.parameters[3::3])
    return FWHM_PER_SIGMA * width, single.mse, FWHM_PER_SIGMA * narrower, double.mse


def _gaussian_guess(profile: Reals) -> tuple[float, float, float]:
    """The height, centre and deviation of a Gaussian that has the same best boxcar as the profile."""
    start, width, height = _best_boxcar(profile)
    return 1.3 * height, start + (width - 1) / 2, width / 2.8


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
    """The start and width of the run of bins that stands out most, and its mean above that of the other bins."""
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
