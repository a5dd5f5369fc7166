"""Between pointings: the sightings of one source make a group, with all that its own part of the sky says of it."""

from typing import NamedTuple

import numpy as np

from psrvote.arrays import Flags, Integers
from psrvote.sifting.beams import POSITION_FIELDS
from psrvote.sifting.catalogue import Catalogue
from psrvote.sifting.coincidence import FRACTIONS
from psrvote.sifting.crowding import cells_of
from psrvote.sifting.detections import (
    DETECTION,
    Records,
    are_undispersed,
    extended,
    first_of_each,
    shortened,
    with_fields,
)
from psrvote.sifting.linking import BETWEEN_POINTINGS, link
from psrvote.sifting.nearby import on_the_sky
from psrvote.sifting.neighbours import weigh_neighbours
from psrvote.sifting.sightings import heads_of

GROUP = with_fields(
    DETECTION,
    ("best", "i8"),  # The row of its best member.
    *((name, "f8") for name in ("source_ra_deg", "source_dec_deg")),
    *((name, "f4") for name in ("ra_error_deg", "dec_error_deg", "position_correlation")),
    *((name, "i4") for name in ("detections", "beams", "repeats")),
    *((name, "f4") for name in ("repeats_evidence", "dm_evidence", "beams_odds", "neighbour_odds")),
    ("returning", "f4"),  # The share of its kind around it that come back on another day.
    ("neighbour", "i4"),  # As `Neighbours.pulsar`.
    ("is_counted", "?"),  # These two are for `Crowding.at`.
    ("is_heard", "?"),
)
"""It begins with the detection that heads it, but has its members' best `fold` and `snr`, and their mean `dm`."""

MEMBER = np.dtype(
    [
        *((name, "i8") for name in ("row", "group")),  # The second is a place among the groups.
        *((name, "i8") for name in ("numerator", "denominator")),  # Its period over the best member's.
        ("period_s", "f8"),
        ("period_sigma", "f4"),
        ("votes", "i1"),
        ("is_wanted", "?"),
        ("is_head", "?"),  # Of a sighting.
    ]
)

_PLACES_COUNTED = 19


class Sources(NamedTuple):
    groups: Records
    members: Records

    cells: Integers
    """The sightings' part in the survey's `Crowding`."""


def find_sources(seen: Records, catalogue: Catalogue | None, is_own: Flags) -> Sources:
    """The groups among some records of `SIGHTING`. The others than `is_own` are there for their neighbours' sake."""
    head = heads_of(seen)
    rows = np.flatnonzero(head == np.arange(len(seen)))
    sighting = np.searchsorted(rows, head)
    heads = seen.take(rows)
    heads["fold"] = seen["fold"][first_of_each(sighting, -seen["fold"])]
    leads, leader, fraction, cells = _link_sightings(heads, catalogue, is_own[rows])

    # A group is reported if any of it is this part's own, so that none is lost between two parts.
    is_reported = np.bincount(leader, is_own[rows], len(heads)) > 0
    belongs = is_reported[leader[sighting]]
    seen, sighting = seen.compress(belongs), sighting[belongs]
    groups, group = leads.compress(is_reported), (np.cumsum(is_reported) - 1)[leader[sighting]]
    ratio = np.stack([seen["numerator"], seen["denominator"]], axis=1) * FRACTIONS[fraction[sighting]]
    best = first_of_each(group, seen["row"], -seen["snr"], ~_are_fundamentals(seen, group, ratio), -seen["votes"])
    _sum_up(groups, seen, group, best)
    return Sources(groups, _members(seen, group, ratio * ratio[best[group], ::-1]), cells)


