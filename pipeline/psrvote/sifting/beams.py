"""What a sighting's S/N in each beam shows: where its source is, and whether there is one on the sky at all."""

import math
from typing import NamedTuple

import numpy as np

from psrvote.arrays import Flags, Integers, Reals
from psrvote.sifting.detections import LIKED, Records, are_placed, probability_of
from psrvote.sifting.linking import Links
from psrvote.sifting.nearby import Nearby
from psrvote.sifting.point_source import EAST, FALL, LOG_PEAK, LOG_WIDTH, NORTH, SIDELOBE, fitted, modelled

POSITION_FIELDS = ("east", "north", "east_sigma", "north_sigma", "correlation")
"""The source's offset from the head's beam, in radians on the sky. The errors are 0 where there is no fit."""

FIT_FIELDS = (("beams", "i4"), ("beams_odds", "f4"), *((name, "f4") for name in POSITION_FIELDS))

BEAMS_FITTED = 37
"""The brightest beam, and three rings around it."""

_WIDEST_SPACINGS = 8  # An overlap of 0.99.
_WIDEST_RADII = 2.2  # Of `beam_radius`: a dish of 12 m.
_FITS_AT_ONCE = 1024

_USUAL_WIDTH = 1.3
_DOUBTS = np.array([1.5, 0.35, 0.35, 0.8, 0.2, 0.2])  # How far each fitted value may be from its first guess.
_GIVEN_WIDTH_DOUBT, _LEAST_SHAPE_DOUBT = 0.05, 0.02
_CELL_SIGMA = 0.26  # Of a place anywhere in a hexagon.
_SHAPE = slice(LOG_WIDTH, None)

_MOST_FOR, _MOST_AGAINST, _EACH_STRAY, _IF_FLAT = 2.0, 15.0, 3.0, 8.0
_LEAST_FADE, _EVEN_SCATTER = 0.45, 0.1


class _Found(NamedTuple):
    """One entry for each beam in which a sighting was found, in order of head and then of place."""

    head: Integers
    place: Integers
    snr: Reals


class _Sources(NamedTuple):
    """One entry for each sighting that is fitted. `values` and `doubts` are what is known of it before the fit."""

    head: Integers
    spacing: Reals

    limit: Reals
    """The S/N under which a beam has no detection."""

    widest: Reals
    values: Reals
    doubts: Reals

    def some(self, rows: Flags | slice) -> "_Sources":
        return _Sources._make(values[rows] for values in self)


