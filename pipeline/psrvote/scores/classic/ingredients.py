"""What the classic scores are made from. Their authors took it from each format in a different way."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from psrvote.arrays import Reals
from psrvote.candidate import DISPERSION, Candidate
from psrvote.cube import whole_bins
from psrvote.errors import BadCandidate
from psrvote.formats.pfd import Pfd
from psrvote.formats.phcx import Phcx
from psrvote.kernels.compiled import kernel
from psrvote.scores.score_set import Scores

FULL_SCALE = 255.0
MAX_VALUE = 1e30
_TRIAL_STEPS = np.linspace(0, 1, 100)


@dataclass(frozen=True, slots=True)
class ClassicFold:
    """A candidate as the classic scores see it."""

    profile: Reals
    """Stretched from 0 to `FULL_SCALE`."""

    subbands: Reals
    """Dedispersed at the best DM."""

    @classmethod
    def of(cls, candidate: Candidate) -> "ClassicFold":
        native = candidate.native
        if isinstance(native, Pfd):
            # The published values leave out PRESTO's corrections for the best period and the Doppler shift.
            subbands = _dedispersed(native.cube, native.band_shifts(native.dm, doppler=0))
            return cls(_stretched(subbands.sum(axis=0)), subbands)
        profile = candidate.profile if isinstance(native, Phcx) else _stretched(candidate.profile)
        return cls(profile, candidate.subbands.astype(np.float64))


def chi_square_curve(candidate: Candidate, fold: ClassicFold) -> tuple[Reals, Reals]:
    """100 trial DMs, and the reduced χ² of the profile at each. With one sub-band the curve is flat."""
    native, best = candidate.native, candidate.dm or 0.0
    bands, bins = fold.subbands.shape
    lags, variance = np.zeros(bands), 0.0
    if isinstance(native, Pfd):
        lags, variance = native.band_shifts(1.0, doppler=0), native.profile_variance()
    elif candidate.frequencies_mhz is not None:
        delays = DISPERSION / candidate.frequencies_mhz**2
        lags = (delays - delays[-1]) * bins / candidate.period_s

    if isinstance(native, Pfd) and len(native.trial_dms) > 1:
        first, last = native.trial_dms[0], native.trial_dms[-1]
    else:
        # One turn of delay across the band, either way, smears any pulse away.
        turn = bins / lags[0] if lags[0] > 0 else 0.0
        first = max(best - turn, 0.0)
        last = first + 2 * turn
    if not variance > 0:
        # Neighbouring bins differ by their noise, and hardly by the pulse.
        steps = fold.subbands - np.roll(fold.subbands, 1, axis=1)
        variance = float(np.sum(steps * steps)) / (2 * bins) or 1.0

    dms = first + (last - first) * _TRIAL_STEPS
    return dms, _profile_powers(fold.subbands, lags, best, dms) / (variance * (bins - 1))


def check_scores(row: Scores) -> None:
    """Refuse a candidate whose scores are not finite, or are enormous."""
    if not np.abs(row).max() < MAX_VALUE:
        raise BadCandidate(f"corrupt: its values give scores that are not numbers or exceed {MAX_VALUE:g}")


@kernel
def moments(values: NDArray[np.number]) -> tuple[float, float, float, float]:
    """Mean, standard deviation, skewness and excess kurtosis. A constant has 0 for the last three."""
    # Measured from the first value, a constant has no spread at all, not one of rounding errors.
    origin, offset = np.float64(values[0]), 0.0
    for k in range(len(values)):
        offset += values[k] - origin
    mean = origin + offset / len(values)
    second = third = fourth = 0.0
    for k in range(len(values)):
        deviation = values[k] - mean
        square = deviation * deviation
        second, third, fourth = second + square, third + square * deviation, fourth + square * square
    if second == 0:
        return mean, 0.0, 0.0, 0.0
    variance = second / len(values)
    return mean, np.sqrt(variance), third / second / np.sqrt(variance), fourth / second / variance - 3


def _stretched(profile: Reals) -> Reals:
    above = profile - profile.min()
    return above / (above.max() or 1) * FULL_SCALE


@kernel
def _dedispersed(cube: Reals, shifts: Reals) -> Reals:
    """The sub-bands of a stored .pfd cube, each earlier by whole bins, without the profiles that are not numbers."""
    parts, bands, bins = cube.shape
    summed, subbands = np.zeros((bands, bins)), np.empty((bands, bins))
    for part in range(parts):
        for band in range(bands):
            sound = True
            for k in range(bins):
                sound &= abs(cube[part, band, k]) < MAX_VALUE
            if not sound:
                continue
            for k in range(bins):
                summed[band, k] += cube[part, band, k]
    for band in range(bands):
        shift = whole_bins(shifts[band], bins)
        for k in range(bins):
            subbands[band, k] = summed[band, k + shift - (bins if k + shift >= bins else 0)]
    return subbands


@kernel
def _profile_powers(subbands: Reals, lags: Reals, best: float, dms: Reals) -> Reals:
    """The profile's sum of squares about its mean at each DM. `lags` are bins for each unit of DM."""
    bands, bins = subbands.shape
    twice = np.empty((bands, 2 * bins))
    for band in range(bands):
        mean, shift = moments(subbands[band])[0], whole_bins(best * lags[band], bins)
        for k in range(bins):
            dispersed = k + shift - (bins if k + shift >= bins else 0)
            twice[band, dispersed] = twice[band, dispersed + bins] = subbands[band, k] - mean
    powers, profile = np.zeros(len(dms)), np.zeros(bins)
    for trial in range(len(dms)):
        for band in range(bands):
            start = np.uint64(whole_bins(dms[trial] * lags[band], bins))
            for k in range(bins):
                profile[k] += twice[band, start + np.uint64(k)]
        power = 0.0
        for k in range(bins):
            power += profile[k] * profile[k]
            profile[k] = 0
        powers[trial] = power
    return powers
