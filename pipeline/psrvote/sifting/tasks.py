"""What a worker does in each step of linking, and how records are keyed for the next."""

import math
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from psrvote.arrays import Flags, Integers, Reals
from psrvote.candidate import Frame
from psrvote.columns import as_array
from psrvote.images import opinion
from psrvote.inputs.tables.cells import plain_name
from psrvote.observatories import earth_speeds_towards
from psrvote.scores.facts import extra_heading
from psrvote.sifting import plane
from psrvote.sifting.catalogue import Catalogue
from psrvote.sifting.detections import Records, are_placed, detections_of
from psrvote.sifting.known import SECURE_CHANCE
from psrvote.sifting.matching import match_all
from psrvote.sifting.nearby import reach_of
from psrvote.sifting.odds import PRIOR, Background
from psrvote.sifting.shelves import Shelves, keep, shelve
from psrvote.sifting.sightings import find_sightings, heads_of
from psrvote.sifting.signals import Signals
from psrvote.sifting.sources import find_sources
from psrvote.sky import directions
from psrvote.store.candidates import Store
from psrvote.store.chunk import Chunk

VERSION = 4
"""Raised whenever a task's result would change, so that those which runs have kept are made again."""

_WIDTH_UNITS_DEG = {"deg": 1, "arcmin": 1 / 60, "arcsec": 1 / 3600}
_WIDTH_HEADINGS = {
    f"beam_{word}_{unit}": degrees for word in ("width", "fwhm") for unit, degrees in _WIDTH_UNITS_DEG.items()
}

# A key is a quarter of a day or a cube of the sky. The quarters begin at an odd time, where no typed date falls.
_KEYS_A_DAY, _KEYS_BEGIN = 4, 0.3137
_BITS_AN_AXIS = 6  # The cubes' side is 1.8°.
_CUBES = 1 << 3 * _BITS_AN_AXIS
_UNDATED, _NOWHERE = 1 << 20, 1 << 21

_SURELY_ITSELF = 0.05  # The chance of a match at the fundamental.


class Quota(NamedTuple):
    """How many groups one task of the sky lists. The shortlist and the known pulsars are listed besides."""

    least: int
    most: int
    shortlist_votes: int


def detect(path: Path, number: int, store: Store, model: str, catalogue: Catalogue | None) -> None:
    """Shelve a chunk's candidates by time, so that each pointing's come together."""
    whole = Chunk.numbered(store, number, model)
    chunk = Chunk(store, whole.in_store()[whole.votes() >= 0], model)
    facts = {name: chunk.array(name) for name in (*Signals.__annotations__, "frame")}
    votes, probability, images = map(as_array, chunk.read(["votes", "probability", "image_probability"]).columns)
    signals = Signals.from_columns(facts).plausible()
    seen = detections_of(_at_barycentre(signals, facts["frame"] == Frame.TOPOCENTRIC), votes, probability)
    seen["row"], seen["is_wanted"] = chunk.in_store(), opinion.disagreement(probability, images)
    for name, unit_deg in beam_width_columns(store).items():
        width = np.radians(chunk.array(name) * unit_deg)
        seen["beam_width"] = np.where((width > 0) & (width < 1), width, seen["beam_width"])
    if catalogue:
        matches, _ = match_all(signals, votes > 0, catalogue)
        most_chance = np.where(matches.numerator == matches.denominator, _SURELY_ITSELF, SECURE_CHANCE)
        seen["pulsar"][matches.rows] = np.where(matches.is_whole & (matches.chance <= most_chance), matches.pulsar, -1)
        seen["is_wanted"][matches.rows] = True

    keys = np.where(are_placed(seen), _UNDATED + _cube_of(_towards(seen)), _NOWHERE + number)
    is_dated = np.isfinite(seen["mjd"])
    keys[is_dated] = seen["mjd"][is_dated] * _KEYS_A_DAY + _KEYS_BEGIN
    counts = plane.count_on_plane(signals.period_s, signals.dm).ravel()
    cells, without_position = np.flatnonzero(counts), np.sum(~are_placed(seen))
    keep(path, index=shelve(path, seen, keys), cells=cells, counts=counts[cells], without_position=without_position)


def beam_width_columns(store: Store) -> dict[str, float]:
    """Those of the user's columns that give the beam's width at half power, each with its unit in degrees."""
    headings = {name: plain_name(str(extra_heading(name))) for name, is_text in store.extras.items() if not is_text}
    return {name: _WIDTH_HEADINGS[heading] for name, heading in headings.items() if heading in _WIDTH_HEADINGS}