def _link_sightings(
    heads: Records, catalogue: Catalogue | None, is_own: Flags
) -> tuple[Records, Integers, Integers, Integers]:
    """For each sighting: the `GROUP` that it would lead, its leader and its fraction of that; and the own cells."""
    leads = extended(shortened(heads, DETECTION), GROUP)
    leads["neighbour"] = -1
    leader, fraction = np.arange(len(heads)), np.zeros(len(heads), np.int64)
    rows = np.flatnonzero(heads["pointing"] >= 0)
    if not len(rows):
        return leads, leader, fraction, np.zeros(0, np.int64)
    pointing = np.unique(heads["pointing"][rows], return_inverse=True)[1]
    order, nearby = on_the_sky(heads.take(rows), pointing, _PLACES_COUNTED)
    rows = rows[order]
    heads = heads.take(rows)

    neighbours = weigh_neighbours(heads, nearby, catalogue)
    leads["neighbour_odds"][rows], leads["neighbour"][rows] = neighbours.log_odds, neighbours.pulsar
    heads["mates"] = neighbours.mates

    cells, is_heard = cells_of(heads, nearby)
    leads["is_counted"][rows], leads["is_heard"][rows] = True, is_heard

    links = link(heads, nearby, np.lexsort((heads["row"], -heads["snr"], -heads["fold"])), BETWEEN_POINTINGS)
    leader[rows], fraction[rows] = rows[links.head], links.fraction
    leads["repeats"][rows], leads["repeats_evidence"][rows] = links.repeats, links.evidence
    leads["dm_evidence"][rows] = links.dm_evidence
    return leads, leader, fraction, cells[(cells >= 0) & is_own[rows]]


def _are_fundamentals(seen: Records, group: Integers, ratio: Integers) -> Flags:
    """Which have their group's true period: the longest at which one pulse is plain, or else the head's.

    A harmonic can be the brighter, as when it lies in a nearer beam or a file's bytes cannot hold the S/N.
    """
    multiple, remainder = np.divmod(ratio[:, 0], ratio[:, 1])
    multiple[remainder > 0] = 0
    longest = np.ones(len(group), np.int64)
    np.maximum.at(longest, group[seen["is_one_pulse"]], multiple[seen["is_one_pulse"]])
    return multiple == longest[group]


def _sum_up(groups: Records, seen: Records, group: Integers, best: Integers) -> None:
    """Give the groups what they have from their members."""
    groups["best"], groups["detections"] = seen["row"][best], np.bincount(group, minlength=len(groups))
    for name in "fold", "snr":
        groups[name] = seen[name][first_of_each(group, -seen[name])]

    is_head = seen["head"] == seen["row"]
    weight = np.nan_to_num(is_head / seen["dm_sigma"].astype(np.float64) ** 2) * np.isfinite(seen["dm"])
    total, (again,) = np.bincount(group, weight), np.nonzero((groups["repeats"] > 0) & np.isfinite(groups["dm"]))
    groups["dm"][again] = np.bincount(group, weight * np.nan_to_num(seen["dm"]))[again] / total[again]
    # No DM is negative, so interference keeps a mean above zero however often it is seen.
    groups["dm_sigma"][again] = np.maximum(total[again] ** -0.5, groups["dm_sigma"][again] / 2)

    widest = first_of_each(group, seen["row"], -seen["snr"], -seen["beams"] * is_head)
    groups["beams"], groups["beams_odds"] = seen["beams"][widest], seen["beams_odds"][widest]
    area = np.where(is_head & (seen["east_sigma"] > 0), seen["east_sigma"] * seen["north_sigma"], np.inf)
    sharpest = first_of_each(group, seen["row"], np.arange(len(seen)) != best[group], area)
    east, north, east_sigma, north_sigma, correlation = (seen[name][sharpest] for name in POSITION_FIELDS)
    ra, dec = seen["ra_deg"][sharpest], seen["dec_deg"][sharpest]
    groups["source_ra_deg"] = (ra + np.degrees(east) / np.cos(np.radians(dec))) % 360
    groups["source_dec_deg"] = (dec + np.degrees(north)).clip(-90, 90)
    errors = np.degrees(east_sigma), np.degrees(north_sigma), correlation
    for name, values in zip(("ra_error_deg", "dec_error_deg", "position_correlation"), errors, strict=True):
        groups[name] = np.where(east_sigma > 0, values, np.nan)

    is_undispersed = are_undispersed(groups["dm"], groups["dm_sigma"]).astype(np.int64)
    returned = np.bincount(is_undispersed, (groups["repeats"] > 0) & (groups["pulsar"] < 0), 2)
    groups["returning"] = ((returned + 0.5) / (np.bincount(is_undispersed, minlength=2) + 10))[is_undispersed]


def _members(seen: Records, group: Integers, ratio: Integers) -> Records:
    members = np.zeros(len(seen), MEMBER)
    for name in "row", "period_s", "period_sigma", "votes", "is_wanted":
        members[name] = seen[name]
    members["group"], members["is_head"] = group, seen["head"] == seen["row"]
    members["numerator"], members["denominator"] = ratio.T // np.gcd(*ratio.T)
    return members
