"""The fit of a point source to the S/N in some beams of one shape: an elliptical Gaussian. Lengths are in spacings."""

import math

import numpy as np

from psrvote.arrays import Flags, Reals
from psrvote.kernels.compiled import kernel
from psrvote.kernels.loops import invert

LOG_PEAK, EAST, NORTH, LOG_WIDTH, STRETCH, SKEW = range(6)
"""What is fitted. The last three are the beam's shape."""

FALL = 4 * math.log(2)
"""A round beam's gain is exp(-FALL (offset / width)²)."""

SIDELOBE = 0.15
"""The most that one has of the peak."""

_TRUEST = 0.003  # Of the peak. However bright a source is, no beam's S/N is known better.
_STEPS = 12


def modelled(sources: Reals, offsets: Reals) -> Reals:
    """The S/N of each source in each of its beams."""
    _model(sources, offsets, snr := np.empty(offsets.shape[:2]))
    return snr


def fitted(
    offsets: Reals, measured: Reals, exists: Flags, limit: Reals, guess: Reals, doubts: Reals, widest: Reals
) -> tuple[Reals, Reals]:
    """The likeliest sources and their covariances, by Gauss and Newton's method. NaN in `measured` is no detection."""
    sources, peak, misfits = guess.copy(), np.exp(guess[:, LOG_PEAK]), np.empty(len(guess))
    prior = doubts[:, :, None] ** -2 * np.eye(6)
    for step in range(_STEPS):
        # A beam that is far off the model is a sidelobe or a failed search, and counts for less.
        far_off = 3 + peak * max(SIDELOBE, 0.5**step)
        curvatures, pulls = prior.copy(), (guess - sources) / doubts**2
        _add_beams(sources, offsets, measured, exists, limit, far_off, peak, curvatures, pulls, misfits)
        covariances = _inverted(curvatures)
        change = np.einsum("nij,nj->ni", covariances, pulls)
        sources += change / np.maximum(np.abs(change).max(axis=1, keepdims=True) / 0.4, 1)
        sources[:, LOG_WIDTH] = np.minimum(sources[:, LOG_WIDTH], widest)
        sources[:, STRETCH:] = sources[:, STRETCH:].clip(-0.65, 0.65)
    # Real beams are no Gaussians, so a fit that is worse than the noise allows has larger errors.
    misfit = (misfits + 6) / (np.isfinite(measured).sum(axis=1) + 4)
    return sources, covariances * np.maximum(misfit, 1)[:, None, None]


@kernel
def _in_beam(source: Reals, east: float, north: float) -> tuple[float, tuple[float, ...]]:
    """A source's S/N in the beam at this place, and the derivatives of its logarithm."""
    x, y, scale = east - source[EAST], north - source[NORTH], FALL * math.exp(-2 * source[LOG_WIDTH])
    along_x = scale * ((1 + source[STRETCH]) * x + source[SKEW] * y)
    along_y = scale * ((1 - source[STRETCH]) * y + source[SKEW] * x)
    fall = along_x * x + along_y * y
    slopes = 1.0, 2 * along_x, 2 * along_y, 2 * fall, scale * (y * y - x * x), -2 * scale * x * y
    return math.exp(source[LOG_PEAK] - min(fall, 50)), slopes


@kernel
def _model(sources: Reals, offsets: Reals, snr: Reals) -> None:
    for at in range(len(sources)):
        for beam in range(snr.shape[1]):
            snr[at, beam] = _in_beam(sources[at], offsets[at, beam, 0], offsets[at, beam, 1])[0]


@kernel
def _add_beams(
    sources: Reals,
    offsets: Reals,
    measured: Reals,
    exists: Flags,
    limit: Reals,
    far_off: Reals,
    peak: Reals,
    curvatures: Reals,
    pulls: Reals,
    misfits: Reals,
) -> None:
    """Add each beam's part to its source's curvature and pull, and sum up its misfit."""
    for at in range(len(sources)):
        source, misfits[at] = sources[at], 0
        for beam in range(exists.shape[1]):
            if not exists[at, beam]:
                continue
            model, slopes = _in_beam(source, offsets[at, beam, 0], offsets[at, beam, 1])
            residual, response = measured[at, beam] - model, model
            if math.isnan(residual):
                # Half the square of this residual is close to minus the log of the chance of staying under the limit.
                over = model - limit[at] + 0.6
                tail = math.exp(-abs(over))
                residual = -max(over, 0) - math.log1p(tail)
                response *= (1 if over > 0 else tail) / (1 + tail)
            weight = 1 / (1 + (residual / far_off[at]) ** 2) / (1 + (_TRUEST * peak[at]) ** 2)
            misfits[at] += weight * residual**2
            for row in range(6):
                weighted = weight * response * slopes[row]
                pulls[at, row] += weighted * residual
                for column in range(6):
                    curvatures[at, row, column] += weighted * response * slopes[column]


@kernel
def _inverted(matrices: Reals) -> Reals:
    """In place. They are too small to be worth a call of LAPACK each."""
    for at in range(len(matrices)):
        invert(matrices[at])
    return matrices