def fit_beams(seen: Records, nearby: Nearby, links: Links, pointing: Integers) -> None:
    """Set the `FIT_FIELDS` of each head. Other harmonics than its own have other S/N, and play no part."""
    members, places = np.flatnonzero((links.fraction == 0) & are_placed(seen)), len(nearby.direction)
    pairs, which = np.unique(links.head[members] * places + nearby.place[members], return_inverse=True)
    found = _Found(pairs // places, pairs % places, np.zeros(len(pairs)))
    np.maximum.at(found.snr, which, seen["snr"][members].astype(np.float64))
    seen["beams"] = np.bincount(found.head, minlength=len(seen)).clip(1)

    is_tiled = np.count_nonzero(nearby.neighbours >= 0, axis=1)[nearby.place] > 1
    for name in "east_sigma", "north_sigma":  # All that a lone beam tells is that the source is in it.
        seen[name] = np.nan_to_num(seen["beam_width"]) / math.sqrt(2 * FALL) * ~is_tiled
    is_liked = np.bincount(links.head, seen["fold"] > LIKED, len(seen)) > 0
    heads = np.flatnonzero(is_tiled & ((seen["beams"] > 2) | is_liked))
    if not len(heads):
        return
    sources = _first_guesses(seen, nearby, heads, found, pointing)

    # Those in several beams show the beams' shape, which then sharpens the fits of all in the same tiling.
    is_spread = seen["beams"][heads] > 2
    shape, variance = np.zeros((2, len(heads), 3))
    shape[is_spread], variance[is_spread] = _fit(seen, nearby, sources.some(is_spread), found)
    is_source = (seen["beams_odds"][heads] >= 0) & is_liked[heads]
    _learn_shapes(sources, shape, variance, (seen["beams"][heads] > 3) & is_source, seen["beam_radius"][heads])
    _fit(seen, nearby, sources.some(is_source), found)


def _first_guesses(seen: Records, nearby: Nearby, heads: Integers, found: _Found, pointing: Integers) -> _Sources:
    own, spacing = seen.take(heads), _spacing(nearby.distances[nearby.place[heads], 1:])
    usual = np.exp(np.bincount(pointing, np.log(seen["snr"])) / np.bincount(pointing))
    faintest = np.full(len(seen), np.inf)
    np.minimum.at(faintest, found.head, found.snr)
    widest = np.log(np.minimum(_WIDEST_SPACINGS, _WIDEST_RADII * own["beam_radius"] / spacing))
    values, doubts = np.zeros((len(heads), 6)), np.tile(_DOUBTS, (len(heads), 1))
    values[:, LOG_PEAK], values[:, LOG_WIDTH] = np.log(own["snr"]), np.minimum(math.log(_USUAL_WIDTH), widest)
    given = own["beam_width"] > 0
    values[given, LOG_WIDTH] = np.log(own["beam_width"][given] / spacing[given])
    doubts[given, LOG_WIDTH], widest[given] = _GIVEN_WIDTH_DOUBT, np.inf
    return _Sources(heads, spacing, np.minimum(usual[pointing[heads]], faintest[heads]), widest, values, doubts)


def _learn_shapes(sources: _Sources, shape: Reals, variance: Reals, is_telling: Flags, band: Reals) -> None:
    """Give each source the mean and scatter of the beam's shape in the others of its tiling and band."""
    kind = np.rint(np.log(sources.spacing) / 0.2) * 1024 + np.rint(np.log(band) / 0.1)
    kind = np.unique(kind, return_inverse=True)[1]

    def of_the_others(values: np.ndarray) -> Reals:
        return np.stack([np.bincount(kind, column)[kind] for column in values.T], axis=1) - values

    guess, doubt = sources.values[:, _SHAPE], sources.doubts[:, _SHAPE] ** 2
    variance = np.where(is_telling[:, None], np.minimum(variance, 0.99 * doubt), 0.99 * doubt)
    error = 1 / (1 / variance - 1 / doubt)  # Without the first guess's help.
    change = (shape - guess) * error / variance
    weight = is_telling[:, None] * (error < doubt) / (error + _LEAST_SHAPE_DOUBT**2)
    total = of_the_others(weight).clip(0) + 1 / doubt
    mean = of_the_others(weight * change) / total
    scatter = (of_the_others(weight * (change**2 - error)) / total - mean**2).clip(0)
    unsure = doubt / (1 + of_the_others((weight > 0) * 1.0)) ** 2
    sources.values[:, _SHAPE] += mean
    sources.doubts[:, _SHAPE] = np.sqrt(np.minimum(scatter + unsure + 1 / total + _LEAST_SHAPE_DOUBT**2, doubt))


def _fit(seen: Records, nearby: Nearby, sources: _Sources, found: _Found) -> Reals:
    """Set their heads' fields. Returns the beam's shape in each, and the variances of that."""
    shapes = [np.zeros((2, 0, 3))]
    for start in range(0, len(sources.head), _FITS_AT_ONCE):
        some = sources.some(slice(start, start + _FITS_AT_ONCE))
        rows = np.arange(*np.searchsorted(found.head, [some.head[0], some.head[-1] + 1]))
        rows = rows[np.isin(found.head[rows], some.head)]
        fit = np.searchsorted(some.head, found.head[rows])
        shapes.append(_fit_some(seen, nearby, some, _Found(fit, found.place[rows], found.snr[rows])))
    return np.concatenate(shapes, axis=1)


def _fit_some(seen: Records, nearby: Nearby, sources: _Sources, found: _Found) -> Reals:
    """Here `found.head` is a place among the sources."""
    heads, places = sources.head, len(nearby.direction)
    own, centre = seen.take(heads), nearby.place[heads]
    around = nearby.neighbours[centre]
    around = around[:, : (around >= 0).sum(axis=1).max()]
    axes = _east_and_north(own) / sources.spacing[:, None, None]
    offsets = (nearby.direction[around] - nearby.direction[centre, None]) @ axes
    keys, wanted = found.head * places + found.place, np.arange(len(heads))[:, None] * places + around
    at = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
    measured = np.where((keys[at] == wanted) & (around >= 0), found.snr[at], np.nan)
    known = sources.limit, sources.values, sources.doubts, sources.widest
    source, covariance = fitted(offsets, measured, around >= 0, *known)

    # With one detection the chance is flat within walls, which no curvature describes: it is in that beam's cell.
    is_lone = own["beams"] == 1
    source[is_lone, EAST : NORTH + 1], covariance[is_lone] = 0, _CELL_SIGMA**2 * np.eye(6)
    variance = np.diagonal(covariance, axis1=1, axis2=2)
    east, north = np.sqrt(variance[:, EAST]), np.sqrt(variance[:, NORTH])
    for name, values in zip(POSITION_FIELDS, (source[:, EAST], source[:, NORTH], east, north), strict=False):
        seen[name][heads] = values * sources.spacing
    seen["correlation"][heads] = covariance[:, EAST, NORTH] / (east * north)

    everywhere = (nearby.direction[found.place] - nearby.direction[centre[found.head]])[:, None] @ axes[found.head]
    expected = modelled(source[found.head], everywhere)[:, 0]
    too_bright = found.snr - 1.15 * expected - SIDELOBE * own["snr"][found.head] - 2
    strays = np.bincount(found.head, probability_of(2 * too_bright), len(heads)).astype(np.float64)
    model = np.where(around >= 0, modelled(source, offsets), np.nan)
    holes = np.sum(np.isnan(measured) & (model > 1.3 * sources.limit[:, None] + 2), axis=1)
    fades = 1 - np.nanmin(model, axis=1) / np.nanmax(model, axis=1)
    # A search may fold a pulsar in only some of its beams, so holes count only where the rest is flat.
    strays += 1.5 * holes * (1 - fades) * (own["beams"] > 5)
    seen["beams_odds"][heads] = _log_odds(own["beams"], strays, fades, _evenness(found, sources.limit))
    return np.stack([source[:, _SHAPE], variance[:, _SHAPE]])


def _evenness(found: _Found, limit: Reals) -> Reals:
    """From 0 to 1, how alike each one's S/N is in all its beams. Near the limit, any source's detections are."""
    count = np.bincount(found.head)
    mean = np.bincount(found.head, found.snr) / count
    scatter = np.sqrt((np.bincount(found.head, found.snr**2) / count - mean**2 - 1).clip(0))
    return (2 - scatter / mean / _EVEN_SCATTER).clip(0, 1) * ((mean - limit - 3) / 3).clip(0, 1)


def _log_odds(beams: Integers, strays: Reals, fades: Reals, evenness: Reals) -> Reals:
    """For a source on the sky, if so many beams are too bright or dark for the fitted one, which fades by this share.

    One stray may be a chance link or the incoherent beam. Overlapping beams share their noise, so a peak of that
    fades as a source does, and a good pattern is worth little.
    """
    excess = np.maximum(strays - 1 - 0.05 * beams, 0)
    support = _MOST_FOR * fades * (1 - 1 / np.maximum(beams - strays, 1)) * np.exp(-excess)
    # Even the closest tiling shows some fall, if it has more than one ring.
    flatness = np.maximum(1 - fades / _LEAST_FADE, evenness) * ((beams - 7) / 4).clip(0, 1)
    return support - _MOST_AGAINST * np.tanh((_EACH_STRAY * excess + _IF_FLAT * flatness) / _MOST_AGAINST)


def _spacing(distances: Reals) -> Reals:
    """Of a tiling whose beams lie at these distances from one: the least, unless the others show that to be a stray."""
    estimates = np.sort(distances / np.maximum(0.5 * np.sqrt(np.arange(distances.shape[1]) + 1), 1), axis=1)
    usual = estimates[np.arange(len(estimates)), np.isfinite(estimates).sum(axis=1) // 3]
    return np.maximum(distances[:, 0], usual / 2).clip(1e-9)


def _east_and_north(seen: Records) -> Reals:
    """For each, a matrix whose columns point those ways."""
    ra, dec = np.radians(seen["ra_deg"]), np.radians(seen["dec_deg"])
    east = np.stack([-np.sin(ra), np.cos(ra), 0 * ra], axis=1)
    north = np.stack([-np.sin(dec) * np.cos(ra), -np.sin(dec) * np.sin(ra), np.cos(dec)], axis=1)
    return np.stack([east, north], axis=2)
