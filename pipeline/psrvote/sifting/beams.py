"""A point source, fitted to a sighting's S/N in each beam: where it is, and whether there is one at all."""

import math

import numpy as np

from psrvote.arrays import Flags, Integers, Reals
from psrvote.sifting.detections import LIKED, Records, are_placed, probability_of
from psrvote.sifting.linking import Links
from psrvote.sifting.nearby import Nearby

POSITION_FIELDS = ("east", "north", "east_sigma", "north_sigma", "correlation")
"""The source's offset from the head's beam, in radians on the sky. The errors are 0 where there is no fit."""

FIT_FIELDS = (("beams", "i4"), ("beams_odds", "f4"), *((name, "f4") for name in POSITION_FIELDS))

BEAMS_FITTED = 37
"""The brightest beam, and three rings around it."""

_FALL = 4 * math.log(2)  # A beam's gain is exp(-_FALL (offset / width)²).
_WIDEST_SPACINGS = 8  # An overlap of 0.99.
_WIDEST_RADII = 2.2  # Of `beam_radius`: a dish of 12 m.
_SIDELOBE = 0.15
_STEPS = 12
_FITS_AT_ONCE = 1024

# What is fitted, in units of the beams' spacing, and how far each may be from its first guess.
_LOG_PEAK, _EAST, _NORTH, _LOG_WIDTH, _STRETCH, _SKEW = range(6)
_DOUBTS = np.array([0.5, 0.45, 0.45, 0.8, 0.25, 0.25])
_USUAL_WIDTH = 1.3
_GIVEN_WIDTH_DOUBT = 0.05

_MOST_FOR, _MOST_AGAINST, _EACH_STRAY = 2.0, 15.0, 3.0


def fit_beams(seen: Records, nearby: Nearby, links: Links, pointing: Integers) -> None:
    """Set the `FIT_FIELDS` of each head. Other harmonics than its own have other S/N, and play no part."""
    members = np.flatnonzero((links.fraction == 0) & are_placed(seen))
    places = len(nearby.direction)
    pairs, which = np.unique(links.head[members] * places + nearby.place[members], return_inverse=True)
    snr = np.zeros(len(pairs))
    np.maximum.at(snr, which, seen["snr"][members])
    head, place = np.divmod(pairs, places)
    seen["beams"] = np.bincount(head, minlength=len(seen)).clip(1)

    is_head = (links.head == np.arange(len(seen))) & are_placed(seen)
    is_tiled = (nearby.neighbours[:, 1:2] >= 0).any(axis=1)[nearby.place]
    for name in "east_sigma", "north_sigma":  # All that a lone beam tells is that the source is in it.
        seen[name] = np.nan_to_num(seen["beam_width"]) / math.sqrt(2 * _FALL) * ~is_tiled
    is_liked = np.bincount(links.head, seen["fold"] > LIKED, len(seen)) > 0
    heads = np.flatnonzero(is_head & is_tiled & ((seen["beams"] > 2) | is_liked))
    # A beam with no detection had less S/N than the search keeps.
    usual = np.exp(np.bincount(pointing, np.log(seen["snr"])) / np.bincount(pointing))
    faintest = np.full(len(seen), np.inf)
    np.minimum.at(faintest, head, snr)
    limit = np.minimum(usual[pointing], faintest)

    for start in range(0, len(heads), _FITS_AT_ONCE):
        some = heads[start : start + _FITS_AT_ONCE]
        theirs = slice(*np.searchsorted(head, [some[0], some[-1] + 1]))
        fit = np.searchsorted(some, head[theirs])
        is_fitted = some[fit] == head[theirs]
        found = fit[is_fitted], place[theirs][is_fitted], snr[theirs][is_fitted]
        _fit_some(seen, nearby, some, limit[some], *found)


def _fit_some(
    seen: Records, nearby: Nearby, heads: Integers, limit: Reals, fit: Integers, place: Integers, snr: Reals
) -> None:
    """The last three have an entry for each beam with a detection: which of `heads` it is of, its place and S/N."""
    own, centre, places = seen.take(heads), nearby.place[heads], len(nearby.direction)
    around = nearby.neighbours[centre]
    around = around[:, : (around >= 0).sum(axis=1).max()]
    spacing = _spacing(nearby.distances[centre, 1 : around.shape[1]])
    axes = _east_and_north(own) / spacing[:, None, None]
    offsets = (nearby.direction[around] - nearby.direction[centre, None]) @ axes
    keys, wanted = fit * places + place, np.arange(len(heads))[:, None] * places + around
    at = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
    measured = np.where((keys[at] == wanted) & (around >= 0), snr[at], np.nan)

    widest = np.log(np.minimum(_WIDEST_SPACINGS, _WIDEST_RADII * own["beam_radius"] / spacing))
    guess, doubts = np.zeros((len(heads), 6)), np.tile(_DOUBTS, (len(heads), 1))
    guess[:, _LOG_PEAK], guess[:, _LOG_WIDTH] = np.log(own["snr"]), np.minimum(math.log(_USUAL_WIDTH), widest)
    given = own["beam_width"] > 0
    guess[given, _LOG_WIDTH] = np.log(own["beam_width"][given] / spacing[given])
    doubts[given, _LOG_WIDTH], widest[given] = _GIVEN_WIDTH_DOUBT, np.inf
    source, covariance = _fitted(offsets, measured, around >= 0, limit, guess, doubts, widest)

    east, north = np.sqrt(covariance[:, _EAST, _EAST]), np.sqrt(covariance[:, _NORTH, _NORTH])
    position = source[:, _EAST], source[:, _NORTH], east, north
    for name, values in zip(POSITION_FIELDS, position, strict=False):
        seen[name][heads] = values * spacing
    seen["correlation"][heads] = covariance[:, _EAST, _NORTH] / (east * north)

    everywhere = (nearby.direction[place] - nearby.direction[centre[fit]])[:, None] @ axes[fit]
    expected = _model(source[fit], everywhere)[0][:, 0]
    too_bright = snr - 1.15 * expected - _SIDELOBE * own["snr"][fit] - 2
    strays = np.bincount(fit, probability_of(2 * too_bright), len(heads))
    fades = 1 - np.where(around >= 0, _model(source, offsets)[0], np.inf).min(axis=1) / own["snr"]
    seen["beams_odds"][heads] = _log_odds(own["beams"], strays, fades.clip(0, 1))


