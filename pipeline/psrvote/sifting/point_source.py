"""The fit of a point source to the S/N in some beams of one shape: an elliptical Gaussian. Lengths are in spacings."""

import math

import numpy as np

from psrvote.arrays import Flags, Reals
from psrvote.sifting.detections import probability_of

LOG_PEAK, EAST, NORTH, LOG_WIDTH, STRETCH, SKEW = range(6)
"""What is fitted. The last three are the beam's shape."""

FALL = 4 * math.log(2)
"""A round beam's gain is exp(-FALL (offset / width)²)."""

SIDELOBE = 0.15
"""The most that one has of the peak."""

_TRUEST = 0.003  # Of the peak. However bright a source is, no beam's S/N is known better.
_STEPS = 12


def modelled(source: Reals, offsets: Reals) -> tuple[Reals, Reals]:
    """The S/N of each source in each of its beams, and the derivatives of its logarithm."""
    log_peak, east, north, log_width, stretch, skew = source.T[..., None]
    x, y, scale = offsets[..., 0] - east, offsets[..., 1] - north, FALL * np.exp(-2 * log_width)
    along_x, along_y = scale * ((1 + stretch) * x + skew * y), scale * ((1 - stretch) * y + skew * x)
    fall = along_x * x + along_y * y
    slopes = np.ones_like(x), 2 * along_x, 2 * along_y, 2 * fall, scale * (y * y - x * x), -2 * scale * x * y
    return np.exp(log_peak - np.minimum(fall, 50)), np.stack(slopes, axis=1)


def fitted(
    offsets: Reals, measured: Reals, exists: Flags, limit: Reals, guess: Reals, doubts: Reals, widest: Reals
) -> tuple[Reals, Reals]:
    """The likeliest sources and their covariances, by Gauss and Newton's method. NaN in `measured` is no detection."""
    is_seen, source, prior = np.isfinite(measured), guess.copy(), doubts[:, :, None] ** -2 * np.eye(6)
    peak = np.exp(guess[:, LOG_PEAK, None])
    offsets = np.where(exists[..., None], offsets, 0)
    for step in range(_STEPS):
        model, slopes = modelled(source, offsets)
        # Half the square of this is close to minus the log of the chance that a beam stays under the limit.
        over = model - limit[:, None] + 0.6
        residual = np.where(is_seen, measured - model, -np.logaddexp(over, 0))
        slopes *= (model * np.where(is_seen, 1, probability_of(over)))[:, None]
        # A beam that is far off the model is a sidelobe or a failed search, and counts for less.
        weight = exists / (1 + (residual / (3 + peak * max(SIDELOBE, 0.5**step))) ** 2)
        weight /= 1 + (_TRUEST * peak) ** 2
        weighted = slopes * weight[:, None]
        curvature = weighted @ slopes.transpose(0, 2, 1) + prior
        pull = weighted @ residual[..., None] - prior @ (source - guess)[..., None]
        change = np.linalg.solve(curvature, pull)[..., 0]
        source += change / np.maximum(np.abs(change).max(axis=1, keepdims=True) / 0.4, 1)
        source[:, LOG_WIDTH] = np.minimum(source[:, LOG_WIDTH], widest)
        source[:, STRETCH:] = source[:, STRETCH:].clip(-0.65, 0.65)
    # Real beams are no Gaussians, so a fit that is worse than the noise allows has larger errors.
    misfit = ((weight * residual**2).sum(axis=1) + 6) / (is_seen.sum(axis=1) + 4)
    return source, np.linalg.inv(curvature) * np.maximum(misfit, 1)[:, None, None]
