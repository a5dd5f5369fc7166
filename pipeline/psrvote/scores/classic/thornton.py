"""The 22 scores of Thornton (2013), without the bugs of their usual implementation."""

import math

import numpy as np

from psrvote.arrays import Reals
from psrvote.candidate import Candidate
from psrvote.errors import BadCandidate
from psrvote.formats.phcx import Phcx
from psrvote.kernels.compiled import kernel
from psrvote.scores.classic.fitting import fit_dm_response
from psrvote.scores.classic.ingredients import FULL_SCALE, ClassicFold, check_scores, chi_square_curve, moments
from psrvote.scores.classic.profile_shape import Boxcar, gaussian_scores, histogram_scores, sinusoid_scores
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


def _fill(candidate: Candidate, row: Scores) -> None:
    with np.errstate(all="ignore"):
        fold = ClassicFold.of(candidate)
        snr, width = _snr_and_width(candidate, fold.profile)
        row[0:4] = sinusoid_scores(fold.profile)
        row[4:7], level = histogram_scores(fold.profile)
        row[7:11] = gaussian_scores(fold.profile, level)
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
    pulse, bins = Boxcar.best_in(profile), len(profile)
    # The pulse's wings are not noise. Half of what the boxcar leaves is always kept as off-pulse.
    wing = min(pulse.width // 2, (bins - pulse.width) // 4)
    turned = np.concatenate((profile[pulse.start :], profile[: pulse.start]))
    baseline, noise, _, _ = moments(turned[pulse.width + wing : bins - wing])
    excess = moments(turned[: pulse.width])[0] - baseline
    return max(excess, 0.0) * math.sqrt(pulse.width) / max(noise, 1e-6 * FULL_SCALE)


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