def _log_odds(beams: Integers, strays: Reals, fades: Reals) -> Reals:
    """For a source on the sky, if so many beams are too bright for the fitted one, which fades by this share.

    One stray may be a chance link or the incoherent beam. Overlapping beams share their noise, so a peak of that
    fades as a source does, and a good pattern is worth little.
    """
    excess = np.maximum(strays - 1 - 0.05 * beams, 0)
    support = _MOST_FOR * fades * (1 - 1 / np.maximum(beams - strays, 1)) * np.exp(-excess)
    return support - _MOST_AGAINST * np.tanh(_EACH_STRAY * excess / _MOST_AGAINST)


def _spacing(distances: Reals) -> Reals:
    """Of a hexagonal tiling whose beams lie at these distances from one. A stray beam does not change it."""
    estimates = np.sort(distances / np.maximum(0.5 * np.sqrt(np.arange(distances.shape[1]) + 1), 1), axis=1)
    return estimates[np.arange(len(estimates)), np.isfinite(estimates).sum(axis=1) // 3].clip(1e-9)


def _east_and_north(seen: Records) -> Reals:
    """For each, a matrix whose columns point those ways."""
    ra, dec = np.radians(seen["ra_deg"]), np.radians(seen["dec_deg"])
    east = np.stack([-np.sin(ra), np.cos(ra), 0 * ra], axis=1)
    north = np.stack([-np.sin(dec) * np.cos(ra), -np.sin(dec) * np.sin(ra), np.cos(dec)], axis=1)
    return np.stack([east, north], axis=2)


def _model(source: Reals, offsets: Reals) -> tuple[Reals, Reals]:
    """The S/N of each source in each of its beams, and the derivatives of its logarithm."""
    log_peak, east, north, log_width, stretch, skew = source.T[..., None]
    x, y, scale = offsets[..., 0] - east, offsets[..., 1] - north, _FALL * np.exp(-2 * log_width)
    along_x, along_y = scale * ((1 + stretch) * x + skew * y), scale * ((1 - stretch) * y + skew * x)
    fall = along_x * x + along_y * y
    slopes = np.ones_like(x), 2 * along_x, 2 * along_y, 2 * fall, scale * (y * y - x * x), -2 * scale * x * y
    return np.exp(log_peak - np.minimum(fall, 50)), np.stack(slopes, axis=1)


def _fitted(
    offsets: Reals, measured: Reals, exists: Flags, limit: Reals, guess: Reals, doubts: Reals, widest: Reals
) -> tuple[Reals, Reals]:
    """The likeliest sources and their covariances, by Gauss and Newton's method. NaN in `measured` is no detection."""
    is_seen, source, prior = np.isfinite(measured), guess.copy(), doubts[:, :, None] ** -2 * np.eye(6)
    peak = np.exp(guess[:, _LOG_PEAK, None])
    offsets = np.where(exists[..., None], offsets, 0)
    for step in range(_STEPS):
        model, slopes = _model(source, offsets)
        # Half the square of this is close to minus the log of the chance that a beam stays under the limit.
        over = model - limit[:, None] + 0.6
        residual = np.where(is_seen, measured - model, -np.logaddexp(over, 0))
        slopes *= (model * np.where(is_seen, 1, probability_of(over)))[:, None]
        # A beam that is far off the model is a sidelobe or a failed search, and counts for less.
        weight = exists / (1 + (residual / (3 + peak * max(_SIDELOBE, 0.5**step))) ** 2)
        weighted = slopes * weight[:, None]
        curvature = weighted @ slopes.transpose(0, 2, 1) + prior
        pull = weighted @ residual[..., None] - prior @ (source - guess)[..., None]
        change = np.linalg.solve(curvature, pull)[..., 0]
        source += change / np.maximum(np.abs(change).max(axis=1, keepdims=True) / 0.4, 1)
        source[:, _LOG_WIDTH] = np.minimum(source[:, _LOG_WIDTH], widest)
        source[:, _STRETCH:] = source[:, _STRETCH:].clip(-0.65, 0.65)
    # Real beams are no Gaussians, so a fit that is worse than the noise allows has larger errors.
    misfit = ((weight * residual**2).sum(axis=1) + 6) / (is_seen.sum(axis=1) + 4)
    return source, np.linalg.inv(curvature) * np.maximum(misfit, 1)[:, None, None]