def _at_barycentre(signals: Signals, is_topocentric: Flags) -> Signals:
    rows = np.flatnonzero(is_topocentric & signals.are_placed() & (signals.mjd > 0) & (signals.mjd < 1e5))
    period_s = signals.period_s.copy()
    period_s[rows] *= 1 + earth_speeds_towards(signals.mjd[rows], signals.ra_deg[rows], signals.dec_deg[rows])
    return replace(signals, period_s=period_s)


def link_in_pointings(path: Path, detections: Shelves) -> None:
    """Shelve some pointings' sightings by sky. Those with no position stay apart by the key that they came with."""
    found = detections.read()
    seen, pointings = find_sightings(found)
    by_row = np.argsort(found["row"])
    came_with = np.repeat(detections.index["key"], detections.index["count"])
    came_with = came_with[by_row[np.searchsorted(found["row"][by_row], seen["row"])]]
    keys = np.where(are_placed(seen), _cube_of(_towards(seen)), _CUBES + came_with)
    reach = reach_of(seen)[are_placed(seen)].max(initial=0)
    keep(path, index=shelve(path, seen, keys[heads_of(seen)]), pointings=pointings, reach=reach)


def link_on_the_sky(path: Path, field: Shelves, own_keys: Integers, quota: Quota, catalogue: Catalogue | None) -> None:
    """Keep the groups of a part of the sky that are listed."""
    seen = field.read()
    is_own = np.repeat(np.isin(field.index["key"], own_keys), field.index["count"])
    if not is_own.all():
        towards, reach = _towards(seen), reach_of(seen).max()
        low, high = np.nanmin(towards[is_own], axis=0) - reach, np.nanmax(towards[is_own], axis=0) + reach
        is_near = is_own | ((towards > low) & (towards < high)).all(axis=1)[heads_of(seen)]
        seen, is_own = seen.compress(is_near), is_own[is_near]
    groups, members, cells = find_sources(seen, catalogue, is_own)

    log_odds, own = Background().weigh(groups)[0].log_odds, members["group"]
    place = np.argsort(np.lexsort((-groups["snr"], -log_odds)))
    has_room = place < quota.most
    is_good = (place < quota.least) | (has_room & (log_odds > PRIOR))
    # Interference may fill hundreds of beams, so a poor group is listed with only the members that have to be.
    is_wanted = members["is_wanted"] | (members["votes"] >= np.where(has_room[own], 1, max(quota.shortlist_votes, 1)))
    is_listed = is_good | (np.bincount(own, is_wanted, len(groups)) > 0)
    is_best = members["row"] == groups["best"][own]
    members = members.compress(is_good[own] | is_wanted | (is_best & is_listed[own]))
    members["group"] = (np.cumsum(is_listed) - 1)[members["group"]]
    filled, counts = np.unique(cells, return_counts=True)
    keep(path, groups=groups.compress(is_listed), members=members, cells=filled, counts=counts.astype(np.int32))


def with_surroundings(keys: Integers, reach: float) -> Integers:
    """Some keys of the sky, and those of the cubes within reach of theirs."""
    rings = math.ceil(reach * 2 ** (_BITS_AN_AXIS - 1))
    cubes, bits = keys[keys < _CUBES, None, None], np.arange(_BITS_AN_AXIS)
    corner = ((cubes >> 3 * bits + np.arange(3)[:, None] & 1) << bits).sum(axis=2)
    return np.union1d(keys, _interleaved(corner[:, None] + list(product(range(-rings, rings + 1), repeat=3))))


def _towards(seen: Records) -> Reals:
    return directions(seen["ra_deg"], seen["dec_deg"])


def _cube_of(towards: Reals) -> Integers:
    return _interleaved(((np.nan_to_num(towards) + 1) * 2 ** (_BITS_AN_AXIS - 1)).astype(np.int64))


def _interleaved(corner: Integers) -> Integers:
    """The three axes' bits in turn, so that a range of keys is a compact part of the sky."""
    steps, bits = np.arange(1 << _BITS_AN_AXIS)[:, None], np.arange(_BITS_AN_AXIS)
    spread = ((steps >> bits & 1) << 3 * bits).sum(axis=1)[corner.clip(0, (1 << _BITS_AN_AXIS) - 1)]
    return spread[..., 0] | spread[..., 1] << 1 | spread[..., 2] << 2
